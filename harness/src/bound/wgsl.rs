//! The accuracy that the WGSL specification asks of its built-in functions on `f32`.
//!
//! Each rule takes the argument and the usual bound, and gives what else a right device may answer.

use std::f64::consts::LOG10_E;

use super::arith::relative;
use super::{Arith, Bound};
use crate::tensor::float;

const INF: f64 = f64::INFINITY;
/// The most that one unit in the last place is of its number.
const ULP: f64 = f32::EPSILON as f64;

pub type Rule = fn(Arith, Bound, Bound) -> Bound;

impl Arith {
    /// Widens the usual bound of a function of `x` by its rule, if the profile says so.
    #[inline]
    pub fn or_wgsl(
        self,
        x: Bound,
        usual: Bound,
        rule: impl Fn(Self, Bound, Bound) -> Bound,
    ) -> Bound {
        let applies = self.numerics.wgsl_functions && self.working != float::F64;
        if !applies || !usual.has_numbers() {
            return usual;
        }
        // A formula may give NaN on the way to a number, which is still demanded.
        usual.hull(self.rounded(rule(self, x, usual).within(-INF, INF)))
    }
}

/// Also for `exp2`.
pub fn exp(_: Arith, x: Bound, usual: Bound) -> Bound {
    // Beyond 200, the result is zero or infinite whatever the error.
    let at = |end: f64| relative(usual, (3.0 + 2.0 * end.abs().min(200.0)) * ULP);
    Bound::range(at(x.lo).lo, at(x.hi).hi)
}

/// Away from 1 a logarithm may be off by 3 units, which every library function may.
fn near_one(x: Bound, logarithm: fn(f64) -> f64) -> Bound {
    x.within(0.5, 2.0).map(logarithm).widen(libm::exp2(-21.0))
}

pub fn log(_: Arith, x: Bound, _: Bound) -> Bound {
    near_one(x, libm::log)
}

pub fn log2(_: Arith, x: Bound, _: Bound) -> Bound {
    near_one(x, libm::log2)
}

/// As `1 / inverseSqrt(x)`: 2 units for the one step and 2.5 for the other.
pub fn sqrt(_: Arith, _: Bound, usual: Bound) -> Bound {
    relative(usual, 4.5 * ULP)
}

/// WGSL promises this from -pi to pi. A kernel must bring other angles there itself.
pub fn wave(_: Arith, _: Bound, usual: Bound) -> Bound {
    usual.widen(libm::exp2(-11.0))
}

pub fn tan(m: Arith, x: Bound, _: Bound) -> Bound {
    m.div(m.wave(x, libm::sin), m.wave(x, libm::cos))
}

/// Also for `atan2`.
pub fn atan(_: Arith, _: Bound, usual: Bound) -> Bound {
    relative(usual, 4096.0 * ULP)
}

fn complement(m: Arith, x: Bound) -> Bound {
    m.sqrt(m.sub(Bound::ONE, m.square(x)))
}

pub fn acos(m: Arith, x: Bound, usual: Bound) -> Bound {
    usual.widen(6.77e-5).hull(m.atan2(complement(m, x), x))
}

pub fn asin(m: Arith, x: Bound, usual: Bound) -> Bound {
    usual.widen(6.81e-5).hull(m.atan2(x, complement(m, x)))
}

pub fn sinh(m: Arith, x: Bound, _: Bound) -> Bound {
    m.mul(m.sub(m.exp(x), m.exp(x.neg())), 0.5.into())
}

pub fn cosh(m: Arith, x: Bound, _: Bound) -> Bound {
    m.mul(m.add(m.exp(x), m.exp(x.neg())), 0.5.into())
}

pub fn tanh(m: Arith, x: Bound, usual: Bound) -> Bound {
    // Further out the formula overflows, and the result is 1 to every bit.
    let x = x.within(-20.0, 20.0);
    usual.widen(1e-5).hull(m.div(sinh(m, x, usual), cosh(m, x, usual)))
}

