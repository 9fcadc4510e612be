//! Reading and writing at positions that other tensors give.

use super::Recipes;
use crate::case::{Arg, TensorId};
use crate::format::onnx::builder::Setting::{Int, Text};
use crate::format::onnx::builder::{Value, signed};
use crate::format::onnx::call::Call;
use crate::ops::broadcast_shape;
use crate::tensor::dtype::DType::{Bool, I64};
use crate::tensor::{Shape, element_count};

pub const RECIPES: Recipes = &[
    ("index_select", index_select),
    ("embedding", |c| c.op("Gather", &[c.tensor(0), c.tensor(1)])),
    ("gather", |c| c.along("GatherElements", &[subject(c), c.tensor(2)], c.int(1))),
    ("scatter.src_out", |c| scatter(c, source(c), false)),
    ("scatter.value_out", |c| scatter(c, c.expand(c.operand(3, c.dtype()), c.shape(2)), false)),
    ("scatter_add", |c| scatter(c, source(c), true)),
    ("index", index),
    ("index_put.out", index_put),
    ("masked_select", masked_select),
    ("nonzero", |c| true_places(c, subject(c))),
];

fn subject(c: &Call) -> Value {
    c.require(c.rank(0) > 0, "ONNX has no position in a tensor of rank 0");
    c.tensor(0)
}

fn index_select(c: &Call) -> Value {
    let indices = if c.rank(2) == 0 { c.reshape(c.tensor(2), &[1]) } else { c.tensor(2) };
    c.along("Gather", &[c.tensor(0), indices], c.int(1))
}

/// PyTorch takes a source that is larger than the indices.
fn source(c: &Call) -> Value {
    match c.shape(3) == c.shape(2) {
        true => c.tensor(3),
        false => {
            c.op("Slice", &[c.tensor(3), c.list(&vec![0; c.rank(2)]), c.list(&signed(c.shape(2)))])
        }
    }
}

fn reduction(c: &Call, accumulates: bool) -> &'static str {
    c.require(!accumulates || c.dtype() != Bool, "ONNX does not add bools");
    if accumulates { "add" } else { "none" }
}

fn scatter(c: &Call, updates: Value, accumulates: bool) -> Value {
    let settings = [("axis", Int(c.int(1))), ("reduction", Text(reduction(c, accumulates)))];
    c.op_with("ScatterElements", &[subject(c), c.tensor(2), updates], &settings)
}

/// The index of each, in a row.
fn true_places(c: &Call, x: Value) -> Value {
    c.permute(c.node("NonZero", &[x], &[], &[I64])[0], &[1, 0])
}

/// The index tensors, each with the position that it has in the list.
fn indices(c: &Call) -> Vec<(usize, TensorId)> {
    let Arg::Tensors(ids) = &c.node.args[1] else {
        unreachable!("the argument is a list of tensors")
    };
    ids.iter().enumerate().filter_map(|(position, id)| Some((position, (*id)?))).collect()
}

fn common_shape(c: &Call, ids: impl Iterator<Item = TensorId>) -> Shape {
    ids.fold(Shape::new(), |shape, id| broadcast_shape(&shape, c.shape_of(id)).unwrap_or(shape))
}

/// The indices side by side in a last dimension, and their shape without that.
fn tuples(c: &Call) -> (Value, Shape) {
    let indices = indices(c);
    let is_leading =
        indices.iter().enumerate().all(|(dim, it)| it.0 == dim && c.value(it.1).dtype != Bool);
    c.require(is_leading, "ONNX indexes only the first dimensions together, and by positions");
    let (shape, last) = (common_shape(c, indices.iter().map(|it| it.1)), c.list(&[-1]));
    let column = |&(_, id): &(usize, TensorId)| {
        c.op("Unsqueeze", &[c.expand(c.cast(c.value(id), I64), &shape), last])
    };
    (c.along("Concat", &indices.iter().map(column).collect::<Vec<_>>(), -1), shape)
}

fn index(c: &Call) -> Value {
    match indices(c)[..] {
        [(dim, id)] if c.value(id).dtype != Bool => {
            c.along("Gather", &[c.tensor(0), c.value(id)], dim as i64)
        }
        [(0, mask)] => c.op("GatherND", &[c.tensor(0), true_places(c, c.value(mask))]),
        _ => c.op("GatherND", &[c.tensor(0), tuples(c).0]),
    }
}

fn index_put(c: &Call) -> Value {
    let (tuples, shape) = tuples(c);
    let updates = c.expand(c.tensor(2), &[&shape, &c.shape(0)[indices(c).len()..]].concat());
    c.op_with(
        "ScatterND",
        &[c.tensor(0), tuples, updates],
        &[("reduction", Text(reduction(c, c.flag(3))))],
    )
}

fn masked_select(c: &Call) -> Value {
    let shape = common_shape(c, c.node.operands());
    c.op(
        "Compress",
        &[0, 1].map(|arg| c.reshape(c.expand(c.tensor(arg), &shape), &[element_count(&shape)])),
    )
}
