//! Walking a tensor along some of its dimensions, for reductions, scans and normalisation.

use std::borrow::Cow;

use super::call::{Call, Checked};
use crate::bound::{Accepted, Cell, Cells};
use crate::tensor::dtype::DType;
use crate::tensor::{Array, Few, Order, Shape, element_count};

/// A tensor regrouped so that the elements that differ only in the chosen dimensions lie together.
pub struct Lanes {
    cells: Cells,
    /// The number of elements in each lane.
    pub len: usize,
    shape: Shape,
    chosen: Few<bool>,
}

impl Lanes {
    pub fn new(x: &Accepted, chosen: &[bool]) -> Self {
        let mut order: Order = (0..x.rank() as u8).collect();
        order.sort_by_key(|&dim| chosen[usize::from(dim)]);
        let len = x
            .shape
            .iter()
            .zip(chosen)
            .filter(|(_, chosen)| **chosen)
            .map(|(size, _)| size)
            .product();
        Self { cells: x.permuted(&order).data, len, shape: x.shape.clone(), chosen: chosen.into() }
    }

    pub fn along(x: &Accepted, dim: usize) -> Self {
        Self::new(x, &(0..x.rank()).map(|other| other == dim).collect::<Few<_>>())
    }

    fn reduced_shape(&self, keep_dims: bool) -> Shape {
        let sizes = self.shape.iter().zip(&self.chosen);
        sizes
            .filter_map(|(&size, &chosen)| if chosen { keep_dims.then_some(1) } else { Some(size) })
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = Cow<'_, [Cell]>> {
        (0..element_count(&self.reduced_shape(false)))
            .map(|lane| self.cells.slice(lane * self.len..(lane + 1) * self.len))
    }

    /// One element from each lane. `combine` also gets that element's position.
    pub fn reduce(
        &self,
        c: &Call,
        dtype: DType,
        keep_dims: bool,
        mut combine: impl FnMut(&[Cell], usize) -> Cell,
    ) -> Checked<Accepted> {
        let mut lanes = self.iter().enumerate();
        c.tabulate(dtype, &self.reduced_shape(keep_dims), |_| {
            let (position, lane) = lanes.next().expect("there is a lane for each element");
            combine(&lane, position)
        })
    }

    /// For lanes along one dimension: `len` elements from each. `rewrite` also gets the position
    /// in the result of each element that it makes.
    pub fn rewrite(
        &self,
        dtype: DType,
        len: usize,
        mut rewrite: impl FnMut(&[Cell], &[usize]) -> Few<Cell>,
    ) -> Accepted {
        let shape: Shape = self
            .shape
            .iter()
            .zip(&self.chosen)
            .map(|(&size, &chosen)| if chosen { len } else { size })
            .collect();
        let after = self.chosen.iter().position(|&chosen| chosen).map_or(0, |dim| dim + 1);
        let inner = element_count(&shape[after..]);
        let mut data = Vec::with_capacity(element_count(&shape));
        // Lanes that lie one after another need no room made for them.
        data.resize(if inner == 1 { 0 } else { element_count(&shape) }, Cell::Any);
        let mut positions = Vec::new();
        for (number, lane) in self.iter().enumerate() {
            let first = number / inner.max(1) * len * inner + number % inner.max(1);
            positions.clear();
            positions.extend((0..len).map(|step| first + step * inner));
            let cells = rewrite(&lane, &positions);
            if inner == 1 {
                data.extend_from_slice(&cells);
                data.resize(first + len, Cell::Any);
            } else {
                positions.iter().zip(cells).for_each(|(&position, cell)| data[position] = cell);
            }
        }
        Array { dtype, shape, data: data.into() }
    }
}
