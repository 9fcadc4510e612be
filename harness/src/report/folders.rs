//! Writes each finding's folder.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use super::{Entry, Report, note, script};
use crate::backend::Backend;
use crate::findings::{Exporter, Finding};
use crate::shrink::Failing;
use crate::{folder, trace};

impl Report {
    /// Writes each finding's folder under `out`, and lists it.
    pub fn add_findings(
        &mut self,
        backend: &Backend,
        findings: Vec<Finding>,
        out: &Path,
        mut exporter: Option<Exporter>,
    ) -> Result<()> {
        let mut taken = HashSet::new();
        for finding in findings {
            let (operator, Failing { case, forecast, failure }) =
                (finding.operator(), &finding.failing);
            let condition = finding.condition.text(operator);
            let stem = slug(&format!(
                "{} {} {}",
                operator.short_name(),
                finding.symptom(),
                finding.condition.label(operator)
            ));
            let mut names =
                std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
            let path = out.join(names.find(|name| taken.insert(name.clone())).unwrap_or_default());
            let stored = Entry::stored(
                backend,
                &path,
                operator.name.into(),
                failure.clone(),
                Some(&finding.failing),
                exporter.as_mut(),
            )?;
            let mut entry = Entry {
                condition,
                cases: finding.cases,
                shrunk: finding.is_shrunk,
                origin: finding.origin,
                ..stored
            };
            let comment = format!(
                "{} on {}\nWhen: {}",
                entry.headline(),
                self.backend_version,
                entry.condition
            );
            entry.fixture = folder::fixture(case, forecast, &comment);
            let trace = trace::of_death(backend, case, failure.symptom)?;
            let note = note::note(self, &entry, case.steps.len());
            folder::write(
                &path,
                case,
                forecast,
                failure.step,
                &comment,
                Some(note + trace.as_ref().map_or("", |_| trace::DEATH_NOTE)),
            )?;
            trace::keep(&path, trace)?;
            let about = format!("{comment}\n{}", entry.detail);
            if let Some(script) = script::script(case, failure.step, &backend.name, &about) {
                crate::files::write(&path.join(folder::SCRIPT), script.as_bytes())?;
            }
            self.findings.push(entry);
        }
        Ok(())
    }
}

/// A short file name made of a text's letters and digits.
fn slug(text: &str) -> String {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .map(|word| word.trim_matches('_'));
    let joined =
        words.filter(|word| !word.is_empty() && *word != "out").collect::<Vec<_>>().join("-");
    format!("{:.80}", joined.to_lowercase())
}
