//! Convolution in one to three dimensions, as matrix products over unfolded patches.
//!
//! The same three products serve ordinary and transposed convolutions, and their gradients.

use super::gemm::{Matrix, add_product};
use super::reduce::total;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::convolution.out", |cx| with_number!(cx.tensor(0)?.dtype(), T => forward::<T>(cx))),
    (
        "aten::convolution_backward.out",
        |cx| with_float!(cx.tensor(0)?.dtype(), T => backward::<T>(cx)),
    ),
];

/// About how many elements are unfolded at a time: enough for long products, and a few megabytes.
const PATCH_BUDGET: usize = 1 << 19;
/// And it has at most this many places, which keeps a shallow block in the cache.
const MOST_PLACES: usize = 256;

/// The offset of a tap that falls in the padding. It is outside every channel.
const PADDING: usize = usize::MAX;

impl Geometry {
    /// The positions in one channel of the result. Its sizes must be those of a real tensor.
    fn result_plane(&self) -> usize {
        self.result[2..].iter().product()
    }

    /// For each tap and then each place from `first` on, its offset in a channel of the image.
    fn locate_taps(&self, first: usize, places: usize, offsets: &mut [usize]) {
        let kernel = self.windows.map(|window| window.kernel as usize);
        for (tap, offsets) in offsets.chunks_mut(places).enumerate() {
            let tap = coordinates(tap, kernel);
            for (place, offset) in (first..).zip(offsets) {
                let place = coordinates(place, self.response);
                let inside = (0..3).try_fold(0, |offset, axis| {
                    let position = self.windows[axis].position(place[axis], tap[axis]);
                    let position =
                        usize::try_from(position).ok().filter(|&at| at < self.image[axis])?;
                    Some(offset * self.image[axis] + position)
                });
                *offset = inside.unwrap_or(PADDING);
            }
        }
    }

    /// Cuts the work into blocks. The sizes of image and response must be those of real tensors.
    fn for_each_block<T: Number>(
        &self,
        cx: &KernelContext,
        mut each: impl FnMut(Block<T>),
    ) -> Result<()> {
        if self.batch == 0 || self.image_channels == 0 {
            return Ok(());
        }
        let taps: usize = self.windows.iter().map(|window| window.kernel as usize).product();
        let (image_plane, response_plane) =
            (self.image.iter().product(), self.response.iter().product());
        let (depth, filters) = (self.image_channels * taps, self.response_channels);
        let most = (PATCH_BUDGET / depth).clamp(1, MOST_PLACES.min(response_plane));
        let (offsets, patches) = (cx.temp(taps * most)?, cx.temp(depth * most)?);
        for first in (0..response_plane).step_by(most) {
            let places = most.min(response_plane - first);
            self.locate_taps(first, places, &mut offsets[..taps * places]);
            for part in 0..self.batch * self.groups {
                each(Block {
                    image: part * self.image_channels * image_plane,
                    response: part * filters * response_plane + first,
                    weight: part % self.groups * filters * depth,
                    image_plane,
                    response_plane,
                    filters,
                    depth,
                    places,
                    offsets: &offsets[..taps * places],
                    patches: &mut patches[..depth * places],
                });
            }
        }
        Ok(())
    }

    /// Adds to `target` what the convolution, or if `backwards` its transpose, makes of `source`.
    fn apply<T: Number>(
        &self,
        cx: &KernelContext,
        backwards: bool,
        weight: &[T],
        source: &[T],
        target: &mut [T],
    ) -> Result<()> {
        self.for_each_block(cx, |mut block| {
            let weights = Matrix::row_major(&weight[block.weight..], block.filters, block.depth);
            if self.transposed == backwards {
                let (sums, stride) = (&mut target[block.response..], block.response_plane);
                add_product(weights, block.unfold(source), sums, stride);
            } else {
                block.patches.fill(T::ZERO);
                add_product(
                    weights.transposed(),
                    block.responses(source),
                    block.patches,
                    block.places,
                );
                block.fold(target);
            }
        })
    }
}

fn coordinates(index: usize, [_, height, width]: [usize; 3]) -> [usize; 3] {
    [index / width / height, index / width % height, index % width]
}

