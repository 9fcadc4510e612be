//! Reductions and scans that compute: sums, products, variance and logic.

use super::call::{Answer, Call, Checked, defined, dim, dim_mask};
use super::draw::{ANY_RANK, Draw, Operand};
use super::lanes::Lanes;
use super::unary::one;
use super::{Entry, args, op};
use crate::bound::{Accepted, Arith, Bound, Cell};
use crate::case::Arg;
use crate::tensor::Class;
use crate::tensor::dtype::{DType, FLOATS, REAL, is_integral};

pub const OPERATORS: &[Entry] = &[
    op("sum.IntList_out", REAL, |g| with_dtype(g, over_optional_dims), sum),
    op(
        "mean.out",
        REAL,
        |g| with_dtype(g, over_optional_dims),
        |c| mean(c, &listed(c)?, c.flag(2), 3),
    ),
    op("mean.dtype_out", REAL, |g| with_dtype(g, one), |c| mean(c, &everything(c), false, 1)),
    op("prod.out", REAL, |g| with_factors(g, one), |c| product(c, &everything(c), false, 1)),
    op(
        "prod.int_out",
        REAL,
        |g| with_factors(g, over_dim),
        |c| product(c, &single(c)?, c.flag(2), 3),
    ),
    op("cumsum.out", REAL, |g| with_dtype(g, along_dim), cumsum),
    op("any.all_out", REAL, one, |c| any(c, &everything(c), false)),
    op("any.out", REAL, over_dim, |c| any(c, &single(c)?, c.flag(2))),
    op("any.dims_out", REAL, over_optional_dims, any_dims),
    op("var.out", FLOATS, draw_unbiased, |c| variance(c, f64::from(c.flag(2)), 1)),
    op("var.correction_out", FLOATS, draw_corrected, |c| {
        variance(c, c.optional(2, Call::float).unwrap_or(1.0), 1)
    }),
    op("var_mean.correction_out", FLOATS, draw_corrected, |c| {
        variance(c, c.optional(2, Call::float).unwrap_or(1.0), 2)
    }),
];

/// A dimension of `x`: often the longest, so that a long tensor means a long lane.
pub fn lane_dim(g: &mut Draw, x: &Operand) -> i64 {
    match (0..x.rank()).max_by_key(|&dim| x.shape[dim]).filter(|_| g.chance(40, 60)) {
        Some(longest) => g.either_end(longest, x.rank()),
        None => g.dim(x.rank()),
    }
}

pub fn along_dim(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    args![&x, lane_dim(g, &x)]
}

pub fn over_dim(g: &mut Draw) -> Vec<Arg> {
    [along_dim(g), args![g.flag()]].concat()
}

pub fn over_dims(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    args![&x, if g.chance(30, 45) { vec![lane_dim(g, &x)] } else { g.dims(x.rank()) }, g.flag()]
}

/// Leaves the dimensions out now and then.
pub fn or_none(g: &mut Draw, mut args: Vec<Arg>) -> Vec<Arg> {
    if g.percent(12) {
        args[1] = Arg::None;
    }
    args
}

fn over_optional_dims(g: &mut Draw) -> Vec<Arg> {
    let args = over_dims(g);
    or_none(g, args)
}

fn with_dtype(g: &mut Draw, leading: fn(&mut Draw) -> Vec<Arg>) -> Vec<Arg> {
    let (dtype, chance) = (g.partner_dtype(g.dtype), if g.style.odd { 50 } else { 20 });
    // Most floats are out of a narrow integer's range, where the conversion is undefined.
    let is_sensible = dtype.is_float() || is_integral(g.dtype) || dtype.size() >= 4;
    [leading(g), args![(is_sensible && g.percent(chance)).then_some(dtype)]].concat()
}

/// On other data, a long product is zero or infinite.
fn with_factors(g: &mut Draw, leading: fn(&mut Draw) -> Vec<Arg>) -> Vec<Arg> {
    if g.chance(8, 75) {
        g.style.class = Class::Factors;
    }
    with_dtype(g, leading)
}

fn draw_unbiased(g: &mut Draw) -> Vec<Arg> {
    let mut args = over_optional_dims(g);
    args.insert(2, g.flag().into());
    args
}

