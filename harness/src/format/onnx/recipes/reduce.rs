//! Reductions, scans and choices along dimensions.

use super::Recipes;
use super::elementwise::{orderable, with};
use crate::format::onnx::builder::Setting::Int;
use crate::format::onnx::builder::{ABSENT, Value};
use crate::format::onnx::call::{Call, wide};
use crate::tensor::dtype::DType::{Bool, I64};
use crate::tensor::element_count;

pub const RECIPES: Recipes = &[
    ("sum", |c| over(c, "ReduceSum", c.ints(1), c.flag(2))),
    ("mean.out", |c| over(c, "ReduceMean", c.ints(1), c.flag(2))),
    ("mean.dtype_out", |c| over(c, "ReduceMean", &[], false)),
    ("prod.out", |c| over(c, "ReduceProd", &[], false)),
    ("prod.int_out", |c| over(c, "ReduceProd", &[c.int(1)], c.flag(2))),
    ("amax", |c| over(c, "ReduceMax", c.ints(1), c.flag(2))),
    ("amin", |c| over(c, "ReduceMin", c.ints(1), c.flag(2))),
    ("max.unary_out", |c| over(c, "ReduceMax", &[], false)),
    ("min.unary_out", |c| over(c, "ReduceMin", &[], false)),
    ("max.dim_max", |c| with_places(c, "ReduceMax", "ArgMax")),
    ("min.dim_min", |c| with_places(c, "ReduceMin", "ArgMin")),
    ("argmax", |c| places(c, "ArgMax")),
    ("argmin", |c| places(c, "ArgMin")),
    ("any.all_out", |c| any(c, &[], false)),
    ("any.out", |c| any(c, &[c.int(1)], c.flag(2))),
    ("any.dims_out", |c| match c.ints(1) {
        [] if c.has(1) => c.op("Identity", &[c.operand(0, Bool)]),
        dims => any(c, dims, c.flag(2)),
    }),
    ("var.out", |c| variance(c, c.float(2))),
    ("var.correction_out", corrected),
    ("var_mean", corrected),
    ("cumsum", |c| {
        along_lanes(c, c.operand(0, c.dtype()), |x| c.op("CumSum", &[x, c.index(c.int(1))]))
    }),
    ("_softmax", |c| along_lanes(c, c.tensor(0), |x| c.along("Softmax", &[x], c.int(1)))),
    ("_log_softmax", |c| along_lanes(c, c.tensor(0), |x| c.along("LogSoftmax", &[x], c.int(1)))),
    ("topk", topk),
];

/// No dimensions stand for all.
pub fn reduce(c: &Call, name: &str, x: Value, dims: &[i64], keeps_dims: bool) -> Value {
    let axes = if dims.is_empty() || c.rank(0) == 0 { ABSENT } else { c.list(dims) };
    c.op_with(name, &[x, axes], &[("keepdims", Int(keeps_dims.into()))])
}

fn over(c: &Call, name: &str, dims: &[i64], keeps_dims: bool) -> Value {
    reduce(c, name, c.operand(0, c.dtype()), dims, keeps_dims)
}

fn any(c: &Call, dims: &[i64], keeps_dims: bool) -> Value {
    reduce(c, "ReduceMax", c.operand(0, Bool), dims, keeps_dims)
}

/// ONNX has no dimension to name in a tensor of rank 0.
fn along_lanes(c: &Call, x: Value, apply: impl Fn(Value) -> Value) -> Value {
    if c.rank(0) == 0 { c.shaped(apply(c.reshape(x, &[1]))) } else { apply(x) }
}

fn places(c: &Call, name: &str) -> Value {
    let find = |x, axis, keeps_dims: bool| {
        c.node(name, &[x], &[("axis", Int(axis)), ("keepdims", Int(keeps_dims.into()))], &[I64])[0]
    };
    let x = orderable(c, c.tensor(0));
    match c.has(1) && c.rank(0) > 0 {
        true => find(x, c.int(1), c.flag(2)),
        false => c.shaped(find(c.op("Reshape", &[x, c.list(&[-1])]), 0, false)),
    }
}

fn with_places(c: &Call, of_values: &str, of_places: &str) -> Value {
    if c.wants(1) {
        c.give(1, places(c, of_places));
    }
    over(c, of_values, &[c.int(1)], c.flag(2))
}

fn corrected(c: &Call) -> Value {
    variance(c, if c.has(2) { c.float(2) } else { 1.0 })
}

fn variance(c: &Call, correction: f64) -> Value {
    let (x, dims) = (c.operand(0, wide(c.dtype())), c.ints(1));
    if c.node.results.len() > 1 && c.wants(1) {
        c.give(1, reduce(c, "ReduceMean", x, dims, c.flag(3)));
    }
    let distances = c.op("Sub", &[x, reduce(c, "ReduceMean", x, dims, true)]);
    let squares = reduce(c, "ReduceSum", c.op("Mul", &[distances, distances]), dims, c.flag(3));
    let count = element_count(c.shape(0)) / element_count(c.result_shape(0)).max(1);
    with(c, "Div", squares, (count as f64 - correction).max(0.0))
}

fn topk(c: &Call) -> Value {
    c.require(
        c.int(1) > 0 && c.rank(0) > 0,
        "ONNX's TopK takes at least one element along a dimension",
    );
    let settings = [("axis", Int(c.int(2))), ("largest", Int(c.int(3))), ("sorted", Int(c.int(4)))];
    let results = c.node("TopK", &[c.tensor(0), c.list(&[c.int(1)])], &settings, &[c.dtype(), I64]);
    c.give(1, results[1]);
    results[0]
}
