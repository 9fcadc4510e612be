//! The table of operators.

use std::fmt;

use super::{Cost, FAULTS, Report};
use crate::support::text::{duration, printable};

impl Report {
    /// The headings of [`cells`](Self::cells).
    pub(super) fn headings(&self) -> Vec<String> {
        let others = self.profile.counters[FAULTS + 1..].iter().map(String::as_str);
        let headings = ["calls", "time", "share", "cpu time", "faults"].into_iter().chain(others);
        headings.chain(["samples", "lost"]).map(String::from).collect()
    }

    pub(super) fn cells(&self, cost: &Cost) -> Vec<String> {
        let calls = if cost.calls == 0 { String::new() } else { cost.calls.to_string() };
        let share = format!("{:.1}%", self.percent(cost));
        let counters = self.profile.counters[FAULTS..].iter().map(|name| cost.counters[name]);
        let counts = counters.chain([cost.samples, cost.lost]).map(|count| count.to_string());
        [calls, duration(cost.seconds), share, duration(cost.cpu_seconds)]
            .into_iter()
            .chain(counts)
            .collect()
    }

    /// Each operator, what lies between them, and the total.
    pub(super) fn rows(&self) -> impl Iterator<Item = (&str, &Cost)> {
        let operators = self.operators.iter().map(|row| (row.operator.as_str(), &row.cost));
        operators.chain([("(between operators)", &self.between_operators), ("total", &self.total)])
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", printable(&format!("{}: {}", self.title(), self.summary())))?;
        let line = |name: &str, cells: Vec<String>| -> Vec<String> {
            [name].into_iter().chain(cells.iter().map(String::as_str)).map(printable).collect()
        };
        let mut lines = vec![line("operator", self.headings())];
        lines.extend(self.rows().map(|(name, cost)| line(name, self.cells(cost))));
        let width = |column: usize| {
            lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).min(100)
        };
        let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
        for line in &lines {
            write!(f, "{:1$}", line[0], widths[0])?;
            line.iter()
                .zip(&widths)
                .skip(1)
                .try_for_each(|(cell, &width)| write!(f, "  {cell:>width$}"))?;
            writeln!(f)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {}", printable(note)))
    }
}
