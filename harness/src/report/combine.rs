//! Stored reports: reading them, and joining those of a run's shards.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Entry, Report, VERSION};
use crate::case::Signature;
use crate::ops::Operators;
use crate::oracle::Symptom;
use crate::oracle::condition::{self, Condition};
use crate::run::Shard;
use crate::support::files;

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
                ("version of the backend", report.backend_version != first.backend_version),
                ("build of the backend", report.digests.backend != first.digests.backend),
                ("version of opgauge", report.digests.harness != first.digests.harness),
                ("expectation file", report.digests.expectations != first.digests.expectations),
                ("scope or --max-elements", report.digests.scope != first.digests.scope),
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
        merged.rank();
        Ok(merged)
    }

    fn absorb(mut self, other: Self) -> Self {
        self.seconds = self.seconds.max(other.seconds);
        self.backend_seconds += other.backend_seconds;
        self.short_of = self.short_of.or(other.short_of);
        self.interrupted |= other.interrupted;
        self.stopped = self.stopped.or(other.stopped);
        other.unjudged.into_iter().for_each(|(name, why)| why.offer_to(&mut self.unjudged, name));
        other.operators.iter().for_each(|(operator, counts)| self.count(operator, *counts));
        for (operator, row) in other.dtypes {
            let own = self.dtypes.entry(operator).or_default();
            row.into_iter().for_each(|(dtype, tile)| *own.entry(dtype).or_default() += tile);
        }
        // One shard's findings are distinct already.
        let index = Index::of(&self.findings);
        for entry in other.findings {
            match index.like(&entry) {
                Some(position) => self.findings[position].absorb(&entry),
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
                    own.fails += known.fails;
                    own.standing = own.standing.max(known.standing);
                    own.change = own.change.take().or(known.change);
                    own.weigh();
                }
                None => self.known.push(known),
            }
        }
        self
    }
}

/// One report's findings, by operator and family of symptoms.
#[derive(Default)]
pub struct Index(HashMap<(String, Symptom), Topic>);

#[derive(Default)]
struct Topic {
    /// The positions of stored cases, by path.
    stored: HashMap<String, usize>,
    /// The position and condition of each finding: those of generated cases, then the others.
    conditions: [Vec<(usize, Result<Condition, String>)>; 2],
}

impl Index {
    pub fn of(findings: &[Entry]) -> Self {
        let mut index = Self::default();
        for (position, entry) in findings.iter().enumerate() {
            let topic =
                index.0.entry((entry.operator.clone(), entry.symptom.family())).or_default();
            if entry.origin.is_empty() {
                topic.stored.entry(entry.folder.clone()).or_insert(position);
            }
            topic.conditions[usize::from(entry.origin.is_empty())]
                .push((position, entry.meaning()));
        }
        index
    }

    /// The position of a finding that is the same bug. Two stored cases are told apart by their paths.
    pub fn like(&self, entry: &Entry) -> Option<usize> {
        let topic = self.0.get(&(entry.operator.clone(), entry.symptom.family()))?;
        let (is_stored, own) = (entry.origin.is_empty(), entry.meaning());
        let mut candidates = topic.conditions[..if is_stored { 1 } else { 2 }].iter().flatten();
        let alike = candidates.find(|(_, other)| match (other, &own) {
            (Ok(other), Ok(own)) => other.resembles(own),
            (Err(other), Err(own)) => other == own,
            _ => false,
        });
        let same = topic.stored.get(&entry.folder).filter(|_| is_stored);
        same.or(alike.map(|(position, _)| position)).copied()
    }
}

impl Entry {
    /// Its condition, or the text of one that this opgauge cannot read.
    fn meaning(&self) -> Result<Condition, String> {
        self.parsed_condition()
            .map(|(condition, _)| condition)
            .ok_or_else(|| self.condition.clone())
    }

    pub(super) fn parsed_condition(&self) -> Option<(Condition, &'static Signature)> {
        let operator = Operators::table().named(&self.operator)?;
        Some((condition::parse(&self.condition, operator).ok()?, operator))
    }

    pub(super) fn resembles(&self, other: &Self) -> bool {
        matches!((self.meaning(), other.meaning()), (Ok(own), Ok(other)) if own.resembles(&other))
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
