//! The idioms that models are made of. Each takes a tensor and gives the next.

use super::net::Net;
use crate::case::{Arg, Source};
use crate::ops::{Fill, Operand, args};
use crate::tensor::{Array, Number, Shape, element_count};

pub struct Idiom {
    pub weight: usize,
    /// The operators that it is about.
    pub shows: &'static [&'static str],
    pub build: fn(&mut Net, &Operand) -> Option<Operand>,
}

pub const fn idiom(
    weight: usize,
    shows: &'static [&'static str],
    build: fn(&mut Net, &Operand) -> Option<Operand>,
) -> Idiom {
    Idiom { weight, shows, build }
}

const POOLS: &[&str] = &["max_pool2d_with_indices.out", "avg_pool2d.out", "mean.out"];
const NORMS: &[&str] =
    &["_native_batch_norm_legit_no_training.out", "native_layer_norm.out", "native_group_norm.out"];

#[rustfmt::skip]
pub const IDIOMS: [Idiom; 13] = [
    idiom(28, &["convolution.out"], convolution_block),
    idiom(16, &["linear.out", "addmm.out", "mm.out"], linear_block),
    idiom(8, &["prelu"], activation),
    idiom(5, NORMS, norm),
    idiom(7, POOLS, pool),
    idiom(6, &[], residual),
    idiom(3, &[], squeeze_and_excite),
    idiom(4, &["scaled_dot_product_attention"], attention),
    idiom(2, &[], gated),
    idiom(7, &[], halves),
    idiom(8, &["cat.out"], join),
    idiom(7, &[], rearrange),
    idiom(6, &[], near_identity),
];

fn channels(net: &mut Net) -> usize {
    if net.habit.is_roomy {
        net.pick(&[3, 8, 12, 16, 17, 24, 32])
    } else {
        net.pick(&[1, 2, 2, 3, 3, 4, 4, 6])
    }
}

/// Features, a sequence or an image.
pub fn any_shape(net: &mut Net) -> Shape {
    let (rank, batch) = (net.weighted(&[(2, 2), (3, 3), (6, 4)]), net.pick(&[1, 1, 1, 2, 3]));
    let sides = if net.habit.is_roomy { 6..=13 } else { 3..=7 };
    let start = [batch, channels(net)];
    start.into_iter().chain((2..rank).map(|_| net.size(sides.clone()))).collect()
}

/// Of a size that keeps the results as large as the inputs. The channels of the result lie along `dim`.
fn weights(net: &mut Net, shape: &[usize], dim: usize) -> Operand {
    let size = 1.7 / ((element_count(shape) / shape[dim]) as f64).sqrt();
    let dtype = net.dtype();
    let mut contents = Fill::Reals(-size, size).array(net, dtype, shape);
    if net.habit.is_lopsided && net.percent(70) {
        let (dead, run) = (net.below(shape[dim]), element_count(&shape[dim + 1..]));
        contents
            .rewrite(|at, old| if at / run % shape[dim] == dead { Number::Real(0.0) } else { old });
    }
    net.leaf(contents, Source::Constant)
}

fn bias(net: &mut Net, count: usize) -> Option<Operand> {
    let size = if net.habit.is_lopsided { 500.0 } else { 1.0 };
    net.percent(75).then(|| net.constant(&[count], -size, size))
}

/// `torch.nn` passes on a list of one item as it is given.
fn spelt(net: &mut Net, items: &[usize]) -> Arg {
    let is_short = net.habit.is_terse && items.iter().all(|&item| item == items[0]) && net.flag();
    Shape::from_slice(&items[..if is_short { 1 } else { items.len() }]).into()
}

/// One number for each side of an image or a sequence: mostly the same.
fn for_sides(net: &mut Net, x: &Operand, choices: &[usize]) -> Shape {
    let (first, is_square) = (net.pick(choices), net.percent(75));
    (2..x.rank()).map(|_| if is_square { first } else { net.pick(choices) }).collect()
}

