//! Resizing images. Coordinates are computed in the precision that PyTorch uses for them.

use super::pad::remap;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::upsample_nearest2d.vec_out", nearest),
    ("aten::upsample_bilinear2d.vec_out", |cx| {
        interpolate(cx, Resize::by_size_or_factors(cx, 3)?, Method::Bilinear, 4)
    }),
    ("aten::_upsample_bilinear2d_aa.out", |cx| {
        interpolate(cx, Resize::by_size(cx)?, Method::Triangle, 5)
    }),
    ("aten::_upsample_bicubic2d_aa.out", |cx| {
        interpolate(cx, Resize::by_size(cx)?, Method::Cubic, 5)
    }),
];

/// What happens to the height or the width.
#[derive(Clone, Copy)]
struct Stretch {
    from: usize,
    to: usize,
    factor: Option<f64>,
}

impl Stretch {
    /// The distance in the input between neighbours in the output.
    fn step<T: Float>(self, align_corners: bool) -> T {
        match self.factor {
            _ if align_corners && self.to == 1 => T::ZERO,
            _ if align_corners => T::from_usize(self.from - 1) / T::from_usize(self.to - 1),
            Some(factor) if factor > 0.0 => T::from_f64(factor.recip()),
            _ => T::from_usize(self.from) / T::from_usize(self.to),
        }
    }
}

struct Resize<'a> {
    input: TensorView<'a>,
    axes: [Stretch; 2],
    result: [usize; 4],
}

impl<'a> Resize<'a> {
    fn new(
        input: TensorView<'a>,
        sizes: Option<&[i64]>,
        factors: [Option<f64>; 2],
    ) -> Result<Self> {
        let &[batch, channels @ (1..), height @ (1..), width @ (1..)] = input.sizes() else {
            return Err(error!(
                InvalidArgument,
                "{} is not a batch of images with elements", *input
            ));
        };
        require!(sizes.is_none_or(|sizes| sizes.len() == 2), "the output size must have 2 entries");
        let stretch = |axis: usize, from: usize| {
            let scaled = (from as f64 * factors[axis].unwrap_or(1.0)) as i64;
            let to = sizes.map_or(scaled, |sizes| sizes[axis]);
            require!(to > 0, "an image cannot be resized to {to}");
            Ok(Stretch { from, to: to_size(to)?, factor: factors[axis] })
        };
        let axes = [stretch(0, height)?, stretch(1, width)?];
        Ok(Self { input, axes, result: [batch, channels, axes[0].to, axes[1].to] })
    }

    fn by_size(cx: &KernelContext<'a>) -> Result<Self> {
        let factor = |arg| cx.optional(arg, KernelContext::double);
        Self::new(cx.tensor(0)?, Some(cx.ints(1)?), [factor(3)?, factor(4)?])
    }

    fn by_size_or_factors(cx: &KernelContext<'a>, factors_arg: usize) -> Result<Self> {
        let sizes = cx.optional(1, KernelContext::ints)?;
        match (sizes, cx.optional(factors_arg, KernelContext::doubles)?) {
            (Some(_), None) => Self::new(cx.tensor(0)?, sizes, [None; 2]),
            (None, Some(&[down, across])) => {
                Self::new(cx.tensor(0)?, None, [Some(down), Some(across)])
            }
            _ => Err(error!(InvalidArgument, "give either an output size or two scale factors")),
        }
    }
}

