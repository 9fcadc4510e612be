//! Convolution in one to three dimensions, as matrix products over unfolded patches.
//!
//! Windows slide over an *image*, and each place gives one position of a *response*. An ordinary
//! convolution goes from image to response and a transposed one goes back, so the same three
//! products serve both kinds and their gradients.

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

pub struct Geometry {
    pub transposed: bool,
    /// The sizes of the operator's result.
    pub result: Dims,
    pub biases: usize,
    pub batch: usize,
    pub groups: usize,
    /// Channels in one group.
    pub image_channels: usize,
    pub response_channels: usize,
    /// With fewer than three spatial dimensions, the first of these are trivial.
    pub windows: [Window; 3],
    pub image: [usize; 3],
    pub response: [usize; 3],
}

impl Geometry {
    /// A forward call's bias.
    pub fn bias<'a>(&self, cx: &KernelContext<'a>) -> Result<Option<TensorView<'a>>> {
        let (bias, channels) = (cx.optional(2, KernelContext::tensor)?, self.biases);
        if let Some(bias) = bias {
            require!(
                bias.sizes() == [channels],
                "the bias {} is not for {channels} channels",
                *bias
            );
        }
        Ok(bias)
    }

    /// Reads `stride, padding, dilation, transposed, output_padding, groups`, starting at `first`.
    pub fn new(
        cx: &KernelContext,
        input: TensorView,
        weight: TensorView,
        first: usize,
    ) -> Result<Self> {
        let (strides, paddings) = (cx.ints(first)?, cx.ints(first + 1)?);
        let (dilations, transposed) = (cx.ints(first + 2)?, cx.bool(first + 3)?);
        let (output_paddings, groups) = (cx.ints(first + 4)?, to_size(cx.int(first + 5)?)?);
        same_dtype(input, weight)?;
        let rank = input.rank();
        require!(
            (3..=5).contains(&rank) && weight.rank() == rank,
            "the input {} and the weight {} must have the same rank, from 3 to 5",
            *input,
            *weight
        );
        let (batch, channels) = (input.sizes()[0], input.sizes()[1]);
        let (filters, image_channels) = (weight.sizes()[0], weight.sizes()[1]);
        require!(
            groups > 0 && filters > 0 && filters.is_multiple_of(groups),
            "the weight {} cannot be split into {groups} groups",
            *weight
        );
        let (wanted, produced) = match transposed {
            false => (image_channels * groups, filters),
            true => (filters, image_channels * groups),
        };
        require!(
            channels == wanted && produced > 0,
            "the weight {} in {groups} groups does not fit the input {}",
            *weight,
            *input
        );
        require!(
            !input.is_empty() || batch == 0 || channels == 0,
            "a spatial dimension of {} is empty",
            *input
        );
        let mut geometry = Self {
            transposed,
            // PyTorch gives no channels for an input that has none.
            result: [batch, if channels == 0 { 0 } else { produced }].into_iter().collect(),
            biases: produced,
            batch,
            groups,
            image_channels,
            response_channels: filters / groups,
            windows: [Window::IDENTITY; 3],
            image: [1; 3],
            response: [1; 3],
        };
        let count = rank - 2;
        for axis in 0..count {
            let window = Window {
                kernel: weight.sizes()[2 + axis] as i128,
                stride: per_axis("stride", strides, axis, count, 1)?,
                padding: per_axis("padding", paddings, axis, count, 0)?,
                dilation: per_axis("dilation", dilations, axis, count, 1)?,
            };
            require!(window.kernel > 0, "a spatial dimension of the weight {} is empty", *weight);
            let extra = match output_paddings {
                [] if !transposed => 0,
                _ => per_axis("output padding", output_paddings, axis, count, 0)?,
            };
            geometry.add_axis(3 - count + axis, window, input.sizes()[2 + axis], extra)?;
        }
        Ok(geometry)
    }

    fn add_axis(&mut self, axis: usize, window: Window, size: usize, extra: i128) -> Result<()> {
        let (image, response) = if self.transposed {
            require!(
                extra < window.stride.max(window.dilation) || self.batch == 0,
                "output padding {extra} must be less than the stride or the dilation"
            );
            let image =
                (size as i128 - 1) * window.stride - 2 * window.padding + window.span() + extra;
            require!(image > 0 || self.batch == 0, "padding {} leaves no output", window.padding);
            (to_size(image)?, size)
        } else {
            (size, window.places(size, false)?)
        };
        self.result.push(if self.transposed { image } else { response });
        (self.windows[axis], self.image[axis], self.response[axis]) = (window, image, response);
        Ok(())
    }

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