fn maybe(
    net: &mut Net,
    chance: usize,
    x: Operand,
    layer: fn(&mut Net, &Operand) -> Option<Operand>,
) -> Operand {
    net.percent(chance).then(|| net.attempt(|net| layer(net, &x))).flatten().unwrap_or(x)
}

/// With `keeps_size`, it is padded as `padding="same"` does, which takes a call of its own for an even kernel.
fn convolution(
    net: &mut Net,
    x: &Operand,
    count: usize,
    kernel: &[usize],
    keeps_size: bool,
) -> Option<Operand> {
    (3..=4).contains(&x.rank()).then_some(())?;
    let (own, dilation) = (x.size(1), for_sides(net, x, &[1, 1, 1, 1, 1, 2]));
    let groups = net.pick(&[1, 1, 1, 2, own]);
    let groups =
        if own.is_multiple_of(groups) && count.is_multiple_of(groups) { groups } else { 1 };
    let spans: Shape = kernel.iter().zip(&dilation).map(|(size, step)| (size - 1) * step).collect();
    let stride = for_sides(net, x, if keeps_size { &[1] } else { &[1, 1, 2] });
    let is_padded = keeps_size || net.flag();
    let padding: Shape = spans.iter().map(|span| if is_padded { span / 2 } else { 0 }).collect();
    let rest: Shape = match keeps_size {
        true => spans.iter().rev().flat_map(|span| [0, span % 2]).collect(),
        false if net.percent(15) => (0..2 * spans.len()).map(|_| net.size(0..=2)).collect(),
        false => Shape::new(),
    };
    let x = if rest.iter().any(|&it| it > 0) {
        net.call("constant_pad_nd.out", args![x, rest])?
    } else {
        x.clone()
    };
    let is_transposed = !keeps_size && net.percent(12);
    let outer = if is_transposed { [own, count / groups] } else { [count, own / groups] };
    let filter = weights(net, &[&outer, kernel].concat(), is_transposed.into());
    let extra: Shape =
        stride.iter().map(|&step| if is_transposed { net.below(step) } else { 0 }).collect();
    let lists = [stride, padding, dilation, extra].map(|list| spelt(net, &list));
    let [stride, padding, dilation, extra] = lists;
    let args =
        args![x, filter, bias(net, count), stride, padding, dilation, is_transposed, extra, groups];
    net.call("convolution.out", args)
}

fn convolution_block(net: &mut Net, x: &Operand) -> Option<Operand> {
    let count = if net.percent(30) { x.size(1) * net.size(1..=2) } else { channels(net) };
    let (kernel, keeps_size) = (for_sides(net, x, &[1, 2, 2, 3, 3, 3, 4, 5]), net.percent(35));
    let y = convolution(net, x, count, &kernel, keeps_size)?;
    let y = maybe(net, 25, y, batch_norm);
    Some(maybe(net, 45, y, activation))
}

pub fn linear(net: &mut Net, x: &Operand, count: usize) -> Option<Operand> {
    if net.has("linear.out") && (x.rank() > 2 || net.percent(80)) {
        let args = args![x, weights(net, &[count, x.size(-1)], 0), bias(net, count)];
        return net.call("linear.out", args);
    }
    let matrix = weights(net, &[x.size(-1), count], 1);
    match bias(net, count) {
        Some(bias) => net.call("addmm.out", args![bias, x, matrix]),
        None => net.call("mm.out", args![x, matrix]),
    }
}

pub fn linear_block(net: &mut Net, x: &Operand) -> Option<Operand> {
    let count = channels(net);
    let y = linear(net, x, count)?;
    Some(maybe(net, 40, y, activation))
}

