//! A convolution or a matrix product whose weights are packed at load.

use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut};

use super::constants::{self, Constant};
use super::dot::{Encoding, Factors, HEIGHT, Scaling, Tile, Word};
use super::image::{Elements, Image, Lanes, PANEL, Pixel, Shape, Strides};
use super::{Slide, by_panel};
use crate::backends::cpu::machine::Machine;
use crate::backends::cpu::quantize::Grid;
use crate::{KernelContext, Result};

/// A sum of more products of steps could leave an `i32`.
const MOST_INTEGER_TERMS: usize = 1 << 15;

pub struct Packed {
    encoding: Encoding,
    slides: [Slide; 2],
    /// The input's pixels with their padding. Its channels are last, so a row of a window is one run of memory.
    padded: Pixel,
    strides: Strides,
    pads_with_zeros: bool,
    runs: Vec<usize>,
    runs_in_row: usize,
    words: usize,
    panels: Vec<Lanes>,
    scalings: Vec<Scaling>,
}

/// A product before it is packed.
pub struct Description<'a> {
    /// By filter, channel, row and column.
    pub weights: Constant<'a>,
    pub biases: Vec<f32>,
    pub input: Shape,
    pub slides: [Slide; 2],
}

impl Description<'_> {
    /// The scale of each filter's sum, if the product can be taken in steps with an input on this grid.
    pub fn integer_scales(&self, grid: Grid) -> Option<Vec<f32>> {
        let Constant { dims, elements, .. } = &self.weights;
        let constants::Elements::Steps { scales, zeros, .. } = elements else { return None };
        let scale = |filter| scales[self.weights.locate(&[filter]).1] * f64::from(grid.scale);
        let scales: Vec<_> = (0..dims[0].size).map(|filter| scale(filter) as f32).collect();
        let is_plain = zeros.iter().all(|&zero| zero == 0.0)
            && scales.iter().all(|scale| scale.is_normal())
            && dims[1..].iter().all(|dim| dim.size == 1 || !dim.has_scales)
            && dims[1..].iter().map(|dim| dim.size).product::<usize>() <= MOST_INTEGER_TERMS;
        is_plain.then_some(scales)
    }
}

impl Packed {
    /// `grid` is that of the input, if it comes in steps. It takes its bytes from `room`, or gives `None`.
    pub fn new(
        machine: Machine,
        it: &Description,
        grid: Option<Grid>,
        room: &mut usize,
    ) -> Option<Self> {
        let (Description { weights, input, slides, .. }, [down, across]) = (it, it.slides);
        let encoding = grid.map_or(Encoding::FLOAT, |_| Encoding::for_steps(machine.arch));
        let (size, channels, filters) = (encoding.size(), input.channels, weights.dims[0].size);
        let [batch, height, width] = input.pixels;
        let padded = [batch, height + 2 * down.padding, width + 2 * across.padding];
        let strides = Strides::dense(padded, channels * size);

        let run_taps = if across.dilation == 1 { across.kernel } else { 1 };
        let firsts: Vec<_> = (0..down.kernel)
            .flat_map(|row| (0..across.kernel).step_by(run_taps).map(move |column| (row, column)))
            .collect();
        let offset =
            |&(row, column)| strides.offset([0, row * down.dilation, column * across.dilation], 0);
        let words = (run_taps * channels * size).div_ceil(size_of::<Word>());
        let depth = firsts.len() * words;
        *room = room.checked_sub(filters.div_ceil(PANEL) * depth * size_of::<Lanes>())?;

        let mut panels = vec![Lanes::zeroed(); filters.div_ceil(PANEL) * depth];
        let mut sums = vec![0; filters];
        for (filter, sum) in sums.iter_mut().enumerate() {
            let panel = &mut panels[filter / PANEL * depth..][..depth];
            for (run, &(row, first)) in panel.chunks_mut(words).zip(&firsts) {
                let taps =
                    (first..first + run_taps).flat_map(|x| (0..channels).map(move |c| (x, c)));
                for (byte, (column, channel)) in (0..).step_by(size).zip(taps) {
                    let index = [filter, channel, row, column];
                    let word = match (&weights.elements, grid) {
                        (constants::Elements::Steps { steps, .. }, Some(_)) => {
                            let step = steps[weights.locate(&index).0];
                            *sum += i32::from(step);
                            match encoding {
                                Encoding::FLOAT => f32::from(step).to_le_bytes(),
                                _ => i32::from(step).to_le_bytes(),
                            }
                        }
                        _ => weights.value(&index).to_le_bytes(),
                    };
                    let words: &mut [Word] = cast_slice_mut(&mut run[byte / 4].0);
                    let target = &mut words[filter % PANEL][byte % 4..][..size];
                    target.iter_mut().zip(word).for_each(|(to, from)| *to = from);
                }
            }
        }

        let (scales, padding) = match grid {
            Some(grid) => {
                (it.integer_scales(grid)?, grid.zero as i32 - encoding.origin(grid.zero as i32))
            }
            None => (vec![1.0; filters], 0),
        };
        let scaling = |((sums, scales), biases): ((&[i32], _), _)| Scaling {
            starts: cast(std::array::from_fn::<i32, PANEL, _>(|lane| {
                sums.get(lane).map_or(0, |sum| -padding * sum)
            })),
            scales,
            biases,
        };
        let scalings = sums.chunks(PANEL).zip(by_panel(&scales)).zip(by_panel(&it.biases));
        let (runs, scalings) =
            (firsts.iter().map(offset).collect(), scalings.map(scaling).collect());
        Some(Self {
            encoding,
            slides: *slides,
            padded,
            strides,
            pads_with_zeros: padding == 0,
            runs,
            runs_in_row: across.kernel / run_taps,
            words,
            panels,
            scalings,
        })
    }