fn nearest(cx: &KernelContext) -> Result<()> {
    let Resize { input, axes, result } = Resize::by_size_or_factors(cx, 2)?;
    // PyTorch has a second kernel for these outputs. It ignores the factor where a size stays or
    // doubles, and always works in `f32`.
    let second_kernel = axes[0].to + axes[1].to <= 128
        || (input.dim_order() == [0, 2, 3, 1] && !input.is_row_major() && result[1] > 3);
    remap(cx, Source::of(input), 3, &result, &|dim, place| {
        let Some(axis) = dim.checked_sub(2).map(|axis| axes[axis]) else { return place };
        let position = match second_kernel {
            true if axis.to == axis.from => place,
            true if axis.to == 2 * axis.from => place / 2,
            false if input.dtype() == DType::F64 => {
                (axis.step::<f64>(false) * place as f64) as f32 as usize
            }
            _ => (axis.step::<f32>(false) * place as f32) as usize,
        };
        position.min(axis.from - 1)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// The two nearest elements.
    Bilinear,
    /// Filters that widen as the image shrinks, against aliasing.
    Triangle,
    Cubic,
}

/// The cubic convolution kernel at a distance from 0 to 2, for the slope `a` at distance 1.
pub fn cubic<T: Float>(distance: T, a: f64) -> T {
    let (x, constant) = (distance, T::from_f64);
    if x <= T::ONE {
        (constant(a + 2.0) * x - constant(a + 3.0)) * x * x + T::ONE
    } else {
        ((constant(a) * x - constant(5.0 * a)) * x + constant(8.0 * a)) * x - constant(4.0 * a)
    }
}

/// For each place in the output, the positions in the input that it mixes and their weights.
struct Taps<'a, T> {
    /// Room for this many is kept for each place.
    most: usize,
    counts: &'a mut [usize],
    positions: &'a mut [usize],
    weights: &'a mut [T],
}

impl<'a, T: Float> Taps<'a, T> {
    fn new(cx: &KernelContext<'a>, axis: Stretch, method: Method) -> Result<Self> {
        let align_corners = cx.bool(2)?;
        match method {
            Method::Bilinear => Self::nearest_two(cx, axis, align_corners),
            _ if axis.from == axis.to => Self::unchanged(cx, axis.to),
            Method::Triangle => Self::filter(cx, axis, axis.step(align_corners), 1, |x| T::ONE - x),
            Method::Cubic => {
                Self::filter(cx, axis, axis.step(align_corners), 2, |x| cubic(x, -0.5))
            }
        }
    }

    fn with_room(cx: &KernelContext<'a>, places: usize, most: usize) -> Result<Self> {
        let len = places.saturating_mul(most);
        Ok(Self {
            most,
            counts: cx.temp(places)?,
            positions: cx.temp(len)?,
            weights: cx.temp(len)?,
        })
    }

    fn push(&mut self, place: usize, position: usize, weight: T) {
        let slot = place * self.most + self.counts[place];
        (self.positions[slot], self.weights[slot]) = (position, weight);
        self.counts[place] += 1;
    }

    fn unchanged(cx: &KernelContext<'a>, len: usize) -> Result<Self> {
        let mut taps = Self::with_room(cx, len, 1)?;
        (0..len).for_each(|place| taps.push(place, place, T::ONE));
        Ok(taps)
    }

    /// A tap of weight zero is kept, so an infinite neighbour gives NaN as it does in PyTorch.
    fn nearest_two(cx: &KernelContext<'a>, axis: Stretch, align_corners: bool) -> Result<Self> {
        let (mut taps, step) = (Self::with_room(cx, axis.to, 2)?, axis.step::<T>(align_corners));
        for place in 0..axis.to {
            let at = T::from_usize(place);
            let (before, after, fraction) = if axis.from == axis.to {
                (place, place, T::ZERO)
            } else {
                let exact = if align_corners { step * at } else { step * (at + T::HALF) - T::HALF };
                let before = (exact.cast::<f64>() as usize).min(axis.from - 1);
                let fraction = minimum(maximum(exact - T::from_usize(before), T::ZERO), T::ONE);
                (before, (before + 1).min(axis.from - 1), fraction)
            };
            taps.push(place, before, T::ONE - fraction);
            taps.push(place, after, fraction);
        }
        Ok(taps)
    }

    /// `shape` gives the weight at a distance below `radius`.
    fn filter(
        cx: &KernelContext<'a>,
        axis: Stretch,
        step: T,
        radius: usize,
        shape: fn(T) -> T,
    ) -> Result<Self> {
        let (radius, widening) = (T::from_usize(radius), maximum(step, T::ONE));
        let reach = radius * widening;
        let most = ((2.0 * reach.cast::<f64>().ceil() + 1.0) as usize).min(axis.from);
        let mut taps = Self::with_room(cx, axis.to, most)?;
        for place in 0..axis.to {
            let centre = step * (T::from_usize(place) + T::HALF);
            let [start, end] =
                [centre - reach, centre + reach].map(|edge| (edge.cast::<f64>() + 0.5) as usize);
            let positions = (start..end.min(axis.from)).take(most);
            let weight = |position| {
                let distance = ((T::from_usize(position) - centre + T::HALF) / widening).abs();
                if distance < radius { shape(distance) } else { T::ZERO }
            };
            let sum = positions.clone().map(weight).fold(T::ZERO, T::plus);
            for position in positions {
                taps.push(
                    place,
                    position,
                    weight(position) / if sum == T::ZERO { T::ONE } else { sum },
                );
            }
        }
        Ok(taps)
    }

    /// Rounds the weights to the 16-bit fixed point in which PyTorch resizes bytes.
    fn quantise(&mut self) {
        let largest = self.weights.iter().copied().fold(T::ZERO, maximum).cast::<f64>();
        let unit = |bits: u32| f64::from(1 << bits);
        let bits = (0..22).find(|&bits| largest * unit(bits + 1) + 0.5 >= unit(15)).unwrap_or(22);
        for weight in self.weights.iter_mut() {
            *weight = T::from_f64((weight.cast::<f64>() * unit(bits)).round() / unit(bits));
        }
    }

    /// Mixes elements of `line` that are `stride` apart.
    fn mix(&self, place: usize, line: &[T], stride: usize) -> T {
        let slots = place * self.most..place * self.most + self.counts[place];
        slots.fold(T::ZERO, |sum, slot| {
            sum + self.weights[slot] * line[self.positions[slot] * stride]
        })
    }
}

fn interpolate<'a>(
    cx: &KernelContext<'a>,
    resize: Resize<'a>,
    method: Method,
    out: usize,
) -> Result<()> {
    let dtype = resize.input.dtype();
    let precision = if dtype == DType::U8 { DType::F64 } else { dtype };
    with_float!(precision, T => interpolate_in::<T>(cx, &resize, method, out))
}

