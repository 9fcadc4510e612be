//! Random operators, judged by the range and the moments of what the backend gave.

use super::call::{Answer, Call, defined};
use super::draw::{ANY_RANK, Draw};
use super::{Entry, args, op};
use crate::bound::{Bound, Cell};
use crate::tensor::dtype::{DType, FLOATS};
use crate::tensor::float::Format;
use crate::tensor::{Elements, Packed, Shape, element_count};

pub const OPERATORS: &[Entry] = &[
    op("rand.out", FLOATS, |g| args![sample_shape(g)], uniform),
    op("randn.out", FLOATS, |g| args![sample_shape(g)], normal),
    op(
        "native_dropout.out",
        FLOATS,
        |g| {
            args![
                g.subject(ANY_RANK),
                g.pick(&[0.5, 0.1, 0.8, 0.0, 1.0]),
                g.maybe(85, |g| g.percent(75))
            ]
        },
        dropout,
    ),
];

/// A right generator fails a test of its moments once in `e` to this power, about 10^14, tries.
const RARITY: f64 = 33.0;
/// Rounding each sample to bf16 moves a moment by less than this.
const ROUNDING: f64 = 0.01;
/// A normal sample is beyond this less than once in 10^20.
const FARTHEST: f64 = 9.5;

/// Moments say little about a few samples.
fn sample_shape(g: &mut Draw) -> Shape {
    if g.percent(30) {
        Shape::from_slice(&[g.size(30..=50), g.size(30..=50)])
    } else {
        g.shape(ANY_RANK)
    }
}

/// Hoeffding's bound for the mean of `count` samples between 0 and 1.
fn bounded_tolerance(count: f64) -> f64 {
    (RARITY / (2.0 * count)).sqrt()
}

fn check_mean(
    c: &Call,
    what: &str,
    samples: &Packed,
    term: fn(f64) -> f64,
    expected: f64,
    tolerance: f64,
) {
    let mean =
        samples.iter().map(|sample| term(sample.to_f64())).sum::<f64>() / samples.len() as f64;
    if (mean - expected).abs() > tolerance {
        let count = samples.len();
        c.notes.borrow_mut().complaint = Some(format!(
            "{what} of {count} samples is {mean:.3}; accepted: {expected:.3} ± {tolerance:.3}"
        ));
    }
}

/// Samples in `range` stand as they are; `check` then looks at them together.
fn sampled(c: &Call, range: Bound, check: impl FnOnce(&Packed, f64)) -> Answer {
    let mut result = c.tabulate(c.result_dtype, &c.sizes(0)?, |_| range.into())?;
    let Some(samples) = c.witness(0, element_count(&result.shape)) else { return Ok(vec![result]) };
    if samples.iter().all(|sample| range.contains(sample.to_f64())) {
        result.data = samples.iter().map(Cell::from).collect();
        check(samples, samples.len() as f64);
    }
    Ok(vec![result])
}

fn uniform(c: &Call) -> Answer {
    sampled(c, Bound::range(0.0, 1.0 - Format::of(c.result_dtype).roundoff()), |samples, count| {
        check_mean(c, "the mean", samples, |x| x, 0.5, bounded_tolerance(count) + ROUNDING);
        check_mean(
            c,
            "the variance",
            samples,
            |x| (x - 0.5) * (x - 0.5),
            1.0 / 12.0,
            bounded_tolerance(count) / 4.0 + ROUNDING,
        );
    })
}

fn normal(c: &Call) -> Answer {
    sampled(c, Bound::range(-FARTHEST, FARTHEST), |samples, count| {
        check_mean(c, "the mean", samples, |x| x, 0.0, (2.0 * RARITY / count).sqrt() + ROUNDING);
        // Laurent and Massart's bound on the chi-squared distribution.
        let tolerance = 2.0 * (RARITY / count).sqrt() + 2.0 * RARITY / count;
        check_mean(c, "the variance", samples, |x| x * x, 1.0, tolerance + ROUNDING);
    })
}

fn dropout(c: &Call) -> Answer {
    let (x, p, trains) = (c.tensor(0), c.float(1), c.optional(2, Call::flag).unwrap_or(true));
    defined((0.0..=1.0).contains(&p), "p is not a probability")?;
    c.dispute(x.is_empty(), "it gives an empty tensor a mask of the input's dtype");
    let keep = if trains { 1.0 - p } else { 1.0 };
    let mut mask = x
        .map(DType::Bool, |_| if keep.fract() == 0.0 { Cell::Int(keep as i64) } else { Cell::Any });
    if let Some(flags) = (keep.fract() != 0.0).then(|| c.witness(1, x.len())).flatten() {
        mask.data = flags.iter().map(|flag| Cell::from(flag).cast(DType::Bool)).collect();
        check_mean(
            c,
            "the kept share",
            flags,
            |flag| flag,
            keep,
            bounded_tolerance(flags.len() as f64),
        );
    }
    let m = c.arith(x.dtype);
    let scale = m.div(Bound::ONE, m.constant(keep));
    let result = c.tabulate(x.dtype, &x.shape, |index| match mask.at(index).truth() {
        Some(true) => m.mul(x.at(index).real(), scale).into(),
        // A dropped element is multiplied by zero, or just cleared.
        Some(false) => m.mul(x.at(index).real(), Bound::ZERO).hull(Bound::ZERO).into(),
        None => Cell::Any,
    });
    Ok(vec![result?, mask])
}
