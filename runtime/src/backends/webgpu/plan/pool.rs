//! Pooling over the last two dimensions.

use super::Family;
use super::array::Array;
use super::convolution::{check_reach, check_taps};
use super::recorder::{Recorder, walk};
use super::reduce::{deliver, sum_divided};
use super::shader::Shader;
use crate::backends::common::*;
use crate::error::ensure;

pub const KERNELS: Family = &[
    ("aten::avg_pool2d.out", average),
    ("aten::_adaptive_avg_pool2d.out", adaptive_average),
    ("aten::max_pool2d_with_indices.out", largest),
];

/// Pools the first argument into the argument `out`. `other` is the array at `at.z`.
fn pool(
    r: &mut Recorder,
    cx: &KernelContext,
    (planes, windows): (Planes, [Window; 2]),
    out: usize,
    other: Option<&Array>,
    statement: &'static str,
) -> Result<()> {
    let input = cx.tensor(0)?;
    let result = r.output(cx, out, input.dtype(), &planes.result_sizes())?;
    if result.is_empty() {
        return Ok(());
    }
    windows.iter().zip(planes.from).try_for_each(|(&window, size)| check_reach(window, size))?;
    let taps = |axis: usize| planes.from[axis].min(windows[axis].kernel as usize);
    check_taps(taps(0) * taps(1))?;
    let (rows, input) = (input.rank() - 2, r.input(input, input.dtype())?);
    let corners = input.narrowed(rows, 0, 1).narrowed(rows + 1, 0, 1);
    let mut call = [&planes.from, &planes.to, &input.strides[rows..]].concat();
    let fields =
        windows.map(|window| [window.kernel, window.stride, window.padding, window.dilation]);
    call.extend((0..4).flat_map(|field| fields.map(|of_axis| of_axis[field] as usize)));
    call.extend([0, 0]);
    call.extend(walk(&result.sizes, &[&result, &corners, other.unwrap_or(&result)])?);
    r.dispatch(Shader::Pool(statement), result.kind, result.len(), &call);
    Ok(())
}

fn average(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let windowed = Planes::windowed(cx, input, 1, &[1], cx.bool(4)?)?;
    let (count_padding, divisor) = (cx.bool(5)?, cx.optional(6, KernelContext::int)?);
    require!(divisor != Some(0), "the divisor is zero");
    let work = if input.dtype().is_float() { DType::F32 } else { DType::I64 };
    let divisor = divisor.map(|divisor| r.number(cx, Scalar::Int(divisor), work)).transpose()?;
    let statement = match divisor {
        Some(_) => "save_average(at, window(place), load(at.z))",
        None if count_padding => "save_average(at, window(place), count_of(padded_window(place)))",
        None => "save_average(at, window(place), count_of(window(place)))",
    };
    pool(r, cx, windowed, 7, divisor.as_ref(), statement)
}

fn adaptive_average(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let wanted = cx.ints(1)?;
    require!(wanted.len() == 2, "the output size {wanted:?} must have 2 entries");
    let planes = Planes::new(cx.tensor(0)?, |axis, _| to_size(wanted[axis]))?;
    if planes.to == [1, 1] {
        return whole_average(r, cx, &planes);
    }
    let fits = |axis: usize| planes.from[axis].saturating_mul(planes.to[axis]) < 1 << 30;
    ensure!(
        fits(0) && fits(1),
        NotSupported,
        "the planes are too large for WGSL's 32-bit integers"
    );
    let statement = "save_average(at, adaptive_window(place), count_of(adaptive_window(place)))";
    // No window is larger than these.
    let windows = [0, 1].map(|axis| {
        let kernel = planes.from[axis].div_ceil(planes.to[axis].max(1)) as i128 + 1;
        Window { kernel, ..Window::IDENTITY }
    });
    pool(r, cx, (planes, windows), 2, None, statement)
}

/// The mean of each plane, which many invocations share.
fn whole_average(r: &mut Recorder, cx: &KernelContext, planes: &Planes) -> Result<()> {
    let input = cx.tensor(0)?;
    let result = r.output(cx, 2, input.dtype(), &planes.result_sizes())?;
    let (dims, input) = (DimSet::new(&[-2, -1], input.rank())?, r.input(input, input.dtype())?);
    let means = sum_divided(r, cx, &input, dims, (planes.from[0] * planes.from[1]) as f64)?;
    deliver(r, &result, &means)
}

fn largest(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let windowed = Planes::windowed(cx, cx.tensor(0)?, 1, cx.ints(4)?, cx.bool(5)?)?;
    let indices = r.output(cx, 7, DType::I64, &windowed.0.result_sizes())?;
    pool(r, cx, windowed, 6, Some(&indices), "save_largest(at, window(place))")
}
