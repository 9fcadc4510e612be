//! Compares the reports of two runs.

use std::fmt;

use super::combine::Index;
use super::{Entry, Report, VERSION};
use crate::text::printable;

/// The findings of two reports, sorted by what became of them.
#[derive(Debug, Default, serde::Serialize)]
pub struct Comparison {
    version: u32,
    pub new: Vec<Entry>,
    mended: Vec<Entry>,
    unchanged: Vec<Entry>,
    /// The later run has no such finding, but ran less of the operator, or excused its failures.
    unchecked: Vec<Entry>,
}

impl Comparison {
    pub fn of(before: Report, after: Report) -> Self {
        let [earlier, later] = [&before, &after].map(|report| Index::of(&report.findings));
        let was_checked = |entry: &Entry| {
            let skipped = before.operators.get(&entry.operator).map_or(0, |it| it.unsupported);
            (after.operators.get(&entry.operator))
                .is_some_and(|it| it.pass > 0 && it.unsupported <= skipped)
                && !after.known.iter().any(|known| {
                    known.cases > 0
                        && known.operator == entry.operator
                        && known.symptom.family() == entry.symptom.family()
                })
        };
        let gone = before.findings.iter().filter(|entry| later.like(entry).is_none());
        let (mended, unchecked) = gone.cloned().partition(was_checked);
        let (unchanged, new) =
            after.findings.iter().cloned().partition(|entry| earlier.like(entry).is_some());
        Self { version: VERSION, new, mended, unchanged, unchecked }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { new, mended, unchanged, unchecked, .. } = self;
        let lists =
            [("new", new), ("mended", mended), ("unchanged", unchanged), ("unchecked", unchecked)];
        for (word, entries) in lists.iter().rev() {
            for entry in *entries {
                let line = format!("{word:10} {} ({})", entry.headline(), entry.condition);
                writeln!(f, "{}", printable(&line))?;
            }
        }
        writeln!(
            f,
            "{}",
            lists.map(|(word, entries)| format!("{} {word}", entries.len())).join(", ")
        )
    }
}
