//! Functions of one element.

use std::f64::consts::FRAC_1_SQRT_2;

use super::call::{Answer, Call, defined, dim, valid};
use super::draw::{ANY_RANK, Draw, SOME_RANK};
use super::elementwise::to_float;
use super::lanes::Lanes;
use super::{Entry, args, op};
use crate::bound::{Arith, Bound, Cell, wgsl};
use crate::case::Arg;
use crate::tensor::Array;
use crate::tensor::Elements;
use crate::tensor::dtype::{ARITHMETIC, BITS, DType, FLOATS, NUMBERS, REAL, is_integral, parts};
use crate::tensor::float::F32;

const INF: f64 = f64::INFINITY;
const EVERYWHERE: (f64, f64) = (-INF, INF);

pub const OPERATORS: &[Entry] = &[
    op("acos.out", REAL, one, |c| library(c, (-1.0, 1.0), libm::acos, wgsl::acos)),
    op("acosh.out", REAL, one, |c| library(c, (1.0, INF), libm::acosh, wgsl::acosh)),
    op("asin.out", REAL, one, |c| library(c, (-1.0, 1.0), libm::asin, wgsl::asin)),
    op("asinh.out", REAL, one, |c| library(c, EVERYWHERE, libm::asinh, wgsl::asinh)),
    op("atan.out", REAL, one, |c| library(c, EVERYWHERE, libm::atan, wgsl::atan)),
    op("atanh.out", REAL, one, |c| library(c, (-1.0, 1.0), libm::atanh, wgsl::atanh)),
    op("cos.out", REAL, one, |c| float(c, |m, x| m.wave(x, libm::cos))),
    op("cosh.out", REAL, one, |c| hyperbolic(c, libm::cosh, Bound::abs, wgsl::cosh)),
    op("erf.out", REAL, one, |c| float(c, Arith::erf)),
    op("exp.out", REAL, one, |c| float(c, Arith::exp)),
    op("expm1.out", REAL, one, |c| library(c, EVERYWHERE, libm::expm1, wgsl::expm1)),
    op("log.out", REAL, one, |c| float(c, Arith::log)),
    op("log10.out", REAL, one, |c| library(c, (0.0, INF), libm::log10, wgsl::log10)),
    op("log1p.out", REAL, one, |c| library(c, (-1.0, INF), libm::log1p, wgsl::log1p)),
    op("log2.out", REAL, one, |c| library(c, (0.0, INF), libm::log2, wgsl::log2)),
    op("reciprocal.out", REAL, one, |c| float(c, |m, x| m.div(Bound::ONE, x))),
    op("rsqrt.out", REAL, one, |c| float(c, Arith::rsqrt)),
    op("sigmoid.out", REAL, one, |c| float(c, Arith::sigmoid)),
    op("sin.out", REAL, one, |c| float(c, |m, x| m.wave(x, libm::sin))),
    op("sinh.out", REAL, one, |c| hyperbolic(c, libm::sinh, |x| x, wgsl::sinh)),
    op("sqrt.out", REAL, one, |c| float(c, Arith::sqrt)),
    op("tan.out", REAL, one, |c| float(c, Arith::tan)),
    op("tanh.out", REAL, one, |c| library(c, EVERYWHERE, libm::tanh, wgsl::tanh)),
    op("abs.out", NUMBERS, one, |c| exact(c, i64::wrapping_abs, Bound::abs)),
    op("ceil.out", NUMBERS, one, |c| exact(c, |x| x, |x| x.map(f64::ceil))),
    op("floor.out", NUMBERS, one, |c| exact(c, |x| x, |x| x.map(f64::floor))),
    op("neg.out", NUMBERS, one, |c| exact(c, i64::wrapping_neg, Bound::neg)),
    op("relu.out", NUMBERS, one, |c| exact(c, |x| x.max(0), |x| x.max(Bound::ZERO))),
    op("round.out", NUMBERS, one, |c| exact(c, |x| x, |x| x.map(f64::round_ties_even))),
    op("sign.out", REAL, one, |c| exact(c, i64::signum, sign)),
    op("trunc.out", NUMBERS, one, |c| exact(c, |x| x, |x| x.map(f64::trunc))),
    op("bitwise_not.out", BITS, one, bitwise_not),
    op("logical_not.out", REAL, one, |c| test(c, |x| x.truth().map(|truth| !truth))),
    op("isinf.out", ARITHMETIC, one, |c| {
        test(c, |x| decide(x.real(), f64::is_infinite, x.real().has_infinity()))
    }),
    op("isnan.out", ARITHMETIC, one, |c| test(c, |x| decide(x.real(), f64::is_nan, x.real().nan))),
    op("elu.out", FLOATS, draw_elu, elu),
    op("gelu.out", FLOATS, |g| args![g.subject(ANY_RANK), g.pick(&["none", "tanh"])], gelu),
    op("glu.out", FLOATS, draw_glu, glu),
    op("leaky_relu.out", FLOATS, draw_leaky_relu, leaky_relu),
    op(
        "logit.out",
        REAL,
        |g| args![g.subject(ANY_RANK), g.maybe(60, |g| g.pick(&[1e-6, 1e-3, 0.125, 0.3, 0.0]))],
        logit,
    ),
];

