//! For a backend that compiles each program: it gets the most novel of several, and runs that on further values.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Schedule;
use crate::case::Case;
use crate::check::Intake;
use crate::format::onnx;
use crate::generate::Suite;
use crate::ops::Scale;
use crate::oracle::traits::{CallTraits, TraitSet};
use crate::tensor::dtype::DType;

/// The programs of one batch.
const PROGRAMS: u64 = 24;
/// The refills that programs take their own from, in turn.
const REFILLS: u64 = 24;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Feature {
    Trait(TraitSet),
    DType(DType),
    /// Its result has elements, though an operand has none.
    FromNothing,
}

pub struct ByNovelty<'a> {
    suite: &'a Suite,
    intake: Intake,
    index_at: Box<dyn Fn(u64) -> u64 + Sync + 'a>,
    /// Those that take turns.
    operators: u64,
    /// The programs that one is chosen from.
    choices: u64,
    next: AtomicU64,
    /// How often each operator has had each feature. Its overloads mostly come to the same nodes.
    seen: Mutex<HashMap<(&'static str, Feature), u32>>,
}

fn features(case: &Case) -> Vec<(&'static str, Feature)> {
    let (node, traits) = (&case.nodes[0], CallTraits::of(case, 0));
    let is_empty = |id: usize| case.tensors[id].byte_len() == 0;
    let from_nothing = node.operands().any(is_empty) && !node.written().all(is_empty);
    let features =
        traits.set.kinds().each().map(Feature::Trait).chain([Feature::DType(traits.dtype)]);
    features
        .chain(from_nothing.then_some(Feature::FromNothing))
        .map(|it| (node.operator.base_name(), it))
        .collect()
}

impl<'a> ByNovelty<'a> {
    pub fn new(
        suite: &'a Suite,
        intake: Intake,
        operators: usize,
        choices: u64,
        index_at: impl Fn(u64) -> u64 + Sync + 'a,
    ) -> Self {
        let (index_at, operators) = (Box::new(index_at), operators.max(1) as u64);
        Self { suite, intake, index_at, operators, choices, next: 0.into(), seen: Mutex::default() }
    }

    /// The index of the program for this turn, and those of its refills.
    fn choose(&self, turn: u64) -> Vec<u64> {
        let (round, operator) = (turn / self.operators, turn % self.operators);
        let index =
            |choice| (self.index_at)((round * self.choices + choice) * self.operators + operator);
        let is_cheap = |&index: &u64| index != u64::MAX && self.suite.scale(index) <= Scale::Tiled;
        // Graphs and large cases take the time of many single calls, so the slowest compilers get few.
        let is_their_turn = turn.is_multiple_of(self.choices.div_ceil(4));
        if is_their_turn && (!is_cheap(&index(0)) || self.suite.case(index(0)).case.nodes.len() > 1)
        {
            return vec![index(0)];
        }
        let candidates = (0..self.choices)
            .map(index)
            .filter(is_cheap)
            .map(|it| self.intake.case(self.suite, it));
        let candidates = candidates
            .filter(|(_, it)| it.case.nodes.len() == 1 && onnx::write(&[&it.case]).is_ok());
        let candidates: Vec<_> =
            candidates.map(|(index, it)| (index, features(&it.case), it.case)).collect();
        let mut seen = self.seen.lock().expect("no thread panics with the lock");
        let rarity = |feature| f64::from(1 + seen.get(&feature).unwrap_or(&0)).powi(-2);
        let novelty = |features: &[_]| features.iter().copied().map(rarity).sum::<f64>();
        let Some((index, features, case)) =
            candidates.iter().max_by(|a, b| novelty(&a.1).total_cmp(&novelty(&b.1)))
        else {
            return vec![index(0)];
        };
        features.iter().for_each(|&feature| *seen.entry(feature).or_default() += 1);
        let has_values =
            case.inputs().next().is_some() && case.tensors.iter().all(|it| it.byte_len() > 0);
        let count =
            if has_values && case.steps.len() == 1 { REFILLS.min(2 * self.choices) } else { 0 };
        let refills =
            (0..count).map(|number| Suite::refill(*index, 1 + (round * count + number) % REFILLS));
        [*index].into_iter().chain(refills).collect()
    }
}

impl Schedule for ByNovelty<'_> {
    fn next_batch(&self, wanted: &dyn Fn(u64) -> bool) -> Vec<u64> {
        let first = self.next.fetch_add(PROGRAMS, Relaxed);
        (first..first + PROGRAMS)
            .flat_map(|turn| self.choose(turn))
            .take_while(|&it| wanted(it))
            .collect()
    }
}
