//! The summary that a person reads.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use indicatif::HumanCount;

use super::{Entry, Kind, Report};
use crate::bound::Numerics;
use crate::findings::{Exportable, Standing};
use crate::oracle::Symptom;
use crate::run::USUAL_TIME;
use crate::support::text::{counted, printable};

/// This many findings are shown with their fixture, and the second number of them at all.
const SHOWN: [usize; 2] = [5, 40];
const MOST_FIXTURE_LINES: usize = 12;
/// Of the reasons for which operators went unjudged, and of the operators for each.
const MOST_NAMED: usize = 6;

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
        let remarks = if remarks.is_empty() { remarks } else { format!(" ({remarks})") };
        writeln!(f, "{number:>3}. {}{remarks}", printable(&self.headline()))?;
        for (label, text) in
            [("when", &self.condition), ("what", &self.detail), ("rerun", &self.rerun)]
        {
            writeln!(f, "     {label:6} {}", printable(text))?;
        }
        if let Some(line) = &self.accepted_by {
            writeln!(
                f,
                "     hint   {}`{}` in [profile] would accept it",
                if self.symptom == Symptom::Value { "only inexact: " } else { "" },
                printable(line)
            )?;
        }
        let lines: Vec<_> =
            self.fixture.lines().skip(1).filter(|line| !line.starts_with('#')).collect();
        if with_fixture && lines.len() <= MOST_FIXTURE_LINES {
            lines.iter().try_for_each(|line| writeln!(f, "     | {line}"))?;
        }
        writeln!(f)
    }
}

impl Report {
    /// The operators that time ran out on, those with the fewest judged cases first.
    fn show_thin(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(wanted) = self.short_of else { return Ok(()) };
        let present = self
            .operators
            .iter()
            .filter(|(name, counts)| counts.total() > 0 || !self.unjudged.contains_key(*name));
        let all = wanted * present.clone().count() as u64;
        let mut thin: Vec<_> =
            present.filter(|(_, counts)| counts.total() < wanted / self.shard.of).collect();
        thin.sort_by_key(|(_, counts)| counts.judged().count);
        let named = thin.iter().take(MOST_NAMED / 2).map(|(name, counts)| {
            format!(
                "{} {}",
                printable(name.trim_start_matches("aten::")),
                HumanCount(counts.judged().count)
            )
        });
        writeln!(
            f,
            "thin: stopped at {} s with {} short of {} cases (fewest judged: {}); --cases {all} runs them all",
            USUAL_TIME.as_secs(),
            counted(thin.len() as u64, "operator"),
            HumanCount(wanted),
            named.collect::<Vec<_>>().join(", ")
        )
    }

    /// The operators without a judged case, by reason.
    fn show_unjudged(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (operator, _) in self.operators.iter().filter(|(_, it)| it.judged().count == 0) {
            let why = self
                .why_unjudged(operator)
                .replace(&format!("operator {operator}"), "such operator")
                .replace(operator, "the operator");
            by_reason.entry(why).or_default().push(operator.trim_start_matches("aten::"));
        }
        let mut by_reason = Vec::from_iter(by_reason);
        by_reason.sort_by_key(|(_, operators)| std::cmp::Reverse(operators.len()));
        if by_reason.len() > MOST_NAMED {
            let rest =
                by_reason.drain(MOST_NAMED - 1..).flat_map(|(_, operators)| operators).collect();
            by_reason.push(("for other reasons, which --json gives".into(), rest));
        }
        for (why, operators) in by_reason {
            let named = operators[..operators.len().min(MOST_NAMED)].join(", ");
            let more = operators.len().saturating_sub(MOST_NAMED);
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            writeln!(f, "not judged: {}{more} ({})", printable(&named), printable(&why))?;
        }
        Ok(())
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
        let blockers = self.blockers();
        // An incomplete run ends with an error that says so.
        let listed: Vec<_> = blockers.iter().filter(|it| it.kind != Kind::Incomplete).collect();
        for blocker in listed.iter().take(SHOWN[1]) {
            writeln!(f, "{}", printable(&blocker.headline))?;
            blocker.detail.lines().try_for_each(|line| writeln!(f, "     {}", printable(line)))?;
            writeln!(f)?;
        }
        if let Some(hidden @ 1..) = listed.len().checked_sub(SHOWN[1]) {
            writeln!(f, "... and {hidden} more; --markdown lists them all.\n")?;
        }
        let total = self.counts.total();
        let operators = self.operators.values().filter(|counts| counts.total() > 0).count() as u64;
        let [total, operators] = [counted(total, "case"), counted(operators, "operator")];
        let version = printable(&self.backend_version);
        let cut = if self.interrupted { ", interrupted" } else { "" };
        writeln!(f, "{version}: {total} of {operators} in {:.1} s{cut}", self.seconds)?;
        writeln!(f, "{}", self.counts)?;
        self.show_unjudged(f)?;
        self.show_thin(f)?;
        if self.profile != Numerics::STRICT {
            writeln!(f, "profile: {}", self.profile)?;
        }
        if !self.known.is_empty() {
            let cases = self.known.iter().map(|known| known.cases).fold(0, u64::saturating_add);
            let mended = self.known.iter().filter(|it| it.standing == Standing::Mended).count();
            let entries = counted(self.known.len() as u64, "known failure");
            writeln!(f, "{entries} in {}; {mended} mended", counted(cases, "case"))?;
        }
        let tally: Vec<_> = self
            .groups()
            .map(|(title, entries)| format!("{}: {}", title.to_lowercase(), entries.len()))
            .collect();
        match self.findings.len() {
            0 if listed.is_empty() => writeln!(f, "no findings"),
            0 => writeln!(f, "no findings, but {} above", counted(listed.len() as u64, "problem")),
            count => writeln!(f, "{} ({})", counted(count as u64, "finding"), tally.join(", ")),
        }
    }
}
