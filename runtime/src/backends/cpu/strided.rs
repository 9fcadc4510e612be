//! An operand, read in the order in which an output lies in memory.

use arrayvec::ArrayVec;

use crate::backends::common::{Axis, Selection};
use crate::{Element, MAX_RANK, Result, TensorMeta, TensorView};

pub struct Strided<'a, T> {
    elements: &'a [T],
    /// As few as possible, outermost first.
    axes: ArrayVec<Axis<'a>, MAX_RANK>,
}

impl<'a, T: Element> Strided<'a, T> {
    /// `selection` is all of `tensor`, perhaps permuted. It is stretched to the sizes of `out`.
    pub fn new(
        tensor: TensorView<'a>,
        mut selection: Selection<'a>,
        out: &TensorMeta,
    ) -> Result<Self> {
        selection.broadcast_to(out.sizes())?;
        selection.permute(out.dim_order().iter().map(|&dim| dim.into()));
        Ok(Self { elements: tensor.data()?, axes: selection.simplified().unwrap_or_default().axes })
    }

    /// The elements from `position` on, borrowed if they follow each other and else put in `buffer`.
    #[inline]
    pub fn view<'b>(&'b self, position: usize, buffer: &'b mut [T]) -> &'b [T] {
        if let [Axis { stride: 1, .. }] = self.axes[..] {
            return &self.elements[position..][..buffer.len()];
        }
        self.read(position, buffer);
        buffer
    }

    /// Copies the elements from `position` on.
    pub fn read(&self, position: usize, mut target: &mut [T]) {
        let Some((inner, outer)) = self.axes.split_last() else {
            return target.fill(self.elements[0]);
        };
        let (mut index, mut offset) = self.locate(position);
        let mut skipped = index[outer.len()];
        offset -= skipped * inner.stride;
        while let Some(run) = target.split_off_mut(..target.len().min(inner.len - skipped))
            && !run.is_empty()
        {
            let source = &self.elements[offset + skipped * inner.stride..];
            match inner.stride {
                0 => run.fill(source[0]),
                1 => run.copy_from_slice(&source[..run.len()]),
                stride => run.iter_mut().enumerate().for_each(|(at, to)| *to = source[at * stride]),
            }
            skipped = 0;
            for (axis, index) in outer.iter().zip(&mut index[..outer.len()]).rev() {
                (*index, offset) = (*index + 1, offset + axis.stride);
                if *index < axis.len {
                    break;
                }
                (*index, offset) = (0, offset - axis.len * axis.stride);
            }
        }
    }

    /// The rows and the columns of the two innermost axes, if those are a transposed matrix.
    pub fn transposed(&self) -> Option<[Axis<'a>; 2]> {
        self.axes
            .last_chunk()
            .copied()
            .filter(|[rows, columns]| rows.stride == 1 && columns.stride > 1)
    }

    /// The operand's memory from the element at `position` on.
    pub fn memory_from(&self, position: usize) -> &'a [T] {
        &self.elements[self.locate(position).1..]
    }

    /// An element's index along each axis, and its offset.
    fn locate(&self, mut position: usize) -> ([usize; MAX_RANK], usize) {
        let (mut index, mut offset) = ([0; MAX_RANK], 0);
        for (dim, axis) in self.axes.iter().enumerate().rev() {
            (index[dim], position) = (position % axis.len, position / axis.len);
            offset += index[dim] * axis.stride;
        }
        (index, offset)
    }
}
