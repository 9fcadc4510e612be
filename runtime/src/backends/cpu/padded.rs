//! A layout for one channel in which neighbouring places of a window read neighbouring elements.
//!
//! The padding is written out, and each line is dealt into as many *phases* as the stride. A tap
//! of a whole row of places is then one run of memory, with no edges to test for.

use crate::backends::common::Window;

/// Vector loads start anywhere in a channel, so this many elements must follow the last one.
pub const SLACK: usize = 16;

#[derive(Clone, Copy, Default)]
struct Axis {
    size: usize,
    places: usize,
    kernel: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
    /// What the windows cover, padding included.
    extent: usize,
}

pub struct Padded {
    /// Depth, height and width.
    axes: [Axis; 3],
    /// The elements in a phase, a line and the channel.
    phase: usize,
    line: usize,
    pub len: usize,
}

impl Padded {
    /// For a channel with these sizes and places, none zero. Gives `None` where padding or dilation
    /// would make the layout far larger than the tensors are.
    pub fn new(windows: [Window; 3], sizes: [usize; 3], places: [usize; 3]) -> Option<Self> {
        let mut axes = [Axis::default(); 3];
        for (dim, window) in windows.into_iter().enumerate() {
            let fitted = |number: i128| u32::try_from(number).ok().map(|number| number as usize);
            axes[dim] = Axis {
                size: sizes[dim],
                places: places[dim],
                kernel: fitted(window.kernel)?,
                stride: if places[dim] == 1 { 1 } else { fitted(window.stride)? },
                padding: fitted(window.padding)?,
                dilation: fitted(window.dilation)?,
                extent: fitted((places[dim] as i128 - 1) * window.stride + window.span())?,
            };
        }
        let [depth, height, width] = axes;
        let phase = width.extent.div_ceil(width.stride);
        let line = phase.checked_mul(width.stride)?;
        let len = line.checked_mul(height.extent)?.checked_mul(depth.extent)?;
        // The places cannot overflow: there are no more of them than elements in the layout.
        let [own, produced] = [sizes, places].map(|sizes| sizes.iter().product::<usize>());
        let is_modest = len / 8 <= own.max(produced).max(512) && len < u32::MAX as usize;
        is_modest.then_some(Self { axes, phase, line, len })
    }

    pub fn tap_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// How far each tap is from the first, in row-major order.
    pub fn taps(&self) -> impl Iterator<Item = usize> {
        let [depth, height, width] = self.axes;
        (0..self.tap_count()).map(move |tap| {
            let (row, x) = (tap / width.kernel, tap % width.kernel * width.dilation);
            let (z, y) =
                (row / height.kernel * depth.dilation, row % height.kernel * height.dilation);
            (z * height.extent + y) * self.line + x % width.stride * self.phase + x / width.stride
        })
    }

    /// The offset of the first tap of a place, and how many places from it on are in its row.
    #[inline]
    pub fn locate(&self, place: usize) -> (usize, usize) {
        let [depth, height, width] = &self.axes;
        let (row, x) = (place / width.places, place % width.places);
        let (z, y) = (row / height.places * depth.stride, row % height.places * height.stride);
        ((z * height.extent + y) * self.line + x, width.places - x)
    }

    /// Writes a row-major channel into the layout, and leaves the padding as it is.
    #[inline(always)]
    pub fn write(&self, channel: &[f32], target: &mut [f32]) {
        let [depth, height, width] = &self.axes;
        let covered = |axis: &Axis| axis.size.min(axis.extent.saturating_sub(axis.padding));
        for first in 0..width.stride.min(covered(width)) {
            let count = (covered(width) - first).div_ceil(width.stride);
            let x = first + width.padding;
            let start = x % width.stride * self.phase + x / width.stride;
            for z in 0..covered(depth) {
                for y in 0..covered(height) {
                    let line = (z + depth.padding) * height.extent + y + height.padding;
                    let source = &channel[(z * height.size + y) * width.size + first..];
                    let run = &mut target[line * self.line + start..][..count];
                    // A stride that is a constant lets the compiler use shuffles.
                    match width.stride {
                        1 => run.copy_from_slice(&source[..count]),
                        2 => gather(source, 2, run),
                        stride => gather(source, stride, run),
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn gather(source: &[f32], stride: usize, run: &mut [f32]) {
    for (element, group) in run.iter_mut().zip(source.chunks_exact(stride)) {
        *element = group[0];
    }
    // The source may end before the last group does.
    run[run.len() - 1] = source[(run.len() - 1) * stride];
}
