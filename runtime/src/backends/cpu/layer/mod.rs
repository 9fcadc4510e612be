//! Layers: a product with constant weights, or a max pool after one, fused with the calls around it.
//!
//! Weights are packed at load. Where the graph dequantizes both factors the product is taken in
//! integers, and tensors that only layers use keep their channels last.

mod constants;
mod dot;
mod epilogue;
mod flow;
mod image;
mod packed;
mod pattern;
mod rewrite;

use bytemuck::Zeroable;
use dot::{HEIGHT, Tile};
use epilogue::Step;
use image::{Elements, Image, Lanes, PANEL, Pixel, Results, Shape};
use packed::Packed;
pub use rewrite::fuse;

use super::machine::{Machine, part, run_tasks};
use super::product::PRODUCTS_IN_UNIT;
use super::quantize::Grid;
use crate::{KernelContext, Result};

/// The most pixels that take each panel in turn. Their input stays in the second-level cache meanwhile.
const BLOCK: usize = 6 * HEIGHT * (HEIGHT - 1);

/// A window along one dimension.
#[derive(Clone, Copy)]
struct Slide {
    kernel: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
}

enum Head {
    Product(Packed),
    MaxPool([Slide; 2]),
}

pub struct Layer {
    head: Head,
    steps: Vec<Step>,
    input: Shape,
    output: Shape,
    /// Those of the input and of the residual, where they come in steps.
    grids: [Option<Grid>; 2],
}

/// Pads the last panel with zeros.
fn by_panel(values: &[f32]) -> impl Iterator<Item = Lanes> {
    values.chunks(PANEL).map(|values| {
        let mut lanes = Lanes::zeroed();
        lanes.0[..values.len()].copy_from_slice(values);
        lanes
    })
}

/// The kernel of every layer of a method. It takes the layer's number, its input, perhaps a residual, and its output.
pub fn run(machine: &Machine, cx: &KernelContext, layers: &[Layer]) -> Result<()> {
    let (layer, out) = (&layers[cx.int(0)? as usize], cx.arg_count() - 2);
    let input = Image::new(cx.tensor(1)?, layer.input, layer.grids[0])?;
    let residual =
        (out > 2).then(|| Image::new(cx.tensor(2)?, layer.output, layer.grids[1])).transpose()?;
    let (count, panels) = (layer.output.pixel_count(), layer.output.channels.div_ceil(PANEL));
    let (encoded, height, cost) = match &layer.head {
        Head::Product(packed) => {
            let cost = packed.depth() / PRODUCTS_IN_UNIT;
            (packed.encode(machine, cx, &input)?, packed.height(machine, count), cost)
        }
        Head::MaxPool([down, across]) => {
            (&[][..], HEIGHT, down.kernel.saturating_mul(across.kernel))
        }
    };
    let mut out = cx.output(out)?;
    let results = Results::new(&mut out, layer.output);

    let threads =
        machine.threads_for((count * panels * PANEL).saturating_mul(cost.saturating_add(1)));
    // Each thread reads all of whichever is smaller, the weights or the input.
    let (across, down) = match layer.output.channels > count {
        true => (threads.min(panels), count.div_ceil(BLOCK)),
        false => (1, count.div_ceil(BLOCK).next_multiple_of(threads)),
    };
    run_tasks(0..threads.min(across * down), 0..across * down, |_, task| {
        let (range, mut block) = (part(count, height, task % down, down), [[0; 3]; BLOCK]);
        let (block, mut tile) = (&mut block[..range.len()], Tile::zeroed());
        fill_pixels(layer.output.pixels, range.start, block);
        let tiles = block.len().div_ceil(height);
        for panel in part(panels, 1, task / down, across) {
            for (nth, pixels) in block.chunks(height).enumerate() {
                if let Head::Product(packed) = &layer.head {
                    packed.multiply(
                        machine,
                        encoded,
                        (pixels, height),
                        (panel, nth, tiles),
                        &mut tile,
                    );
                }
                machine.vectorised(
                    #[inline(always)]
                    || {
                        if let Head::MaxPool(slides) = &layer.head {
                            pool(&input, slides, pixels, panel, &mut tile);
                        }
                        for step in &layer.steps {
                            step.apply(&mut tile, pixels, panel, residual.as_ref());
                        }
                        for (&pixel, values) in pixels.iter().zip(&tile) {
                            // SAFETY: `part` gives each task other pixels or other panels.
                            unsafe { results.write(pixel, panel, values) };
                        }
                    },
                );
            }
        }
    });
    Ok(())
}

/// The pixels from number `first` on, in row-major order.
fn fill_pixels([_, height, width]: Pixel, first: usize, pixels: &mut [Pixel]) {
    let mut next = [first / (height * width), first / width % height, first % width];
    for pixel in pixels {
        *pixel = next;
        next = match next {
            [sample, row, column] if column + 1 < width => [sample, row, column + 1],
            [sample, row, _] if row + 1 < height => [sample, row + 1, 0],
            [sample, ..] => [sample + 1, 0, 0],
        };
    }
}

#[inline(always)]
fn pool(input: &Image, slides: &[Slide; 2], pixels: &[Pixel], panel: usize, tile: &mut Tile) {
    for (Lanes(values), &pixel) in tile.iter_mut().zip(pixels) {
        match input.elements {
            Elements::Floats(floats) => {
                let beats = |x: f32, best| x > best || x.is_nan();
                *values = greatest(input, floats, slides, (pixel, panel), f32::NEG_INFINITY, beats);
            }
            Elements::Steps(steps, grid) => {
                let steps =
                    greatest(input, steps, slides, (pixel, panel), i8::MIN, |x, best| x > best);
                values
                    .iter_mut()
                    .zip(&steps)
                    .for_each(|(value, &step)| *value = grid.value(step.into()));
            }
        }
    }
}

#[inline(always)]
fn greatest<T: bytemuck::Pod>(
    input: &Image,
    elements: &[T],
    [down, across]: &[Slide; 2],
    ([sample, row, column], panel): (Pixel, usize),
    least: T,
    beats: impl Fn(T, T) -> bool,
) -> [T; PANEL] {
    let inside = |slide: &Slide, place: usize, size: usize| {
        let first = place * slide.stride;
        first.saturating_sub(slide.padding)..size.min(first + slide.kernel - slide.padding)
    };
    let ([_, height, width], mut best) = (input.shape.pixels, [least; PANEL]);
    for row in inside(down, row, height) {
        for column in inside(across, column, width) {
            let next = input.gather(elements, [sample, row, column], panel);
            for (best, &x) in best.iter_mut().zip(&next) {
                *best = if beats(x, *best) { x } else { *best };
            }
        }
    }
    best
}
