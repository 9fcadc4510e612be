//! Chooses a few small cases that between them show every trait of an operator's calls.

use super::is_complete;
use crate::case::{Case, Signature};
use crate::generate::Suite;
use crate::oracle::condition::Condition;
use crate::oracle::judge::judge;
use crate::oracle::traits::{CallTraits, TraitSet};
use crate::oracle::{Problem, Verdict};
use crate::tensor::dtype::{DType, DTypes, INDICES};

/// How many generated cases are looked at.
const SAMPLE: usize = 2500;
/// In all the tensors of a case, so that a person can read it.
const MOST_ELEMENTS: usize = 400;
/// A case of fewer says little about a kernel's loops.
const TELLING_ELEMENTS: usize = 12;
const MOST_TITLE_LEN: usize = 60;

/// Each fixture's title and text, the plainest first.
pub fn choose(operator: &'static Signature, dtype: DType) -> Vec<(String, String)> {
    let suite = Suite::new(&[operator.name.into()], 1).expect("an operator matches its own name");
    let others = INDICES.with(DType::Bool).with(DType::U8);
    let others = if is_complete(operator, dtype) { DTypes::default() } else { others };
    let is_in_scope = |case: &Case| {
        let (node, dtype_of) = (&case.nodes[0], |id: usize| case.tensors[id].dtype);
        // A plugin gets dense tensors.
        case.nodes.len() == 1
            && !case.memory.placement.is_view()
            && case.elements() <= MOST_ELEMENTS
            && node.subject().map(dtype_of) == Some(dtype)
            && node.operands().all(|id| others.with(dtype).contains(dtype_of(id)))
    };
    let mut candidates: Vec<_> = suite
        .small_indices()
        .take(SAMPLE)
        .map(|index| suite.case(index))
        .filter(|problem| is_in_scope(&problem.case))
        .map(|problem| (CallTraits::of(&problem.case, 0), problem))
        .collect();
    // With the fewest traits first, each fixture tends to add one.
    candidates.sort_by_key(|(traits, Problem { case, .. })| {
        (traits.set.triggers().count(), case.elements() < TELLING_ELEMENTS, case.elements())
    });

    let (mut seen, mut fixtures) = (TraitSet::NONE, Vec::new());
    for (traits, Problem { mut case, forecast }) in candidates {
        let new = traits.set.without_extent().without(seen);
        if (new == TraitSet::NONE && !fixtures.is_empty()) || !is_decided(&case, &forecast) {
            continue;
        }
        seen = seen | new;
        for step in 0..forecast.steps.len() {
            case.steps[step].expected = forecast.expectations(&case, step, MOST_ELEMENTS);
        }
        let label = Condition::new(new, DTypes::default()).label(operator);
        let words: Vec<_> = label.split(|c: char| !c.is_ascii_alphanumeric()).collect();
        let title =
            if label.is_empty() { "ordinary".into() } else { words.join("-").to_lowercase() };
        let comment = Condition::new(traits.set.without_extent(), DTypes::of(&[dtype]));
        fixtures.push((
            format!("{:02}-{title:.MOST_TITLE_LEN$}", fixtures.len() + 1),
            case.fixture(&comment.text(operator)),
        ));
    }
    fixtures
}

/// Whether the oracle says enough of the outputs for the case to be passed.
fn is_decided(case: &Case, forecast: &crate::oracle::Forecast) -> bool {
    let typical = |step| {
        let tensor =
            |&id: &usize| Some(forecast.typical(step, id)?.to_tensor(&case.tensors[id].order));
        case.outputs.iter().filter_map(tensor).collect()
    };
    let executions: Vec<_> = (0..forecast.steps.len()).map(typical).collect();
    !matches!(judge(case, forecast, &executions), Verdict::Undecided)
}
