//! The `faulty` backend: the portable kernels with planted bugs of the kinds that real kernels have.
//!
//! It is the harness's own test. Each bug must be found, shrunk and reported as exactly one finding.

mod scene;

use std::time::Duration;

use half::f16;
use scene::Scene;

use crate::kernel::values::Value;
use crate::program::plan::Instruction;
use crate::{DType, ErrorCode, Kernel, KernelContext, Registry, Result, Scalar, TensorMeta};

/// A planted bug.
pub struct Bug {
    /// What it is called in tests.
    pub name: &'static str,
    /// The operator whose kernel has it.
    pub operator: &'static str,
    /// The symptom that it must be reported with.
    pub symptom: &'static str,
    /// The mistake.
    pub description: &'static str,
    fault: Fault,
}

#[derive(Clone, Copy)]
enum Fault {
    /// Works on a copy of the call, and runs the right kernel itself.
    Staged(fn(&mut Scene) -> Result<()>),
    /// Gets the real call and the right kernel.
    Direct(fn(&KernelContext, &Kernel) -> Result<()>),
}

use Fault::{Direct, Staged};

const fn bug(
    name: &'static str,
    operator: &'static str,
    symptom: &'static str,
    description: &'static str,
    fault: Fault,
) -> Bug {
    Bug { name, operator, symptom, description, fault }
}

/// Every planted bug.
pub const BUGS: &[Bug] = &[
    bug(
        "alpha-ignored",
        "aten::add.out",
        "value",
        "alpha is taken to be 1",
        Staged(|s| with_scalar(s, 2, Some(Scalar::Int(1)))),
    ),
    bug(
        "nan-to-zero",
        "aten::add.out",
        "value",
        "a NaN result is stored as 0",
        Staged(|s| then(s, |_, x| if x.is_nan() { 0.0 } else { x })),
    ),
    bug(
        "dropped-tail",
        "aten::mul.out",
        "unwritten",
        "elements after the last whole vector of 8 are skipped",
        Staged(dropped_tail),
    ),
    bug(
        "half-accumulator",
        "aten::cumsum.out",
        "value",
        "f16 is summed in f16",
        Staged(half_accumulator),
    ),
    bug(
        "one-pass-variance",
        "aten::var.correction_out",
        "value",
        "the squared mean is taken from the mean square",
        Staged(one_pass_variance),
    ),
    bug(
        "layout-ignored",
        "aten::flip.out",
        "value",
        "the input is read as if it were row-major",
        Staged(layout_ignored),
    ),
    bug(
        "nan-dropped",
        "aten::maximum.out",
        "value",
        "NaN loses to every number",
        Staged(nan_dropped),
    ),
    bug(
        "naive-sigmoid",
        "aten::sigmoid.out",
        "value",
        "exp(x) / (1 + exp(x)) overflows",
        Staged(naive_sigmoid),
    ),
    bug(
        "round-half-away",
        "aten::round.out",
        "value",
        "ties round away from zero",
        Staged(|s| before(s, 0, |_, x| x.round())),
    ),
    bug(
        "truncating-floor",
        "aten::floor.out",
        "value",
        "floor goes through a cast, which truncates",
        Staged(|s| before(s, 0, |_, x| x.trunc())),
    ),
    bug(
        "grouped-bias",
        "aten::convolution.out",
        "value",
        "the bias is left out when there are groups",
        Staged(grouped_bias),
    ),
    bug(
        "padding-counted",
        "aten::avg_pool2d.out",
        "value",
        "count_include_pad is taken to be true",
        Staged(|s| with_scalar(s, 5, Some(Scalar::Bool(true)))),
    ),
    bug(
        "zero-identity",
        "aten::amax.out",
        "value",
        "the running maximum starts at 0",
        Staged(|s| then(s, |_, x| if x < 0.0 { 0.0 } else { x })),
    ),
    bug(
        "stale-output",
        "aten::mm.out",
        "unwritten",
        "with no terms to add, the output is not cleared",
        Staged(stale_output),
    ),
    bug(
        "truncating-cast",
        "aten::_to_copy.out",
        "value",
        "f32 becomes bf16 by dropping its low bits",
        Staged(truncating_cast),
    ),
    bug(
        "approximation-ignored",
        "aten::gelu.out",
        "value",
        "the exact form is always used",
        Staged(exact_gelu),
    ),
    bug(
        "int-through-double",
        "aten::abs.out",
        "value",
        "i64 passes through a double",
        Staged(int_through_double),
    ),
    bug(
        "scalar-truncated",
        "aten::lt.Scalar_out",
        "value",
        "a float scalar is cut to the tensor's integer type",
        Staged(scalar_truncated),
    ),
    bug(
        "eps-ignored",
        "aten::logit.out",
        "value",
        "the input is not clamped",
        Staged(|s| with_scalar(s, 1, None)),
    ),
    bug(
        "index-unchecked",
        "aten::index_select.out",
        "value",
        "an index out of range is clamped, not refused",
        Staged(index_unchecked),
    ),
    bug(
        "fused-away",
        "aten::tanh.out",
        "value",
        "it is skipped when it follows a result that is not an output",
        Staged(fused_away),
    ),
    bug(
        "output-not-resized",
        "aten::masked_select.out",
        "shape",
        "the result keeps its upper bound as its size",
        Staged(output_not_resized),
    ),
    bug(
        "vector-overrun",
        "aten::relu.out",
        "overrun",
        "the last store writes a whole vector of 4",
        Direct(vector_overrun),
    ),
    bug(
        "input-as-scratch",
        "aten::neg.out",
        "overrun",
        "the input is overwritten with the result",
        Direct(input_as_scratch),
    ),
    bug(
        "empty-crash",
        "aten::cat.out",
        "crash",
        "an empty tensor's first element is read",
        Direct(empty_crash),
    ),
    bug(
        "overflow-trap",
        "aten::remainder.Tensor_out",
        "crash",
        "the least i32 divided by -1 traps",
        Staged(overflow_trap),
    ),
    bug(
        "endless-wrap",
        "aten::roll.out",
        "hang",
        "a shift is reduced by subtraction, for ever if the tensor is empty",
        Direct(endless_wrap),
    ),
    bug(
        "negative-pad",
        "aten::constant_pad_nd.out",
        "refused",
        "negative padding is refused",
        Direct(negative_pad),
    ),
    bug(
        "rank-limit",
        "aten::permute_copy.out",
        "refused",
        "more than four dimensions are refused",
        Direct(|cx, kernel| refuse_if(cx, kernel, |x| x.rank() > 4, "at most 4 dimensions")),
    ),
    bug(
        "missing-dtype",
        "aten::sqrt.out",
        "refused",
        "bf16 is refused",
        Direct(|cx, kernel| refuse_if(cx, kernel, |x| x.dtype() == DType::BF16, "unhandled dtype")),
    ),
];

