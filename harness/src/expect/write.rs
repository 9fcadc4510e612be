//! Brings an expectation file up to date with a run. All that a person wrote in it stays.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use super::{Expectations, Known, VERSION, read};
use crate::features::Traits;
use crate::files;
use crate::findings::{Finding, Tally};
use crate::generate::Generated;
use crate::report::{KnownEntry, Standing};
use crate::verdict::Symptom;

/// A longer example would bury the file's own words.
const MOST_EXAMPLE_BYTES: usize = 1500;

/// How many entries an update changed.
#[derive(Debug, Default)]
pub struct Changes {
    pub added: usize,
    pub removed: usize,
}

impl Expectations {
    /// Removes the mended failures, and adds entries that cover every one of `failures`.
    pub fn update(
        &self,
        path: &Path,
        standings: &[KnownEntry],
        findings: &[Finding],
        failures: &Tally,
    ) -> Result<Changes> {
        let text = if path.exists() { read::text(path)? } else { format!("version = {VERSION}\n") };
        // Its entries are known by their positions, so another text would lose the wrong ones.
        ensure!(
            self.path.is_none() || text == self.text,
            "{}: it changed during the run, so it is not updated",
            path.display()
        );
        let mut document: DocumentMut = text.parse().with_context(|| path.display().to_string())?;
        if document.get("known").and_then(Item::as_array).is_some_and(|list| !list.is_empty()) {
            bail!(
                "{}: to be updated, each known failure must be under its own [[known]]",
                path.display()
            );
        }
        let mut orphaned = String::new();
        let mut tables = match document.remove("known").map(Item::into_array_of_tables) {
            Some(Ok(tables)) => tables,
            Some(Err(_)) | None => ArrayOfTables::new(),
        };
        let mut mended = standings.iter().filter(|entry| entry.standing == Standing::Mended);
        let mut changes = Changes::default();
        while let Some(entry) = mended.next_back() {
            let mut lines = self.known.iter().map(|known| (known.line, known.operator.name));
            let position = lines.position(|place| place == (entry.line, &entry.operator));
            if let Some(position) = position.filter(|&position| position < tables.len()) {
                // What a blank line sets apart from an entry is about more than that entry.
                let above = prefix(tables.get(position)).replace("\r\n", "\n");
                let apart = above.rfind("\n\n").map_or("", |end| &above[..=end]);
                tables.remove(position);
                let below = format!("{apart}{}", prefix(tables.get(position)));
                match tables.get_mut(position) {
                    Some(next) => next.decor_mut().set_prefix(below),
                    None => orphaned.insert_str(0, apart),
                }
                changes.removed += 1;
            }
        }
        for known in entries(findings, failures) {
            let mut table = table(&known);
            table.decor_mut().set_prefix(std::mem::take(&mut orphaned) + "\n");
            tables.push(table);
            changes.added += 1;
        }
        document.insert("known", Item::ArrayOfTables(tables));
        document.set_trailing(orphaned + document.trailing().as_str().unwrap_or_default());
        let written = document.to_string().replace("\r\n", "\n");
        let written = if text.contains("\r\n") { written.replace('\n', "\r\n") } else { written };
        files::write(path, written.as_bytes()).map(|()| changes)
    }
}

/// The comments and blank lines above a table.
fn prefix(table: Option<&Table>) -> &str {
    table.and_then(|table| table.decor().prefix()?.as_str()).unwrap_or_default()
}

/// An entry for each finding, widened until the same run would be green, and none that is not needed.
fn entries(findings: &[Finding], failures: &Tally) -> Vec<Known> {
    let mut entries: Vec<_> = findings.iter().map(entry).collect();
    let covers = |known: &Known, &(operator, symptom, traits): &(_, Symptom, Traits)| {
        known.covers(operator, symptom, traits)
    };
    for failure @ (operator, symptom, traits) in failures {
        if entries.iter().any(|known| covers(known, failure)) {
            continue;
        }
        // The finding that shares the most traits with it is the likeliest to be the same bug.
        let likeness = |known: &&mut Known| {
            let shared =
                known.condition.alternatives.iter().map(|&it| (it & traits.features).count());
            (known.condition.dtypes.contains(traits.dtype), shared.max())
        };
        let candidates = entries.iter_mut().filter(|known| {
            known.operator == *operator
                && (known.is_flaky || known.symptom.family() == symptom.family())
        });
        if let Some(known) = candidates.max_by_key(likeness) {
            known.condition.dtypes = known.condition.dtypes.with(traits.dtype);
            if !covers(known, failure) {
                known.condition.widen(traits.features);
            }
        }
    }
    for position in (0..entries.len()).rev() {
        let known = entries.remove(position);
        let is_needed = failures.iter().any(|failure| {
            covers(&known, failure) && !entries.iter().any(|other| covers(other, failure))
        });
        if is_needed {
            entries.insert(position, known);
        }
    }
    entries.sort_by_key(|known| (known.operator.short_name(), known.symptom));
    entries
}

fn entry(finding: &Finding) -> Known {
    let (case, forecast) = (finding.failing.case.clone(), finding.failing.forecast.clone());
    Known {
        operator: finding.operator(),
        symptom: finding.symptom(),
        condition: finding.condition.clone(),
        reason: finding.failing.failure.detail.clone(),
        is_flaky: finding.symptom() == Symptom::Flaky,
        example: Some(Generated { case, forecast }),
        line: 0,
    }
}

fn table(known: &Known) -> Table {
    let mut table = Table::new();
    table["operator"] = value(known.operator.short_name());
    table["symptom"] = value(known.symptom.to_string());
    table["condition"] = value(known.condition.text(known.operator));
    table["reason"] = value(format!("{:.200}", known.reason));
    let example = known.example.as_ref().map(|example| example.case.fixture(""));
    if let Some(example) = example.filter(|text| text.len() <= MOST_EXAMPLE_BYTES) {
        table["example"] = value(example);
    }
    table
}
