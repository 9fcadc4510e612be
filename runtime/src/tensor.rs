//! Tensors: their description, an owned form, and the views that kernels get.

use std::fmt;

use arrayvec::ArrayVec;

use crate::error::{ensure, error};
use crate::{Bool, DType, Element, Result, Scalar};

/// The most dimensions that a tensor can have.
pub const MAX_RANK: usize = 16;

/// One number for each dimension, kept inline so that kernels allocate nothing.
pub(crate) type Dims = ArrayVec<usize, MAX_RANK>;

/// A tensor's dtype, sizes and dimension order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMeta {
    dtype: DType,
    sizes: Dims,
    dim_order: ArrayVec<u8, MAX_RANK>,
    len: usize,
    row_major: bool,
}

impl TensorMeta {
    /// Describes a row-major tensor.
    pub fn new(dtype: DType, sizes: &[usize]) -> Result<Self> {
        let order: ArrayVec<u8, MAX_RANK> = (0..sizes.len().min(MAX_RANK) as u8).collect();
        Self::with_dim_order(dtype, sizes, &order)
    }

    /// Describes a tensor whose dimensions lie in memory in `dim_order`, outermost first.
    pub fn with_dim_order(dtype: DType, sizes: &[usize], dim_order: &[u8]) -> Result<Self> {
        let rank = sizes.len();
        ensure!(rank <= MAX_RANK, InvalidArgument, "rank {rank} is above the limit of {MAX_RANK}");
        ensure!(
            dim_order.len() == rank && (0..rank as u8).all(|dim| dim_order.contains(&dim)),
            InvalidArgument,
            "dimension order {dim_order:?} is not a permutation of {rank} dimensions"
        );
        // Zeros count as one here, so that the strides of an empty tensor cannot overflow either.
        sizes
            .iter()
            .try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)))
            .filter(|&bytes| isize::try_from(bytes).is_ok())
            .ok_or_else(|| error!(InvalidArgument, "sizes {sizes:?} are too large"))?;
        let len = sizes.iter().product();
        let row_major =
            len == 0 || dim_order.iter().filter(|&&dim| sizes[usize::from(dim)] > 1).is_sorted();
        let (sizes, dim_order) =
            (sizes.iter().copied().collect(), dim_order.iter().copied().collect());
        Ok(Self { dtype, sizes, dim_order, len, row_major })
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension, in logical order.
    #[inline]
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// The dimensions from outermost to innermost in memory. Channels-last is `[0, 2, 3, 1]`.
    #[inline]
    pub fn dim_order(&self) -> &[u8] {
        &self.dim_order
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether some dimension has size zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of bytes that the elements take.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.size()
    }

    /// Whether memory order is logical order. Dimensions of size 1 may stand anywhere.
    #[inline]
    pub fn is_row_major(&self) -> bool {
        self.row_major
    }

    /// The distance in elements between neighbours along `dim`.
    ///
    /// # Panics
    /// If `dim` is not below the rank.
    pub fn stride(&self, dim: usize) -> usize {
        assert!(dim < self.rank(), "{self} has no dimension {dim}");
        let inner = self.dim_order.iter().rev().map(|&d| usize::from(d)).take_while(|&d| d != dim);
        inner.map(|d| self.sizes[d].max(1)).product()
    }

    pub(crate) fn strides(&self) -> Dims {
        (0..self.rank()).map(|dim| self.stride(dim)).collect()
    }

    fn expect_dtype(&self, wanted: DType) -> Result<()> {
        ensure!(self.dtype == wanted, InvalidArgument, "expected a tensor of {wanted}, got {self}");
        Ok(())
    }
}

impl fmt::Display for TensorMeta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.sizes())
    }
}

/// Copies the elements of one tensor into another of the same sizes and any dimension order.
pub(crate) fn reorder(from: &TensorMeta, source: &[u8], to: &TensorMeta, target: &mut [u8]) {
    if from.dim_order == to.dim_order || (from.row_major && to.row_major) {
        return target.copy_from_slice(source);
    }
    let (size, strides) = (from.dtype.size(), from.strides());
    let (mut index, mut offset) = ([0; MAX_RANK], 0);
    for element in target.chunks_exact_mut(size) {
        element.copy_from_slice(&source[offset * size..][..size]);
        for dim in to.dim_order.iter().rev().map(|&dim| usize::from(dim)) {
            index[dim] += 1;
            offset += strides[dim];
            if index[dim] < to.sizes[dim] {
                break;
            }
            offset -= strides[dim] * index[dim];
            index[dim] = 0;
        }
    }
}

/// A tensor that owns its elements: a method's input or a copy of its output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    meta: TensorMeta,
    bytes: Vec<u8>,
}

impl Tensor {
    /// A tensor from little-endian bytes in the dimension order of `meta`.
    pub fn from_bytes(meta: TensorMeta, bytes: Vec<u8>) -> Result<Self> {
        let (wanted, got) = (meta.byte_len(), bytes.len());
        ensure!(wanted == got, InvalidArgument, "{meta} takes {wanted} bytes, got {got}");
        Ok(Self { meta, bytes })
    }

