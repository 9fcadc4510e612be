//! The kinds of input that trigger bugs. They are chosen once for each case, so they reach every operator.

use super::fill::{CLASSES, SHARP_CLASSES};
use super::scale::Scale;
use crate::support::rng::Rng;
use crate::tensor::{Class, Order, channels_last, row_major};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    RowMajor,
    /// Wherever the rank allows. A refusal of mixed orders can hide a wrong result in this one.
    ChannelsLast,
    /// Channels-last or not, tensor by tensor.
    Mixed,
    /// One permutation for each rank, the same throughout.
    Permuted(u64),
    /// Any permutation, tensor by tensor.
    Scrambled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sizes {
    Ordinary,
    /// Many dimensions of size 1.
    Ones,
    Empty,
    /// One length next to a vector width.
    Vector,
    /// One length in the hundreds, for accumulation and for blocked loops.
    Long,
    /// Every length up to a dozen, for windows and tiles.
    Roomy,
    /// With the scale of the first operand.
    Large(Scale),
}

/// The kinds of input that one case is made of.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub(super) layout: Layout,
    pub(super) sizes: Sizes,
    /// That of the whole case.
    pub(super) scale: Scale,
    pub class: Class,
    /// Operands and scalars of other dtypes than the first operand.
    pub(super) mixed_dtypes: bool,
    /// Some operands are weights in the program.
    pub(super) constants: bool,
    /// Arguments off the usual path: negative, large, at the edge of a range.
    pub odd: bool,
}

impl Style {
    pub fn any(rng: &mut Rng, scale: Scale) -> Self {
        if scale > Scale::Small && rng.percent(50) {
            let odd = rng.percent(15);
            return Self { odd, ..Self::plain(rng, scale) }.with_any_class(rng);
        }
        let permuted = Layout::Permuted(rng.next());
        // Transposed matrices are as usual in models as channels-last images.
        let (usual, unusual) = if scale == Scale::Small { (64, 4) } else { (30, 9) };
        let layouts = [
            (usual, Layout::RowMajor),
            (16, Layout::ChannelsLast),
            (12, Layout::Mixed),
            (unusual, permuted),
            (unusual, Layout::Scrambled),
        ];
        let sizes = [
            (50, Sizes::Ordinary),
            (16, Sizes::Ones),
            (6, Sizes::Empty),
            (12, Sizes::Vector),
            (8, Sizes::Long),
            (10, Sizes::Roomy),
        ];
        Self {
            layout: rng.weighted(&layouts),
            sizes: if scale == Scale::Small { rng.weighted(&sizes) } else { Sizes::Large(scale) },
            scale,
            class: Class::Normal,
            mixed_dtypes: rng.percent(25),
            constants: rng.percent(15),
            odd: rng.percent(30),
        }
        .with_any_class(rng)
    }

    /// Ordinary inputs, for cases whose point is something else: a size, a graph, or an invalid call.
    pub fn plain(rng: &mut Rng, scale: Scale) -> Self {
        let class =
            rng.pick(&[Class::Distinct, Class::Exact, Class::Normal, Class::Unit, Class::Positive]);
        Self {
            layout: Layout::RowMajor,
            sizes: if scale == Scale::Small { Sizes::Ordinary } else { Sizes::Large(scale) },
            scale,
            class,
            mixed_dtypes: false,
            constants: rng.flag(),
            odd: false,
        }
    }

    pub fn with_any_class(self, rng: &mut Rng) -> Self {
        Self { class: rng.weighted(if self.is_large() { SHARP_CLASSES } else { CLASSES }), ..self }
    }

    pub fn scale(&self) -> Scale {
        self.scale
    }

    pub fn is_large(&self) -> bool {
        matches!(self.sizes, Sizes::Large(_))
    }

    /// The dimension order of one tensor.
    pub fn order(&self, rng: &mut Rng, rank: usize) -> Order {
        let mut order = row_major(rank);
        match self.layout {
            Layout::RowMajor => {}
            Layout::Mixed if rng.flag() => {}
            Layout::ChannelsLast | Layout::Mixed => return channels_last(rank).unwrap_or(order),
            Layout::Permuted(seed) => Rng::new(seed, "", rank as u64).shuffle(&mut order),
            Layout::Scrambled => rng.shuffle(&mut order),
        }
        order
    }
}
