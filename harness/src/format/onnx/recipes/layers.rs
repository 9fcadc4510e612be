//! Matrix products, norms and attention.

use super::Recipes;
use super::elementwise::with;
use super::reduce::reduce;
use crate::format::onnx::builder::Setting::Int;
use crate::format::onnx::builder::{ABSENT, Value};
use crate::format::onnx::call::{Call, wide};
use crate::tensor::dtype::DType::{Bool, F32, F64};
use crate::tensor::{Number, element_count};

pub const RECIPES: Recipes = &[
    ("mm", product),
    ("bmm", |c| c.op("MatMul", &[c.tensor(0), c.tensor(1)])),
    ("addmm", addmm),
    ("linear", linear),
    ("native_layer_norm", layer_norm),
    ("native_group_norm", group_norm),
    ("_native_batch_norm_legit_no_training", batch_norm),
    ("scaled_dot_product_attention", attention),
];

/// The vector that was given this dimension to make a factor, if that is how the factor came about.
fn vector(c: &Call, arg: usize, dim: i64) -> Option<Value> {
    let source = Call { node: &c.case.nodes[c.case.producer(c.id(arg))?], ..*c };
    let is_raised =
        source.node.operator.base_name() == "unsqueeze_copy" && source.int(1).rem_euclid(2) == dim;
    is_raised.then(|| source.tensor(0))
}

/// `mm` takes no vector, so a graph makes a matrix of one. ONNX's `MatMul` takes it as it is.
fn product(c: &Call) -> Value {
    match [vector(c, 0, 0), vector(c, 1, 1)] {
        [None, None] => c.op("MatMul", &[c.tensor(0), c.tensor(1)]),
        [a, b] => c.shaped(
            c.op("MatMul", &[a.unwrap_or_else(|| c.tensor(0)), b.unwrap_or_else(|| c.tensor(1))]),
        ),
    }
}

fn addmm(c: &Call) -> Value {
    let [beta, alpha] = [c.float(3), c.float(4)];
    let is_exact = |value: f64| match c.dtype() {
        F64 => f64::from(value as f32) == value,
        other => other.is_float() || value == 1.0,
    };
    c.require(is_exact(alpha) && is_exact(beta), "the coefficients of ONNX's Gemm are f32");
    let bias = if beta == 0.0 { ABSENT } else { c.tensor(0) };
    c.op_with(
        "Gemm",
        &[c.tensor(1), c.tensor(2), bias],
        &[("alpha", c.single(alpha)), ("beta", c.single(beta))],
    )
}

fn optional(c: &Call, arg: usize) -> Value {
    if c.has(arg) { c.tensor(arg) } else { ABSENT }
}

fn linear(c: &Call) -> Value {
    if c.rank(0) == 2 {
        return c.op_with(
            "Gemm",
            &[c.tensor(0), c.tensor(1), optional(c, 2)],
            &[("transB", Int(1))],
        );
    }
    let product = c.op("MatMul", &[c.tensor(0), c.permute(c.tensor(1), &[1, 0])]);
    if c.has(2) { c.op("Add", &[product, c.tensor(2)]) } else { product }
}

/// The weight at `arg` and the bias after it. One that the call lacks is neutral, of this shape.
fn affine(c: &Call, arg: usize, shape: &[usize]) -> [Value; 2] {
    [(arg, 1), (arg + 1, 0)].map(|(arg, neutral)| match c.has(arg) {
        true => c.tensor(arg),
        false => c.filled(Number::Int(neutral), c.dtype(), shape),
    })
}

fn layer_norm(c: &Call) -> Value {
    // ONNX lets the two broadcast, and optimizers overlook that. Its defining function does too, so a dtype
    // for which a runtime may have no kernel gets the whole shape.
    let broadcasts = c.dtype() == F32 && !c.has(2) && !c.has(3);
    let rank = if broadcasts { 1 } else { c.ints(1).len() };
    let [weight, bias] = affine(c, 2, &c.shape(0)[c.rank(0) - rank..]);
    let settings = [("axis", Int(-(c.ints(1).len() as i64))), ("epsilon", c.single(c.float(4)))];
    let dtypes = &[c.dtype(), F32, F32][..if c.wants(1) || c.wants(2) { 3 } else { 1 }];
    let results = c.node("LayerNormalization", &[c.tensor(0), weight, bias], &settings, dtypes);
    (1..results.len()).for_each(|result| c.give(result, results[result]));
    results[0]
}

fn group_norm(c: &Call) -> Value {
    if c.wants(1) || c.wants(2) {
        let [batch, channels, area, groups] = [3, 4, 5, 6].map(|arg| c.int(arg) as usize);
        let x = c.reshape(c.operand(0, F32), &[batch, groups, channels / groups * area]);
        let distances = c.op("Sub", &[x, reduce(c, "ReduceMean", x, &[2], true)]);
        let variance = reduce(c, "ReduceMean", c.op("Mul", &[distances, distances]), &[2], false);
        c.give(1, reduce(c, "ReduceMean", x, &[2], false));
        c.give(2, c.op("Reciprocal", &[c.op("Sqrt", &[with(c, "Add", variance, c.float(7))])]));
    }
    let [weight, bias] = affine(c, 1, &c.shape(0)[1..2]);
    let settings = [("num_groups", Int(c.int(6))), ("epsilon", c.single(c.float(7)))];
    c.op_with("GroupNormalization", &[c.tensor(0), weight, bias], &settings)
}

fn batch_norm(c: &Call) -> Value {
    for result in [1, 2].into_iter().filter(|&it| c.wants(it)) {
        c.give(result, c.filled(Number::Int(0), c.dtype(), &[0]));
    }
    let [weight, bias] = affine(c, 1, &c.shape(0)[1..2]);
    let inputs = [c.tensor(0), weight, bias, c.tensor(3), c.tensor(4)];
    c.op_with("BatchNormalization", &inputs, &[("epsilon", c.single(c.float(6)))])
}

fn attention(c: &Call) -> Value {
    let ([queries, keys], rank) = ([c.shape(0), c.shape(1)], c.rank(1));
    c.require(
        queries[..queries.len() - 2] == keys[..rank - 2],
        "the ONNX form of attention shares no heads",
    );
    c.require(element_count(keys) > 0, "the ONNX form of attention needs keys");
    c.require(
        !c.has(3) || c.tensor(3).dtype != Bool,
        "ONNX's Softmax has no answer for a row that is masked whole",
    );
    let [query, key, value] = [0, 1, 2].map(|arg| c.operand(arg, wide(c.dtype())));
    let mut order: Vec<_> = (0..rank as i64).collect();
    order.swap(rank - 2, rank - 1);
    let scale = if c.has(6) { c.float(6) } else { (keys[rank - 1] as f64).sqrt().recip() };
    let mut scores = with(c, "Mul", c.op("MatMul", &[query, c.permute(key, &order)]), scale);
    if c.has(3) {
        scores = c.op("Add", &[scores, c.operand(3, scores.dtype)]);
    }
    if c.flag(5) {
        let all = c.expand(c.real(1.0, F32), &[queries[queries.len() - 2], keys[rank - 2]]);
        let is_earlier = c.cast(c.op_with("Trilu", &[all], &[("upper", Int(0))]), Bool);
        scores = c.choose(is_earlier, scores, c.real(f32::MIN.into(), scores.dtype));
    }
    c.op("MatMul", &[c.along("Softmax", &[scores], -1), value])
}
