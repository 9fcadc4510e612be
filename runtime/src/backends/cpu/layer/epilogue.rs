//! The elementwise calls that a layer applies to each tile before it stores it.

use super::dot::Tile;
use super::image::{Image, Lanes, Pixel};
use crate::backends::cpu::functions;
use crate::backends::cpu::quantize::Grid;

/// Each rounds as its call alone would.
pub enum Step {
    /// The mean, the scale and the bias of each panel.
    Normalize(Vec<[Lanes; 3]>),
    AddResidual,
    Clamp(f32, f32),
    Gelu,
    GeluByTanh,
    Quantize(Grid),
    Dequantize(Grid),
}

impl Step {
    #[inline(always)]
    pub fn apply(&self, tile: &mut Tile, pixels: &[Pixel], panel: usize, residual: Option<&Image>) {
        match *self {
            Self::Normalize(ref panels) => {
                let [Lanes(means), Lanes(scales), Lanes(biases)] = panels[panel];
                for Lanes(values) in tile {
                    for (lane, value) in values.iter_mut().enumerate() {
                        *value = (*value - means[lane]) * scales[lane] + biases[lane];
                    }
                    // Or the compiler vectorises across the pixels, with gathers.
                    std::hint::black_box(());
                }
            }
            Self::AddResidual => {
                let residual = residual.expect("a layer that adds one has one");
                for (Lanes(values), &pixel) in tile.iter_mut().zip(pixels) {
                    let Lanes(terms) = residual.read(pixel, panel);
                    values.iter_mut().zip(&terms).for_each(|(value, term)| *value += term);
                }
            }
            // Written so that NaN stays.
            Self::Clamp(low, high) => map(tile, move |x| {
                let x = if x < low { low } else { x };
                if x > high { high } else { x }
            }),
            Self::Gelu => map(tile, functions::gelu),
            Self::GeluByTanh => map(tile, functions::gelu_by_tanh),
            Self::Quantize(grid) => map(tile, move |x| grid.nearest(x)),
            Self::Dequantize(grid) => map(tile, move |step| grid.value(step)),
        }
    }
}

#[inline(always)]
fn map(tile: &mut Tile, function: impl Fn(f32) -> f32) {
    for value in bytemuck::cast_slice_mut(tile) {
        *value = function(*value);
    }
}
