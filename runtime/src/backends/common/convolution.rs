//! The arguments of a convolution.
//!
//! Windows slide over an *image*, and each place gives one position of a *response*. An ordinary
//! convolution goes from image to response, and a transposed one goes back.

use super::*;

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
}
