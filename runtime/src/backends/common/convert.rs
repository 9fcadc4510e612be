//! Conversions between dtypes. Each goes to, from or through a compute type.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Arithmetic, Category, Complex, integer_range, require};
use crate::{Bool, DType, Element, KernelContext, Result, Scalar, bf16, f16};

/// An element as tensors hold it.
trait Stored: Element {
    fn widen<T: Arithmetic>(self) -> T;
    fn narrow<T: Arithmetic>(value: T) -> Self;
}

/// Implements [`Stored`] for some types, from the bodies of `widen` and `narrow`.
macro_rules! stored {
    ($($stored:ty),+: |$element:ident| $widen:expr, |$value:ident| $narrow:expr) => {
        $(impl Stored for $stored {
            fn widen<T: Arithmetic>(self) -> T {
                let $element = self;
                $widen
            }
            fn narrow<T: Arithmetic>($value: T) -> Self {
                $narrow
            }
        })+
    };
}

stored! { Bool:
    |flag| T::from_i64(bool::from(flag).into()),
    |value| (value != T::ZERO).into()
}
stored! { u8, i8, i16, u16, i32, u32:
    |int| T::from_i64(int.into()),
    |value| value.cast::<i64>() as Self
}
stored! { u64:
    |int| T::from_u64(int),
    |value| match value.cast::<f64>() {
        real if T::DTYPE != DType::I64 && real >= 0.0 => real as Self,
        _ => value.cast::<i64>() as Self,
    }
}
// PyTorch too rounds to `f32` on the way to a 16-bit float.
stored! { f16, bf16:
    |half| half.to_f32().cast(),
    |value| Self::from_f32(value.cast())
}
stored! { [f32; 2]:
    |parts| T::from_complex(Complex { re: parts[0].into(), im: parts[1].into() }),
    |value| [value.cast(), value.cast::<Complex>().im as f32]
}
stored! { i64, f32, f64, Complex:
    |number| number.cast(),
    |value| value.cast()
}

macro_rules! with_stored {
    ($dtype:expr, $function:ident::<_, $T:ty> $arguments:tt) => {
        match $dtype {
            DType::Bool => $function::<Bool, $T> $arguments,
            DType::U8 => $function::<u8, $T> $arguments,
            DType::I8 => $function::<i8, $T> $arguments,
            DType::U16 => $function::<u16, $T> $arguments,
            DType::I16 => $function::<i16, $T> $arguments,
            DType::U32 => $function::<u32, $T> $arguments,
            DType::I32 => $function::<i32, $T> $arguments,
            DType::U64 => $function::<u64, $T> $arguments,
            DType::I64 => $function::<i64, $T> $arguments,
            DType::F16 => $function::<f16, $T> $arguments,
            DType::BF16 => $function::<bf16, $T> $arguments,
            DType::F32 => $function::<f32, $T> $arguments,
            DType::F64 => $function::<f64, $T> $arguments,
            DType::C64 => $function::<[f32; 2], $T> $arguments,
            DType::C128 => $function::<Complex, $T> $arguments,
        }
    };
}

fn widen<S: Stored, T: Arithmetic>(source: &[u8], target: &mut [u8]) {
    for (to, from) in cast_slice_mut::<_, T>(target).iter_mut().zip(cast_slice::<_, S>(source)) {
        *to = from.widen();
    }
}

fn narrow<S: Stored, T: Arithmetic>(source: &[u8], target: &mut [u8]) {
    for (to, from) in cast_slice_mut::<_, S>(target).iter_mut().zip(cast_slice::<_, T>(source)) {
        *to = S::narrow(*from);
    }
}

/// Zeroed temporary memory for `len` elements, aligned for any dtype.
pub fn temp_elements<'a>(cx: &KernelContext<'a>, dtype: DType, len: usize) -> Result<&'a mut [u8]> {
    let bytes = len.saturating_mul(dtype.size());
    let words = cx.temp::<u64>(bytes.div_ceil(size_of::<u64>()))?;
    Ok(&mut cast_slice_mut(words)[..bytes])
}

