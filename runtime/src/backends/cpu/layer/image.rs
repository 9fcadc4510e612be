//! A layer's tensors, seen as pixels that each have channels.

use std::marker::PhantomData;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};

use crate::backends::cpu::quantize::{Grid, to_byte};
use crate::{DType, Result, TensorMeta, TensorMut, TensorView};

/// How many channels are worked on together.
pub const PANEL: usize = 32;

/// A number for each channel of a panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; PANEL]);

/// A sample, a row and a column.
pub type Pixel = [usize; 3];

/// The sizes of a matrix, whose rows are its pixels, or of a batch of images in one or two dimensions.
#[derive(Clone, Copy)]
pub struct Shape {
    pub pixels: Pixel,
    pub channels: usize,
    rank: usize,
}

impl Shape {
    pub fn of(sizes: &[usize]) -> Option<Self> {
        let pixels = match *sizes {
            [rows, _] => [rows, 1, 1],
            [batch, _, width] => [batch, 1, width],
            [batch, _, height, width] => [batch, height, width],
            _ => return None,
        };
        Some(Self { pixels, channels: sizes[1], rank: sizes.len() })
    }

    pub fn pixel_count(&self) -> usize {
        self.pixels.iter().product()
    }

    pub fn is_that_of(&self, meta: &TensorMeta) -> bool {
        Self::of(meta.sizes()).is_some_and(|it| {
            (it.pixels, it.channels, it.rank) == (self.pixels, self.channels, self.rank)
        })
    }

    /// Whether a tensor has this shape, or can be viewed in it.
    pub fn fits(&self, meta: &TensorMeta) -> bool {
        self.is_that_of(meta)
            || (meta.is_row_major() && meta.len() == self.pixel_count() * self.channels)
    }

    /// Those of a tensor that fits.
    fn strides(&self, meta: &TensorMeta) -> Strides {
        let [_, height, width] = self.pixels;
        if !self.is_that_of(meta) {
            let plane = height * width;
            return Strides { pixels: [self.channels * plane, width, 1], channel: plane };
        }
        let [row, column] = [2, 1].map(|back| meta.stride(self.rank - back));
        Strides { pixels: [meta.stride(0), row, column], channel: meta.stride(1) }
    }
}

#[derive(Clone, Copy)]
pub struct Strides {
    pub pixels: Pixel,
    pub channel: usize,
}

impl Strides {
    /// Those of a dense image with its channels last.
    pub fn dense([_, height, width]: Pixel, channels: usize) -> Self {
        Self { pixels: [height * width * channels, width * channels, channels], channel: 1 }
    }

    #[inline(always)]
    pub fn offset(&self, [sample, row, column]: Pixel, channel: usize) -> usize {
        sample * self.pixels[0]
            + row * self.pixels[1]
            + column * self.pixels[2]
            + channel * self.channel
    }
}

#[derive(Clone, Copy)]
pub enum Elements<'a> {
    Floats(&'a [f32]),
    Steps(&'a [i8], Grid),
}

#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub shape: Shape,
    pub strides: Strides,
    pub elements: Elements<'a>,
}

impl<'a> Image<'a> {
    pub fn new(tensor: TensorView<'a>, shape: Shape, grid: Option<Grid>) -> Result<Self> {
        let elements = match grid {
            Some(grid) => Elements::Steps(tensor.data()?, grid),
            None => Elements::Floats(tensor.data()?),
        };
        Ok(Self { shape, strides: shape.strides(&tensor), elements })
    }

    /// Whether its channels are last in memory. The stride of a dimension with one position says nothing.
    pub fn is_dense(&self) -> bool {
        let Shape { pixels, channels, .. } = self.shape;
        let wanted = Strides::dense(pixels, channels).pixels;
        (0..3).all(|dim| pixels[dim] == 1 || self.strides.pixels[dim] == wanted[dim])
            && (channels == 1 || self.strides.channel == 1)
    }