pub fn activation(net: &mut Net, x: &Operand) -> Option<Operand> {
    #[rustfmt::skip]
    const NAMES: [(usize, &str); 13] = [
        (10, "relu.out"), (4, "hardtanh.out"), (2, "clamp.out"), (2, "sigmoid.out"), (1, "tanh.out"),
        (2, "gelu.out"), (1, "leaky_relu.out"), (1, "elu.out"), (1, "hardswish.out"), (1, "hardsigmoid.out"),
        (2, "silu.out"), (3, "prelu"), (2, "_softmax.out"),
    ];
    let name = net.weighted(&NAMES);
    let further = match name {
        "hardtanh.out" | "clamp.out" => {
            let (low, high) =
                net.pick(&[(0.0, 6.0), (0.0, 6.0), (-1.0, 1.0), (0.0, 1.0), (0.25, 0.75)]);
            args![low, high]
        }
        "gelu.out" => args![net.pick(&["none", "tanh"])],
        "leaky_relu.out" => args![net.pick(&[0.01, 0.1, 0.2])],
        "prelu" => {
            let count = net.pick(&[1, x.size(1), x.size(1)]);
            args![net.constant(&[count], 0.0, 0.5)]
        }
        "_softmax.out" => args![net.pick(&[-1, -1, 1]), false],
        _ => Vec::new(),
    };
    net.call(name, [args![x], further].concat())
}

/// The weight and the bias of a norm, if it has them.
fn affine(net: &mut Net, count: usize) -> Vec<Arg> {
    match net.percent(85) {
        true => args![net.constant(&[count], 0.5, 1.5), net.constant(&[count], -0.5, 0.5)],
        false => vec![Arg::None; 2],
    }
}

fn batch_norm(net: &mut Net, x: &Operand) -> Option<Operand> {
    (!net.habit.is_folded).then_some(())?;
    let (count, eps) = (x.size(1), net.pick(&[1e-5, 1e-3]));
    let statistics =
        args![net.constant(&[count], -0.5, 0.5), net.constant(&[count], 0.2, 2.0), 0.1, eps];
    let args = [args![x], affine(net, count), statistics].concat();
    net.call("_native_batch_norm_legit_no_training.out", args)
}

fn norm(net: &mut Net, x: &Operand) -> Option<Operand> {
    match net.below(4) {
        0 => batch_norm(net, x),
        1 => {
            let args =
                [args![x, vec![x.size(-1) as i64]], affine(net, x.size(-1)), args![1e-5]].concat();
            net.call("native_layer_norm.out", args)
        }
        2 => {
            let sizes = args![
                x.size(0),
                x.size(1),
                element_count(&x.shape[2..]),
                net.pick(&[1, 2, x.size(1)]),
                1e-5
            ];
            let args = [args![x], affine(net, x.size(1)), sizes].concat();
            net.call("native_group_norm.out", args)
        }
        _ => {
            let squares = net.call("pow.Tensor_Scalar_out", args![x, 2])?;
            let mean = net.call("mean.out", args![squares, vec![-1i64], true])?;
            let raised = net.call("add.Scalar_out", args![mean, 1e-6])?;
            let factor = net.call("rsqrt.out", args![raised])?;
            net.call("mul.out", args![x, factor])
        }
    }
}

fn mean_of_planes(net: &mut Net, x: &Operand, keeps_dims: bool) -> Option<Operand> {
    let dims: Vec<i64> = if net.flag() {
        (2..x.rank() as i64).collect()
    } else {
        (2..x.rank() as i64).map(|dim| 1 - dim).collect()
    };
    (!dims.is_empty()).then_some(())?;
    net.call("mean.out", args![x, dims, keeps_dims])
}

pub fn pool(net: &mut Net, x: &Operand) -> Option<Operand> {
    if x.rank() != 4 || net.percent(25) {
        let keeps_dims = net.percent(60);
        return mean_of_planes(net, x, keeps_dims);
    }
    let [kernel, stride, padding] = [&[2, 2, 3][..], &[1, 2, 2], &[0, 0, 1]].map(|choices| {
        let sides = for_sides(net, x, choices);
        spelt(net, &sides)
    });
    let stride = if net.percent(30) { Arg::Ints(Vec::new()) } else { stride };
    let (window, rounds_up) = (args![x, kernel, stride, padding], net.percent(20));
    match net.below(5) {
        0 | 1 => net.call(
            "max_pool2d_with_indices.out",
            [window, args![vec![1i64, 1], rounds_up]].concat(),
        ),
        2 | 3 => {
            let counts_padding = net.flag();
            net.call("avg_pool2d.out", [window, args![rounds_up, counts_padding]].concat())
        }
        _ => {
            let aligns = net.flag();
            net.call("upsample_bilinear2d.vec_out", args![x, Arg::None, aligns, vec![2.0, 2.0]])
        }
    }
}

