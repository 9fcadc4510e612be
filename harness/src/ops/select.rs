//! Operators that choose elements by their order: extremes, top-k and buckets.

use std::cmp::Ordering;

use super::binary::{greater, lesser, ordered};
use super::call::{Answer, Call, Checked, Rejection, defined, dim, size, valid};
use super::draw::{ANY_RANK, Draw, Operand};
use super::elementwise::promote;
use super::fill::Fill;
use super::lanes::Lanes;
use super::reduce::{
    along_dim, everything, lane_dim, listed, or_none, over_dim, over_dims, single,
};
use super::unary::one;
use super::{Entry, args, op};
use crate::bound::{Accepted, Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{DType, NUMBERS, REAL};
use crate::tensor::{Elements, Few, Number, element_count};

pub const OPERATORS: &[Entry] = &[
    op("amax.out", REAL, over_dims, |c| {
        Ok(vec![extremes(c, &listed(c)?, c.flag(2), Ordering::Greater)?])
    }),
    op("amin.out", REAL, over_dims, |c| {
        Ok(vec![extremes(c, &listed(c)?, c.flag(2), Ordering::Less)?])
    }),
    op("max.unary_out", REAL, one, |c| {
        Ok(vec![extremes(c, &everything(c), false, Ordering::Greater)?])
    }),
    op("min.unary_out", REAL, one, |c| {
        Ok(vec![extremes(c, &everything(c), false, Ordering::Less)?])
    }),
    op("max.dim_max", REAL, over_dim, |c| with_places(c, Ordering::Greater)),
    op("min.dim_min", REAL, over_dim, |c| with_places(c, Ordering::Less)),
    op("argmax.out", NUMBERS, over_optional_dim, |c| Ok(vec![places(c, Ordering::Greater, 0)?])),
    op("argmin.out", NUMBERS, over_optional_dim, |c| Ok(vec![places(c, Ordering::Less, 0)?])),
    op("cummin.out", REAL, along_dim, cummin),
    op("topk.values", NUMBERS, draw_topk, topk),
    op("bucketize.Tensor_out", REAL, draw_bucketize, bucketize),
    op("bucketize.Scalar_out", REAL, draw_bucketize_scalar, bucketize),
];

fn over_optional_dim(g: &mut Draw) -> Vec<Arg> {
    let args = over_dim(g);
    or_none(g, args)
}

fn draw_topk(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let dim = lane_dim(g, &x);
    let most = if g.flag() { x.size(dim) } else { x.size(dim).min(g.limit(4, 70)) };
    args![&x, if g.percent(5) { 0 } else { g.size(1..=most) }, dim, g.flag(), g.percent(80)]
}

fn boundaries(g: &mut Draw, dtype: DType) -> Operand {
    let (shape, class) = ([g.shape(1..=1)[0].min(3000)], g.class());
    g.filled(dtype, &shape, Fill::Sorted(class))
}

fn draw_bucketize(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let dtype = g.partner_dtype(x.dtype);
    args![x, boundaries(g, dtype), g.flag(), g.flag()]
}

fn draw_bucketize_scalar(g: &mut Draw) -> Vec<Arg> {
    let boundaries = boundaries(g, g.dtype);
    args![g.scalar_for(&boundaries), boundaries, g.flag(), g.flag()]
}

pub fn extreme(lane: &[Cell], wanted: Ordering) -> Cell {
    lane.iter().copied().reduce(if wanted.is_gt() { greater } else { lesser }).unwrap_or(Cell::Any)
}

/// The positions that hold the extreme, NaN counting as one; `None` if the cells are too wide to tell.
pub fn winners(lane: &[Cell], wanted: Ordering) -> Option<Few<usize>> {
    let best = extreme(lane, wanted).number()?;
    let wins = |number: Number| {
        number == best || (matches!(best, Number::Real(0.0)) && number.to_f64() == 0.0)
    };
    let contenders = lane.iter().enumerate().filter(|(_, cell)| cell.contains(best));
    contenders
        .map(|(position, cell)| cell.number().filter(|&number| wins(number)).map(|_| position))
        .collect()
}

/// An index that may name any of several positions.
pub fn any_place(c: &Call, written: usize, position: usize, places: Option<Few<usize>>) -> Cell {
    let Some(places) = places else { return Cell::Any };
    c.one_of(
        written,
        position,
        &places.into_iter().map(|place| Cell::Int(place as i64)).collect::<Few<_>>(),
    )
}

fn nonempty_lanes(c: &Call, chosen: &[bool]) -> Checked<Lanes> {
    let lanes = Lanes::new(c.tensor(0), chosen);
    defined(lanes.len > 0, "there is nothing to choose from").and(Ok(lanes))
}

fn extremes(c: &Call, chosen: &[bool], keep_dims: bool, wanted: Ordering) -> Checked<Accepted> {
    nonempty_lanes(c, chosen)?
        .reduce(c, c.tensor(0).dtype, keep_dims, |lane, _| extreme(lane, wanted))
}

/// PyTorch documents the first of equal numbers, but not which of several NaNs.
fn places(c: &Call, wanted: Ordering, written: usize) -> Checked<Accepted> {
    let chosen = if c.args[1] == Arg::None { everything(c) } else { single(c)? };
    nonempty_lanes(c, &chosen)?.reduce(c, DType::I64, c.flag(2), |lane, position| {
        let count = if extreme(lane, wanted).real().nan { lane.len() } else { 1 };
        any_place(
            c,
            written,
            position,
            winners(lane, wanted).map(|places| places.into_iter().take(count).collect()),
        )
    })
}

fn with_places(c: &Call, wanted: Ordering) -> Answer {
    Ok(vec![extremes(c, &single(c)?, c.flag(2), wanted)?, places(c, wanted, 1)?])
}

fn cummin(c: &Call) -> Answer {
    let x = c.tensor(0);
    let lanes = Lanes::along(x, dim(c.int(1), x.rank())?);
    let least = |lane: &[Cell]| -> Few<Cell> {
        lane.iter()
            .scan(lane.first().copied(), |least, &cell| {
                Some(*least.insert(lesser((*least)?, cell)))
            })
            .collect()
    };
    let indices = lanes.rewrite(DType::I64, lanes.len, |lane, positions| {
        let Some(numbers) = known(lane) else { return Few::from_elem(Cell::Any, lane.len()) };
        // The first position that holds the least so far, and how many later ones do too.
        let (mut first, mut ties) = (0, 0);
        let places = least(lane).into_iter().enumerate().map(|(step, least)| {
            let holds_least = |place: &usize| least.contains(numbers[*place]);
            first = Some(first).filter(holds_least).unwrap_or(step);
            ties += usize::from(first != step && holds_least(&step));
            ties *= usize::from(first != step);
            if ties == 0 {
                return Cell::Int(first as i64);
            }
            let Some(witness) = c.witness(1, x.len()) else { return Cell::Any };
            let chosen = Cell::from(witness.get(positions[step])).int().map(|place| place as usize);
            Cell::Int(
                chosen.filter(|&place| place <= step).filter(holds_least).unwrap_or(first) as i64
            )
        });
        places.collect()
    });
    Ok(vec![lanes.rewrite(x.dtype, lanes.len, |lane, _| least(lane)), indices])
}

fn known(lane: &[Cell]) -> Option<Few<Number>> {
    lane.iter().map(|cell| cell.number()).collect()
}

/// NaN sorts above everything, and the zeros together.
fn rising(a: Number, b: Number) -> Ordering {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => a.cmp(&b),
        _ => a
            .to_f64()
            .partial_cmp(&b.to_f64())
            .unwrap_or(a.to_f64().is_nan().cmp(&b.to_f64().is_nan())),
    }
}

