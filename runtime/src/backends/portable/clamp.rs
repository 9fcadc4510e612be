//! Operators that keep elements between two bounds.

use super::unary::map;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::clamp.out", clamp),
    ("aten::clamp.Tensor_out", clamp_to_tensors),
    ("aten::hardtanh.out", hardtanh),
];

fn clamp(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let bounds = [cx.optional(1, KernelContext::scalar)?, cx.optional(2, KernelContext::scalar)?];
    let dtype = clamped_dtype(input, bounds.map(|bound| bound.map(Operand::Scalar)))?;
    clamp_to_scalars(cx, input, dtype, bounds)
}

/// Unlike `clamp` it keeps the dtype, so the bounds of integers are truncated.
fn hardtanh(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    clamp_to_scalars(cx, input, input.dtype(), [Some(cx.scalar(1)?), Some(cx.scalar(2)?)])
}

/// If the bounds cross, the upper one wins.
fn clamp_to_scalars<'a>(
    cx: &KernelContext<'a>,
    input: TensorView<'a>,
    dtype: DType,
    bounds: [Option<Scalar>; 2],
) -> Result<()> {
    let bounds = checked_bounds(dtype, bounds)?;
    with_number!(dtype, T => {
        let [low, high] = bounds.map(T::from_scalar);
        map(cx, input, 3, dtype, |x: T| minimum(maximum(x, low), high))
    })
}

fn clamp_to_tensors(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let bounds = [cx.optional(1, Operand::tensor)?, cx.optional(2, Operand::tensor)?];
    let dtype = clamped_dtype(input, bounds)?;
    let sizes = clamped_sizes(input, bounds)?;
    with_number!(dtype, T => {
        let mut out = Output::<T>::new(cx, 3, dtype, &sizes)?;
        out.elements().copy_from_slice(Operand::Tensor(input).load(cx, dtype, &sizes)?);
        for (bound, limit) in bounds.into_iter().zip([maximum::<T>, minimum::<T>]) {
            let Some(bound) = bound else { continue };
            for (element, &bound) in out.elements().iter_mut().zip(bound.load(cx, dtype, &sizes)?) {
                *element = limit(*element, bound);
            }
        }
        out.finish(cx)
    })
}