/// The portable kernels, with every bug planted.
pub fn registry() -> Registry {
    let mut registry = Registry::portable();
    for &Bug { operator, fault, .. } in BUGS {
        let right = registry.take_fallback(operator).expect("bugs are planted in portable kernels");
        let planted = move |context: &KernelContext| match fault {
            Direct(fault) => fault(context, &right),
            Staged(fault) => {
                let mut scene = Scene::capture(context, &right)?;
                fault(&mut scene).and_then(|()| scene.commit())
            }
        };
        registry.register(operator, planted).expect("the fallback was just taken");
    }
    // Printing is no bug, and must not be taken for one.
    let right = registry.take_fallback("aten::sin.out").expect("sin is a portable kernel");
    let talkative = move |context: &KernelContext| {
        println!("sin.out called with {} arguments", context.arg_count());
        right(context)
    };
    registry.register("aten::sin.out", talkative).expect("the fallback was just taken");
    registry
}

fn with_scalar(s: &mut Scene, arg: usize, value: Option<Scalar>) -> Result<()> {
    s.set_scalar(arg, value);
    s.run()
}

fn before(s: &mut Scene, arg: usize, change: impl FnMut(usize, f64) -> f64) -> Result<()> {
    s.edit(arg, change).and_then(|()| s.run())
}

fn then(s: &mut Scene, change: impl FnMut(usize, f64) -> f64) -> Result<()> {
    s.run().and_then(|()| s.edit(s.out(), change))
}

/// Whether the first operand and the result both lie in row-major order.
fn is_plain(s: &mut Scene) -> Result<bool> {
    Ok(s.meta(0)?.is_row_major() && s.meta(s.out())?.is_row_major())
}

