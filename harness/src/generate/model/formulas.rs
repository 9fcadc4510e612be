//! Idioms that a graph optimizer rewrites: formulas that are spelt out, and others that are nearly the same.

use super::layers::{Idiom, idiom, pool};
use super::net::Net;
use crate::case::{Arg, Source};
use crate::ops::{Fill, Operand, Operators, args};
use crate::tensor::dtype::DType::{self, F16, F32, F64, I32, I64};
use crate::tensor::{Array, Number, Shape, element_count};

pub const FORMULAS: [Idiom; 6] = [
    idiom(30, &[], arithmetic),
    idiom(20, &[], product),
    idiom(12, &[], spelt_norm),
    idiom(10, &[], norm_of_sum),
    idiom(12, &[], spelt_activation),
    idiom(16, &[], neighbours),
];

/// A formula's constant, or now and then one that a careless pattern would take for it.
fn near(net: &mut Net, usual: f64) -> f64 {
    if net.percent(80) {
        usual
    } else {
        net.pick(&[2.0 * usual, usual + 1.0, usual / 2.0, -usual, usual * 1.05])
    }
}

/// One number for `x`, in any of the shapes that exporters give it.
fn number(net: &mut Net, x: &Operand, value: f64) -> Operand {
    let rank = net.weighted(&[(12, 0), (4, 1), (3, x.rank()), (1, x.rank() + 1)]);
    net.leaf(
        Array::new(x.dtype, &Shape::from_elem(1, rank), [Number::Real(value)]),
        Source::Constant,
    )
}

/// Operands that commute come in either order.
fn binary(net: &mut Net, name: &str, a: &Operand, b: &Operand) -> Option<Operand> {
    match name {
        "div" if !a.dtype.is_float() => net.call("div.out_mode", args![a, b, "trunc"]),
        "add" | "mul" if net.percent(30) => net.call(&format!("{name}.out"), args![b, a]),
        _ => net.call(&format!("{name}.out"), args![a, b]),
    }
}

fn with_near(net: &mut Net, name: &str, x: &Operand, usual: f64) -> Option<Operand> {
    let value = near(net, usual);
    let constant = number(net, x, value);
    binary(net, name, x, &constant)
}

fn converted(net: &mut Net, x: &Operand, dtype: DType) -> Option<Operand> {
    if x.dtype == dtype {
        return Some(x.clone());
    }
    net.push(Operators::table().named("_to_copy.out")?, args![x, false, Arg::None], dtype)?.pop()
}

/// An input or a weight. No element is near zero.
fn another(net: &mut Net, dtype: DType, shape: &[usize]) -> Operand {
    let fill = if dtype.is_float() { Fill::Reals(0.5, 2.0) } else { Fill::Ints(1, 9) };
    let contents = fill.array(net, dtype, shape);
    if net.flag() { net.input_of(contents, fill) } else { net.leaf(contents, Source::Constant) }
}

/// A few steps in any dtype, with constants at or near 0 and 1 on either side.
fn arithmetic(net: &mut Net, x: &Operand) -> Option<Operand> {
    let dtype = net.pick(&[x.dtype, F32, F64, F16, I32, I64]);
    let mut y =
        if dtype.is_float() { converted(net, x, dtype)? } else { another(net, dtype, &x.shape) };
    let first = y.clone();
    for _ in 0..net.size(2..=4) {
        let name = net.pick(&["add", "sub", "mul", "mul", "div", "div", "neg", "abs"]);
        if ["neg", "abs"].contains(&name) {
            y = net.call(&format!("{name}.out"), args![y])?;
            continue;
        }
        let offset = if net.flag() {
            0.0
        } else {
            net.pick(&[1.0, -1.0]) * 0.1f64.powi(net.int(0..=10) as i32)
        };
        let neutral = f64::from(["mul", "div"].contains(&name) == net.percent(85));
        let other = match net.below(8) {
            0 => first.clone(),
            1..=3 => another(net, dtype, &y.shape),
            _ => number(net, &y, neutral + offset),
        };
        y = if net.percent(35) {
            binary(net, name, &other, &y)
        } else {
            binary(net, name, &y, &other)
        }?;
    }
    // A conversion back might round a small mistake away.
    if net.flag() {
        return Some(y);
    }
    let last = converted(net, &y, x.dtype)?;
    if dtype.is_float() { Some(last) } else { binary(net, "add", &last, x) }
}