    /// The words of a window.
    pub fn depth(&self) -> usize {
        self.runs.len() * self.words
    }

    pub fn height(&self, machine: &Machine, pixels: usize) -> usize {
        self.encoding.height(machine.arch, pixels)
    }

    /// The input as operands, with its channels last and its padding written out.
    pub fn encode<'a>(
        &self,
        machine: &Machine,
        cx: &KernelContext<'a>,
        image: &Image<'a>,
    ) -> Result<&'a [u8]> {
        let (steps, grid) = match image.elements {
            Elements::Floats(floats) if self.padded == image.shape.pixels && image.is_dense() => {
                return Ok(cast_slice(floats));
            }
            Elements::Floats(floats) => return self.copy(machine, cx, image, floats, 0.0, |x| x),
            Elements::Steps(steps, grid) => (steps, grid),
        };
        let (zero, origin) = (grid.zero as i8, self.encoding.origin(grid.zero as i32) as i8);
        match self.encoding.size() {
            1 => self.copy(machine, cx, image, steps, zero, move |step| step.wrapping_sub(origin)),
            2 => self.copy(machine, cx, image, steps, zero, move |step| {
                i16::from(step).wrapping_sub(origin.into())
            }),
            _ => self.copy(machine, cx, image, steps, zero, move |step| {
                f32::from(step) - f32::from(origin)
            }),
        }
    }

    fn copy<'a, S: Copy + Sync, T: Pod + Send + Sync>(
        &self,
        machine: &Machine,
        cx: &KernelContext<'a>,
        image: &Image,
        elements: &[S],
        padding: S,
        encode: impl Fn(S) -> T + Sync + Copy,
    ) -> Result<&'a [u8]> {
        let ([batch, padded_height, padded_width], [down, across]) = (self.padded, self.slides);
        let Shape { pixels: [_, height, width], channels, .. } = image.shape;
        let (line, is_dense, strides) = (padded_width * channels, image.is_dense(), image.strides);
        // Zeroing it first would be work for one thread, while the others wait.
        let len = batch * padded_height * line;
        let copy = cx.temp_uninit::<T>(len + size_of::<Word>())?;
        // The last word of a run may reach past the image. Its weights there are zero.
        copy[len..].fill(MaybeUninit::zeroed());
        let encode = move |element| MaybeUninit::new(encode(element));
        let cost = if is_dense { size_of::<T>() / 4 } else { 4 };
        machine.split(&mut copy[..len], line, cost, |position, part| {
            machine.vectorised(
                #[inline(always)]
                move || {
                    for (row, target) in (position / line..).zip(part.chunks_mut(line)) {
                        let (sample, row) =
                            (row / padded_height, (row % padded_height).wrapping_sub(down.padding));
                        if row >= height {
                            target.fill(encode(padding));
                            continue;
                        }
                        let (before, rest) = target.split_at_mut(across.padding * channels);
                        let (target, after) = rest.split_at_mut(width * channels);
                        before.fill(encode(padding));
                        after.fill(encode(padding));
                        let source = &elements[strides.offset([sample, row, 0], 0)..];
                        if is_dense {
                            target
                                .iter_mut()
                                .zip(&source[..width * channels])
                                .for_each(|(to, &from)| *to = encode(from));
                            continue;
                        }
                        for channel in 0..channels {
                            let source = &source[channel * strides.channel..];
                            for (column, pixel) in target.chunks_exact_mut(channels).enumerate() {
                                pixel[channel] = encode(source[column * strides.pixels[2]]);
                            }
                        }
                    }
                },
            );
        });
        // SAFETY: each row has been written whole, and so has the end.
        Ok(cast_slice::<T, _>(unsafe {
            std::slice::from_raw_parts(copy.as_ptr().cast(), copy.len())
        }))
    }

    /// Works out the tile that is number `nth` of `count` to use this panel. Meanwhile it asks
    /// for its share of the next panel, since weights come from further away than anything else.
    pub fn multiply(
        &self,
        machine: &Machine,
        input: &[u8],
        (pixels, height): (&[Pixel], usize),
        (panel, nth, count): (usize, usize, usize),
        tile: &mut Tile,
    ) {
        let ([down, across], mut windows) = (self.slides, [0; HEIGHT]);
        for (window, &[sample, row, column]) in windows.iter_mut().zip(pixels) {
            *window = self.strides.offset([sample, row * down.stride, column * across.stride], 0);
        }
        let (scaling, runs) = (&self.scalings[panel], self.needed_runs(pixels));
        let (panel, later) = self.panels[panel * self.depth()..].split_at(self.depth());
        let (pace, words) = (size_of::<Lanes>().div_ceil(count), self.words);
        let ahead = cast_slice(later).get(nth * pace * panel.len()..).unwrap_or(cast_slice(panel));
        let (panel, runs) = (&panel[runs.start * words..], &self.runs[runs]);
        let factors = Factors { input, windows, height, runs, words, panel, scaling, ahead, pace };
        self.encoding.multiply(machine.arch, &factors, tile);
    }

    /// Leaves out the rows of a window that are zeros for all of these pixels: a tenth of a small image's work.
    fn needed_runs(&self, pixels: &[Pixel]) -> Range<usize> {
        let Slide { kernel, stride, padding, dilation } = self.slides[0];
        match (pixels.first(), pixels.last()) {
            (Some(first), Some(last))
                if self.pads_with_zeros && dilation == 1 && first[0] == last[0] =>
            {
                let end = (self.padded[1] - padding).saturating_sub(first[1] * stride).min(kernel);
                let start = padding.saturating_sub(last[1] * stride).min(end);
                start * self.runs_in_row..end * self.runs_in_row
            }
            _ => 0..self.runs.len(),
        }
    }
}
