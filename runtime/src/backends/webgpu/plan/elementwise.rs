//! Operators that work element by element. Each is a formula over the functions in `wgsl/`.

use super::Family;
use super::array::{Array, Kind};
use super::recorder::Recorder;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::abs.out", |r, cx| exact(r, cx, "absolute(a)")),
    ("aten::neg.out", |r, cx| exact(r, cx, "negated(a)")),
    ("aten::sign.out", |r, cx| exact(r, cx, "signum(a)")),
    ("aten::ceil.out", |r, cx| exact(r, cx, "ceiling(a)")),
    ("aten::floor.out", |r, cx| exact(r, cx, "floored(a)")),
    ("aten::round.out", |r, cx| exact(r, cx, "rounded(a)")),
    ("aten::trunc.out", |r, cx| exact(r, cx, "truncated(a)")),
    ("aten::relu.out", |r, cx| exact(r, cx, "maximum(a, Value())")),
    ("aten::acos.out", |r, cx| float(r, cx, "angle_of(complement(a), a)")),
    ("aten::acosh.out", |r, cx| float(r, cx, "inverse_hyperbolic_cosine(a)")),
    ("aten::asin.out", |r, cx| float(r, cx, "angle_of(a, complement(a))")),
    ("aten::asinh.out", |r, cx| float(r, cx, "inverse_hyperbolic_sine(a)")),
    ("aten::atan.out", |r, cx| float(r, cx, "angle_of(a, 1.0)")),
    ("aten::atanh.out", |r, cx| float(r, cx, "inverse_hyperbolic_tangent(a)")),
    ("aten::cos.out", |r, cx| float(r, cx, "cosine(a)")),
    ("aten::cosh.out", |r, cx| float(r, cx, "hyperbolic_cosine(a)")),
    ("aten::erf.out", |r, cx| float(r, cx, "error_function(a)")),
    ("aten::exp.out", |r, cx| float(r, cx, "exponential(a)")),
    ("aten::expm1.out", |r, cx| float(r, cx, "exponential_minus_1(a)")),
    ("aten::log.out", |r, cx| float(r, cx, "logarithm(a)")),
    ("aten::log10.out", |r, cx| float(r, cx, "decimal_logarithm(a)")),
    ("aten::log1p.out", |r, cx| float(r, cx, "logarithm_of_1_plus(a)")),
    ("aten::log2.out", |r, cx| float(r, cx, "binary_logarithm(a)")),
    ("aten::reciprocal.out", |r, cx| float(r, cx, "quotient(1.0, a)")),
    ("aten::rsqrt.out", |r, cx| float(r, cx, "inverse_root(a)")),
    ("aten::sigmoid.out", |r, cx| float(r, cx, "sigmoid(a)")),
    ("aten::sin.out", |r, cx| float(r, cx, "sine(a)")),
    ("aten::sinh.out", |r, cx| float(r, cx, "hyperbolic_sine(a)")),
    ("aten::sqrt.out", |r, cx| float(r, cx, "square_root(a)")),
    ("aten::tan.out", |r, cx| float(r, cx, "tangent(a)")),
    ("aten::tanh.out", |r, cx| float(r, cx, "hyperbolic_tangent(a)")),
    ("aten::isinf.out", |r, cx| test(r, cx, "flag(is_infinite(a))")),
    ("aten::isnan.out", |r, cx| test(r, cx, "flag(is_nan(a))")),
    ("aten::logical_not.out", |r, cx| test(r, cx, NOT)),
    ("aten::bitwise_not.out", bitwise_not),
    ("aten::elu.out", elu),
    ("aten::gelu.out", gelu),
    ("aten::glu.out", glu),
    ("aten::leaky_relu.out", leaky_relu),
    ("aten::logit.out", logit),
    ("aten::clone.out", |r, cx| convert(r, cx, 2)),
    ("aten::_to_copy.out", |r, cx| convert(r, cx, 3)),
    ("dim_order_ops::_clone_dim_order.out", |r, cx| convert(r, cx, 3)),
    ("dim_order_ops::_to_dim_order_copy.out", |r, cx| convert(r, cx, 3)),
    ("aten::add.out", |r, cx| add(r, cx, tensors(cx)?, 1)),
    ("aten::add.Scalar_out", |r, cx| add(r, cx, with_scalar(cx)?, 1)),
    ("aten::sub.out", |r, cx| add(r, cx, tensors(cx)?, -1)),
    ("aten::sub.Scalar_out", |r, cx| add(r, cx, with_scalar(cx)?, -1)),
    ("aten::rsub.Scalar_out", |r, cx| add(r, cx, with_scalar(cx)?.swapped(), -1)),
    ("aten::mul.out", |r, cx| binary(r, cx, tensors(cx)?.scaling(), 2, TIMES)),
    ("aten::mul.Scalar_out", |r, cx| binary(r, cx, with_scalar(cx)?.scaling(), 2, TIMES)),
    ("aten::div.out", |r, cx| divide(r, cx, tensors(cx)?, 2, None)),
    ("aten::div.Scalar_out", |r, cx| divide(r, cx, with_scalar(cx)?, 2, None)),
    ("aten::div.out_mode", |r, cx| divide(r, cx, tensors(cx)?, 3, mode(cx)?)),
    ("aten::div.Scalar_mode_out", |r, cx| divide(r, cx, with_scalar(cx)?, 3, mode(cx)?)),
    ("aten::floor_divide.out", |r, cx| divide(r, cx, tensors(cx)?, 2, Some("floor"))),
    ("aten::fmod.Tensor_out", |r, cx| binary(r, cx, tensors(cx)?, 2, FMOD)),
    ("aten::fmod.Scalar_out", |r, cx| binary(r, cx, with_scalar(cx)?, 2, FMOD)),
    ("aten::remainder.Tensor_out", |r, cx| binary(r, cx, tensors(cx)?, 2, REMAINDER)),
    ("aten::remainder.Scalar_out", |r, cx| binary(r, cx, with_scalar(cx)?, 2, REMAINDER)),
    ("aten::pow.Tensor_Tensor_out", |r, cx| binary(r, cx, tensors(cx)?, 2, POWER)),
    ("aten::pow.Scalar_out", |r, cx| binary(r, cx, Pair::scalar_tensor(cx, 2)?, 2, POWER)),
    ("aten::pow.Tensor_Scalar_out", power_of_scalar),
    ("aten::atan2.out", |r, cx| binary(r, cx, tensors(cx)?.in_floats(), 2, "angle_of(a, b)")),
    ("aten::maximum.out", |r, cx| binary(r, cx, tensors(cx)?, 2, MAXIMUM)),
    ("aten::minimum.out", |r, cx| binary(r, cx, tensors(cx)?, 2, MINIMUM)),
    ("aten::eq.Tensor_out", |r, cx| compare(r, cx, tensors(cx)?, EQUAL)),
    ("aten::eq.Scalar_out", |r, cx| compare(r, cx, with_scalar(cx)?, EQUAL)),
    ("aten::ne.Tensor_out", |r, cx| compare(r, cx, tensors(cx)?, UNEQUAL)),
    ("aten::ne.Scalar_out", |r, cx| compare(r, cx, with_scalar(cx)?, UNEQUAL)),
    ("aten::lt.Tensor_out", |r, cx| compare(r, cx, tensors(cx)?, LESS)),
    ("aten::lt.Scalar_out", |r, cx| compare(r, cx, with_scalar(cx)?, LESS)),
    ("aten::gt.Tensor_out", |r, cx| compare(r, cx, tensors(cx)?.swapped(), LESS)),
    ("aten::gt.Scalar_out", |r, cx| compare(r, cx, with_scalar(cx)?.swapped(), LESS)),
    ("aten::le.Tensor_out", |r, cx| compare(r, cx, tensors(cx)?, AT_MOST)),
    ("aten::le.Scalar_out", |r, cx| compare(r, cx, with_scalar(cx)?, AT_MOST)),
    ("aten::ge.Tensor_out", |r, cx| compare(r, cx, tensors(cx)?.swapped(), AT_MOST)),
    ("aten::ge.Scalar_out", |r, cx| compare(r, cx, with_scalar(cx)?.swapped(), AT_MOST)),
    ("aten::logical_and.out", |r, cx| logical(r, cx, "flag(!is_zero(a) && !is_zero(b))")),
    ("aten::logical_or.out", |r, cx| logical(r, cx, "flag(!is_zero(a) || !is_zero(b))")),
    ("aten::logical_xor.out", |r, cx| logical(r, cx, "flag(is_zero(a) != is_zero(b))")),
    ("aten::bitwise_and.Tensor_out", |r, cx| bitwise(r, cx, tensors(cx)?, "a & b")),
    ("aten::bitwise_and.Scalar_out", |r, cx| bitwise(r, cx, with_scalar(cx)?, "a & b")),
    ("aten::bitwise_or.Tensor_out", |r, cx| bitwise(r, cx, tensors(cx)?, "a | b")),
    ("aten::bitwise_or.Scalar_out", |r, cx| bitwise(r, cx, with_scalar(cx)?, "a | b")),
    ("aten::bitwise_xor.Tensor_out", |r, cx| bitwise(r, cx, tensors(cx)?, "a ^ b")),
    ("aten::bitwise_xor.Scalar_out", |r, cx| bitwise(r, cx, with_scalar(cx)?, "a ^ b")),
    ("aten::bitwise_left_shift.Tensor_out", |r, cx| bitwise(r, cx, tensors(cx)?, LEFT)),
    ("aten::bitwise_left_shift.Tensor_Scalar_out", |r, cx| bitwise(r, cx, with_scalar(cx)?, LEFT)),
    ("aten::bitwise_right_shift.Tensor_out", |r, cx| bitwise(r, cx, tensors(cx)?, RIGHT)),
    ("aten::bitwise_right_shift.Tensor_Scalar_out", |r, cx| {
        bitwise(r, cx, with_scalar(cx)?, RIGHT)
    }),
    ("aten::clamp.out", |r, cx| clamp(r, cx, Operand::scalar, None)),
    ("aten::clamp.Tensor_out", |r, cx| clamp(r, cx, Operand::tensor, None)),
    ("aten::hardtanh.out", |r, cx| clamp(r, cx, Operand::scalar, Some(cx.tensor(0)?.dtype()))),
    ("aten::where.self_out", choose_by_condition),
    ("aten::masked_fill.Scalar_out", masked_fill),
];

