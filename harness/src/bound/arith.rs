//! Floating-point steps that widen a bound by the error that a right kernel may make.

use std::f64::consts::{LOG2_E, PI};
use std::hint::select_unpredictable;

use super::{Bound, Numerics, Sum, wgsl};
use crate::tensor::dtype::DType;
use crate::tensor::float::{self, Format};

/// The arithmetic of one dtype.
///
/// A kernel computes in the `working` format (`f32`, or `f64` for `f64`) or better. Between steps it
/// may keep that precision or round to the tensor's own `storage` format, but it may not overflow
/// where the working format would not.
#[derive(Clone, Copy, Debug)]
pub struct Arith {
    pub storage: Format,
    pub working: Format,
    pub numerics: Numerics,
}

impl Arith {
    /// That of `f64`, on which no profile's liberty with `+ - * /` bears.
    pub const DOUBLE: Self =
        Self { storage: float::F64, working: float::F64, numerics: Numerics::STRICT };

    pub fn new(dtype: DType, numerics: Numerics) -> Self {
        let storage = numerics.narrowed(Format::of(dtype));
        Self {
            storage,
            working: if storage.precision > float::F32.precision { storage } else { float::F32 },
            numerics,
        }
    }

    /// The same arithmetic with no rounding to the storage format: that of an accumulator.
    pub fn wide(self) -> Self {
        if self.numerics.narrow_sums { self } else { Self { storage: self.working, ..self } }
    }

    /// A sum, in any order, in the working format.
    pub fn sum(self) -> Sum {
        Sum::new(self.wide().storage, self.numerics)
    }

    /// A sum that PyTorch itself keeps in the tensor's own format.
    pub fn stored_sum(self) -> Sum {
        Sum::new(self.storage, self.numerics)
    }

    /// Every value that rounding a member of `exact` can give.
    #[inline]
    pub fn rounded(self, exact: Bound) -> Bound {
        if !exact.has_numbers() || self.working == float::F64 {
            return exact;
        }
        let (lo, hi) = (self.round_down(exact.lo), -self.round_down(-exact.hi));
        let rounded = Bound { lo, hi, nan: exact.nan };
        if self.numerics.loosens() { self.numerics.loosen(rounded, self.storage) } else { rounded }
    }

    /// Allows a quotient or a root the further error that the profile declares.
    fn divided(self, value: Bound) -> Bound {
        match self.numerics.division_ulps {
            ulps if ulps > 0.0 && self.working != float::F64 => {
                self.rounded(relative(value, ulps * 2.0 * self.working.roundoff()))
            }
            _ => value,
        }
    }

    #[inline(always)]
    fn round_down(self, value: f64) -> f64 {
        let nearest = value as f32;
        // Too large for `f32`, but a wider kernel still has it.
        if nearest == f32::INFINITY {
            return value;
        }
        // Whether it rounded up is a toss of a coin, and so no matter for a branch.
        let (bits, is_above) = (nearest.to_bits().cast_signed(), f64::from(nearest) > value);
        let below = f32::from_bits((bits - i32::from(is_above) * (bits >> 31 | 1)).cast_unsigned());
        let below = f64::from(below);
        if self.storage == self.working {
            return below;
        }
        let stored = self.storage.round(below);
        let lesser = if stored < below { stored } else { below };
        if stored.is_finite() { lesser } else { below }
    }

    /// A constant or a scalar argument, which a kernel rounds to the format that it computes in.
    pub fn constant(self, value: f64) -> Bound {
        self.rounded(value.into())
    }

    /// `round_down` of a step's result, if that is an exact zero or normal in the storage format.
    #[inline(always)]
    fn ordinary_floor(self, (value, exact): (f64, bool)) -> Option<f64> {
        let spare_bits = |format: Format| (1u64 << (float::F64.precision - format.precision)) - 1;
        let (bits, step, spare) = (value.to_bits(), u64::from(!exact), spare_bits(self.working));
        // The sign is a toss of a coin, and so no matter for a branch.
        let outward = (bits.cast_signed() >> 63).cast_unsigned() & (2 * step + spare);
        let mut floor = f64::from_bits(bits.wrapping_sub(step).wrapping_add(outward) & !spare);
        if self.storage != self.working {
            let (bits, spare) = (floor.to_bits(), spare_bits(self.storage));
            let is_odd = u64::from(bits & (spare + 1) != 0);
            let stored = f64::from_bits(bits.wrapping_add(spare / 2 + is_odd) & !spare);
            floor = if stored < floor { stored } else { floor };
        }
        let is_normal =
            (value.abs() > self.storage.min_normal()) & (value.abs() < self.storage.max());
        (is_normal | (exact & (value == 0.0))).then_some(floor)
    }

