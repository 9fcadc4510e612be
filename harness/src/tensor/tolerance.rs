//! The plain tolerances of case folders. Verdicts on generated cases never use them.

use super::Number;
use super::dtype::{DType, part_dtype};

/// Relative and absolute.
fn plain(dtype: DType) -> (f64, f64) {
    match part_dtype(dtype) {
        DType::F64 => (1e-7, 1e-9),
        DType::F32 => (1e-4, 1e-4),
        DType::F16 => (4e-3, 4e-3),
        DType::BF16 => (3e-2, 3e-2),
        _ => (0.0, 0.0),
    }
}

/// Whether a tool that compares with the plain tolerances would take `got` for `expected`.
pub fn agrees(got: Number, expected: Number, dtype: DType) -> bool {
    let (Number::Real(value), Number::Real(wanted)) = (got, expected) else {
        return got == expected;
    };
    let (relative, absolute) = plain(dtype);
    got == expected
        || (wanted.is_finite() && (value - wanted).abs() <= absolute + relative * wanted.abs())
}