pub const SAME: &str = "a";
pub const TIMES: &str = "times(a, b)";
pub const QUOTIENT: &str = "quotient(a, b)";
pub const MAXIMUM: &str = "maximum(a, b)";
pub const MINIMUM: &str = "minimum(a, b)";
pub const PLUS_SCALED: &str = "plus(a, times(b, c))";
const FMOD: &str = "truncated_rest(a, b)";
const REMAINDER: &str = "floored_rest(a, b)";
const POWER: &str = "power(a, b)";
const EQUAL: &str = "flag(equal(a, b))";
const UNEQUAL: &str = "flag(!equal(a, b))";
const LESS: &str = "flag(less(a, b))";
const AT_MOST: &str = "flag(at_most(a, b))";
const NOT: &str = "flag(is_zero(a))";
const LEFT: &str = "shifted_left(a, b)";
const RIGHT: &str = "shifted_right(a, b)";

/// The first argument, which must hold floats.
pub fn float_input<'a>(cx: &KernelContext<'a>) -> Result<TensorView<'a>> {
    let input = cx.tensor(0)?;
    if input.dtype().is_float() { Ok(input) } else { Err(unsupported(input.dtype())) }
}

/// Reads the first argument as `dtype`, and sizes an output of `result` to match.
fn open(
    r: &mut Recorder,
    cx: &KernelContext,
    out: usize,
    [dtype, result]: [DType; 2],
) -> Result<(Array, Array)> {
    let input = cx.tensor(0)?;
    let result = r.output(cx, out, result, input.sizes())?;
    Ok((r.input(input, dtype)?, result))
}

