//! Operators that make each element from the same element of their operands, which broadcast.

use super::keys::Slot::{self, Broadcast, Full, Returned};
use super::keys::{BROADCAST, FULL, ONE_TO_ONE};
use super::machine::{BLOCK, Machine};
use super::strided::Strided;
use super::{Call, Family, functions};
use crate::backends::common::{
    Arithmetic, Selection, alpha, broadcast, check_fits, maximum, minimum,
};
use crate::{Bool, DType, Element, KernelContext, Result, TensorMeta, TensorView};

const FLAGS: Slot = Full(DType::Bool);
const TWO_TO_ONE: &[Slot] = &[BROADCAST, BROADCAST, FULL, Returned];
const TEST: &[Slot] = &[FULL, FLAGS, Returned];

/// The work for one element, in copies of an element.
pub const CHEAP: usize = 1;
const DEAR: usize = 8;

pub const KERNELS: Family = &[
    ("aten::abs.out", ONE_TO_ONE, |m, cx| map(m, cx, 1, CHEAP, f32::abs)),
    ("aten::neg.out", ONE_TO_ONE, |m, cx| map(m, cx, 1, CHEAP, |x: f32| -x)),
    ("aten::sqrt.out", ONE_TO_ONE, |m, cx| map(m, cx, 1, CHEAP, f32::sqrt)),
    ("aten::rsqrt.out", ONE_TO_ONE, |m, cx| map(m, cx, 1, CHEAP, |x: f32| x.sqrt().recip())),
    ("aten::exp.out", ONE_TO_ONE, |m, cx| map(m, cx, 1, DEAR, functions::exp)),
    ("aten::erf.out", ONE_TO_ONE, |m, cx| map(m, cx, 1, DEAR, functions::erf)),
    ("aten::tanh.out", ONE_TO_ONE, |m, cx| map(m, cx, 1, DEAR, functions::tanh)),
    ("aten::sigmoid.out", ONE_TO_ONE, |m, cx| map(m, cx, 1, DEAR, functions::sigmoid)),
    ("aten::gelu.out", ONE_TO_ONE, |m, cx| match cx.string(1)? {
        "none" => map(m, cx, 2, DEAR, functions::gelu),
        "tanh" => map(m, cx, 2, DEAR, functions::gelu_by_tanh),
        _ => Ok(Call::Declined),
    }),
    ("aten::relu.out", ONE_TO_ONE, |m, cx| {
        map(m, cx, 1, CHEAP, |x: f32| if x < 0.0 { 0.0 } else { x })
    }),
    ("aten::leaky_relu.out", ONE_TO_ONE, |m, cx| {
        with_scalar(m, cx, 2, |x, slope| if x > 0.0 { x } else { x * slope })
    }),
    ("aten::hardtanh.out", ONE_TO_ONE, clamp),
    ("aten::clamp.out", ONE_TO_ONE, clamp),
    ("aten::add.out", TWO_TO_ONE, |m, cx| {
        let alpha: f32 = alpha(cx, DType::F32, 1)?;
        combine(m, cx, 3, move |a, b| a + alpha * b)
    }),
    ("aten::sub.out", TWO_TO_ONE, |m, cx| {
        let alpha: f32 = alpha(cx, DType::F32, -1)?;
        combine(m, cx, 3, move |a, b| a - alpha * b)
    }),
    ("aten::mul.out", TWO_TO_ONE, |m, cx| combine(m, cx, 2, |a, b| a * b)),
    ("aten::div.out", TWO_TO_ONE, |m, cx| combine(m, cx, 2, |a, b| a / b)),
    ("aten::maximum.out", TWO_TO_ONE, |m, cx| combine(m, cx, 2, maximum)),
    ("aten::minimum.out", TWO_TO_ONE, |m, cx| combine(m, cx, 2, minimum)),
    ("aten::add.Scalar_out", ONE_TO_ONE, |m, cx| {
        let alpha: f32 = alpha(cx, DType::F32, 1)?;
        with_scalar(m, cx, 3, |a, b| a + alpha * b)
    }),
    ("aten::mul.Scalar_out", ONE_TO_ONE, |m, cx| with_scalar(m, cx, 2, |a, b| a * b)),
    ("aten::div.Scalar_out", ONE_TO_ONE, |m, cx| with_scalar(m, cx, 2, |a, b| a / b)),
    ("aten::eq.Scalar_out", TEST, |m, cx| with_scalar(m, cx, 2, |a, b| Bool::from(a == b))),
    ("aten::ne.Scalar_out", TEST, |m, cx| with_scalar(m, cx, 2, |a, b| Bool::from(a != b))),
    ("aten::lt.Scalar_out", TEST, |m, cx| with_scalar(m, cx, 2, |a, b| Bool::from(a < b))),
    ("aten::le.Scalar_out", TEST, |m, cx| with_scalar(m, cx, 2, |a, b| Bool::from(a <= b))),
    ("aten::gt.Scalar_out", TEST, |m, cx| with_scalar(m, cx, 2, |a, b| Bool::from(a > b))),
    ("aten::ge.Scalar_out", TEST, |m, cx| with_scalar(m, cx, 2, |a, b| Bool::from(a >= b))),
    ("aten::logical_not.out", &[FLAGS, FLAGS, Returned], |m, cx| {
        map(m, cx, 1, CHEAP, |flag: Bool| Bool::from(flag.0 == 0))
    }),
    (
        "aten::where.self_out",
        &[Broadcast(DType::Bool), BROADCAST, BROADCAST, FULL, Returned],
        choose,
    ),
];

