//! Quantizing and dequantizing.

use super::Recipes;
use crate::case::{Arg, Role, Source, Stage};
use crate::format::onnx::builder::Setting::Int;
use crate::format::onnx::builder::{ABSENT, Settings, Value};
use crate::format::onnx::call::Call;
use crate::tensor::dtype::DType::{self, F32, I32};
use crate::tensor::dtype::int_range;
use crate::tensor::{Array, Elements, Number, element_count};

pub const RECIPES: Recipes = &[
    ("quantize_per_tensor", by_tensor),
    ("dequantize_per_tensor", by_tensor),
    ("quantize_per_channel", by_channel),
    ("dequantize_per_channel", by_channel),
    ("quantize_per_token", by_token),
    ("dequantize_per_token", by_token),
    ("quantize_per_channel_group", by_group),
    ("dequantize_per_channel_group", by_group),
];

fn by_tensor(c: &Call) -> Value {
    stage(c, c.tensor(0), &[], &[])
}

fn by_channel(c: &Call) -> Value {
    stage(c, c.tensor(0), c.shape(1), &[("axis", Int(c.int(3)))])
}

fn by_token(c: &Call) -> Value {
    let (tokens, width) = (element_count(c.shape(1)), c.shape(0)[c.rank(0) - 1]);
    c.shaped(stage(c, c.reshape(c.tensor(0), &[tokens, width]), &[tokens], &[("axis", Int(0))]))
}

fn by_group(c: &Call) -> Value {
    let blocks = [c.shape(0)[0], c.shape(0)[1] / c.int(6) as usize];
    stage(c, c.tensor(0), &blocks, &[("axis", Int(1)), ("block_size", Int(c.int(6)))])
}

/// Scales or zero points. Optimizers look for constants there, so a constant is converted at once.
fn parameter(c: &Call, arg: usize, dtype: DType, shape: &[usize]) -> Value {
    let Arg::Tensor(id) = c.node.args[arg] else {
        return if c.has(arg) { c.operand(arg, dtype) } else { ABSENT };
    };
    match &c.case.tensors[id].source {
        Source::Constant(contents) => c.constant(&Array::new(dtype, shape, contents.data.iter())),
        _ if c.shape(arg) == shape => c.operand(arg, dtype),
        _ => c.reshape(c.operand(arg, dtype), shape),
    }
}

/// The scales have this shape.
fn stage(c: &Call, x: Value, shape: &[usize], settings: Settings) -> Value {
    let quantizes = c.node.operator.stage == Some(Stage::Quantize);
    let steps = if quantizes { c.dtype() } else { x.dtype };
    c.require(steps != I32, "ONNX has no zero point for i32");
    let (scales, zeros) = (parameter(c, 1, F32, shape), parameter(c, 2, steps, shape));
    if !quantizes {
        return c.node("DequantizeLinear", &[x, scales, zeros], settings, &[F32])[0];
    }
    let saturated =
        c.node("QuantizeLinear", &[c.cast(x, F32), scales, zeros], settings, &[steps])[0];
    let first = c.node.operator.parameters.iter().position(|it| it.role == Role::Limit);
    let limits = [0, 1].map(|end| c.int(first.expect("a stage has limits") + end));
    if int_range(steps) == limits.into() {
        return saturated;
    }
    let [least, most] = limits.map(|limit| c.filled(Number::Int(limit), I32, &[]));
    c.op("Clip", &[c.cast(saturated, I32), least, most])
}
