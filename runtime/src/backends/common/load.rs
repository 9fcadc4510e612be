//! Reading tensors as row-major slices. Elements that are already in that form are borrowed.

use bytemuck::cast_slice;

use super::convert::temp_elements;
use super::{DimSet, RawOutput, Selection, converted, require};
use crate::{DType, Element, KernelContext, Result, TensorView};

/// Some elements of a buffer, not yet copied.
#[derive(Clone)]
pub struct Source<'a> {
    pub dtype: DType,
    pub bytes: &'a [u8],
    pub selection: Selection<'a>,
}

impl<'a> Source<'a> {
    pub fn of(tensor: TensorView<'a>) -> Self {
        Self { dtype: tensor.dtype(), bytes: tensor.bytes(), selection: Selection::of(&tensor) }
    }

    pub fn row_major(dtype: DType, bytes: &'a [u8], sizes: &[usize]) -> Self {
        Self { dtype, bytes, selection: Selection::row_major(sizes) }
    }

    /// An argument that stays readable after the argument `written` has been taken as an output.
    pub fn apart_from(cx: &KernelContext<'a>, arg: usize, written: usize) -> Result<Self> {
        if !cx.overlap(arg, written)? {
            return cx.tensor(arg).map(Self::of);
        }
        cx.peek(arg, |tensor| {
            let copy = temp_elements(cx, tensor.dtype(), tensor.len())?;
            copy.copy_from_slice(tensor.bytes());
            Ok(Self { dtype: tensor.dtype(), bytes: copy, selection: Selection::of(&tensor) })
        })?
    }

    /// The elements in row-major order, converted to `dtype`.
    pub fn dense(&self, cx: &KernelContext<'a>, dtype: DType) -> Result<&'a [u8]> {
        let (len, size) = (self.selection.len(), self.dtype.size());
        let own = match self.selection.contiguous_start() {
            Some(start) => &self.bytes[start * size..][..len * size],
            None => {
                let copy = temp_elements(cx, self.dtype, len)?;
                self.selection.take(self.dtype, self.bytes, copy);
                copy
            }
        };
        converted(cx, own, self.dtype, dtype)
    }

    pub fn load<T: Element>(&self, cx: &KernelContext<'a>) -> Result<&'a [T]> {
        self.dense(cx, T::DTYPE).map(cast_slice)
    }

    /// Writes the elements in row-major order, converted to `dtype`.
    pub fn copy_to(&self, cx: &KernelContext<'a>, dtype: DType, target: &mut [u8]) -> Result<()> {
        if dtype == self.dtype {
            self.selection.take(dtype, self.bytes, target);
        } else {
            target.copy_from_slice(self.dense(cx, dtype)?);
        }
        Ok(())
    }

    /// Makes these elements the result of the call.
    pub fn emit(&self, cx: &KernelContext<'a>, out: usize) -> Result<()> {
        self.emit_shaped(cx, out, &self.selection.sizes())
    }

    /// As [`emit`](Self::emit), under other sizes that have as many elements.
    pub fn emit_shaped(&self, cx: &KernelContext<'a>, out: usize, sizes: &[usize]) -> Result<()> {
        self.emit_to(cx, RawOutput::new(cx, out, self.dtype, sizes)?)
    }

    /// Fills and finishes an output that has as many elements.
    pub fn emit_to(&self, cx: &KernelContext<'a>, mut out: RawOutput<'a>) -> Result<()> {
        self.copy_to(cx, out.dtype(), out.bytes())?;
        out.finish(cx)
    }
}

/// A tensor's elements in row-major order, converted to `dtype`.
#[inline]
pub fn dense<'a>(cx: &KernelContext<'a>, tensor: TensorView<'a>, dtype: DType) -> Result<&'a [u8]> {
    if tensor.is_row_major() {
        converted(cx, tensor.bytes(), tensor.dtype(), dtype)
    } else {
        Source::of(tensor).dense(cx, dtype)
    }
}

pub fn load<'a, T: Element>(cx: &KernelContext<'a>, tensor: TensorView<'a>) -> Result<&'a [T]> {
    dense(cx, tensor, T::DTYPE).map(cast_slice)
}

/// The values that a tensor has once it is converted to `dtype`.
pub fn load_as<'a, T: Element>(
    cx: &KernelContext<'a>,
    tensor: TensorView<'a>,
    dtype: DType,
) -> Result<&'a [T]> {
    converted(cx, dense(cx, tensor, dtype)?, dtype, T::DTYPE).map(cast_slice)
}

/// As [`load_as`], ordered so that the lanes along `dims` follow one another.
pub fn load_lanes<'a, T: Element>(
    cx: &KernelContext<'a>,
    tensor: TensorView<'a>,
    dtype: DType,
    dims: DimSet,
) -> Result<&'a [T]> {
    let mut source = Source::of(tensor);
    source.selection.move_innermost(dims);
    converted(cx, source.dense(cx, dtype)?, dtype, T::DTYPE).map(cast_slice)
}

pub fn load_indices<'a>(cx: &KernelContext<'a>, tensor: TensorView<'a>) -> Result<&'a [i64]> {
    let allowed = matches!(tensor.dtype(), DType::I64 | DType::I32);
    require!(allowed, "indices must be i64 or i32, not {}", tensor.dtype());
    load(cx, tensor)
}
