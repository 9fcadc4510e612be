//! Plans where each tensor of a case lies in the arena, and finds writes that fell elsewhere.

use std::ops::Range;

use crate::case::{Case, Placement, Source, TensorId};
use crate::tensor::Few;

/// Untouched bytes on both sides of each tensor: one vector of the widest kind.
const GUARD: usize = 64;
/// As the exporter aligns tensors.
const ALIGNMENT: usize = 16;

#[derive(Debug, Default)]
pub struct MemoryPlan {
    /// The bytes of each tensor that is not a constant.
    pub places: Few<Option<Range<usize>>>,
    pub arena_len: usize,
}

impl MemoryPlan {
    /// A case that shows all its results gets guards between its tensors. One that hides some has
    /// its memory reused as the exporter does it: by size, into the lowest gap that is free for as
    /// long as the tensor lives.
    pub fn new(case: &Case) -> Self {
        let is_planned = |id: &TensorId| !matches!(case.tensors[*id].source, Source::Constant(_));
        let mut planned: Few<TensorId> = (0..case.tensors.len()).filter(is_planned).collect();
        let mut plan = Self { places: Few::from_elem(None, case.tensors.len()), arena_len: GUARD };
        if case.is_exposed() {
            for id in planned {
                plan.place(id, plan.arena_len, case.tensors[id].byte_len());
            }
            if let Placement::InPlace(input) = case.memory_in_effect().placement {
                plan.places[case.nodes[0].results[0]] = plan.places[input].clone();
            }
            return plan;
        }
        let lifetimes = lifetimes(case);
        planned.sort_by_key(|&id| std::cmp::Reverse(case.tensors[id].byte_len()));
        for (placed, &id) in planned.iter().enumerate() {
            let meets = |other: &&TensorId| {
                lifetimes[id].start < lifetimes[**other].end
                    && lifetimes[**other].start < lifetimes[id].end
            };
            let mut taken: Vec<_> = planned[..placed]
                .iter()
                .filter(meets)
                .filter_map(|&other| plan.places[other].clone())
                .collect();
            taken.sort_by_key(|range| range.start);
            let len = case.tensors[id].byte_len();
            let past = |start: usize, range: &Range<usize>| {
                if start + len > range.start {
                    start.max(range.end.next_multiple_of(ALIGNMENT))
                } else {
                    start
                }
            };
            plan.place(id, taken.iter().fold(GUARD, past), len);
        }
        plan
    }

    fn place(&mut self, id: TensorId, start: usize, len: usize) {
        self.places[id] = Some(start..start + len);
        self.arena_len = self.arena_len.max((start + len).next_multiple_of(ALIGNMENT) + GUARD);
    }

    /// The stretches of the arena that belong to no tensor, in order.
    fn gaps(&self) -> impl Iterator<Item = Range<usize>> {
        let mut places: Few<_> = self.places.iter().flatten().cloned().collect();
        places.sort_unstable_by_key(|place| place.start);
        places.push(self.arena_len..self.arena_len);
        places.into_iter().scan(0, |end, place| {
            let gap = (*end).min(place.start)..place.start;
            *end = place.end.max(*end);
            Some(gap)
        })
    }

    /// Describes the first stray write in the arena after the last step, with the tensor nearest to it.
    pub fn stray_write(
        &self,
        case: &Case,
        arena: &[u8],
        last_inputs: &[opgauge_runtime::Tensor],
    ) -> Option<(TensorId, String)> {
        let arena = arena.get(..self.arena_len)?;
        let places =
            || self.places.iter().enumerate().filter_map(|(id, place)| Some((id, place.clone()?)));
        let is_written = case.mask(case.written());
        let poison = case.memory.poison as u8;
        let strays = || self.gaps().flatten().filter(|&position| arena[position] != poison);
        let is_clean =
            |gap: Range<usize>| arena[gap].iter().fold(true, |all, &it| all & (it == poison));
        if !self.gaps().all(is_clean) {
            let stray = strays().next()?;
            // Running off the end is far more common than starting too early.
            let distance = |place: &Range<usize>| {
                if stray >= place.end { stray - place.end } else { 2 * (place.start - stray) }
            };
            let written = places().filter(|&(id, _)| is_written[id]);
            let (id, place) = written.min_by_key(|(_, place)| distance(place))?;
            let (name, count) = (&case.names()[id], strays().count());
            let side = if stray >= place.end {
                format!("at offset {} after the end", stray - place.end)
            } else {
                format!("{} bytes before the start", place.start - stray)
            };
            return Some((
                id,
                format!(
                    "{count} bytes outside every tensor were written, the first {side} of {name}"
                ),
            ));
        }
        // Otherwise the memory of inputs is reused.
        let (is_exposed, placement) = (case.is_exposed(), case.memory_in_effect().placement);
        let is_kept =
            |id: TensorId| is_exposed && !is_written[id] && placement != Placement::InPlace(id);
        let mut inputs = case.inputs().zip(last_inputs).filter(|&(id, _)| is_kept(id));
        let (id, _) = inputs.find(|(id, sent)| {
            self.places[*id].clone().is_some_and(|place| !arena[place].starts_with(sent.bytes()))
        })?;
        Some((id, format!("the input {} was changed", case.names()[id])))
    }
}

/// The nodes during which each tensor must keep its memory.
fn lifetimes(case: &Case) -> Vec<Range<usize>> {
    let whole = 0..case.nodes.len() + 1;
    let mut lifetimes: Vec<_> = case
        .tensors
        .iter()
        .map(|tensor| if matches!(tensor.source, Source::State(_)) { whole.clone() } else { 0..1 })
        .collect();
    for (position, node) in case.nodes.iter().enumerate() {
        node.results.iter().for_each(|&id| lifetimes[id] = position..position + 1);
        node.operands().for_each(|id| lifetimes[id].end = lifetimes[id].end.max(position + 1));
    }
    case.outputs.iter().for_each(|&id| lifetimes[id].end = whole.end);
    lifetimes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::Suite;

    #[test]
    fn graphs_reach_thirty_nodes_and_reuse_memory_only_when_sealed() {
        let suite = Suite::new(&[], 1).unwrap();
        let graphs: Vec<_> = suite
            .small_indices()
            .take(60_000)
            .map(|index| suite.case(index).case)
            .filter(|case| case.nodes.len() > 1)
            .collect();
        assert_eq!(graphs.iter().map(|case| case.nodes.len()).max(), Some(30));
        let shares_memory = |case: &Case| {
            let places: Vec<_> = MemoryPlan::new(case).places.into_iter().flatten().collect();
            places.iter().enumerate().any(|(position, a)| {
                places[..position].iter().any(|b| a.start.max(b.start) < a.end.min(b.end))
            })
        };
        assert!(graphs.iter().filter(|case| shares_memory(case)).count() * 2 > graphs.len());
        assert!(!graphs.iter().any(|case| shares_memory(&case.exposed())));
    }
}
