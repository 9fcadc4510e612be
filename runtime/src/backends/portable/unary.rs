//! Functions of one element.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::abs.out", |cx| number_unary(cx, i64::wrapping_abs, f32::abs, f64::abs)),
    ("aten::neg.out", |cx| number_unary(cx, i64::wrapping_neg, |x| -x, |x| -x)),
    ("aten::sign.out", |cx| number_unary(cx, sign, sign, sign)),
    ("aten::ceil.out", |cx| rounding(cx, f32::ceil, f64::ceil)),
    ("aten::floor.out", |cx| rounding(cx, f32::floor, f64::floor)),
    ("aten::round.out", |cx| rounding(cx, f32::round_ties_even, f64::round_ties_even)),
    ("aten::trunc.out", |cx| rounding(cx, f32::trunc, f64::trunc)),
    ("aten::acos.out", |cx| float_unary(cx, libm::acosf, libm::acos)),
    ("aten::acosh.out", |cx| float_unary(cx, |x| acosh(x.into()) as f32, acosh)),
    ("aten::asin.out", |cx| float_unary(cx, libm::asinf, libm::asin)),
    ("aten::asinh.out", |cx| float_unary(cx, libm::asinhf, libm::asinh)),
    ("aten::atan.out", |cx| float_unary(cx, libm::atanf, libm::atan)),
    ("aten::atanh.out", |cx| float_unary(cx, libm::atanhf, libm::atanh)),
    ("aten::cos.out", |cx| float_unary(cx, libm::cosf, libm::cos)),
    ("aten::cosh.out", |cx| float_unary(cx, libm::coshf, libm::cosh)),
    ("aten::erf.out", |cx| float_unary(cx, libm::erff, libm::erf)),
    ("aten::exp.out", |cx| float_unary(cx, libm::expf, libm::exp)),
    ("aten::expm1.out", |cx| float_unary(cx, libm::expm1f, libm::expm1)),
    ("aten::log.out", |cx| float_unary(cx, libm::logf, libm::log)),
    ("aten::log10.out", |cx| float_unary(cx, libm::log10f, libm::log10)),
    ("aten::log1p.out", |cx| float_unary(cx, libm::log1pf, libm::log1p)),
    ("aten::log2.out", |cx| float_unary(cx, libm::log2f, libm::log2)),
    ("aten::reciprocal.out", |cx| float_unary(cx, f32::recip, f64::recip)),
    ("aten::rsqrt.out", |cx| float_unary(cx, |x| x.sqrt().recip(), |x| x.sqrt().recip())),
    ("aten::sin.out", |cx| float_unary(cx, libm::sinf, libm::sin)),
    ("aten::sinh.out", |cx| float_unary(cx, libm::sinhf, libm::sinh)),
    ("aten::sqrt.out", |cx| float_unary(cx, f32::sqrt, f64::sqrt)),
    ("aten::tan.out", |cx| float_unary(cx, libm::tanf, libm::tan)),
    ("aten::tanh.out", |cx| float_unary(cx, libm::tanhf, libm::tanh)),
    ("aten::isinf.out", |cx| test_parts(cx, f64::is_infinite)),
    ("aten::isnan.out", |cx| test_parts(cx, f64::is_nan)),
    ("aten::logical_not.out", logical_not),
    ("aten::bitwise_not.out", bitwise_not),
    ("aten::_conj_physical.out", conjugate),
];

/// Writes `op` of each element of `input` to the argument `out`, as a result of `dtype`.
pub fn map<'a, T: Element, U: Element>(
    cx: &KernelContext<'a>,
    input: TensorView<'a>,
    out: usize,
    dtype: DType,
    op: impl Fn(T) -> U,
) -> Result<()> {
    Output::new(cx, out, dtype, input.sizes())?.write(cx, load(cx, input)?.iter().map(|&x| op(x)))
}

/// A function that turns bools and integers into floats.
pub fn float_unary(
    cx: &KernelContext,
    single: fn(f32) -> f32,
    double: fn(f64) -> f64,
) -> Result<()> {
    let input = cx.tensor(0)?;
    match float_or_default(input.dtype()) {
        DType::F64 => map(cx, input, 1, DType::F64, double),
        dtype if dtype.is_float() => map(cx, input, 1, dtype, single),
        dtype => Err(unsupported(dtype)),
    }
}

/// A function that keeps the dtype.
fn number_unary(
    cx: &KernelContext,
    integer: fn(i64) -> i64,
    single: fn(f32) -> f32,
    double: fn(f64) -> f64,
) -> Result<()> {
    let input = cx.tensor(0)?;
    if is_integral(input.dtype()) {
        map(cx, input, 1, input.dtype(), integer)
    } else if input.dtype() == DType::U64 {
        Err(unsupported(DType::U64))
    } else {
        float_unary(cx, single, double)
    }
}

fn rounding(cx: &KernelContext, single: fn(f32) -> f32, double: fn(f64) -> f64) -> Result<()> {
    number_unary(cx, |whole| whole, single, double)
}

/// Zero for NaN, as in PyTorch.
fn sign<T: Number>(x: T) -> T {
    T::from_i64(i64::from(x > T::ZERO) - i64::from(x < T::ZERO))
}

/// `libm` does not reliably give NaN below 1.
fn acosh(x: f64) -> f64 {
    if x >= 1.0 { libm::acosh(x) } else { f64::NAN }
}

/// Whether `test` holds for the real or the imaginary part.
fn test_parts(cx: &KernelContext, test: fn(f64) -> bool) -> Result<()> {
    let input = cx.tensor(0)?;
    if input.dtype().is_complex() {
        map(cx, input, 1, DType::Bool, |x: Complex| Bool::from(test(x.re) || test(x.im)))
    } else {
        map(cx, input, 1, DType::Bool, |x: f64| Bool::from(test(x)))
    }
}

fn logical_not(cx: &KernelContext) -> Result<()> {
    map(cx, cx.tensor(0)?, 1, DType::Bool, |x: Bool| Bool::from(!bool::from(x)))
}

fn bitwise_not(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    match Category::of(input.dtype()) {
        Category::Bool => logical_not(cx),
        Category::Integer => map(cx, input, 1, input.dtype(), |x: i64| !x),
        _ => Err(error!(InvalidArgument, "expected bools or integers, got {}", *input)),
    }
}

fn conjugate(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    if !input.dtype().is_complex() {
        return Source::of(input).emit(cx, 1);
    }
    map(cx, input, 1, input.dtype(), |x: Complex| Complex { im: -x.im, ..x })
}
