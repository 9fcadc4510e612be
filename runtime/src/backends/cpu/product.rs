//! Matrix products in blocks, shared among threads.
//!
//! For factors that are not known at load. The left one is read where it lies, and the right one is
//! packed, a block at a time, into panels.

use std::array;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

use super::machine::{Machine, part, run_tasks};
use super::tile::{Line, Strip, WIDTH};
use crate::{KernelContext, Result};

/// The most rows of a tile.
const HEIGHT: usize = 6;

/// The most panels of a block: enough to repay reading the left factor, and to leave it long rows.
const MOST_PANELS: usize = 6;

/// How many elements of the right factor are packed at a time. They take 192 KiB, which a second-level
/// cache holds beside the rest.
const PACKED_ELEMENTS: usize = 48 << 10;

/// Multiplications that take about as long as copying an element.
pub const PRODUCTS_IN_UNIT: usize = 8;

/// Where a batch of products comes from.
pub trait Factors: Sync {
    /// An item's left factor, row-major. More elements may follow it.
    fn left(&self, item: usize) -> &[f32];

    /// Writes a block of an item's right factor as one panel after another, each of a line for
    /// each row. A spare line follows them, and what stands beyond the last column is ignored.
    fn pack(&self, item: usize, rows: Range<usize>, columns: Range<usize>, panels: &mut [Line]);

    /// Writes what the product is added to, from a column of a row on.
    fn start(&self, item: usize, row: usize, column: usize, results: &mut [f32]);
}

/// The sizes of a batch of products, none of them zero.
pub struct Product {
    pub batch: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub scale: f32,
}

impl Product {
    pub fn write(
        &self,
        machine: &Machine,
        cx: &KernelContext,
        factors: &dyn Factors,
        results: &mut [f32],
    ) -> Result<()> {
        let Self { batch, rows, depth, columns, .. } = *self;
        assert_eq!(results.len(), batch * rows * columns);
        let threads = machine
            .threads_for(results.len().saturating_mul(depth) / PRODUCTS_IN_UNIT + results.len());
        let (panels, strips) = (columns.div_ceil(WIDTH), rows.div_ceil(HEIGHT));
        // Threads that share columns each pack them, so rows are divided only when columns are few.
        let (across, down) = match panels.div_ceil(MOST_PANELS) {
            blocks if batch * blocks < threads => {
                (blocks, threads.div_ceil(batch * blocks).min(strips))
            }
            blocks if batch == 1 => (blocks.next_multiple_of(threads).min(panels), 1),
            blocks => (blocks, 1),
        };
        let widest = panels.div_ceil(across);
        let layers = depth.div_ceil((PACKED_ELEMENTS / (widest * WIDTH)).max(1));
        let lines = widest * depth.div_ceil(layers) + 1;
        let workspaces = cx.temp::<Line>(threads.min(batch * across * down) * lines)?;

        let origin = NonNull::from(results).cast::<f32>();
        let whole = Block {
            origin,
            stride: columns,
            item: 0,
            rows: 0..0,
            columns: 0..0,
            results: PhantomData,
        };
        let blocks = (0..batch * across * down).map(move |index| {
            // Named so that the closure takes the block, which may cross threads, and not its pointer.
            let whole = &whole;
            let (item, index) = (index / (across * down), index % (across * down));
            Block {
                // SAFETY: the results hold `batch` matrices, as checked above.
                origin: unsafe { whole.origin.add(item * rows * columns) },
                item,
                rows: part(rows, HEIGHT, index % down, down),
                columns: part(columns, WIDTH, index / down, across),
                ..*whole
            }
        });
        run_tasks(workspaces.chunks_mut(lines), blocks, |panels, mut block| {
            for row in block.rows.clone() {
                let (item, column) = (block.item, block.columns.start);
                let [results] = block.rows_from(row);
                factors.start(item, row, column, results);
            }
            for layer in 0..layers {
                self.add_layer(machine, factors, part(depth, 1, layer, layers), panels, &mut block);
            }
        });
        Ok(())
    }

    /// Adds the terms at these depths to a block.
    fn add_layer(
        &self,
        machine: &Machine,
        factors: &dyn Factors,
        depths: Range<usize>,
        panels: &mut [Line],
        block: &mut Block,
    ) {
        factors.pack(block.item, depths.clone(), block.columns.clone(), panels);
        let left = factors.left(block.item);
        let left_row = |row: usize| &left[row * self.depth..][depths.clone()];
        let mut row = block.rows.start;
        while row < block.rows.end {
            row += match block.rows.end - row {
                HEIGHT.. => self.add_strip::<HEIGHT>(machine, left_row, panels, block, row),
                4.. => self.add_strip::<4>(machine, left_row, panels, block, row),
                2.. => self.add_strip::<2>(machine, left_row, panels, block, row),
                _ => self.add_strip::<1>(machine, left_row, panels, block, row),
            };
        }
    }

    /// Gives the number of rows that it took.
    fn add_strip<'a, const ROWS: usize>(
        &self,
        machine: &Machine,
        left_row: impl Fn(usize) -> &'a [f32],
        panels: &[Line],
        block: &mut Block,
        first: usize,
    ) -> usize {
        let (rows, results) = (array::from_fn(|row| left_row(first + row)), block.rows_from(first));
        machine.arch.dispatch(Strip::<ROWS> { rows, panels, scale: self.scale, results });
        ROWS
    }
}

/// A rectangle of one item's results, which no other block overlaps.
struct Block<'a> {
    /// The item's first element.
    origin: NonNull<f32>,
    stride: usize,
    item: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    results: PhantomData<&'a mut [f32]>,
}

// SAFETY: a block is an exclusive borrow of its elements, as a `&mut [f32]` is.
unsafe impl Send for Block<'_> {}

impl Block<'_> {
    fn rows_from<const ROWS: usize>(&mut self, first: usize) -> [&mut [f32]; ROWS] {
        assert!(self.rows.start <= first && first + ROWS <= self.rows.end);
        // SAFETY: these rows are distinct and inside the block. `part` keeps the blocks inside the
        // results and apart from each other, and the results are borrowed until all are dropped.
        array::from_fn(|row| unsafe {
            let start = self.origin.add((first + row) * self.stride + self.columns.start);
            std::slice::from_raw_parts_mut(start.as_ptr(), self.columns.len())
        })
    }
}
