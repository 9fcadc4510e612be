//! The plain tolerances of case folders. Verdicts on generated cases never use them.

use super::Number;
use super::dtype::{Class, DType, part_dtype, row};

/// Whether a tool that compares with the plain tolerances would take `got` for `expected`.
pub fn agrees(got: Number, expected: Number, dtype: DType) -> bool {
    let (Number::Real(value), Number::Real(wanted)) = (got, expected) else {
        return got == expected;
    };
    let Class::Float(_, (relative, absolute)) = row(part_dtype(dtype)).class else {
        return value == wanted || got == expected;
    };
    got == expected
        || (wanted.is_finite() && (value - wanted).abs() <= absolute + relative * wanted.abs())
}
