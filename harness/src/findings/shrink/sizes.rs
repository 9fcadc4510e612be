//! Edits that shorten dimensions and remove them.

use anyhow::Result;

use super::Shrinker;
use crate::case::{Arg, Case, Keep, Knob, Results, Role, Source};

/// Up to this many knobs of one value, every subset of them is tried.
const FEW: usize = 5;
/// A case with more elements than this is worth the search over unlike pairs of knobs.
const STILL_LARGE: usize = 12;

/// Sizes that must agree mostly have the same value, so knobs of one value are turned together.
pub fn shorten(s: &mut Shrinker) -> Result<()> {
    'again: while !s.is_spent() {
        let knobs = s.case().knobs();
        let mut values: Vec<i64> = knobs
            .iter()
            .map(|&(_, value)| value)
            .filter(|value| !(0..=1).contains(value))
            .collect();
        values.sort_unstable_by_key(|value| std::cmp::Reverse((value.unsigned_abs(), *value)));
        values.dedup();
        for value in values {
            let alike: Vec<_> =
                knobs.iter().filter(|(_, other)| *other == value).map(|&(knob, _)| knob).collect();
            let mut targets =
                vec![value.signum(), value / 2, value - value / 4, value - value.signum()];
            targets.dedup();
            for target in targets.into_iter().filter(|&target| target != value) {
                for group in groups(s.case(), &alike) {
                    if turn(s, &group.iter().map(|&knob| (knob, target)).collect::<Vec<_>>())? {
                        continue 'again;
                    }
                }
            }
        }
        if s.cost.elements <= STILL_LARGE || !unlike_pairs(s, &knobs)? {
            break;
        }
    }
    Ok(())
}

/// Sets of knobs to turn together, the largest first.
fn groups(case: &Case, knobs: &[Knob]) -> Vec<Vec<Knob>> {
    let subset = |keep: &dyn Fn(usize, Knob) -> bool| {
        (0..knobs.len()).filter(|&at| keep(at, knobs[at])).map(|at| knobs[at]).collect::<Vec<_>>()
    };
    let mut groups: Vec<Vec<Knob>> = if knobs.len() <= FEW {
        (1..1usize << knobs.len()).map(|bits| subset(&|at, _| bits >> at & 1 == 1)).collect()
    } else {
        let from_end = |knob| {
            if let Knob::Size { tensor, dim } = knob {
                Some(case.tensors[tensor].shape.len() - dim)
            } else {
                None
            }
        };
        let aligned = (1..=6).map(|place| subset(&|_, knob| from_end(knob) == Some(place)));
        let pairs = (0..knobs.len().min(12))
            .flat_map(|first| (0..=first).map(move |second| [first, second]));
        aligned
            .chain(pairs.map(|pair| subset(&|at, _| pair.contains(&at))))
            .chain([knobs.to_vec()])
            .collect()
    };
    groups.retain(|group| !group.is_empty());
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    groups.dedup();
    groups
}

/// For sums and products that must agree, as in a view or a split: two knobs fall by the same amount or factor.
fn unlike_pairs(s: &mut Shrinker, knobs: &[(Knob, i64)]) -> Result<bool> {
    for (position, &(first, a)) in knobs.iter().enumerate() {
        for &(second, b) in knobs[..position].iter().filter(|&&(_, b)| a.min(b) > 1 && a != b) {
            let factor =
                (2..=a.min(b).min(1000)).rev().find(|factor| a % factor == 0 && b % factor == 0);
            let moves = factor
                .map(|factor| (a / factor, b / factor))
                .into_iter()
                .chain([(a - a.min(b) + 1, b - a.min(b) + 1)]);
            for (a, b) in moves {
                if turn(s, &[(first, a), (second, b)])? {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

fn turn(s: &mut Shrinker, moves: &[(Knob, i64)]) -> Result<bool> {
    let cuts = moves.iter().any(|(knob, _)| matches!(knob, Knob::Size { .. }));
    let has_indices = !s.case().index_tensors().is_empty();
    for (keep, wraps) in [(Keep::Start, false), (Keep::End, false), (Keep::Start, true)] {
        let edit = |case: &mut Case| {
            moves.iter().for_each(|&(knob, value)| case.turn(knob, value, keep));
            if wraps {
                case.wrap_indices(moves[0].1);
            }
            forget_list_results(case);
            Some(())
        };
        let applies = if wraps { cuts && has_indices } else { cuts || keep == Keep::Start };
        if applies && s.attempt(edit)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A lone split may come out with another number of parts, so those are declared afresh.
fn forget_list_results(case: &mut Case) {
    let is_ordinary =
        case.tensors.iter().all(|tensor| tensor.order.is_sorted()) && !case.expects_error();
    if let [node] = &mut case.nodes[..]
        && node.operator.results == Results::List
        && is_ordinary
    {
        node.results.clear();
        case.outputs.clear();
    }
}

pub fn lower_ranks(s: &mut Shrinker) -> Result<()> {
    let rank_of = |case: &Case, id: usize| case.tensors[id].shape.len();
    for dim in
        (0..s.case().tensors.iter().map(|tensor| tensor.shape.len()).max().unwrap_or(0)).rev()
    {
        for from_end in [true, false] {
            s.attempt(|case| {
                let rank = case
                    .leaves()
                    .into_iter()
                    .chain(case.nodes[0].subject())
                    .map(|id| rank_of(case, id))
                    .max()
                    .filter(|&rank| dim < rank)?;
                for id in 0..case.tensors.len() {
                    let own = if from_end {
                        (dim + rank_of(case, id)).checked_sub(rank)
                    } else {
                        Some(dim).filter(|_| rank_of(case, id) > 1 && dim < rank_of(case, id))
                    };
                    match own {
                        Some(own)
                            if case.tensors[id].shape[own] == 1
                                || matches!(case.tensors[id].source, Source::Result) =>
                        {
                            case.remove_dim(id, own)
                        }
                        Some(_) => return None,
                        None => {}
                    }
                }
                renumber_arguments(case, dim, rank);
                Some(())
            })?;
        }
    }
    for id in s.case().leaves() {
        s.attempt(|case| {
            (case.tensors.get(id)?.shape.first() == Some(&1)).then(|| case.remove_dim(id, 0))
        })?;
    }
    Ok(())
}

/// Makes the arguments follow the loss of one dimension out of `rank`.
fn renumber_arguments(case: &mut Case, lost: usize, rank: usize) {
    for node in &mut case.nodes {
        for (parameter, arg) in node.operator.parameters.iter().zip(&mut node.args) {
            if parameter.role == Role::Dim {
                let position = |dim: i64| if dim < 0 { dim + rank as i64 } else { dim };
                if let Arg::Ints(dims) = arg {
                    dims.retain(|&dim| position(dim) != lost as i64);
                }
                for dim in arg.ints_mut() {
                    *dim += if *dim < 0 {
                        i64::from(position(*dim) < lost as i64)
                    } else {
                        -i64::from(*dim > lost as i64)
                    };
                }
            } else if let Arg::Ints(items) = arg {
                // A list has an item for each dimension, or for each spatial one.
                let skipped = rank.saturating_sub(items.len());
                if (skipped == 0 || skipped == 2)
                    && items.len() <= rank
                    && items.len() > 1
                    && lost >= skipped
                {
                    items.remove(lost - skipped);
                }
            }
        }
    }
}
