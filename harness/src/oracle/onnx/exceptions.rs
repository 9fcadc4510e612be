//! What single operators leave open, beyond their rule.

use super::{ABSOLUTE_ERROR, open_where};
use crate::bound::{Accepted, Bound, Cell};
use crate::ops::Call;
use crate::tensor::float::Format;
use crate::tensor::{Elements, element_count};

/// It may also hand on the value from before a conversion to sixteen bits.
pub fn unrounded(c: &Call, results: &mut [Accepted]) {
    let (x, result) = (c.tensor(0), &mut results[0]);
    if result.dtype.is_float() && result.dtype.size() == 2 {
        let cells = result.data.to_mut().iter_mut().zip(x.data.iter());
        cells.for_each(|(cell, before)| *cell = cell.real().hull(before.real()).into());
    }
}

/// With sixteen bits, one step is far less than `RELATIVE_ERROR` of the range.
pub fn in_fine_steps(_: &Call, results: &mut [Accepted]) {
    let is_fine = results[0].dtype.size() > 1;
    let cells = results[0].data.to_mut().iter_mut().filter(|cell| is_fine && **cell != Cell::Any);
    cells.for_each(|cell| *cell = cell.real().widen(1.0).into());
}

/// To shift a bit out is to overflow.
pub fn shifted_out(c: &Call, results: &mut [Accepted]) {
    let dtype = results[0].dtype;
    let kept =
        c.zip([&results[0], &c.cast(0, dtype), &c.cast(1, dtype)], dtype, |[own, x, count]| {
            let is_whole = own
                .cast(dtype)
                .int()
                .zip(count.int())
                .is_some_and(|(own, count)| Some(own >> count) == x.int());
            if is_whole { own } else { Cell::Any }
        });
    kept.into_iter().flatten().for_each(|kept| results[0] = kept);
}

/// `LogSoftmax` is defined as the logarithm of `Softmax`.
pub fn below_underflow(_: &Call, results: &mut [Accepted]) {
    let least = Format::of(results[0].dtype).min_normal().ln();
    open_where(&mut results[0], |_, value| value.lo < least);
}

/// The functions that define the norms take the variance in one pass, which cancels where the mean is large.
pub fn far_from_zero(_: &Call, results: &mut [Accepted]) {
    let [normalised, means, inverse_deviations] = results else { return };
    let pairs = means.data.iter().zip(inverse_deviations.data.iter());
    let cancels: Vec<_> = pairs
        .map(|(mean, inverse)| mean.real().magnitude() * inverse.real().magnitude() > 8.0)
        .collect();
    let run = normalised.len() / cancels.len().max(1);
    open_where(normalised, |at, _| cancels[at / run]);
    open_where(inverse_deviations, |at, _| cancels[at]);
}

/// `BatchNormalization` may take each step of its formula in the tensor's own dtype.
pub fn overflowing_on_the_way(c: &Call, results: &mut [Accepted]) {
    let (x, weights) = (c.tensor(0), c.optional(1, Call::tensor));
    let run = element_count(&x.shape[2..]);
    open_where(&mut results[0], |at, _| {
        let of_channel = |values: &Accepted| values.data.get(at / run % x.shape[1]).real();
        let distance = x.data.get(at).real().magnitude() + of_channel(c.tensor(3)).magnitude();
        let deviation = (of_channel(c.tensor(4)).lo + c.float(6)).sqrt().min(1.0);
        let weight = weights.map_or(1.0, |it| of_channel(it).magnitude().max(1.0));
        Format::of(x.dtype).round(distance / deviation * weight).is_infinite()
    });
}

/// An interpolation's weights are floats, so it errs by a share of the largest pixel, however small the result.
pub fn loosely_weighted(c: &Call, results: &mut [Accepted]) {
    let largest = c.tensor(0).data.iter().map(|it| it.real().magnitude()).fold(0.0, f64::max);
    let cells = results[0].data.to_mut().iter_mut().filter(|cell| **cell != Cell::Any);
    let error = if c.tensor(0).dtype.is_float() { 0.1 * ABSOLUTE_ERROR * largest } else { return };
    cells.for_each(|cell| *cell = cell.real().widen(error).into());
}

/// A last window that counts its padding may count its overhang too, and so divide by more.
pub fn overhanging(c: &Call, results: &mut [Accepted]) {
    let [.., rows, columns] = results[0].shape[..] else { return };
    let input = &c.tensor(0).shape;
    let overhangs = |dim: usize, window: usize| {
        let of = |arg: usize| c.ints(arg).get(dim).or(c.ints(arg).first()).map(|&it| it as usize);
        let (kernel, padding) = (of(1).unwrap_or(1), of(3).unwrap_or(0));
        window * of(2).unwrap_or(kernel) + kernel > input[input.len() - 2 + dim] + 2 * padding
    };
    for (at, cell) in results[0].data.to_mut().iter_mut().enumerate().filter(|_| c.flag(5)) {
        if overhangs(0, at / columns % rows) || overhangs(1, at % columns) {
            *cell = cell.real().hull(Bound::ZERO).into();
        }
    }
}

/// On the edge between two pixels, the rounding of a scale decides the side.
pub fn on_an_edge(c: &Call, results: &mut [Accepted]) {
    let (from, to) = (&c.tensor(0).shape, results[0].shape.clone());
    let is_on_edge = |dim: usize, at: usize| {
        let step = c
            .optional(2, Call::floats)
            .map_or(from[dim] as f64 / to[dim] as f64, |factors| 1.0 / factors[dim - 2]);
        let place = at as f64 * step;
        step.log2().fract() != 0.0 && (place - place.round()).abs() < 1e-6 * place
    };
    open_where(&mut results[0], |at, _| {
        is_on_edge(3, at % to[3]) || is_on_edge(2, at / to[3] % to[2])
    });
}
