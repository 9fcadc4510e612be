//! The elementwise operators: the checks and promotion of each call, and its formula.

use super::kernel::Formula;
use super::kernel::Role::{Common, Flag, Wide};
use super::map::{Call, Definition, Step, Term};
use crate::backends::common::*;

pub const OPERATORS: &[(&str, Definition)] = &[
    ("aten::abs.out", |c| unary(c, Formula::new("a < 0 ? -a : a", "fabs#(a)"))),
    ("aten::neg.out", |c| unary(c, both("-a"))),
    ("aten::sign.out", |c| unary(c, both("(a > 0) - (a < 0)"))),
    ("aten::ceil.out", |c| unary(c, Formula::new("a", "ceil#(a)"))),
    ("aten::floor.out", |c| unary(c, Formula::new("a", "floor#(a)"))),
    ("aten::round.out", |c| unary(c, Formula::new("a", "rint#(a)"))),
    ("aten::trunc.out", |c| unary(c, Formula::new("a", "trunc#(a)"))),
    ("aten::relu.out", |c| unary(c, both("a < 0 ? 0 : a"))),
    ("aten::isinf.out", |c| unary(c, test("__builtin_isinf((double)a)"))),
    ("aten::isnan.out", |c| unary(c, test("a != a"))),
    ("aten::logical_not.out", |c| unary(c, test("a == 0"))),
    ("aten::bitwise_not.out", bitwise_not),
    ("aten::acos.out", |c| function(c, "acos#(a)")),
    ("aten::acosh.out", |c| function(c, "acosh#(a)")),
    ("aten::asin.out", |c| function(c, "asin#(a)")),
    ("aten::asinh.out", |c| function(c, "asinh#(a)")),
    ("aten::atan.out", |c| function(c, "atan#(a)")),
    ("aten::atanh.out", |c| function(c, "atanh#(a)")),
    ("aten::cos.out", |c| function(c, "cos#(a)")),
    ("aten::cosh.out", |c| function(c, "cosh#(a)")),
    ("aten::erf.out", |c| function(c, "erf#(a)")),
    ("aten::exp.out", |c| function(c, "exp#(a)")),
    ("aten::expm1.out", |c| function(c, "expm1#(a)")),
    ("aten::log.out", |c| function(c, "log#(a)")),
    ("aten::log10.out", |c| function(c, "log10#(a)")),
    ("aten::log1p.out", |c| function(c, "log1p#(a)")),
    ("aten::log2.out", |c| function(c, "log2#(a)")),
    ("aten::reciprocal.out", |c| function(c, "1 / a")),
    ("aten::rsqrt.out", |c| function(c, "1 / sqrt#(a)")),
    ("aten::sigmoid.out", |c| function(c, "1 / (1 + exp#(-a))")),
    ("aten::sin.out", |c| function(c, "sin#(a)")),
    ("aten::sinh.out", |c| function(c, "sinh#(a)")),
    ("aten::sqrt.out", |c| function(c, "sqrt#(a)")),
    ("aten::tan.out", |c| function(c, "tan#(a)")),
    ("aten::tanh.out", |c| function(c, "tanh#(a)")),
    ("aten::leaky_relu.out", |c| with_factors(c, "a > 0 ? a : a * b", 1)),
    ("aten::elu.out", |c| with_factors(c, "a < 0 ? expm1#(a * d) * (b * c) : a * c", 3)),
    ("aten::gelu.out", gelu),
    ("aten::logit.out", logit),
    ("aten::add.out", |c| sum(c, tensors(c, both("a + c * b"))?, 1)),
    ("aten::add.Scalar_out", |c| sum(c, with_number(c, both("a + c * b"))?, 1)),
    ("aten::sub.out", |c| sum(c, tensors(c, both("a - c * b"))?, -1)),
    ("aten::sub.Scalar_out", |c| sum(c, with_number(c, both("a - c * b"))?, -1)),
    ("aten::rsub.Scalar_out", |c| sum(c, with_number(c, both("b - c * a"))?, -1)),
    ("aten::mul.out", |c| Ok(tensors(c, both("a * b"))?.scaling())),
    ("aten::mul.Scalar_out", |c| Ok(with_number(c, both("a * b"))?.scaling())),
    ("aten::div.out", |c| Ok(tensors(c, DIVIDE)?.in_floats().scaling())),
    ("aten::div.Scalar_out", |c| Ok(with_number(c, DIVIDE)?.in_floats().scaling())),
    ("aten::div.out_mode", |c| divide_by_mode(c, tensors(c, DIVIDE)?)),
    ("aten::div.Scalar_mode_out", |c| divide_by_mode(c, with_number(c, DIVIDE)?)),
    ("aten::floor_divide.out", |c| Ok(tensors(c, FLOOR_DIVIDE)?.scaling())),
    ("aten::fmod.Tensor_out", |c| tensors(c, FMOD)),
    ("aten::fmod.Scalar_out", |c| with_number(c, FMOD)),
    ("aten::remainder.Tensor_out", |c| tensors(c, REMAINDER)),
    ("aten::remainder.Scalar_out", |c| with_number(c, REMAINDER)),
    ("aten::pow.Tensor_Tensor_out", |c| tensors(c, POWER)),
    ("aten::pow.Scalar_out", |c| Ok(Step::new(POWER, [c.number(0)?, c.tensor(1)?]))),
    ("aten::pow.Tensor_Scalar_out", power_of_number),
    ("aten::atan2.out", |c| Ok(tensors(c, floats("atan2#(a, b)"))?.in_floats())),
    ("aten::maximum.out", |c| tensors(c, AT_LEAST)),
    ("aten::minimum.out", |c| tensors(c, AT_MOST)),
    ("aten::eq.Tensor_out", |c| tensors(c, test("a == b"))),
    ("aten::eq.Scalar_out", |c| with_number(c, test("a == b"))),
    ("aten::ne.Tensor_out", |c| tensors(c, test("a != b"))),
    ("aten::ne.Scalar_out", |c| with_number(c, test("a != b"))),
    ("aten::lt.Tensor_out", |c| tensors(c, test("a < b"))),
    ("aten::lt.Scalar_out", |c| with_number(c, test("a < b"))),
    ("aten::le.Tensor_out", |c| tensors(c, test("a <= b"))),
    ("aten::le.Scalar_out", |c| with_number(c, test("a <= b"))),
    ("aten::gt.Tensor_out", |c| tensors(c, test("a > b"))),
    ("aten::gt.Scalar_out", |c| with_number(c, test("a > b"))),
    ("aten::ge.Tensor_out", |c| tensors(c, test("a >= b"))),
    ("aten::ge.Scalar_out", |c| with_number(c, test("a >= b"))),
    ("aten::logical_and.out", |c| tensors(c, test("a != 0 && b != 0"))),
    ("aten::logical_or.out", |c| tensors(c, test("a != 0 || b != 0"))),
    ("aten::logical_xor.out", |c| tensors(c, test("(a != 0) != (b != 0)"))),
    ("aten::bitwise_and.Tensor_out", |c| tensors(c, integers("a & b"))),
    ("aten::bitwise_and.Scalar_out", |c| with_number(c, integers("a & b"))),
    ("aten::bitwise_or.Tensor_out", |c| tensors(c, integers("a | b"))),
    ("aten::bitwise_or.Scalar_out", |c| with_number(c, integers("a | b"))),
    ("aten::bitwise_xor.Tensor_out", |c| tensors(c, integers("a ^ b"))),
    ("aten::bitwise_xor.Scalar_out", |c| with_number(c, integers("a ^ b"))),
    ("aten::bitwise_left_shift.Tensor_out", |c| tensors(c, SHIFT_LEFT)),
    ("aten::bitwise_left_shift.Tensor_Scalar_out", |c| with_number(c, SHIFT_LEFT)),
    ("aten::bitwise_right_shift.Tensor_out", |c| tensors(c, SHIFT_RIGHT)),
    ("aten::bitwise_right_shift.Tensor_Scalar_out", |c| with_number(c, SHIFT_RIGHT)),
    ("aten::clamp.Tensor_out", |c| clamp(c, Call::tensor)),
    ("aten::clamp.out", |c| between_numbers(c, clamp(c, Call::number)?.dtype)),
    ("aten::hardtanh.out", |c| between_numbers(c, unary(c, CLAMP)?.dtype)),
    ("aten::where.self_out", |c| choose(c, 0, Step::new(CHOOSE, [c.tensor(1)?, c.tensor(2)?]))),
    ("aten::masked_fill.Scalar_out", masked_fill),
];

