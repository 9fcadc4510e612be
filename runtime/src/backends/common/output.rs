//! Writing results. A kernel fills the output's own memory where it can, and otherwise a staging
//! buffer, which `finish` converts and reorders.

use std::marker::PhantomData;

use super::convert::temp_elements;
use super::{Category, DimSet, Selection, Source, converted, require};
use crate::{DType, Element, KernelContext, Result, TensorMeta, TensorMut};

/// The dtype that the program declares for an output.
pub fn output_dtype(cx: &KernelContext, arg: usize) -> Result<DType> {
    cx.peek(arg, |tensor| tensor.dtype())
}

/// An output that is filled as bytes, in row-major order.
///
/// Making one resizes the tensor, which bounds the work that a damaged program can ask for; so
/// kernels make it before they compute. The sizes of an empty output can still be huge.
pub struct RawOutput<'a> {
    tensor: TensorMut<'a>,
    /// What the kernel writes.
    work: DType,
    /// What the operator gives. The tensor may have a wider dtype.
    result: DType,
    /// The dimensions that are innermost in what the kernel writes.
    lanes: DimSet,
    staging: Option<&'a mut [u8]>,
}

impl<'a> RawOutput<'a> {
    pub fn new(cx: &KernelContext<'a>, arg: usize, dtype: DType, sizes: &[usize]) -> Result<Self> {
        Self::of(cx, cx.output(arg)?, dtype, sizes)
    }

    pub fn of(
        cx: &KernelContext<'a>,
        tensor: TensorMut<'a>,
        dtype: DType,
        sizes: &[usize],
    ) -> Result<Self> {
        Self::open(cx, tensor, [dtype; 2], sizes, DimSet::NONE)
    }

    /// An output whose declared dtype decides that of the result.
    pub fn as_declared(cx: &KernelContext<'a>, arg: usize, sizes: &[usize]) -> Result<Self> {
        let tensor = cx.output(arg)?;
        let dtype = tensor.dtype();
        Self::of(cx, tensor, dtype, sizes)
    }

    /// A tensor that is changed in place. The bytes start as its elements, converted to `work`.
    pub fn updating(cx: &KernelContext<'a>, arg: usize, work: DType) -> Result<Self> {
        let tensor = cx.output(arg)?;
        let meta = tensor.clone();
        let mut out = Self::open(cx, tensor, [work, meta.dtype()], meta.sizes(), DimSet::NONE)?;
        if let Some(staging) = &mut out.staging {
            let (dtype, selection) = (meta.dtype(), Selection::of(&meta));
            Source { dtype, bytes: out.tensor.bytes_mut(), selection }
                .copy_to(cx, work, staging)?;
        }
        Ok(out)
    }

    #[inline]
    fn open(
        cx: &KernelContext<'a>,
        mut tensor: TensorMut<'a>,
        [work, result]: [DType; 2],
        sizes: &[usize],
        lanes: DimSet,
    ) -> Result<Self> {
        let declared = tensor.dtype();
        check_storable(result, &tensor)?;
        tensor.resize(sizes)?;
        let in_order = lanes == DimSet::NONE || lanes.innermost(sizes.len()).is_sorted();
        let direct = in_order && tensor.is_row_major() && work == result && result == declared;
        let staging = if direct { None } else { Some(temp_elements(cx, work, tensor.len())?) };
        Ok(Self { tensor, work, result, lanes, staging })
    }

    /// The dtype of [`bytes`](Self::bytes).
    pub fn dtype(&self) -> DType {
        self.work
    }

    pub fn is_empty(&self) -> bool {
        self.tensor.is_empty()
    }

    /// Every one of these must be written: they may hold anything.
    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        match &mut self.staging {
            Some(staging) => staging,
            None => self.tensor.bytes_mut(),
        }
    }

    #[inline]
    pub fn finish(mut self, cx: &KernelContext<'a>) -> Result<()> {
        match self.staging.take() {
            Some(staging) => self.store(cx, staging),
            None => Ok(()),
        }
    }

    fn store(&mut self, cx: &KernelContext<'a>, staging: &'a [u8]) -> Result<()> {
        let tensor = &mut self.tensor;
        let rounded = converted(cx, staging, self.work, self.result)?;
        let elements = converted(cx, rounded, self.result, tensor.dtype())?;
        let mut selection =
            Selection::in_order(tensor.sizes(), self.lanes.innermost(tensor.rank()));
        selection.permute(tensor.dim_order().iter().map(|&dim| dim.into()));
        selection.take(tensor.dtype(), elements, tensor.bytes_mut());
        Ok(())
    }
}

/// A [`RawOutput`] that is filled with values of a compute type.
pub struct Output<'a, T>(RawOutput<'a>, PhantomData<T>);

impl<'a, T: Element> Output<'a, T> {
    /// The values will be rounded to `dtype`.
    #[inline]
    pub fn new(cx: &KernelContext<'a>, arg: usize, dtype: DType, sizes: &[usize]) -> Result<Self> {
        Self::in_lanes(cx, arg, dtype, sizes, DimSet::NONE)
    }

    /// An output that is filled in the order of [`load_lanes`](super::load_lanes).
    #[inline]
    pub fn in_lanes(
        cx: &KernelContext<'a>,
        arg: usize,
        dtype: DType,
        sizes: &[usize],
        lanes: DimSet,
    ) -> Result<Self> {
        Ok(Self(
            RawOutput::open(cx, cx.output(arg)?, [T::DTYPE, dtype], sizes, lanes)?,
            PhantomData,
        ))
    }

    /// An output whose declared dtype decides that of the result.
    pub fn as_declared(cx: &KernelContext<'a>, arg: usize, sizes: &[usize]) -> Result<Self> {
        Self::new(cx, arg, output_dtype(cx, arg)?, sizes)
    }

    /// A tensor that is changed in place.
    pub fn updating(cx: &KernelContext<'a>, arg: usize) -> Result<Self> {
        Ok(Self(RawOutput::updating(cx, arg, T::DTYPE)?, PhantomData))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every one of these must be written: they may hold anything.
    #[inline]
    pub fn elements(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.0.bytes())
    }

    #[inline]
    pub fn finish(self, cx: &KernelContext<'a>) -> Result<()> {
        self.0.finish(cx)
    }

    /// Fills the output from as many values, and finishes it.
    #[inline]
    pub fn write(mut self, cx: &KernelContext<'a>, values: impl Iterator<Item = T>) -> Result<()> {
        for (element, value) in self.elements().iter_mut().zip(values) {
            *element = value;
        }
        self.finish(cx)
    }

    /// Fills the output from a function of the position, and finishes it.
    pub fn generate(
        mut self,
        cx: &KernelContext<'a>,
        mut at: impl FnMut(usize) -> T,
    ) -> Result<()> {
        for (position, element) in self.elements().iter_mut().enumerate() {
            *element = at(position);
        }
        self.finish(cx)
    }
}

/// PyTorch stores a result in any dtype of its own kind or a later one.
#[inline]
pub fn check_storable(result: DType, declared: &TensorMeta) -> Result<()> {
    let fits = declared.dtype() == result || Category::of(declared.dtype()) >= Category::of(result);
    require!(fits, "a result of {result} cannot be stored in {declared}");
    Ok(())
}
