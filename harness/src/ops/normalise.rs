//! The normalisation layers.

use super::call::{Answer, Call, Checked, defined, same_dtype, size, valid};
use super::draw::{Draw, Operand, SOME_RANK};
use super::fill::Fill;
use super::lanes::Lanes;
use super::reduce::moments;
use super::{Entry, args, op};
use crate::bound::{Accepted, Arith, Bound, Cell};
use crate::case::Arg;
use crate::tensor::Elements;
use crate::tensor::dtype::{DType, FLOATS};
use crate::tensor::{Array, Shape, element_count};

pub const OPERATORS: &[Entry] = &[
    op("native_layer_norm.out", FLOATS, draw_layer_norm, layer_norm),
    op("native_group_norm.out", FLOATS, draw_group_norm, group_norm),
    op(
        "_native_batch_norm_legit_no_training.out",
        FLOATS,
        |g| draw_batch_norm(g, true, None),
        |c| batch_norm_running(c, c.float(6)),
    ),
    op(
        "_native_batch_norm_legit.no_stats_out",
        FLOATS,
        |g| draw_batch_norm(g, false, Some(100)),
        batch_norm_without_buffers,
    ),
    op(
        "_native_batch_norm_legit.out",
        FLOATS,
        |g| draw_batch_norm(g, true, Some(50)),
        batch_norm_with_buffers,
    ),
];

fn eps(g: &mut Draw) -> f64 {
    g.pick(&[1e-5, 1e-5, 1e-3, 0.5])
}

fn affine(g: &mut Draw, x: &Operand, shape: &[usize]) -> Vec<Arg> {
    args![g.maybe(65, |g| g.tensor(x.dtype, shape)), g.maybe(65, |g| g.tensor(x.dtype, shape))]
}

fn draw_layer_norm(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(SOME_RANK);
    let shape = Shape::from(&x.shape[if g.flag() { x.rank() - 1 } else { g.below(x.rank()) }..]);
    [args![&x, shape.clone()], affine(g, &x, &shape), args![eps(g)]].concat()
}

fn draw_group_norm(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(2..=5);
    let divisors: Vec<_> =
        (1..=x.size(1).max(1)).filter(|groups| x.size(1).is_multiple_of(*groups)).collect();
    let sizes =
        args![x.size(0), x.size(1), element_count(&x.shape[2..]), g.pick(&divisors), eps(g)];
    [args![&x], affine(g, &x, &[x.size(1)]), sizes].concat()
}

/// `training` is the chance that the flag is set, for the forms that have one.
fn draw_batch_norm(g: &mut Draw, has_statistics: bool, training: Option<usize>) -> Vec<Arg> {
    let x = g.subject(2..=5);
    let mut args = [args![&x], affine(g, &x, &[x.size(1)])].concat();
    if has_statistics {
        args.extend(args![
            g.tensor(x.dtype, &[x.size(1)]),
            g.filled(x.dtype, &[x.size(1)], Fill::Reals(0.05, 4.0))
        ]);
    }
    args.extend(training.map(|chance| g.percent(chance).into()));
    [args, args![g.pick(&[0.1, 0.5]), eps(g)]].concat()
}

/// What a set of elements is normalised with.
#[derive(Clone, Copy)]
struct Statistics {
    mean: Bound,
    /// The sum of squared distances from the mean.
    squares: Bound,
    inverse_deviation: Bound,
}

impl Statistics {
    fn of(m: Arith, (mean, squares): (Bound, Bound), count: usize, eps: f64) -> Self {
        let variance = m.ratio(m.rounded(squares), m.constant(count as f64));
        Self { mean, squares, inverse_deviation: inverse_deviation(m, variance, eps) }
    }
}

fn inverse_deviation(m: Arith, variance: Bound, eps: f64) -> Bound {
    m.rsqrt(m.add(variance, m.constant(eps)))
}

/// The optional weight and bias, which start at argument `first` and must have this shape.
struct Affine<'a> {
    parts: [Option<&'a Accepted>; 2],
    /// Beyond this, a step on the way may overflow.
    largest: f64,
}

impl<'a> Affine<'a> {
    fn new(c: &Call<'a>, first: usize, shape: &[usize]) -> Checked<Self> {
        let parts = [first, first + 1].map(|arg| c.optional(arg, Call::tensor));
        same_dtype(c.tensor(0).dtype, parts.into_iter().flatten())?;
        defined(
            parts.iter().flatten().all(|part| part.shape[..] == *shape),
            "the weight or the bias has the wrong shape",
        )?;
        Ok(Self { parts, largest: c.arith(c.tensor(0).dtype).working.max() })
    }