const DIVIDE: Formula = floats("a / b");
const FLOOR_DIVIDE: Formula = Formula::new(
    "quotient(a, b, &fault) - ROUNDED_UP(rest_of(a, b, &fault), b)",
    "floor_quotient#(a, b)",
);
const FMOD: Formula = Formula::new("rest_of(a, b, &fault)", "fmod#(a, b)");
const REMAINDER: Formula =
    Formula::new("(a = rest_of(a, b, &fault), ROUNDED_UP(a, b) ? a + b : a)", "modulo#(a, b)");
const POWER: Formula = Formula::new("power(a, b)", "pow#(a, b)");
const AT_LEAST: Formula = both("LARGER(a, b)");
const AT_MOST: Formula = both("SMALLER(a, b)");
const CLAMP: Formula = both("(a = LARGER(a, b), SMALLER(a, c))");
const CHOOSE: Formula = both("c != 0 ? a : b");
// A negative or oversized count shifts every bit out.
const SHIFT_LEFT: Formula = integers("(uint64_t)b < 64 ? (uint64_t)a << b : 0");
const SHIFT_RIGHT: Formula = integers("a >> ((uint64_t)b < 64 ? b : 63)");

const fn both(text: &'static str) -> Formula {
    Formula::new(text, text)
}

const fn floats(text: &'static str) -> Formula {
    Formula::new("", text)
}