pub fn asinh(m: Arith, x: Bound, _: Bound) -> Bound {
    m.log(m.add(x, m.sqrt(m.add(m.square(x), Bound::ONE))))
}

pub fn acosh(m: Arith, x: Bound, _: Bound) -> Bound {
    m.log(m.add(x, m.sqrt(m.sub(m.square(x), Bound::ONE))))
}

pub fn atanh(m: Arith, x: Bound, _: Bound) -> Bound {
    m.mul(m.log(m.div(m.add(Bound::ONE, x), m.sub(Bound::ONE, x))), 0.5.into())
}

/// As `exp2(y * log2(x))`, with the sign that the usual bound has.
pub fn pow(m: Arith, base: Bound, exponent: Bound, usual: Bound) -> Bound {
    let size = base.abs().within(float::F32.min_normal(), f64::MAX);
    let logarithm = m.or_wgsl(size, m.library(size.map(libm::log2)), log2);
    let doublings = m.mul(exponent.within(f64::MIN, f64::MAX), logarithm);
    let power = m.or_wgsl(doublings, m.library(doublings.map(libm::exp2)), exp);
    let only_if = |holds: bool, value: Bound| if holds { value } else { Bound::NOTHING };
    only_if(usual.hi.is_sign_positive(), power)
        .hull(only_if(usual.lo.is_sign_negative(), power.neg()))
}

// WGSL lacks the next three, so they are as good as their plain formulas.

pub fn log10(m: Arith, x: Bound, _: Bound) -> Bound {
    m.mul(m.log(x), m.constant(LOG10_E))
}

/// `expm1` and `log1p` exist to be accurate near zero, so there the formula does not count.
fn away_from_zero(x: Bound, formula: impl Fn(Bound) -> Bound) -> Bound {
    formula(x.within(-INF, -0.125)).hull(formula(x.within(0.125, INF)))
}

pub fn expm1(m: Arith, x: Bound, _: Bound) -> Bound {
    away_from_zero(x, |x| m.sub(m.exp(x), Bound::ONE))
}

pub fn log1p(m: Arith, x: Bound, _: Bound) -> Bound {
    away_from_zero(x, |x| m.log(m.add(Bound::ONE, x)))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::bound::Numerics;
    use crate::tensor::dtype::DType;

    /// The errors are just inside the specification's limit, and well outside it.
    #[rstest]
    #[case::exp(Arith::exp, libm::exp(40.0), 40.0, 82.0 * ULP * libm::exp(40.0))]
    #[case::log_near_one(Arith::log, libm::log(1.0625), 1.0625, 4.7e-7)]
    #[case::sin(|m: Arith, x| m.wave(x, libm::sin), libm::sin(3.0), 3.0, 4.8e-4)]
    #[case::atan2(|m: Arith, x| m.atan2(x, Bound::ONE), libm::atan(2.0), 2.0, 4096.0 * ULP)]
    #[case::pow(|m: Arith, x| m.pow(x, 64.0.into()), 1.0, 1.0, 2.1e-5)]
    fn the_limit_is_accepted_and_twice_the_limit_is_not(
        #[case] function: fn(Arith, Bound) -> Bound,
        #[case] exact: f64,
        #[case] x: f64,
        #[case] limit: f64,
    ) {
        let bound = |numerics| function(Arith::new(DType::F32, numerics), x.into());
        let loose = bound(Numerics::WGSL);
        for error in [limit, -limit] {
            assert!(loose.contains(exact + error), "{loose:?}");
            assert!(!loose.contains(exact + 2.0 * error), "{loose:?}");
            assert!(!bound(Numerics::STRICT).contains(exact + error));
        }
    }

    #[test]
    fn special_values_are_still_demanded() {
        let m = Arith::new(DType::F32, Numerics::WGSL);
        assert_eq!(m.exp(INF.into()).point(), Some(INF));
        assert_eq!(m.log(Bound::ZERO).point(), Some(-INF));
        assert!(!m.sqrt((-1.0).into()).has_numbers());
        assert!(!m.pow(INF.into(), 2.0.into()).nan);
    }
}