    fn apply(&self, m: Arith, x: Cell, statistics: Statistics, position: usize) -> Cell {
        let Statistics { mean, inverse_deviation, .. } = statistics;
        let part = |index: usize, otherwise| {
            self.parts[index].map_or(otherwise, |part| part.data.get(position).real())
        };
        let (x, weight, bias) = (x.real(), part(0, Bound::ONE), part(1, Bound::ZERO));
        let centred = m.sub(x, mean);
        let result = m.add(m.mul(m.mul(centred, inverse_deviation), weight), bias);
        if !result.has_numbers() {
            return result.into();
        }
        // A kernel may instead compute `x * scale + shift`, whose two terms can be far larger than their sum.
        let scale = inverse_deviation.magnitude() * weight.magnitude();
        let terms = (x.magnitude() + mean.magnitude()) * scale + bias.magnitude();
        let peak = terms.max(scale).max(
            (x.magnitude() + mean.magnitude())
                * inverse_deviation.magnitude().max(weight.magnitude()),
        );
        let underflow = m.working.min_normal() * (1.0 + x.magnitude() + mean.magnitude());
        if terms.is_finite() && peak < self.largest {
            result.widen(4.0 * m.working.roundoff() * terms + underflow).into()
        } else {
            Cell::Any
        }
    }
}

/// The normalised input, then each group's mean and inverse deviation. `place` gives an element's
/// group and its position in the weight.
fn normalised(
    c: &Call,
    x: &Accepted,
    affine: &Affine,
    groups: &[Statistics],
    shape: &[usize],
    place: impl Fn(usize) -> (usize, usize),
) -> Vec<Accepted> {
    let m = c.arith(x.dtype);
    let data = x.data.iter().enumerate().map(|(position, cell)| {
        let (group, member) = place(position);
        affine.apply(m, cell, groups[group], member)
    });
    let statistic = |pick: fn(&Statistics) -> Bound| Array {
        dtype: x.dtype,
        shape: shape.into(),
        data: groups.iter().take(element_count(shape)).map(|group| pick(group).into()).collect(),
    };
    vec![
        Array { dtype: x.dtype, shape: x.shape.clone(), data: data.collect() },
        statistic(|group| group.mean),
        statistic(|group| group.inverse_deviation),
    ]
}

fn positive_eps(eps: f64) -> Checked<f64> {
    defined(eps > 0.0 && eps <= 1e3, "eps is not a small positive number").and(Ok(eps))
}

/// Statistics of consecutive runs of `len` elements.
fn runs(c: &Call, x: &Accepted, len: usize, eps: f64) -> Checked<Vec<Statistics>> {
    defined(len > 0, "there is nothing to normalise over")?;
    let (m, eps) = (c.arith(x.dtype), positive_eps(eps)?);
    Ok(x.data.chunks(len).map(|run| Statistics::of(m, moments(m.wide(), &run), len, eps)).collect())
}

fn layer_norm(c: &Call) -> Answer {
    let (x, inner) = (c.tensor(0), c.sizes(1)?);
    valid(
        !inner.is_empty() && x.shape.ends_with(&inner),
        "the normalised shape is not the end of the input's",
    )?;
    let (affine, len, outer) =
        (Affine::new(c, 2, &inner)?, element_count(&inner), x.rank() - inner.len());
    let shape: Shape =
        x.shape.iter().enumerate().map(|(dim, &size)| if dim < outer { size } else { 1 }).collect();
    Ok(normalised(c, x, &affine, &runs(c, x, len, c.float(4))?, &shape, |position| {
        (position / len, position % len)
    }))
}

fn group_norm(c: &Call) -> Answer {
    let (x, [batch, channels, area, groups]) =
        (c.tensor(0), [size(c.int(3))?, size(c.int(4))?, size(c.int(5))?, size(c.int(6))?]);
    let fits =
        x.rank() >= 2 && x.shape[..2] == [batch, channels] && element_count(&x.shape[2..]) == area;
    defined(fits && groups > 0 && channels % groups == 0, "the sizes do not describe the input")?;
    let (affine, len) = (Affine::new(c, 1, &[channels])?, channels / groups * area);
    let runs = runs(c, x, len, c.float(7))?;
    let cancels = runs.iter().any(|run| run.mean.magnitude().powi(2) * len as f64 > run.squares.lo);
    c.dispute(
        cancels && !c.order(0).is_sorted(),
        "on channels-last input it takes the variance in one pass, which cancels",
    );
    Ok(normalised(c, x, &affine, &runs, &[batch, groups], |position| {
        (position / len, position / area % channels)
    }))
}

