//! Functions of one, two or three broadcast elements.

use std::f64::consts::{LOG2_E, LOG10_E};

use super::Recipes;
use crate::case::Arg;
use crate::format::onnx::builder::Setting::{Float, Int, Text};
use crate::format::onnx::builder::{ABSENT, Value, converted};
use crate::format::onnx::call::{Call, wide};
use crate::ops::common_dtype;
use crate::tensor::Number;
use crate::tensor::dtype::{DType, int_range};
use crate::tensor::float::Format;

pub const RECIPES: Recipes = &[
    ("abs", |c| function(c, "Abs")),
    ("acos", |c| function(c, "Acos")),
    ("acosh", |c| function(c, "Acosh")),
    ("asin", |c| function(c, "Asin")),
    ("asinh", |c| function(c, "Asinh")),
    ("atan", |c| function(c, "Atan")),
    ("atanh", |c| function(c, "Atanh")),
    ("cos", |c| function(c, "Cos")),
    ("cosh", |c| function(c, "Cosh")),
    ("erf", |c| function(c, "Erf")),
    ("exp", |c| function(c, "Exp")),
    ("hardswish", |c| function(c, "HardSwish")),
    ("log", |c| function(c, "Log")),
    ("neg", |c| function(c, "Neg")),
    ("reciprocal", |c| function(c, "Reciprocal")),
    ("relu", |c| function(c, "Relu")),
    ("sigmoid", |c| function(c, "Sigmoid")),
    ("sign", |c| function(c, "Sign")),
    ("sin", |c| function(c, "Sin")),
    ("sinh", |c| function(c, "Sinh")),
    ("sqrt", |c| function(c, "Sqrt")),
    ("tan", |c| function(c, "Tan")),
    ("tanh", |c| function(c, "Tanh")),
    ("ceil", |c| rounded(c, |x| c.op("Ceil", &[x]))),
    ("floor", |c| rounded(c, |x| c.op("Floor", &[x]))),
    ("round", |c| rounded(c, |x| c.op("Round", &[x]))),
    ("trunc", |c| rounded(c, |x| truncated(c, x))),
    ("isinf", |c| c.test("IsInf", &[c.tensor(0)])),
    ("isnan", |c| c.test("IsNaN", &[c.tensor(0)])),
    ("rsqrt", |c| c.op("Reciprocal", &[c.op("Sqrt", &[widened(c)])])),
    ("log2", |c| with(c, "Mul", c.op("Log", &[widened(c)]), LOG2_E)),
    ("log10", |c| with(c, "Mul", c.op("Log", &[widened(c)]), LOG10_E)),
    ("log1p", |c| c.op("Log", &[with(c, "Add", widened(c), 1.0)])),
    ("expm1", |c| with(c, "Sub", c.op("Exp", &[widened(c)]), 1.0)),
    ("logit", logit),
    ("elu", elu),
    ("gelu", |c| c.op_with("Gelu", &[c.tensor(0)], &[("approximate", Text(c.text(1)))])),
    ("glu", glu),
    ("hardsigmoid", |c| c.op_with("HardSigmoid", &[c.tensor(0)], &[("alpha", Float(1.0 / 6.0))])),
    ("leaky_relu", |c| c.op_with("LeakyRelu", &[c.tensor(0)], &[("alpha", c.single(c.float(1)))])),
    ("prelu", prelu),
    ("silu", |c| c.op("Mul", &[c.tensor(0), c.op("Sigmoid", &[c.tensor(0)])])),
    ("add", |c| scaled_sum(c, "Add", [0, 1])),
    ("sub", |c| scaled_sum(c, "Sub", [0, 1])),
    ("rsub", |c| scaled_sum(c, "Sub", [1, 0])),
    ("mul", |c| c.op("Mul", &pair(c, working(c)))),
    ("div", |c| quotient(c, if c.node.args.len() > 2 { c.text(2) } else { "" })),
    ("floor_divide", |c| quotient(c, "floor")),
    ("fmod", fmod),
    ("remainder", remainder),
    ("pow", |c| c.op("Pow", &pair(c, working(c)))),
    ("maximum", |c| c.op("Max", &pair(c, working(c)))),
    ("minimum", |c| c.op("Min", &pair(c, working(c)))),
    ("eq", |c| c.test("Equal", &pair(c, common(c)))),
    ("ne", |c| c.op("Not", &[c.test("Equal", &pair(c, common(c)))])),
    ("lt", |c| ordered(c, "Less")),
    ("le", |c| ordered(c, "LessOrEqual")),
    ("gt", |c| ordered(c, "Greater")),
    ("ge", |c| ordered(c, "GreaterOrEqual")),
    ("logical_and", |c| logical(c, "And")),
    ("logical_or", |c| logical(c, "Or")),
    ("logical_xor", |c| logical(c, "Xor")),
    ("logical_not", |c| c.op("Not", &[c.operand(0, DType::Bool)])),
    ("bitwise_and", |c| bitwise(c, "And", &pair(c, c.dtype()))),
    ("bitwise_or", |c| bitwise(c, "Or", &pair(c, c.dtype()))),
    ("bitwise_xor", |c| bitwise(c, "Xor", &pair(c, c.dtype()))),
    ("bitwise_not", |c| bitwise(c, "Not", &[c.tensor(0)])),
    ("bitwise_left_shift", |c| shift(c, "LEFT")),
    ("bitwise_right_shift", |c| shift(c, "RIGHT")),
    ("clamp.out", clip),
    ("hardtanh", clip),
    ("clamp.Tensor_out", clamp),
    ("where", |c| c.choose(c.tensor(0), c.operand(1, c.dtype()), c.operand(2, c.dtype()))),
    ("masked_fill", |c| c.choose(c.tensor(1), c.operand(2, c.dtype()), c.tensor(0))),
];