    /// A tensor from elements in row-major order.
    pub fn from_slice<T: Element>(sizes: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(TensorMeta::new(T::DTYPE, sizes)?, bytemuck::cast_slice(elements).to_vec())
    }

    /// The dtype, sizes and dimension order.
    pub fn meta(&self) -> &TensorMeta {
        &self.meta
    }

    /// The elements as they lie in memory.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The same tensor, laid out in another dimension order.
    pub fn into_dim_order(self, dim_order: &[u8]) -> Result<Self> {
        if dim_order == self.meta.dim_order() {
            return Ok(self);
        }
        let meta = TensorMeta::with_dim_order(self.meta.dtype, self.meta.sizes(), dim_order)?;
        let mut bytes = vec![0; self.bytes.len()];
        reorder(&self.meta, &self.bytes, &meta, &mut bytes);
        Ok(Self { meta, bytes })
    }

    /// The same tensor, laid out in row-major order.
    pub fn into_row_major(self) -> Self {
        let order: ArrayVec<u8, MAX_RANK> = (0..self.meta.rank() as u8).collect();
        self.into_dim_order(&order).expect("the identity is a permutation")
    }

    /// The elements in row-major order, whatever the dimension order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.meta.expect_dtype(T::DTYPE)?;
        let mut elements = vec![T::zeroed(); self.meta.len];
        let row_major = TensorMeta::new(T::DTYPE, self.meta.sizes())?;
        reorder(&self.meta, &self.bytes, &row_major, bytemuck::cast_slice_mut(&mut elements));
        Ok(elements)
    }
}

/// A tensor that a kernel reads. It dereferences to its [`TensorMeta`].
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'a> {
    pub(crate) meta: &'a TensorMeta,
    /// Aligned for the dtype.
    pub(crate) bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// The dtype, sizes and dimension order, borrowed for as long as the elements are.
    #[inline]
    pub fn meta(&self) -> &'a TensorMeta {
        self.meta
    }

    /// The elements as they lie in memory.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements in memory order. Fails if the tensor has another dtype.
    #[inline]
    pub fn data<T: Element>(&self) -> Result<&'a [T]> {
        self.meta.expect_dtype(T::DTYPE)?;
        Ok(bytemuck::cast_slice(self.bytes))
    }
}

impl std::ops::Deref for TensorView<'_> {
    type Target = TensorMeta;

    #[inline]
    fn deref(&self) -> &TensorMeta {
        self.meta
    }
}

/// A tensor that a kernel writes. It dereferences to its [`TensorMeta`].
#[derive(Debug)]
pub struct TensorMut<'a> {
    pub(crate) meta: &'a mut TensorMeta,
    /// All the memory planned for the tensor, aligned for the dtype.
    pub(crate) capacity: &'a mut [u8],
    pub(crate) dynamic: bool,
}

impl TensorMut<'_> {
    /// Gives the tensor its sizes. A static tensor accepts only those it has; a dynamic one, any
    /// of the same rank that fit its planned memory.
    #[inline]
    pub fn resize(&mut self, sizes: &[usize]) -> Result<()> {
        // Compared one by one, because for a few numbers a call of `memcmp` costs more.
        if self.meta.sizes().iter().eq(sizes) {
            return Ok(());
        }
        resize(self.meta, self.dynamic, self.capacity.len(), sizes)
    }

    /// The elements as they lie in memory.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.capacity[..self.meta.byte_len()]
    }

    /// The elements in memory order. Fails if the tensor has another dtype.
    #[inline]
    pub fn data_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.meta.expect_dtype(T::DTYPE)?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()))
    }
}

impl std::ops::Deref for TensorMut<'_> {
    type Target = TensorMeta;

    #[inline]
    fn deref(&self) -> &TensorMeta {
        self.meta
    }
}

pub(crate) fn resize(
    meta: &mut TensorMeta,
    dynamic: bool,
    capacity: usize,
    sizes: &[usize],
) -> Result<()> {
    if meta.sizes() == sizes {
        return Ok(());
    }
    ensure!(
        dynamic && meta.rank() == sizes.len(),
        InvalidArgument,
        "the program declares {meta}, which cannot take sizes {sizes:?}"
    );
    let resized = TensorMeta::with_dim_order(meta.dtype, sizes, meta.dim_order())?;
    ensure!(
        resized.byte_len() <= capacity,
        InvalidArgument,
        "{resized} does not fit the {capacity} bytes planned for it"
    );
    *meta = resized;
    Ok(())
}

impl From<Scalar> for Tensor {
    fn from(value: Scalar) -> Self {
        let tensor = match value {
            Scalar::Bool(flag) => Self::from_slice(&[], &[Bool::from(flag)]),
            Scalar::Int(number) => Self::from_slice(&[], &[number]),
            Scalar::Double(number) => Self::from_slice(&[], &[number]),
        };
        tensor.expect("rank 0 holds one element")
    }
}
