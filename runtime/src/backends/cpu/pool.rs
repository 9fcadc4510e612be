//! Pooling over the last two dimensions, a vector of places at a time.

use bytemuck::{cast_slice, pod_read_unaligned};
use pulp::{Simd, WithSimd};

use super::keys::{FULL, ONE_TO_ONE, Slot};
use super::machine::{Machine, run_tasks};
use super::padded::{Padded, SLACK};
use super::{Call, Family};
use crate::backends::common::{Output, Planes, Window, averaged, load};
use crate::{DType, KernelContext, Result};

pub const KERNELS: Family = &[
    ("aten::avg_pool2d.out", ONE_TO_ONE, average),
    ("aten::max_pool2d_with_indices.out", &[FULL, FULL, Slot::Full(DType::I64)], largest),
];

struct Pooling<'a> {
    planes: Planes<'a>,
    windows: [Window; 2],
    layout: Padded,
    taps: &'a [usize],
}

impl<'a> Pooling<'a> {
    fn new(cx: &KernelContext<'a>, dilations: &[i64], ceil_mode: bool) -> Result<Option<Self>> {
        let (planes, windows) = Planes::windowed(cx, cx.tensor(0)?, 1, dilations, ceil_mode)?;
        let [from, to] = [planes.from, planes.to].map(|[height, width]| [1, height, width]);
        let layout = Padded::new([Window::IDENTITY, windows[0], windows[1]], from, to);
        let Some(layout) = layout.filter(|_| !planes.input.is_empty()) else { return Ok(None) };
        let taps = cx.temp(layout.tap_count())?;
        taps.iter_mut().zip(layout.taps()).for_each(|(slot, tap)| *slot = tap);
        Ok(Some(Self { planes, windows, layout, taps }))
    }

    fn places(&self) -> usize {
        self.planes.to[0] * self.planes.to[1]
    }

    /// Gives `pool` each plane, with `padding` around it, and the next item of `results`.
    fn for_each_plane<T>(
        &self,
        machine: &Machine,
        cx: &KernelContext<'a>,
        padding: f32,
        results: impl Iterator<Item = T> + Send,
        pool: impl Fn(&[f32], T) + Sync,
    ) -> Result<()> {
        let [height, width] = self.planes.from;
        let (planes, layout) =
            (load::<f32>(cx, self.planes.input)?.chunks(height * width), &self.layout);
        let work = (planes.len() * self.places()).saturating_mul(self.taps.len());
        let len = layout.len + SLACK;
        let workspaces = cx.temp(machine.threads_for(work).min(planes.len()) * len)?;
        workspaces.fill(padding);
        run_tasks(workspaces.chunks_mut(len), planes.zip(results), |padded, (plane, results)| {
            machine.vectorised(
                #[inline(always)]
                || layout.write(plane, padded),
            );
            pool(padded, results);
        });
        Ok(())
    }
}

#[inline(always)]
fn vector_at<S: Simd>(elements: &[f32], offset: usize) -> S::f32s {
    pod_read_unaligned(cast_slice(&elements[offset..][..S::F32_LANES]))
}

fn average(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let (count_padding, divisor) = (cx.bool(5)?, cx.optional(6, KernelContext::int)?);
    let Some(pooling) = &Pooling::new(cx, &[1], cx.bool(4)?)?.filter(|_| divisor != Some(0)) else {
        return Ok(Call::Declined);
    };
    let Pooling { planes, windows, .. } = pooling;
    let mut out = Output::new(cx, 7, DType::F32, &planes.result_sizes())?;
    let (divisors, columns) = (cx.temp(pooling.places())?, planes.to[1]);
    let share =
        |axis: usize, place| averaged(windows[axis], planes.from[axis], place, count_padding);
    for (place, slot) in divisors.iter_mut().enumerate() {
        let count = share(0, place / columns) * share(1, place % columns);
        *slot = divisor.map_or(count, i128::from) as f32;
    }
    let results = out.elements().chunks_mut(pooling.places());
    pooling.for_each_plane(machine, cx, 0.0, results, |padded, results| {
        machine.arch.dispatch(Averages { pooling, padded, divisors, results });
    })?;
    out.finish(cx).map(|()| Call::Done)
}