fn unary(
    r: &mut Recorder,
    cx: &KernelContext,
    out: usize,
    dtypes: [DType; 2],
    formula: &'static str,
) -> Result<()> {
    let (input, result) = open(r, cx, out, dtypes)?;
    r.map(&result, formula, &[&input])
}

fn exact(r: &mut Recorder, cx: &KernelContext, formula: &'static str) -> Result<()> {
    unary(r, cx, 1, [cx.tensor(0)?.dtype(); 2], formula)
}

/// A function that turns bools and integers into floats.
fn float(r: &mut Recorder, cx: &KernelContext, formula: &'static str) -> Result<()> {
    unary(r, cx, 1, [float_or_default(cx.tensor(0)?.dtype()); 2], formula)
}

fn test(r: &mut Recorder, cx: &KernelContext, formula: &'static str) -> Result<()> {
    unary(r, cx, 1, [cx.tensor(0)?.dtype(), DType::Bool], formula)
}

fn convert(r: &mut Recorder, cx: &KernelContext, out: usize) -> Result<()> {
    unary(r, cx, out, [output_dtype(cx, out)?; 2], SAME)
}

fn bitwise_not(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let dtype = cx.tensor(0)?.dtype();
    require!(!dtype.is_float(), "expected bools or integers, got {dtype}");
    exact(r, cx, if dtype == DType::Bool { NOT } else { "~a" })
}