/// A layer with weights whose result has the shape of its input.
fn branch(net: &mut Net, x: &Operand) -> Option<Operand> {
    let kernel = for_sides(net, x, &[1, 3, 3]);
    let is_dense = x.rank() == 2 || (x.rank() == 3 && net.flag());
    let y = if is_dense {
        linear(net, x, x.size(-1))
    } else {
        convolution(net, x, x.size(1), &kernel, true)
    }?;
    Some(maybe(net, 40, y, activation))
}

fn residual(net: &mut Net, x: &Operand) -> Option<Operand> {
    let y = branch(net, x)?;
    let operands = if net.flag() { args![x, y] } else { args![y, x] };
    let sum = net.call("add.out", operands)?;
    Some(maybe(net, 40, sum, activation))
}

fn squeeze_and_excite(net: &mut Net, x: &Operand) -> Option<Operand> {
    let (means, point) = (mean_of_planes(net, x, true)?, vec![1; x.rank() - 2]);
    let squeezed = convolution(net, &means, x.size(1).div_ceil(2), &point, true)?;
    let squeezed = net.call("relu.out", args![squeezed])?;
    let excited = convolution(net, &squeezed, x.size(1), &point, true)?;
    let name = net.pick(&["sigmoid.out", "hardsigmoid.out"]);
    let gate = net.call(name, args![excited])?;
    net.call("mul.out", args![x, gate])
}

fn attention(net: &mut Net, x: &Operand) -> Option<Operand> {
    let [batch, tokens, _] = x.shape[..] else { return None };
    let (heads, width) = (net.size(1..=2), channels(net));
    let mut project = || linear(net, x, heads * width);
    let projected = [project()?, project()?, project()?];
    if net.flag() {
        let [query, key, value] = projected;
        let keys = net.call("permute_copy.out", args![key, vec![0i64, 2, 1]])?;
        let scores = net.call("bmm.out", args![query, keys])?;
        let scaled = net.call("div.Scalar_out", args![scores, (width as f64).sqrt()])?;
        let shares = net.call("_softmax.out", args![scaled, -1, false])?;
        return net.call("bmm.out", args![shares, value]);
    }
    let swap =
        |net: &mut Net, x: Operand| net.call("permute_copy.out", args![x, vec![0i64, 2, 1, 3]]);
    let [query, key, value] = projected.map(|it| {
        let split = net
            .call("view_copy.out", args![it, Shape::from_slice(&[batch, tokens, heads, width])])?;
        swap(net, split)
    });
    let mask = net.percent(30).then(|| net.constant(&[tokens, tokens], -3.0, 0.0));
    let is_causal = mask.is_none() && net.flag();
    let attended = net
        .call("scaled_dot_product_attention", args![query?, key?, value?, mask, 0.0, is_causal])?;
    let joined = swap(net, attended)?;
    net.call("view_copy.out", args![joined, vec![batch as i64, tokens as i64, -1]])
}

fn gated(net: &mut Net, x: &Operand) -> Option<Operand> {
    let count = channels(net);
    let (gate, up) = (linear(net, x, count)?, linear(net, x, count)?);
    let gate = activation(net, &gate)?;
    net.call("mul.out", args![gate, up])
}

