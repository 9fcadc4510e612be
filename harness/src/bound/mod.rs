//! Sets of acceptable values: the number type that oracles are written in.

mod arith;
mod balls;
mod cell;
mod cells;
mod numerics;
mod sum;
pub mod wgsl;

pub use arith::{Arith, relative};
pub use balls::Balls;
pub use cell::Cell;
pub use cells::{Accepted, Cells};
pub use numerics::{Numerics, Precision};
pub use sum::{Sum, Totals};

use crate::tensor::float::Format;

/// A closed range of the extended reals, and perhaps NaN. Negative zero sorts below zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub lo: f64,
    pub hi: f64,
    pub nan: bool,
}

#[inline]
fn least(a: f64, b: f64) -> f64 {
    // Only zeros are equal and differ. Written so, the comparison needs no branch.
    let lesser = if a < b { a } else { b };
    if a == b { f64::from_bits(a.to_bits() | b.to_bits()) } else { lesser }
}

#[inline]
fn greatest(a: f64, b: f64) -> f64 {
    let greater = if a > b { a } else { b };
    if a == b { f64::from_bits(a.to_bits() & b.to_bits()) } else { greater }
}

impl From<f64> for Bound {
    #[inline]
    fn from(value: f64) -> Self {
        if value.is_nan() { Self::NAN } else { Self::range(value, value) }
    }
}

impl Bound {
    pub const NOTHING: Self = Self::range(f64::INFINITY, f64::NEG_INFINITY);
    pub const NAN: Self = Self { nan: true, ..Self::NOTHING };
    pub const ANY: Self = Self { lo: f64::NEG_INFINITY, hi: f64::INFINITY, nan: true };
    pub const ZERO: Self = Self::range(0.0, 0.0);
    pub const ONE: Self = Self::range(1.0, 1.0);

    pub const fn range(lo: f64, hi: f64) -> Self {
        Self { lo, hi, nan: false }
    }

    /// Whether it holds anything besides NaN.
    #[inline]
    pub fn has_numbers(self) -> bool {
        self.lo <= self.hi
    }

    /// Its only value, which may be NaN.
    #[inline]
    pub fn point(self) -> Option<f64> {
        match self.nan {
            false => (self.lo == self.hi).then_some(self.hi),
            true => (!self.has_numbers()).then_some(f64::NAN),
        }
    }

    #[inline]
    pub fn contains(self, value: f64) -> bool {
        if value.is_nan() { self.nan } else { self.lo <= value && value <= self.hi }
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        !self.nan && self.lo.is_finite() && self.hi.is_finite()
    }

    pub fn has_infinity(self) -> bool {
        self.contains(f64::INFINITY) || self.contains(f64::NEG_INFINITY)
    }

    /// Whether it holds values of both signs, counting the sign of zero.
    #[inline]
    pub fn has_both_signs(self) -> bool {
        self.lo.is_sign_negative() && self.hi.is_sign_positive()
    }

    /// The greatest absolute value; 0 if there is only NaN.
    #[inline]
    pub fn magnitude(self) -> f64 {
        if self.has_numbers() { self.hi.max(-self.lo) } else { 0.0 }
    }

    #[inline]
    pub fn hull(self, other: Self) -> Self {
        Self {
            lo: least(self.lo, other.lo),
            hi: greatest(self.hi, other.hi),
            nan: self.nan || other.nan,
        }
    }

    #[inline]
    pub fn or_nan(self, nan: bool) -> Self {
        Self { nan: self.nan || nan, ..self }
    }

    /// With both zeros, if it has either.
    #[inline]
    pub fn either_zero(self) -> Self {
        Self { lo: if self.lo == 0.0 { -0.0 } else { self.lo }, hi: self.hi + 0.0, nan: self.nan }
    }

    /// The numbers that lie in `lo..=hi`, without NaN.
    pub fn within(self, lo: f64, hi: f64) -> Self {
        let clipped = Self::range(
            if self.lo < lo { lo } else { self.lo },
            if self.hi > hi { hi } else { self.hi },
        );
        if clipped.has_numbers() { clipped } else { Self::NOTHING }
    }

    /// Moves both ends out by an absolute error.
    #[inline]
    pub fn widen(self, error: f64) -> Self {
        match error {
            _ if !self.has_numbers() || error == 0.0 => self,
            _ if !error.is_finite() => Self::ANY,
            _ => Self { lo: self.lo - error, hi: self.hi + error, nan: self.nan },
        }
    }

    /// Applies an exact function that only rises or only falls.
    #[inline]
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        if !self.has_numbers() {
            return self;
        }
        let at_lo = Self::from(function(self.lo));
        if self.lo.to_bits() == self.hi.to_bits() {
            at_lo
        } else {
            at_lo.hull(function(self.hi).into())
        }
        .or_nan(self.nan)
    }

    /// Rounds both ends.
    #[inline(always)]
    pub fn to_nearest(self, format: Format) -> Self {
        if !self.has_numbers() {
            return self;
        }
        Self { lo: format.round(self.lo), hi: format.round(self.hi), nan: self.nan }
    }

    #[inline]
    pub fn neg(self) -> Self {
        Self { lo: -self.hi, hi: -self.lo, nan: self.nan }
    }

    pub fn abs(self) -> Self {
        if self.has_both_signs() {
            Self { lo: 0.0, hi: self.magnitude(), nan: self.nan }
        } else {
            self.map(f64::abs)
        }
    }

    /// The greater of two values; NaN wins, as in PyTorch.
    pub fn max(self, other: Self) -> Self {
        if !self.has_numbers() || !other.has_numbers() {
            return Self::NAN;
        }
        Self { lo: self.lo.max(other.lo), hi: self.hi.max(other.hi), nan: self.nan || other.nan }
    }

    pub fn min(self, other: Self) -> Self {
        self.neg().max(other.neg()).neg()
    }

    /// One function where the value is above zero, and another where it is not.
    pub fn by_sign(
        self,
        positive: impl Fn(Self) -> Self,
        otherwise: impl Fn(Self) -> Self,
    ) -> Self {
        let above =
            if self.hi > 0.0 { positive(self.within(0.0, f64::INFINITY)) } else { Self::NOTHING };
        let below = if self.lo <= 0.0 {
            otherwise(self.within(f64::NEG_INFINITY, 0.0))
        } else {
            Self::NOTHING
        };
        above.hull(below).or_nan(self.nan)
    }
}
