//! Explains the failures of one operator and symptom by as few findings as their conditions allow.
//!
//! The best unexplained failure is shrunk, and its condition takes away all that it holds for. What
//! is left starts the next round, so a common bug cannot hide a rare one.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Error, Result};

use super::buckets::{Bucket, Group};
use super::merge::merge;
use super::shrink::{Shrinker, Shrunk};
use super::{Finding, KnownFailures, Screened};
use crate::check::Checker;
use crate::check::NEEDS_PASS;
use crate::generate::{Suite, Variant};
use crate::ops::Scale;
use crate::oracle::condition::{Alternative, Condition};
use crate::oracle::traits::{CallTraits, EMPTY, GRAPH, OF_MEMORY, TraitSet, UNUSUAL_ORDER};
use crate::oracle::{Failing, Failure, Forecast, Problem, Symptom};
use crate::support::interrupt::{self, Interrupted};

/// The most failures of one bucket that are shrunk. Others are reported as they came.
const MOST_ROUNDS: usize = 24;
/// How many of a finding's failures a line of a profile must accept, to be named.
const MOST_SAMPLES: usize = 64;
/// How many of its cases a finding keeps, to put to the exporter.
const MOST_OTHERS: usize = 3;
/// A failure that does not repeat in a fresh worker is tried again after this many of the cases before it.
const PREDECESSORS: u64 = 64;

pub struct Triage<'a> {
    pub checker: &'a mut Checker,
    pub suite: &'a Suite,
    pub listed: &'a KnownFailures<'a>,
    /// After this, failures are grouped but no longer shrunk.
    pub deadline: Option<Instant>,
    /// Why the backend can run nothing more. Once it is set, failures are reported as they came.
    pub lost: &'a OnceLock<Error>,
}

