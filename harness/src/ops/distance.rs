//! Distances between rows. `matrix` lists them, as their kernels share code with its products.

use std::borrow::Cow;

use super::args;
use super::call::{Answer, Call, broadcast_shape, defined, same_dtype, valid};
use super::draw::Draw;
use crate::bound::{Accepted, Arith, Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::DType;
use crate::tensor::{Array, Positions, Shape, element_count};

fn norm(g: &mut Draw) -> f64 {
    g.pick(&[2.0, 2.0, 1.0, 0.0, f64::INFINITY, 3.0, 1.5, 0.5])
}

/// The result grows with the square of the rows.
fn few_rows(g: &mut Draw, shape: &mut Shape) {
    let rows = shape.len() - 2;
    shape[rows] = shape[rows].min(g.limit(33, 300));
}

pub fn draw_cdist(g: &mut Draw) -> Vec<Arg> {
    let a = g.subject_with(2..=4, few_rows);
    let mut shape = g.partner_shape(&a.shape[..a.rank() - 2]);
    shape.extend([g.extent(), a.size(-1)]);
    args![&a, g.tensor(a.dtype, &shape), norm(g), g.maybe(50, |g| g.int(0..=2))]
}

pub fn draw_pdist(g: &mut Draw) -> Vec<Arg> {
    args![g.subject_with(2..=2, few_rows), norm(g)]
}

fn distance(m: Arith, a: &[Cell], b: &[Cell], p: f64) -> Bound {
    let gaps = a.iter().zip(b).map(|(a, b)| m.sub(a.real(), b.real()).abs());
    match p {
        // PyTorch's ways of counting and of taking a maximum differ in what they make of NaN.
        0.0 | f64::INFINITY if gaps.clone().any(|gap| gap.nan) => Bound::ANY,
        0.0 => m.sum().of(gaps.map(|gap| gap.map(|end| f64::from(end != 0.0)))),
        f64::INFINITY => gaps.fold(Bound::ZERO, Bound::max),
        1.0 => m.sum().of(gaps),
        _ => {
            let total = m.sum().of(gaps.map(|gap| m.pow(gap, m.constant(p))));
            m.pow(
                total.within(0.0, f64::INFINITY).or_nan(total.nan),
                m.div(Bound::ONE, m.constant(p)),
            )
        }
    }
}

/// The Euclidean distance from `|a|^2 - 2ab + |b|^2`, which cancels where the rows are close.
fn distance_by_product(m: Arith, a: &[Cell], b: &[Cell]) -> Bound {
    let mut sum = m.sum();
    for (a, b) in a.iter().zip(b).map(|(a, b)| (a.real(), b.real())) {
        [(a, a), (b, b), (m.mul(a, (-2.0).into()), b)]
            .into_iter()
            .for_each(|(x, y)| sum.add_product(x, y));
    }
    m.sqrt(sum.total().max(Bound::ZERO))
}

/// What a term of a distance costs.
const GAP: usize = 256;

fn row(x: &Accepted, number: usize) -> Cow<'_, [Cell]> {
    let len = x.shape[x.rank() - 1];
    x.data.slice(number * len..(number + 1) * len)
}

pub fn cdist(c: &Call) -> Answer {
    let (a, b, p, mode) =
        (c.tensor(0), c.tensor(1), c.float(2), c.optional(3, Call::int).unwrap_or(0));
    same_dtype(a.dtype, [b])?;
    defined(p >= 0.0 && (0..=2).contains(&mode), "p is negative, or the mode is unknown")?;
    valid(
        a.rank() >= 2 && b.rank() >= 2 && a.shape.last() == b.shape.last(),
        "the rows differ in length",
    )?;
    // Each row's number, in a tensor that broadcasts as the rows do.
    let numbers = |x: &Accepted, tail: [usize; 2]| {
        let shape: Shape = x.shape[..x.rank() - 2].iter().copied().chain(tail).collect();
        Array { dtype: DType::I64, data: Positions((0..shape.iter().product()).collect()), shape }
    };
    let (a_rows, b_rows) = (a.shape[a.rank() - 2], b.shape[b.rank() - 2]);
    let (from, to) = (numbers(a, [a_rows, 1]), numbers(b, [1, b_rows]));
    let (m, uses_product) =
        (c.arith(a.dtype), p == 2.0 && (mode == 1 || (mode == 0 && a_rows.max(b_rows) > 25)));
    let shape = broadcast_shape(&from.shape, &to.shape)?;
    c.spend(element_count(&shape), GAP * a.shape[a.rank() - 1])?;
    let result = c.tabulate(a.dtype, &shape, |index| {
        let (a, b) = (&row(a, from.broadcast_at(index)), &row(b, to.broadcast_at(index)));
        distance(m, a, b, p)
            .hull(if uses_product { distance_by_product(m, a, b) } else { Bound::NOTHING })
            .into()
    });
    Ok(vec![result?])
}

pub fn pdist(c: &Call) -> Answer {
    let (x, p) = (c.tensor(0), c.float(1));
    defined(x.rank() == 2 && p >= 0.0, "the input is not a matrix, or p is negative")?;
    defined(c.is_contiguous(0), "PyTorch takes only contiguous input")?;
    let rows = x.shape[0];
    c.spend(rows * x.len() / 2, GAP)?;
    let mut pairs =
        (0..rows).flat_map(|first| (first + 1..rows).map(move |second| (first, second)));
    let result = c.tabulate(x.dtype, &[rows * rows.saturating_sub(1) / 2], |_| {
        let (first, second) = pairs.next().expect("there is a pair for each element");
        distance(c.arith(x.dtype), &row(x, first), &row(x, second), p).into()
    });
    Ok(vec![result?])
}
