//! Convolution in one to three dimensions: the weights times patches that are packed as needed.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::keys::Slot::{Optional, Returned};
use super::keys::{FULL, VECTOR};
use super::machine::Machine;
use super::padded::{Padded, SLACK};
use super::product::{Factors, Product};
use super::tile::{Line, WIDTH};
use super::{Call, Family};
use crate::backends::common::{Geometry, Output, load};
use crate::{DType, KernelContext, Result};

pub const KERNELS: Family =
    &[("aten::convolution.out", &[FULL, FULL, Optional(&VECTOR), FULL, Returned], convolve)];

/// An item of the batch is one group of one sample.
struct Patches<'a> {
    machine: &'a Machine,
    layout: &'a Padded,
    /// Every channel in that layout, and how many elements an item's channels take.
    image: &'a [f32],
    item_len: usize,
    /// For each tap of each channel of a group, its distance from the first.
    taps: &'a [usize],
    groups: usize,
    /// In one group.
    filters: usize,
    weights: &'a [f32],
    biases: Option<&'a [f32]>,
}

impl Factors for Patches<'_> {
    fn left(&self, item: usize) -> &[f32] {
        &self.weights[item % self.groups * self.filters * self.taps.len()..]
    }

    fn pack(&self, item: usize, rows: Range<usize>, places: Range<usize>, panels: &mut [Line]) {
        let (image, taps) = (&self.image[item * self.item_len..], &self.taps[rows]);
        for (panel, first) in places.clone().step_by(WIDTH).enumerate() {
            // Where each run of places starts, in the panel's line and in the image.
            let (mut runs, mut place) = (ArrayVec::<_, WIDTH>::new(), first);
            while place < places.end.min(first + WIDTH) {
                let (offset, len) = self.layout.locate(place);
                runs.push((place - first, offset));
                place += len;
            }
            let target: &mut [f32] = bytemuck::cast_slice_mut(&mut panels[panel * taps.len()..]);
            let runs = &runs[..];
            self.machine.vectorised(
                #[inline(always)]
                move || {
                    // Every copy is a whole line long. The next one overwrites what is too much.
                    for (step, tap) in taps.iter().enumerate() {
                        for (column, offset) in runs {
                            let run = &image[tap + offset..][..WIDTH];
                            target[step * WIDTH + column..][..WIDTH].copy_from_slice(run);
                        }
                    }
                },
            );
        }
    }

    fn start(&self, item: usize, filter: usize, _: usize, results: &mut [f32]) {
        let channel = item % self.groups * self.filters + filter;
        results.fill(self.biases.map_or(0.0, |biases| biases[channel]));
    }
}

fn convolve(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let (input, weight) = (cx.tensor(0)?, cx.tensor(1)?);
    let bias = cx.optional(2, KernelContext::tensor)?;
    let Geometry { transposed, result, groups, windows, image, response, .. } =
        Geometry::new(cx, input, weight, 3)?;
    if transposed || input.is_empty() || bias.is_some_and(|bias| bias.len() != result[1]) {
        return Ok(Call::Declined);
    }
    let Some(layout) = &Padded::new(windows, image, response) else { return Ok(Call::Declined) };
    let mut out = Output::new(cx, 9, DType::F32, &result)?;

    let (elements, plane) = (load::<f32>(cx, input)?, image.iter().product::<usize>());
    let len = (elements.len() / plane).saturating_mul(layout.len);
    let image = cx.temp(len.saturating_add(SLACK))?;
    machine.split(&mut image[..len], layout.len, 2, |position, part| {
        let channels = elements[position / layout.len * plane..].chunks(plane);
        machine.vectorised(
            #[inline(always)]
            || {
                for (channel, target) in channels.zip(part.chunks_mut(layout.len)) {
                    layout.write(channel, target);
                }
            },
        );
    });

    let (channels, tap_count) = (weight.sizes()[1], layout.tap_count());
    let taps = cx.temp(channels * tap_count)?;
    taps.iter_mut().zip(layout.taps()).for_each(|(slot, tap)| *slot = tap);
    for at in tap_count..taps.len() {
        taps[at] = taps[at - tap_count] + layout.len;
    }

    let (filters, columns) = (result[1] / groups, response.iter().product());
    let product = Product {
        batch: result[0] * groups,
        rows: filters,
        depth: taps.len(),
        columns,
        scale: 1.0,
    };
    let (weights, biases) = (load(cx, weight)?, bias.map(|bias| bias.data()).transpose()?);
    let item_len = channels * layout.len;
    let patches =
        Patches { machine, layout, image, item_len, taps, groups, filters, weights, biases };
    product.write(machine, cx, &patches, out.elements())?;
    out.finish(cx).map(|()| Call::Done)
}