/// The result's dtype, unless ONNX has no arithmetic in it or a scalar would overflow it.
fn working(c: &Call) -> DType {
    let (dtype, format) = (c.dtype(), Format::of(c.dtype()));
    let overflows = |arg: &Arg| matches!(arg, Arg::Number(it) if it.to_f64().abs() > format.max());
    let is_short = dtype == DType::Bool || (dtype.is_float() && c.node.args.iter().any(overflows));
    if is_short { wide(dtype) } else { dtype }
}

fn common(c: &Call) -> DType {
    common_dtype(&c.node.args[..2], |id| (c.case.tensors[id].dtype, c.case.tensors[id].shape.len()))
}

fn pair(c: &Call, dtype: DType) -> [Value; 2] {
    [0, 1].map(|arg| c.operand(arg, dtype))
}

fn function(c: &Call, name: &str) -> Value {
    c.op(name, &[c.operand(0, working(c))])
}

fn widened(c: &Call) -> Value {
    c.operand(0, wide(c.dtype()))
}

pub fn with(c: &Call, name: &str, x: Value, constant: f64) -> Value {
    c.op(name, &[x, c.real(constant, x.dtype)])
}

fn rounded(c: &Call, round: impl Fn(Value) -> Value) -> Value {
    c.require(c.dtype().is_float(), "ONNX rounds only floats");
    round(c.tensor(0))
}

fn is_negative(c: &Call, x: Value) -> Value {
    c.test("Less", &[x, c.real(0.0, x.dtype)])
}

fn truncated(c: &Call, x: Value) -> Value {
    c.choose(is_negative(c, x), c.op("Ceil", &[x]), c.op("Floor", &[x]))
}

fn logit(c: &Call) -> Value {
    let mut x = widened(c);
    if c.has(1) {
        x = c.op("Clip", &[x, c.real(c.float(1), x.dtype), c.real(1.0 - c.float(1), x.dtype)]);
    }
    c.op("Log", &[c.op("Div", &[x, c.op("Sub", &[c.real(1.0, x.dtype), x])])])
}

fn elu(c: &Call) -> Value {
    let [alpha, scale, input_scale] = [1, 2, 3].map(|arg| c.float(arg));
    c.require(input_scale == 1.0, "ONNX's Elu does not scale its input");
    c.require(
        (alpha * scale).abs() <= 8.0,
        "a large alpha magnifies what ONNX's formula for Elu cancels",
    );
    let settings = [("alpha", c.single(alpha)), ("gamma", c.single(scale))];
    match scale {
        1.0 => c.op_with("Elu", &[c.tensor(0)], &settings[..1]),
        _ => c.op_with("Selu", &[c.tensor(0)], &settings),
    }
}

fn glu(c: &Call) -> Value {
    let settings = [("axis", Int(c.int(1))), ("num_outputs", Int(2))];
    let halves = c.node("Split", &[widened(c)], &settings, &[wide(c.dtype()); 2]);
    c.op("Mul", &[halves[0], c.op("Sigmoid", &[halves[1]])])
}

