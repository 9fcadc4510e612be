//! The innermost loop of a matrix product: a tile of sums that stays in registers.

use std::array;

use bytemuck::{Pod, Zeroable, cast_slice};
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
        for (panel, first) in self.panels.chunks(depth).zip((0..columns).step_by(WIDTH)) {
            if columns - first >= WIDTH {
                self.add(&sums::<S, ROWS, WIDTH>(simd, &self.rows, panel), first, WIDTH);
            } else if columns - first > WIDTH / 2 || S::F32_LANES > WIDTH / 2 {
                self.add(&sums::<S, ROWS, WIDTH>(simd, &self.rows, panel), first, columns - first);
            } else {
                let sums = sums::<S, ROWS, { WIDTH / 2 }>(simd, &self.rows, panel);
                self.add(&sums, first, columns - first);
            }
        }
    }
}

impl<const ROWS: usize> Strip<'_, ROWS> {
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

/// The product of the rows and the first `COLUMNS` of the panel.
#[inline(always)]
// Loops over constant ranges are what unrolls into registers.
#[allow(clippy::needless_range_loop, clippy::manual_memcpy)]
fn sums<S: Simd, const ROWS: usize, const COLUMNS: usize>(
    simd: S,
    rows: &[&[f32]; ROWS],
    panel: &[Line],
) -> [Line; ROWS] {
    // With their lengths known to be equal, the loop checks no bounds.
    let mut rows = *rows;
    for row in 0..ROWS {
        rows[row] = &rows[row][..panel.len()];
    }
    let mut sums = [[simd.splat_f32s(0.0); COLUMNS]; ROWS];
    for step in 0..panel.len() {
        let line = cast_slice::<Line, S::f32s>(array::from_ref(&panel[step]));
        for row in 0..ROWS {
            let factor = simd.splat_f32s(rows[row][step]);
            for part in 0..COLUMNS / S::F32_LANES {
                sums[row][part] = simd.mul_add_e_f32s(factor, line[part], sums[row][part]);
            }
        }
    }
    let mut lines = [Line::zeroed(); ROWS];
    for row in 0..ROWS {
        let line = bytemuck::cast_slice_mut::<Line, S::f32s>(array::from_mut(&mut lines[row]));
        for part in 0..COLUMNS / S::F32_LANES {
            line[part] = sums[row][part];
        }
    }
    lines
}
