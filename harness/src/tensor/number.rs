//! One element of a tensor.

use super::dtype::{DType, is_integral, wrap};
use super::float::Format;

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i64),
    Real(f64),
}

impl Number {
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    /// The number as `dtype` would hold it: rounded, or truncated and wrapped.
    #[inline(always)]
    pub fn stored_as(self, dtype: DType) -> Self {
        match self {
            Self::Int(value) if is_integral(dtype) => Self::Int(wrap(value, dtype)),
            Self::Real(value) if is_integral(dtype) => Self::Int(wrap(value as i64, dtype)),
            _ => Self::Real(Format::of(dtype).round(self.to_f64())),
        }
    }

    /// The shortest text that reads back as the same element of `dtype`.
    pub fn text(self, dtype: DType) -> String {
        let value = match self {
            Self::Int(value) => return value.to_string(),
            Self::Real(value) if value.is_nan() => return "nan".into(),
            Self::Real(value) if is_integral(dtype) => return value.to_string(),
            Self::Real(value) => value,
        };
        let format = Format::of(dtype);
        let rounded_to = |digits: usize| format!("{value:.digits$e}").parse().unwrap_or(value);
        let is_whole = value.fract() == 0.0 && value.abs() < 1e7;
        let shortest = (0..17).map(rounded_to).find(|&short| format.round(short) == value);
        let short = shortest.filter(|_| !is_whole).unwrap_or(value);
        if short == 0.0 || (1e-4..1e7).contains(&short.abs()) {
            format!("{short}")
        } else {
            format!("{short:e}")
        }
    }
}

/// Any NaN equals any NaN, and the two zeros differ.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Real(a), Self::Real(b)) => {
                a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
            }
            _ => false,
        }
    }
}
