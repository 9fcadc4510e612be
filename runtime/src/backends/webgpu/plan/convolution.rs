//! Convolution in one to three dimensions.

use super::Family;
use super::array::Array;
use super::recorder::{MOST_TERMS, Recorder};
use super::shader::Shader;
use crate::backends::common::*;
use crate::error::ensure;

pub const KERNELS: Family = &[("aten::convolution.out", convolution)];

/// Refuses a window whose positions along a dimension of this size might leave an `i32`.
pub fn check_reach(window: Window, size: usize) -> Result<()> {
    let reach = size as i128 + 2 * window.padding + window.span() + window.stride + window.dilation;
    ensure!(reach < 1 << 30, NotSupported, "a window reaches beyond WGSL's 32-bit integers");
    Ok(())
}

/// Refuses a window with more positions than one invocation may visit.
pub fn check_taps(taps: usize) -> Result<()> {
    ensure!(taps <= MOST_TERMS, NotSupported, "a window has more than {MOST_TERMS} positions");
    Ok(())
}

/// The words of a `Volume`, given which of the first two dimensions is the channels.
fn volume(array: &Array, channels: usize) -> impl Iterator<Item = usize> {
    let (sizes, strides) = (&array.sizes, &array.strides);
    [&sizes[2..], &[strides[channels]], &strides[2..], &[strides[1 - channels]]]
        .concat()
        .into_iter()
}

fn convolution(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let (input, weight) = (cx.tensor(0)?, cx.tensor(1)?);
    let (dtype, geometry) = (input.dtype(), Geometry::new(cx, input, weight, 3)?);
    let Geometry { transposed, groups, windows, image_channels, response_channels, .. } = geometry;
    let bias = match geometry.bias(cx)? {
        Some(bias) => r.input(bias, dtype)?,
        None => r.number(cx, Scalar::Int(0), dtype)?.padded(0, 1),
    };
    let result = r.output(cx, 9, dtype, &geometry.result)?.padded(2, 5);
    if result.is_empty() {
        return Ok(());
    }
    windows.iter().zip(geometry.image).try_for_each(|(&window, size)| check_reach(window, size))?;
    let (input, weight) =
        (r.input(input, dtype)?.padded(2, 5), r.input(weight, dtype)?.padded(2, 5));
    let (filters, channels) = match transposed {
        false => (response_channels, image_channels),
        true => (image_channels, response_channels),
    };
    let (weight_channels, taps) = (usize::from(!transposed), weight.sizes[2..].iter().product());
    check_taps(taps)?;
    let mut call = vec![result.start, input.start, weight.start, bias.start];
    call.extend(volume(&result, 1).chain(volume(&input, 1)));
    call.extend(volume(&weight, weight_channels));
    let mut put = |of: fn(Window) -> i128, last: usize| {
        call.extend(windows.map(|window| of(window) as usize).into_iter().chain([last]));
    };
    put(|window| window.stride, result.len());
    put(|window| window.padding, transposed.into());
    put(|window| window.dilation, groups);
    call.extend([filters, channels, response_channels * weight.strides[0], bias.strides[0]]);
    for first in (0..channels).step_by(MOST_TERMS / taps) {
        let call = [&call[..], &[first, channels.min(first + MOST_TERMS / taps)]].concat();
        r.dispatch(Shader::Convolution, result.kind, result.len(), &call);
    }
    Ok(())
}
