//! The types that kernels compute in, and the choice of one for a dtype.

use std::ops::{Add, Div, Mul, Neg, RangeInclusive, Rem, Sub};

use bytemuck::{Pod, Zeroable};

use super::error;
use crate::{DType, Element, Error, Scalar, bf16, f16};

/// A compute type: `i64` for bools and integers, `f32` for floats up to that size, `f64`, or
/// [`Complex`]. Integer arithmetic wraps.
pub trait Arithmetic: Element + PartialEq {
    /// What long sums are kept in.
    type Sum: Arithmetic;

    const ZERO: Self;
    const ONE: Self;

    fn from_i64(value: i64) -> Self;
    fn from_u64(value: u64) -> Self;
    fn from_f64(value: f64) -> Self;
    fn cast<U: Arithmetic>(self) -> U;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    fn from_complex(value: Complex) -> Self {
        Self::from_f64(value.re)
    }

    fn from_usize(value: usize) -> Self {
        Self::from_u64(value as u64)
    }

    fn from_scalar(value: Scalar) -> Self {
        match value {
            Scalar::Bool(flag) => Self::from_i64(flag.into()),
            Scalar::Int(number) => Self::from_i64(number),
            Scalar::Double(number) => Self::from_f64(number),
        }
    }
}

/// A compute type that is ordered.
pub trait Number: Arithmetic + PartialOrd {
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

/// `f32` or `f64`.
pub trait Float:
    Number
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + Neg<Output = Self>
{
    const HALF: Self;

    fn abs(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn floor(self) -> Self;
    fn trunc(self) -> Self;
    fn round_ties_even(self) -> Self;
    fn pow(self, exponent: Self) -> Self;
    fn exp(self) -> Self;
    fn exp_m1(self) -> Self;
    fn ln(self) -> Self;
    fn tanh(self) -> Self;
    fn erf(self) -> Self;

    /// The nearest value of `dtype`, for the few steps that PyTorch takes in a 16-bit float.
    fn rounded_to(self, dtype: DType) -> Self {
        match dtype {
            DType::F16 => f16::from_f32(self.cast()).to_f32().cast(),
            DType::BF16 => bf16::from_f32(self.cast()).to_f32().cast(),
            _ => self,
        }
    }
}

/// The larger of two numbers, or NaN if either is.
pub fn maximum<T: Number>(a: T, b: T) -> T {
    if a >= b || a.is_nan() { a } else { b }
}

/// The smaller of two numbers, or NaN if either is.
pub fn minimum<T: Number>(a: T, b: T) -> T {
    if a <= b || a.is_nan() { a } else { b }
}

/// The values of a bool or integer dtype, as far as an `i64` can hold them.
pub fn integer_range(dtype: DType) -> RangeInclusive<i64> {
    let spare_bits = 64_usize.saturating_sub(8 * dtype.size());
    match dtype {
        DType::Bool => 0..=1,
        DType::U8 | DType::U16 | DType::U32 => 0..=(u64::MAX >> spare_bits) as i64,
        DType::U64 => 0..=i64::MAX,
        _ => i64::MIN >> spare_bits..=i64::MAX >> spare_bits,
    }
}

impl Arithmetic for i64 {
    type Sum = Self;

    const ZERO: Self = 0;
    const ONE: Self = 1;

    fn from_i64(value: i64) -> Self {
        value
    }
    fn from_u64(value: u64) -> Self {
        value as Self
    }
    fn from_f64(value: f64) -> Self {
        value as Self
    }
    fn cast<U: Arithmetic>(self) -> U {
        U::from_i64(self)
    }
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
    fn minus(self, other: Self) -> Self {
        self.wrapping_sub(other)
    }
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
}

impl Number for i64 {}

macro_rules! float {
    ($float:ty, $pow:path, $($method:ident => $function:path),*) => {
        impl Arithmetic for $float {
            type Sum = f64;

            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            fn from_i64(value: i64) -> Self { value as Self }
            fn from_u64(value: u64) -> Self { value as Self }
            fn from_f64(value: f64) -> Self { value as Self }
            fn cast<U: Arithmetic>(self) -> U { U::from_f64(self.into()) }
            fn plus(self, other: Self) -> Self { self + other }
            fn minus(self, other: Self) -> Self { self - other }
            fn times(self, other: Self) -> Self { self * other }
        }

        impl Number for $float {}

        impl Float for $float {
            const HALF: Self = 0.5;

            fn abs(self) -> Self { <$float>::abs(self) }
            fn copysign(self, sign: Self) -> Self { <$float>::copysign(self, sign) }
            fn floor(self) -> Self { <$float>::floor(self) }
            fn trunc(self) -> Self { <$float>::trunc(self) }
            fn round_ties_even(self) -> Self { <$float>::round_ties_even(self) }
            fn pow(self, exponent: Self) -> Self { $pow(self, exponent) }
            $(fn $method(self) -> Self { $function(self) })*
        }
    };
}

// `libm` gives the same bits on every platform, which the system's library does not.
float!(
    f32, libm::powf,
    exp => libm::expf, exp_m1 => libm::expm1f, ln => libm::logf,
    tanh => libm::tanhf, erf => libm::erff
);
float!(
    f64, libm::pow,
    exp => libm::exp, exp_m1 => libm::expm1, ln => libm::log,
    tanh => libm::tanh, erf => libm::erf
);

/// The compute type of both complex dtypes.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Complex {
    pub re: f64,
    pub im: f64,
}

impl crate::dtype::Sealed for Complex {}

impl Element for Complex {
    const DTYPE: DType = DType::C128;
}

impl Arithmetic for Complex {
    type Sum = Self;