fn operand<'a, T: Element>(tensor: TensorView<'a>, out: &TensorMeta) -> Result<Strided<'a, T>> {
    Strided::new(tensor, Selection::of(&tensor), out)
}

/// Cuts a thread's part of the results into blocks, each with its position.
fn blocks<T>(position: usize, part: &mut [T]) -> impl Iterator<Item = (usize, &mut [T])> {
    (position..).step_by(BLOCK).zip(part.chunks_mut(BLOCK))
}

pub fn map<T: Element + Sync, U: Element + Send>(
    machine: &Machine,
    cx: &KernelContext,
    out: usize,
    cost: usize,
    op: impl Fn(T) -> U + Sync + Copy,
) -> Result<Call> {
    let (input, mut out) = (cx.tensor(0)?, cx.output(out)?);
    out.resize(input.sizes())?;
    let input = operand::<T>(input, &out)?;
    machine.split(out.data_mut()?, 1, cost, |position, part| {
        let mut buffer = [T::zeroed(); BLOCK];
        for (position, results) in blocks(position, part) {
            let values = input.view(position, &mut buffer[..results.len()]);
            machine.vectorised(
                #[inline(always)]
                move || {
                    for (result, &x) in results.iter_mut().zip(values) {
                        *result = op(x);
                    }
                },
            );
        }
    });
    Ok(Call::Done)
}

fn with_scalar<U: Element + Send>(
    machine: &Machine,
    cx: &KernelContext,
    out: usize,
    op: impl Fn(f32, f32) -> U + Sync + Copy,
) -> Result<Call> {
    let scalar = f32::from_scalar(cx.scalar(1)?);
    map(machine, cx, out, CHEAP, move |x| op(x, scalar))
}

/// If the bounds cross, the upper one wins.
fn clamp(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let bound = |cx: &KernelContext, arg| {
        let bound = cx.scalar(arg)?;
        check_fits(bound, DType::F32).map(|()| f32::from_scalar(bound))
    };
    let (low, high) = match (cx.optional(1, bound)?, cx.optional(2, bound)?) {
        (None, None) => return Ok(Call::Declined),
        (low, high) => (low.unwrap_or(f32::NEG_INFINITY), high.unwrap_or(f32::INFINITY)),
    };
    map(machine, cx, 3, CHEAP, move |x: f32| minimum(maximum(x, low), high))
}

fn combine(
    machine: &Machine,
    cx: &KernelContext,
    out: usize,
    op: impl Fn(f32, f32) -> f32 + Sync + Copy,
) -> Result<Call> {
    let (left, right, mut out) = (cx.tensor(0)?, cx.tensor(1)?, cx.output(out)?);
    out.resize(&broadcast(left.sizes(), right.sizes())?)?;
    let (left, right) = (operand(left, &out)?, operand(right, &out)?);
    machine.split(out.data_mut()?, 1, CHEAP, |position, part| {
        let [mut left_buffer, mut right_buffer] = [[0.0; BLOCK]; 2];
        for (position, results) in blocks(position, part) {
            let left = left.view(position, &mut left_buffer[..results.len()]);
            let right = right.view(position, &mut right_buffer[..results.len()]);
            machine.vectorised(
                #[inline(always)]
                move || {
                    for ((result, &a), &b) in results.iter_mut().zip(left).zip(right) {
                        *result = op(a, b);
                    }
                },
            );
        }
    });
    Ok(Call::Done)
}

fn choose(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let (flags, if_set, if_clear) = (cx.tensor(0)?, cx.tensor(1)?, cx.tensor(2)?);
    let mut out = cx.output(3)?;
    out.resize(&broadcast(flags.sizes(), &broadcast(if_set.sizes(), if_clear.sizes())?)?)?;
    let (flags, if_set, if_clear) =
        (operand(flags, &out)?, operand(if_set, &out)?, operand(if_clear, &out)?);
    machine.split(out.data_mut::<f32>()?, 1, CHEAP, |position, part| {
        let (mut flag_buffer, [mut set_buffer, mut clear_buffer]) =
            ([Bool(0); BLOCK], [[0.0; BLOCK]; 2]);
        for (position, results) in blocks(position, part) {
            let flags = flags.view(position, &mut flag_buffer[..results.len()]);
            let if_set = if_set.view(position, &mut set_buffer[..results.len()]);
            let if_clear = if_clear.view(position, &mut clear_buffer[..results.len()]);
            machine.vectorised(
                #[inline(always)]
                move || {
                    let choices = flags.iter().zip(if_set.iter().zip(if_clear));
                    for (result, (&flag, (&a, &b))) in results.iter_mut().zip(choices) {
                        *result = if flag.0 != 0 { a } else { b };
                    }
                },
            );
        }
    });
    Ok(Call::Done)
}