/// The same elements in another dtype. They are borrowed if it is the one they have.
#[inline]
pub fn converted<'a>(
    cx: &KernelContext<'a>,
    source: &'a [u8],
    from: DType,
    to: DType,
) -> Result<&'a [u8]> {
    if from == to { Ok(source) } else { convert(cx, source, from, to) }
}

fn convert<'a>(cx: &KernelContext<'a>, source: &[u8], from: DType, to: DType) -> Result<&'a [u8]> {
    use DType::{BF16, C64, C128, F16, F32, F64, I64};
    let is_compute_type = |dtype| matches!(dtype, I64 | F32 | F64 | C128);
    if !is_compute_type(from) && !is_compute_type(to) {
        let middle = match (Category::of(from), to) {
            (Category::Complex, _) => C128,
            (Category::Float, _) | (_, F16 | BF16 | C64) => F32,
            _ => I64,
        };
        return convert(cx, convert(cx, source, from, middle)?, middle, to);
    }
    let target = temp_elements(cx, to, source.len() / from.size())?;
    match (from, to) {
        (_, I64) => with_stored!(from, widen::<_, i64>(source, target)),
        (_, F32) => with_stored!(from, widen::<_, f32>(source, target)),
        (_, F64) => with_stored!(from, widen::<_, f64>(source, target)),
        (_, C128) => with_stored!(from, widen::<_, Complex>(source, target)),
        (I64, _) => with_stored!(to, narrow::<_, i64>(source, target)),
        (F32, _) => with_stored!(to, narrow::<_, f32>(source, target)),
        (F64, _) => with_stored!(to, narrow::<_, f64>(source, target)),
        _ => with_stored!(to, narrow::<_, Complex>(source, target)),
    }
    Ok(target)
}

/// A scalar as one element of `dtype`. Integers wrap.
pub fn scalar_element<'a>(cx: &KernelContext<'a>, value: Scalar, dtype: DType) -> Result<&'a [u8]> {
    let (from, bits) = match value {
        Scalar::Double(number) => (DType::F64, number.to_bits()),
        _ => (DType::I64, i64::from_scalar(value) as u64),
    };
    let word = cx.temp(1)?;
    word[0] = bits;
    converted(cx, cast_slice(word), from, dtype)
}

/// The value that a scalar has once it is stored in `dtype`.
#[inline]
pub fn scalar_as<T: Arithmetic>(cx: &KernelContext, value: Scalar, dtype: DType) -> Result<T> {
    if dtype == T::DTYPE {
        return Ok(T::from_scalar(value));
    }
    Ok(cast_slice(converted(cx, scalar_element(cx, value, dtype)?, dtype, T::DTYPE)?)[0])
}

/// Refuses a scalar that is too large for `dtype`, as PyTorch does with fill values and bounds.
pub fn check_fits(value: Scalar, dtype: DType) -> Result<()> {
    let real = value.to_f64();
    let below = |limit: f64| real.abs() <= limit || !real.is_finite();
    let fits = match dtype {
        DType::Bool | DType::F64 | DType::C128 => true,
        DType::F16 => below(f16::MAX.into()),
        DType::BF16 => below(bf16::MAX.into()),
        DType::F32 | DType::C64 => below(f32::MAX.into()),
        _ => {
            let (low, high) = integer_range(dtype).into_inner();
            let high = if dtype == DType::U64 { u64::MAX.into() } else { i128::from(high) };
            match value {
                Scalar::Double(_) => {
                    !real.is_nan() && (low.into()..=high).contains(&(real as i128))
                }
                // A negative integer may wrap into an unsigned dtype.
                Scalar::Int(number) if low == 0 => (-high..=high).contains(&number.into()),
                Scalar::Int(number) => (low.into()..=high).contains(&number.into()),
                Scalar::Bool(_) => true,
            }
        }
    };
    require!(fits, "{real} is outside the range of {dtype}");
    Ok(())
}
