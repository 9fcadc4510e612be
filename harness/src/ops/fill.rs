//! The values that tensors are filled with.

use crate::support::rng::Rng;
use crate::tensor::dtype::{DType, int_range, is_integral, parts};
use crate::tensor::float::{Format, power_of_two};
use crate::tensor::{Array, Number, element_count};

/// A kind of data. Each is there for the kind of bug that it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Distinct whole numbers: a misplaced element.
    Distinct,
    /// Small whole numbers other than zero, whose sums are exact: a dropped or doubled term.
    Exact,
    /// A few values with zero and the halves among them: ties and rounding.
    Ties,
    Normal,
    /// Inside (-1, 1), where every inverse function is defined.
    Unit,
    Positive,
    /// One value throughout: a narrow accumulator.
    Constant,
    /// Noise around a large mean: cancellation.
    Offset,
    /// Every magnitude that the dtype has: intermediates that overflow.
    Wide,
    /// NaN, infinities, zeros and the ends of the range, among ordinary values.
    Special,
    /// One of those among ordinary values, so that a bug with another cannot hide a bug with it.
    Lone(Edge),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    NaN,
    Infinity,
    Zero,
    One,
    Greatest,
    LeastNormal,
    LeastSubnormal,
}

pub const EDGES: [Edge; 6] = [
    Edge::NaN,
    Edge::Infinity,
    Edge::Zero,
    Edge::Greatest,
    Edge::LeastNormal,
    Edge::LeastSubnormal,
];

impl Edge {
    fn value(self, format: Format) -> f64 {
        match self {
            Self::NaN => f64::NAN,
            Self::Infinity => f64::INFINITY,
            Self::Zero => 0.0,
            Self::One => 1.0,
            Self::Greatest => format.max(),
            Self::LeastNormal => format.min_normal(),
            Self::LeastSubnormal => format.min_subnormal(),
        }
    }
}

pub const CLASSES: [(usize, Class); 10] = [
    (22, Class::Distinct),
    (12, Class::Exact),
    (10, Class::Ties),
    (16, Class::Normal),
    (6, Class::Unit),
    (6, Class::Positive),
    (5, Class::Constant),
    (4, Class::Offset),
    (6, Class::Wide),
    (13, Class::Special),
];

/// How to fill one tensor. It is kept, so that a later execution can get fresh values of the same kind.
#[derive(Clone, Debug)]
pub enum Fill {
    Class(Class),
    /// With each zero replaced, for integer divisors.
    Nonzero(Class),
    /// In rising order, without NaN.
    Sorted(Class),
    Ints(i64, i64),
    Reals(f64, f64),
    Given(Vec<Number>),
}

impl Fill {
    pub fn array(&self, rng: &mut Rng, dtype: DType, shape: &[usize]) -> Array {
        let count = element_count(shape) * parts(dtype);
        let mut data = match *self {
            Self::Class(class) | Self::Nonzero(class) | Self::Sorted(class) => {
                class.numbers(rng, dtype, count)
            }
            Self::Ints(lo, hi) => (0..count).map(|_| Number::Int(rng.int(lo..=hi))).collect(),
            Self::Reals(lo, hi) => {
                (0..count).map(|_| Number::Real(lo + (hi - lo) * rng.unit())).collect()
            }
            Self::Given(ref numbers) => numbers.clone(),
        };
        data.iter_mut().for_each(|number| *number = number.stored_as(dtype));
        let mut replace = |unwanted: fn(f64) -> bool| {
            let found = data.iter_mut().filter(|number| unwanted(number.to_f64()));
            found.for_each(|number| *number = Number::Int(1).stored_as(dtype));
        };
        match self {
            Self::Nonzero(_) => replace(|value| value == 0.0),
            Self::Sorted(_) => {
                replace(f64::is_nan);
                data.sort_by(|a, b| match (a, b) {
                    (Number::Int(a), Number::Int(b)) => a.cmp(b),
                    _ => a.to_f64().total_cmp(&b.to_f64()),
                });
            }
            _ => {}
        }
        Array { dtype, shape: shape.into(), data }
    }
}

