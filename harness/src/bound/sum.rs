//! The worst-case bound of a floating-point sum, valid for any order and for fused multiply-adds.

use super::{Arith, Bound, Numerics};
use crate::tensor::float::{self, Format};

/// Adding a zero does not round. This many are counted all the same, for a kernel's steps around the sum.
const COUNTED_ZEROS: u32 = 8;

/// What matrix products tell of many finite terms at once.
pub struct Totals {
    /// No more terms than this, and no more that are other than zero than `nonzero`.
    pub terms: u32,
    pub nonzero: u32,
    /// The exact sum is within `radius` of `middle`, but for the rounding of a sum of doubles.
    pub middle: f64,
    pub radius: f64,
    /// The most that the terms' absolute values come to.
    pub magnitude: f64,
    pub are_whole: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Sum {
    format: Format,
    flushes: bool,
    terms: u32,
    nonzero: u32,
    is_inexact: bool,
    /// Totals of the finite terms' ends.
    lo: f64,
    hi: f64,
    /// The most that the positive terms, and the negative ones, come to.
    positive: f64,
    negative: f64,
    whole_numbers: bool,
    /// The hull of the terms that may not be finite, where there are any.
    unbounded: Bound,
    certainly_nan: bool,
    certainly_infinite: Option<f64>,
}

impl Sum {
    pub(super) fn new(format: Format, numerics: Numerics) -> Self {
        Self {
            format,
            flushes: numerics.flush_to_zero,
            terms: 0,
            nonzero: 0,
            is_inexact: numerics.inexact_sums,
            lo: 0.0,
            hi: 0.0,
            positive: 0.0,
            negative: 0.0,
            whole_numbers: true,
            unbounded: Bound::NOTHING,
            certainly_nan: false,
            certainly_infinite: None,
        }
    }

    /// For algorithms that round even on whole numbers and zeros, such as a running mean.
    pub fn inexact(self) -> Self {
        Self { is_inexact: true, ..self }
    }

    #[inline]
    pub fn add(&mut self, term: Bound) {
        if !term.is_finite() {
            self.unbounded = self.unbounded.hull(term);
            self.certainly_nan |= !term.has_numbers();
            if term.lo == term.hi && term.lo.is_infinite() {
                self.certainly_infinite = Some(term.lo);
            }
        }
        let finite = if term.is_finite() { term } else { term.within(f64::MIN, f64::MAX) };
        if finite.has_numbers() {
            self.add_finite(finite.lo, finite.hi);
        }
    }

    #[inline]
    fn add_finite(&mut self, lo: f64, hi: f64) {
        self.terms += 1;
        self.nonzero += u32::from(lo != 0.0 || hi != 0.0);
        self.lo += lo;
        self.hi += hi;
        self.positive += if hi > 0.0 { hi } else { 0.0 };
        self.negative -= if lo < 0.0 { lo } else { 0.0 };
        self.whole_numbers = self.whole_numbers && lo == hi && lo == (lo as i64) as f64;
    }

    #[inline]
    pub fn add_totals(&mut self, totals: Totals) {
        let Totals { terms, nonzero, middle, radius, magnitude, are_whole } = totals;
        self.terms += terms;
        self.nonzero += nonzero;
        self.lo += middle - radius;
        self.hi += middle + radius;
        self.positive += 0.5 * (magnitude + middle + radius);
        self.negative += 0.5 * (magnitude - middle + radius);
        self.whole_numbers &= are_whole;
    }

    /// The product's own rounding is in the total's bound.
    #[inline]
    pub fn add_product(&mut self, a: Bound, b: Bound) {
        let product = a.lo * b.lo;
        if a.lo == a.hi && b.lo == b.hi && !a.nan && !b.nan && product.is_finite() {
            self.whole_numbers =
                self.whole_numbers && a.lo == (a.lo as i64) as f64 && b.lo == (b.lo as i64) as f64;
            self.add_finite(product, product);
        } else {
            self.add(Arith::DOUBLE.mul(a, b));
        }
    }