fn transposed(net: &mut Net, x: &Operand) -> Option<Operand> {
    net.call("transpose_copy.int_out", args![x, -2, -1])
}

fn maybe_scaled(net: &mut Net, x: Operand) -> Option<Operand> {
    let name = net.pick(&["mul", "div"]);
    if net.percent(25) { with_near(net, name, &x, 2.0) } else { Some(x) }
}

/// Either factor may be transposed or scaled, and the other one may be a vector.
fn product(net: &mut Net, x: &Operand) -> Option<Operand> {
    let is_flattened = x.rank() > 3 || (x.rank() == 3 && net.flag());
    let x = &if is_flattened {
        net.call("view_copy.out", args![x, vec![-1, x.size(-1) as i64]])?
    } else {
        x.clone()
    };
    let name = *["mm.out", "bmm.out"].get(x.rank().checked_sub(2)?)?;
    let x = &if net.percent(25) { another(net, I32, &x.shape) } else { x.clone() };
    let own = if net.flag() { transposed(net, x)? } else { x.clone() };
    let (is_left, count) = (net.percent(70), net.size(1..=5));
    let depth = own.size(if is_left { -1 } else { -2 });
    let shape = |is_flipped: bool| {
        [
            &own.shape[..own.rank() - 2],
            &if is_left == is_flipped { [count, depth] } else { [depth, count] },
        ]
        .concat()
    };
    let other = match net.below(3) {
        0 if own.rank() == 2 => {
            let vector = another(net, own.dtype, &[depth]);
            net.call("unsqueeze_copy.out", args![vector, i64::from(is_left)])?
        }
        1 => {
            let stored = another(net, own.dtype, &shape(true));
            transposed(net, &stored)?
        }
        _ => another(net, own.dtype, &shape(false)),
    };
    let (own, other) = (maybe_scaled(net, own)?, maybe_scaled(net, other)?);
    let y = net.call(name, if is_left { args![own, other] } else { args![other, own] })?;
    let y = maybe_scaled(net, y)?;
    let skipped = net.size(0..=y.rank());
    let bias = another(net, y.dtype, &y.shape[skipped..]);
    if net.percent(40) { binary(net, "add", &y, &bias) } else { Some(y) }
}

fn raised(net: &mut Net, x: &Operand, usual: f64) -> Option<Operand> {
    let exponent = near(net, usual);
    net.call("pow.Tensor_Scalar_out", args![x, exponent])
}

/// A layer norm or an RMS norm, mostly over the last dimension.
fn spelt_norm(net: &mut Net, x: &Operand) -> Option<Operand> {
    let dims = net.weighted(&[(6, &[-1i64][..]), (1, &[-2, -1]), (1, &[1]), (1, &[0])]).to_vec();
    let mean = |net: &mut Net, x: &Operand| net.call("mean.out", args![x, dims.clone(), true]);
    let mut centred = x.clone();
    if net.percent(65) {
        let middle = mean(net, x)?;
        centred = binary(net, "sub", x, &middle)?;
    }
    let squares = raised(net, &centred, 2.0)?;
    let (variance, eps) = (mean(net, &squares)?, net.pick(&[1e-5, 1e-3, 0.5]));
    let padded = with_near(net, "add", &variance, eps)?;
    let deviation = net.call("sqrt.out", args![padded])?;
    let mut y = binary(net, "div", &centred, &deviation)?;
    for name in ["mul", "add"].into_iter().take(net.pick(&[0, 1, 2, 2, 2])) {
        let skipped = x.rank() - net.pick(&[dims.len(), dims.len(), 1, 0]);
        let weights = net.constant(&x.shape[skipped..], 0.5, 1.5);
        y = binary(net, name, &y, &weights)?;
    }
    Some(y)
}

