//! Checks that turn a program's integers into dimensions, sizes and positions.

use std::fmt::Display;

use super::{Dims, error, require};
use crate::{DType, MAX_RANK, Result, TensorView};

/// A dimension, which may count from the end. A tensor of rank 0 is taken to have one.
pub fn to_dim(dim: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    require!((-count..count).contains(&dim), "dimension {dim} is outside {}..{count}", -count);
    Ok(dim.rem_euclid(count) as usize)
}

/// As [`to_dim`], for operators that refuse rank 0.
pub fn existing_dim(dim: i64, rank: usize) -> Result<usize> {
    require!(rank > 0, "a tensor of rank 0 has no dimension {dim}");
    to_dim(dim, rank)
}

/// An index that may not be negative.
pub fn to_position(index: i64, size: usize) -> Result<usize> {
    let position = usize::try_from(index).ok().filter(|&position| position < size);
    position.ok_or_else(|| error!(InvalidArgument, "index {index} is out of range for size {size}"))
}

/// An index that may count from the end.
pub fn wrap_position(index: i64, size: usize) -> Result<usize> {
    let from_end = index < 0 && index.unsigned_abs() <= size as u64;
    to_position(if from_end { index + size as i64 } else { index }, size)
}

pub fn to_size(size: impl TryInto<isize> + Copy + Display) -> Result<usize> {
    let found = size.try_into().ok().and_then(|size| usize::try_from(size).ok());
    found.ok_or_else(|| error!(InvalidArgument, "{size} is not a possible size"))
}

pub fn to_sizes(sizes: &[i64]) -> Result<Dims> {
    check_rank(sizes.len())?;
    sizes.iter().map(|&size| to_size(size)).collect()
}

pub fn check_rank(rank: usize) -> Result<()> {
    require!(rank <= MAX_RANK, "rank {rank} is above the limit of {MAX_RANK}");
    Ok(())
}

pub fn with_dim_inserted(sizes: &[usize], dim: usize, size: usize) -> Result<Dims> {
    check_rank(sizes.len() + 1)?;
    let mut sizes: Dims = sizes.iter().copied().collect();
    sizes.insert(dim, size);
    Ok(sizes)
}

/// The sizes to which both of these stretch.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut sizes: Dims = longer.iter().copied().collect();
    for (size, &other) in sizes.iter_mut().rev().zip(shorter.iter().rev()) {
        require!(
            *size == other || *size == 1 || other == 1,
            "sizes {a:?} and {b:?} do not broadcast"
        );
        if *size == 1 {
            *size = other;
        }
    }
    Ok(sizes)
}

pub fn same_dtype(a: TensorView, b: TensorView) -> Result<DType> {
    require!(a.dtype() == b.dtype(), "{} and {} differ in dtype", *a, *b);
    Ok(a.dtype())
}

/// Some of a tensor's dimensions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DimSet(u32);

impl DimSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u32::MAX);

    pub fn only(dim: usize) -> Self {
        Self(1 << dim)
    }

    pub fn new(dims: &[i64], rank: usize) -> Result<Self> {
        let mut set = Self::NONE;
        for &dim in dims {
            let dim = to_dim(dim, rank)?;
            require!(!set.contains(dim), "dimension {dim} appears twice in {dims:?}");
            set.0 |= 1 << dim;
        }
        Ok(set)
    }

    pub fn contains(self, dim: usize) -> bool {
        self.0 >> dim & 1 == 1
    }

    /// The number of elements in one lane: those that differ only along these dimensions.
    pub fn lane_len(self, sizes: &[usize]) -> usize {
        (0..sizes.len()).filter(|&dim| self.contains(dim)).map(|dim| sizes[dim]).product()
    }

    /// The dimension order in which each lane is contiguous.
    pub fn innermost(self, rank: usize) -> impl DoubleEndedIterator<Item = usize> {
        let others = (0..rank).filter(move |&dim| !self.contains(dim));
        others.chain((0..rank).filter(move |&dim| self.contains(dim)))
    }
}
