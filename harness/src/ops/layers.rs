//! Activations that the exporter decomposes, unless a partitioner keeps them whole.

use super::call::{Answer, Call, defined, same_dtype, valid};
use super::draw::{ANY_RANK, Draw};
use super::unary::{float, one};
use super::{Entry, args, op};
use crate::bound::{Arith, Bound};
use crate::case::Arg;
use crate::tensor::dtype::FLOATS;
use crate::tensor::{Array, Shape};

pub const OPERATORS: &[Entry] = &[
    op("hardsigmoid.out", FLOATS, one, |c| float(c, |m, x| m.activation(hardsigmoid(m, x)))),
    op("hardswish.out", FLOATS, one, |c| float(c, hardswish)),
    op("prelu", FLOATS, draw_prelu, prelu),
    op("silu.out", FLOATS, one, |c| float(c, silu)),
];

/// As `(x + 3) / 6` or as `x / 6 + 1 / 2`, between 0 and 1.
fn hardsigmoid(m: Arith, x: Bound) -> Bound {
    let sixth = |value| m.ratio(value, 6.0.into());
    let clamped = |value: Bound, most: f64| value.max(Bound::ZERO).min(most.into());
    sixth(clamped(m.add(x, 3.0.into()), 6.0)).hull(clamped(m.add(sixth(x), 0.5.into()), 1.0))
}

fn hardswish(m: Arith, x: Bound) -> Bound {
    let gate = m.add(x, 3.0.into()).max(Bound::ZERO).min(6.0.into());
    // PyTorch divides last, so its product may overflow.
    let product = m
        .mul(x, gate)
        .map(|end| if end.abs() > m.working.max() { end * f64::INFINITY } else { end });
    let sixth_first = m.mul(m.ratio(x, 6.0.into()), gate);
    m.activation(m.mul(x, hardsigmoid(m, x)).hull(m.ratio(product, 6.0.into())).hull(sixth_first))
}

fn silu(m: Arith, x: Bound) -> Bound {
    let divided = m.div(x, m.add(Bound::ONE, m.inner_exp(x.neg())));
    m.activation(m.or_flushed(m.mul(x, m.sigmoid(x)).hull(divided)))
}

fn draw_prelu(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let slopes = if x.rank() > 1 && g.percent(75) { x.size(1) } else { 1 };
    args![&x, g.tensor(x.dtype, &[slopes])]
}

fn prelu(c: &Call) -> Answer {
    let (x, slopes, m) = (c.tensor(0), c.tensor(1), c.arith(c.tensor(0).dtype));
    same_dtype(x.dtype, [slopes])?;
    defined(slopes.rank() == 1, "the slopes are no list")?;
    let channels = x.shape.get(1).copied().unwrap_or(1);
    valid([1, channels].contains(&slopes.len()), "there is no slope for each channel")?;
    let shape: Shape = (0..x.rank()).map(|dim| if dim == 1 { slopes.len() } else { 1 }).collect();
    c.zip([x, &Array { shape, ..slopes.clone() }], x.dtype, |[x, slope]| {
        x.real().by_sign(|x| x, |x| m.mul(x, slope.real())).into()
    })
}
