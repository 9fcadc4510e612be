//! Matrix products.

use std::ops::RangeInclusive;

use super::call::{Answer, Call, Checked, broadcasts_to, defined, same_dtype, valid};
use super::distance::{cdist, draw_cdist, draw_pdist, pdist};
use super::draw::{Draw, Operand};
use super::products::{Dot, Factor, Lines, for_each_dot};
use super::{Entry, args, op};
use crate::bound::{Accepted, Arith, Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{DType, FLOATS, NUMBERS, WIDE_FLOATS};
use crate::tensor::{Array, Elements, Number, Shape, element_count};

pub const OPERATORS: &[Entry] = &[
    op("mm.out", NUMBERS, |g| factors(g, 2).map(Arg::from).into(), |c| product(c, 2)),
    op("bmm.out", NUMBERS, |g| factors(g, 3).map(Arg::from).into(), |c| product(c, 3)),
    op("addmm.out", NUMBERS, draw_addmm, addmm),
    op("linear.out", FLOATS, draw_linear, linear),
    op("_cdist_forward.out", WIDE_FLOATS, draw_cdist, cdist),
    op("_pdist_forward.out", WIDE_FLOATS, draw_pdist, pdist),
];

/// The left factor, and the columns of the product. In a large case either factor, or the product, is the largest.
pub fn left_factor(g: &mut Draw, ranks: RangeInclusive<usize>) -> (Operand, usize) {
    g.leave_room();
    let mut columns = g.extent();
    let a = g.subject_with(ranks, |g, shape| {
        if g.style.is_large() && g.flag() {
            let dim = shape.len() - 1 - g.below(2);
            std::mem::swap(&mut shape[dim], &mut columns);
        }
        // One row, as when a language model makes a token.
        if g.chance(0, 12) {
            let rows = shape.len() - 2;
            columns = columns.max(std::mem::replace(&mut shape[rows], 1));
        }
    });
    let (elements, [rows, depth]) = (element_count(&a.shape), [-2, -1].map(|dim| a.size(dim)));
    let columns = g.fitting(columns, elements / rows.min(depth).max(1), elements);
    (a, columns)
}

fn factors(g: &mut Draw, rank: usize) -> [Operand; 2] {
    let (a, columns) = left_factor(g, rank..=rank);
    let shape: Shape = a.shape[..rank - 2].iter().copied().chain([a.size(-1), columns]).collect();
    let b = g.tensor(a.dtype, &shape);
    [a, b]
}

fn draw_addmm(g: &mut Draw) -> Vec<Arg> {
    let [a, b] = factors(g, 2);
    let shape = g.narrower(&[a.size(0), b.size(1)]);
    args![g.tensor(a.dtype, &shape), &a, b, g.coefficient(a.dtype), g.coefficient(a.dtype)]
}

fn draw_linear(g: &mut Draw) -> Vec<Arg> {
    let (x, features) = left_factor(g, 2..=4);
    args![
        &x,
        g.tensor(x.dtype, &[features, x.size(-1)]),
        g.maybe(60, |g| g.tensor(x.dtype, &[features]))
    ]
}

/// The shape of the product of two matrices or batches of them.
fn product_shape(a: &Accepted, b: &Accepted, rank: usize) -> Checked<Shape> {
    same_dtype(a.dtype, [b])?;
    valid(a.rank() == rank && b.rank() == rank, "an operand has the wrong rank")?;
    valid(
        a.shape[..rank - 2] == b.shape[..rank - 2] && a.shape[rank - 1] == b.shape[rank - 2],
        "the matrices do not fit together",
    )?;
    Ok(a.shape[..rank - 1].iter().copied().chain([b.shape[rank - 1]]).collect())
}

/// `a` times `b`, whose dimension `inner` has the terms. `finish` makes an element of the sum at a row and a column.
pub fn multiplied(
    c: &Call,
    [a, b]: [&Accepted; 2],
    inner: usize,
    shape: &[usize],
    finish: impl Fn(&mut Dot, [usize; 2]) -> Cell,
) -> Answer {
    c.affordable(shape)?;
    let (depth, columns, count) = (b.shape[inner], shape[shape.len() - 1], element_count(shape));
    c.spend(count, depth)?;
    let batches = element_count(&b.shape[..b.rank() - 2]);
    let rows = count.checked_div(batches * columns).unwrap_or(0);
    let (across, down) = if inner == b.rank() - 1 { (depth, 1) } else { (1, columns) };
    let [left, right] = [a, b].map(|x| Factor::new(c, x));
    let mut data = Vec::with_capacity(count);
    data.resize(count, Cell::Any);
    for batch in 0..batches {
        let row =
            |row, terms: &mut Vec<_>| terms.extend(((batch * rows + row) * depth..).take(depth));
        let column = |column, terms: &mut Vec<_>| {
            let start = batch * depth * columns + column * across;
            terms.extend((0..depth).map(|step| start + step * down));
        };
        let lines = [
            Lines { factor: &left, count: rows, positions: &row },
            Lines { factor: &right, count: columns, positions: &column },
        ];
        for_each_dot(c, lines, depth, &mut |row, column, dot| {
            data[(batch * rows + row) * columns + column] = finish(dot, [row, column]);
        })?;
    }
    Ok(vec![Array { dtype: a.dtype, shape: shape.into(), data: data.into() }])
}

/// `right` has the terms of each sum along its dimension `inner`, and `left` along its last.
fn dispute_last_term(c: &Call, left: &Accepted, right: &Accepted, inner: usize) {
    /// PyTorch gives a product to oneDNN only above this many multiplications.
    const SMALL: usize = 16 * 16 * 16;
    let depth = right.shape[inner];
    if left.dtype != DType::BF16 || depth.is_multiple_of(2) {
        return;
    }
    let columns = element_count(&right.shape[right.rank() - 2..]) / depth;
    let ends_in_infinity = |x: &Accepted, stride: usize| {
        (x.data.iter().enumerate())
            .any(|(flat, cell)| flat / stride % depth == depth - 1 && cell.real().has_infinity())
    };
    c.dispute(
        left.data.len() * columns > SMALL
            && (ends_in_infinity(left, 1)
                || ends_in_infinity(right, element_count(&right.shape[inner + 1..]))),
        "with AVX-512, a bf16 sum of an odd number of products is NaN if the last is infinite",
    );
}

fn product(c: &Call, rank: usize) -> Answer {
    let a = c.tensor(0);
    let shape = product_shape(a, c.tensor(1), rank)?;
    let result = multiplied(c, [a, c.tensor(1)], rank - 2, &shape, |dot, _| dot.total())?;
    c.dispute(
        a.dtype == DType::BF16
            && matches!(a.shape[..], [_, rows, depth] if rows > 1 && depth % 2 == 1)
            && !a.data.iter().all(|cell| cell.real().is_finite()),
        "with AMX, a bf16 value that is not finite turns the row above its own to NaN",
    );
    dispute_last_term(c, a, c.tensor(1), rank - 2);
    Ok(result)
}

fn linear(c: &Call) -> Answer {
    let (x, weight, bias) = (c.tensor(0), c.tensor(1), c.optional(2, Call::tensor));
    same_dtype(x.dtype, [weight].into_iter().chain(bias))?;
    defined(x.rank() >= 2 && weight.rank() == 2, "an operand is not a matrix")?;
    let (batch, features, depth) = (&x.shape[..x.rank() - 1], weight.shape[0], weight.shape[1]);
    valid(x.shape[x.rank() - 1] == depth, "the matrices do not fit together")?;
    defined(
        bias.is_none_or(|bias| bias.shape[..] == [features]),
        "the bias is not one for each feature",
    )?;
    dispute_last_term(c, x, weight, 1);
    let m = c.arith(x.dtype);
    multiplied(c, [x, weight], 1, &[batch, &[features]].concat(), |dot, [_, feature]| {
        let Some(bias) = bias.map(|bias| bias.data.get(feature)) else { return dot.total() };
        // The bias is one more term, or is added once the product has been stored.
        let afterwards = m.add(m.stored(dot.total().real()), bias.real());
        dot.add(bias);
        afterwards.hull(dot.total().real()).into()
    })
}

/// BLAS may multiply either factor by `alpha` first. One that becomes subnormal loses digits, which its partner magnifies.
fn lost_by_scaling_first(c: &Call, m: Arith, index: &[usize]) -> f64 {
    let (a, b, alpha) = (c.tensor(1), c.tensor(2), c.float(4).abs());

    let size = |cell: Cell| cell.real().within(f64::MIN, f64::MAX).magnitude();
    let lost = |factor: f64| match factor * alpha < m.working.min_normal() {
        true if c.context.numerics.flush_to_zero => factor * alpha,
        true if factor > 0.0 => m.working.min_subnormal(),
        _ => 0.0,
    };
    let pairs =
        (0..b.shape[0]).map(|step| [a.at(&[index[0], step]), b.at(&[step, index[1]])].map(size));
    pairs.map(|[a, b]| lost(a) * b + lost(b) * a).sum()
}

fn addmm(c: &Call) -> Answer {
    let (bias, dtype) = (c.tensor(0), c.tensor(0).dtype);
    same_dtype(dtype, [c.tensor(1)])?;
    let shape = product_shape(c.tensor(1), c.tensor(2), 2)?;
    broadcasts_to(&bias.shape, &shape)?;
    dispute_last_term(c, c.tensor(1), c.tensor(2), 0);
    let (beta, alpha, m) = (c.scalar_as(3, dtype)?, c.scalar_as(4, dtype)?, c.arith(dtype));
    defined(c.float(3).is_finite() && c.float(4).is_finite(), "a coefficient is not finite")?;
    let has_real = [3, 4].iter().any(|&arg| matches!(c.number(arg), Number::Real(_)));
    defined(
        dtype.is_float() || !has_real || !c.tensor(1).is_empty(),
        "PyTorch cannot scale an integer bias alone by a float",
    )?;
    c.affordable(&shape)?;
    let factors = [1, 2].into_iter().flat_map(|arg| c.tensor(arg).data.iter());
    let sizes = factors.map(|cell| cell.real().within(f64::MIN, f64::MAX).magnitude());
    let (least, largest) = sizes
        .filter(|&size| size > 0.0)
        .fold((f64::MAX, 0.0f64), |(least, largest), size| (size.min(least), size.max(largest)));
    let largest_scaled = largest * c.float(4).abs();
    let may_lose = c.float(4).abs() != 1.0 && least * c.float(4).abs() < m.working.min_normal();
    c.spend(element_count(&shape), if may_lose { 32 * c.tensor(2).shape[0] } else { 0 })?;
    multiplied(c, [c.tensor(1), c.tensor(2)], 0, &shape, |dot, index| match dot {
        whole @ Dot::Int(_) => {
            let mut total = Dot::new(c, dtype);
            total.add_product(whole.total(), alpha);
            total.add_product(bias.broadcast_at(&index), beta);
            total.total()
        }
        Dot::Real(sum) => {
            let (beta, alpha) = (m.constant(c.float(3)), m.constant(c.float(4)));
            // With `beta` zero the bias is not read, so its NaNs do not spread. BLAS treats `alpha` alike.
            let scaled_bias = if c.float(3) == 0.0 {
                Bound::ZERO
            } else {
                m.mul(bias.broadcast_at(&index).real(), beta)
            };
            let scaled = m.mul(sum.total(), alpha).hull(if alpha.contains(0.0) {
                Bound::ZERO
            } else {
                Bound::NOTHING
            });
            // Scaled first, a tiny factor may become zero before it meets an infinite one.
            let scaled = scaled.or_nan(scaled.has_infinity() && alpha.magnitude() < 1.0);
            // A kernel may scale each term, and may start the sum from the bias.
            let magnitude = sum.magnitude() * alpha.magnitude()
                + scaled_bias.within(f64::MIN, f64::MAX).magnitude();
            let is_exact = [scaled, scaled_bias, alpha]
                .iter()
                .all(|value| value.point().is_some_and(|value| value.fract() == 0.0))
                && sum.total().point().is_some()
                && magnitude * m.working.roundoff() <= 1.0;
            let roundings = if is_exact { 0.0 } else { c.tensor(2).shape[0] as f64 + 2.0 };
            let error = roundings * (m.working.roundoff() * magnitude + m.working.min_normal())
                + if may_lose { lost_by_scaling_first(c, m, &index) } else { 0.0 };
            if magnitude.max(largest_scaled) > m.working.max() {
                Cell::Any
            } else {
                m.add(scaled, scaled_bias).widen(error).into()
            }
        }
    })
}
