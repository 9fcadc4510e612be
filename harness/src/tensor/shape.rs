//! Sizes, dimension orders, and walks over a tensor's indices.

use std::fmt;

use smallvec::SmallVec;

use super::dtype::DType;

pub type Shape = SmallVec<[usize; 6]>;
/// Dimensions from outermost to innermost in memory.
pub type Order = SmallVec<[u8; 8]>;

/// A list that is nearly always short, and so is kept off the heap.
pub type Few<T> = SmallVec<[T; 12]>;

pub fn row_major(rank: usize) -> Order {
    (0..rank as u8).collect()
}

/// It exists for ranks 4 and 5.
pub fn channels_last(rank: usize) -> Option<Order> {
    (rank == 4 || rank == 5).then(|| [0].into_iter().chain(2..rank as u8).chain([1]).collect())
}

/// The kinds of dimension order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    RowMajor,
    ChannelsLast,
    Permuted,
}

impl Layout {
    pub const NAMED: [(&str, Self); 3] = [
        ("row_major", Self::RowMajor),
        ("channels_last", Self::ChannelsLast),
        ("permuted", Self::Permuted),
    ];

    pub fn of(order: &[u8]) -> Self {
        match channels_last(order.len()) {
            _ if order.is_sorted() => Self::RowMajor,
            Some(usual) if usual[..] == *order => Self::ChannelsLast,
            _ => Self::Permuted,
        }
    }
}

/// Saturates, so that absurd sizes can be refused.
pub fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// Calls `visit` with each index of `shape`, in row-major order.
#[inline]
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = Shape::from_elem(0, shape.len());
    let index = index.as_mut_slice();
    for _ in 0..element_count(shape) {
        visit(index);
        for (position, &size) in index.iter_mut().zip(shape).rev() {
            *position += 1;
            if *position < size {
                break;
            }
            *position = 0;
        }
    }
}

/// The row-major position of an index.
#[inline]
pub fn flatten(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |flat, (position, size)| flat * size + position)
}

pub fn unflatten(mut flat: usize, shape: &[usize]) -> Shape {
    let mut index = Shape::from(shape);
    for position in index.iter_mut().rev() {
        (flat, *position) = (flat / *position, flat % *position);
    }
    index
}

/// The strides of a dense tensor whose dimensions lie in this order.
pub fn dense_strides(shape: &[usize], order: &[u8]) -> Shape {
    let mut strides = Shape::from_elem(0, shape.len());
    order.iter().rev().map(|&dim| usize::from(dim)).fold(1, |stride: usize, dim| {
        strides[dim] = stride;
        stride.saturating_mul(shape[dim])
    });
    strides
}

/// Calls `visit` for each index of `shape`, in row-major order, with its offset under each set of strides.
#[inline]
pub fn for_each_offset<const N: usize>(
    shape: &[usize],
    strides: [&[usize]; N],
    mut visit: impl FnMut([usize; N]),
) {
    let (&len, outer) = shape.split_last().unwrap_or((&1, &[]));
    let steps = strides.map(|strides| strides.last().copied().unwrap_or(0));
    for_each_index(outer, |index| {
        let mut offsets: [usize; N] =
            strides.map(|strides| index.iter().zip(strides).map(|(at, stride)| at * stride).sum());
        for _ in 0..len {
            visit(offsets);
            offsets.iter_mut().zip(steps).for_each(|(offset, step)| *offset += step);
        }
    });
}

/// Prints a dtype and sizes as fixtures do: `f32[2,3]`.
pub struct Typed<'a>(pub DType, pub &'a [usize]);

impl fmt::Display for Typed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, bracketed(self.1))
    }
}

/// `[1,2,3]`
pub fn bracketed<T: ToString>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}
