//! The arguments of pooling.

use super::*;

/// A tensor seen as planes, each of which is pooled into a smaller one.
pub struct Planes<'a> {
    pub input: TensorView<'a>,
    /// Height and width, before and after.
    pub from: [usize; 2],
    pub to: [usize; 2],
}

impl<'a> Planes<'a> {
    pub fn new(input: TensorView<'a>, to: impl Fn(usize, usize) -> Result<usize>) -> Result<Self> {
        let (&[_, height, width] | &[_, _, height, width]) = input.sizes() else {
            return Err(error!(InvalidArgument, "{} must have rank 3 or 4", *input));
        };
        require!(height > 0 && width > 0, "the planes of {} are empty", *input);
        Ok(Self { input, from: [height, width], to: [to(0, height)?, to(1, width)?] })
    }

    /// Reads `kernel_size, stride, padding`, starting at the argument `first`.
    pub fn windowed(
        cx: &KernelContext<'a>,
        input: TensorView<'a>,
        first: usize,
        dilations: &[i64],
        ceil_mode: bool,
    ) -> Result<(Self, [Window; 2])> {
        let (kernels, strides, paddings) =
            (cx.ints(first)?, cx.ints(first + 1)?, cx.ints(first + 2)?);
        let window = |axis| {
            let window = Window {
                kernel: per_axis("kernel size", kernels, axis, 2, 1)?,
                stride: per_axis(
                    "stride",
                    if strides.is_empty() { kernels } else { strides },
                    axis,
                    2,
                    1,
                )?,
                padding: per_axis("padding", paddings, axis, 2, 0)?,
                dilation: per_axis("dilation", dilations, axis, 2, 1)?,
            };
            require!(
                window.padding <= window.kernel / 2,
                "padding {paddings:?} is more than half of the kernel size {kernels:?}"
            );
            Ok(window)
        };
        let windows = [window(0)?, window(1)?];
        let planes = Self::new(input, |axis, size| windows[axis].places(size, ceil_mode))?;
        require!(input.sizes()[input.rank() - 3] > 0, "{} has no channels", *input);
        Ok((planes, windows))
    }

    pub fn result_sizes(&self) -> Dims {
        self.input.sizes()[..self.input.rank() - 2].iter().copied().chain(self.to).collect()
    }
}

/// How many elements along one axis the average in this place counts.
pub fn averaged(window: Window, size: usize, place: usize, count_padding: bool) -> i128 {
    match count_padding {
        true => window.kernel.min(size as i128 + window.padding - window.position(place, 0)),
        false => window.inside(place, size).len() as i128,
    }
}
