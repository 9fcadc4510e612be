//! Softmax and its logarithm.

use super::call::{Answer, Call, Context, defined, dim};
use super::lanes::Lanes;
use super::reduce::{along_dim, reals};
use super::{Entry, args, op};
use crate::bound::{Arith, Bound, Cell, Numerics, Totals, relative};
use crate::tensor::Few;
use crate::tensor::dtype::{DType, FLOATS};
use crate::tensor::float::F64;

pub const OPERATORS: &[Entry] = &[
    op("_softmax.out", FLOATS, |g| [along_dim(g), args![false]].concat(), |c| softmax(c, false)),
    op("_log_softmax.out", FLOATS, |g| [along_dim(g), args![false]].concat(), |c| softmax(c, true)),
];

/// From this length on, the error of the sum outweighs what `at_once` adds to the other steps' errors.
const LONG: usize = 128;

fn softmax(c: &Call, logarithmic: bool) -> Answer {
    let x = c.tensor(0);
    defined(!c.flag(2), "PyTorch lacks half_to_float on the CPU")?;
    let (lanes, m) = (Lanes::along(x, dim(c.int(1), x.rank())?), c.arith(x.dtype));
    c.dispute(
        logarithmic && x.dtype == DType::F16 && lanes.len as f64 > m.storage.max(),
        "in f16 the sum of the exponentials is stored in f16, and overflows",
    );
    let is_quick = lanes.len >= LONG && m.numerics == Numerics::STRICT;
    Ok(vec![lanes.rewrite(x.dtype, lanes.len, |lane, _| {
        let quickly = match c.context {
            Context { is_fused: true, numerics: Numerics::STRICT, .. } => {
                over_ranges(m, lane, logarithmic)
            }
            _ => is_quick.then(|| at_once(m, lane, logarithmic)).flatten(),
        };
        quickly.map_or_else(|| step_by_step(m, lane, logarithmic), Few::from_vec)
    })])
}

fn step_by_step(m: Arith, lane: &[Cell], logarithmic: bool) -> Few<Cell> {
    let top = reals(lane).reduce(Bound::max).unwrap_or(Bound::ZERO);
    let shifted: Few<_> = reals(lane).map(|value| m.sub(value, top)).collect();
    let powers: Few<_> = shifted.iter().map(|&value| m.inner_exp(value)).collect();
    let total = m.rounded(m.sum().of(powers.iter().copied()));
    let logarithm = m.log(total);
    if logarithmic {
        return shifted.iter().map(|&value| m.sub(value, logarithm).into()).collect();
    }
    // A kernel may also take the exponential of the log-softmax.
    let by_logarithm = |value| m.inner_exp(m.wide().sub(value, logarithm));
    let both = powers.iter().zip(&shifted);
    both.map(|(&power, &value)| m.ratio(power, total).hull(by_logarithm(value)).into()).collect()
}

/// The same errors added up in a formula, which takes one exponential for each element in place of eight.
///
/// It is for known values, finite or minus infinity, under the strict profile.
fn at_once(m: Arith, lane: &[Cell], logarithmic: bool) -> Option<Vec<Cell>> {
    let known = |cell: &Cell| cell.real().point().filter(|&value| value < f64::INFINITY);
    let values: Vec<f64> = lane.iter().map(|cell| known(cell).unwrap_or(f64::INFINITY)).collect();
    let top = values.iter().copied().reduce(|top, value| if value > top { value } else { top });
    let top = top.filter(|top| top.is_finite())?;
    // Relative errors: of a rounding, of a library function, and of a power for each unit of its exponent.
    let ulp = 2.0 * m.working.roundoff();
    let rounding = ulp + if m.storage == m.working { 0.0 } else { m.storage.roundoff() };
    let library = (m.numerics.function_ulps + 1.0) * ulp + rounding + 8.0 * F64.roundoff();
    let slope = 5.0 * ulp;
    let (flushed, underflow) = (2.0 * m.working.min_normal(), m.storage.min_subnormal());
    let with_underflow = |lo: f64, hi: f64| {
        let lo = if lo < flushed + underflow { 0.0 } else { lo - underflow };
        Bound::range(lo, hi.max(flushed) + underflow)
    };

    let (mut lo, mut hi) = (0.0, 0.0);
    let powers = values.iter().map(|value| {
        let shifted = value - top;
        // The difference may be rounded to sixteen bits.
        let moved = if m.storage == m.working { 0.0 } else { m.storage.round(shifted) - shifted };
        let moved = if moved.is_finite() { moved } else { 0.0 };
        let power = match library - slope * shifted + moved * moved {
            spread if spread + moved.abs() < 0.5 => {
                let (power, lower, higher) =
                    (shifted.exp(), spread - moved.min(0.0), spread + moved.max(0.0));
                with_underflow(power * (1.0 - lower), power * (1.0 + higher + higher * higher))
            }
            _ => with_underflow(0.0, (shifted * (1.0 - slope) + moved.max(0.0) + library).exp()),
        };
        (lo, hi) = (lo + power.lo, hi + power.hi);
        [power.lo, power.hi]
    });
    let powers: Vec<_> = powers.collect();
    let (mut sum, terms) = (m.sum(), u32::try_from(lane.len()).ok()?);
    let (middle, radius) = ((hi + lo) / 2.0, (hi - lo) / 2.0 + hi * F64.roundoff());
    sum.add_totals(Totals {
        terms,
        nonzero: terms,
        middle,
        radius,
        magnitude: hi,
        are_whole: false,
    });
    let total = m.rounded(sum.total());
    let logarithm = m.log(total);
    if !logarithm.is_finite() {
        return None;
    }
    if logarithmic {
        let result = |&value: &f64| m.sub(m.sub(value.into(), top.into()), logarithm).into();
        return Some(values.iter().map(result).collect());
    }
    let further = 2.0 * rounding + 4.0 * ulp * logarithm.magnitude();
    let (least, most) = (libm::exp(-logarithm.hi - further), libm::exp(further - logarithm.lo));
    Some(powers.iter().map(|[lo, hi]| with_underflow(lo * least, hi * most).into()).collect())
}