/// For each rank, its value, and its position if no other range overlaps that one.
fn rank_ranges(lane: &[Cell], is_falling: bool) -> Option<Vec<(Cell, Cell)>> {
    let signed = |value: Bound| if is_falling { value.neg() } else { value };
    let mut ranges: Vec<_> = lane.iter().map(|cell| signed(cell.real())).zip(0..).collect();
    ranges.iter().all(|(range, _)| !range.nan).then_some(())?;
    ranges.sort_by(|a, b| a.0.lo.total_cmp(&b.0.lo));
    let mut highs: Vec<_> = ranges.iter().map(|(range, _)| range.hi).collect();
    highs.sort_by(f64::total_cmp);
    let is_apart =
        |rank: usize| rank == 0 || ranges.get(rank).is_none_or(|next| highs[rank - 1] < next.0.lo);
    let ranked = ranges.iter().enumerate().map(|(rank, &(range, place))| {
        let place = (is_apart(rank) && is_apart(rank + 1)).then_some::<i64>(place);
        (signed(Bound::range(range.lo, highs[rank])).into(), place.into())
    });
    Some(ranked.collect())
}

fn topk(c: &Call) -> Answer {
    let (x, k, is_sorted) = (c.tensor(0), size(c.int(1))?, c.flag(4));
    let lanes = Lanes::along(x, dim(c.int(2), x.rank())?);
    valid(k <= lanes.len, "k is above the dimension's size")?;
    defined(x.rank() > 0 || k == 1, "k is 0 for a tensor without dimensions")?;
    let result_len = element_count(&x.shape) / lanes.len.max(1) * k;
    let mut values = vec![Cell::Any; result_len];
    let indices = lanes.rewrite(DType::I64, k, |lane, positions| {
        let Some(numbers) = known(lane) else {
            let is_ranked = c.context.is_fused && (is_sorted || k == 1);
            let Some(ranked) = is_ranked.then(|| rank_ranges(lane, c.flag(3))).flatten() else {
                return Few::from_elem(Cell::Any, k);
            };
            positions
                .iter()
                .zip(&ranked)
                .for_each(|(&position, (value, _))| values[position] = *value);
            return ranked.into_iter().take(k).map(|(_, place)| place).collect();
        };
        let order = |a: &usize, b: &usize| {
            if c.flag(3) {
                rising(numbers[*b], numbers[*a])
            } else {
                rising(numbers[*a], numbers[*b])
            }
        };
        let mut best: Few<usize> = (0..lane.len()).collect();
        best.sort_by(order);
        let is_tied = best.windows(2).take(k).any(|pair| order(&pair[0], &pair[1]).is_eq());
        best.truncate(k);
        let is_open = (is_tied && !c.context.numerics.onnx_rules) || (!is_sorted && k > 1);
        let witness = if is_open { c.witness(1, result_len) } else { None };
        let chosen: Option<Few<usize>> = witness.and_then(|witness| {
            let place = |position: &usize| {
                usize::try_from(Cell::from(witness.get(*position)).int()?)
                    .ok()
                    .filter(|&place| place < lane.len())
            };
            positions.iter().map(place).collect()
        });
        let is_right = |chosen: &Few<usize>| {
            let (mut ranked, mut distinct) = (chosen.clone(), chosen.clone());
            distinct.sort_unstable();
            distinct.dedup();
            if !is_sorted {
                ranked.sort_by(order);
            }
            distinct.len() == k && ranked.iter().zip(&best).all(|(a, b)| order(a, b).is_eq())
        };
        let chosen = chosen.filter(is_right).unwrap_or_else(|| best.clone());
        let is_known = !is_open || witness.is_some();
        if is_known || is_sorted {
            positions
                .iter()
                .zip(&chosen)
                .for_each(|(&position, &place)| values[position] = lane[place]);
        }
        chosen.into_iter().map(|place| is_known.then_some(place as i64).into()).collect()
    });
    Ok(vec![
        Accepted { dtype: x.dtype, shape: indices.shape.clone(), data: values.into() },
        indices,
    ])
}

