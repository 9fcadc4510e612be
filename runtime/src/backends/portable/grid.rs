//! Sampling images at the points of a grid.

use arrayvec::ArrayVec;

use super::resample::cubic;
use crate::backends::common::*;

pub const KERNELS: Family =
    &[("aten::grid_sampler_2d.out", |cx| with_float!(cx.tensor(0)?.dtype(), T => sample::<T>(cx)))];

#[derive(Clone, Copy)]
enum Interpolation {
    Bilinear,
    Nearest,
    Bicubic,
}

/// What lies outside the image.
#[derive(Clone, Copy)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
struct Sampler {
    interpolation: Interpolation,
    outside: Outside,
    align_corners: bool,
    /// PyTorch finds positions in this dtype, which for a 16-bit float moves them visibly.
    dtype: DType,
}

impl Sampler {
    fn new(cx: &KernelContext) -> Result<Self> {
        let mode = |arg, name| {
            let mode = cx.int(arg)?;
            require!((0..3).contains(&mode), "the {name} mode {mode} is not 0, 1 or 2");
            Ok(mode as usize)
        };
        let interpolations =
            [Interpolation::Bilinear, Interpolation::Nearest, Interpolation::Bicubic];
        Ok(Self {
            interpolation: interpolations[mode(2, "interpolation")?],
            outside: [Outside::Zeros, Outside::Border, Outside::Reflection][mode(3, "padding")?],
            align_corners: cx.bool(4)?,
            dtype: cx.tensor(1)?.dtype(),
        })
    }

    /// The position that the grid's -1 stands for, and the distance from there to its 1.
    fn extent<T: Float>(self, size: usize) -> (T, T) {
        match self.align_corners {
            true => (T::ZERO, T::from_usize(size - 1)),
            false => (-T::HALF, T::from_usize(size)),
        }
    }

    /// Moves a position inside the image, unless zeros surround it. NaN goes to the start.
    fn confine<T: Float>(self, position: T, size: usize) -> T {
        let position = match self.outside {
            Outside::Zeros => return position,
            Outside::Border => position,
            Outside::Reflection => {
                let (start, span) = self.extent::<T>(size);
                let along = (position - start).rounded_to(self.dtype).abs() % (span + span);
                (start + minimum(along, span + span - along)).rounded_to(self.dtype)
            }
        };
        if position > T::ZERO { minimum(position, T::from_usize(size - 1)) } else { T::ZERO }
    }

    /// The elements along one axis that a coordinate mixes, with their weights. `None` is a zero.
    fn taps<T: Float>(self, coordinate: T, size: usize) -> ArrayVec<(Option<usize>, T), 4> {
        let (start, span) = self.extent::<T>(size);
        let rounded = |x: T| x.rounded_to(self.dtype);
        let exact = rounded(rounded(rounded(coordinate + T::ONE) * (span * T::HALF)) + start);
        let element =
            |at: T| (at >= T::ZERO).then(|| at.cast::<f64>() as usize).filter(|&at| at < size);
        let mut taps = ArrayVec::new();
        match self.interpolation {
            Interpolation::Nearest => {
                taps.push((element(self.confine(exact, size).round_ties_even()), T::ONE));
            }
            Interpolation::Bilinear => {
                let exact = self.confine(exact, size);
                let (before, fraction) = (exact.floor(), exact - exact.floor());
                taps.extend([
                    (element(before), T::ONE - fraction),
                    (element(before + T::ONE), fraction),
                ]);
            }
            Interpolation::Bicubic => taps.extend((-1..=2).map(T::from_i64).map(|step| {
                let (before, fraction) = (exact.floor(), exact - exact.floor());
                (element(self.confine(before + step, size)), cubic((step - fraction).abs(), -0.75))
            })),
        }
        taps
    }
}

fn sample<T: Float>(cx: &KernelContext) -> Result<()> {
    let (input, grid, sampler) = (cx.tensor(0)?, cx.tensor(1)?, Sampler::new(cx)?);
    let (sizes, height, width) = match (input.sizes(), grid.sizes()) {
        (&[batch, channels, height @ (1..), width @ (1..)], &[same, rows, columns, 2])
            if batch == same =>
        {
            ([batch, channels, rows, columns], height, width)
        }
        _ => return Err(error!(InvalidArgument, "cannot sample {} on the grid {}", *input, *grid)),
    };
    let mut out = Output::<T>::new(cx, 5, same_dtype(input, grid)?, &sizes)?;
    if out.is_empty() {
        return Ok(());
    }
    let (channels, points) = (sizes[1], sizes[2] * sizes[3]);
    let images = load::<T>(cx, input)?.chunks(channels * height * width);
    let samples = images.zip(load::<T>(cx, grid)?.chunks(2 * points));
    for ((image, grid), results) in samples.zip(out.elements().chunks_mut(channels * points)) {
        for (point, coordinates) in grid.chunks(2).enumerate() {
            let (across, down) =
                (sampler.taps(coordinates[0], width), sampler.taps(coordinates[1], height));
            for (channel, plane) in image.chunks(height * width).enumerate() {
                let mut sum = T::ZERO;
                for &(row, row_weight) in &down {
                    for &(column, column_weight) in &across {
                        let value = row.zip(column).map_or(T::ZERO, |(y, x)| plane[y * width + x]);
                        sum = sum + value * (row_weight * column_weight);
                    }
                }
                results[channel * points + point] = sum;
            }
        }
    }
    out.finish(cx)
}
