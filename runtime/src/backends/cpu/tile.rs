//! The innermost loop of a matrix product: a tile of sums that stays in registers.

use std::array;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};

/// The columns of a panel. With six rows, the sums fill 12 of AVX2's 16 registers, or 24 of NEON's 32.
pub const WIDTH: usize = 16;

/// One row of a panel: [`WIDTH`] columns of the right factor.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [f32; WIDTH]);

/// Adds `scale` times the product of some rows and some panels to as many rows of results.
pub struct Strip<'a, const ROWS: usize> {
    /// Each is as long as a panel.
    pub rows: [&'a [f32]; ROWS],
    pub panels: &'a [Line],
    pub scale: f32,
    pub results: [&'a mut [f32]; ROWS],
}

impl<const ROWS: usize> WithSimd for Strip<'_, ROWS> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (depth, columns) = (self.rows[0].len(), self.results[0].len());
        // Where one register holds a line, a single panel has too few sums to keep the units busy.
        if S::F32_LANES == WIDTH {
            let mut first = 0;
            while first < columns {
                first += match (columns - first).div_ceil(WIDTH) {
                    1 => self.add_together::<S, 1>(simd, first),
                    2 | 4 => self.add_together::<S, 2>(simd, first),
                    _ => self.add_together::<S, 3>(simd, first),
                };
            }
            return;
        }
        for (panel, first) in self.panels.chunks(depth).zip((0..columns).step_by(WIDTH)) {
            if columns - first >= WIDTH {
                let [sums] = &sums::<S, ROWS, 1, WIDTH>(simd, &self.rows, panel);
                self.add(sums, first, WIDTH);
            } else if columns - first > WIDTH / 2 {
                let [sums] = &sums::<S, ROWS, 1, WIDTH>(simd, &self.rows, panel);
                self.add(sums, first, columns - first);
            } else {
                let [sums] = &sums::<S, ROWS, 1, { WIDTH / 2 }>(simd, &self.rows, panel);
                self.add(sums, first, columns - first);
            }
        }
    }
}

impl<const ROWS: usize> Strip<'_, ROWS> {
    /// Takes some panels from the column `first` on, and gives their width.
    #[inline(always)]
    fn add_together<S: Simd, const PANELS: usize>(&mut self, simd: S, first: usize) -> usize {
        let (depth, columns) = (self.rows[0].len(), self.results[0].len());
        let panels = &self.panels[first / WIDTH * depth..][..PANELS * depth];
        let sums = sums::<S, ROWS, PANELS, WIDTH>(simd, &self.rows, panels);
        for (sums, first) in sums.iter().zip((first..).step_by(WIDTH)) {
            // A constant count is worth a copy of the code.
            match columns - first {
                WIDTH.. => self.add(sums, first, WIDTH),
                count => self.add(sums, first, count),
            }
        }
        PANELS * WIDTH
    }

    #[inline(always)]
    fn add(&mut self, sums: &[Line; ROWS], first: usize, count: usize) {
        let scale = self.scale;
        for (results, sums) in self.results.iter_mut().zip(sums) {
            let results = &mut results[first..][..count];
            // Through a copy, because the compiler cannot tell that nothing overlaps.
            let mut line = [0.0; WIDTH];
            line[..count].copy_from_slice(results);
            for (result, sum) in line.iter_mut().zip(&sums.0) {
                *result += scale * sum;
            }
            results.copy_from_slice(&line[..count]);
        }
    }
}

/// The product of the rows and the first `COLUMNS` of each panel.
#[inline(always)]
// Loops over constant ranges are what unrolls into registers.
#[allow(clippy::needless_range_loop, clippy::manual_memcpy)]
fn sums<S: Simd, const ROWS: usize, const PANELS: usize, const COLUMNS: usize>(
    simd: S,
    rows: &[&[f32]; ROWS],
    lines: &[Line],
) -> [[Line; ROWS]; PANELS] {
    // With their lengths known to be equal, the loop checks no bounds.
    let (depth, mut rows, mut panels) = (lines.len() / PANELS, *rows, [lines; PANELS]);
    for row in 0..ROWS {
        rows[row] = &rows[row][..depth];
    }
    for panel in 0..PANELS {
        panels[panel] = &lines[panel * depth..][..depth];
    }
    let mut sums = [[[simd.splat_f32s(0.0); COLUMNS]; ROWS]; PANELS];
    for step in 0..depth {
        for row in 0..ROWS {
            let factor = simd.splat_f32s(rows[row][step]);
            for panel in 0..PANELS {
                let line = cast_slice::<Line, S::f32s>(array::from_ref(&panels[panel][step]));
                for part in 0..COLUMNS / S::F32_LANES {
                    let sum = &mut sums[panel][row][part];
                    *sum = simd.mul_add_e_f32s(factor, line[part], *sum);
                }
            }
        }
    }
    let mut tile = [[Line::zeroed(); ROWS]; PANELS];
    for panel in 0..PANELS {
        for row in 0..ROWS {
            let line = cast_slice_mut::<Line, S::f32s>(array::from_mut(&mut tile[panel][row]));
            for part in 0..COLUMNS / S::F32_LANES {
                line[part] = sums[panel][row][part];
            }
        }
    }
    tile
}
