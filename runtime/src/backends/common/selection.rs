//! Which elements of a buffer make up a tensor: the one place where data is moved.

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};

use super::arguments::check_rank;
use super::{DimSet, Dims, require};
use crate::{DType, KernelContext, MAX_RANK, Result, TensorMeta};

/// Evaluates `$body` with `$E` standing for an opaque element of the size of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $E:ident => $body:expr) => {
        with_element!($dtype, $E => $body; 1 2 4 8)
    };
    ($dtype:expr, $E:ident => $body:expr; $($size:literal)+) => {
        match $dtype.size() {
            $($size => {
                type $E = [u8; $size];
                $body
            })+
            _ => {
                type $E = [u8; 16];
                $body
            }
        }
    };
}

pub(crate) use with_element;

/// One dimension of a [`Selection`].
#[derive(Clone, Copy)]
pub struct Axis<'a> {
    pub len: usize,
    pub stride: usize,
    /// The number of strides to each position, where that is not the position itself.
    picks: Option<&'a [usize]>,
}

impl<'a> Axis<'a> {
    pub fn new(len: usize, stride: usize) -> Self {
        Self { len, stride, picks: None }
    }

    pub fn picking(picks: &'a [usize], stride: usize) -> Self {
        Self { len: picks.len(), stride, picks: Some(picks) }
    }

    #[inline]
    fn offset(&self, position: usize) -> usize {
        self.picks.map_or(position, |picks| picks[position]) * self.stride
    }

    fn is_contiguous(&self) -> bool {
        self.stride == 1 && self.picks.is_none()
    }
}

/// The offset of an element is `start` plus one term for each axis. Whoever builds a selection
/// keeps every offset inside the buffer; an empty one is never followed, so may hold anything.
#[derive(Clone, Default)]
pub struct Selection<'a> {
    pub start: usize,
    pub axes: ArrayVec<Axis<'a>, MAX_RANK>,
}

impl<'a> Selection<'a> {
    pub fn new(axes: impl IntoIterator<Item = Axis<'a>>) -> Self {
        Self { start: 0, axes: axes.into_iter().collect() }
    }

    /// All of a tensor.
    pub fn of(meta: &TensorMeta) -> Self {
        Self::in_order(meta.sizes(), meta.dim_order().iter().map(|&dim| dim.into()))
    }

    pub fn row_major(sizes: &[usize]) -> Self {
        Self::in_order(sizes, 0..sizes.len())
    }

    /// All of a buffer whose dimensions lie in this order, outermost first.
    pub fn in_order(sizes: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut selection = Self::new(sizes.iter().map(|&size| Axis::new(size, 0)));
        let mut stride = 1_usize;
        for dim in order.rev() {
            selection.axes[dim].stride = stride;
            stride = stride.saturating_mul(sizes[dim]);
        }
        selection
    }

