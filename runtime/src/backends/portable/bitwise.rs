//! Operators on the bits of two integers.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::bitwise_and.Tensor_out", |cx| of_tensors(cx, |a, b| a & b)),
    ("aten::bitwise_and.Scalar_out", |cx| with_scalar(cx, |a, b| a & b)),
    ("aten::bitwise_or.Tensor_out", |cx| of_tensors(cx, |a, b| a | b)),
    ("aten::bitwise_or.Scalar_out", |cx| with_scalar(cx, |a, b| a | b)),
    ("aten::bitwise_xor.Tensor_out", |cx| of_tensors(cx, |a, b| a ^ b)),
    ("aten::bitwise_xor.Scalar_out", |cx| with_scalar(cx, |a, b| a ^ b)),
    ("aten::bitwise_left_shift.Tensor_out", |cx| of_tensors(cx, shift_left)),
    ("aten::bitwise_left_shift.Tensor_Scalar_out", |cx| with_scalar(cx, shift_left)),
    ("aten::bitwise_right_shift.Tensor_out", |cx| of_tensors(cx, shift_right)),
    ("aten::bitwise_right_shift.Tensor_Scalar_out", |cx| with_scalar(cx, shift_right)),
];

fn of_tensors(cx: &KernelContext, op: fn(i64, i64) -> i64) -> Result<()> {
    bitwise(cx, Pair::tensors(cx, 2)?, op)
}

fn with_scalar(cx: &KernelContext, op: fn(i64, i64) -> i64) -> Result<()> {
    bitwise(cx, Pair::tensor_scalar(cx, 2)?, op)
}

fn bitwise<'a>(cx: &KernelContext<'a>, pair: Pair<'a>, op: fn(i64, i64) -> i64) -> Result<()> {
    match pair.dtype {
        dtype if is_integral(dtype) => pair.apply(cx, op),
        DType::U64 => Err(unsupported(DType::U64)),
        dtype => Err(error!(InvalidArgument, "expected bools or integers, got {dtype}")),
    }
}

/// A negative or oversized count shifts every bit out, here and in [`shift_right`].
fn shift_left(value: i64, count: i64) -> i64 {
    if (0..64).contains(&count) { value << count } else { 0 }
}

fn shift_right(value: i64, count: i64) -> i64 {
    value >> if (0..64).contains(&count) { count } else { 63 }
}
