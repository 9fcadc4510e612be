//! The first screen of the terminal's report: one line for each of the worst groups.

use std::fmt::{self, Formatter};

use super::Report;
use crate::findings::Harm;
use crate::support::text::counted;

/// With the lines around them, these fill a terminal of 24 lines.
pub const MOST_GROUPS: usize = 15;
const WIDTH: usize = 100;

impl Report {
    pub(super) fn show_overview(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let findings = counted(self.findings.len() as u64, "finding");
        writeln!(
            f,
            "{findings} in {}, the worst first",
            counted(self.groups.len() as u64, "group")
        )?;
        let mut number = 0;
        for alike in self.groups.chunk_by(|one, other| one.harm == other.harm) {
            let shown = alike.len().min(MOST_GROUPS.saturating_sub(number));
            writeln!(f, "{}", heading(alike[0].harm, alike.len(), shown))?;
            for group in &alike[..shown] {
                number += 1;
                let line = format!("{number:>3}  {}", group.title);
                match line.chars().count() {
                    ..=WIDTH => writeln!(f, "{line}")?,
                    _ => writeln!(f, "{line:.*}...", WIDTH - 3)?,
                }
            }
        }
        writeln!(f)
    }
}

fn heading(harm: Harm, groups: usize, shown: usize) -> String {
    let (heading, all) = (harm.heading(), counted(groups as u64, "group"));
    match shown {
        0 => format!("{heading}: {all}"),
        _ if shown < groups => format!("{heading}: {all}, of which"),
        _ => format!("{heading}:"),
    }
}