/// Two equal parts of a tensor, mostly of a convolution's channels, combined.
fn halves(net: &mut Net, x: &Operand) -> Option<Operand> {
    let x = maybe(net, 50, x.clone(), convolution_block);
    let dim = if net.percent(70) { 1 } else { net.int(-1..=x.rank() as i64 - 1) };
    let (size, half) = (x.size(dim), Some(x.size(dim) / 2).filter(|&half| half > 0)?);
    let parts = match net.percent(70) {
        true => {
            let end = net.pick(&[size as i64, i64::MAX]);
            let first = net.call("slice_copy.Tensor_out", args![&x, dim, 0, half])?;
            vec![first, net.call("slice_copy.Tensor_out", args![&x, dim, size - half, end])?]
        }
        false => net.results(
            "split_with_sizes_copy.out",
            args![&x, Shape::from_slice(&[half, size - half]), dim],
        )?,
    };
    let name = net.pick(&["add.out", "add.out", "mul.out", "sub.out"]);
    net.call(name, args![&parts[0], &parts[1]])
}

fn join(net: &mut Net, x: &Operand) -> Option<Operand> {
    let dim = if net.percent(70) { 1 } else { net.int(-1..=x.rank() as i64 - 1) };
    let mut parts = vec![x.clone()];
    for _ in 0..net.pick(&[1, 1, 1, 2, 4]) {
        let shape = x.resized(dim, net.size(1..=3));
        let part = if net.percent(55) { net.input(&shape) } else { branch(net, x)? };
        parts.insert(net.size(0..=parts.len()), part);
    }
    let joined = net.call("cat.out", args![parts, dim])?;
    Some(maybe(net, 55, joined, convolution_block))
}

/// A transpose, a flattening, a new dimension, or a shuffle of channels.
fn rearrange(net: &mut Net, x: &Operand) -> Option<Operand> {
    let (batch, mut order) = (x.size(0) as i64, (0..x.rank() as i64).collect::<Vec<_>>());
    match net.below(6) {
        0 => net.call("view_copy.out", args![x, vec![batch, -1]]),
        1 => net.call("view_copy.out", args![x, vec![batch, x.size(1) as i64, -1]]),
        2 if x.rank() < 4 => {
            let dim = net.pick(&[-1, 1, 2]);
            net.call("unsqueeze_copy.out", args![x, dim])
        }
        2 => {
            let groups =
                net.call("view_copy.out", args![x, vec![batch, 2, x.size(1) as i64 / 2, -1]])?;
            let swapped = net.call("permute_copy.out", args![groups, vec![0i64, 2, 1, 3]])?;
            net.call("view_copy.out", args![swapped, x.shape.clone()])
        }
        _ => {
            let kept = usize::from(x.rank() > 2);
            net.shuffle(&mut order[kept..]);
            net.call("permute_copy.out", args![x, order])
        }
    }
}

/// Arithmetic with a constant at or near 0 or 1, which a pass may take for no operation.
pub fn near_identity(net: &mut Net, x: &Operand) -> Option<Operand> {
    let (base, neutral) = net.pick(&[
        ("add", 0.0),
        ("sub", 0.0),
        ("mul", 1.0),
        ("mul", 1.0),
        ("div", 1.0),
        ("mul", 0.0),
    ]);
    let offset = net.pick(&[0.0, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.5]) * net.pick(&[1.0, -1.0]);
    if net.flag() {
        return net.call(&format!("{base}.Scalar_out"), args![x, neutral + offset]);
    }
    let by_channel: Shape = (1..x.rank()).map(|dim| if dim == 1 { x.size(1) } else { 1 }).collect();
    let shape = net.pick(&[
        Shape::new(),
        Shape::from_elem(1, 1),
        Shape::from_elem(x.size(-1), 1),
        by_channel,
    ]);
    let numbers = std::iter::repeat_n(Number::Real(neutral + offset), element_count(&shape));
    let constant = net.leaf(Array::new(x.dtype, &shape, numbers), Source::Constant);
    let operands =
        if base != "div" && net.percent(30) { args![constant, x] } else { args![x, constant] };
    net.call(&format!("{base}.out"), operands)
}
