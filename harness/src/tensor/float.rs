//! The floating-point formats, with rounding that is independent of the kernels' own.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    /// Bits of the significand, with the hidden one.
    pub precision: i32,
    max_exponent: i32,
}

pub const F16: Format = Format { precision: 11, max_exponent: 15 };
pub const BF16: Format = Format { precision: 8, max_exponent: 127 };
pub const F32: Format = Format { precision: 24, max_exponent: 127 };
pub const F64: Format = Format { precision: 53, max_exponent: 1023 };

/// For exponents of normal doubles.
#[inline]
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    /// The greatest relative error of one rounding to nearest.
    pub const fn roundoff(self) -> f64 {
        power_of_two(-self.precision)
    }

    pub const fn max(self) -> f64 {
        (2.0 - 2.0 * self.roundoff()) * power_of_two(self.max_exponent)
    }

    pub const fn min_normal(self) -> f64 {
        power_of_two(1 - self.max_exponent)
    }

    pub const fn min_subnormal(self) -> f64 {
        self.min_normal() * (2.0 * self.roundoff())
    }

    /// Rounds to the nearest value of the format, ties to even.
    #[inline(always)]
    pub fn round(self, value: f64) -> f64 {
        match self.precision {
            53 => value,
            24 => f64::from(value as f32),
            _ if value.abs() >= 2.0 * power_of_two(self.max_exponent) => {
                f64::INFINITY.copysign(value)
            }
            _ if value.is_nan() => value,
            _ => {
                let exponent = ((value.to_bits() >> 52) as i32 & 0x7ff) - 1023;
                // Adding a number whose last place is the format's makes the hardware do the rounding.
                let shift = power_of_two(exponent.max(1 - self.max_exponent) - self.precision + 53);
                let rounded = (value.abs() + shift) - shift;
                if rounded > self.max() { f64::INFINITY } else { rounded }.copysign(value)
            }
        }
    }
}

/// The value of a half-precision bit pattern.
#[inline]
pub fn from_f16_bits(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3ff);
    let magnitude = match i32::from(bits >> 10 & 0x1f) {
        0 => fraction * F16.min_subnormal(),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        exponent => (1024.0 + fraction) * power_of_two(exponent - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

/// The bit pattern of a value that half precision holds exactly.
#[inline]
pub fn to_f16_bits(value: f64) -> u16 {
    let sign = u16::from(value.is_sign_negative()) << 15;
    match value.abs() {
        magnitude if magnitude.is_nan() => 0x7e00,
        magnitude if magnitude.is_infinite() => sign | 0x7c00,
        magnitude if magnitude < F16.min_normal() => {
            sign | (magnitude / F16.min_subnormal()) as u16
        }
        magnitude => sign | ((magnitude.to_bits() >> 42) - ((1023 - 15) << 10)) as u16,
    }
}

/// The same for `bf16`.
#[inline]
pub fn to_bf16_bits(value: f64) -> u16 {
    ((value as f32).to_bits() >> 16) as u16
}

#[cfg(test)]
mod tests {
    use opgauge_runtime::{bf16, f16};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_half_pattern_has_the_value_that_the_half_crate_gives() {
        for bits in (0..=u16::MAX).filter(|&bits| !f16::from_bits(bits).is_nan()) {
            assert_eq!(from_f16_bits(bits).to_bits(), f16::from_bits(bits).to_f64().to_bits());
            assert_eq!(to_f16_bits(from_f16_bits(bits)), bits);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn rounding_agrees_with_the_half_crate(bits: u32, tie: bool) {
            let value = f32::from_bits(if tie { bits & !0xfff } else { bits });
            prop_assume!(!value.is_nan());
            prop_assert_eq!(F16.round(value.into()).to_bits(), f16::from_f32(value).to_f64().to_bits());
            prop_assert_eq!(BF16.round(value.into()).to_bits(), bf16::from_f32(value).to_f64().to_bits());
        }
    }
}