fn draw_corrected(g: &mut Draw) -> Vec<Arg> {
    let mut args = over_optional_dims(g);
    let corrections = if g.style.odd { args![2, 0.5, -1, 7, 1.0] } else { args![0, 1, Arg::None] };
    args.insert(2, g.pick(&corrections));
    args
}

pub fn everything(c: &Call) -> Vec<bool> {
    vec![true; c.tensor(0).rank()]
}

pub fn single(c: &Call) -> Checked<Vec<bool>> {
    dim_mask(&[c.int(1)], c.tensor(0).rank())
}

/// No list, or an empty one, means every dimension.
pub fn listed(c: &Call) -> Checked<Vec<bool>> {
    match c.optional(1, Call::ints) {
        None | Some([]) => Ok(everything(c)),
        Some(dims) => dim_mask(dims, c.tensor(0).rank()),
    }
}

/// The input in the dtype of the result: the one asked for, else `i64` for integers.
fn widened(c: &Call, dtype_arg: usize) -> Checked<Accepted> {
    let own = c.tensor(0).dtype;
    Ok(c.promoted(
        0,
        c.dtype(dtype_arg)?.unwrap_or(if is_integral(own) { DType::I64 } else { own }),
    )
    .into_owned())
}

pub fn reals(lane: &[Cell]) -> impl Iterator<Item = Bound> + Clone + '_ {
    lane.iter().map(|cell| cell.real())
}

fn fold_ints(lane: &[Cell], start: i64, combine: fn(i64, i64) -> i64) -> Cell {
    lane.iter().try_fold(start, |total, cell| Some(combine(total, cell.int()?))).into()
}

fn sum(c: &Call) -> Answer {
    let x = widened(c, 3)?;
    let result = Lanes::new(&x, &listed(c)?).reduce(c, x.dtype, c.flag(2), |lane, _| {
        match is_integral(x.dtype) {
            true => fold_ints(lane, 0, i64::wrapping_add),
            false => c.arith(x.dtype).sum().of(reals(lane)).into(),
        }
    });
    Ok(vec![result?])
}

fn mean(c: &Call, chosen: &[bool], keep_dims: bool, dtype_arg: usize) -> Answer {
    let x = widened(c, dtype_arg)?;
    defined(x.dtype.is_float(), "a mean needs a float dtype")?;
    let m = c.arith(x.dtype);
    let result = Lanes::new(&x, chosen).reduce(c, x.dtype, keep_dims, |lane, _| {
        m.ratio(m.rounded(m.sum().of(reals(lane))), (lane.len() as f64).into()).into()
    });
    Ok(vec![result?])
}

fn product(c: &Call, chosen: &[bool], keep_dims: bool, dtype_arg: usize) -> Answer {
    let x = widened(c, dtype_arg)?;
    let result =
        Lanes::new(&x, chosen).reduce(c, x.dtype, keep_dims, |lane, _| {
            match is_integral(x.dtype) {
                true => fold_ints(lane, 1, i64::wrapping_mul),
                false => real_product(c.arith(x.dtype), lane).into(),
            }
        });
    Ok(vec![result?])
}

/// A product in any order. PyTorch keeps it in the tensor's own format.
fn real_product(m: Arith, lane: &[Cell]) -> Bound {
    let (exact_arith, format) = (Arith::DOUBLE, m.storage);
    // A multiplication by 1 or -1 does not round.
    let count = reals(lane).filter(|factor| factor.abs().point() != Some(1.0)).count() as f64;
    let exact = reals(lane).fold(Bound::ONE, |product, factor| exact_arith.mul(product, factor));
    let finite = || reals(lane).filter(|factor| factor.is_finite());
    // No partial product is above the first of these, nor, unless it is zero, below the second.
    let peak: f64 = finite().map(|factor| factor.magnitude().max(1.0)).product();
    let trough: f64 = finite()
        .filter(|factor| factor.point() != Some(0.0))
        .map(|factor| factor.abs().lo.min(1.0))
        .product();
    if !exact.has_numbers()
        || (finite().all(|factor| factor.point().is_some_and(|x| x.fract() == 0.0))
            && peak * format.roundoff() <= 1.0)
    {
        return exact;
    }
    let growth = libm::expm1(count * format.roundoff());
    let may_underflow = trough < 2.0 * format.min_normal();
    let mut product = exact_arith.mul(exact, Bound::range(1.0 / (1.0 + growth), 1.0 + growth));
    if may_underflow {
        product = product.widen(count * format.min_normal() * peak).or_nan(exact.has_infinity());
    }
    if peak * (1.0 + growth) > format.max() {
        let overflowed = exact_arith.mul(exact, f64::INFINITY.into());
        product = product.hull(overflowed).or_nan(may_underflow);
    }
    product
}

