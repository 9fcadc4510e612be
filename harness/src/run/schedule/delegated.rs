//! Spends a time budget on a backend that has each program exported first.
//!
//! Exporting costs a thousand times more than generating or running. So what the partitioner has been
//! turning down is passed over, and each program that it took runs on several sets of values.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use super::{Fixed, Schedule};
use crate::case::{Case, Node, Role, Source, TensorId};
use crate::check::Intake;
use crate::generate::Suite;
use crate::oracle::Problem;
use crate::oracle::traits::{
    CONSTANT, CallTraits, DYNAMIC, EMPTY, GRAPH, INPUT_ORDER, INVALID, MIXED_DTYPES, QUANTIZED,
    RANK_ZERO, TraitSet, UNUSUAL_ORDER,
};
use crate::support::rng::Rng;
use crate::tensor::dtype::DType;

/// The traits that a partitioner is likely to look at.
const STRUCTURAL: [TraitSet; 9] =
    [CONSTANT, DYNAMIC, EMPTY, GRAPH, INPUT_ORDER, INVALID, MIXED_DTYPES, RANK_ZERO, UNUSUAL_ORDER];

/// Most single calls are passed over. So are most models, or they would take all the time.
const MODELS_KEPT: f64 = 0.2;

/// About as many calls as a quantized layer has.
const CALLS_FOR_CASE: usize = 6;

pub struct Delegated<'a> {
    suite: &'a Suite,
    intake: Intake,
    /// Gives them one by one.
    candidates: Fixed<'a>,
    batch_size: usize,
    odds: Odds,
}

impl<'a> Delegated<'a> {
    pub fn new(
        suite: &'a Suite,
        intake: Intake,
        batch_size: usize,
        index_at: impl Fn(u64) -> u64 + Sync + 'a,
    ) -> Self {
        Self {
            suite,
            intake,
            candidates: Fixed::new(1, index_at),
            batch_size,
            odds: Odds::default(),
        }
    }
}

impl Schedule for Delegated<'_> {
    fn next_batch(&self, wanted: &dyn Fn(u64) -> bool) -> Vec<u64> {
        let mut favoured = std::iter::from_fn(|| self.candidates.next_batch(wanted).pop())
            .filter(|&index| {
                !self.suite.variant(index).is_model()
                    || Rng::new(0, "models", index).unit() < MODELS_KEPT
            })
            .map(|index| self.intake.case(self.suite, index))
            .filter(|(index, it)| {
                self.suite.variant(*index).is_model() || self.odds.favour(&it.case, *index)
            });
        // The time is looked at only between batches, so one of graphs has fewer cases.
        let (mut batch, mut room) = (Vec::new(), CALLS_FOR_CASE * self.batch_size);
        while room > 0
            && batch.len() < self.batch_size
            && let Some((index, Problem { case, .. })) = favoured.next()
        {
            room = room.saturating_sub(
                case.nodes.len() * if case.awaits_quantizer { CALLS_FOR_CASE } else { 1 },
            );
            batch.push(index);
        }
        batch
    }

    fn learn(
        &self,
        index: u64,
        case: &Case,
        is_supported: bool,
        _: Duration,
    ) -> Vec<(u64, Problem)> {
        if !self.suite.variant(index).is_model() {
            self.odds.learn(case, is_supported);
        }
        if is_supported { self.suite.refills(index).collect() } else { Vec::new() }
    }
}

/// Something about a case that may keep it from being delegated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Factor {
    /// With whether it is called as a layer, without which a partitioner may not take a convolution.
    Operator(usize, bool),
    DType(DType),
    Trait(TraitSet),
}

fn factors(case: &Case) -> Vec<Factor> {
    if case.is_quantized() || case.awaits_quantizer {
        let Node { operator, results, .. } = &case.nodes[case.first_call()];
        let is_layer =
            results.len() > 1 || operator.parameters.iter().any(|it| it.role == Role::Weight);
        return vec![Factor::Operator(operator.index, is_layer), Factor::Trait(QUANTIZED)];
    }
    let mut traits = CallTraits::of(case, 0);
    // Weights are part of being a layer. A constant in the activation's place is not.
    let first = &case.nodes[0];
    if is_layer(case, first) && !first.activation().is_some_and(|id| is_weight(case, id)) {
        traits.set = traits.set.without(CONSTANT);
    }
    let structural = STRUCTURAL.into_iter().filter(|&one| traits.set.contains(one));
    let operators =
        case.nodes.iter().map(|node| Factor::Operator(node.operator.index, is_layer(case, node)));
    operators.chain([Factor::DType(traits.dtype)]).chain(structural.map(Factor::Trait)).collect()
}

/// The operator of a single call in `f32` that has no other factor.
fn plain_operator(factors: &[Factor]) -> Option<Factor> {
    matches!(factors, [_, Factor::DType(DType::F32)]).then(|| factors[0])
}

fn is_weight(case: &Case, id: TensorId) -> bool {
    matches!(case.tensors[id].source, Source::Constant(_))
}

/// Whether an operator takes weights or gives side results, and the call has them as a model would.
fn is_layer(case: &Case, node: &Node) -> bool {
    let takes_weights = node.operator.parameters.iter().any(|it| it.role == Role::Weight);
    let others = node.operands().filter(|&id| takes_weights && Some(id) != node.activation());
    let sides = node.results.iter().skip(1).map(|id| !case.outputs.contains(id));
    let mut parts = others.map(|id| is_weight(case, id)).chain(sides).peekable();
    parts.peek().is_some() && parts.all(|is_so| is_so)
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    tried: f64,
    /// How many of those it did not stand in the way of. Blame is shared, so this has fractions.
    allowed: f64,
    was_delegated: bool,
    /// For an operator: whether it has had a call with nothing else against it.
    was_tried_plainly: bool,
}