/// For the scores of a fused kernel, which are ranges. An element is least where it alone is low, and the others high.
///
/// Step by step, an element's range would count three times more: in the maximum, and on both sides of the quotient.
fn over_ranges(m: Arith, lane: &[Cell], logarithmic: bool) -> Option<Vec<Cell>> {
    let roundoff = m.working.roundoff();
    // A kernel may scale the scores and their maximum apart, and subtract after that.
    let scores: Vec<_> = reals(lane).map(|score| relative(score, 4.0 * roundoff)).collect();
    let top = scores.iter().map(|score| score.hi).reduce(f64::max).filter(|top| top.is_finite())?;
    if scores.iter().any(|score| score.nan)
        || scores.iter().all(|score| score.lo == f64::NEG_INFINITY)
    {
        return None;
    }
    let storage = if m.storage == m.working { 0.0 } else { m.storage.roundoff() };
    // The exponents, with the errors of the subtraction and of the exponential.
    let moved = |end: f64, sign: f64| {
        (end - top) * (1.0 - sign * (6.0 * roundoff + storage)) + sign * (12.0 * roundoff + storage)
    };
    let exponents: Vec<_> =
        scores.iter().map(|it| [moved(it.lo, -1.0), moved(it.hi, 1.0)]).collect();
    let powers: Vec<_> = exponents.iter().map(|ends| ends.map(f64::exp)).collect();
    let [least, most] = [0, 1].map(|end| powers.iter().map(|it| it[end]).sum::<f64>());
    let terms = lane.len() as f64;
    let (error, own_error) = ((terms + 16.0) * roundoff + 2.0 * storage, terms * F64.roundoff());
    let tiny =
        2.0 * m.working.min_normal() + if storage > 0.0 { m.storage.min_subnormal() } else { 0.0 };
    let results = exponents.iter().zip(&powers).map(|(&[low, high], &[lo, hi])| {
        let largest_total = lo + (most - hi) + own_error * most;
        let least_total = hi + (least - lo - own_error * least).max(0.0);
        if logarithmic {
            let spread =
                error + (8.0 * roundoff + storage) * terms.ln() + 4.0 * roundoff * top.abs();
            let highest =
                if least_total > 0.0 { (high - least_total.ln()).min(0.0) } else { high.max(0.0) };
            return Bound::range(low - largest_total.ln() - spread, highest + spread).into();
        }
        let highest =
            if least_total > 0.0 { hi / least_total } else { f64::from(high.is_finite()) };
        let tiny = if high.is_finite() { tiny } else { 0.0 };
        let lowest = (lo / largest_total * (1.0 - error) - tiny).max(0.0);
        Bound::range(lowest, highest * (1.0 + error + error * error) + tiny).into()
    });
    Some(results.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::{Array, Class, Drawn, Elements};

    #[rstest::rstest]
    fn the_formula_accepts_what_the_steps_do_and_little_more(
        #[values(
            Class::Normal,
            Class::Peak,
            Class::Masked,
            Class::Slope,
            Class::Shifted,
            Class::Distinct,
            Class::Wide
        )]
        class: Class,
        #[values(false, true)] logarithmic: bool,
    ) {
        for (seed, dtype) in (0..40).zip(FLOATS.iter().cycle()) {
            let array = Array::from_drawn(dtype, Drawn::new(class, seed, &[LONG << (seed % 5)]));
            let lane: Vec<_> = array.data.iter().map(Cell::from).collect();
            let m = Arith::new(dtype, Numerics::STRICT);
            let both = at_once(m, &lane, logarithmic).unwrap().into_iter().zip(step_by_step(
                m,
                &lane,
                logarithmic,
            ));
            for (quick, slow) in both {
                let [quick, slow] = [quick, slow].map(|cell| cell.stored_as(dtype).real());
                assert!(
                    quick.lo <= slow.lo && slow.hi <= quick.hi,
                    "{dtype}: {quick:?} lacks some of {slow:?}"
                );
                // It takes each of six roundings to the dtype at its worst, where the steps see what they do.
                let size = slow.magnitude().max(if logarithmic { 1.0 } else { 0.0 });
                let allowed = 4.0 * (slow.hi - slow.lo) + 8.0 * m.storage.min_normal();
                let is_narrow = quick.hi - quick.lo <= allowed + 12.0 * m.storage.roundoff() * size;
                assert!(
                    is_narrow || !slow.is_finite(),
                    "{dtype}: {quick:?} is far wider than {slow:?}"
                );
            }
        }
    }
}