fn cumsum(c: &Call) -> Answer {
    let x = widened(c, 2)?;
    defined(x.dtype != DType::Bool, "PyTorch has no running sum in bool")?;
    let lanes = Lanes::along(&x, dim(c.int(1), x.rank())?);
    Ok(vec![lanes.rewrite(x.dtype, lanes.len, |lane, _| {
        let (mut whole, mut sum) = (Some(0i64), c.arith(x.dtype).sum());
        let running = lane.iter().map(|cell| {
            if is_integral(x.dtype) {
                whole = whole.zip(cell.int()).map(|(total, term)| total.wrapping_add(term));
                return whole.into();
            }
            sum.add(cell.real());
            sum.total().into()
        });
        running.collect()
    })])
}

fn any(c: &Call, chosen: &[bool], keep_dims: bool) -> Answer {
    let x = c.tensor(0);
    let dtype = if x.dtype == DType::U8 { DType::U8 } else { DType::Bool };
    let result = Lanes::new(x, chosen).reduce(c, dtype, keep_dims, |lane, _| {
        let has = |truth| lane.iter().any(|cell| cell.truth() == truth);
        if has(Some(true)) { Some(true) } else { (!has(None)).then_some(false) }.into()
    });
    Ok(vec![result?])
}

/// Here an empty list reduces nothing.
fn any_dims(c: &Call) -> Answer {
    let chosen = c
        .optional(1, Call::ints)
        .map_or(Ok(everything(c)), |dims| dim_mask(dims, c.tensor(0).rank()))?;
    any(c, &chosen, c.flag(2))
}

/// The mean, and the sum of squared distances from it, by two passes or by Welford's method.
///
/// The one-pass formula, which takes the squared mean from the mean square, falls outside on data
/// with a large mean. The mean is kept as `keeps_mean` rounds it.
pub fn moments(keeps_mean: Arith, lane: &[Cell]) -> (Bound, Bound) {
    let (m, count) = (keeps_mean.wide(), lane.len() as f64);
    let largest = reals(lane).map(Bound::magnitude).fold(0.0, f64::max);
    let mean = keeps_mean
        .ratio(keeps_mean.rounded(m.sum().inexact().of(reals(lane))), keeps_mean.constant(count));
    if !reals(lane).all(Bound::is_finite) {
        let is_certain =
            reals(lane).any(|value| value.point().is_some_and(|value| !value.is_finite()));
        return (mean.or_nan(true), if is_certain { Bound::NAN } else { Bound::ANY });
    }
    if 4.0 * largest * largest * count > m.working.max() {
        return (if 2.0 * largest > m.working.max() { Bound::ANY } else { mean }, Bound::ANY);
    }
    // A running mean errs in proportion to the largest element, not to the sum.
    let mean = mean.widen(4.0 * m.working.roundoff() * largest);
    let squares = m.sum().inexact().of(reals(lane).map(|value| m.square(m.sub(value, mean))));
    (mean, squares.within(0.0, f64::INFINITY).or_nan(squares.nan))
}

fn variance(c: &Call, correction: f64, results: usize) -> Answer {
    let (x, keep_dims) = (c.tensor(0), c.flag(3));
    defined(correction.abs() < 1e6, "the correction is not a small number")?;
    let (lanes, m) = (Lanes::new(x, &listed(c)?), c.arith(x.dtype));
    let moments: Vec<_> = lanes.iter().map(|lane| moments(m.wide(), &lane)).collect();
    let divisor = m.wide().constant((lanes.len as f64 - correction).max(0.0));
    let variances = lanes.reduce(c, x.dtype, keep_dims, |lane, position| match lane.len() {
        0 => Bound::NAN.hull(m.div(Bound::ZERO, divisor)).into(),
        1 if divisor.hi == 0.0 => Bound::NAN.into(),
        _ => m.ratio(m.rounded(moments[position].1), divisor).into(),
    });
    let means = lanes.reduce(c, x.dtype, keep_dims, |_, position| moments[position].0.into());
    [variances, means].into_iter().take(results).collect()
}