impl Record {
    fn chance(self) -> f64 {
        (self.allowed + 0.8) / (self.tried + 1.0)
    }
}

/// What the run has learnt about the partitioner. A case is delegated if each of its factors allows it.
#[derive(Debug, Default)]
struct Odds(Mutex<HashMap<Factor, Record>>);

impl Odds {
    /// Nothing is ruled out for good: what was never delegated is only tried ever more rarely.
    fn favour(&self, case: &Case, index: u64) -> bool {
        let records = self.0.lock().expect("no thread panics with the lock");
        let factors = factors(case);
        let record = |factor| records.get(&factor).copied().unwrap_or_default();
        // Shared blame could otherwise starve an operator that the partitioner takes.
        if plain_operator(&factors).is_some_and(|operator| !record(operator).was_tried_plainly) {
            return true;
        }
        let weights = factors.into_iter().map(|factor| {
            let record = record(factor);
            match factor {
                Factor::DType(DType::F32) | Factor::Operator(..) if record.tried == 0.0 => 1.0,
                _ if record.was_delegated => record.chance().sqrt(),
                Factor::DType(DType::F32) | Factor::Operator(..) => record.chance().powi(4),
                // Until the partitioner has taken them, other dtypes and traits only cloud the blame.
                _ => record.chance().powi(4) / 4.0,
            }
        });
        Rng::new(0, "odds", index).unit() < weights.product::<f64>().max(1e-4)
    }

    fn learn(&self, case: &Case, is_delegated: bool) {
        let mut records = self.0.lock().expect("no thread panics with the lock");
        let factors = factors(case);
        let chances = factors.iter().map(|&factor| records.entry(factor).or_default().chance());
        let chances: Vec<_> = chances.collect();
        let (all, plain): (f64, _) = (chances.iter().product(), plain_operator(&factors));
        for (factor, chance) in factors.into_iter().zip(chances) {
            let record = records.entry(factor).or_default();
            record.tried += 1.0;
            record.allowed += if is_delegated { 1.0 } else { (chance - all) / (1.0 - all) };
            record.was_delegated |= is_delegated;
            record.was_tried_plainly |= plain == Some(factor);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_of_a_run_goes_to_what_is_delegated_and_all_of_that_is_reached() {
        let (suite, odds) = (Suite::new(&[], 1).unwrap(), Odds::default());
        let is_taken = |case: &Case| {
            CallTraits::of(case, 0).dtype == DType::F32
                && case.nodes.iter().all(|node| node.operator.index % 5 == 0)
        };
        let cases = suite.small_indices().map(|index| (index, suite.case(index).case));
        let mut taken = Vec::new();
        for (_, case) in cases.filter(|(index, case)| odds.favour(case, *index)).take(2000) {
            taken.extend(is_taken(&case).then_some(case.nodes[0].operator.index));
            odds.learn(&case, is_taken(&case));
        }
        // Without learning it would be one in twenty.
        assert!(taken.len() > 900, "{}", taken.len());
        taken.sort_unstable();
        taken.dedup();
        assert!(taken.len() >= 38, "{}", taken.len());
    }

    #[test]
    fn an_operator_that_was_turned_down_in_other_dtypes_still_gets_a_plain_call() {
        let case = |dtype: &str| {
            let text =
                format!("opgauge 1\ninput x {dtype}[2] = [1, 4]\ny f32[2] = sqrt.out(x)\noutput y");
            crate::oracle::fixture::from_text(&text).unwrap().case
        };
        let (odds, plain) = (Odds::default(), case("f32"));
        let favoured = || (0..100).filter(|&index| odds.favour(&plain, index)).count();
        ["i32", "i64", "u8"].map(case).iter().for_each(|it| odds.learn(it, false));
        assert_eq!(favoured(), 100);
        odds.learn(&plain, false);
        assert!(favoured() < 10);
    }

    #[test]
    fn operators_that_are_delegated_only_as_layers_are_reached() {
        let (mut suite, odds) = (Suite::new(&[], 1).unwrap(), Odds::default());
        suite.mix.rewrites_graphs = true;
        let layers = ["convolution.out", "addmm.out", "mm.out", "max_pool2d_with_indices.out"];
        let is_taken = |case: &Case| {
            let (node, inputs) = (&case.nodes[0], case.inputs().collect::<Vec<_>>());
            let flowing = node.operands().nth(usize::from(node.operator.name.contains("addmm")));
            let is_layer = case.outputs.len() == 1 && inputs == Vec::from_iter(flowing);
            CallTraits::of(case, 0).dtype == DType::F32
                && case.nodes.len() == 1
                && match layers.contains(&node.operator.short_name) {
                    true => is_layer,
                    false => node.operator.index % 5 == 0,
                }
        };
        let cases = suite
            .small_indices()
            .filter(|&index| !suite.variant(index).is_model())
            .map(|index| (index, suite.case(index).case));
        let mut taken = Vec::new();
        for (_, case) in cases.filter(|(index, case)| odds.favour(case, *index)).take(2500) {
            taken.extend(is_taken(&case).then_some(case.nodes[0].operator.short_name));
            odds.learn(&case, is_taken(&case));
        }
        for layer in layers {
            assert!(taken.iter().filter(|&&name| name == layer).count() >= 3, "{layer}");
        }
    }
}