struct Averages<'a> {
    pooling: &'a Pooling<'a>,
    padded: &'a [f32],
    divisors: &'a [f32],
    results: &'a mut [f32],
}

impl WithSimd for Averages<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Pooling { planes, layout, taps, .. } = self.pooling;
        for (row, results) in self.results.chunks_mut(planes.to[1]).enumerate() {
            let (mut offset, _) = layout.locate(row * planes.to[1]);
            for results in results.chunks_mut(S::F32_LANES) {
                let mut sums = simd.splat_f32s(0.0);
                for tap in *taps {
                    sums = simd.add_f32s(sums, vector_at::<S>(self.padded, offset + tap));
                }
                results.copy_from_slice(&cast_slice(&[sums])[..results.len()]);
                offset += S::F32_LANES;
            }
        }
        for (result, divisor) in self.results.iter_mut().zip(self.divisors) {
            *result /= divisor;
        }
    }
}

/// Gives the first of equal elements, but the last NaN.
fn largest(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let Some(pooling) = &Pooling::new(cx, cx.ints(4)?, cx.bool(5)?)? else {
        return Ok(Call::Declined);
    };
    let (sizes, [down, across]) = (pooling.planes.result_sizes(), pooling.windows);
    let mut values = Output::new(cx, 6, DType::F32, &sizes)?;
    let mut indices = Output::new(cx, 7, DType::I64, &sizes)?;
    let (first_indices, width) = (cx.temp(pooling.taps.len())?, pooling.planes.from[1] as i128);
    for (tap, index) in first_indices.iter_mut().enumerate() {
        let (row, column) = (tap / across.kernel as usize, tap % across.kernel as usize);
        *index = (down.position(0, row) * width + across.position(0, column)) as i64;
    }
    let places = pooling.places();
    let results = values.elements().chunks_mut(places).zip(indices.elements().chunks_mut(places));
    pooling.for_each_plane(
        machine,
        cx,
        f32::NEG_INFINITY,
        results,
        |padded, (values, indices)| {
            machine.arch.dispatch(Maxima { pooling, padded, first_indices, values, indices });
        },
    )?;
    values.finish(cx)?;
    indices.finish(cx).map(|()| Call::Done)
}

struct Maxima<'a> {
    pooling: &'a Pooling<'a>,
    padded: &'a [f32],
    /// The index in the plane of each tap of the first place.
    first_indices: &'a [i64],
    values: &'a mut [f32],
    indices: &'a mut [i64],
}

impl WithSimd for Maxima<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Pooling { planes, windows: [down, across], layout, taps } = self.pooling;
        let ([height, width], columns) = (planes.from, planes.to[1]);
        let rows = self.values.chunks_mut(columns).zip(self.indices.chunks_mut(columns));
        for (row, (values, indices)) in rows.enumerate() {
            let (offset, _) = layout.locate(row * columns);
            let row_index = row as i64 * down.stride as i64 * width as i64;
            let vectors = values.chunks_mut(S::F32_LANES).zip(indices.chunks_mut(S::F32_LANES));
            for (first, (values, indices)) in (0..).step_by(S::F32_LANES).zip(vectors) {
                let (mut best, mut chosen) =
                    (simd.splat_f32s(f32::NEG_INFINITY), simd.splat_u32s(u32::MAX));
                for (number, tap) in (0..).zip(*taps) {
                    let next = vector_at::<S>(self.padded, offset + first + tap);
                    let is_nan = simd.not_m32s(simd.equal_f32s(next, next));
                    let wins = simd.or_m32s(simd.greater_than_f32s(next, best), is_nan);
                    best = simd.select_f32s(wins, next, best);
                    chosen = simd.select_u32s(wins, simd.splat_u32s(number), chosen);
                }
                values.copy_from_slice(&cast_slice(&[best])[..values.len()]);
                for ((column, index), &tap) in
                    (first..).zip(indices).zip(cast_slice::<_, u32>(&[chosen]))
                {
                    *index = match self.first_indices.get(tap as usize) {
                        Some(index) => index + row_index + column as i64 * across.stride as i64,
                        // Nothing was above minus infinity, so it is the first that is not padding.
                        None => {
                            (down.inside(row, height).start * width
                                + across.inside(column, width).start)
                                as i64
                        }
                    };
                }
            }
        }
    }
}
