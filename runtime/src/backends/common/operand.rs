//! The operands of elementwise operators, which are promoted and broadcast.

use bytemuck::cast_slice;

use super::convert::scalar_element;
use super::{
    Output, Source, broadcast, converted, dense, float_or_default, result_dtype, scales_unrounded,
};
use crate::{DType, Element, KernelContext, Result, Scalar, TensorView};

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Tensor(TensorView<'a>),
    Scalar(Scalar),
}

impl<'a> Operand<'a> {
    #[inline]
    pub fn tensor(cx: &KernelContext<'a>, arg: usize) -> Result<Self> {
        cx.tensor(arg).map(Self::Tensor)
    }

    pub fn scalar(cx: &KernelContext<'a>, arg: usize) -> Result<Self> {
        cx.scalar(arg).map(Self::Scalar)
    }

    #[inline]
    pub fn sizes(&self) -> &'a [usize] {
        match self {
            Self::Tensor(tensor) => tensor.meta().sizes(),
            Self::Scalar(_) => &[],
        }
    }

    /// The operand in `dtype`, stretched to `sizes`.
    pub fn source(
        &self,
        cx: &KernelContext<'a>,
        dtype: DType,
        sizes: &[usize],
    ) -> Result<Source<'a>> {
        self.stretch(self.dense(cx, dtype)?, dtype, sizes)
    }

    /// The values that the operand has in `dtype`, stretched to `sizes`.
    #[inline]
    pub fn load<T: Element>(
        &self,
        cx: &KernelContext<'a>,
        dtype: DType,
        sizes: &[usize],
    ) -> Result<&'a [T]> {
        match self {
            // The usual case is kept apart so that it inlines: on tiny tensors, calls are the cost.
            Self::Tensor(tensor)
                if tensor.dtype() == dtype
                    && dtype == T::DTYPE
                    && tensor.is_row_major()
                    && tensor.sizes().iter().eq(sizes) =>
            {
                Ok(cast_slice(tensor.bytes()))
            }
            _ => self.stretched(cx, dtype, T::DTYPE, sizes).map(cast_slice),
        }
    }

    fn stretched(
        &self,
        cx: &KernelContext<'a>,
        dtype: DType,
        work: DType,
        sizes: &[usize],
    ) -> Result<&'a [u8]> {
        let own = converted(cx, self.dense(cx, dtype)?, dtype, work)?;
        self.stretch(own, work, sizes)?.dense(cx, work)
    }

    fn dense(&self, cx: &KernelContext<'a>, dtype: DType) -> Result<&'a [u8]> {
        match *self {
            Self::Tensor(tensor) => dense(cx, tensor, dtype),
            Self::Scalar(value) => scalar_element(cx, value, dtype),
        }
    }

    fn stretch(&self, bytes: &'a [u8], dtype: DType, sizes: &[usize]) -> Result<Source<'a>> {
        let mut source = Source::row_major(dtype, bytes, self.sizes());
        source.selection.broadcast_to(sizes)?;
        Ok(source)
    }
}

/// The two operands of a binary operator, which are its first two arguments.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub left: Operand<'a>,
    pub right: Operand<'a>,
    /// What both operands are converted to.
    pub dtype: DType,
    /// Whether the right operand goes straight to the compute type instead.
    pub right_unrounded: bool,
    out: usize,
}

impl<'a> Pair<'a> {
    #[inline]
    fn new(left: Operand<'a>, right: Operand<'a>, out: usize) -> Self {
        let dtype = match (left, right) {
            (Operand::Tensor(a), Operand::Tensor(b)) if a.dtype() == b.dtype() => a.dtype(),
            _ => result_dtype(&[left, right]),
        };
        Self { left, right, dtype, right_unrounded: false, out }
    }

    /// Two tensors. `out` is the position of the output argument.
    #[inline]
    pub fn tensors(cx: &KernelContext<'a>, out: usize) -> Result<Self> {
        Ok(Self::new(Operand::tensor(cx, 0)?, Operand::tensor(cx, 1)?, out))
    }

    pub fn tensor_scalar(cx: &KernelContext<'a>, out: usize) -> Result<Self> {
        Ok(Self::new(Operand::tensor(cx, 0)?, Operand::scalar(cx, 1)?, out))
    }

    pub fn scalar_tensor(cx: &KernelContext<'a>, out: usize) -> Result<Self> {
        Ok(Self::new(Operand::scalar(cx, 0)?, Operand::tensor(cx, 1)?, out))
    }

    pub fn swapped(self) -> Self {
        Self { left: self.right, right: self.left, ..self }
    }

    /// Converts bools and integers to floats.
    pub fn in_floats(self) -> Self {
        Self { dtype: float_or_default(self.dtype), ..self }
    }

    /// For a product or a quotient.
    pub fn scaling(self) -> Self {
        Self { right_unrounded: scales_unrounded(self.dtype, &self.right), ..self }
    }

    /// The values of both operands, one for each element of the output.
    #[inline]
    pub fn load<T: Element, U: Element>(
        &self,
        cx: &KernelContext<'a>,
        result: DType,
    ) -> Result<(&'a [T], &'a [T], Output<'a, U>)> {
        let stretched;
        let mut sizes = self.left.sizes();
        if !sizes.iter().eq(self.right.sizes()) {
            stretched = broadcast(sizes, self.right.sizes())?;
            sizes = &stretched;
        }
        let out = Output::new(cx, self.out, result, sizes)?;
        let right_dtype = if self.right_unrounded { T::DTYPE } else { self.dtype };
        Ok((self.left.load(cx, self.dtype, sizes)?, self.right.load(cx, right_dtype, sizes)?, out))
    }

    /// Computes a result that has the operands' dtype.
    #[inline]
    pub fn apply<T: Element>(&self, cx: &KernelContext<'a>, op: impl Fn(T, T) -> T) -> Result<()> {
        let (left, right, out) = self.load(cx, self.dtype)?;
        out.write(cx, left.iter().zip(right).map(|(&a, &b)| op(a, b)))
    }
}