    /// The values of one panel of a pixel. Lanes beyond the last channel mean nothing.
    #[inline(always)]
    pub fn read(&self, pixel: Pixel, panel: usize) -> Lanes {
        let mut lanes = Lanes::zeroed();
        match self.elements {
            Elements::Floats(floats) => lanes.0 = self.gather(floats, pixel, panel),
            Elements::Steps(steps, grid) => {
                for (lane, step) in lanes.0.iter_mut().zip(&self.gather(steps, pixel, panel)) {
                    *lane = grid.value((*step).into());
                }
            }
        }
        lanes
    }

    #[inline(always)]
    pub fn gather<T: Pod>(&self, elements: &[T], pixel: Pixel, panel: usize) -> [T; PANEL] {
        let elements = &elements[self.strides.offset(pixel, panel * PANEL)..];
        match elements.first_chunk() {
            Some(&whole) if self.strides.channel == 1 => whole,
            _ => {
                gather_strided(elements, self.strides.channel, self.shape.channels - panel * PANEL)
            }
        }
    }
}

#[inline(never)]
fn gather_strided<T: Pod>(elements: &[T], stride: usize, count: usize) -> [T; PANEL] {
    std::array::from_fn(|lane| if lane < count { elements[lane * stride] } else { T::zeroed() })
}

/// An output that several threads write.
pub struct Results<'a> {
    start: NonNull<u8>,
    len: usize,
    is_i8: bool,
    channels: usize,
    strides: Strides,
    tensor: PhantomData<&'a mut [u8]>,
}

// SAFETY: it is written only through `write`, whose callers keep apart.
unsafe impl Sync for Results<'_> {}

impl<'a> Results<'a> {
    pub fn new(tensor: &'a mut TensorMut, shape: Shape) -> Self {
        let (len, is_i8, strides) =
            (tensor.len(), tensor.dtype() == DType::I8, shape.strides(tensor));
        assert!(is_i8 || tensor.dtype() == DType::F32);
        let start = NonNull::from(tensor.bytes_mut()).cast();
        Self { start, len, is_i8, channels: shape.channels, strides, tensor: PhantomData }
    }

    /// For an `i8` tensor the values must be whole and in its range.
    ///
    /// # Safety
    /// No other thread may be writing this panel of this pixel.
    #[inline(always)]
    pub unsafe fn write(&self, pixel: Pixel, panel: usize, values: &Lanes) {
        // SAFETY: by the caller's promise, and each type is the tensor's.
        unsafe {
            match self.is_i8 {
                true => self.scatter(pixel, panel, values, to_byte),
                false => self.scatter(pixel, panel, values, |value| value),
            }
        }
    }

    /// # Safety
    /// As for `write`, and `T` is the type of the elements.
    #[inline(always)]
    unsafe fn scatter<T: Pod>(
        &self,
        pixel: Pixel,
        panel: usize,
        Lanes(values): &Lanes,
        convert: impl Fn(f32) -> T,
    ) {
        let (first, stride) = (self.strides.offset(pixel, panel * PANEL), self.strides.channel);
        let count = PANEL.min(self.channels - panel * PANEL);
        assert!(first + (count - 1) * stride < self.len);
        // SAFETY: the elements are inside the tensor, which is aligned for them and borrowed for writing.
        unsafe {
            let start = self.start.cast::<T>().add(first);
            match (count, stride) {
                (PANEL, 1) => start.cast().write(convert_panel(values, convert)),
                _ => scatter_strided(start, stride, &values[..count], convert),
            }
        }
    }
}

/// All are read before any is stored, so the compiler need not fear that they overlap.
#[inline(always)]
fn convert_panel<T: Pod>(values: &[f32; PANEL], convert: impl Fn(f32) -> T) -> [T; PANEL] {
    let mut elements = [T::zeroed(); PANEL];
    elements.iter_mut().zip(values).for_each(|(element, &value)| *element = convert(value));
    elements
}

/// # Safety
/// Each of the elements must be free to write.
#[inline(never)]
unsafe fn scatter_strided<T>(
    start: NonNull<T>,
    stride: usize,
    values: &[f32],
    convert: impl Fn(f32) -> T,
) {
    for (lane, &value) in values.iter().enumerate() {
        // SAFETY: by the caller's promise.
        unsafe { start.add(lane * stride).write(convert(value)) };
    }
}
