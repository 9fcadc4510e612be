//! Elements in a device's memory, in a form that shaders compute with.

use crate::backends::common::{Dims, is_integral, require};
use crate::error::error;
use crate::{DType, Result};

/// What shaders compute in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `f32`, for floats up to that size.
    Real,
    /// `i64` in two words, for bools and integers.
    Whole,
}

impl Kind {
    pub fn of(dtype: DType) -> Result<Self> {
        match dtype {
            DType::F16 | DType::BF16 | DType::F32 => Ok(Self::Real),
            _ if is_integral(dtype) => Ok(Self::Whole),
            _ => Err(error!(NotSupported, "WGSL has no {dtype}")),
        }
    }

    pub fn dtype(self) -> DType {
        if self == Self::Real { DType::F32 } else { DType::I64 }
    }

    pub fn words(self) -> usize {
        self.dtype().size() / 4
    }
}

/// The start and the strides are in words.
#[derive(Clone, Debug)]
pub struct Array {
    pub kind: Kind,
    pub start: usize,
    pub sizes: Dims,
    pub strides: Dims,
}

impl Array {
    pub fn row_major(kind: Kind, start: usize, sizes: &[usize]) -> Self {
        let inner =
            |dim: usize| sizes[dim + 1..].iter().product::<usize>().saturating_mul(kind.words());
        let strides = (0..sizes.len()).map(inner).collect();
        Self { kind, start, sizes: sizes.iter().copied().collect(), strides }
    }

    pub fn len(&self) -> usize {
        self.sizes.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.sizes.contains(&0)
    }

    pub fn is_row_major(&self) -> bool {
        let wanted = Self::row_major(self.kind, 0, &self.sizes).strides;
        (0..wanted.len()).all(|dim| self.sizes[dim] == 1 || self.strides[dim] == wanted[dim])
    }

    /// The same elements with other sizes. It must be row-major.
    pub fn reshaped(&self, sizes: &[usize]) -> Self {
        Self::row_major(self.kind, self.start, sizes)
    }

    pub fn permuted(&self, order: impl Iterator<Item = usize>) -> Self {
        let (sizes, strides) = order.map(|dim| (self.sizes[dim], self.strides[dim])).unzip();
        Self { sizes, strides, ..*self }
    }

    pub fn narrowed(&self, dim: usize, first: usize, size: usize) -> Self {
        let mut part = self.clone();
        part.start += first * self.strides[dim];
        part.sizes[dim] = size;
        part
    }

    /// With dimensions of size 1 put in at `dim`, until it has this rank.
    pub fn padded(mut self, dim: usize, rank: usize) -> Self {
        while self.sizes.len() < rank {
            self.sizes.insert(dim, 1);
            self.strides.insert(dim, 0);
        }
        self
    }

    /// The strides with which it stretches to `sizes`.
    pub fn strides_for(&self, sizes: &[usize]) -> Result<Dims> {
        let pairs = self.sizes.iter().rev().zip(sizes.iter().rev());
        let fits = self.sizes.len() <= sizes.len()
            && pairs.into_iter().all(|(&own, &wanted)| own == wanted || own == 1);
        require!(fits, "sizes {:?} do not broadcast to {sizes:?}", &self.sizes[..]);
        let Self { sizes, strides, .. } = self.clone().padded(0, sizes.len());
        Ok(sizes
            .iter()
            .zip(strides)
            .map(|(&size, stride)| if size == 1 { 0 } else { stride })
            .collect())
    }
}