    const ZERO: Self = Self { re: 0.0, im: 0.0 };
    const ONE: Self = Self { re: 1.0, im: 0.0 };

    fn from_i64(value: i64) -> Self {
        Self::from_f64(value as f64)
    }
    fn from_u64(value: u64) -> Self {
        Self::from_f64(value as f64)
    }
    fn from_f64(value: f64) -> Self {
        Self { re: value, im: 0.0 }
    }
    fn from_complex(value: Complex) -> Self {
        value
    }
    fn cast<U: Arithmetic>(self) -> U {
        U::from_complex(self)
    }
    fn plus(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
    fn minus(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
    fn times(self, other: Self) -> Self {
        Self {
            re: self.re * other.re - self.im * other.im,
            im: self.re * other.im + self.im * other.re,
        }
    }
}

/// Whether `dtype` computes in `i64`, which holds every bool and integer but the largest of `u64`.
#[inline]
pub fn is_integral(dtype: DType) -> bool {
    !dtype.is_float() && !dtype.is_complex() && dtype != DType::U64
}

/// The error for a dtype that PyTorch may accept and these kernels only move and convert.
pub fn unsupported(dtype: DType) -> Error {
    error!(NotSupported, "this kernel does not compute in {dtype}")
}

/// Evaluates `$body`, a `Result`, with `$T` standing for the [`Float`] that `$dtype` computes in.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            DType::F16 | DType::BF16 | DType::F32 => {
                type $T = f32;
                $body
            }
            DType::F64 => {
                type $T = f64;
                $body
            }
            dtype @ (DType::C64 | DType::C128 | DType::U64) => Err(unsupported(dtype)),
            dtype => Err(error!(InvalidArgument, "expected a floating-point dtype, got {dtype}")),
        }
    };
}

/// As [`with_float`], for a [`Number`].
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        if is_integral($dtype) {
            type $T = i64;
            $body
        } else {
            with_float!($dtype, $T => $body)
        }
    };
}

/// As [`with_float`], for any [`Arithmetic`] type.
macro_rules! with_arithmetic {
    ($dtype:expr, $T:ident => $body:expr) => {
        if $dtype.is_complex() {
            type $T = Complex;
            $body
        } else {
            with_number!($dtype, $T => $body)
        }
    };
}

pub(crate) use {with_arithmetic, with_float, with_number};
