//! The summary that a person reads.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use indicatif::HumanCount;

use super::overview::MOST_GROUPS;
use super::{Entry, Kind, Report};
use crate::bound::Numerics;
use crate::findings::{Exportable, Standing};
use crate::oracle::Symptom;
use crate::run::USUAL_TIME;
use crate::support::text::{counted, printable};

/// The examples of this many groups are shown with their fixture.
const MOST_FIXTURES: usize = 5;
const MOST_BLOCKERS: usize = 40;
/// Up to this many further findings of a group get a line each.
const FEW: usize = 3;
const MOST_FIXTURE_LINES: usize = 12;
/// Of the reasons for which operators went unjudged, and of the operators for each.
const MOST_NAMED: usize = 6;

impl Entry {
    /// `others` are the rest of its group.
    fn show(&self, f: &mut Formatter<'_>, number: usize, others: &[&Self]) -> fmt::Result {
        let remarks = [
            (self.cases > 1).then(|| counted(self.cases, "case")),
            (self.exportable == Exportable::Yes).then(|| "torch.export reaches it".into()),
            self.pytorch_bug.as_ref().map(|_| "PyTorch has a bug here too".into()),
            self.sketch().is_small().then(|| "a small error".into()),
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
        if others.len() > FEW {
            let names: Vec<_> = others.iter().map(|it| it.short_name()).collect();
            writeln!(f, "     also   {}", printable(&some_of(&names)))?;
        }
        for other in others.iter().filter(|_| others.len() <= FEW) {
            writeln!(
                f,
                "     also   {} ({})",
                printable(&other.headline()),
                printable(&other.condition)
            )?;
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
        if number <= MOST_FIXTURES && lines.len() <= MOST_FIXTURE_LINES {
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
            writeln!(f, "not judged: {} ({})", printable(&some_of(&operators)), printable(&why))?;
        }
        Ok(())
    }
}

fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(MOST_NAMED) {
        Some((named, more @ [_, ..])) => format!("{} and {} more", named.join(", "), more.len()),
        _ => names.join(", "),
    }
}

/// Such as `wrong answers: 2, refusals: 1`.
fn tally(findings: &[Entry]) -> String {
    let kind = |entry: &&Entry| match entry.symptom {
        _ if entry.invalid_call => 3,
        Symptom::Refused => 4,
        Symptom::Flaky => 2,
        Symptom::ZeroSign => 5,
        Symptom::Crash | Symptom::Hang | Symptom::Overread => 1,
        _ => 0,
    };
    let names = [
        "wrong answers",
        "crashes and hangs",
        "flaky results",
        "invalid calls not refused",
        "refusals",
        "signs of zero",
    ];
    let counts = names
        .iter()
        .enumerate()
        .map(|(own, name)| (name, findings.iter().filter(|it| kind(it) == own).count()));
    counts
        .filter(|(_, count)| *count > 0)
        .map(|(name, count)| format!("{name}: {count}"))
        .collect::<Vec<_>>()
        .join(", ")
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.findings.len() > 1 {
            self.show_overview(f)?;
        }
        for (position, group) in self.groups.iter().enumerate().take(MOST_GROUPS) {
            let members = self.members(group);
            members[0].show(f, position + 1, &members[1..])?;
        }
        if let Some(hidden @ 1..) = self.groups.len().checked_sub(MOST_GROUPS) {
            writeln!(
                f,
                "... and {}; --html and --json list them all.\n",
                counted(hidden as u64, "more group")
            )?;
        }
        let blockers = self.blockers();
        // An incomplete run ends with an error that says so.
        let listed: Vec<_> = blockers.iter().filter(|it| it.kind != Kind::Incomplete).collect();
        for blocker in listed.iter().take(MOST_BLOCKERS) {
            writeln!(f, "{}", printable(&blocker.headline))?;
            blocker.detail.lines().try_for_each(|line| writeln!(f, "     {}", printable(line)))?;
            writeln!(f)?;
        }
        if let Some(hidden @ 1..) = listed.len().checked_sub(MOST_BLOCKERS) {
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

        match self.findings.len() {
            0 if listed.is_empty() => writeln!(f, "no findings"),
            0 => writeln!(f, "no findings, but {} above", counted(listed.len() as u64, "problem")),
            count => {
                writeln!(f, "{} ({})", counted(count as u64, "finding"), tally(&self.findings))
            }
        }
    }
}
