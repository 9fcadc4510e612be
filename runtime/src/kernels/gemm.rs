//! The matrix product behind `mm` and convolution.

use super::support::Number;

/// Up to this many multiplications, packing the operands costs more than it saves.
const SMALL_PRODUCT: usize = 4096;

/// A matrix inside a slice, which reaches at least to its last element.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    elements: &'a [T],
    /// Rows, then columns.
    sizes: [usize; 2],
    strides: [usize; 2],
}

impl<'a, T> Matrix<'a, T> {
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
}

/// Whether `len` elements have room for rows that do not overlap.
fn holds(len: usize, rows: usize, columns: usize, stride: usize) -> bool {
    let end = |last: usize| last.saturating_mul(stride).saturating_add(columns);
    columns <= stride && (rows == 0 || columns == 0 || end(rows - 1) <= len)
}

/// The signature that `matrixmultiply` gives both of its real products.
type Gemm<T> = unsafe fn(
    usize,
    usize,
    usize,
    T,
    *const T,
    isize,
    isize,
    *const T,
    isize,
    isize,
    T,
    *mut T,
    isize,
    isize,
);

/// A compute type that matrices can hold.
pub trait Factor: Number {
    const GEMM: Option<Gemm<Self>>;
}

impl Factor for i64 {
    const GEMM: Option<Gemm<Self>> = None;
}

impl Factor for f32 {
    const GEMM: Option<Gemm<Self>> = Some(matrixmultiply::sgemm);
}

impl Factor for f64 {
    const GEMM: Option<Gemm<Self>> = Some(matrixmultiply::dgemm);
}

/// Adds the product of `a` and `b` to the matrix in `sums`, whose rows are `stride` apart.
pub fn add_product<T: Factor>(a: Matrix<T>, b: Matrix<T>, sums: &mut [T], stride: usize) {
    let ([rows, depth], [b_rows, columns]) = (a.sizes, b.sizes);
    assert!(depth == b_rows && holds(sums.len(), rows, columns, stride));
    let work = rows.saturating_mul(depth).saturating_mul(columns);
    match T::GEMM {
        _ if work == 0 => {}
        Some(gemm) if work > SMALL_PRODUCT => {
            let [a_down, a_across] = a.strides.map(usize::cast_signed);
            let [b_down, b_across] = b.strides.map(usize::cast_signed);
            let (a, b, sums) = (a.elements.as_ptr(), b.elements.as_ptr(), sums.as_mut_ptr());
            let (one, down) = (T::ONE, stride.cast_signed());
            // SAFETY: `holds` has shown, here and when `a` and `b` were made, that every element of
            // the three matrices is inside its slice and that the rows of `sums` do not overlap.
            // `sums` is borrowed exclusively, so it overlaps neither factor.
            unsafe {
                gemm(
                    rows, depth, columns, one, a, a_down, a_across, b, b_down, b_across, one, sums,
                    down, 1,
                );
            }
        }
        _ => {
            for row in 0..rows {
                let sums = &mut sums[row * stride..][..columns];
                for inner in 0..depth {
                    let factor = a.elements[row * a.strides[0] + inner * a.strides[1]];
                    let line = b.elements[inner * b.strides[0]..].iter().step_by(b.strides[1]);
                    for (sum, &element) in sums.iter_mut().zip(line) {
                        *sum = sum.plus(factor.times(element));
                    }
                }
            }
        }
    }
}