const fn integers(text: &'static str) -> Formula {
    Formula::new(text, "")
}

const fn test(text: &'static str) -> Formula {
    Formula { gives_bool: true, ..both(text) }
}

impl<'a> Step<'a> {
    /// The terms meet in the dtype that PyTorch promotes them to.
    fn new(formula: Formula, terms: impl IntoIterator<Item = Term<'a>>) -> Self {
        let terms: Vec<_> = terms.into_iter().map(|term| (term, Common)).collect();
        let dtype = result_dtype(&terms.iter().map(|(term, _)| term.operand()).collect::<Vec<_>>());
        Self { formula, dtype, terms }
    }

    fn computing(self, formula: Formula) -> Self {
        Self { formula, ..self }
    }

    fn in_floats(self) -> Self {
        Self { dtype: float_or_default(self.dtype), ..self }
    }

    /// For a product or a quotient.
    fn scaling(mut self) -> Self {
        if scales_unrounded(self.dtype, &self.terms[1].0.operand()) {
            self.terms[1].1 = Wide;
        }
        self
    }

    /// Adds a number that takes no part in promotion.
    fn and(mut self, value: Scalar) -> Self {
        self.terms.push((Term::Number(value), Common));
        self
    }
}

fn unary<'a>(c: &Call<'a, '_>, formula: Formula) -> Result<Step<'a>> {
    Ok(Step::new(formula, [c.tensor(0)?]))
}

/// A function that turns bools and integers into floats.
fn function<'a>(c: &Call<'a, '_>, text: &'static str) -> Result<Step<'a>> {
    Ok(unary(c, floats(text))?.in_floats())
}

fn tensors<'a>(c: &Call<'a, '_>, formula: Formula) -> Result<Step<'a>> {
    Ok(Step::new(formula, [c.tensor(0)?, c.tensor(1)?]))
}

fn with_number<'a>(c: &Call<'a, '_>, formula: Formula) -> Result<Step<'a>> {
    Ok(Step::new(formula, [c.tensor(0)?, c.number(1)?]))
}

fn with_factors<'a>(c: &Call<'a, '_>, text: &'static str, count: usize) -> Result<Step<'a>> {
    let mut step = unary(c, floats(text))?;
    for arg in 1..=count {
        step.terms.push((c.number(arg)?, Wide));
    }
    Ok(step)
}

fn bitwise_not<'a>(c: &Call<'a, '_>) -> Result<Step<'a>> {
    let step = unary(c, integers("~a"))?;
    Ok(if step.dtype == DType::Bool { step.computing(test("a == 0")) } else { step })
}

fn gelu<'a>(c: &Call<'a, '_>) -> Result<Step<'a>> {
    let text = match c.string(1)? {
        "none" => "a * 0.5# * (1 + erf#(a * 0.7071067811865476#))",
        "tanh" => "a * 0.5# * (1 + tanh#(0.7978845608028654# * (a + 0.044715# * (a * a * a))))",
        other => return Err(error!(InvalidArgument, "{other:?} is not an approximation")),
    };
    unary(c, floats(text))
}