impl Class {
    fn numbers(self, rng: &mut Rng, dtype: DType, count: usize) -> Vec<Number> {
        if dtype == DType::Bool {
            let chance = if self == Self::Constant {
                rng.pick(&[0, 100])
            } else {
                rng.pick(&[50, 50, 50, 10, 90])
            };
            return (0..count).map(|_| Number::Int(rng.percent(chance).into())).collect();
        }
        if self == Self::Distinct {
            let first =
                if dtype == DType::U8 || rng.flag() { rng.int(1..=4) } else { -(count as i64) / 2 };
            let mut numbers: Vec<_> = (first..).take(count).map(Number::Int).collect();
            rng.shuffle(&mut numbers);
            return numbers;
        }
        // Shared by the whole tensor: the constant, the offset, or how dense special values are.
        let level = rng.unit();
        if is_integral(dtype) {
            (0..count).map(|_| Number::Int(self.int(rng, dtype, level))).collect()
        } else {
            (0..count).map(|_| Number::Real(self.real(rng, Format::of(dtype), level))).collect()
        }
    }

    fn int(self, rng: &mut Rng, dtype: DType, level: f64) -> i64 {
        let (min, max) = int_range(dtype);
        match self {
            Self::Exact => rng.int(1..=3) * if min < 0 && rng.flag() { -1 } else { 1 },
            Self::Ties | Self::Unit => rng.int(min.max(-2)..=2),
            Self::Positive => rng.int(1..=9),
            Self::Constant => 1 + (level * 100.0) as i64,
            Self::Offset => max / 2 + rng.int(-3..=3),
            Self::Wide => rng.int(min..=max) >> rng.below(dtype.size() * 8),
            Self::Special if level > 0.6 => rng.pick(&[min, min, -1, -1, max]),
            Self::Special | Self::Lone(_) if rng.unit() < 0.3 + level => {
                rng.pick(&[min, min, min + 1, max, max, max - 1, -1, -1, 0, 1])
            }
            _ => rng.int(min.max(-20)..=20),
        }
    }

    fn real(self, rng: &mut Rng, format: Format, level: f64) -> f64 {
        let sign = |rng: &mut Rng| if rng.flag() { -1.0 } else { 1.0 };
        match self {
            Self::Exact => rng.int(1..=3) as f64 * sign(rng),
            Self::Ties => rng.int(-5..=5) as f64 / 2.0,
            Self::Unit => rng.unit() * 2.0 - 1.0,
            Self::Positive => 0.1 + 4.0 * rng.unit(),
            Self::Constant => 0.1 + 2.0 * level,
            Self::Offset => 20.0 + 200.0 * level + rng.normal(),
            Self::Wide => {
                // Half of the tensors stay in the middle of the range, where functions saturate.
                let (least, most) = (libm::ilogb(format.min_normal()), libm::ilogb(format.max()));
                let exponent = if level < 0.5 {
                    rng.int(-12..=9)
                } else {
                    rng.int(least.into()..=most.into())
                };
                ((1.0 + rng.unit()) * power_of_two(exponent as i32)).min(format.max()) * sign(rng)
            }
            Self::Special if rng.unit() < 0.05 + 0.5 * level => {
                use Edge::*;
                let edges = [
                    (2, NaN),
                    (2, Infinity),
                    (2, Zero),
                    (1, One),
                    (1, Greatest),
                    (1, LeastNormal),
                    (1, LeastSubnormal),
                ];
                rng.weighted(&edges).value(format) * sign(rng)
            }
            Self::Lone(edge) if rng.flag() => edge.value(format) * sign(rng),
            _ => 2.0 * rng.normal(),
        }
    }
}