impl Triage<'_> {
    pub fn explain(&mut self, buckets: BTreeMap<String, Bucket>) -> Vec<Finding> {
        let mut buckets: Vec<_> = buckets.into_values().collect();
        buckets.sort_by_key(|bucket| bucket.sample.0);
        let groups = buckets.iter().flat_map(|bucket| &bucket.groups);
        let mut samples: Vec<_> =
            groups.map(|(traits, group)| (group.best.index, *traits)).collect();
        samples.sort_unstable();
        let mut findings = Vec::new();
        for bucket in buckets {
            self.explain_bucket(bucket, &mut findings);
        }
        for finding in &mut findings {
            let own = samples.iter().filter(|(_, traits)| finding.condition.holds_for(*traits));
            let own = own.filter(|(index, _)| {
                self.suite.scale(*index) <= Scale::Tiled
                    && self.suite.variant(*index) != Variant::Exported
            });
            let mut plainest: Vec<_> =
                own.clone().filter(|(_, it)| !it.set.contains(GRAPH)).collect();
            plainest.sort_by_key(|(_, it)| {
                (it.set.meets(UNUSUAL_ORDER | EMPTY), it.set.triggers().count())
            });
            let cases =
                plainest.iter().take(MOST_OTHERS).map(|&&(index, _)| self.suite.case(index).case);
            finding.others = cases.filter(|case| case.nodes.len() == 1).collect();
            let others = own.take(MOST_SAMPLES).map(|&(index, _)| self.suite.case(index));
            if finding.is_shrunk && !self.is_late() && self.lost.get().is_none() {
                let line = self.checker.accepting_line(&finding.failing, others);
                finding.failing.failure.accepted_by = self.unless_stopped(line).flatten();
            }
        }
        findings
    }

    fn explain_bucket(&mut self, bucket: Bucket, findings: &mut Vec<Finding>) {
        let mut left: Vec<(CallTraits, Group)> = bucket.groups.into_iter().collect();
        left.sort_by_key(|(_, group)| group.best);
        let mut known: Vec<Condition> = Vec::new();
        let (rank, case, failure) = bucket.sample;
        let sample = Failing { forecast: Forecast::of(&case).unwrap_or_default(), case, failure };
        let mut last = None;
        while let Some(&(traits, group)) = left.first() {
            let may_shrink = known.len() < MOST_ROUNDS && !self.is_late();
            // Each further run of a hang costs its timeout.
            let is_dear = !may_shrink && sample.failure.symptom == Symptom::Hang;
            if is_dear
                || known.len() >= 2 * MOST_ROUNDS
                || interrupt::is_urgent()
                || self.lost.get().is_some()
            {
                break;
            }
            let found = self.investigate(group.best.index, &sample.failure, &known, may_shrink);
            let Some(found) = self.unless_stopped(found) else { break };
            let Some(mut finding) = found else {
                let position = self.give_up(group, traits, &sample, findings, last);
                let Some(position) = self.unless_stopped(position) else { break };
                left.remove(0);
                last = Some(position);
                continue;
            };
            // Circumstances that some failure with the same triggers lacks are not needed.
            let Alternative { set: needed, dtypes } = finding.condition.alternatives[0];
            let triggers = |set: TraitSet| set.triggers().without(OF_MEMORY.without(needed));
            let peers = left.iter().map(|(other, _)| other).filter(|other| {
                triggers(other.set) == needed.triggers() && dtypes.contains(other.dtype)
            });
            let needed =
                peers.fold(needed, |needed, other| needed & other.set).with_thresholds_of(needed);
            finding.condition = Condition::new(needed, dtypes.with(traits.dtype));
            finding.cases = left
                .extract_if(.., |(other, _)| {
                    *other == traits || finding.condition.holds_for(*other)
                })
                .map(|(_, group)| group.count)
                .sum();
            known.push(finding.condition.clone());
            last = Some(merge(findings, finding, self.checker.capabilities.is_reference));
        }
        let unexplained: u64 = left.iter().map(|(_, group)| group.count).sum();
        match last {
            Some(position) => findings[position].cases += unexplained,
            None => {
                findings.push(Finding { cases: unexplained, ..self.as_it_came(sample, rank.index) })
            }
        }
    }

    fn unless_stopped<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| error.is::<Interrupted>() || self.lost.set(error).is_ok()).ok()
    }

    fn is_late(&self) -> bool {
        interrupt::is_urgent() || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    fn as_it_came(&self, failing: Failing, index: u64) -> Finding {
        Finding::new(failing, self.suite.id(index))
    }

    fn rerun(&mut self, index: u64) -> Result<Option<Failing>> {
        let Some(failing) = self.checker.failing(self.suite.case(index))? else { return Ok(None) };
        Ok(match self.listed.screen(self.checker, failing)? {
            Screened::New(failing) => Some(failing),
            Screened::Known(_) => None,
        })
    }

    /// Runs a failure again and shrinks it; `None` if it does not fail again, or not in a fresh worker.
    fn investigate(
        &mut self,
        index: u64,
        like: &Failure,
        known: &[Condition],
        may_shrink: bool,
    ) -> Result<Option<Finding>> {
        let Some(original) = self
            .rerun(index)?
            .filter(|failing| failing.failure.symptom.family() == like.symptom.family())
        else {
            return Ok(None);
        };
        // A backend that keeps something from case to case can lead the first try astray.
        for renews in [false, true].into_iter().filter(|_| may_shrink) {
            // A pass fails under any last call, but a known failure covers the original only by its operator.
            let is_barred = |failing: &Failing| {
                self.listed.covers(failing)
                    || (failing.failure.pass.is_some() && failing.operator() != original.operator())
            };
            let mut shrinker =
                Shrinker::new(self.checker, original.clone(), known, &is_barred, self.deadline);
            shrinker.renews = renews;
            let Shrunk { failing: shrunk, condition, is_finished } = shrinker.shrink()?;
            // A fixture must fail on its own, whatever ran before it, and a hang must outlast the whole timeout.
            if let Some(failure) = self
                .checker
                .confirm(&shrunk.case, &shrunk.forecast)?
                .failure()
                .filter(|failure| failure.symptom == shrunk.failure.symptom)
            {
                let failing = Failing { failure, ..shrunk };
                let mut finding = Finding {
                    condition,
                    is_shrunk: is_finished,
                    ..Finding::new(failing, self.suite.id(index))
                };
                finding.weigh_with(original.failure.manner());
                return Ok(Some(finding));
            }
            if self.checker.confirm(&original.case, &original.forecast)?.failure().is_none() {
                return Ok(None);
            }
        }
        // One run tells that most failures do not need the state of memory that they came in.
        let mut plain =
            Problem { case: original.case.clone(), forecast: original.forecast.clone() };
        let mut failing = original;
        if std::mem::take(&mut plain.case.memory) != Default::default()
            && failing.failure.symptom != Symptom::Hang
        {
            let is_alike = |it: &Failing| {
                it.failure.symptom == failing.failure.symptom && !self.listed.covers(it)
            };
            failing = self.checker.failing(plain)?.filter(is_alike).unwrap_or(failing);
        }
        Ok(Some(self.as_it_came(failing, index)))
    }

    /// Accounts for failures that a fresh worker does not repeat, and gives the finding that they went to.
    fn give_up(
        &mut self,
        group: Group,
        traits: CallTraits,
        sample: &Failing,
        findings: &mut Vec<Finding>,
        last: Option<usize>,
    ) -> Result<usize> {
        // Reading stray memory fails on most runs but not all, and is no second bug beside the first.
        if let Some(position) = last.or(findings.len().checked_sub(1)) {
            findings[position].cases += group.count;
            let first = &mut findings[position].condition.alternatives[0];
            if traits.set.contains(first.set) {
                first.dtypes = first.dtypes.with(traits.dtype);
            }
            return Ok(position);
        }
        let index = group.best.index;
        for earlier in (index.saturating_sub(PREDECESSORS)..index)
            .filter(|&it| !self.suite.variant(it).is_model())
        {
            if !self.is_late() {
                let Problem { case, forecast } = self.suite.case(earlier);
                self.checker.try_case(&case, &forecast)?;
            }
        }
        let how = match self.is_late() || self.rerun(index)?.is_none() {
            true => "it passed when run again".into(),
            false => format!(
                "it passes in a fresh process, and fails after the {} cases before it",
                index.min(PREDECESSORS)
            ),
        };
        // What comes and goes seems to need any pass that it is tried without.
        let what = sample.failure.detail.split(NEEDS_PASS).next().unwrap_or_default();
        let detail = format!("{what} ({}); {how}", sample.failure.symptom);
        let failing = Failing {
            failure: Failure {
                symptom: Symptom::Flaky,
                detail,
                pass: None,
                ..sample.failure.clone()
            },
            ..sample.clone()
        };
        findings.push(Finding { cases: group.count, ..self.as_it_came(failing, index) });
        Ok(findings.len() - 1)
    }
}