fn logit<'a>(c: &Call<'a, '_>) -> Result<Step<'a>> {
    // Not a clamp: the lower bound wins if they cross.
    let step = function(c, "log_odds#(a < b ? b : SMALLER(a, c))")?;
    let margin = c.optional(1, Call::scalar)?.map(Scalar::to_f64).filter(|&eps| eps >= 0.0);
    let low = c.rounded(margin.unwrap_or(f64::NEG_INFINITY), step.dtype)?;
    Ok(step.and(Scalar::Double(low)).and(Scalar::Double(1.0 - low)))
}

/// Adds `alpha` to a sum (`sign` 1) or a difference (`sign` -1).
fn sum<'a>(c: &Call<'a, '_>, step: Step<'a>, sign: i64) -> Result<Step<'a>> {
    let alpha = c.scalar(2)?;
    check_alpha(alpha, step.dtype, sign)?;
    Ok(step.and(alpha))
}

fn divide_by_mode<'a>(c: &Call<'a, '_>, step: Step<'a>) -> Result<Step<'a>> {
    let Some(mode) = c.optional(2, Call::string)? else { return Ok(step.in_floats().scaling()) };
    let step = step.scaling();
    // Between two tensors of 16-bit floats, the quotient is rounded before it is truncated.
    let formula = match (mode, step.terms[1].1.dtype(step.dtype)) {
        ("floor", _) => FLOOR_DIVIDE,
        ("trunc", DType::F16) => floats("trunc#(from_f16(to_f16(a / b)))"),
        ("trunc", DType::BF16) => floats("trunc#(from_bf16(to_bf16(a / b)))"),
        ("trunc", _) => Formula::new("quotient(a, b, &fault)", "trunc#(a / b)"),
        _ => return Err(error!(InvalidArgument, "{mode:?} is not a rounding mode")),
    };
    Ok(step.computing(formula))
}

fn power_of_number<'a>(c: &Call<'a, '_>) -> Result<Step<'a>> {
    let step = with_number(c, POWER)?;
    let exponent = c.scalar(1)?;
    check_exponent(exponent, step.dtype)?;
    if is_integral(step.dtype) {
        return Ok(step);
    }
    // Except in `f16`, PyTorch takes roots for halves, which differ from powers at -0 and -inf.
    let text = match (exponent.to_f64(), step.dtype != DType::F16) {
        (2.0, _) => "a * a",
        (3.0, _) => "a * a * a",
        (0.5, true) => "sqrt#(a)",
        (-0.5, true) => "1 / sqrt#(a)",
        _ => return Ok(step),
    };
    Ok(step.computing(floats(text)))
}

fn clamp<'a, 'c>(
    c: &Call<'a, 'c>,
    read: fn(&Call<'a, 'c>, usize) -> Result<Term<'a>>,
) -> Result<Step<'a>> {
    let bounds = [c.optional(1, read)?, c.optional(2, read)?];
    let formula = match bounds {
        [Some(_), Some(_)] => CLAMP,
        [Some(_), None] => AT_LEAST,
        [None, Some(_)] => AT_MOST,
        [None, None] => return Err(error!(InvalidArgument, "neither bound is given")),
    };
    Ok(Step::new(formula, [c.tensor(0)?].into_iter().chain(bounds.into_iter().flatten())))
}

fn between_numbers<'a>(c: &Call<'a, '_>, dtype: DType) -> Result<Step<'a>> {
    let [low, high] =
        checked_bounds(dtype, [c.optional(1, Call::scalar)?, c.optional(2, Call::scalar)?])?;
    Ok(Step { dtype, ..unary(c, CLAMP)? }.and(low).and(high))
}

fn choose<'a>(c: &Call<'a, '_>, mask: usize, mut step: Step<'a>) -> Result<Step<'a>> {
    let mask = c.tensor(mask)?;
    check_mask(result_dtype(&[mask.operand()]))?;
    step.terms.push((mask, Flag));
    Ok(step)
}

fn masked_fill<'a>(c: &Call<'a, '_>) -> Result<Step<'a>> {
    let (step, value) = (unary(c, both("c != 0 ? b : a"))?, c.scalar(2)?);
    check_fits(value, step.dtype)?;
    choose(c, 1, step.and(value))
}
