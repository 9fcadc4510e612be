//! Which of the traits that are left after shrinking the failure needs.

use anyhow::Result;

use super::Shrinker;
use crate::findings::ablate::ablate;
use crate::generate::Suite;
use crate::oracle::condition::Alternative;
use crate::oracle::traits::*;
use crate::oracle::{Problem, Symptom};
use crate::tensor::dtype::ALL;

/// A rank that this many of an operator's calls all have is no news.
const USUAL_CALLS: usize = 24;
/// A failure that repeats this often with the same wrong values is taken for steady.
const REPEATS: usize = 3;

/// The triggers and thresholds, and those circumstances without which it was not seen to fail.
pub fn traits(s: &mut Shrinker) -> Result<TraitSet> {
    let shared = s.shared.with_thresholds_of(s.traits.set);
    // An edit that was not tried, or that passed by chance, proves nothing. Few edits leave a call invalid.
    if shared.meets(CIRCUMSTANCES) && (s.is_spent() || shared.contains(INVALID) || !is_steady(s)?) {
        return Ok(shared.without(CIRCUMSTANCES));
    }
    let mut needed = shared.without(implied(s, shared));
    for set in (needed & (NEGATIVE | ZERO | FRACTION | SIZE_ONE)).each() {
        let is_accident = match ablate(&s.best, Alternative { set, dtypes: ALL }) {
            Some(ablated) => s.reproduce(ablated)?.is_some(),
            // Such a zero is an index, and such a size comes with the arguments.
            None => set.meets(ZERO | SIZE_ONE),
        };
        if is_accident {
            needed = needed.without(set);
        }
    }
    Ok(needed)
}

fn is_steady(s: &mut Shrinker) -> Result<bool> {
    let repeats = if s.best.failure.symptom.family() == Symptom::Value { REPEATS } else { 0 };
    for _ in 0..repeats {
        let same = Problem { case: s.best.case.clone(), forecast: s.best.forecast.clone() };
        if s.reproduce(same)?.is_none_or(|again| again.failure.digest != s.best.failure.digest) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The circumstances that come with the operator, or with one of the triggers.
fn implied(s: &Shrinker, shared: TraitSet) -> TraitSet {
    let suite = Suite::of_one(s.best.operator(), 1);
    let calls = suite.small_indices().take(USUAL_CALLS).map(|index| suite.first_call(index).case);
    let mut implied = shared & (RANK_THREE | RANK_FIVE);
    for case in calls {
        if implied == TraitSet::NONE {
            break;
        }
        implied = implied & CallTraits::of(&case, 0).set;
    }
    // A layout shows only in several elements, and at another rank it is another layout.
    let by_triggers = [(BROADCAST, SIZE_ONE), (INPUT_ORDER | OUTPUT_ORDER, RANK_FIVE | LONG)];
    by_triggers
        .into_iter()
        .filter(|(by, _)| shared.meets(*by))
        .fold(implied, |all, (_, one)| all | one)
}
