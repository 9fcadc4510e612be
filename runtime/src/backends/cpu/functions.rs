//! Elementary functions without branches or tables, so that loops over them vectorise.
//!
//! They use no fused multiply-add, and so give the same bits with any instruction set.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

/// Adding this rounds a small number to a whole one, which is left in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// The logarithm of 2 in two parts. The first has 9 bits, so its multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];

/// The Taylor series of `(exp(r) - 1 - r) / r^2`.
const EXP_SERIES: [f32; 6] = [0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];

/// A minimax fit of `-ln(1 - erf(x)) / x` on `0..=4`. It moves `erf` by at most 4e-8 of itself.
const ERF_FIT: [f32; 8] = [
    FRAC_2_SQRT_PI,
    0.636_616_47,
    0.102_814_41,
    -0.019_321_72,
    0.000_205_721_59,
    0.001_251_742_7,
    -0.000_380_999_3,
    0.000_040_707_746,
];

#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f32; N], x: f32) -> f32 {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = sum * x + coefficients[power];
    }
    sum
}

/// Unlike `f32::min`, it keeps a NaN.
#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if x > limit { limit } else { x }
}

/// `n` and `p` such that `exp(x)` is `2^n * (1 + p)`, with `p` near zero.
#[inline(always)]
fn reduce(x: f32) -> (i32, f32) {
    let shifted = x * LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let rest = x - n * LN_2[0] - n * LN_2[1];
    let exponent = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed();
    (exponent, rest + rest * rest * polynomial(EXP_SERIES, rest))
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits(n.wrapping_add(127).cast_unsigned() << 23)
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Beyond these the result is zero or infinite. It is scaled in two steps to get there.
    let (n, p) = reduce(x.clamp(-105.0, 89.0));
    (1.0 + p) * power_of_two(n >> 1) * power_of_two(n - (n >> 1))
}

/// For `x` within about 80 of zero.
#[inline(always)]
fn exp_minus_one(x: f32) -> f32 {
    let (n, p) = reduce(x);
    power_of_two(n) * p + (power_of_two(n) - 1.0)
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    // From 10 on it rounds to 1.
    let grown = exp_minus_one(2.0 * at_most(x.abs(), 10.0));
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub fn erf(x: f32) -> f32 {
    // From 4 on it rounds to 1.
    let size = at_most(x.abs(), 4.0);
    exp_minus_one(-size * polynomial(ERF_FIT, size)).copysign(x)
}

#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    x * 0.5 * (1.0 + erf(x * FRAC_1_SQRT_2))
}

#[inline(always)]
pub fn gelu_by_tanh(x: f32) -> f32 {
    let cubic = x + 0.044715 * (x * x * x);
    x * 0.5 * (1.0 + tanh(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * cubic))
}
