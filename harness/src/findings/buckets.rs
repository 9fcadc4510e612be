//! The failures of a run, kept as counts and case numbers so that memory stays flat.

use std::collections::{BTreeMap, HashMap};

use crate::case::{Case, Signature};
use crate::ops::Operators;
use crate::oracle::traits::{CallTraits, INVALID, UNUSUAL_ORDER};
use crate::oracle::{Failing, Failure, Symptom, cause};
use crate::tensor::dtype::DType;

/// A bucket with this many sets of traits takes only those that could lead to another finding.
const FULL: usize = 400;

/// Orders failures by how good a start for shrinking they are. It does not depend on the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    is_invalid: bool,
    is_disputed: bool,
    is_subtle: bool,
    is_unusual: bool,
    triggers: u8,
    is_other_than_f32: bool,
    elements: u32,
    pub index: u64,
}

/// The failures that have the same traits.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub count: u64,
    pub best: Rank,
}

/// The failures of one operator with one symptom and cause.
#[derive(Debug)]
pub struct Bucket {
    pub groups: HashMap<CallTraits, Group>,
    /// The best of them in full, to report if there is no time or no way to run it again.
    pub sample: (Rank, Case, Failure),
    /// What a full bucket keeps depends on the order, so failures wait here, by turn, for earlier cases to end.
    waiting: BTreeMap<u64, (CallTraits, Rank)>,
}

impl Bucket {
    /// Takes in the waiting failures whose turns are below `horizon`.
    fn settle(&mut self, horizon: u64) {
        while let Some(first) = self.waiting.first_entry().filter(|first| *first.key() < horizon) {
            let (traits, rank) = first.remove();
            let traits = self.stand_in(traits, rank).unwrap_or(traits);
            let group = self.groups.entry(traits).or_insert(Group { count: 0, best: rank });
            *group = Group { count: group.count + 1, best: group.best.min(rank) };
        }
    }

    /// In a full bucket, a better failure whose traits are all among these. Any condition that
    /// explains that one explains this one, so this one need only be counted.
    fn stand_in(&self, traits: CallTraits, rank: Rank) -> Option<CallTraits> {
        if self.groups.len() < FULL || self.groups.contains_key(&traits) {
            return None;
        }
        let candidates = self.groups.iter().filter(|(other, group)| {
            other.dtype == traits.dtype
                && traits.set.contains(other.set)
                && group.best.is_invalid == rank.is_invalid
                && group.best < rank
        });
        let nearest = candidates.max_by_key(|(other, _)| (other.set.count(), **other));
        nearest.map(|(other, _)| *other)
    }
}

/// An operator's index, and a family of symptoms.
pub type BucketKey = (Symptom, usize);

#[derive(Debug, Default)]
pub struct Buckets(pub BTreeMap<BucketKey, BTreeMap<String, Bucket>>);

/// Each distinct way in which a run's cases failed.
pub type Tally = Vec<(&'static Signature, Symptom, CallTraits)>;

impl Buckets {
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::new();
        for (&(symptom, operator), buckets) in &self.0 {
            let mut group: Vec<_> = buckets.values().flat_map(|it| it.groups.keys()).collect();
            group.sort_by_key(|traits| (traits.set.triggers().count(), **traits));
            tally.extend(
                group.into_iter().map(|&it| (Operators::table().at(operator), symptom, it)),
            );
        }
        tally
    }

    /// `turn` is the case's place in the run's order. No case whose turn is below `horizon` is still to come.
    pub fn add(
        &mut self,
        index: u64,
        turn: u64,
        horizon: u64,
        Failing { case, forecast, failure }: Failing,
    ) {
        let traits = CallTraits::of(&case, failure.node);
        let rank = Rank {
            is_invalid: traits.set.contains(INVALID),
            is_disputed: forecast.dispute.is_some(),
            is_subtle: !failure.plain,
            is_unusual: traits.set.contains(UNUSUAL_ORDER),
            triggers: traits.set.triggers().count() as u8,
            is_other_than_f32: traits.dtype != DType::F32,
            elements: case.elements().try_into().unwrap_or(u32::MAX),
            index,
        };
        let buckets = self
            .0
            .entry((failure.symptom.family(), case.nodes[failure.node].operator.index))
            .or_default();
        let cause = cause(&failure);
        let mut sample = Some((rank, case, failure));
        let bucket = buckets.entry(cause).or_insert_with(|| Bucket {
            groups: HashMap::new(),
            waiting: BTreeMap::new(),
            sample: sample.take().expect("it is taken once"),
        });
        if let Some(sample) = sample.filter(|_| rank < bucket.sample.0) {
            bucket.sample = sample;
        }
        bucket.waiting.insert(turn, (traits, rank));
        bucket.settle(horizon);
    }

    /// Call it once no more failures will come.
    pub fn finish(&mut self) {
        self.0.values_mut().flat_map(BTreeMap::values_mut).for_each(|it| it.settle(u64::MAX));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::Suite;
    use crate::oracle::Problem;

    #[test]
    fn a_full_bucket_counts_every_failure_and_keeps_a_simpler_one_for_each() {
        let (suite, mut buckets) =
            (Suite::new(&["maximum".into()], 1).unwrap(), Buckets::default());
        let mut all = std::collections::HashSet::new();
        for index in suite.small_indices().take(30_000) {
            let problem = suite.case(index);
            all.insert(CallTraits::of(&problem.case, 0));
            let (Problem { case, forecast }, failure) =
                (problem, Failure::new(Symptom::Value, 0, String::new()));
            buckets.add(index, index, index + 1, Failing { case, forecast, failure });
        }
        let kept = &buckets.0.values().next().unwrap()[""].groups;
        assert_eq!(kept.values().map(|group| group.count).sum::<u64>(), 30_000);
        assert!(kept.len() < 3 * FULL && all.len() > 10 * FULL, "{} of {}", kept.len(), all.len());
        for traits in all {
            let is_within =
                |it: &CallTraits| it.dtype == traits.dtype && traits.set.contains(it.set);
            assert!(kept.keys().any(is_within));
        }
    }
}
