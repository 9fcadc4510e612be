//! The real Fourier transform, and the operators on complex numbers that go with it.

use std::f64::consts::TAU;

use super::call::{Answer, Call, defined};
use super::draw::Draw;
use super::resample::finite_point;
use super::unary::one;
use super::{Entry, args, op};
use crate::bound::{Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{ALL, COMPLEX, DType, WIDE_FLOATS, part_dtype};
use crate::tensor::float::Format;
use crate::tensor::{Array, Shape, element_count, for_each_index};

pub const OPERATORS: &[Entry] = &[
    op("_fft_r2c.out", WIDE_FLOATS, draw, transform),
    op("_conj_physical.out", ALL, one, conjugate),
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

fn transform(c: &Call) -> Answer {
    let (x, dims, scaling) = (c.tensor(0), c.sizes(1)?, c.int(2));
    let are_distinct = dims
        .iter()
        .enumerate()
        .all(|(position, dim)| *dim < x.rank() && !dims[..position].contains(dim));
    defined(
        are_distinct && !dims.is_empty() && !x.is_empty(),
        "the input is empty, or the dimensions are not distinct and counted from 0",
    )?;
    defined((0..=2).contains(&scaling), "the normalisation is unknown")?;
    let lengths: Shape = dims.iter().map(|&dim| x.shape[dim]).collect();
    let (count, mut shape) = (element_count(&lengths), x.shape.clone());
    defined(count * x.len() <= MOST_PRODUCTS, "the transform is too large")?;
    if c.flag(3) {
        shape[dims[dims.len() - 1]] = lengths[dims.len() - 1] / 2 + 1;
    }
    c.affordable(&shape)?;
    c.spend(element_count(&shape), 32 * count)?;
    let scale = [1.0, (count as f64).sqrt().recip(), (count as f64).recip()][scaling as usize];
    let turns: Vec<_> =
        (0..count).map(|step| libm::sincos(-TAU * step as f64 / count as f64)).collect();
    let (format, mut data) = (Format::of(x.dtype), Vec::new());
    for_each_index(&shape, |frequency| {
        let (mut source, mut total) = (Shape::from(frequency), Some([0.0; 3]));
        for_each_index(&lengths, |time| {
            let mut turn = 0;
            for (&dim, &at) in dims.iter().zip(time) {
                source[dim] = at;
                turn += at * frequency[dim] * (count / x.shape[dim]);
            }
            let (sin, cos) = turns[turn % count];
            total = total.zip(finite_point(x.at(&source))).map(|([re, im, size], value)| {
                [re + value * cos, im + value * sin, size + value.abs()]
            });
        });
        // A fast transform makes fewer roundings than the direct sum; the 32 is for its twiddle factors.
        let bounded = total.filter(|[_, _, size]| size * (count as f64) < format.max() / 8.0).map(
            |[re, im, size]| {
                let error =
                    (2.0 * count as f64 + 32.0) * (format.roundoff() * size + format.min_normal());
                [re, im].map(|part| {
                    Bound::from(part * scale).widen(error * scale + format.min_normal()).into()
                })
            },
        );
        data.extend(bounded.unwrap_or([Cell::Any; 2]));
    });
    Ok(vec![Array {
        dtype: if x.dtype == DType::F32 { DType::C64 } else { DType::C128 },
        shape,
        data: data.into(),
    }])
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
