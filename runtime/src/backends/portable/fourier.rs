//! The discrete Fourier transform, and the Hadamard transform.

use std::f64::consts::FRAC_PI_2;

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::_fft_c2r.out", complex_to_real),
    ("aten::_fft_r2c.out", real_to_complex),
    ("llama::fast_hadamard_transform.out", hadamard),
];

/// The transformed dimensions, and the last of them.
fn dimensions(cx: &KernelContext, rank: usize) -> Result<(DimSet, usize)> {
    let listed = cx.ints(1)?;
    let last = listed.last().ok_or_else(|| error!(InvalidArgument, "no dimension is given"))?;
    Ok((DimSet::new(listed, rank)?, existing_dim(*last, rank)?))
}

fn divisor(cx: &KernelContext, dims: DimSet, sizes: &[usize]) -> Result<f64> {
    let points = dims.lane_len(sizes);
    require!(points > 0, "a transformed dimension of {sizes:?} is empty");
    match cx.int(2)? {
        0 => Ok(1.0),
        1 => Ok((points as f64).sqrt()),
        2 => Ok(points as f64),
        other => Err(error!(InvalidArgument, "the normalization {other} is not 0, 1 or 2")),
    }
}

fn real_to_complex(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    require!(input.dtype().is_float(), "expected floats, got {}", *input);
    let (dims, last) = dimensions(cx, input.rank())?;
    let divisor = divisor(cx, dims, input.sizes())?;
    let whole = Selection::row_major(input.sizes());
    let mut kept = whole.clone();
    if cx.bool(3)? {
        kept.narrow(last, 0, input.sizes()[last] / 2 + 1);
    }
    let out = Output::new(cx, 4, promote(DType::C64, input.dtype()), &kept.sizes())?;
    if out.is_empty() {
        return Ok(());
    }
    let spectrum = cx.temp::<Complex>(input.len())?;
    spectrum.copy_from_slice(load(cx, input)?);
    for dim in (0..input.rank()).filter(|&dim| dims.contains(dim)) {
        transform_along(cx, spectrum, whole.axes[dim])?;
    }
    let values = kept.offsets(cx)?.iter().map(|&offset| spectrum[offset]);
    out.write(cx, values.map(|z| Complex { re: z.re / divisor, im: z.im / divisor }))
}

/// The real part of the forward transform of the conjugate. Each frequency counts for its mirror image too.
fn complex_to_real(cx: &KernelContext) -> Result<()> {
    let (input, len) = (cx.tensor(0)?, to_size(cx.int(3)?)?);
    require!(input.dtype().is_complex(), "expected complex numbers, got {}", *input);
    let (dims, last) = dimensions(cx, input.rank())?;
    require!(input.sizes()[last] == len / 2 + 1, "{} is no half of a spectrum of {len}", *input);
    let mut sizes: Dims = input.sizes().iter().copied().collect();
    sizes[last] = len;
    let dtype = if input.dtype() == DType::C64 { DType::F32 } else { DType::F64 };
    let mut out = Output::<f64>::new(cx, 4, dtype, &sizes)?;
    if out.is_empty() {
        return Ok(());
    }
    let (whole, divisor) = (Selection::row_major(&sizes), divisor(cx, dims, &sizes)?);
    let mut given = whole.clone();
    given.narrow(last, 0, len / 2 + 1);
    let spectrum = cx.temp::<Complex>(out.elements().len())?;
    for (&offset, z) in given.offsets(cx)?.iter().zip(load::<Complex>(cx, input)?) {
        let frequency = offset / whole.axes[last].stride % len;
        let count = if 2 * frequency % len == 0 { 1.0 } else { 2.0 };
        spectrum[offset] = Complex { re: count * z.re, im: -count * z.im };
    }
    for dim in (0..sizes.len()).filter(|&dim| dims.contains(dim)) {
        transform_along(cx, spectrum, whole.axes[dim])?;
    }
    out.write(cx, spectrum.iter().map(|z| z.re / divisor))
}

fn hadamard(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    require!(input.dtype().is_float(), "expected floats, got {}", *input);
    let len = input.sizes().last().copied().unwrap_or(1);
    let mut out = Output::<f64>::new(cx, 1, input.dtype(), input.sizes())?;
    if out.is_empty() {
        return Ok(());
    }
    if !len.is_power_of_two() {
        return Err(error!(NotSupported, "the length {len} is no power of two"));
    }
    let elements = out.elements();
    elements.copy_from_slice(load(cx, input)?);
    for half in (0..len.ilog2()).map(|stage| 1 << stage) {
        for (first, second) in elements.chunks_mut(2 * half).map(|pair| pair.split_at_mut(half)) {
            first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    elements.iter_mut().for_each(|element| *element /= (len as f64).sqrt());
    out.finish(cx)
}

fn transform_along(cx: &KernelContext, elements: &mut [Complex], axis: Axis) -> Result<()> {
    let (roots, lane, scratch) = (cx.temp(axis.len)?, cx.temp(axis.len)?, cx.temp(axis.len)?);
    for (index, root) in roots.iter_mut().enumerate() {
        *root = root_of_unity(index, axis.len);
    }
    for block in elements.chunks_mut(axis.len * axis.stride) {
        for start in 0..axis.stride {
            transform(&block[start..], axis.stride, lane, roots, scratch);
            for (element, &value) in block[start..].iter_mut().step_by(axis.stride).zip(&*lane) {
                *element = value;
            }
        }
    }
    Ok(())
}

/// `index / len` of a turn clockwise. Whole quarter turns are exact.
fn root_of_unity(index: usize, len: usize) -> Complex {
    let (quarters, rest) = (4 * index / len, 4 * index % len);
    let (sin, cos) = libm::sincos(FRAC_PI_2 * rest as f64 / len as f64);
    let (re, im) = [(cos, -sin), (-sin, -cos), (-cos, sin), (sin, cos)][quarters];
    Complex { re, im }
}

/// Transforms the samples that are `stride` apart, by splitting their count at its least factor.
/// That count divides the number of `roots`. A prime count takes quadratic time.
fn transform(
    samples: &[Complex],
    stride: usize,
    results: &mut [Complex],
    roots: &[Complex],
    scratch: &mut [Complex],
) {
    let len = results.len();
    if len == 1 {
        results[0] = samples[0];
        return;
    }
    let parts = (2..=len.isqrt()).find(|&factor| len.is_multiple_of(factor)).unwrap_or(len);
    let part_len = len / parts;
    for (part, results) in results.chunks_mut(part_len).enumerate() {
        transform(&samples[part * stride..], stride * parts, results, roots, scratch);
    }
    for (frequency, sum) in scratch[..len].iter_mut().enumerate() {
        let mut terms = results[frequency % part_len..].iter().step_by(part_len);
        let mut turn = 0;
        *sum = terms.next().copied().unwrap_or(Complex::ZERO);
        for term in terms {
            turn = (turn + frequency) % len;
            // Multiplying by one would turn the zero beside an infinity into NaN.
            *sum = sum.plus(if turn == 0 {
                *term
            } else {
                term.times(roots[turn * (roots.len() / len)])
            });
        }
    }
    results.copy_from_slice(&scratch[..len]);
}
