//! Bounds many sums of products at once, by matrix products of their factors' midpoints and magnitudes.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use super::call::{Call, Checked};
use crate::bound::{Accepted, Balls, Bound, Cell, Sum, Totals};
use crate::support::vector::widely;
use crate::tensor::Elements;
use crate::tensor::dtype::{DType, is_integral};
use crate::tensor::float::{F32, F64};

/// The position of a term that a sum lacks, as where a window hangs over the edge.
pub const ABSENT: usize = usize::MAX;
/// Fewer multiplications are not worth packing.
const FEW: usize = 2048;
/// What a term costs that is taken by itself.
const SINGLE_TERM: usize = 16;
/// The elements in a panel of rows, in one of columns, and in their product.
const BLOCKS: [usize; 3] = [1 << 20, 1 << 18, 1 << 18];

/// A sum of products, exact for integers.
#[derive(Clone, Copy)]
pub enum Dot {
    Int(Option<i64>),
    Real(Sum),
}

impl Dot {
    pub fn new(c: &Call, dtype: DType) -> Self {
        if is_integral(dtype) { Self::Int(Some(0)) } else { Self::Real(c.arith(dtype).sum()) }
    }

    /// A sum that PyTorch itself keeps in the tensor's own format.
    pub fn stored(c: &Call, dtype: DType) -> Self {
        if is_integral(dtype) {
            Self::Int(Some(0))
        } else {
            Self::Real(c.arith(dtype).stored_sum())
        }
    }

    #[inline]
    pub fn add_product(&mut self, a: Cell, b: Cell) {
        match self {
            Self::Int(total) => {
                *total = total
                    .zip(a.int().zip(b.int()))
                    .map(|(total, (a, b))| total.wrapping_add(a.wrapping_mul(b)))
            }
            Self::Real(sum) => sum.add_product(a.real(), b.real()),
        }
    }

    pub fn add(&mut self, term: Cell) {
        self.add_product(term, Cell::Int(1));
    }

    #[inline]
    pub fn total(&self) -> Cell {
        match self {
            Self::Int(total) => (*total).into(),
            Self::Real(sum) => sum.total().into(),
        }
    }
}

/// An operand as a sum of products may read it.
pub struct Factor<'a> {
    pub tensor: Cow<'a, Accepted>,
    balls: OnceCell<Balls>,
}

impl<'a> Factor<'a> {
    /// The `bf16` dot-product instructions, which PyTorch uses where the CPU has them, take a
    /// subnormal factor for zero.
    pub fn new(c: &Call, x: &'a Accepted) -> Self {
        let flushed = |cell: Cell| Cell::from(c.arith(x.dtype).or_flushed(cell.real()));
        let tensor = match x.dtype {
            DType::BF16 => Cow::Owned(x.map(x.dtype, flushed)),
            _ => Cow::Borrowed(x),
        };
        Self { tensor, balls: OnceCell::new() }
    }

    fn balls(&self) -> &Balls {
        self.balls.get_or_init(|| Balls::of(&self.tensor.data))
    }
}

/// The rows of the left side of a product, or the columns of the right.
pub struct Lines<'a> {
    pub factor: &'a Factor<'a>,
    pub count: usize,
    /// Adds the position in the factor of each term of a line.
    pub positions: &'a dyn Fn(usize, &mut Vec<usize>),
}

impl Lines<'_> {
    fn locate(&self, line: usize, positions: &mut Vec<usize>) {
        positions.clear();
        (self.positions)(line, positions);
    }
}

#[derive(Clone, Copy)]
struct Line {
    present: u32,
    nonzero: u32,
    is_whole: bool,
    is_finite: bool,
}

/// Some lines, one after another.
#[derive(Default)]
struct Panel {
    lines: Vec<Line>,
    middles: Vec<f64>,
    /// Their magnitudes, which multiply twice as fast as doubles.
    singles: Vec<f32>,
    /// Whether no product of two magnitudes like these leaves the range of `f32`.
    is_moderate: bool,
    /// The magnitudes with the radii added, if there are any.
    outer: Option<Vec<f64>>,
}