/// Resizes the rows of each plane, and then its columns.
fn interpolate_in<'a, T: Float>(
    cx: &KernelContext<'a>,
    resize: &Resize<'a>,
    method: Method,
    out: usize,
) -> Result<()> {
    let Resize { input, axes: [height, width], result } = *resize;
    let mut out = Output::<T>::new(cx, out, input.dtype(), &result)?;
    if out.is_empty() {
        return Ok(());
    }
    let (mut down, mut across) =
        (Taps::<T>::new(cx, height, method)?, Taps::new(cx, width, method)?);
    let bytes = input.dtype() == DType::U8;
    if bytes {
        down.quantise();
        across.quantise();
    }
    let settle = |x: T| match bytes {
        true => minimum(maximum((x + T::HALF).floor(), T::ZERO), T::from_i64(255)),
        false => x,
    };
    let halfway = cx.temp::<T>(height.from.saturating_mul(width.to))?;
    let planes = load::<T>(cx, input)?.chunks(height.from * width.from);
    for (plane, results) in planes.zip(out.elements().chunks_mut(height.to * width.to)) {
        for (line, resized) in plane.chunks(width.from).zip(halfway.chunks_mut(width.to)) {
            for (column, element) in resized.iter_mut().enumerate() {
                *element = settle(across.mix(column, line, 1));
            }
        }
        for (row, line) in results.chunks_mut(width.to).enumerate() {
            for (column, element) in line.iter_mut().enumerate() {
                *element = settle(down.mix(row, &halfway[column..], width.to));
            }
        }
    }
    out.finish(cx)
}
