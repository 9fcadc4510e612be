//! Making tensors, and moving their elements about.

use super::Recipes;
use crate::bound::Accepted;
use crate::format::onnx::builder::Setting::{Int, Tensor, Text};
use crate::format::onnx::builder::{ABSENT, Value, converted, signed};
use crate::format::onnx::call::Call;
use crate::ops::Context;
use crate::oracle::forecast::answer;
use crate::tensor::dtype::DType::I64;
use crate::tensor::dtype::int_range;
use crate::tensor::{Array, Elements, Number, element_count};

pub const RECIPES: Recipes = &[
    ("alias_copy", same),
    ("clone", same),
    ("detach_copy", same),
    ("lift_fresh_copy", same),
    ("_to_copy", |c| if c.tensor(0).dtype == c.dtype() { same(c) } else { c.tensor(0) }),
    ("copy.out", spread),
    ("fill.Tensor_out", spread),
    ("fill.Scalar_out", |c| full(c, c.number(1))),
    ("full_like", |c| full(c, c.number(1))),
    ("full", |c| full(c, c.number(1))),
    ("scalar_tensor", |c| full(c, c.number(0))),
    ("zeros", |c| full(c, Number::Int(0))),
    ("ones", |c| full(c, Number::Int(1))),
    ("arange.out", |c| range(c, [Number::Int(0), c.number(0), Number::Int(1)])),
    ("arange.start_out", |c| range(c, [0, 1, 2].map(|arg| c.number(arg)))),
    ("view_copy", view),
    ("squeeze_copy.dim_out", |c| squeeze(c, &[c.int(1)])),
    ("squeeze_copy.dims_out", |c| squeeze(c, c.ints(1))),
    ("unsqueeze_copy", |c| c.op("Unsqueeze", &[c.tensor(0), c.list(&[c.int(1)])])),
    ("permute_copy", |c| {
        c.permute(c.tensor(0), &c.ints(1).iter().map(|&dim| c.axis(dim) as i64).collect::<Vec<_>>())
    }),
    ("transpose_copy", |c| transpose(c, c.int(1), c.int(2))),
    ("t_copy", |c| transpose(c, 0, -1)),
    ("expand_copy", |c| c.expand(c.tensor(0), c.result_shape(0))),
    ("repeat", repeat),
    ("flip", flip),
    ("roll", roll),
    ("slice_copy", slice),
    ("narrow_copy", narrow),
    ("select_copy", |c| c.along("Gather", &[c.tensor(0), c.index(c.int(2))], c.int(1))),
    ("tril", |c| c.op_with("Trilu", &[c.tensor(0), c.index(c.int(1))], &[("upper", Int(0))])),
    ("pixel_shuffle", pixel_shuffle),
    ("pixel_unshuffle", pixel_unshuffle),
    ("as_strided_copy", gathered),
    ("diagonal_copy", gathered),
    ("select_scatter", gathered),
    ("slice_scatter", gathered),
    ("unfold_copy", gathered),
    ("cat", cat),
    ("stack", stack),
    ("split_copy", split),
    ("split_with_sizes_copy", split),
    ("unbind_copy", unbind),
    ("constant_pad_nd", |c| pad(c, "constant", c.operand(2, c.dtype()))),
    ("reflection_pad1d", |c| pad(c, "reflect", ABSENT)),
    ("reflection_pad2d", |c| pad(c, "reflect", ABSENT)),
    ("reflection_pad3d", |c| pad(c, "reflect", ABSENT)),
    ("replication_pad1d", |c| pad(c, "edge", ABSENT)),
    ("replication_pad2d", |c| pad(c, "edge", ABSENT)),
    ("replication_pad3d", |c| pad(c, "edge", ABSENT)),
];

fn same(c: &Call) -> Value {
    c.op("Identity", &[c.tensor(0)])
}

fn spread(c: &Call) -> Value {
    c.expand(c.operand(1, c.dtype()), c.result_shape(0))
}

fn full(c: &Call, number: Number) -> Value {
    let value = Array::new(c.dtype(), &[1], [converted(number, c.dtype())]);
    let shape = c.list(&signed(c.result_shape(0)));
    c.node("ConstantOfShape", &[shape], &[("value", Tensor(&value))], &[c.dtype()])[0]
}