impl Panel {
    #[inline(always)]
    fn pack(&mut self, lines: &Lines, chosen: Range<usize>, depth: usize) {
        let Balls { middles, radii } = lines.factor.balls();
        self.middles.clear();
        self.middles.reserve(chosen.len() * depth);
        self.lines.clear();
        self.singles.clear();
        self.is_moderate = true;
        self.outer = (!radii.is_empty()).then(Vec::new);
        let mut positions = Vec::with_capacity(depth);
        for line in chosen {
            lines.locate(line, &mut positions);
            let start = self.middles.len();
            self.middles.resize(start + positions.len(), 0.0);
            for (middle, &at) in self.middles[start..].iter_mut().zip(&positions) {
                *middle = middles.get(at).copied().unwrap_or(0.0);
            }
            let own = &self.middles[start..];
            let mut sizes = own;
            let mut is_whole = own.iter().all(|&value| value == (value as i64) as f64);
            if let Some(outer) = &mut self.outer {
                let radii = positions.iter().map(|&at| radii.get(at).copied().unwrap_or(0.0));
                is_whole &= radii.clone().all(|radius| radius == 0.0);
                outer.extend(sizes.iter().zip(radii).map(|(size, radius)| size.abs() + radius));
                sizes = &outer[start..];
            }
            // Plain loops, which are sure to be inlined and so to get the widest vectors.
            let (mut present, mut nonzero, mut is_finite) = (0, 0, true);
            for (&at, &size) in positions.iter().zip(sizes) {
                present += u32::from(at != ABSENT);
                nonzero += u32::from(size != 0.0);
            }
            self.singles.resize(start + own.len(), 0.0);
            let mut is_extreme = false;
            for (single, value) in self.singles[start..].iter_mut().zip(own) {
                let size = value.abs();
                *single = size as f32;
                is_finite &= !size.is_nan();
                is_extreme |= (size > 1e15) | ((size < 1e-15) & (size > 0.0));
            }
            self.is_moderate &= !is_extreme;
            self.lines.push(Line { present, nonzero, is_finite, is_whole });
        }
    }

    fn magnitudes(&self) -> Vec<f64> {
        self.middles.iter().map(|value| value.abs()).collect()
    }
}

/// `rows` times the transpose of `columns`.
fn multiply<T: Copy + From<f32> + 'static>(
    rows: &[T],
    columns: &[T],
    depth: usize,
    product: &mut Vec<T>,
) {
    let (m, n, [zero, one]) = (rows.len() / depth, columns.len() / depth, [0.0, 1.0].map(T::from));
    product.resize(m * n, zero);
    let (a, b, c, k) = (rows.as_ptr(), columns.as_ptr(), product.as_mut_ptr(), depth as isize);
    let serial = gemm::Parallelism::None;
    // SAFETY: the three are dense matrices of `m` by `depth`, `n` by `depth` and `m` by `n`.
    #[rustfmt::skip]
    unsafe { gemm::gemm(m, n, depth, c, 1, n as isize, false, a, 1, k, b, k, 1, zero, one, false, false, false, serial) };
}

/// The products of two panels.
#[derive(Default)]
struct Products {
    middles: Vec<f64>,
    /// No less than those of the magnitudes.
    magnitudes: Vec<f64>,
    singles: Vec<f32>,
    /// Those of the magnitudes with their radii; empty if there are none.
    outer: Vec<f64>,
}

impl Products {
    fn fill(&mut self, [left, right]: [&Panel; 2], depth: usize) {
        /// Up to here, a sum in `f32` adds under 0.2% to a bound.
        const SHALLOW: usize = 1 << 14;
        multiply(&left.middles, &right.middles, depth, &mut self.middles);
        self.outer.clear();
        let has_radii = left.outer.is_some() || right.outer.is_some();
        if left.is_moderate && right.is_moderate && depth <= SHALLOW && !has_radii {
            multiply(&left.singles, &right.singles, depth, &mut self.singles);
            let margin = 1.0 + 2.0 * (depth + 4) as f64 * F32.roundoff();
            self.magnitudes.clear();
            self.magnitudes.extend(self.singles.iter().map(|&size| f64::from(size) * margin));
            return;
        }
        let [rows, columns] = [left, right].map(Panel::magnitudes);
        multiply(&rows, &columns, depth, &mut self.magnitudes);
        if has_radii {
            let (rows, columns) =
                (left.outer.as_ref().unwrap_or(&rows), right.outer.as_ref().unwrap_or(&columns));
            multiply(rows, columns, depth, &mut self.outer);
        }
    }
}