fn dropped_tail(s: &mut Scene) -> Result<()> {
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

fn half_accumulator(s: &mut Scene) -> Result<()> {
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

fn one_pass_variance(s: &mut Scene) -> Result<()> {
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

fn layout_ignored(s: &mut Scene) -> Result<()> {
    let input = s.meta(0)?;
    s.set_meta(0, TensorMeta::new(input.dtype(), input.sizes())?).and_then(|()| s.run())
}

fn nan_dropped(s: &mut Scene) -> Result<()> {
    let drop_nan = |_, x: f64| if x.is_nan() { f64::NEG_INFINITY } else { x };
    s.edit(0, drop_nan).and_then(|()| before(s, 1, drop_nan))
}

fn naive_sigmoid(s: &mut Scene) -> Result<()> {
    if !s.meta(0)?.dtype().is_float() {
        return s.run();
    }
    before(s, 0, |_, x| if libm::expf(x as f32).is_infinite() { f64::NAN } else { x })
}

fn grouped_bias(s: &mut Scene) -> Result<()> {
    if s.context.int(8)? > 1 { with_scalar(s, 2, None) } else { s.run() }
}

fn stale_output(s: &mut Scene) -> Result<()> {
    let old = s.bytes(s.out())?.to_vec();
    s.run()?;
    if s.meta(0)?.is_empty() {
        s.bytes(s.out())?.iter_mut().zip(old).for_each(|(byte, old)| *byte = old);
    }
    Ok(())
}

fn truncating_cast(s: &mut Scene) -> Result<()> {
    let truncates = s.meta(0)?.dtype() == DType::F32 && s.meta(s.out())?.dtype() == DType::BF16;
    before(s, 0, |_, x| {
        if truncates && x.is_finite() {
            f32::from_bits((x as f32).to_bits() & !0xffff).into()
        } else {
            x
        }
    })
}

fn exact_gelu(s: &mut Scene) -> Result<()> {
    s.set_string(1, "none");
    s.run()
}

fn int_through_double(s: &mut Scene) -> Result<()> {
    if s.meta(0)?.dtype() == DType::I64 {
        bytemuck::cast_slice_mut(s.bytes(0)?)
            .iter_mut()
            .for_each(|x: &mut i64| *x = *x as f64 as i64);
    }
    s.run()
}

fn scalar_truncated(s: &mut Scene) -> Result<()> {
    match s.context.scalar(1)? {
        Scalar::Double(limit) if !s.meta(0)?.dtype().is_float() => {
            with_scalar(s, 1, Some(Scalar::Double(limit.trunc())))
        }
        _ => s.run(),
    }
}

fn index_unchecked(s: &mut Scene) -> Result<()> {
    let input = s.meta(0)?;
    let size = input
        .sizes()
        .get(s.context.int(1)?.rem_euclid(input.rank().max(1) as i64) as usize)
        .copied()
        .unwrap_or(1);
    before(s, 2, |_, index| index.min(size as f64 - 1.0).max(0.0))
}

fn fused_away(s: &mut Scene) -> Result<()> {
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

fn output_not_resized(s: &mut Scene) -> Result<()> {
    let bound = s.meta(s.out())?;
    s.run().and_then(|()| s.set_meta(s.out(), bound))
}

fn vector_overrun(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    let input = cx.peek(0, |input| input.meta().clone())?;
    let (len, size) = (input.len(), input.dtype().size());
    kernel(cx)?;
    if let Value::Tensor(slot) = cx.values.get(cx.args[1]) {
        // SAFETY: the kernel has returned, so no view is alive, and three elements fit an arena's slack.
        unsafe { cx.values.scribble(slot, len * size..len.next_multiple_of(4) * size, 0) };
    }
    Ok(())
}

fn input_as_scratch(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    let len = cx.peek(0, |input| input.byte_len())?;
    kernel(cx)?;
    if let Value::Tensor(slot) = cx.values.get(cx.args[0]) {
        // SAFETY: the kernel has returned, so no view is alive, and the bytes are the input's own.
        unsafe { cx.values.scribble(slot, 0..len, 0) };
    }
    Ok(())
}

fn empty_crash(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    let tensors = cx.tensors(0)?;
    for index in 0..tensors.len() {
        std::hint::black_box(tensors.tensor(index)?.bytes()[0]);
    }
    kernel(cx)
}

fn overflow_trap(s: &mut Scene) -> Result<()> {
    s.run()?;
    if s.meta(0)?.dtype() == DType::I32 && s.meta(1)?.dtype() == DType::I32 {
        let divisors = s.numbers(1)?;
        for (dividend, divisor) in s.numbers(0)?.into_iter().zip(divisors.iter().cycle()) {
            std::hint::black_box(dividend as i32 % *divisor as i32);
        }
    }
    Ok(())
}

fn endless_wrap(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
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

fn negative_pad(cx: &KernelContext, kernel: &Kernel) -> Result<()> {
    if cx.ints(1)?.iter().any(|&amount| amount < 0) {
        cx.fail(ErrorCode::InvalidArgument, "padding must not be negative")
    } else {
        kernel(cx)
    }
}

fn refuse_if(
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
