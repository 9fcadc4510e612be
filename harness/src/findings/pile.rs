//! The failures of a run, kept as counts and case numbers so that memory stays flat.

use std::collections::{BTreeMap, HashMap};

use crate::array::element_count;
use crate::case::{Case, Signature};
use crate::dtypes::{self, DType};
use crate::features::{INVALID, Traits, UNUSUAL_ORDER};
use crate::shrink::Failing;
use crate::verdict::{Failure, Symptom};

/// A bucket with this many sets of traits takes only those that could lead to another finding.
const FULL: usize = 400;

/// What tells one kind of refusal or crash from another: its message without numbers, addresses or dtypes.
pub fn cause(failure: &Failure) -> String {
    if !matches!(failure.symptom, Symptom::Refused | Symptom::Crash) {
        return String::new();
    }
    let is_dtype = |word: &str| dtypes::parse(word).is_some() || ["Byte", "Char"].contains(&word);
    let words = failure.detail.split(|c: char| !c.is_alphanumeric());
    words
        .filter(|word| {
            !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()) && !is_dtype(word)
        })
        .collect::<Vec<_>>()
        .join(" ")
}

/// Orders failures by how good a start for shrinking they are. It does not depend on the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Merit {
    is_invalid: bool,
    is_disputed: bool,
    is_subtle: bool,
    is_unusual: bool,
    triggers: u8,
    is_other_than_f32: bool,
    elements: u16,
    pub index: u64,
}

/// The failures that have the same traits.
#[derive(Clone, Copy, Debug)]
pub struct Alike {
    pub count: u64,
    pub best: Merit,
}

/// The failures of one operator with one symptom and cause.
#[derive(Debug)]
pub struct Bucket {
    pub alike: HashMap<Traits, Alike>,
    /// The best of them in full, to report if there is no time or no way to run it again.
    pub sample: (Merit, Case, Failure),
    /// What a full bucket keeps depends on the order, so failures wait here, by index, for earlier cases to end.
    waiting: BTreeMap<u64, (Traits, Merit)>,
}

impl Bucket {
    /// Takes in the waiting failures whose indices are below `horizon`.
    fn settle(&mut self, horizon: u64) {
        while let Some(first) = self.waiting.first_entry().filter(|first| *first.key() < horizon) {
            let (traits, merit) = first.remove();
            let traits = self.stand_in(traits, merit).unwrap_or(traits);
            let alike = self.alike.entry(traits).or_insert(Alike { count: 0, best: merit });
            *alike = Alike { count: alike.count + 1, best: alike.best.min(merit) };
        }
    }

    /// In a full bucket, a better failure whose traits are all among these. Any condition that
    /// explains that one explains this one, so this one need only be counted.
    fn stand_in(&self, traits: Traits, merit: Merit) -> Option<Traits> {
        if self.alike.len() < FULL || self.alike.contains_key(&traits) {
            return None;
        }
        let candidates = self.alike.iter().filter(|(other, alike)| {
            other.dtype == traits.dtype
                && traits.features.contains(other.features)
                && alike.best.is_invalid == merit.is_invalid
                && alike.best < merit
        });
        let nearest = candidates.max_by_key(|(other, _)| (other.features.count(), **other));
        nearest.map(|(other, _)| *other)
    }
}

/// An operator's index, and a family of symptoms.
pub type Topic = (Symptom, usize);

#[derive(Debug, Default)]
pub struct Pile(pub BTreeMap<Topic, BTreeMap<String, Bucket>>);

/// Each distinct way in which a run's cases failed.
pub type Tally = Vec<(&'static Signature, Symptom, Traits)>;

impl Pile {
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::new();
        for (&(symptom, operator), buckets) in &self.0 {
            let mut alike: Vec<_> = buckets.values().flat_map(|it| it.alike.keys()).collect();
            alike.sort_by_key(|traits| (traits.features.triggers().count(), **traits));
            tally.extend(alike.into_iter().map(|&it| (&Signature::all()[operator], symptom, it)));
        }
        tally
    }

    /// No case with an index below `horizon` is still to come.
    pub fn add(&mut self, index: u64, horizon: u64, Failing { case, forecast, failure }: Failing) {
        let traits = Traits::of(&case, failure.node);
        let merit = Merit {
            is_invalid: traits.features.contains(INVALID),
            is_disputed: forecast.dispute.is_some(),
            is_subtle: !failure.plain,
            is_unusual: traits.features.contains(UNUSUAL_ORDER),
            triggers: traits.features.triggers().count() as u8,
            is_other_than_f32: traits.dtype != DType::F32,
            elements: case
                .tensors
                .iter()
                .map(|tensor| element_count(&tensor.shape))
                .sum::<usize>()
                .try_into()
                .unwrap_or(u16::MAX),
            index,
        };
        let buckets = self
            .0
            .entry((failure.symptom.family(), case.nodes[failure.node].operator.index))
            .or_default();
        let cause = cause(&failure);
        let mut sample = Some((merit, case, failure));
        let bucket = buckets.entry(cause).or_insert_with(|| Bucket {
            alike: HashMap::new(),
            waiting: BTreeMap::new(),
            sample: sample.take().expect("it is taken once"),
        });
        if let Some(sample) = sample.filter(|_| merit < bucket.sample.0) {
            bucket.sample = sample;
        }
        bucket.waiting.insert(index, (traits, merit));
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
    use crate::generate::{Generated, Suite};

    #[test]
    fn a_full_bucket_counts_every_failure_and_keeps_a_simpler_one_for_each() {
        let (suite, mut pile) = (Suite::new(&["maximum".into()], 1).unwrap(), Pile::default());
        let mut all = std::collections::HashSet::new();
        for index in 0..30_000 {
            let generated = suite.case(index);
            all.insert(Traits::of(&generated.case, 0));
            let (Generated { case, forecast }, failure) =
                (generated, Failure::new(Symptom::Value, 0, String::new()));
            pile.add(index, index + 1, Failing { case, forecast, failure });
        }
        let kept = &pile.0.values().next().unwrap()[""].alike;
        assert_eq!(kept.values().map(|alike| alike.count).sum::<u64>(), 30_000);
        assert!(kept.len() < 2 * FULL && all.len() > 10 * FULL, "{} of {}", kept.len(), all.len());
        for traits in all {
            let is_within =
                |it: &Traits| it.dtype == traits.dtype && traits.features.contains(it.features);
            assert!(kept.keys().any(is_within));
        }
    }
}
