//! Edits that shorten dimensions and remove them.

use anyhow::Result;

use super::Shrinker;
use crate::case::{Arg, Case, Keep, Knob, Results, Role, Source};
use crate::ops::Operator;

/// Up to this many knobs of one value, every subset of them is tried.
const FEW: usize = 5;
/// A case with more elements than this is worth the search over unlike pairs of knobs.
const STILL_LARGE: usize = 12;

/// Beyond this, a size is searched for from below.
const LONG: i64 = 32;

/// Moves the length of one dimension into another, so that a bug which needs only many elements ends up with one threshold.
pub fn fold(s: &mut Shrinker) -> Result<()> {
    let Some(id) = s.case().nodes[0].subject().filter(|_| !s.case().is_quantized()) else {
        return Ok(());
    };
    let rank = s.case().tensors[id].shape.len();
    for (from, into) in (0..rank).rev().flat_map(|into| (0..rank).map(move |from| (from, into))) {
        let case = s.case();
        let is_drawn = case.contents(id).iter().all(|contents| contents.drawn().is_some());
        let [short, long] = [from, into].map(|dim| case.tensors[id].shape[dim] as i64);
        if from == into || short.min(long) < 2 || !is_drawn {
            continue;
        }
        // Those of other operands go along if they broadcast with it.
        let alike = |dim: usize, size: i64| {
            case.knobs().into_iter().filter_map(move |(knob, value)| match knob {
                Knob::Size { tensor, dim: own } if value == size => {
                    (case.tensors[tensor].shape.len() - own == rank - dim).then_some(knob)
                }
                _ => None,
            })
        };
        let shortened = alike(from, short).map(|knob| (knob, 1));
        let moves: Vec<_> =
            shortened.chain(alike(into, long).map(|knob| (knob, short * long - 1))).collect();
        turn(s, &moves)?;
    }
    Ok(())
}

/// Finds the least value of some knobs at which the case still fails. It tries from below, where runs
/// are cheap, and first the sizes at which kernels change their ways.
fn descend(s: &mut Shrinker, group: &[Knob], value: i64) -> Result<bool> {
    let mut fails_at =
        |target: i64| turn(s, &group.iter().map(|&knob| (knob, target)).collect::<Vec<_>>());
    let landmarks = (1..32).flat_map(|power| [1 << power, (1 << power) + 1]);
    let (mut low, mut high) = (0, value);
    for landmark in std::iter::once(1).chain(landmarks).take_while(|&it| it < value) {
        if fails_at(landmark)? {
            high = landmark;
            break;
        }
        low = landmark;
    }
    // A path for whole blocks is taken only at multiples of them.
    for step in [1 << high.trailing_zeros().min(6), 1] {
        let mut passes = low / step;
        while high / step - passes > 1 && fails_at((high / step - 1) * step)? {
            high -= step;
            while high / step - passes > 1 {
                let middle = (passes + high / step) / 2;
                if fails_at(middle * step)? { high = middle * step } else { passes = middle }
            }
        }
    }
    Ok(high < value)
}

/// Sizes that must agree mostly have the same value, so knobs of one value are turned together.
pub fn shorten(s: &mut Shrinker) -> Result<()> {
    as_its_operator_says(s)?;
    let mut searched = Vec::new();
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
            for group in groups(s.case(), &alike).into_iter().filter(|_| value > LONG) {
                if !searched.contains(&group) {
                    searched.push(group.clone());
                    if descend(s, &group, value)? {
                        continue 'again;
                    }
                }
            }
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

fn as_its_operator_says(s: &mut Shrinker) -> Result<()> {
    'again: while let ([node], false) = (&s.case().nodes[..], s.is_spent()) {
        let ids: Vec<_> = node.operands().collect();
        let shapes: Vec<_> = ids.iter().map(|&id| s.case().tensors[id].shape.clone()).collect();
        for smaller in Operator::of(node.operator).definition.smaller_shapes(&shapes) {
            let mut moves = Vec::new();
            for (&tensor, (old, new)) in ids.iter().zip(shapes.iter().zip(&smaller)) {
                let changed = (0..old.len()).filter(|&dim| old[dim] != new[dim]);
                moves.extend(changed.map(|dim| (Knob::Size { tensor, dim }, new[dim] as i64)));
            }
            if turn(s, &moves)? {
                continue 'again;
            }
        }
        break;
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