    pub fn of(mut self, terms: impl IntoIterator<Item = Bound>) -> Bound {
        terms.into_iter().for_each(|term| self.add(term));
        self.total()
    }

    /// The most that the absolute values of the finite terms come to.
    pub fn magnitude(&self) -> f64 {
        self.positive + self.negative
    }

    #[inline]
    pub fn total(&self) -> Bound {
        if self.certainly_nan {
            return Bound::NAN;
        }
        let error = self.error();
        let may_rise =
            self.unbounded.hi == f64::INFINITY || self.positive + error > self.format.max();
        let may_fall =
            self.unbounded.lo == f64::NEG_INFINITY || self.negative + error > self.format.max();
        let nan = self.unbounded.nan || (may_rise && may_fall);
        if let Some(infinity) = self.certainly_infinite {
            return Bound::from(infinity).or_nan(nan);
        }
        let (lo, hi) = (self.lo - error, self.hi + error);
        let lo = if may_fall || lo.is_nan() { f64::NEG_INFINITY } else { lo };
        let hi = if may_rise || hi.is_nan() { f64::INFINITY } else { hi };
        Bound { lo, hi, nan }
    }

    /// The total of a kernel that rounds its partial sums to `format` this many times.
    pub fn total_in_parts(&self, format: Format, roundings: usize) -> Bound {
        let in_parts =
            Self { format, terms: roundings as u32, nonzero: roundings as u32, ..*self }.total();
        if format == self.format {
            self.total()
        } else {
            in_parts.widen(self.error()).hull(self.total())
        }
    }

    /// `((1 + u)^n - 1) * sum(abs(terms))`, and `n` underflows. Whole numbers that fit the significand add exactly.
    #[inline]
    fn error(&self) -> f64 {
        if self.whole_numbers
            && !self.is_inexact
            && self.magnitude() * self.format.roundoff() <= 1.0
        {
            return 0.0;
        }
        let rounding = if self.is_inexact { self.terms } else { self.nonzero + COUNTED_ZEROS };
        let terms = f64::from(rounding.min(self.terms));
        // The oracle's own sum rounds too.
        let growth = terms * (self.format.roundoff() + 2.0 * float::F64.roundoff());
        let relative = if growth < 0.5 { growth / (1.0 - growth) } else { libm::expm1(growth) };
        let underflow = if self.format == float::F16 && !self.flushes {
            self.format.min_subnormal()
        } else {
            self.format.min_normal()
        };
        relative * self.magnitude() + terms * underflow
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn total(terms: &[f32]) -> Bound {
        Sum::new(float::F32, Numerics::STRICT).of(terms.iter().map(|&term| f64::from(term).into()))
    }

    proptest! {
        #![proptest_config(crate::seeded(5_000))]

        #[test]
        fn the_bound_holds_for_every_order(mut terms in prop::collection::vec(prop_oneof![9 => -9.0f32..9.0, 1 => any::<u32>().prop_map(f32::from_bits)], 0..200)) {
            let bound = total(&terms).map(|end| float::F32.round(end));
            let forward: f32 = terms.iter().sum();
            let in_blocks: f32 = terms.chunks(8).map(|block| block.iter().sum::<f32>()).sum();
            terms.sort_by(f32::total_cmp);
            for got in [forward, in_blocks, terms.iter().sum()] {
                prop_assert!(bound.contains(got.into()), "{got} is outside {bound:?}");
            }
        }
    }

    #[test]
    fn small_whole_numbers_leave_no_room_for_a_dropped_term() {
        assert_eq!(total(&[3.0; 16384]).point(), Some(49152.0));
    }

    #[test]
    fn a_sixteen_bit_accumulator_falls_outside() {
        let narrow = (0..600).fold(0.0, |sum, _| float::F16.round(sum + f64::from(0.1f32)));
        assert!(!total(&[0.1; 600]).contains(narrow));
    }
}