fn bucketize(c: &Call) -> Answer {
    valid(c.tensor(1).rank() == 1, "the boundaries are not a vector")?;
    let dtype = match c.args[0] {
        Arg::Tensor(_) if c.tensor(0).rank() > 0 => promote(c.tensor(0).dtype, c.tensor(1).dtype),
        _ => c.common_dtype(&[0, 1]),
    };
    defined(dtype != DType::Bool, "PyTorch has no buckets of bools")?;
    let boundaries = c.cast(1, dtype);
    let boundaries = boundaries.data.slice(0..boundaries.len());
    let numbers = known(&boundaries).ok_or(Rejection::Undefined("a boundary is not known"))?;
    let is_sorted = numbers.is_sorted_by(|a, b| rising(*a, *b).is_le())
        && !numbers.iter().any(|number| number.to_f64().is_nan());
    defined(is_sorted, "the boundaries are not sorted")?;
    let right = c.flag(3);
    // NaN goes past every boundary.
    let is_past = |order: Option<Ordering>| {
        order.is_none_or(|order| order.is_gt() || (right && order.is_eq()))
    };
    Ok(vec![c.cast(0, dtype).map(if c.flag(2) { DType::I32 } else { DType::I64 }, |value| {
        let passes = |boundary: &Cell| ordered(value, *boundary, is_past);
        let passed = boundaries.partition_point(|boundary| passes(boundary) == Some(true));
        boundaries.get(passed).map_or(Some(false), passes).map(|_| passed as i64).into()
    })])
}