    pub fn sizes(&self) -> Dims {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    /// The number of elements, or `usize::MAX` if there are more.
    pub fn len(&self) -> usize {
        self.axes.iter().fold(1, |len, axis| len.saturating_mul(axis.len))
    }

    pub fn push(&mut self, axis: Axis<'a>) -> Result<()> {
        check_rank(self.axes.len() + 1)?;
        self.axes.push(axis);
        Ok(())
    }

    pub fn permute(&mut self, order: impl Iterator<Item = usize>) {
        self.axes = order.map(|dim| self.axes[dim]).collect();
    }

    pub fn move_innermost(&mut self, dims: DimSet) {
        self.permute(dims.innermost(self.axes.len()));
    }

    /// Keeps `len` positions along `dim`, `step` apart.
    pub fn slice(&mut self, dim: usize, first: usize, len: usize, step: usize) {
        let stride = self.axes[dim].stride;
        self.start = self.start.saturating_add(first.saturating_mul(stride));
        self.axes[dim] = Axis::new(len, stride.saturating_mul(step));
    }

    pub fn narrow(&mut self, dim: usize, first: usize, len: usize) {
        self.slice(dim, first, len, 1);
    }

    /// Keeps one position along `dim`, and drops the dimension.
    pub fn select(&mut self, dim: usize, position: usize) {
        self.narrow(dim, position, 1);
        self.axes.remove(dim);
    }

    /// Keeps these positions along `dim`.
    pub fn pick(&mut self, dim: usize, positions: &'a [usize]) {
        self.axes[dim] = Axis::picking(positions, self.axes[dim].stride);
    }

    pub fn broadcast_to(&mut self, sizes: &[usize]) -> Result<()> {
        let own = self.sizes();
        let stretches = own.iter().rev().zip(sizes.iter().rev()).all(|(a, b)| a == b || *a == 1);
        require!(
            stretches && own.len() <= sizes.len(),
            "sizes {own:?} do not broadcast to {sizes:?}"
        );
        while self.axes.len() < sizes.len() {
            self.axes.insert(0, Axis::new(1, 0));
        }
        for (axis, &size) in self.axes.iter_mut().zip(sizes) {
            if axis.len != size {
                *axis = Axis::new(size, 0);
            }
        }
        Ok(())
    }

    /// The same elements with as few axes as possible, or `None` if there are no elements.
    pub fn simplified(&self) -> Option<Self> {
        if self.len() == 0 {
            return None;
        }
        let mut simple = Self { start: self.start, axes: ArrayVec::new() };
        for &axis in &self.axes {
            match simple.axes.last_mut() {
                _ if axis.len == 1 => simple.start += axis.offset(0),
                Some(outer)
                    if outer.picks.or(axis.picks).is_none()
                        && axis.stride.checked_mul(axis.len) == Some(outer.stride) =>
                {
                    *outer = Axis::new(outer.len.saturating_mul(axis.len), axis.stride);
                }
                _ => simple.axes.push(axis),
            }
        }
        Some(simple)
    }

    /// The offset of the first element, if the others follow it in memory.
    pub fn contiguous_start(&self) -> Option<usize> {
        let Some(simple) = self.simplified() else { return Some(0) };
        (simple.axes.len() <= 1 && simple.axes.iter().all(Axis::is_contiguous))
            .then_some(simple.start)
    }

    /// Copies the selected elements of `source` into `target`, in row-major order.
    pub fn take(&self, dtype: DType, source: &[u8], target: &mut [u8]) {
        if let Some(Self { start, axes }) = self.simplified() {
            with_element!(dtype, E => {
                take::<E>(&axes, &cast_slice(source)[start..], cast_slice_mut(target));
            });
        }
    }

    /// Copies `source`, in row-major order, to the selected elements of `target`.
    pub fn put(&self, dtype: DType, mut source: &[u8], target: &mut [u8]) {
        let Some(Self { start, mut axes }) = self.simplified() else { return };
        let run = if axes.last().is_some_and(Axis::is_contiguous) { axes.pop() } else { None };
        let run_bytes = run.map_or(1, |axis| axis.len) * dtype.size();
        visit(&axes, start, &mut |offset| {
            let (run, rest) = source.split_at(run_bytes);
            target[offset * dtype.size()..][..run_bytes].copy_from_slice(run);
            source = rest;
        });
    }

    /// The offset of each element, in row-major order.
    pub fn offsets<'t>(&self, cx: &KernelContext<'t>) -> Result<&'t mut [usize]> {
        let offsets = cx.temp(self.len())?;
        if let Some(Self { start, axes }) = self.simplified() {
            let mut next = 0;
            visit(&axes, start, &mut |offset| {
                offsets[next] = offset;
                next += 1;
            });
        }
        Ok(offsets)
    }
}

fn visit(axes: &[Axis], start: usize, each: &mut dyn FnMut(usize)) {
    match axes {
        [] => each(start),
        [outer, inner @ ..] => {
            (0..outer.len).for_each(|position| visit(inner, start + outer.offset(position), each));
        }
    }
}

/// How many columns a transposition copies at a time, so that their cache lines stay loaded.
const STRIP: usize = 32;

fn take<E: Copy>(axes: &[Axis], source: &[E], target: &mut [E]) {
    match axes {
        [] | [Axis { stride: 0, .. }] => target.fill(source[0]),
        [axis] if axis.is_contiguous() => target.copy_from_slice(&source[..axis.len]),
        [axis] => {
            for (position, element) in target.iter_mut().enumerate() {
                *element = source[axis.offset(position)];
            }
        }
        [rows, columns] if rows.is_contiguous() && columns.stride > 1 => {
            for first in (0..columns.len).step_by(STRIP) {
                for (row, line) in target.chunks_exact_mut(columns.len).enumerate() {
                    for column in first..columns.len.min(first + STRIP) {
                        line[column] = source[row + columns.offset(column)];
                    }
                }
            }
        }
        [outer, inner @ ..] => {
            let blocks = target.chunks_exact_mut(target.len() / outer.len);
            for (position, block) in blocks.enumerate() {
                take(inner, &source[outer.offset(position)..], block);
            }
        }
    }
}
