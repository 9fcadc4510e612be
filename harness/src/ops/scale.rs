//! The sizes at which kernels tile, block and use threads, and the shapes that models have.

use std::ops::RangeInclusive;

use super::Context;
use crate::support::rng::Rng;
use crate::tensor::{Shape, element_count};

/// How large a case is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scale {
    Small,
    /// A few tiles or blocks.
    Tiled,
    /// Past the sizes at which threads start and 16-bit indices overflow.
    Large,
    /// Mostly past 2^20 elements.
    Huge,
}

impl Scale {
    /// Strict, so that a seed means the same cases on every backend. The limits keep a draft that
    /// is thrown away from costing much.
    pub const fn context(self) -> Context {
        let (element_limit, work_limit) = match self {
            Self::Small => (20_000, usize::MAX),
            Self::Tiled => (1 << 15, 1 << 22),
            Self::Large => (1 << 19, 1 << 25),
            Self::Huge => (1 << 21, 1 << 28),
        };
        Context { element_limit, work_limit, ..Context::STRICT }
    }

    pub fn smaller(self) -> Self {
        match self {
            Self::Huge => Self::Large,
            Self::Large => Self::Tiled,
            Self::Tiled | Self::Small => Self::Small,
        }
    }

    /// Whether it has tensors of no more elements than this.
    pub fn is_within(self, max_elements: usize) -> bool {
        max_elements
            > match self {
                Self::Small => 0,
                Self::Tiled => 256,
                Self::Large => 1 << 14,
                Self::Huge => 1 << 18,
            }
    }

    /// Of the first operand.
    fn elements(self, rng: &mut Rng) -> RangeInclusive<usize> {
        let (above, most) = match self {
            Self::Small | Self::Tiled => rng.weighted(&[
                (5, (256, 1 << 11)),
                (1, (256, 1 << 12)),
                (3, (1 << 10, 1 << 13)),
                (3, (1 << 12, 1 << 14)),
            ]),
            Self::Large => rng.pick(&[(1 << 14, 1 << 16), (1 << 15, 1 << 17), (1 << 16, 1 << 18)]),
            Self::Huge => rng.weighted(&[(1, (1 << 18, 1 << 20)), (3, (1 << 20, 5 << 18))]),
        };
        above + 1..=most
    }

    /// A first operand's shape, of a rank above 0.
    pub fn shape(self, rng: &mut Rng, rank: usize) -> Shape {
        type Propose = fn(&mut Rng, usize) -> Shape;
        let wanted = self.elements(rng);
        let propose = rng.weighted::<Propose>(&[(40, tiles), (27, long_rows), (33, of_model)]);
        let mut proposals = std::iter::repeat_with(|| propose(rng, rank)).take(300);
        let fitting = proposals.find(|shape| wanted.contains(&element_count(shape)));
        fitting.unwrap_or_else(|| {
            let mut shape: Shape = (0..rank).map(|_| rng.size(1..=2)).collect();
            shape[rank - 1] = rng.size(wanted).div_ceil(element_count(&shape[..rank - 1]));
            shape
        })
    }
}

/// On a size that blocks divide, next to it, or with a tail of any length.
fn around(rng: &mut Rng, size: usize) -> usize {
    let (short, any) = (size + rng.size(2..=15), size + rng.below(size));
    rng.weighted(&[(6, size), (2, size - 1), (4, size + 1), (3, short), (5, any)])
}

fn tile(rng: &mut Rng) -> usize {
    let size = rng.pick(&[
        8, 16, 16, 24, 32, 32, 48, 64, 64, 64, 96, 128, 128, 192, 256, 256, 384, 512, 512, 1024,
    ]);
    around(rng, size)
}

fn long(rng: &mut Rng) -> usize {
    // Frames and samples of speech, and vocabularies.
    const OF_MODELS: [usize; 8] = [1500, 3000, 16_000, 30_522, 32_000, 50_257, 100_000, 128_000];
    let size = 1 << rng.size(8..=20);
    if rng.percent(20) { rng.pick(&OF_MODELS) } else { around(rng, size) }
}

