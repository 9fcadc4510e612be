//! Stored reports: reading them, joining those of a run's shards, and comparing those of two runs.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::terminal::printable;
use super::{Entry, Report, Shard, Standing, VERSION};
use crate::case::Signature;
use crate::{condition, files};

const MAX_REPORT_BYTES: u64 = 256 << 20;

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = files::read(path, MAX_REPORT_BYTES)?;
        let not_one = || format!("{}: not a report of run, check or locate", path.display());
        let json: serde_json::Value =
            serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
                .with_context(not_one)?;
        let version = json["version"].as_u64().with_context(not_one)?;
        ensure!(
            version == u64::from(VERSION),
            "{}: the report has version {version}, and this opgauge reads version {VERSION}",
            path.display()
        );
        serde_json::from_value(json).with_context(not_one)
    }

    /// The report of the whole run. Each of its shards must be there, once.
    pub fn merge(paths: &[PathBuf]) -> Result<Self> {
        let shards = paths.iter().map(|path| Ok((path.display(), Self::read(path)?)));
        let mut shards: Vec<_> = shards.collect::<Result<_>>()?;
        shards.sort_by_key(|(_, report)| report.shard.number);
        let (first_path, first) = shards.first().context("there is no report to merge")?;
        for (position, (path, report)) in shards.iter().enumerate() {
            let differences = [
                ("backend", report.backend != first.backend),
                ("seed", report.seed != first.seed),
                ("number of cases", report.cases != first.cases),
                ("number of shards", report.shard.of != first.shard.of),
                ("choice of operators", !report.operators.keys().eq(first.operators.keys())),
                ("list of known failures", report.known.len() != first.known.len()),
                ("profile", report.profile != first.profile),
            ];
            for (what, differs) in differences {
                ensure!(!differs, "{path}: its {what} is not that of {first_path}");
            }
            if let Some((earlier, other)) = shards[..position].last() {
                ensure!(
                    other.shard != report.shard,
                    "{path}: {earlier} is shard {} too",
                    other.shard
                );
            }
        }
        let is_given = |number| shards.iter().any(|(_, report)| report.shard.number == number);
        let (of, missing) =
            (first.shard.of, (1..=first.shard.of).find(|&number| !is_given(number)));
        ensure!(
            missing.is_none(),
            "{first_path}: the report of shard {}/{of} is missing",
            missing.unwrap_or(0)
        );
        let merged = shards.into_iter().map(|(_, report)| report).reduce(Self::absorb);
        let mut merged = merged.context("there is no report to merge")?;
        merged.shard = Shard::default();
        merged.findings.sort_by_key(Entry::gravity);
        Ok(merged)
    }

    fn absorb(mut self, other: Self) -> Self {
        self.seconds = self.seconds.max(other.seconds);
        self.interrupted |= other.interrupted;
        other.operators.iter().for_each(|(operator, counts)| self.count(operator, *counts));
        for (operator, row) in other.dtypes {
            let own = self.dtypes.entry(operator).or_default();
            row.into_iter().for_each(|(dtype, tile)| *own.entry(dtype).or_default() += tile);
        }
        // One shard's findings are distinct already.
        let earlier = self.findings.len();
        for entry in other.findings {
            match self.findings[..earlier].iter_mut().find(|own| own.is_like(&entry)) {
                Some(own) => own.absorb(&entry),
                None => self.findings.push(entry),
            }
        }
        for known in other.known {
            let key = (known.line, &known.operator, &known.condition);
            match self.known.iter_mut().find(|own| (own.line, &own.operator, &own.condition) == key)
            {
                Some(own) => {
                    own.cases = own.cases.saturating_add(known.cases);
                    own.passes = own.passes.saturating_add(known.passes);
                    own.standing =
                        own.standing.max(known.standing).max(Standing::after(own.passes));
                }
                None => self.known.push(known),
            }
        }
        self
    }
}

impl Entry {
    fn parsed_condition(&self) -> Option<(condition::Condition, &'static Signature)> {
        let operator = Signature::named(&self.operator)?;
        Some((condition::parse(&self.condition, operator).ok()?, operator))
    }

    /// Whether two reports' findings are one bug. Stored cases are told apart by their paths.
    fn is_like(&self, other: &Self) -> bool {
        if self.operator != other.operator || self.symptom.family() != other.symptom.family() {
            return false;
        }
        match self.parsed_condition().zip(other.parsed_condition()) {
            _ if self.origin.is_empty() && other.origin.is_empty() => self.folder == other.folder,
            Some(((own, _), (other, _))) => own.resembles(&other),
            None => self.condition == other.condition,
        }
    }

    fn absorb(&mut self, other: &Self) {
        self.cases = self.cases.saturating_add(other.cases);
        if let Some(((mut own, operator), (other, _))) =
            self.parsed_condition().zip(other.parsed_condition())
        {
            own.absorb(&other);
            self.condition = own.text(operator);
        }
    }
}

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
        let has =
            |report: &Report, entry: &Entry| report.findings.iter().any(|it| it.is_like(entry));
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
        let gone = before.findings.iter().filter(|entry| !has(&after, entry));
        let (mended, unchecked) = gone.cloned().partition(was_checked);
        let (unchanged, new) =
            after.findings.iter().cloned().partition(|entry| has(&before, entry));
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
