//! What the oracle accepts for one element, and how it changes with the dtype.

use super::Bound;
use crate::tensor::Number;
use crate::tensor::dtype::{DType, int_range, is_integral, wrap};
use crate::tensor::float::{self, Format};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// Integers are exact: a double cannot hold every `i64`.
    Int(i64),
    Real(Bound),
    /// Undefined, or not known from what the oracle was given.
    Any,
}

impl From<Number> for Cell {
    #[inline]
    fn from(number: Number) -> Self {
        match number {
            Number::Int(value) => Self::Int(value),
            Number::Real(value) => Self::Real(value.into()),
        }
    }
}

impl From<Bound> for Cell {
    fn from(bound: Bound) -> Self {
        Self::Real(bound)
    }
}

impl From<Option<i64>> for Cell {
    fn from(value: Option<i64>) -> Self {
        value.map_or(Self::Any, Self::Int)
    }
}

impl From<Option<bool>> for Cell {
    fn from(value: Option<bool>) -> Self {
        value.map(i64::from).into()
    }
}

impl Cell {
    #[inline]
    pub fn int(self) -> Option<i64> {
        if let Self::Int(value) = self { Some(value) } else { None }
    }

    #[inline]
    pub fn real(self) -> Bound {
        match self {
            Self::Real(bound) => bound,
            Self::Int(value) if value.unsigned_abs() <= 1 << 53 => (value as f64).into(),
            Self::Int(value) => Bound::range((value as f64).next_down(), (value as f64).next_up()),
            Self::Any => Bound::ANY,
        }
    }

    /// Its only value.
    pub fn number(self) -> Option<Number> {
        match self {
            Self::Int(value) => Some(Number::Int(value)),
            _ => self.real().point().map(Number::Real),
        }
    }

    /// Its only value, if that is finite.
    #[inline]
    pub fn finite_point(self) -> Option<f64> {
        self.real().point().filter(|value| value.is_finite())
    }

    /// Whether it is other than zero. NaN is.
    pub fn truth(self) -> Option<bool> {
        let value = self.real();
        if value.contains(0.0) { value.point().map(|_| false) } else { Some(true) }
    }

    #[inline]
    pub fn contains(self, number: Number) -> bool {
        match (self, number) {
            (Self::Int(value), _) => number == Number::Int(value),
            _ => self.real().contains(number.to_f64()),
        }
    }

    /// Converts as PyTorch does. A float outside an integer type's range is undefined.
    pub fn cast(self, dtype: DType) -> Self {
        match self {
            _ if dtype == DType::Bool => self.truth().into(),
            Self::Any => Self::Any,
            Self::Int(value) if is_integral(dtype) => Self::Int(wrap(value, dtype)),
            Self::Int(value) if Format::of(dtype) == float::F64 => {
                Self::Real((value as f64).into())
            }
            Self::Int(value) => {
                let direct = Bound::from(f64::from(value as f32));
                Self::Real(if dtype == DType::F32 {
                    direct
                } else {
                    direct.hull((value as f64).into())
                })
                .cast(dtype)
            }
            Self::Real(bound) if is_integral(dtype) => {
                let (min, max) = int_range(dtype);
                let whole = bound.map(f64::trunc).point();
                whole
                    .filter(|&whole| whole >= min as f64 && whole < max as f64 + 1.0)
                    .map(|whole| whole as i64)
                    .into()
            }
            Self::Real(bound) => Self::Real(rounded(bound, Format::of(dtype))),
        }
    }

    /// An oracle's result as a tensor of `dtype` holds it.
    #[inline(always)]
    pub fn stored_as(self, dtype: DType) -> Self {
        match self {
            Self::Int(value) if is_integral(dtype) => Self::Int(wrap(value, dtype)),
            Self::Real(_) if is_integral(dtype) => self,
            Self::Any => self,
            _ => Self::Real(rounded(self.real(), Format::of(dtype))),
        }
    }

    /// Whether it has a zero of this sign, given that it has a zero at all.
    pub fn allows_sign(self, zero: f64) -> bool {
        let Bound { lo, hi, .. } = self.real();
        if zero.is_sign_negative() { lo.is_sign_negative() } else { hi.is_sign_positive() }
    }

    /// Whether so much is accepted that a pass says nothing: a range wider than half its own
    /// magnitude, and than a half.
    #[inline]
    pub fn is_undecided(self, dtype: DType) -> bool {
        match self {
            Self::Int(_) => false,
            Self::Any => true,
            Self::Real(bound) if bound.lo >= bound.hi => false,
            Self::Real(bound) if is_integral(dtype) => {
                bound.hi - bound.lo > (1e-5 * bound.magnitude()).clamp(4.0, 1e5)
            }
            Self::Real(bound) => {
                let max = Format::of(dtype).max();
                let finite = bound.within(-max, max);
                finite.hi - finite.lo > 0.5 * finite.magnitude().max(1.0)
            }
        }
    }

    /// The accepted values, for a message.
    pub fn text(self, dtype: DType) -> String {
        let text = |value| Number::Real(value).text(dtype);
        match (self.number(), self) {
            (Some(number), _) => number.text(dtype),
            (None, Self::Real(Bound { lo, hi, nan })) => {
                let range =
                    if lo == hi { text(hi) } else { format!("{} to {}", text(lo + 0.0), text(hi)) };
                if nan { format!("{range} or nan") } else { range }
            }
            _ => "anything".into(),
        }
    }
}

/// Rounding to sixteen bits may pass through `f32`.
#[inline(always)]
fn rounded(bound: Bound, format: Format) -> Bound {
    let direct = bound.to_nearest(format);
    if format.precision >= float::F32.precision {
        return direct;
    }
    direct.hull(bound.to_nearest(float::F32).to_nearest(format))
}