    /// A function of two values that is monotonic in each. It gives its `f64` result and whether that is exact.
    /// `rises` says whether it rises with each, if that is the same throughout.
    #[inline(always)]
    fn corners(
        self,
        [a, b]: [Bound; 2],
        rises: Option<[bool; 2]>,
        function: impl Fn(f64, f64) -> (f64, bool),
    ) -> Bound {
        if let Some([with_a, with_b]) = rises
            && a.has_numbers() & b.has_numbers() & !self.numerics.loosens()
        {
            let ends =
                |it: Bound, rises| select_unpredictable(rises, (it.lo, it.hi), (it.hi, it.lo));
            let (x, y) = (ends(a, with_a), ends(b, with_b));
            let (least, (greatest, exact)) = (function(x.0, y.0), function(x.1, y.1));
            if let (Some(lo), Some(negated)) =
                (self.ordinary_floor(least), self.ordinary_floor((-greatest, exact)))
            {
                return Bound { lo, hi: -negated, nan: a.nan | b.nan };
            }
        }
        // As bare numbers, since whole bounds would be copied through memory on the quick path too.
        let ([lo, hi], nan) = self.any_corners([a.lo, a.hi, b.lo, b.hi], a.nan | b.nan, function);
        Bound { lo, hi, nan }
    }

    #[cold]
    #[inline(never)]
    fn any_corners(
        self,
        ends: [f64; 4],
        nan: bool,
        function: impl Fn(f64, f64) -> (f64, bool),
    ) -> ([f64; 2], bool) {
        let [a, b] = [0, 2].map(|at| Bound::range(ends[at], ends[at + 1]));
        if !a.has_numbers() || !b.has_numbers() {
            return ([Bound::NAN.lo, Bound::NAN.hi], true);
        }
        let at = |x: f64, y: f64| match function(x, y) {
            (value, exact) if exact || !x.is_finite() || !y.is_finite() || value.is_nan() => {
                value.into()
            }
            // An underflow keeps its sign.
            (value, _) if value.is_sign_positive() => {
                Bound::range(value.next_down().max(0.0), value.next_up())
            }
            (value, _) => Bound::range(value.next_down(), -(-value).next_down().max(0.0)),
        };
        let mut result: Bound = at(a.lo, b.lo);
        if a.lo.to_bits() != a.hi.to_bits() || b.lo.to_bits() != b.hi.to_bits() {
            result = result.hull(at(a.lo, b.hi)).hull(at(a.hi, b.lo)).hull(at(a.hi, b.hi));
        }
        let Bound { lo, hi, nan } = self.rounded(result.or_nan(nan));
        ([lo, hi], nan)
    }

    #[inline(always)]
    pub fn add(self, a: Bound, b: Bound) -> Bound {
        self.corners([a, b], Some([true; 2]), exact_sum)
    }

    #[inline(always)]
    pub fn sub(self, a: Bound, b: Bound) -> Bound {
        self.add(a, b.neg())
    }

    #[inline(always)]
    pub fn mul(self, a: Bound, b: Bound) -> Bound {
        let product = self.corners([a, b], signs(a, b).map(|[a, b]| [b, a]), exact_product);
        let meets = |zero: Bound, infinite: Bound| zero.contains(0.0) && infinite.has_infinity();
        if !meets(a, b) && !meets(b, a) {
            return product;
        }
        let has_finite = |value: Bound| value.within(f64::MIN, f64::MAX).has_numbers();
        if has_finite(a) && has_finite(b) { product.hull(Bound::ZERO) } else { product }
            .or_nan(true)
    }

    pub fn square(self, value: Bound) -> Bound {
        self.mul(value.abs(), value.abs())
    }

    pub fn div(self, a: Bound, b: Bound) -> Bound {
        let undefined =
            (a.contains(0.0) && b.contains(0.0)) || (a.has_infinity() && b.has_infinity());
        if b.has_both_signs() && a.has_numbers() {
            return Bound { nan: undefined || a.nan || b.nan, ..Bound::ANY };
        }
        let quotient = self.corners([a, b], signs(a, b).map(|[a, b]| [b, !a]), exact_quotient);
        if undefined && (a.lo != a.hi || b.lo != b.hi) {
            Bound::ANY
        } else {
            self.divided(quotient)
        }
    }