pub fn one(g: &mut Draw) -> Vec<Arg> {
    args![g.subject(ANY_RANK)]
}

/// A function whose result is a float whatever its input is.
pub fn float(c: &Call, function: impl Fn(Arith, Bound) -> Bound) -> Answer {
    let dtype = to_float(c.tensor(0).dtype);
    let arith = c.arith(dtype);
    Ok(vec![c.cast(0, dtype).map(dtype, |cell| function(arith, cell.real()).into())])
}

/// A function that only rises or only falls in its domain. `rule` is how WGSL may compute it.
fn library(c: &Call, domain: (f64, f64), function: fn(f64) -> f64, rule: wgsl::Rule) -> Answer {
    float(c, |m, x| m.or_wgsl(x, m.monotonic(x, domain, function), rule))
}

/// `fold` maps the argument to where the function only rises.
fn hyperbolic(
    c: &Call,
    function: fn(f64) -> f64,
    fold: fn(Bound) -> Bound,
    rule: wgsl::Rule,
) -> Answer {
    float(c, |m, x| {
        let overflows =
            |factor: f64| x.magnitude() > libm::log(m.working.max()) + libm::log(factor);
        c.dispute(
            overflows(0.99) && !overflows(2.01),
            "its vectorised sinh and cosh overflow where exp does, which is too early",
        );
        m.or_wgsl(x, m.monotonic(fold(x), EVERYWHERE, function), rule)
    })
}

/// A function that keeps the dtype and does not round.
fn exact(c: &Call, int: fn(i64) -> i64, real: fn(Bound) -> Bound) -> Answer {
    let x = c.tensor(0);
    Ok(vec![x.map(x.dtype, |cell| {
        if is_integral(x.dtype) { cell.int().map(int).into() } else { real(cell.real()).into() }
    })])
}

/// It holds for a complex number if it does for either part.
fn test(c: &Call, holds: fn(Cell) -> Option<bool>) -> Answer {
    let x = c.tensor(0);
    let parts = parts(x.dtype);
    let either = |element: usize| {
        (0..parts)
            .try_fold(false, |any, part| Some(any | holds(x.data.get(element * parts + part))?))
    };
    let data = (0..x.len()).map(|element| either(element).into()).collect();
    Ok(vec![Array { dtype: DType::Bool, shape: x.shape.clone(), data }])
}

fn decide(x: Bound, holds: fn(f64) -> bool, may_hold: bool) -> Option<bool> {
    if may_hold { x.point().map(holds) } else { Some(false) }
}

/// PyTorch's sign of NaN is 0.
fn sign(x: Bound) -> Bound {
    let of_numbers = x.within(-INF, INF).map(|end| if end == 0.0 { 0.0 } else { end.signum() });
    if x.nan { of_numbers.hull(Bound::ZERO) } else { of_numbers }
}

fn bitwise_not(c: &Call) -> Answer {
    exact(c, if c.tensor(0).dtype == DType::Bool { |x| 1 - x } else { |x| !x }, |x| x)
}

/// A scalar argument of a float function.
fn parameter(c: &Call, arg: usize) -> Result<Bound, super::Rejection> {
    let dtype = c.tensor(0).dtype;
    Ok(c.scalar_as(arg, dtype)?.real().hull(c.arith(dtype).constant(c.float(arg))))
}

fn draw_elu(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    args![&x, g.coefficient(x.dtype), g.coefficient(x.dtype), g.coefficient(x.dtype)]
}

