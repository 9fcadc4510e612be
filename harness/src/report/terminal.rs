//! The summary that a person reads.

use std::fmt::{self, Display, Formatter};

use indicatif::HumanCount;

use super::{Entry, Report};
use crate::bound::Profile;
use crate::findings::Exportable;
use crate::text::printable;

/// This many findings are shown with their fixture, and the second number of them at all.
const SHOWN: [usize; 2] = [5, 40];
const MOST_FIXTURE_LINES: usize = 12;

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

impl Entry {
    fn show(&self, f: &mut Formatter<'_>, number: usize, with_fixture: bool) -> fmt::Result {
        let remarks = [
            (self.cases > 1).then(|| counted(self.cases, "case")),
            (self.exportable == Exportable::Yes).then(|| "torch.export reaches it".into()),
            self.pytorch_bug.as_ref().map(|_| "PyTorch has a bug here too".into()),
            (!self.plain).then(|| "a small error".into()),
            (!self.shrunk && !self.origin.is_empty()).then(|| "not shrunk".into()),
        ];
        let remarks = remarks.into_iter().flatten().collect::<Vec<String>>().join(", ");
        writeln!(
            f,
            "{number:>3}. {}{}",
            printable(&self.headline()),
            if remarks.is_empty() { remarks } else { format!(" ({remarks})") }
        )?;
        writeln!(
            f,
            "     when   {}\n     what   {}\n     rerun  {}",
            printable(&self.condition),
            printable(&self.detail),
            printable(&self.rerun)
        )?;
        let lines: Vec<_> =
            self.fixture.lines().skip(1).filter(|line| !line.starts_with('#')).collect();
        if with_fixture && lines.len() <= MOST_FIXTURE_LINES {
            lines.iter().try_for_each(|line| writeln!(f, "     | {line}"))?;
        }
        writeln!(f)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (position, entry) in self.findings.iter().enumerate().take(SHOWN[1]) {
            entry.show(f, position + 1, position < SHOWN[0])?;
        }
        if let Some(hidden @ 1..) = self.findings.len().checked_sub(SHOWN[1]) {
            writeln!(f, "... and {} more; --json lists them all.\n", HumanCount(hidden as u64))?;
        }
        for known in self.mended() {
            let file = printable(self.expectations.as_deref().unwrap_or_default());
            writeln!(
                f,
                "{file}:{}: {} now passes; remove it, or use --update",
                known.line,
                printable(&known.operator)
            )?;
            writeln!(
                f,
                "     when   {}\n     reason {}\n",
                printable(&known.condition),
                printable(&known.reason)
            )?;
        }
        let total = self.counts.total();
        let operators = self.operators.values().filter(|counts| counts.total() > 0).count() as u64;
        write!(
            f,
            "{}: {} of {} in {:.1} s",
            printable(&self.backend_version),
            counted(total, "case"),
            counted(operators, "operator"),
            self.seconds
        )?;
        writeln!(f, "{}", if self.interrupted { ", interrupted" } else { "" })?;
        writeln!(f, "{}", self.counts)?;
        if self.profile != Profile::STRICT {
            writeln!(f, "profile: {}", self.profile)?;
        }
        if !self.known.is_empty() {
            let cases = self.known.iter().map(|known| known.cases).fold(0, u64::saturating_add);
            let (listed, mended) = (self.known.len() as u64, self.mended().count());
            writeln!(
                f,
                "{} in {}; {mended} mended",
                counted(listed, "known failure"),
                counted(cases, "case")
            )?;
        }
        let tally: Vec<_> = self
            .groups()
            .map(|(title, entries)| format!("{}: {}", title.to_lowercase(), entries.len()))
            .collect();
        match self.findings.len() {
            0 => writeln!(f, "no findings"),
            count => writeln!(f, "{} ({})", counted(count as u64, "finding"), tally.join(", ")),
        }
    }
}