    /// A quotient, by a division or by a multiplication with the reciprocal.
    pub fn ratio(self, a: Bound, b: Bound) -> Bound {
        self.div(a, b).hull(self.mul(a, self.div(Bound::ONE, b)))
    }

    pub fn sqrt(self, value: Bound) -> Bound {
        let root =
            value.within(-0.0, f64::INFINITY).map(f64::sqrt).or_nan(value.nan || value.lo < 0.0);
        let exact = root.point().is_some_and(|root| is_exact_product(root, root, value.hi));
        let root =
            self.rounded(if exact { root } else { relative(root, 2.0 * float::F64.roundoff()) });
        self.or_wgsl(value, root, wgsl::sqrt).hull(self.divided(root))
    }

    /// Allows a subnormal value to become zero.
    pub fn or_flushed(self, value: Bound) -> Bound {
        let greatest = self.working.min_normal() - self.working.min_subnormal();
        let is_subnormal = value.within(-greatest, greatest).magnitude() > 0.0;
        if is_subnormal { value.hull(Bound::ZERO) } else { value }
    }

    /// Allows a library function its error. It may also flush a subnormal result to zero.
    pub fn library(self, exact: Bound) -> Bound {
        // One more unit for the oracle's own library.
        let loose =
            relative(exact, (self.numerics.function_ulps + 1.0) * 2.0 * self.working.roundoff());
        let tiny = self.working.min_normal();
        if !loose.has_numbers() {
            return loose;
        }
        let lo = if exact.lo.abs() < tiny {
            if exact.lo.is_sign_positive() { 0.0 } else { -tiny }
        } else {
            loose.lo
        };
        let hi = if exact.hi.abs() < tiny {
            if exact.hi.is_sign_negative() { -0.0 } else { tiny }
        } else {
            loose.hi
        };
        self.activation(Bound { lo, hi, nan: exact.nan })
    }

    /// Allows a function's or an activation's result the absolute error that the profile declares.
    pub fn activation(self, value: Bound) -> Bound {
        self.rounded(value.widen(self.numerics.function_absolute_error))
    }

    /// A library function that only rises or only falls, and is NaN outside `lo..=hi`.
    pub fn monotonic(self, value: Bound, (lo, hi): (f64, f64), function: fn(f64) -> f64) -> Bound {
        self.library(
            value.within(lo, hi).map(function).or_nan(value.nan || value.lo < lo || value.hi > hi),
        )
    }

    pub fn exp(self, value: Bound) -> Bound {
        self.or_wgsl(value, self.library(value.map(libm::exp)), wgsl::exp)
    }

    /// An exponential inside a larger formula, which a kernel may take as `exp2(x * log2(e))`.
    pub fn inner_exp(self, value: Bound) -> Bound {
        let wide = Self { storage: self.working, ..self };
        let doublings =
            wide.mul(value, wide.rounded(relative(LOG2_E.into(), float::F64.roundoff())));
        self.exp(value).hull(self.library(doublings.map(libm::exp2)))
    }

    pub fn log(self, value: Bound) -> Bound {
        self.or_wgsl(value, self.monotonic(value, (0.0, f64::INFINITY), libm::log), wgsl::log)
    }

    pub fn rsqrt(self, value: Bound) -> Bound {
        let of_positive =
            self.monotonic(value.within(0.0, f64::INFINITY).abs(), (0.0, f64::INFINITY), |x| {
                1.0 / x.sqrt()
            });
        let in_two_steps = self.div(Bound::ONE, self.sqrt(value));
        if value.hi.is_sign_negative() { in_two_steps } else { of_positive.hull(in_two_steps) }
    }

    /// Fast versions compute `1 - p(x) * exp(-x * x)`, so their error is in units of 1 even near zero.
    pub fn erf(self, value: Bound) -> Bound {
        self.activation(
            value
                .map(libm::erf)
                .widen((self.numerics.function_ulps + 1.0) * 2.0 * self.working.roundoff()),
        )
    }

    /// A value that PyTorch itself stores between two steps, even if it overflows there.
    #[inline(always)]
    pub fn stored(self, value: Bound) -> Bound {
        value.hull(value.to_nearest(self.storage))
    }

    pub fn sigmoid(self, value: Bound) -> Bound {
        let result = self.div(Bound::ONE, self.add(Bound::ONE, self.inner_exp(value.neg())));
        // A kernel may also divide the exponential by one plus itself.
        result.hull(self.library(value.map(|x| 1.0 / (1.0 + libm::exp(-x)))))
    }