fn elu(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let (input, result) = open(r, cx, 4, [float_input(cx)?.dtype(); 2])?;
    let [alpha, scale, input_scale] =
        [1, 2, 3].map(|arg| r.number(cx, cx.scalar(arg)?, DType::F32));
    let scale = scale?;
    let depth = r.mapped(TIMES, &[&alpha?, &scale])?;
    let below = r.mapped("exponential_minus_1(a * b) * c", &[&input, &input_scale?, &depth])?;
    r.map(&result, "select(a * b, c, less(a, 0.0))", &[&input, &scale, &below])
}

fn gelu(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let formula = if is_approximate(cx)? { "gelu_by_tanh(a)" } else { "gelu(a)" };
    unary(r, cx, 2, [float_input(cx)?.dtype(); 2], formula)
}

fn glu(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let input = float_input(cx)?;
    let dim = existing_dim(cx.int(1)?, input.rank())?;
    let size = input.sizes()[dim];
    require!(size.is_multiple_of(2), "dimension {dim} of {} cannot be halved", *input);
    let whole = r.input(input, input.dtype())?;
    let [values, gates] = [0, size / 2].map(|first| whole.narrowed(dim, first, size / 2));
    let result = r.output(cx, 2, input.dtype(), &values.sizes)?;
    r.map(&result, "a * sigmoid(b)", &[&values, &gates])
}

fn leaky_relu(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let (input, result) = open(r, cx, 2, [float_input(cx)?.dtype(); 2])?;
    let slope = r.number(cx, cx.scalar(1)?, DType::F32)?;
    r.map(&result, "select(a * b, a, less(0.0, a))", &[&input, &slope])
}

fn logit(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let dtype = float_or_default(cx.tensor(0)?.dtype());
    let (input, result) = open(r, cx, 2, [dtype; 2])?;
    let margin = cx.optional(1, KernelContext::double)?.filter(|&eps| eps >= 0.0);
    let low: f32 = scalar_as(cx, Scalar::Double(margin.unwrap_or(f64::NEG_INFINITY)), dtype)?;
    let [low, high] =
        [low, 1.0 - low].map(|bound| r.number(cx, Scalar::Double(bound.into()), dtype));
    r.map(&result, "logit(a, b, c)", &[&input, &low?, &high?])
}

fn tensors<'a>(cx: &KernelContext<'a>) -> Result<Pair<'a>> {
    Pair::tensors(cx, 2)
}

fn with_scalar<'a>(cx: &KernelContext<'a>) -> Result<Pair<'a>> {
    Pair::tensor_scalar(cx, 2)
}

/// Both operands, and the output.
fn open_pair(
    r: &mut Recorder,
    cx: &KernelContext,
    pair: Pair,
    out: usize,
    result: DType,
) -> Result<[Array; 3]> {
    let result = r.output(cx, out, result, &broadcast(pair.left.sizes(), pair.right.sizes())?)?;
    let left = r.operand(cx, pair.left, pair.dtype)?;
    let right_dtype = if pair.right_unrounded { DType::F32 } else { pair.dtype };
    Ok([left, r.operand(cx, pair.right, right_dtype)?, result])
}

fn binary(
    r: &mut Recorder,
    cx: &KernelContext,
    pair: Pair,
    out: usize,
    formula: &'static str,
) -> Result<()> {
    let [left, right, result] = open_pair(r, cx, pair, out, pair.dtype)?;
    r.map(&result, formula, &[&left, &right])
}

fn add(r: &mut Recorder, cx: &KernelContext, pair: Pair, sign: i64) -> Result<()> {
    let factor = match Kind::of(pair.dtype)? {
        Kind::Real => Scalar::Double(f64::from(alpha::<f32>(cx, pair.dtype, sign)?) * sign as f64),
        Kind::Whole => Scalar::Int(alpha::<i64>(cx, pair.dtype, sign)?.wrapping_mul(sign)),
    };
    let [left, right, result] = open_pair(r, cx, pair, 3, pair.dtype)?;
    let factor = r.number(cx, factor, pair.dtype)?;
    r.map(&result, PLUS_SCALED, &[&left, &right, &factor])
}

fn mode<'a>(cx: &KernelContext<'a>) -> Result<Option<&'a str>> {
    cx.optional(2, KernelContext::string)
}

