//! Softmax and its logarithm.

use super::keys::ONE_TO_ONE;
use super::machine::BLOCK;
use super::machine::Machine;
use super::{Call, Family, functions, lanes};
use crate::backends::common::{DimSet, Output, load_lanes, to_dim};
use crate::{DType, KernelContext, Result};

pub const KERNELS: Family = &[
    ("aten::_softmax.out", ONE_TO_ONE, |m, cx| softmax(m, cx, false)),
    ("aten::_log_softmax.out", ONE_TO_ONE, |m, cx| softmax(m, cx, true)),
];

/// The work for one element, in copies of an element.
const COST: usize = 12;

fn softmax(machine: &Machine, cx: &KernelContext, logarithmic: bool) -> Result<Call> {
    let (input, half_to_float) = (cx.tensor(0)?, cx.bool(2)?);
    let along = DimSet::only(to_dim(cx.int(1)?, input.rank())?);
    if input.is_empty() || half_to_float {
        return Ok(Call::Declined);
    }
    let mut out = Output::in_lanes(cx, 3, DType::F32, input.sizes(), along)?;
    let (elements, len) =
        (load_lanes(cx, input, DType::F32, along)?, along.lane_len(input.sizes()));
    // Short lanes are taken several at a time, so that the exponentials run over whole vectors.
    let group = (BLOCK / len).max(1) * len;
    machine.split(out.elements(), len, COST, |position, part| {
        for (values, results) in elements[position..].chunks(group).zip(part.chunks_mut(group)) {
            machine.vectorised(
                #[inline(always)]
                || write_lanes(values, results, len, logarithmic),
            );
        }
    });
    out.finish(cx).map(|()| Call::Done)
}

#[inline(always)]
fn write_lanes(values: &[f32], results: &mut [f32], len: usize, logarithmic: bool) {
    for (lane, results) in values.chunks_exact(len).zip(results.chunks_exact_mut(len)) {
        write_below_peak(lane, results, 0.0);
    }
    for result in &mut *results {
        *result = functions::exp(*result);
    }
    for (lane, results) in values.chunks_exact(len).zip(results.chunks_exact_mut(len)) {
        let sum = lanes::fold(results, 0.0, |x| x, |a, b| a + b);
        if logarithmic {
            write_below_peak(lane, results, libm::logf(sum));
        } else {
            let inverse = sum.recip();
            for result in results {
                *result *= inverse;
            }
        }
    }
}

/// Writes each element less the greatest, less `shift`. The peak may miss a NaN: the sum does not.
#[inline(always)]
fn write_below_peak(lane: &[f32], results: &mut [f32], shift: f32) {
    let peak = lanes::fold(lane, f32::NEG_INFINITY, |x| x, |a, b| if a > b { a } else { b });
    for (result, x) in results.iter_mut().zip(lane) {
        *result = x - peak - shift;
    }
}
