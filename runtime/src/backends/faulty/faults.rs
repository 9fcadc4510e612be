//! The mistakes behind the planted bugs.

use std::time::Duration;

use half::f16;

use super::scene::Scene;
use crate::kernel::values::Value;
use crate::program::plan::Instruction;
use crate::{DType, ErrorCode, Kernel, KernelContext, Result, Scalar, TensorMeta};

pub fn with_scalar(s: &mut Scene, arg: usize, value: Option<Scalar>) -> Result<()> {
    s.set_scalar(arg, value);
    s.run()
}

pub fn before(s: &mut Scene, arg: usize, change: impl FnMut(usize, f64) -> f64) -> Result<()> {
    s.edit(arg, change).and_then(|()| s.run())
}

pub fn then(s: &mut Scene, change: impl FnMut(usize, f64) -> f64) -> Result<()> {
    s.run().and_then(|()| s.edit(s.out(), change))
}

/// Whether the first operand and the result both lie in row-major order.
fn is_plain(s: &mut Scene) -> Result<bool> {
    Ok(s.meta(0)?.is_row_major() && s.meta(s.out())?.is_row_major())
}

pub fn dropped_tail(s: &mut Scene) -> Result<()> {
    let old = s.bytes(s.out())?.to_vec();
    s.run()?;
    let result = s.meta(s.out())?;
    let tail = if result.len() < 8 {
        0..0
    } else {
        result.len() / 8 * 8 * result.dtype().size()..result.byte_len().min(old.len())
    };
    s.bytes(s.out())?
        .iter_mut()
        .zip(old)
        .take(tail.end)
        .skip(tail.start)
        .for_each(|(byte, old)| *byte = old);
    Ok(())
}

pub fn half_accumulator(s: &mut Scene) -> Result<()> {
    s.run()?;
    let (input, terms) = (s.meta(0)?, s.numbers(0)?);
    if input.dtype() != DType::F16
        || s.meta(s.out())?.dtype() != DType::F16
        || input.rank() == 0
        || !is_plain(s)?
    {
        return Ok(());
    }
    let dim = s.context.int(1)?.rem_euclid(input.rank() as i64) as usize;
    let (stride, mut totals) = (input.stride(dim), Vec::<f64>::new());
    s.edit(s.out(), |at, _| {
        let earlier = if (at / stride).is_multiple_of(input.sizes()[dim]) {
            0.0
        } else {
            totals[at - stride]
        };
        totals.push(f16::from_f64(earlier + terms[at]).to_f64());
        totals[at]
    })
}

pub fn one_pass_variance(s: &mut Scene) -> Result<()> {
    s.run()?;
    let values: Vec<f32> = s.numbers(0)?.into_iter().map(|x| x as f32).collect();
    if s.meta(0)?.dtype() != DType::F32 || s.meta(s.out())?.len() != 1 || values.len() < 2 {
        return Ok(());
    }
    let (count, correction) =
        (values.len() as f32, s.context.optional(2, KernelContext::double)?.unwrap_or(1.0) as f32);
    let (sum, squares) = (values.iter().sum::<f32>(), values.iter().map(|x| x * x).sum::<f32>());
    s.edit(s.out(), |_, right| {
        if right.is_finite() && squares.is_normal() {
            ((squares - sum * sum / count) / (count - correction)).into()
        } else {
            right
        }
    })
}

pub fn layout_ignored(s: &mut Scene) -> Result<()> {
    let input = s.meta(0)?;
    s.set_meta(0, TensorMeta::new(input.dtype(), input.sizes())?).and_then(|()| s.run())
}

pub fn nan_dropped(s: &mut Scene) -> Result<()> {
    let drop_nan = |_, x: f64| if x.is_nan() { f64::NEG_INFINITY } else { x };
    s.edit(0, drop_nan).and_then(|()| before(s, 1, drop_nan))
}

pub fn naive_sigmoid(s: &mut Scene) -> Result<()> {
    if !s.meta(0)?.dtype().is_float() {
        return s.run();
    }
    before(s, 0, |_, x| if libm::expf(x as f32).is_infinite() { f64::NAN } else { x })
}

pub fn grouped_bias(s: &mut Scene) -> Result<()> {
    if s.context.int(8)? > 1 { with_scalar(s, 2, None) } else { s.run() }
}

pub fn stale_output(s: &mut Scene) -> Result<()> {
    let old = s.bytes(s.out())?.to_vec();
    s.run()?;
    if s.meta(0)?.is_empty() {
        s.bytes(s.out())?.iter_mut().zip(old).for_each(|(byte, old)| *byte = old);
    }
    Ok(())
}