fn range(c: &Call, [start, mut end, step]: [Number; 3]) -> Value {
    let (dtype, count) = (c.dtype(), c.result_shape(0)[0] as f64);
    let span = (end.to_f64() - start.to_f64()).abs() + step.to_f64().abs();
    if dtype.is_float() {
        // Half a step short, so that no rounding changes the count.
        end = Number::Real(start.to_f64() + (count - 0.5) * step.to_f64());
        let reach = (start.to_f64().abs() + span) / step.to_f64().abs();
        c.require(reach < 1e6, "in f32, the count of so fine a range is not certain");
    } else {
        c.require(
            span <= int_range(dtype).1 as f64,
            "ONNX leaves open a range whose length overflows",
        );
    }
    c.op("Range", &[start, end, step].map(|number| c.filled(number, dtype, &[])))
}

fn view(c: &Call) -> Value {
    match c.case.tensors[c.id(0)].byte_len() {
        0 => c.shaped(c.tensor(0)),
        _ => c.op("Reshape", &[c.tensor(0), c.list(c.ints(1))]),
    }
}

fn squeeze(c: &Call, dims: &[i64]) -> Value {
    let ones: Vec<_> =
        dims.iter().copied().filter(|&dim| c.shape(0).get(c.axis(dim)) == Some(&1)).collect();
    if ones.is_empty() { same(c) } else { c.op("Squeeze", &[c.tensor(0), c.list(&ones)]) }
}

fn transpose(c: &Call, first: i64, second: i64) -> Value {
    let mut order: Vec<_> = (0..c.rank(0) as i64).collect();
    if !order.is_empty() {
        order.swap(c.axis(first), c.axis(second));
    }
    c.permute(c.tensor(0), &order)
}

fn repeat(c: &Call) -> Value {
    let added: Vec<_> = (0..(c.ints(1).len() - c.rank(0)) as i64).collect();
    let x = if added.is_empty() {
        c.tensor(0)
    } else {
        c.op("Unsqueeze", &[c.tensor(0), c.list(&added)])
    };
    if c.ints(1).is_empty() { same(c) } else { c.op("Tile", &[x, c.list(c.ints(1))]) }
}

fn flip(c: &Call) -> Value {
    let dims = c.ints(1);
    if dims.is_empty() || c.rank(0) == 0 || c.case.tensors[c.id(0)].byte_len() == 0 {
        return same(c);
    }
    let each = |value| c.list(&vec![value; dims.len()]);
    c.op("Slice", &[c.tensor(0), each(-1), each(i64::MIN), c.list(dims), each(-1)])
}

fn roll(c: &Call) -> Value {
    let turn = |x, axis, size: usize, shift: i64| {
        let cut = size as i64 - shift.rem_euclid(size.max(1) as i64);
        c.along("Concat", &[c.slice(x, axis, cut, i64::MAX), c.slice(x, axis, 0, cut)], axis)
    };
    if c.ints(2).is_empty() {
        let count = element_count(c.shape(0));
        return c.shaped(turn(c.reshape(c.tensor(0), &[count]), 0, count, c.ints(1)[0]));
    }
    let turns = c.ints(2).iter().zip(c.ints(1));
    turns.fold(c.tensor(0), |x, (&dim, &shift)| turn(x, dim, c.shape(0)[c.axis(dim)], shift))
}

fn slice(c: &Call) -> Value {
    let [start, end, axis, step] =
        [c.int_or(2, 0), c.int_or(3, i64::MAX), c.int(1), c.int(4)].map(|it| c.list(&[it]));
    c.op("Slice", &[c.tensor(0), start, end, axis, step])
}

fn narrow(c: &Call) -> Value {
    let start = c.int(2) + if c.int(2) < 0 { c.shape(0)[c.axis(c.int(1))] as i64 } else { 0 };
    c.slice(c.tensor(0), c.int(1), start, start + c.int(3))
}

/// The count of images, and the sizes of each.
fn images(shape: &[usize]) -> [usize; 4] {
    let (outer, [channels, rows, columns]) =
        shape.split_last_chunk().expect("an image has three dimensions");
    [element_count(outer), *channels, *rows, *columns]
}