/// Some places of the window, for one group of one sample.
struct Block<'a, T> {
    /// Where the block starts in each tensor.
    image: usize,
    response: usize,
    weight: usize,
    image_plane: usize,
    response_plane: usize,
    filters: usize,
    /// Channels times taps.
    depth: usize,
    places: usize,
    offsets: &'a [usize],
    /// A matrix of `depth` rows and `places` columns.
    patches: &'a mut [T],
}

impl<T: Number> Block<'_, T> {
    fn responses<'r>(&self, response: &'r [T]) -> Matrix<'r, T> {
        let elements = &response[self.response..];
        Matrix::with_row_stride(elements, self.filters, self.places, self.response_plane)
    }

    fn unfold(&mut self, image: &[T]) -> Matrix<'_, T> {
        let channels = image[self.image..].chunks(self.image_plane);
        for (patches, channel) in self.patches.chunks_mut(self.offsets.len()).zip(channels) {
            for (element, &offset) in patches.iter_mut().zip(self.offsets) {
                *element = channel.get(offset).copied().unwrap_or(T::ZERO);
            }
        }
        Matrix::row_major(self.patches, self.depth, self.places)
    }

    fn fold(&self, image: &mut [T]) {
        let channels = image[self.image..].chunks_mut(self.image_plane);
        for (patches, channel) in self.patches.chunks(self.offsets.len()).zip(channels) {
            for (&element, &offset) in patches.iter().zip(self.offsets) {
                if let Some(sum) = channel.get_mut(offset) {
                    *sum = sum.plus(element);
                }
            }
        }
    }
}

fn forward<T: Number>(cx: &KernelContext) -> Result<()> {
    let (input, weight) = (cx.tensor(0)?, cx.tensor(1)?);
    let geometry = Geometry::new(cx, input, weight, 3)?;
    let bias = geometry.bias(cx)?;
    let mut out = Output::<T>::new(cx, 9, input.dtype(), &geometry.result)?;
    if out.is_empty() {
        return Ok(());
    }
    let no_bias = [T::ZERO];
    let biases = bias.map_or(Ok(&no_bias[..]), |bias| load(cx, bias))?;
    for (plane, &bias) in
        out.elements().chunks_mut(geometry.result_plane()).zip(biases.iter().cycle())
    {
        plane.fill(bias);
    }
    geometry.apply(cx, false, load(cx, weight)?, load(cx, input)?, out.elements())?;
    out.finish(cx)
}

/// Outputs that the mask leaves out are not touched.
fn backward<T: Number>(cx: &KernelContext) -> Result<()> {
    let (gradient, input, weight) = (cx.tensor(0)?, cx.tensor(1)?, cx.tensor(2)?);
    let (dtype, geometry) = (same_dtype(gradient, input)?, Geometry::new(cx, input, weight, 4)?);
    let result = &geometry.result;
    require!(
        gradient.sizes() == &result[..],
        "the gradient {} is not of sizes {result:?}",
        *gradient
    );
    let &[for_input, for_weight, for_bias] = cx.bools(10)? else {
        return Err(error!(InvalidArgument, "the output mask must have 3 entries"));
    };
    let gradients = load::<T>(cx, gradient)?;
    let write = |arg, sizes: &[usize], add: &dyn Fn(&mut [T]) -> Result<()>| {
        let mut out = Output::new(cx, arg, dtype, sizes)?;
        out.elements().fill(T::ZERO);
        if !gradients.is_empty() {
            add(out.elements())?;
        }
        out.finish(cx)
    };
    if for_input {
        write(11, input.sizes(), &|sums| {
            geometry.apply(cx, true, load(cx, weight)?, gradients, sums)
        })?;
    }
    if for_weight {
        let inputs = load(cx, input)?;
        let (image, response) =
            if geometry.transposed { (gradients, inputs) } else { (inputs, gradients) };
        write(12, weight.sizes(), &|sums| {
            geometry.for_each_block(cx, |mut block| {
                let (responses, start, depth) =
                    (block.responses(response), block.weight, block.depth);
                add_product(responses, block.unfold(image).transposed(), &mut sums[start..], depth);
            })
        })?;
    }
    if for_bias {
        let channels = geometry.biases;
        write(13, &[channels], &|sums| {
            for (index, plane) in gradients.chunks(geometry.result_plane()).enumerate() {
                sums[index % channels] = sums[index % channels].plus(total(plane).cast());
            }
            Ok(())
        })?;
    }
    Ok(())
}