/// The channels of a vision model.
pub fn channels(rng: &mut Rng) -> usize {
    rng.pick(&[
        1, 3, 3, 8, 16, 16, 24, 32, 32, 40, 48, 64, 64, 72, 96, 128, 144, 192, 256, 320, 512, 960,
        1280, 2048,
    ])
}

/// The features of a transformer, its heads, or its classes.
fn width(rng: &mut Rng) -> usize {
    rng.pick(&[
        64, 64, 80, 128, 192, 256, 312, 384, 512, 576, 768, 1000, 1024, 1536, 2048, 3072, 4096,
        11_008,
    ])
}

fn beside(rng: &mut Rng) -> usize {
    let several = rng.size(4..=14);
    rng.weighted(&[(45, 1), (22, 2), (11, 3), (22, several)])
}

/// One more dimension of a large case, beside those of the first operand.
pub fn extent(rng: &mut Rng) -> usize {
    type Draw = fn(&mut Rng) -> usize;
    rng.weighted::<Draw>(&[(22, beside), (53, tile), (15, width), (10, long)])(rng)
}

/// Two or three dimensions of a few tiles each.
fn tiles(rng: &mut Rng, rank: usize) -> Shape {
    let count = rng.size(2..=3);
    let mut shape: Shape =
        (0..rank).map(|dim| if dim + count < rank { beside(rng) } else { tile(rng) }).collect();
    if rng.percent(35) {
        rng.shuffle(&mut shape);
    }
    shape
}

/// One very long dimension, often the last.
fn long_rows(rng: &mut Rng, rank: usize) -> Shape {
    let mut shape: Shape = (0..rank).map(|_| beside(rng)).collect();
    if rng.percent(40) {
        shape[rng.below(rank)] = tile(rng);
    }
    shape[if rng.percent(55) { rank - 1 } else { rng.below(rank) }] = long(rng);
    shape
}

fn of_model(rng: &mut Rng, rank: usize) -> Shape {
    let (batch, heads) = (rng.pick(&[1, 1, 1, 2, 2, 3, 4, 8]), rng.pick(&[2, 4, 6, 8, 12, 16, 32]));
    let (channels, width, frames) = (channels(rng), width(rng), long(rng));
    let tokens = rng.pick(&[1, 1, 4, 7, 16, 32, 49, 64, 77, 128, 197, 256, 384, 512, 1024, 1500]);
    let side = rng.pick(&[
        4, 7, 7, 8, 10, 13, 14, 14, 16, 19, 20, 28, 28, 32, 40, 56, 56, 64, 112, 128, 224, 299, 640,
    ]);
    let (head, other_side) =
        (rng.pick(&[32, 64, 64, 80, 128]), rng.pick(&[side, side, side, side * 4 / 3]));
    let (matrix, short) = (self::width(rng), rng.pick(&[50, 100, 128, 301, 500]));
    let (colours, picture) =
        (rng.pick(&[1, 1, 3, 3, 4]), rng.pick(&[28, 32, 96, 160, 224, 256, 299, 384, 513, 640]));
    let choices: &[&[usize]] = match rank {
        1 => &[&[frames], &[width]],
        2 => &[
            &[tokens, width],
            &[tokens, width],
            &[matrix, width],
            &[tokens, frames],
            &[frames, head],
        ],
        3 => &[
            &[batch, tokens, width],
            &[heads, tokens, head],
            &[heads, tokens, tokens],
            &[batch, channels, frames],
            &[batch, channels, short],
            &[channels, side, other_side],
        ],
        4 if rng.percent(15) => &[&[batch.min(2), colours, picture, picture * other_side / side]],
        4 if rng.percent(75) => &[&[batch, channels, side, other_side]],
        4 => &[
            &[batch, heads, tokens, head],
            &[batch, tokens, heads, head],
            &[batch, heads, tokens, tokens],
        ],
        5 => &[&[batch, channels, heads, side, side], &[batch, tokens, 3, heads, head]],
        _ => &[&[batch, heads, 7, heads, 7, head]],
    };
    rng.pick(choices).into()
}
