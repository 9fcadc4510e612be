//! Tensors of acceptable values.

use std::borrow::Cow;
use std::ops::Range;

use super::Cell;
use crate::tensor::dtype::DType;
use crate::tensor::{Array, Elements, Packed, taken_from};

pub type Accepted = Array<Cells>;

#[derive(Clone, Debug)]
pub enum Cells {
    /// One value for each. Given tensors and copies of them stay so, in a fraction of the memory.
    Exact(Packed),
    Ranges(Vec<Cell>),
}

impl Elements for Cells {
    type Item = Cell;

    fn len(&self) -> usize {
        match self {
            Self::Exact(numbers) => numbers.len(),
            Self::Ranges(cells) => cells.len(),
        }
    }

    #[inline(always)]
    fn get(&self, position: usize) -> Cell {
        match self {
            Self::Exact(numbers) => numbers.get(position).into(),
            Self::Ranges(cells) => cells[position],
        }
    }

    fn taken(&self, positions: &[u32], parts: usize) -> Self {
        match self {
            Self::Exact(numbers) => Self::Exact(numbers.taken(positions, parts)),
            Self::Ranges(cells) => Self::Ranges(taken_from(cells, positions, parts)),
        }
    }
}

impl Cells {
    /// The bytes of each, if they are given values of `f32`.
    pub fn singles(&self) -> Option<&[[u8; 4]]> {
        match self {
            Self::Exact(numbers) if numbers.dtype() == DType::F32 => {
                Some(numbers.bytes().as_chunks().0)
            }
            _ => None,
        }
    }

    pub fn slice(&self, range: Range<usize>) -> Cow<'_, [Cell]> {
        if let Some(singles) = self.singles() {
            let cell = |&bytes| Cell::Real(f64::from(f32::from_le_bytes(bytes)).into());
            return singles[range].iter().map(cell).collect();
        }
        match self {
            Self::Exact(numbers) => range.map(|at| Cell::from(numbers.get(at))).collect(),
            Self::Ranges(cells) => Cow::Borrowed(&cells[range]),
        }
    }

    /// Consecutive runs of `len` cells, which is not zero.
    pub fn chunks(&self, len: usize) -> impl Iterator<Item = Cow<'_, [Cell]>> {
        (0..self.len() / len).map(move |run| self.slice(run * len..(run + 1) * len))
    }

    pub fn to_mut(&mut self) -> &mut Vec<Cell> {
        if let Self::Exact(_) = self {
            *self = self.iter().collect();
        }
        match self {
            Self::Ranges(cells) => cells,
            Self::Exact(_) => unreachable!("they were just converted"),
        }
    }
}

impl PartialEq for Cells {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl From<Vec<Cell>> for Cells {
    fn from(cells: Vec<Cell>) -> Self {
        Self::Ranges(cells)
    }
}

impl FromIterator<Cell> for Cells {
    fn from_iter<I: IntoIterator<Item = Cell>>(cells: I) -> Self {
        Self::Ranges(cells.into_iter().collect())
    }
}

impl Accepted {
    #[inline]
    pub fn map(&self, dtype: DType, convert: impl FnMut(Cell) -> Cell) -> Self {
        Self { dtype, shape: self.shape.clone(), data: self.data.iter().map(convert).collect() }
    }
}

impl From<&Array> for Accepted {
    fn from(Array { dtype, shape, data }: &Array) -> Self {
        Self { dtype: *dtype, shape: shape.clone(), data: Cells::Exact(data.clone()) }
    }
}
