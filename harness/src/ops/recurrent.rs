//! The gated delta rule: a form of attention that keeps a matrix as its state.

use super::call::{Answer, Call, defined, same_dtype, valid};
use super::draw::Draw;
use super::{Entry, Fill, args, op};
use crate::bound::{Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{DType, DTypes};
use crate::tensor::{Array, Class, Elements};

const SINGLE: DTypes = DTypes::of(&[DType::F32]);

pub const OPERATORS: &[Entry] = &[
    op("gated_delta_rule.out", SINGLE, draw, gated_delta_rule),
    op("channelwise_gated_delta_rule.out", SINGLE, draw, gated_delta_rule),
];

/// The roundings of a step beside those of its sums. A kernel that works in chunks takes the decay
/// as the exponential of a sum of logarithms, which may come to 88.
const FURTHER_ROUNDINGS: f64 = 192.0;

/// Models keep the keys at about unit length, and the gates between 0 and 1.
fn draw(g: &mut Draw) -> Vec<Arg> {
    let (batch, shared, sharing) = (g.size(1..=2), g.size(1..=3), g.weighted(&[(3, 1), (2, 2)]));
    let [depth, width] = [(); 2].map(|()| match g.style.is_large() {
        true => g.pick(&[8, 16, 17, 32, 64]),
        false => g.extent().max(1),
    });
    let (heads, steps) = (shared * sharing, if g.percent(25) { 1 } else { g.extent() });
    let steps =
        g.fitting(steps, batch * heads * depth.max(width), 16 * batch * heads * depth * width);
    let reach = g.pick(&[0.5, 1.0, 1.4]) / (depth as f64).sqrt();
    let rates = &[batch, shared, steps, depth][..g.size(3..=4)];
    let decay = g.pick(&[(0.9, 1.0), (0.9, 1.0), (0.0, 1.0), (1.0, 1.0), (0.0, 1e-3), (0.0, 0.0)]);
    let (values, state) =
        (g.pick(&[Class::Normal, Class::Peak, Class::Exact]), g.pick(&[0.0, 1.0]));
    let mut filled = |shape: &[usize], fill| g.filled(DType::F32, shape, fill);
    args![
        filled(&[batch, heads, steps, depth], Fill::Class(Class::Unit)),
        filled(&[batch, shared, steps, depth], Fill::Reals(-reach, reach)),
        filled(&[batch, shared, steps, width], Fill::Class(values)),
        filled(rates, Fill::Reals(decay.0, decay.1)),
        filled(&[batch, shared, steps], Fill::Reals(0.0, 1.0)),
        filled(&[batch, shared, depth, width], Fill::Reals(-state, state)),
    ]
}

fn length(vector: &[f64]) -> f64 {
    dot(vector, vector).sqrt()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Each column of the state is followed with a bound on the length of its error. Ranges for its
/// elements would grow with each step, where the error itself shrinks.
fn gated_delta_rule(c: &Call) -> Answer {
    let operands @ [q, k, v, decay, beta, initial] = [0, 1, 2, 3, 4, 5].map(|arg| c.tensor(arg));
    same_dtype(q.dtype, operands)?;
    valid([q, k, v].iter().all(|it| it.rank() == 4), "an operand does not have four dimensions")?;
    let ([batch, shared, steps, depth], heads, width) =
        ([0, 1, 2, 3].map(|dim| k.shape[dim]), q.shape[1], v.shape[3]);
    defined(heads * shared * depth * width > 0, "there are no heads or no features")?;
    let fit = q.shape[..] == [batch, heads, steps, depth]
        && v.shape[..3] == k.shape[..3]
        && beta.shape[..] == k.shape[..3]
        && (decay.shape == k.shape || decay.shape == beta.shape)
        && initial.shape[..] == [batch, shared, depth, width];
    valid(fit && heads.is_multiple_of(shared), "the operands do not fit together")?;
    let shape = [batch, heads, steps, width];
    c.affordable(&shape)?;
    c.spend(batch * heads * steps * width, 16 * depth)?;
    let (m, rates) = (c.arith(q.dtype), if decay.rank() == 4 { depth } else { 1 });
    let known = |cell: Cell| cell.finite_point().unwrap_or(f64::NAN);
    let [q, k, v, decay, beta, before] =
        operands.map(|it| it.data.iter().map(known).collect::<Vec<_>>());
    let rounding = (2.0 * depth as f64 + FURTHER_ROUNDINGS) * m.storage.roundoff();
    let cell = |value: f64, error: f64| match value.abs() + error {
        size if size < 1e15 => Bound::from(value).widen(error + m.storage.min_normal()).into(),
        _ => Cell::Any,
    };
    let (mut results, mut last) =
        (vec![Cell::Any; batch * heads * steps * width], vec![Cell::Any; before.len()]);
    for (plane, column) in (0..batch * shared * width).map(|at| (at / width, at % width)) {
        let places = (0..depth).map(|feature| (plane * depth + feature) * width + column);
        let (mut state, mut error): (Vec<_>, _) =
            (places.clone().map(|at| before[at]).collect(), 0.0);
        for (step, token) in (plane * steps..).take(steps).enumerate() {
            let (key, rates) = (&k[token * depth..][..depth], &decay[token * rates..][..rates]);
            state.iter_mut().zip(rates.iter().cycle()).for_each(|(kept, rate)| *kept *= rate);
            let (value, gain) = (v[token * width + column], beta[token] * dot(key, key));
            let local =
                length(&state) * (1.0 + gain.abs()) + (beta[token] * value).abs() * length(key);
            let slowest = rates.iter().fold(0.0, |most, rate| rate.abs().max(most));
            error = error * slowest * (1.0 - gain).abs().max(1.0) + rounding * local;
            let correction = beta[token] * (value - dot(&state, key));
            state.iter_mut().zip(key).for_each(|(kept, key)| *kept += key * correction);
            for head in (plane * (heads / shared)..).take(heads / shared) {
                let query = &q[(head * steps + step) * depth..][..depth];
                results[(head * steps + step) * width + column] =
                    cell(dot(query, &state), 2.0 * length(query) * error);
            }
        }
        places.zip(state).for_each(|(at, kept)| last[at] = cell(kept, error));
    }
    let dtype = initial.dtype;
    Ok(vec![
        Array { dtype, shape: shape[..].into(), data: results.into() },
        Array { dtype, shape: initial.shape.clone(), data: last.into() },
    ])
}
