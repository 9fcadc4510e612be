//! Writes each finding's folder.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::note::Setting;
use super::{Entry, Report, note, script};
use crate::backend::Target;
use crate::findings::{Exporter, Finding};
use crate::format::pte::{Pte, StoredPoison};
use crate::format::{folder, onnx};
use crate::oracle::{Failing, fixture};
use crate::support::files;
use crate::trace;

impl Report {
    /// Lists each finding, and writes its folder under `out`. An error in writing loses none of them.
    pub fn add_findings(
        &mut self,
        backend: &Target,
        findings: Vec<Finding>,
        poison: StoredPoison,
        out: &Path,
        exporter: &mut Exporter,
    ) -> Result<()> {
        let (mut taken, mut written) = (HashSet::new(), Ok(()));
        let (reaches, setting) = (exporter.reaches(&findings), OnceCell::new());
        for (finding, reach) in findings.iter().zip(reaches) {
            let failing = &finding.failing;
            let stem = stem(finding);
            let names =
                [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
            let is_free = |path: &PathBuf| {
                taken.insert(path.clone()) && folder::is_replaceable(path, &folder::OF_FINDING)
            };
            let path = names.map(|name| out.join(name)).find(is_free).unwrap_or_default();
            let mut entry = Entry::found(backend, &path, finding, reach.clone());
            let comment = format!(
                "{} on {}\nWhen: {}",
                entry.headline(),
                self.backend_version,
                entry.condition
            );
            entry.fixture = fixture::to_text(&failing.case, &failing.forecast, &comment);
            let setting = setting.get_or_init(|| Setting::of(self, backend));
            let note = note::note(setting, &entry, failing, &reach);
            written = written.and(write_folder(backend, note, failing, &comment, poison, &path));
            self.findings.push(entry);
        }
        written
    }
}

fn write_folder(
    backend: &Target,
    note: String,
    failing: &Failing,
    comment: &str,
    poison: StoredPoison,
    path: &Path,
) -> Result<()> {
    let Failing { case, forecast, failure } = failing;
    let mut contents = folder::contents(case, forecast, failure.step, comment)?;
    if backend.capabilities.takes_onnx {
        contents.push((folder::MODEL, onnx::write(&[case]).map_err(anyhow::Error::msg)?));
    } else {
        contents.push((folder::PROGRAM, Pte::new(poison).write(case).0.to_vec()));
        contents.extend(script::constants(case)?.map(|bytes| (folder::CONSTANTS, bytes)));
    }
    // The finding matters more than its trace.
    let trace = trace::of_death(backend, case, failure.symptom).unwrap_or_default();
    contents.push((folder::NOTE, (note + trace.as_ref().map_or("", |_| trace::DEATH_NOTE)).into()));
    contents.extend(trace.map(|trace| (folder::TRACE, trace)));
    let script =
        script::of_failure(failing, &backend.spec, &format!("{comment}\n{}", failure.detail));
    contents.extend(script.map(|script| (folder::SCRIPT, script.into())));
    files::write_folder(path, &contents, &folder::OF_FINDING)
}

/// What a finding's folder or fixture is called, unless that is taken.
pub fn stem(finding: &Finding) -> String {
    let (operator, symptom) = (finding.operator(), finding.symptom());
    slug(&format!("{} {symptom} {}", operator.short_name, finding.condition.label(operator)))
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
