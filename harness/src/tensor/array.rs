//! Tensors as the harness sees them: elements in logical, row-major order.

use opgauge_runtime::{Tensor, TensorMeta};

use super::dtype::{DType, part_dtype, parts};
use super::{
    Drawn, Number, Packed, Shape, dense_strides, element_count, flatten, for_each_index,
    for_each_offset, row_major,
};

/// Up to this many elements are written out one by one, even if they were drawn.
pub const MOST_LISTED: usize = 64;

/// What an array keeps its elements in. A complex element takes two entries.
pub trait Elements: Clone {
    type Item: Copy;

    fn len(&self) -> usize;

    fn get(&self, position: usize) -> Self::Item;

    /// The elements at these positions, each of this many entries.
    fn taken(&self, positions: &[u32], parts: usize) -> Self;

    fn iter(&self) -> impl ExactSizeIterator<Item = Self::Item> + Clone {
        (0..self.len()).map(|position| self.get(position))
    }
}

/// `Elements::taken` for plain entries.
pub fn taken_from<T: Copy>(entries: &[T], positions: &[u32], parts: usize) -> Vec<T> {
    match parts {
        1 => positions.iter().map(|&at| entries[at as usize]).collect(),
        _ => positions
            .iter()
            .flat_map(|&at| &entries[at as usize * parts..][..parts])
            .copied()
            .collect(),
    }
}

/// Positions in another array.
#[derive(Clone)]
pub struct Positions(pub Vec<usize>);

impl Elements for Positions {
    type Item = usize;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, position: usize) -> usize {
        self.0[position]
    }

    fn taken(&self, positions: &[u32], parts: usize) -> Self {
        Self(taken_from(&self.0, positions, parts))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Array<E = Packed> {
    pub dtype: DType,
    pub shape: Shape,
    pub data: E,
}

impl<E: Elements> Array<E> {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> usize {
        self.data.len() / parts(self.dtype)
    }

    pub fn is_empty(&self) -> bool {
        self.data.len() == 0
    }

    #[inline]
    pub fn at(&self, index: &[usize]) -> E::Item {
        self.data.get(flatten(index, &self.shape))
    }

    /// The element that broadcasting puts at an index of a larger shape.
    #[inline]
    pub fn broadcast_at(&self, index: &[usize]) -> E::Item {
        self.data.get(self.broadcast_position(index))
    }

    #[inline]
    pub fn broadcast_position(&self, index: &[usize]) -> usize {
        let own = index[index.len() - self.rank()..].iter().zip(&self.shape);
        own.fold(
            0,
            |flat, (&position, &size)| if size == 1 { flat } else { flat * size + position },
        )
    }

    /// Its strides as an operand that is broadcast to this rank.
    pub fn broadcast_strides(&self, rank: usize) -> Shape {
        let own = dense_strides(&self.shape, &row_major(self.rank()));
        let own =
            own.iter().zip(&self.shape).map(|(&stride, &size)| if size == 1 { 0 } else { stride });
        std::iter::repeat_n(0, rank - self.rank()).chain(own).collect()
    }

    /// An array of another shape, each element taken from the position that `source` gives.
    pub fn rearranged(&self, shape: &[usize], mut source: impl FnMut(&[usize]) -> usize) -> Self {
        let mut positions = Vec::with_capacity(element_count(shape));
        for_each_index(shape, |index| positions.push(source(index) as u32));
        self.taken(shape, &positions)
    }

    fn taken(&self, shape: &[usize], positions: &[u32]) -> Self {
        let data = self.data.taken(positions, parts(self.dtype));
        Self { dtype: self.dtype, shape: shape.into(), data }
    }

    /// Dimension `d` of the result is dimension `order[d]` of this array.
    pub fn permuted(&self, order: &[u8]) -> Self {
        if order.is_sorted() {
            return self.clone();
        }
        let own = dense_strides(&self.shape, &row_major(self.rank()));
        let [shape, strides]: [Shape; 2] =
            [&self.shape, &own].map(|all| order.iter().map(|&dim| all[usize::from(dim)]).collect());
        let mut positions = Vec::with_capacity(self.len());
        for_each_offset(&shape, [&strides], |[at]| positions.push(at as u32));
        self.taken(&shape, &positions)
    }
}

impl Array {
    /// Each number is stored as the dtype would hold it.
    pub fn new(dtype: DType, shape: &[usize], numbers: impl IntoIterator<Item = Number>) -> Self {
        Self { dtype, shape: shape.into(), data: Packed::new(part_dtype(dtype), numbers) }
    }

    /// Its values are drawn when they are first read.
    pub fn from_drawn(dtype: DType, drawn: Drawn) -> Self {
        Self { dtype, shape: drawn.shape.clone(), data: Packed::from_drawn(dtype, drawn) }
    }

    /// How it was drawn, if it is too long to list.
    pub fn drawn(&self) -> Option<&Drawn> {
        self.data.drawn().filter(|drawn| self.len() > MOST_LISTED && drawn.shape == self.shape)
    }

    /// Replaces each number, which is given with its position.
    pub fn rewrite(&mut self, mut number: impl FnMut(usize, Number) -> Number) {
        let numbers = self.data.iter().enumerate().map(|(position, old)| number(position, old));
        *self = Self::new(self.dtype, &self.shape, numbers);
    }

    /// Adds the elements as they lie in memory in this dimension order.
    pub fn append_bytes(&self, order: &[u8], bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self.permuted(order).data.bytes());
    }

    pub fn to_tensor(&self, order: &[u8]) -> Tensor {
        let meta = TensorMeta::with_dim_order(self.dtype, &self.shape, order)
            .expect("a case's layouts are valid");
        Tensor::from_bytes(meta, self.permuted(order).data.bytes().to_vec())
            .expect("an array has one entry for each element")
    }

    pub fn from_tensor(tensor: &Tensor) -> Self {
        Self::from_bytes(tensor.meta(), tensor.bytes())
    }

    /// A `bool` keeps its byte, so that one which is neither 0 nor 1 can be reported.
    pub fn from_bytes(meta: &TensorMeta, bytes: &[u8]) -> Self {
        let (dtype, order) = (meta.dtype(), meta.dim_order());
        let stored = Self {
            dtype,
            shape: order.iter().map(|&dim| meta.sizes()[usize::from(dim)]).collect(),
            data: Packed::from_bytes(part_dtype(dtype), bytes.to_vec()),
        };
        let mut inverse = row_major(order.len());
        inverse.sort_by_key(|&position| order[usize::from(position)]);
        stored.permuted(&inverse)
    }
}
