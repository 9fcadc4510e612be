//! The matrix product behind `mm` and convolution.

use crate::backends::common::Number;

/// The right factor is copied to the stack a panel at a time: this many rows and columns.
/// Each panel is summed apart, which rounds least when its depth is near the root of the whole depth.
const DEPTH: usize = 64;
const WIDTH: usize = 8;
/// The rows of the left factor that meet a panel together.
const HEIGHT: usize = 4;

/// A matrix inside a slice, which reaches at least to its last element.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    elements: &'a [T],
    /// Rows, then columns.
    sizes: [usize; 2],
    strides: [usize; 2],
}

impl<'a, T: Copy> Matrix<'a, T> {
    pub fn row_major(elements: &'a [T], rows: usize, columns: usize) -> Self {
        Self::with_row_stride(elements, rows, columns, columns)
    }

    pub fn with_row_stride(elements: &'a [T], rows: usize, columns: usize, stride: usize) -> Self {
        assert!(holds(elements.len(), rows, columns, stride));
        Self { elements, sizes: [rows, columns], strides: [stride, 1] }
    }

    pub fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.sizes, self.strides);
        Self { sizes: [columns, rows], strides: [across, down], ..self }
    }

    #[inline]
    fn at(&self, row: usize, column: usize) -> T {
        self.elements[row * self.strides[0] + column * self.strides[1]]
    }
}

/// Whether `len` elements have room for rows that do not overlap.
fn holds(len: usize, rows: usize, columns: usize, stride: usize) -> bool {
    let end = |last: usize| last.saturating_mul(stride).saturating_add(columns);
    columns <= stride && (rows == 0 || columns == 0 || end(rows - 1) <= len)
}

/// Adds the product of `a` and `b` to the matrix in `sums`, whose rows are `stride` apart.
pub fn add_product<T: Number>(a: Matrix<T>, b: Matrix<T>, sums: &mut [T], stride: usize) {
    let ([rows, depth], [b_rows, columns]) = (a.sizes, b.sizes);
    assert!(depth == b_rows && holds(sums.len(), rows, columns, stride));
    if rows == 0 || columns == 0 {
        return;
    }
    let mut panel = [[T::ZERO; WIDTH]; DEPTH];
    for inner in (0..depth).step_by(DEPTH) {
        let panel = &mut panel[..DEPTH.min(depth - inner)];
        for column in (0..columns).step_by(WIDTH) {
            let width = WIDTH.min(columns - column);
            for (step, line) in panel.iter_mut().enumerate() {
                for (across, element) in line[..width].iter_mut().enumerate() {
                    *element = b.at(inner + step, column + across);
                }
            }
            for row in (0..rows).step_by(HEIGHT) {
                for (row, products) in (row..rows).zip(tile(a, row, inner, panel)) {
                    let sums = &mut sums[row * stride + column..][..width];
                    for (sum, product) in sums.iter_mut().zip(products) {
                        *sum = sum.plus(product);
                    }
                }
            }
        }
    }
}

/// Multiplies the part of `a` that starts at `row` and `inner` by a panel. Rows past the end repeat the last.
#[inline(never)] // Alone, it keeps its sums in vector registers.
fn tile<T: Number>(
    a: Matrix<T>,
    row: usize,
    inner: usize,
    panel: &[[T; WIDTH]],
) -> [[T; WIDTH]; HEIGHT] {
    let mut products = [[T::ZERO; WIDTH]; HEIGHT];
    for (step, line) in panel.iter().enumerate() {
        for (down, products) in products.iter_mut().enumerate() {
            let factor = a.at((row + down).min(a.sizes[0] - 1), inner + step);
            for (product, &element) in products.iter_mut().zip(line) {
                *product = product.plus(factor.times(element));
            }
        }
    }
    products
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Transformers have such sums: each small term that is added straight to the large one is lost.
    #[test]
    fn a_large_term_swallows_few_of_the_small_terms_after_it() {
        let (depth, small) = (768, f32::EPSILON / 2.0);
        let (ones, mut terms, mut sum) = (vec![1.0; depth], vec![small; depth], [0.0]);
        terms[0] = 1.0;
        let (a, b) = (Matrix::row_major(&ones, 1, depth), Matrix::row_major(&terms, depth, 1));
        add_product(a, b, &mut sum, 1);
        let kept = (sum[0] - 1.0) / small;
        assert!((0.9 * depth as f32..=depth as f32).contains(&kept), "{kept}");
    }
}