fn prelu(c: &Call) -> Value {
    let shape: Vec<_> =
        (1..c.rank(0)).map(|dim| if dim == 1 { c.shape(1)[0] } else { 1 }).collect();
    c.op("PRelu", &[c.tensor(0), c.reshape(c.tensor(1), &shape)])
}

fn scaled_sum(c: &Call, name: &str, args: [usize; 2]) -> Value {
    let [first, mut second] = args.map(|arg| c.operand(arg, working(c)));
    if c.float(2) != 1.0 {
        second = c.op("Mul", &[second, c.cast(c.operand(2, c.dtype()), second.dtype)]);
    }
    c.op(name, &[first, second])
}

/// Whether a remainder is left, and has another sign than the divisor.
fn is_opposed(c: &Call, rest: Value, divisor: Value) -> Value {
    let is_left = c.op("Not", &[c.test("Equal", &[rest, c.real(0.0, rest.dtype)])]);
    c.op("And", &[is_left, c.op("Xor", &[is_negative(c, rest), is_negative(c, divisor)])])
}

fn quotient(c: &Call, mode: &str) -> Value {
    let [a, b] = pair(c, working(c));
    let quotient = c.op("Div", &[a, b]);
    match (mode, a.dtype.is_float()) {
        ("trunc", true) => truncated(c, quotient),
        ("floor", true) => c.op("Floor", &[quotient]),
        ("floor", false) if a.dtype != DType::U8 => {
            let rest = c.op("Sub", &[a, c.op("Mul", &[quotient, b])]);
            c.op("Sub", &[quotient, c.cast(is_opposed(c, rest, b), a.dtype)])
        }
        _ => quotient,
    }
}

/// In opset 22, `Mod` truncates only floats, and floors only integers.
fn fmod(c: &Call) -> Value {
    let [a, b] = pair(c, c.dtype());
    match a.dtype.is_float() {
        true => c.op_with("Mod", &[a, b], &[("fmod", Int(1))]),
        false => c.op("Sub", &[a, c.op("Mul", &[c.op("Div", &[a, b]), b])]),
    }
}

fn remainder(c: &Call) -> Value {
    let [a, b] = pair(c, c.dtype());
    if !a.dtype.is_float() {
        return c.op("Mod", &[a, b]);
    }
    let rest = c.op_with("Mod", &[a, b], &[("fmod", Int(1))]);
    c.choose(is_opposed(c, rest, b), c.op("Add", &[rest, b]), rest)
}

/// ONNX does not order bools.
pub fn orderable(c: &Call, x: Value) -> Value {
    if x.dtype == DType::Bool { c.cast(x, DType::I32) } else { x }
}

fn ordered(c: &Call, name: &str) -> Value {
    c.test(name, &pair(c, common(c)).map(|it| orderable(c, it)))
}

fn logical(c: &Call, name: &str) -> Value {
    c.op(name, &pair(c, common(c)).map(|it| c.cast(it, DType::Bool)))
}

fn bitwise(c: &Call, name: &str, operands: &[Value]) -> Value {
    c.op(&if c.dtype() == DType::Bool { name.into() } else { format!("Bitwise{name}") }, operands)
}

fn shift(c: &Call, direction: &str) -> Value {
    c.op_with("BitShift", &pair(c, c.dtype()), &[("direction", Text(direction))])
}

fn clip(c: &Call) -> Value {
    let (dtype, (least, most)) = (c.dtype(), int_range(c.dtype()));
    c.require(
        [1, 2].iter().all(|&arg| !(c.has(arg) && c.float(arg).is_nan())),
        "ONNX leaves open a limit of NaN",
    );
    let limit = |arg, infinity| match (c.has(arg), dtype.is_float()) {
        (true, true) => c.operand(arg, dtype),
        // Left out, it would be the largest finite number.
        (false, true) => c.real(infinity, dtype),
        (true, false) => match converted(c.number(arg), DType::I64) {
            Number::Int(whole) => c.filled(Number::Int(whole.clamp(least, most)), dtype, &[]),
            Number::Real(_) => unreachable!("the oracle takes no other limit"),
        },
        (false, false) => ABSENT,
    };
    c.op("Clip", &[c.operand(0, dtype), limit(1, f64::NEG_INFINITY), limit(2, f64::INFINITY)])
}

fn clamp(c: &Call) -> Value {
    let limits = [(1, "Max"), (2, "Min")].into_iter().filter(|it| c.has(it.0));
    limits
        .fold(c.operand(0, working(c)), |x, (arg, name)| c.op(name, &[x, c.operand(arg, x.dtype)]))
}