fn divide(
    r: &mut Recorder,
    cx: &KernelContext,
    pair: Pair,
    out: usize,
    mode: Option<&str>,
) -> Result<()> {
    let (pair, formula) = match mode {
        None => (pair.in_floats(), QUOTIENT),
        Some("floor") => (pair, "floored_quotient(a, b)"),
        Some("trunc") => (pair, "truncated_quotient(a, b)"),
        Some(other) => {
            return Err(error!(
                InvalidArgument,
                "the rounding mode is {other:?}, not \"floor\" or \"trunc\""
            ));
        }
    };
    binary(r, cx, pair.scaling(), out, formula)
}

fn power_of_scalar(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let pair = with_scalar(cx)?;
    let exponent = cx.scalar(1)?;
    check_exponent(exponent, pair.dtype)?;
    // The common exponents have ways that are far more accurate than WGSL's `pow`.
    let formula = match exponent.to_f64() {
        _ if is_integral(pair.dtype) => POWER,
        2.0 => "a * a",
        3.0 => "a * a * a",
        0.5 => "square_root(a)",
        -0.5 => "inverse_root(a)",
        _ => POWER,
    };
    binary(r, cx, pair, 2, formula)
}

fn compare(r: &mut Recorder, cx: &KernelContext, pair: Pair, formula: &'static str) -> Result<()> {
    let [left, right, result] = open_pair(r, cx, pair, 2, DType::Bool)?;
    r.map(&result, formula, &[&left, &right])
}

fn logical(r: &mut Recorder, cx: &KernelContext, formula: &'static str) -> Result<()> {
    compare(r, cx, tensors(cx)?, formula)
}

fn bitwise(r: &mut Recorder, cx: &KernelContext, pair: Pair, formula: &'static str) -> Result<()> {
    require!(!pair.dtype.is_float(), "expected bools or integers, got {}", pair.dtype);
    binary(r, cx, pair, 2, formula)
}

/// If the bounds cross, the upper one wins.
fn clamp<'a>(
    r: &mut Recorder,
    cx: &KernelContext<'a>,
    read: fn(&KernelContext<'a>, usize) -> Result<Operand<'a>>,
    dtype: Option<DType>,
) -> Result<()> {
    let input = cx.tensor(0)?;
    let bounds = [cx.optional(1, read)?, cx.optional(2, read)?];
    let dtype = dtype.unwrap_or(clamped_dtype(input, bounds)?);
    let result = r.output(cx, 3, dtype, &clamped_sizes(input, bounds)?)?;
    let mut so_far = r.input(input, dtype)?;
    let number = |bound| if let Some(Operand::Scalar(value)) = bound { Some(value) } else { None };
    let numbers = checked_bounds(dtype, bounds.map(number))?;
    for ((bound, number), formula) in bounds.into_iter().zip(numbers).zip([MAXIMUM, MINIMUM]) {
        let bound = match bound {
            Some(Operand::Scalar(_)) => r.number(cx, number, dtype)?,
            Some(tensor) => r.operand(cx, tensor, dtype)?,
            None => continue,
        };
        r.map(&result, formula, &[&so_far, &bound])?;
        so_far = result.clone();
    }
    Ok(())
}

fn choose_by_condition(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let choices = [Operand::tensor(cx, 1)?, Operand::tensor(cx, 2)?];
    choose(r, cx, cx.tensor(0)?, choices, result_dtype(&choices))
}

fn masked_fill(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let (input, value) = (cx.tensor(0)?, cx.scalar(2)?);
    check_fits(value, input.dtype())?;
    choose(r, cx, cx.tensor(1)?, [Operand::Scalar(value), Operand::Tensor(input)], input.dtype())
}

fn choose(
    r: &mut Recorder,
    cx: &KernelContext,
    mask: TensorView,
    [if_set, if_clear]: [Operand; 2],
    dtype: DType,
) -> Result<()> {
    check_mask(mask.dtype())?;
    let sizes = broadcast(mask.sizes(), &broadcast(if_set.sizes(), if_clear.sizes())?)?;
    let result = r.output(cx, 3, dtype, &sizes)?;
    let mask = r.input(mask, result.kind.dtype())?;
    let (if_set, if_clear) = (r.operand(cx, if_set, dtype)?, r.operand(cx, if_clear, dtype)?);
    r.map(&result, "select(b, c, is_zero(a))", &[&mask, &if_set, &if_clear])
}