fn elu(c: &Call) -> Answer {
    let (alpha, scale, input_scale) = (parameter(c, 1)?, parameter(c, 2)?, parameter(c, 3)?);
    // With an infinite coefficient the two branches disagree at zero, and PyTorch takes either.
    defined(
        [alpha, scale, input_scale].iter().all(|value| value.is_finite()),
        "a coefficient is not finite",
    )?;
    float(c, |m, x| {
        let negative = |x| {
            let x = m.mul(x, input_scale);
            let grown = m.or_wgsl(x, m.monotonic(x, EVERYWHERE, libm::expm1), wgsl::expm1);
            let in_turn = m.mul(m.mul(grown, alpha), scale);
            m.activation(m.mul(grown, m.mul(alpha, scale)).hull(in_turn))
        };
        x.by_sign(|x| m.mul(x, scale), negative)
    })
}

fn gelu(c: &Call) -> Answer {
    const SQRT_2_OVER_PI: f64 = 0.797_884_560_802_865_4;
    defined(
        ["none", "tanh"].contains(&c.text(1)),
        "the approximation is neither \"none\" nor \"tanh\"",
    )?;
    float(c, |m, x| {
        let mut by_sigmoid = Bound::NOTHING;
        let curve = if c.text(1) == "tanh" {
            let cubic = m.add(x, m.mul(m.constant(0.044715), m.mul(m.square(x), x)));
            let inner = m.mul(m.constant(SQRT_2_OVER_PI), cubic);
            // As `1 + tanh(u)` is `2 * sigmoid(2 * u)`.
            let gate = m.sigmoid(m.mul(inner, 2.0.into()));
            by_sigmoid = m
                .mul(x, gate)
                .hull(m.div(x, m.add(Bound::ONE, m.inner_exp(m.mul(inner, (-2.0).into())))));
            m.or_wgsl(inner, m.monotonic(inner, EVERYWHERE, libm::tanh), wgsl::tanh)
        } else {
            c.dispute(
                c.tensor(0).dtype != DType::F64 && x.hi > F32.max() / 2.0,
                "with AVX-512 it overflows at half the greatest number, and gives NaN for infinity",
            );
            m.erf(m.mul(x, m.constant(FRAC_1_SQRT_2)))
        };
        m.activation(
            m.or_flushed(m.mul(m.mul(x, 0.5.into()), m.add(Bound::ONE, curve)).hull(by_sigmoid)),
        )
    })
}

fn draw_glu(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject_with(SOME_RANK, |g, shape| {
        let dim = g.below(shape.len());
        shape[dim] *= 2;
    });
    let even: Vec<_> = (0..x.rank()).filter(|&dim| x.shape[dim].is_multiple_of(2)).collect();
    let dim = if even.is_empty() { 0 } else { g.pick(&even) };
    args![&x, g.either_end(dim, x.rank())]
}

fn glu(c: &Call) -> Answer {
    let x = c.tensor(0);
    valid(x.rank() > 0, "the input has no dimensions")?;
    let (lanes, m) = (Lanes::along(x, dim(c.int(1), x.rank())?), c.arith(x.dtype));
    valid(lanes.len % 2 == 0, "the dimension cannot be halved")?;
    Ok(vec![lanes.rewrite(x.dtype, lanes.len / 2, |lane, _| {
        let (values, gates) = lane.split_at(lane.len() / 2);
        values
            .iter()
            .zip(gates)
            .map(|(value, gate)| m.mul(value.real(), m.sigmoid(gate.real())).into())
            .collect()
    })])
}

fn draw_leaky_relu(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    args![&x, if g.percent(40) { 0.01.into() } else { g.scalar(x.dtype) }]
}

fn leaky_relu(c: &Call) -> Answer {
    let slope = parameter(c, 1)?;
    // A kernel without a branch multiplies by the slope on either side.
    let is_free = c.context.numerics.finite_only && !slope.is_finite();
    float(c, |m, x| if is_free { Bound::ANY } else { x.by_sign(|x| x, |x| m.mul(x, slope)) })
}

fn logit(c: &Call) -> Answer {
    let eps = c.optional(1, Call::float);
    defined(eps.is_none_or(|eps| (0.0..=0.5).contains(&eps)), "eps is outside 0 to 0.5")?;
    float(c, |m, x| {
        let x = eps.map_or(x, |eps| x.max(m.constant(eps)).min(m.sub(Bound::ONE, m.constant(eps))));
        let rest = m.sub(Bound::ONE, x);
        // The difference of two logarithms is as usual as the logarithm of the quotient.
        let of_rest = m.log(rest).hull(m.monotonic(x.neg(), (-1.0, INF), libm::log1p));
        m.log(m.div(x, rest)).hull(m.wide().sub(m.log(x), of_rest))
    })
}