    /// Sine or cosine. Neither moves faster than its argument.
    pub fn wave(self, value: Bound, function: fn(f64) -> f64) -> Bound {
        let usual = match value.point() {
            Some(_) => self.library(value.map(function)),
            None if !value.is_finite() => Bound::range(-1.0, 1.0).or_nan(true),
            None => self.library(value.map(function).widen(value.hi - value.lo).within(-1.0, 1.0)),
        };
        self.or_wgsl(value, usual, wgsl::wave)
    }

    pub fn tan(self, value: Bound) -> Bound {
        let between_poles = value.hi - value.lo < 1.0 && libm::tan(value.lo) <= libm::tan(value.hi);
        if value.point().is_some() || between_poles {
            self.or_wgsl(value, self.library(value.map(libm::tan)), wgsl::tan)
        } else {
            Bound::ANY
        }
    }

    pub fn pow(self, base: Bound, exponent: Bound) -> Bound {
        let usual = self.library_pow(base, exponent);
        self.or_wgsl(base, usual, |m, base, usual| wgsl::pow(m, base, exponent, usual))
    }

    fn library_pow(self, base: Bound, exponent: Bound) -> Bound {
        let ends = |value: Bound| match value.has_numbers() {
            true => [value.lo, value.hi, if value.nan { f64::NAN } else { value.lo }],
            false => [f64::NAN; 3],
        };
        // A negative base has a power only at whole exponents, which the ends of a range would miss.
        if base.lo.is_sign_negative()
            && exponent.lo < exponent.hi
            && exponent.lo.ceil() <= exponent.hi
        {
            return Bound::ANY;
        }
        if let Some((x, y)) = base.point().zip(exponent.point()).filter(|_| !base.has_both_signs())
        {
            return self.library(libm::pow(x, y).into());
        }
        // Between the ends, the power turns at zero, and may be NaN at any finite negative base.
        let zeros = [-0.0, 0.0].into_iter().filter(|_| base.has_both_signs());
        let negative = Some(base.within(f64::MIN, -float::F64.min_subnormal()))
            .filter(|part| part.has_numbers());
        let inner = zeros.chain(negative.map(|part| part.hi));
        let powers = ends(base)
            .into_iter()
            .chain(inner)
            .flat_map(|x| ends(exponent).map(|y| Bound::from(libm::pow(x, y))));
        // These give 1 even beside NaN.
        let may_be_one = base.contains(1.0)
            || base.contains(-1.0) && exponent.has_infinity()
            || exponent.contains(0.0);
        self.library(powers.fold(if may_be_one { Bound::ONE } else { Bound::NOTHING }, Bound::hull))
    }

    pub fn atan2(self, y: Bound, x: Bound) -> Bound {
        if y.has_both_signs() && x.lo.is_sign_negative() {
            return self.library(Bound::range(-PI, PI).or_nan(y.nan || x.nan));
        }
        let exact = Self::DOUBLE.corners([y, x], None, |y, x| (libm::atan2(y, x), true));
        self.or_wgsl(y, self.library(exact), wgsl::atan)
    }
}

/// Moves each end out by a share of itself. Infinities stay.
pub fn relative(value: Bound, share: f64) -> Bound {
    let lower = |end: f64| end * if end > 0.0 { 1.0 - share } else { 1.0 + share };
    Bound { lo: lower(value.lo), hi: -lower(-value.hi), nan: value.nan }
}

/// Whether each is positive, unless one has both signs.
#[inline(always)]
fn signs(a: Bound, b: Bound) -> Option<[bool; 2]> {
    let [a, b] = [(a.lo, a.hi), (b.lo, b.hi)];
    let differ = (a.0.to_bits() ^ a.1.to_bits()) | (b.0.to_bits() ^ b.1.to_bits());
    (differ >> 63 == 0).then_some([a.0.is_sign_positive(), b.0.is_sign_positive()])
}

#[inline(always)]
fn exact_sum(x: f64, y: f64) -> (f64, bool) {
    (x + y, ((x + y) - x == y) & ((x + y) - y == x))
}

#[inline(always)]
fn exact_product(x: f64, y: f64) -> (f64, bool) {
    (x * y, is_exact_product(x, y, x * y))
}

#[inline(always)]
fn exact_quotient(x: f64, y: f64) -> (f64, bool) {
    (x / y, y == 0.0 || is_exact_product(x / y, y, x))
}

