//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::unary::{float_unary, map};
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::elu.out", elu),
    ("aten::gelu.out", gelu),
    ("aten::glu.out", glu),
    ("aten::hardsigmoid.out", |cx| of_floats(cx, hardsigmoid, hardsigmoid)),
    ("aten::hardswish.out", |cx| of_floats(cx, |x| x * hardsigmoid(x), |x| x * hardsigmoid(x))),
    ("aten::leaky_relu.out", leaky_relu),
    ("aten::logit.out", logit),
    ("aten::prelu", prelu),
    ("aten::relu.out", relu),
    ("aten::sigmoid.out", |cx| float_unary(cx, sigmoid, sigmoid)),
    ("aten::silu.out", |cx| of_floats(cx, |x| x * sigmoid(x), |x| x * sigmoid(x))),
];

fn of_floats(cx: &KernelContext, single: fn(f32) -> f32, double: fn(f64) -> f64) -> Result<()> {
    let input = cx.tensor(0)?;
    require!(input.dtype().is_float(), "expected floats, got {}", *input);
    float_unary(cx, single, double)
}

fn hardsigmoid<T: Float>(x: T) -> T {
    let six = T::from_i64(6);
    minimum(maximum(x + T::from_i64(3), T::ZERO), six) / six
}

fn prelu(cx: &KernelContext) -> Result<()> {
    let (input, weight) = (cx.tensor(0)?, cx.tensor(1)?);
    let (dtype, channels) =
        (same_dtype(input, weight)?, input.sizes().get(1).copied().unwrap_or(1));
    let fits = weight.rank() <= 1 && [1, channels].contains(&weight.len());
    require!(fits, "{} has no slope for each channel of {}", *weight, *input);
    with_float!(dtype, T => {
        let out = Output::new(cx, 2, dtype, input.sizes())?;
        if out.is_empty() {
            return Ok(());
        }
        let (slopes, plane) = (load::<T>(cx, weight)?, input.sizes().iter().skip(2).product::<usize>());
        let elements = load::<T>(cx, input)?.iter().enumerate();
        out.write(cx, elements.map(|(at, &x)| if x > 0.0 { x } else { x * slopes[at / plane % slopes.len()] }))
    })
}

fn sigmoid<T: Float>(x: T) -> T {
    T::ONE / (T::ONE + Float::exp(-x))
}

fn relu(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let dtype = input.dtype();
    with_number!(dtype, T => map(cx, input, 1, dtype, |x: T| if x < T::ZERO { T::ZERO } else { x }))
}

fn leaky_relu(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    with_float!(input.dtype(), T => {
        let slope = T::from_scalar(cx.scalar(1)?);
        map(cx, input, 2, input.dtype(), |x: T| if x > 0.0 { x } else { x * slope })
    })
}

fn elu(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    with_float!(input.dtype(), T => {
        let number = |arg| cx.scalar(arg).map(T::from_scalar);
        let (alpha, scale, input_scale) = (number(1)?, number(2)?, number(3)?);
        map(cx, input, 4, input.dtype(), |x: T| {
            if x < 0.0 { Float::exp_m1(x * input_scale) * (alpha * scale) } else { x * scale }
        })
    })
}

fn gelu(cx: &KernelContext) -> Result<()> {
    fn exact<T: Float>(x: T) -> T {
        x * T::HALF * (T::ONE + (x * T::from_f64(FRAC_1_SQRT_2)).erf())
    }
    fn by_tanh<T: Float>(x: T) -> T {
        let cubic = x + T::from_f64(0.044715) * (x * x * x);
        x * T::HALF * (T::ONE + (T::from_f64(FRAC_2_SQRT_PI * FRAC_1_SQRT_2) * cubic).tanh())
    }
    let input = cx.tensor(0)?;
    let dtype = input.dtype();
    match is_approximate(cx)? {
        false => with_float!(dtype, T => map(cx, input, 2, dtype, exact::<T>)),
        true => with_float!(dtype, T => map(cx, input, 2, dtype, by_tanh::<T>)),
    }
}

fn logit(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let dtype = float_or_default(input.dtype());
    let margin = cx.optional(1, KernelContext::double)?.filter(|&eps| eps >= 0.0);
    with_float!(dtype, T => {
        let low = T::from_f64(margin.unwrap_or(f64::NEG_INFINITY)).rounded_to(dtype);
        let high = (1.0 - low).rounded_to(dtype);
        map(cx, input, 2, dtype, |x: T| {
            // Not a clamp: the lower bound wins if they cross.
            let x = if x < low { low } else { minimum(x, high) };
            Float::ln(x / (1.0 - x))
        })
    })
}

fn glu(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let dim = existing_dim(cx.int(1)?, input.rank())?;
    let size = input.sizes()[dim];
    require!(size.is_multiple_of(2), "dimension {dim} of {} cannot be halved", *input);
    let [values, gates] = [0, size / 2].map(|first| {
        let mut half = Source::of(input);
        half.selection.narrow(dim, first, size / 2);
        half
    });
    with_float!(input.dtype(), T => {
        let out = Output::new(cx, 2, input.dtype(), &values.selection.sizes())?;
        let pairs = values.load::<T>(cx)?.iter().zip(gates.load::<T>(cx)?);
        out.write(cx, pairs.map(|(&value, &gate)| value * sigmoid(gate)))
    })
}