pub fn truncating_cast(s: &mut Scene) -> Result<()> {
    let truncates = s.meta(0)?.dtype() == DType::F32 && s.meta(s.out())?.dtype() == DType::BF16;
    before(s, 0, |_, x| {
        if truncates && x.is_finite() {
            f32::from_bits((x as f32).to_bits() & !0xffff).into()
        } else {
            x
        }
    })
}

pub fn exact_gelu(s: &mut Scene) -> Result<()> {
    s.set_string(1, "none");
    s.run()
}

pub fn int_through_double(s: &mut Scene) -> Result<()> {
    if s.meta(0)?.dtype() == DType::I64 {
        bytemuck::cast_slice_mut(s.bytes(0)?)
            .iter_mut()
            .for_each(|x: &mut i64| *x = *x as f64 as i64);
    }
    s.run()
}

pub fn scalar_truncated(s: &mut Scene) -> Result<()> {
    match s.context.scalar(1)? {
        Scalar::Double(limit) if !s.meta(0)?.dtype().is_float() => {
            with_scalar(s, 1, Some(Scalar::Double(limit.trunc())))
        }
        _ => s.run(),
    }
}

pub fn index_unchecked(s: &mut Scene) -> Result<()> {
    let input = s.meta(0)?;
    let size = input
        .sizes()
        .get(s.context.int(1)?.rem_euclid(input.rank().max(1) as i64) as usize)
        .copied()
        .unwrap_or(1);
    before(s, 2, |_, index| index.min(size as f64 - 1.0).max(0.0))
}

pub fn fused_away(s: &mut Scene) -> Result<()> {
    s.run()?;
    let (plan, input) = (s.context.plan, s.context.args[0]);
    let is_result = plan.instructions.iter().any(
        |step| matches!(step, Instruction::Kernel { args, .. } if args.last() == Some(&input)),
    );
    if !is_result || plan.outputs.contains(&input) || !is_plain(s)? {
        return Ok(());
    }
    let unchanged = s.numbers(0)?;
    s.edit(s.out(), |at, _| unchanged[at])
}

pub fn output_not_resized(s: &mut Scene) -> Result<()> {
    let bound = s.meta(s.out())?;
    s.run().and_then(|()| s.set_meta(s.out(), bound))
}

pub fn vector_overrun(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    let input = cx.peek(0, |input| input.meta().clone())?;
    let (len, size) = (input.len(), input.dtype().size());
    kernel(cx)?;
    if let Value::Tensor(slot) = cx.values.get(cx.args[1]) {
        // SAFETY: the kernel has returned, so no view is alive, and the call is the method's own.
        unsafe { cx.values.scribble(slot, len * size..len.next_multiple_of(4) * size, 0) };
    }
    Ok(())
}

pub fn input_as_scratch(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    let len = cx.peek(0, |input| input.byte_len())?;
    kernel(cx)?;
    if let Value::Tensor(slot) = cx.values.get(cx.args[0]) {
        // SAFETY: the kernel has returned, so no view is alive, and the call is the method's own.
        unsafe { cx.values.scribble(slot, 0..len, 0) };
    }
    Ok(())
}

pub fn empty_crash(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    let tensors = cx.tensors(0)?;
    for index in 0..tensors.len() {
        std::hint::black_box(tensors.tensor(index)?.bytes()[0]);
    }
    kernel(cx)
}

pub fn overflow_trap(s: &mut Scene) -> Result<()> {
    s.run()?;
    if s.meta(0)?.dtype() == DType::I32 && s.meta(1)?.dtype() == DType::I32 {
        let divisors = s.numbers(1)?;
        for (dividend, divisor) in s.numbers(0)?.into_iter().zip(divisors.iter().cycle()) {
            std::hint::black_box(dividend as i32 % *divisor as i32);
        }
    }
    Ok(())
}

pub fn endless_wrap(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    if cx.peek(0, |input| input.is_empty())? {
        loop {
            // WebAssembly cannot sleep.
            if !cfg!(target_family = "wasm") {
                std::thread::sleep(Duration::from_secs(1));
            }
        }
    }
    kernel(cx)
}

pub fn negative_pad(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    if cx.ints(1)?.iter().any(|&amount| amount < 0) {
        cx.fail(ErrorCode::InvalidArgument, "padding must not be negative")
    } else {
        kernel(cx)
    }
}

pub fn refuse_if(
    cx: &KernelContext,
    kernel: &Kernel,
    refuses: fn(&TensorMeta) -> bool,
    why: &str,
) -> Result<()> {
    if cx.peek(0, |input| refuses(&input))? {
        cx.fail(ErrorCode::InvalidArgument, why)
    } else {
        kernel(cx)
    }
}
