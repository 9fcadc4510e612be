//! Explains the failures of one operator and symptom by as few findings as their conditions allow.
//!
//! The best unexplained failure is shrunk, and its condition takes away all that it holds for. What
//! is left starts the next round, so a common bug cannot hide a rare one.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Error, Result};

use super::pile::{Alike, Bucket, cause};
use super::{Finding, KnownFailures, Screened};
use crate::array::Number;
use crate::condition::{Alternative, Condition};
use crate::features::{
    FOREIGN_SCALAR, Features, HUGE, INFINITY, INVALID, MIXED_DTYPES, NAN, TINY, Traits,
};
use crate::generate::{Generated, Suite};
use crate::interrupt::{self, Interrupted};
use crate::oracle::Forecast;
use crate::shrink::{Failing, Shrinker};
use crate::trial::Bench;
use crate::verdict::{Failure, Symptom};

/// The most failures of one bucket that are shrunk. Others are reported as they came.
const MOST_ROUNDS: usize = 24;
/// A failure that does not repeat in a fresh worker is tried again after this many of the cases before it.
const PREDECESSORS: u64 = 64;

pub struct Triage<'a> {
    pub bench: &'a mut Bench,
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
        let mut findings = Vec::new();
        for bucket in buckets {
            self.explain_bucket(bucket, &mut findings);
        }
        findings
    }

    fn explain_bucket(&mut self, bucket: Bucket, findings: &mut Vec<Finding>) {
        let mut left: Vec<(Traits, Alike)> = bucket.alike.into_iter().collect();
        left.sort_by_key(|(_, alike)| alike.best);
        let mut known: Vec<Condition> = Vec::new();
        let (merit, case, failure) = bucket.sample;
        let sample = Failing { forecast: Forecast::of(&case).unwrap_or_default(), case, failure };
        let mut last = None;
        while let Some(&(traits, alike)) = left.first() {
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
            let found = self.investigate(alike.best.index, &sample.failure, &known, may_shrink);
            let Some(found) = self.unless_stopped(found) else { break };
            let Some(mut finding) = found else {
                let position = self.give_up(alike, traits, &sample, findings, last);
                let Some(position) = self.unless_stopped(position) else { break };
                left.remove(0);
                last = Some(position);
                continue;
            };
            // Circumstances that some failure with the same triggers lacks are not needed.
            let Alternative { features: needed, dtypes } = finding.condition.alternatives[0];
            let peers = left.iter().map(|(other, _)| other).filter(|other| {
                other.features.triggers() == needed.triggers() && dtypes.contains(other.dtype)
            });
            let needed = peers.fold(needed, |needed, other| needed & other.features);
            finding.condition = Condition::new(needed, dtypes.with(traits.dtype));
            finding.cases = left
                .extract_if(.., |(other, _)| {
                    *other == traits || finding.condition.holds_for(*other)
                })
                .map(|(_, alike)| alike.count)
                .sum();
            known.push(finding.condition.clone());
            last = Some(merge(findings, finding, self.bench.session.is_pytorch()));
        }
        let unexplained: u64 = left.iter().map(|(_, alike)| alike.count).sum();
        match last {
            Some(position) => findings[position].cases += unexplained,
            None => findings
                .push(Finding { cases: unexplained, ..self.as_it_came(sample, merit.index) }),
        }
    }

    fn unless_stopped<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| error.is::<Interrupted>() || self.lost.set(error).is_ok()).ok()
    }

    fn is_late(&self) -> bool {
        interrupt::is_urgent() || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    fn as_it_came(&self, failing: Failing, index: u64) -> Finding {
        Finding {
            condition: failing.traits().condition(),
            failing,
            cases: 0,
            origin: self.suite.id(index),
            is_shrunk: false,
        }
    }

    fn rerun(&mut self, index: u64) -> Result<Option<Failing>> {
        let Some(failing) = self.bench.failing(self.suite.case(index))? else { return Ok(None) };
        Ok(match self.listed.screen(self.bench, failing)? {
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
        if may_shrink {
            let is_listed = |failing: &Failing| self.listed.covers(failing);
            let (shrunk, condition) =
                Shrinker::new(self.bench, original.clone(), known, &is_listed, self.deadline)
                    .shrink()?;
            // A fixture must fail on its own, whatever ran before it, and a hang must outlast the whole timeout.
            if let Some(failure) = self
                .bench
                .confirm(&shrunk.case, &shrunk.forecast)?
                .failure()
                .filter(|failure| failure.symptom == shrunk.failure.symptom)
            {
                let failing = Failing { failure, ..shrunk };
                return Ok(Some(Finding {
                    failing,
                    condition,
                    cases: 0,
                    origin: self.suite.id(index),
                    is_shrunk: !self.is_late(),
                }));
            }
            if self.bench.confirm(&original.case, &original.forecast)?.failure().is_none() {
                return Ok(None);
            }
        }
        Ok(Some(self.as_it_came(original, index)))
    }

    /// Accounts for failures that a fresh worker does not repeat, and gives the finding that they went to.
    fn give_up(
        &mut self,
        alike: Alike,
        traits: Traits,
        sample: &Failing,
        findings: &mut Vec<Finding>,
        last: Option<usize>,
    ) -> Result<usize> {
        // Reading stray memory fails on most runs but not all, and is no second bug beside the first.
        if let Some(position) = last.or(findings.len().checked_sub(1)) {
            findings[position].cases += alike.count;
            let first = &mut findings[position].condition.alternatives[0];
            if traits.features.contains(first.features) {
                first.dtypes = first.dtypes.with(traits.dtype);
            }
            return Ok(position);
        }
        let index = alike.best.index;
        for earlier in index.saturating_sub(PREDECESSORS)..index {
            let Generated { case, forecast } = self.suite.case(earlier);
            if !self.is_late() {
                self.bench.try_case(&case, &forecast)?;
            }
        }
        let how = match self.is_late() || self.rerun(index)?.is_none() {
            true => "it passed when run again".into(),
            false => format!(
                "it passes in a fresh process, and fails after the {} cases before it",
                index.min(PREDECESSORS)
            ),
        };
        let detail = format!("{} ({}); {how}", sample.failure.detail, sample.failure.symptom);
        let failing = Failing {
            failure: Failure { symptom: Symptom::Flaky, detail, ..sample.failure.clone() },
            ..sample.clone()
        };
        findings.push(Finding { cases: alike.count, ..self.as_it_came(failing, index) });
        Ok(findings.len() - 1)
    }
}

/// Adds a finding, or folds it into one that looks like the same bug. Gives its position.
fn merge(findings: &mut Vec<Finding>, new: Finding, is_on_pytorch: bool) -> usize {
    // That PyTorch has one bug on both calls says nothing of another backend.
    let known_bug = |finding: &Finding| finding.failing.forecast.dispute.filter(|_| is_on_pytorch);
    let is_known_alike =
        |old: &Finding| known_bug(old).is_some() && known_bug(old) == known_bug(&new);
    let Some(position) =
        findings.iter().position(|old| is_known_alike(old) || is_same_bug(old, &new))
    else {
        findings.push(new);
        return findings.len() - 1;
    };
    let old = &mut findings[position];
    if old.symptom() == Symptom::Flaky {
        *old = Finding { cases: old.cases + new.cases, ..new };
    } else {
        old.condition.absorb(&new.condition);
        old.cases += new.cases;
    }
    position
}

/// What the backend gave in place of a NaN. That is a lapse of its own kind, not a loss of accuracy.
fn instead_of_nan(finding: &Finding) -> Option<Number> {
    let mut elements = finding.failing.failure.evidence.as_ref()?.elements.iter();
    let lapse =
        elements.find(|(_, accepted, is_wrong)| *is_wrong && !accepted.real().has_numbers());
    lapse.map(|(given, ..)| *given)
}

fn is_same_bug(old: &Finding, new: &Finding) -> bool {
    let kinds = |finding: &Finding| finding.condition.alternatives[0].features.kinds();
    let (old_kinds, new_kinds) = (kinds(old), kinds(new));
    if old.symptom() == Symptom::Flaky || (old_kinds & new_kinds).contains(INVALID) {
        return true;
    }
    // Complex calls take a path of their own, so another message from there is another bug.
    let is_complex = |finding: &Finding| finding.failing.traits().dtype.is_complex();
    if is_complex(old) != is_complex(new)
        && cause(&old.failing.failure) != cause(&new.failing.failure)
    {
        return false;
    }
    if old_kinds == new_kinds {
        return old_kinds != Features::NONE
            || cause(&old.failing.failure) == cause(&new.failing.failure);
    }
    // Several edge values may lead to the NaN that one mistake loses.
    let (lapses, edges) = ([old, new].map(instead_of_nan), NAN | INFINITY | HUGE | TINY);
    if lapses[0].is_some()
        && lapses[0] == lapses[1]
        && old_kinds.without(edges) == new_kinds.without(edges)
    {
        return true;
    }
    // A bug may take further triggers to show in another dtype, or to grow from a small error to a plain one.
    let is_other_dtype = !old.condition.dtypes().covers(new.condition.dtypes());
    let helpers = HUGE | TINY | MIXED_DTYPES | FOREIGN_SCALAR;
    // And any of several arguments may be what brings out a fault in the handling of tensors.
    (old_kinds != Features::NONE && new_kinds.contains(old_kinds))
        || (old_kinds.of_tensors() != Features::NONE
            && old_kinds.of_tensors() == new_kinds.of_tensors())
        || (old_kinds.without(helpers) == new_kinds.without(helpers)
            && lapses[0].is_some() == lapses[1].is_some()
            && (is_other_dtype || old.failing.failure.plain != new.failing.failure.plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(dtype: &str, detail: &str) -> Finding {
        let inputs = format!("input a {dtype}[2] = fill(1)\ninput b {dtype}[1] = fill(1)");
        let text = format!("opgauge 1\n{inputs}\ny {dtype}[2] = add.out(a, b)\noutput y");
        let Generated { case, forecast } = crate::fixture::from_text(&text).unwrap();
        let failure = Failure::new(Symptom::Refused, 0, detail.into());
        let failing = Failing { case, forecast, failure };
        let condition = failing.traits().condition();
        Finding { failing, condition, cases: 1, origin: String::new(), is_shrunk: true }
    }

    #[test]
    fn a_complex_refusal_is_the_same_bug_only_with_the_same_message() {
        let real = refusal("f32", "the rank is fixed");
        assert!(is_same_bug(&real, &refusal("c64", "the rank is fixed")));
        assert!(!is_same_bug(&real, &refusal("c64", "the shapes differ")));
    }

    #[test]
    fn a_known_bug_of_pytorch_joins_findings_only_on_pytorch() {
        let [first, second] = [("f32", "one"), ("c64", "another")].map(|(dtype, detail)| {
            move || {
                let mut finding = refusal(dtype, detail);
                finding.failing.forecast.dispute = Some("a bug");
                finding
            }
        });
        assert_eq!(merge(&mut vec![first()], second(), true), 0);
        assert_eq!(merge(&mut vec![first()], second(), false), 1);
    }
}