fn pixel_shuffle(c: &Call) -> Value {
    let settings = [("blocksize", Int(c.int(1))), ("mode", Text("CRD"))];
    let shuffled = |x| c.op_with("DepthToSpace", &[x], &settings);
    if c.rank(0) == 4 {
        shuffled(c.tensor(0))
    } else {
        c.shaped(shuffled(c.reshape(c.tensor(0), &images(c.shape(0)))))
    }
}

fn pixel_unshuffle(c: &Call) -> Value {
    let ([count, channels, rows, columns], factor) = (images(c.shape(0)), c.int(1) as usize);
    let blocks =
        c.reshape(c.tensor(0), &[count, channels, rows / factor, factor, columns / factor, factor]);
    c.shaped(c.permute(blocks, &[0, 1, 3, 5, 2, 4]))
}

/// For a call that only moves elements. The oracle moves their numbers instead, which gives the indices of a `Gather`.
fn gathered(c: &Call) -> Value {
    let (mut numbered, mut parts, mut start) = (vec![None; c.case.tensors.len()], Vec::new(), 0);
    for id in c.node.operands() {
        let (shape, count) = (c.shape_of(id), element_count(c.shape_of(id)));
        numbered[id] =
            Some(Accepted::from(&Array::new(I64, shape, (start..).take(count).map(Number::Int))));
        parts.push(c.reshape(c.value(id), &[count]));
        start += count as i64;
    }
    let moved = answer(Context::STRICT, c.case, c.node, &numbered, I64, &[]);
    let Ok((moved, _)) = moved.inspect_err(|why| c.require(false, &why.to_string())) else {
        return parts[0];
    };
    let indices =
        Array::new(I64, &moved[0].shape, moved[0].data.iter().filter_map(|cell| cell.number()));
    let all = if parts.len() == 1 { parts[0] } else { c.along("Concat", &parts, 0) };
    c.op("Gather", &[all, c.constant(&indices)])
}

fn cat(c: &Call) -> Value {
    // PyTorch passes over an empty vector among tensors of another rank.
    let rank = |id: usize| c.case.tensors[id].shape.len();
    let members = c.node.operands().filter(|&id| rank(id) == rank(c.node.results[0]));
    c.along(
        "Concat",
        &members.map(|id| c.cast(c.value(id), c.dtype())).collect::<Vec<_>>(),
        c.int(1),
    )
}

fn stack(c: &Call) -> Value {
    let axis = c.list(&[c.int(1)]);
    let raised =
        c.node.operands().map(|id| c.op("Unsqueeze", &[c.cast(c.value(id), c.dtype()), axis]));
    c.along("Concat", &raised.collect::<Vec<_>>(), c.int(1))
}

fn split(c: &Call) -> Value {
    let results = 0..c.node.results.len();
    let sizes: Vec<_> =
        results.clone().map(|result| c.result_shape(result)[c.axis(c.int(2))] as i64).collect();
    let parts = c.node(
        "Split",
        &[c.tensor(0), c.list(&sizes)],
        &[("axis", Int(c.int(2)))],
        &vec![c.dtype(); sizes.len()],
    );
    results.for_each(|result| c.give(result, parts[result]));
    parts[0]
}

fn unbind(c: &Call) -> Value {
    let part = |result: usize| c.along("Gather", &[c.tensor(0), c.index(result as i64)], c.int(1));
    (1..c.node.results.len()).for_each(|result| c.give(result, part(result)));
    part(0)
}

fn pad(c: &Call, mode: &str, value: Value) -> Value {
    let (rank, amounts) = (c.rank(0), c.ints(1));
    c.require(
        mode == "constant" || amounts.iter().all(|&it| it >= 0),
        "ONNX leaves open whether it crops first",
    );
    if rank == 0 {
        return same(c);
    }
    let mut pads = vec![0; 2 * rank];
    for (dim, pair) in (0..rank).rev().zip(amounts.chunks(2)) {
        (pads[dim], pads[rank + dim]) = (pair[0], pair[1]);
    }
    c.op_with("Pad", &[c.tensor(0), c.list(&pads), value], &[("mode", Text(mode))])
}