/// A residual or a bias, and then a layer norm over any of the last dimensions.
fn norm_of_sum(net: &mut Net, x: &Operand) -> Option<Operand> {
    let mut sum = x.clone();
    for _ in 0..net.pick(&[1, 1, 2]) {
        let skipped = net.pick(&[0, 0, 0, 1, x.rank() - 1]);
        let other = another(net, x.dtype, &x.shape[skipped..]);
        sum = binary(net, "add", &sum, &other)?;
    }
    let inner = &x.shape[x.rank() - net.pick(&[1, 1, 2, x.rank()])..];
    let [weight, bias] = [(); 2].map(|()| net.flag().then(|| net.constant(inner, 0.5, 1.5)));
    (element_count(inner) > 1).then_some(())?;
    let eps = net.pick(&[1e-5, 1e-3, 0.5]);
    net.call("native_layer_norm.out", args![sum, Shape::from(inner), weight, bias, eps])
}

/// `x` times a gate, as in GELU, SiLU and hard swish.
fn spelt_activation(net: &mut Net, x: &Operand) -> Option<Operand> {
    let (curve, shift, factor) = match net.below(4) {
        0 => {
            let inner = with_near(net, "div", x, std::f64::consts::SQRT_2)?;
            (net.call("erf.out", args![inner])?, 1.0, 0.5)
        }
        1 => {
            let cube = raised(net, x, 3.0)?;
            let term = with_near(net, "mul", &cube, 0.044715)?;
            let sum = binary(net, "add", x, &term)?;
            let inner = with_near(net, "mul", &sum, std::f64::consts::FRAC_2_PI.sqrt())?;
            (net.call("tanh.out", args![inner])?, 1.0, 0.5)
        }
        2 => {
            let inner = with_near(net, "mul", x, 1.702)?;
            let gate = net.call("sigmoid.out", args![inner])?;
            return binary(net, "mul", x, &gate);
        }
        _ => {
            let (low, high) = (near(net, -3.0), near(net, 3.0));
            (net.call("clamp.out", args![x, low, high])?, 3.0, 1.0 / 6.0)
        }
    };
    let gate = with_near(net, "add", &curve, shift)?;
    if net.flag() {
        let part = with_near(net, "mul", x, factor)?;
        return binary(net, "mul", &part, &gate);
    }
    let gated = binary(net, "mul", x, &gate)?;
    with_near(net, "mul", &gated, factor)
}

/// Two calls that look as if they cancel, or as if one would do.
fn neighbours(net: &mut Net, x: &Operand) -> Option<Operand> {
    match net.below(5) {
        0 => (0..2).try_fold(x.clone(), |x, _| {
            let [low, high] =
                [(); 2].map(|()| net.percent(75).then(|| net.int(-4..=4) as f64 / 2.0));
            if net.percent(35) {
                net.call("relu.out", args![x])
            } else {
                net.call("clamp.out", args![x, low, high])
            }
        }),
        1 => {
            let dtype = net.pick(&[F16, F32, F64, I32, DType::I8, DType::Bool]);
            let between = converted(net, x, dtype).filter(|_| dtype != x.dtype)?;
            converted(net, &between, x.dtype)
        }
        2 if x.rank() == 4 => {
            let (amounts, value) =
                ((0..4).map(|_| net.size(0..=1)).collect::<Shape>(), net.pick(&[0.0, 0.0, 1.0]));
            let padded = net.call("constant_pad_nd.out", args![x, amounts, value])?;
            pool(net, &padded)
        }
        3 => {
            let is_high = net.call("gt.Scalar_out", args![x, 0.25])?;
            let (is_low, other) =
                (net.call("logical_not.out", args![is_high])?, another(net, x.dtype, &x.shape));
            net.call("where.self_out", args![is_low, x, other])
        }
        _ => (0..2).try_fold(x.clone(), |x, turn| {
            let mut order: Vec<_> = (0..x.rank() as i64).collect();
            net.shuffle(&mut order);
            let y = net.call("permute_copy.out", args![x, order])?;
            let dim = net.int(-1..=y.rank() as i64 - 1);
            match net.below(4) {
                0 if turn == 0 => net.call("_softmax.out", args![y, dim, false]),
                1 if turn == 0 => net.call("mean.out", args![y, vec![dim], true]),
                2 if turn == 0 => with_near(net, "add", &y, 1.0),
                _ => Some(y),
            }
        }),
    }
}
