//! The discrete Fourier transform.

use std::f64::consts::FRAC_PI_2;

use crate::backends::common::*;

pub const KERNELS: Family = &[("aten::_fft_r2c.out", real_to_complex)];

fn real_to_complex(cx: &KernelContext) -> Result<()> {
    let (input, listed) = (cx.tensor(0)?, cx.ints(1)?);
    require!(input.dtype().is_float(), "expected floats, got {}", *input);
    let dims = DimSet::new(listed, input.rank())?;
    let last = listed.last().ok_or_else(|| error!(InvalidArgument, "no dimension is given"))?;
    let last = existing_dim(*last, input.rank())?;
    let points = dims.lane_len(input.sizes());
    require!(points > 0, "a transformed dimension of {} is empty", *input);
    let divisor = match cx.int(2)? {
        0 => 1.0,
        1 => (points as f64).sqrt(),
        2 => points as f64,
        other => return Err(error!(InvalidArgument, "the normalization {other} is not 0, 1 or 2")),
    };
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