fn channels(c: &Call) -> Checked<usize> {
    let x = c.tensor(0);
    defined(x.rank() >= 2 && !x.is_empty(), "the input is empty or has no channels")
        .map(|()| x.shape[1])
}

/// Only training saves the statistics; otherwise those results are empty.
fn by_channel(c: &Call, statistics: &[Statistics], saved: usize) -> Answer {
    let (x, channels) = (c.tensor(0), statistics.len());
    let area = element_count(&x.shape[2..]);
    let mut affine = Affine::new(c, 1, &[channels])?;
    // For other layouts PyTorch has a general loop, which takes every step in the tensor's own format.
    if !c.is_contiguous(0) {
        affine.largest = c.arith(x.dtype).storage.max();
    }
    Ok(normalised(c, x, &affine, statistics, &[saved], |position| {
        (position / area % channels, position / area % channels)
    }))
}

fn running<'a>(c: &Call<'a>) -> Checked<[&'a Accepted; 2]> {
    let (buffers, channels) = ([c.tensor(3), c.tensor(4)], channels(c)?);
    same_dtype(c.tensor(0).dtype, buffers)?;
    defined(
        buffers.iter().all(|buffer| buffer.shape[..] == [channels]),
        "the running statistics have the wrong shape",
    )
    .and(Ok(buffers))
}

fn batch_norm_running(c: &Call, eps: f64) -> Answer {
    let ([means, variances], m, eps) =
        (running(c)?, c.arith(c.tensor(0).dtype), positive_eps(eps)?);
    let statistics = means.data.iter().map(Cell::real).zip(variances.data.iter().map(Cell::real));
    let statistics = statistics.map(|(mean, variance)| Statistics {
        mean,
        squares: variance,
        inverse_deviation: inverse_deviation(m, variance, eps),
    });
    by_channel(c, &statistics.collect::<Vec<_>>(), 0)
}

fn batch_statistics(c: &Call, eps: f64) -> Checked<Vec<Statistics>> {
    let (x, eps) = (c.tensor(0), channels(c).and(positive_eps(eps))?);
    let lanes = Lanes::new(x, &(0..x.rank()).map(|dim| dim != 1).collect::<Vec<_>>());
    let m = c.arith(x.dtype);
    // Here PyTorch works with the mean as it saves it, in the tensor's own format.
    Ok(lanes.iter().map(|lane| Statistics::of(m, moments(m, &lane), lanes.len, eps)).collect())
}

fn batch_norm_without_buffers(c: &Call) -> Answer {
    defined(c.flag(3), "without running statistics the call must be training")?;
    let statistics = batch_statistics(c, c.float(5))?;
    by_channel(c, &statistics, statistics.len())
}

fn batch_norm_with_buffers(c: &Call) -> Answer {
    let (buffers, dtype): ([&Accepted; 2], DType) = (running(c)?, c.tensor(0).dtype);
    if !c.flag(5) {
        return Ok([batch_norm_running(c, c.float(7))?, buffers.map(Clone::clone).into()].concat());
    }
    let (statistics, m) = (batch_statistics(c, c.float(7))?, c.arith(dtype));
    let count = c.tensor(0).len() / statistics.len();
    defined(
        count > 1 && (0.0..=1.0).contains(&c.float(6)),
        "a channel has one element, or the momentum is outside 0 to 1",
    )?;
    let momentum = m.constant(c.float(6));
    let update = |buffer: &Accepted, fresh: &dyn Fn(Statistics) -> Bound| {
        c.tabulate(dtype, &buffer.shape, |index| {
            m.add(
                m.mul(m.rounded(fresh(statistics[index[0]])), momentum),
                m.mul(buffer.at(index).real(), m.sub(Bound::ONE, momentum)),
            )
            .into()
        })
    };
    let updated = vec![
        update(buffers[0], &|channel| channel.mean)?,
        update(buffers[1], &|channel| {
            m.ratio(m.rounded(channel.squares), m.sub(m.constant(count as f64), Bound::ONE))
        })?,
    ];
    Ok([by_channel(c, &statistics, statistics.len())?, updated].concat())
}