#[inline(always)]
fn is_exact_product(x: f64, y: f64, product: f64) -> bool {
    // Two significands of 26 bits multiply exactly, which spares most cases the fused multiply-add.
    let short = (x.to_bits() | y.to_bits()).trailing_zeros() >= 27;
    match product.abs() {
        0.0 => x == 0.0 || y == 0.0,
        1e-290..=f64::MAX if short => x * y == product,
        1e-290..=f64::MAX => x.mul_add(y, -product) == 0.0,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SINGLE: Arith = Arith { storage: float::F32, working: float::F32, ..Arith::DOUBLE };

    /// The oracle knows one NaN, and `powf` treats a signalling one otherwise.
    fn quiet(value: f32) -> f32 {
        if value.is_nan() { f32::NAN } else { value }
    }

    fn any_f32() -> impl Strategy<Value = f32> {
        let special = [
            0.0,
            -0.0,
            1.0,
            -1.0,
            2.0,
            f32::INFINITY,
            f32::NEG_INFINITY,
            f32::NAN,
            f32::MAX,
            f32::MIN_POSITIVE,
        ];
        prop_oneof![
            any::<u32>().prop_map(f32::from_bits).prop_map(quiet),
            -4.0f32..4.0,
            prop::sample::select(special.to_vec())
        ]
    }

    /// A value, and a bound that holds it among others.
    fn member() -> impl Strategy<Value = (f32, Bound)> {
        (any_f32(), prop::collection::vec(any_f32(), 0..3)).prop_map(|(value, others)| {
            let bound = |value: f32| Bound::from(f64::from(value));
            (value, others.into_iter().map(bound).fold(bound(value), Bound::hull))
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(100_000))]

        #[test]
        fn bounds_hold_what_the_hardware_computes((x, a) in member(), (y, b) in member()) {
            let results = [
                ("add", SINGLE.add(a, b), x + y),
                ("mul", SINGLE.mul(a, b), x * y),
                ("div", SINGLE.div(a, b), x / y),
                ("sqrt", SINGLE.sqrt(a), x.sqrt()),
                ("exp", SINGLE.exp(a), x.exp()),
                ("log", SINGLE.log(a), x.ln()),
                ("sin", SINGLE.wave(a, libm::sin), x.sin()),
                ("tan", SINGLE.tan(a), x.tan()),
                ("pow", SINGLE.pow(a, b), x.powf(y)),
                ("atan2", SINGLE.atan2(a, b), x.atan2(y)),
            ];
            for (name, bound, got) in results {
                let stored = bound.map(|end| float::F32.round(end));
                prop_assert!(stored.contains(got.into()), "{name}({x}, {y}) = {got}, outside {bound:?}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(100_000))]

        #[test]
        fn two_corners_give_what_all_four_do((_, a) in member(), (_, b) in member(), dtype in 0..4usize) {
            let m = Arith::new(crate::tensor::dtype::FLOATS.iter().nth(dtype).unwrap(), Numerics::STRICT);
            let steps = [
                (Some([true; 2]), exact_sum as fn(f64, f64) -> (f64, bool)),
                (signs(a, b).map(|[a, b]| [b, a]), exact_product),
                (signs(a, b).map(|[a, b]| [b, !a]), exact_quotient),
            ];
            for (rises, step) in steps {
                let (quick, slow) = (m.corners([a, b], rises, step), m.corners([a, b], None, step));
                // Where another corner rounds to the same double, all four allow it a step that it cannot take.
                let values = [(a.lo, b.lo), (a.lo, b.hi), (a.hi, b.lo), (a.hi, b.hi)].map(|(x, y)| step(x, y));
                let has_twin = values.iter().any(|&(value, exact)| values.contains(&(value, !exact)));
                let has_nan = values.iter().any(|(value, _)| value.is_nan());
                let [quick, slow] = [quick, slow].map(|it| format!("{:?}", it.or_nan(has_nan)));
                prop_assert!(quick == slow || has_twin, "{a:?} and {b:?}: {quick}, not {slow}");
            }
        }
    }

    #[test]
    fn exact_steps_stay_points_and_others_span_one_unit() {
        assert_eq!(SINGLE.add(2.0.into(), 3.0.into()).point(), Some(5.0));
        assert_eq!(Arith::DOUBLE.div(6.0.into(), 3.0.into()).point(), Some(2.0));
        let third = SINGLE.div(Bound::ONE, 3.0.into());
        assert_eq!(f64::from((third.lo as f32).next_up()), third.hi);
    }
}