/// Gives the sum of each row with each column, in any order. Every line has `depth` terms.
pub fn for_each_dot(
    c: &Call,
    [rows, columns]: [Lines; 2],
    depth: usize,
    emit: &mut dyn FnMut(usize, usize, &mut Dot),
) -> Checked<()> {
    let mut pairs = Pairs {
        c,
        lines: [&rows, &columns],
        depth,
        emit,
        row: Vec::new(),
        column: (ABSENT, Vec::new()),
    };
    if rows.count.saturating_mul(columns.count).saturating_mul(depth) < FEW {
        return (0..columns.count)
            .try_for_each(|j| (0..rows.count).try_for_each(|i| pairs.term_by_term(i, j)));
    }
    let height = (BLOCKS[0] / depth).clamp(1, rows.count).min(4096);
    let width = (BLOCKS[1] / depth).min(BLOCKS[2] / height).max(1);
    let (mut left, mut right) = (Panel::default(), Panel::default());
    let mut products = Products::default();
    for top in (0..rows.count).step_by(height) {
        widely(
            #[inline(always)]
            || left.pack(&rows, top..rows.count.min(top + height), depth),
        );
        for first in (0..columns.count).step_by(width) {
            widely(
                #[inline(always)]
                || right.pack(&columns, first..columns.count.min(first + width), depth),
            );
            pairs.block([&left, &right], [top, first], &mut products)?;
        }
    }
    Ok(())
}

struct Pairs<'a> {
    c: &'a Call<'a>,
    lines: [&'a Lines<'a>; 2],
    depth: usize,
    emit: &'a mut dyn FnMut(usize, usize, &mut Dot),
    row: Vec<usize>,
    /// The last one that was located.
    column: (usize, Vec<usize>),
}

impl Pairs<'_> {
    fn empty_dot(&self) -> Dot {
        Dot::new(self.c, self.lines[0].factor.tensor.dtype)
    }

    fn term_by_term(&mut self, row: usize, column: usize) -> Checked<()> {
        self.c.spend(self.depth, SINGLE_TERM)?;
        self.lines[0].locate(row, &mut self.row);
        if std::mem::replace(&mut self.column.0, column) != column {
            self.lines[1].locate(column, &mut self.column.1);
        }
        let ([a, b], mut dot) = (self.lines.map(|it| &it.factor.tensor.data), self.empty_dot());
        for (&from, &with) in self.row.iter().zip(&self.column.1) {
            if from != ABSENT && with != ABSENT {
                dot.add_product(a.get(from), b.get(with));
            }
        }
        (self.emit)(row, column, &mut dot);
        Ok(())
    }

    /// Sums that doubles cannot bound, because of an infinity or a large integer, are taken term by term.
    fn block(
        &mut self,
        [left, right]: [&Panel; 2],
        [top, first]: [usize; 2],
        products: &mut Products,
    ) -> Checked<()> {
        products.fill([left, right], self.depth);
        let Products { middles, magnitudes, outer, .. } = products;
        let has_radii = !outer.is_empty();
        let (empty, mut left_over) = (self.empty_dot(), Vec::new());
        let rounding = 4.0 * (self.depth + 2) as f64 * F64.roundoff();
        for (i, row) in left.lines.iter().enumerate() {
            for (j, column) in right.lines.iter().enumerate() {
                let at = i * right.lines.len() + j;
                let (middle, are_whole) = (middles[at], row.is_whole && column.is_whole);
                let magnitude = if has_radii { outer[at] } else { magnitudes[at] };
                let radius = if has_radii && !are_whole {
                    magnitude - magnitudes[at] + rounding * magnitude
                } else {
                    0.0
                };
                let is_finite = row.is_finite && column.is_finite && magnitude < f64::MAX / 4.0;
                let mut dot = empty;
                match &mut dot {
                    Dot::Int(total)
                        if is_finite && are_whole && magnitude * F64.roundoff() < 1.0 =>
                    {
                        *total = Some(middle as i64);
                    }
                    Dot::Real(sum) if is_finite => {
                        let (terms, nonzero) =
                            (row.present.min(column.present), row.nonzero.min(column.nonzero));
                        sum.add_totals(Totals {
                            terms,
                            nonzero,
                            middle,
                            radius,
                            magnitude,
                            are_whole,
                        });
                    }
                    Dot::Real(sum) if self.c.context.is_fused => {
                        sum.add(Bound::ANY);
                    }
                    _ => {
                        left_over.push((first + j, top + i));
                        continue;
                    }
                }
                (self.emit)(top + i, first + j, &mut dot);
            }
        }
        left_over.sort_unstable();
        left_over.into_iter().try_for_each(|(column, row)| self.term_by_term(row, column))
    }
}
