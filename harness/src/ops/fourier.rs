//! The real Fourier transform, the operators on complex numbers that go with it, and the Hadamard transform.

use std::f64::consts::TAU;

use super::call::{Answer, Call, Checked, defined, size};
use super::draw::{Draw, SOME_RANK};
use super::lanes::Lanes;
use super::unary::one;
use super::{Entry, args, op};
use crate::bound::{Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{ARITHMETIC, COMPLEX, DType, MODEL_FLOATS, WIDE_FLOATS, part_dtype};
use crate::tensor::float::Format;
use crate::tensor::{Array, Elements, Few, Shape, element_count, flatten, for_each_index};

pub const OPERATORS: &[Entry] = &[
    op("_fft_r2c.out", WIDE_FLOATS, draw, transform),
    op("_fft_c2r.out", COMPLEX, draw_inverse, inverse),
    op("fast_hadamard_transform.out", MODEL_FLOATS, draw_hadamard, hadamard),
    op("_conj_physical.out", ARITHMETIC, one, conjugate),
    op("view_as_real_copy.out", COMPLEX, one, as_real),
];

/// The oracle's work grows with the square of the length.
const MOST_PRODUCTS: usize = 1 << 24;

fn draw(g: &mut Draw) -> Vec<Arg> {
    g.leave_room();
    let x = g.subject_with(1..=4, |g, shape| {
        shape.iter_mut().for_each(|size| *size = (*size).min(g.limit(130, 1030)))
    });
    let dims: Vec<_> = g.dims(x.rank()).into_iter().map(|dim| x.axis(dim) as i64).collect();
    args![x, dims, g.int(0..=2), g.percent(75)]
}

/// The transformed dimensions.
fn dimensions(c: &Call) -> Checked<Shape> {
    let (x, dims) = (c.tensor(0), c.sizes(1)?);
    let are_distinct = dims
        .iter()
        .enumerate()
        .all(|(position, dim)| *dim < x.rank() && !dims[..position].contains(dim));
    defined(
        are_distinct && !dims.is_empty() && !x.is_empty(),
        "the input is empty, or the dimensions are not distinct and counted from 0",
    )?;
    defined((0..=2).contains(&c.int(2)), "the normalisation is unknown")?;
    Ok(dims)
}

/// The range of a transform's sum of this size over `count` points, normalised as the call says.
fn bounded(c: &Call, count: usize, sum: f64, size: f64) -> Cell {
    let (format, points) = (Format::of(c.tensor(0).dtype), count as f64);
    let scale = [1.0, points.sqrt().recip(), points.recip()][c.int(2) as usize];
    // A fast transform makes fewer roundings than the direct sum; the 32 is for its twiddle factors.
    let error = (2.0 * points + 32.0) * (format.roundoff() * size + format.min_normal());
    match size * points < format.max() / 8.0 {
        true => Bound::from(sum * scale).widen(error * scale + format.min_normal()).into(),
        false => Cell::Any,
    }
}

fn transform(c: &Call) -> Answer {
    let (x, dims) = (c.tensor(0), dimensions(c)?);
    let lengths: Shape = dims.iter().map(|&dim| x.shape[dim]).collect();
    let (count, mut shape) = (element_count(&lengths), x.shape.clone());
    defined(count * x.len() <= MOST_PRODUCTS, "the transform is too large")?;
    if c.flag(3) {
        shape[dims[dims.len() - 1]] = lengths[dims.len() - 1] / 2 + 1;
    }
    c.affordable(&shape)?;
    c.spend(element_count(&shape), 32 * count)?;

    let turns: Vec<_> =
        (0..count).map(|step| libm::sincos(-TAU * step as f64 / count as f64)).collect();
    let mut data = Vec::new();
    for_each_index(&shape, |frequency| {
        let (mut source, mut total) = (Shape::from(frequency), Some([0.0; 3]));
        for_each_index(&lengths, |time| {
            let mut turn = 0;
            for (&dim, &at) in dims.iter().zip(time) {
                source[dim] = at;
                turn += at * frequency[dim] * (count / x.shape[dim]);
            }
            let (sin, cos) = turns[turn % count];
            total = total.zip(x.at(&source).finite_point()).map(|([re, im, size], value)| {
                [re + value * cos, im + value * sin, size + value.abs()]
            });
        });
        let parts = total.map(|[re, im, size]| [re, im].map(|part| bounded(c, count, part, size)));
        data.extend(parts.unwrap_or([Cell::Any; 2]));
    });
    Ok(vec![Array {
        dtype: if x.dtype == DType::F32 { DType::C64 } else { DType::C128 },
        shape,
        data: data.into(),
    }])
}

fn draw_inverse(g: &mut Draw) -> Vec<Arg> {
    g.tame();
    let mut args = draw(g);
    let (Arg::Tensor(x), Arg::Ints(dims)) = (&args[0], &args[1]) else {
        unreachable!("they were just drawn")
    };
    let half = dims.last().map_or(1, |&dim| g.case.tensors[*x].shape[dim as usize]);
    args[3] = (2 * half.max(1) - 1 - g.below(2)).into();
    args
}

/// Each frequency of the last dimension counts for its mirror image too, unless it is its own.
fn inverse(c: &Call) -> Answer {
    let (x, dims, len) = (c.tensor(0), dimensions(c)?, size(c.int(3))?);
    let (last, mut shape) = (dims[dims.len() - 1], x.shape.clone());
    defined(len > 0 && x.shape[last] == len / 2 + 1, "the input is no half of such a spectrum")?;
    shape[last] = len;
    let given: Shape = dims.iter().map(|&dim| x.shape[dim]).collect();
    let count: usize = dims.iter().map(|&dim| shape[dim]).product();
    defined(count * x.len() <= MOST_PRODUCTS, "the transform is too large")?;
    c.spend(element_count(&shape), 32 * count)?;
    let turns: Vec<_> =
        (0..count).map(|step| libm::sincos(TAU * step as f64 / count as f64)).collect();
    let result = c.tabulate(part_dtype(x.dtype), &shape, |time| {
        let (mut source, mut sum, mut size) = (Shape::from(time), 0.0, 0.0);
        for_each_index(&given, |frequency| {
            let mut turn = 0;
            for (&dim, &at) in dims.iter().zip(frequency) {
                source[dim] = at;
                turn += at * time[dim] * (count / shape[dim]);
            }
            let (at, (sin, cos)) = (2 * flatten(&source, &x.shape), turns[turn % count]);
            let [re, im] = [at, at + 1].map(|at| x.data.get(at).finite_point().unwrap_or(f64::NAN));
            let times = if (2 * source[last]).is_multiple_of(len) { 1.0 } else { 2.0 };
            (sum, size) =
                (sum + times * (re * cos - im * sin), size + times * (re.abs() + im.abs()));
        });
        bounded(c, count, sum, size)
    });
    Ok(vec![result?])
}

fn draw_hadamard(g: &mut Draw) -> Vec<Arg> {
    g.tame();
    args![g.subject_with(SOME_RANK, |_, shape| {
        shape.iter_mut().rev().take(1).for_each(|size| *size = size.next_power_of_two())
    })]
}

fn hadamard(c: &Call) -> Answer {
    let (x, m) = (c.tensor(0), c.arith(c.tensor(0).dtype));
    let len = x.shape.last().copied().unwrap_or(0);
    defined(len.is_power_of_two(), "the last size is no power of two")?;
    let (scale, stages) = ((len as f64).sqrt().recip(), f64::from(len.ilog2()));
    Ok(vec![Lanes::along(x, x.rank() - 1).rewrite(x.dtype, len, |lane, _| {
        let mut sums: Vec<_> = lane.iter().map(|cell| cell.real().lo).collect();
        let size: f64 = lane.iter().map(|cell| cell.real().magnitude()).sum();
        let spread: f64 = lane.iter().map(|cell| cell.real().hi - cell.real().lo).sum();
        if !lane.iter().all(|cell| cell.real().is_finite()) || size > m.storage.max() / 2.0 {
            return Few::from_elem(Cell::Any, len);
        }
        // A product with the whole matrix rounds at each term, unless the terms are whole.
        let terms = if sums.iter().all(|it| it.fract() == 0.0) { 0.0 } else { len as f64 };
        let rounding = (2.0 * stages + 3.0) * m.storage.roundoff() + terms * m.working.roundoff();
        let error = (spread + rounding * size) * scale + len as f64 * m.storage.min_subnormal();
        for half in (0..len.ilog2()).map(|stage| 1 << stage) {
            for at in (0..len).filter(|at| at & half == 0) {
                (sums[at], sums[at + half]) =
                    (sums[at] + sums[at + half], sums[at] - sums[at + half]);
            }
        }
        sums.iter().map(|sum| Bound::from(sum * scale).widen(error).into()).collect()
    })])
}

fn conjugate(c: &Call) -> Answer {
    let mut x = c.tensor(0).clone();
    if x.dtype.is_complex() {
        x.data
            .to_mut()
            .iter_mut()
            .skip(1)
            .step_by(2)
            .for_each(|cell| *cell = cell.real().neg().into());
    }
    Ok(vec![x])
}

fn as_real(c: &Call) -> Answer {
    let x = c.tensor(0);
    let shape: Shape = x.shape.iter().copied().chain([2]).collect();
    c.affordable(&shape)
        .map(|()| vec![Array { dtype: part_dtype(x.dtype), shape, data: x.data.clone() }])
}
