//! Arithmetic on two operands that broadcast.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::add.out", |cx| add(cx, Pair::tensors(cx, 3)?)),
    ("aten::add.Scalar_out", |cx| add(cx, Pair::tensor_scalar(cx, 3)?)),
    ("aten::sub.out", |cx| subtract(cx, Pair::tensors(cx, 3)?)),
    ("aten::sub.Scalar_out", |cx| subtract(cx, Pair::tensor_scalar(cx, 3)?)),
    ("aten::rsub.Scalar_out", |cx| subtract(cx, Pair::tensor_scalar(cx, 3)?.swapped())),
    ("aten::mul.out", |cx| multiply(cx, Pair::tensors(cx, 2)?)),
    ("aten::mul.Scalar_out", |cx| multiply(cx, Pair::tensor_scalar(cx, 2)?)),
    ("aten::div.out", |cx| divide(cx, Pair::tensors(cx, 2)?)),
    ("aten::div.Scalar_out", |cx| divide(cx, Pair::tensor_scalar(cx, 2)?)),
    ("aten::div.out_mode", |cx| divide_by_mode(cx, Pair::tensors(cx, 3)?)),
    ("aten::div.Scalar_mode_out", |cx| divide_by_mode(cx, Pair::tensor_scalar(cx, 3)?)),
    ("aten::floor_divide.out", |cx| floor_divide(cx, Pair::tensors(cx, 2)?)),
    ("aten::fmod.Tensor_out", |cx| fmod(cx, Pair::tensors(cx, 2)?)),
    ("aten::fmod.Scalar_out", |cx| fmod(cx, Pair::tensor_scalar(cx, 2)?)),
    ("aten::remainder.Tensor_out", |cx| remainder(cx, Pair::tensors(cx, 2)?)),
    ("aten::remainder.Scalar_out", |cx| remainder(cx, Pair::tensor_scalar(cx, 2)?)),
    ("aten::pow.Tensor_Tensor_out", |cx| power(cx, Pair::tensors(cx, 2)?)),
    ("aten::pow.Scalar_out", |cx| power(cx, Pair::scalar_tensor(cx, 2)?)),
    ("aten::pow.Tensor_Scalar_out", power_of_scalar),
    ("aten::atan2.out", atan2),
    ("aten::maximum.out", |cx| {
        let pair = Pair::tensors(cx, 2)?;
        with_number!(pair.dtype, T => pair.apply(cx, maximum::<T>))
    }),
    ("aten::minimum.out", |cx| {
        let pair = Pair::tensors(cx, 2)?;
        with_number!(pair.dtype, T => pair.apply(cx, minimum::<T>))
    }),
];

fn add<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    with_arithmetic!(pair.dtype, T => {
        let alpha: T = alpha(cx, pair.dtype, 1)?;
        pair.apply(cx, |a: T, b| a.plus(alpha.times(b)))
    })
}

fn subtract<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    with_arithmetic!(pair.dtype, T => {
        let alpha: T = alpha(cx, pair.dtype, -1)?;
        pair.apply(cx, |a: T, b| a.minus(alpha.times(b)))
    })
}

fn multiply<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    with_arithmetic!(pair.dtype, T => pair.scaling().apply(cx, T::times))
}

fn divide<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    let pair = pair.in_floats().scaling();
    if pair.dtype.is_complex() {
        return pair.apply(cx, complex_quotient);
    }
    with_float!(pair.dtype, T => pair.apply(cx, |a: T, b| a / b))
}

/// Divides through by the larger part of `b` first, so that its squared length cannot overflow.
fn complex_quotient(a: Complex, b: Complex) -> Complex {
    if b == Complex::ZERO {
        return Complex { re: a.re / 0.0, im: a.im / 0.0 };
    }
    let turn = |z: Complex| Complex { re: z.im, im: -z.re };
    let (a, b) = if b.re.abs() >= b.im.abs() { (a, b) } else { (turn(a), turn(b)) };
    let ratio = b.im / b.re;
    let length = b.re + b.im * ratio;
    Complex { re: (a.re + a.im * ratio) / length, im: (a.im - a.re * ratio) / length }
}

fn divide_by_mode<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    match cx.optional(2, KernelContext::string)? {
        None => divide(cx, pair),
        Some("floor") => floor_divide(cx, pair),
        Some("trunc") if is_integral(pair.dtype) => divide_integers(cx, pair, i64::wrapping_div),
        Some("trunc") => with_float!(pair.dtype, T => {
            let pair = pair.scaling();
            let quotient_dtype = if pair.right_unrounded { T::DTYPE } else { pair.dtype };
            pair.apply(cx, |a: T, b| Float::trunc((a / b).rounded_to(quotient_dtype)))
        }),
        Some(other) => Err(error!(
            InvalidArgument,
            "the rounding mode is {other:?}, not \"floor\" or \"trunc\""
        )),
    }
}

fn divide_integers<'a>(
    cx: &KernelContext<'a>,
    pair: Pair<'a>,
    op: fn(i64, i64) -> i64,
) -> Result<()> {
    let (dividends, divisors, out) = pair.load(cx, pair.dtype)?;
    require!(!divisors.contains(&0), "integer division by zero");
    out.write(cx, dividends.iter().zip(divisors).map(|(&a, &b)| op(a, b)))
}

fn floor_divide<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    if is_integral(pair.dtype) {
        return divide_integers(cx, pair, integer_floor_quotient);
    }
    with_float!(pair.dtype, T => pair.scaling().apply(cx, float_floor_quotient::<T>))
}

fn fmod<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    if is_integral(pair.dtype) {
        return divide_integers(cx, pair, i64::wrapping_rem);
    }
    with_float!(pair.dtype, T => pair.apply(cx, |a: T, b| a % b))
}

fn remainder<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    if is_integral(pair.dtype) {
        return divide_integers(cx, pair, |a, b| with_sign_of_divisor(a.wrapping_rem(b), b));
    }
    with_float!(pair.dtype, T => pair.apply(cx, |a: T, b| with_sign_of_divisor(a % b, b)))
}

/// Whether the division that left `rest` rounded up, as truncating a negative quotient does.
fn rounded_up<T: Number>(rest: T, divisor: T) -> bool {
    rest != T::ZERO && (rest < T::ZERO) != (divisor < T::ZERO)
}

/// Turns the remainder of a truncating division into that of a flooring one.
pub fn with_sign_of_divisor<T: Number>(rest: T, divisor: T) -> T {
    if rounded_up(rest, divisor) { rest.plus(divisor) } else { rest }
}

/// `b` must not be zero.
pub fn integer_floor_quotient(a: i64, b: i64) -> i64 {
    a.wrapping_div(b) - i64::from(rounded_up(a.wrapping_rem(b), b))
}

/// Works from the exact remainder, because `a / b` may round up to a whole number.
pub fn float_floor_quotient<T: Float>(a: T, b: T) -> T {
    if b == T::ZERO {
        return a / b;
    }
    let rest = a % b;
    let nearly_whole = (a - rest) / b - if rounded_up(rest, b) { T::ONE } else { T::ZERO };
    if nearly_whole == T::ZERO {
        return T::ZERO.copysign(a / b);
    }
    let below = nearly_whole.floor();
    if nearly_whole - below > T::HALF { below + T::ONE } else { below }
}

fn power<'a>(cx: &KernelContext<'a>, pair: Pair<'a>) -> Result<()> {
    if is_integral(pair.dtype) {
        return pair.apply(cx, integer_power);
    }
    with_float!(pair.dtype, T => pair.apply(cx, <T as Float>::pow))
}

fn integer_power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base != 1 && base != -1 {
        return 0;
    }
    let (mut result, mut bits) = (1, exponent.unsigned_abs());
    while bits != 0 {
        if bits & 1 == 1 {
            result = base.times(result);
        }
        base = base.times(base);
        bits >>= 1;
    }
    result
}

fn power_of_scalar(cx: &KernelContext) -> Result<()> {
    let pair = Pair::tensor_scalar(cx, 2)?;
    let exponent = cx.scalar(1)?;
    check_exponent(exponent, pair.dtype)?;
    if is_integral(pair.dtype) {
        return power(cx, pair);
    }
    // Except in `f16`, PyTorch takes roots for halves, which differ from powers at -0 and -inf.
    let roots = pair.dtype != DType::F16;
    with_float!(pair.dtype, T => match exponent.to_f64() {
        2.0 => pair.apply(cx, |x: T, _| x * x),
        3.0 => pair.apply(cx, |x: T, _| x * x * x),
        0.5 if roots => pair.apply(cx, |x: T, _| x.sqrt()),
        -0.5 if roots => pair.apply(cx, |x: T, _| x.sqrt().recip()),
        _ => power(cx, pair),
    })
}

fn atan2(cx: &KernelContext) -> Result<()> {
    let pair = Pair::tensors(cx, 2)?.in_floats();
    match pair.dtype {
        DType::F64 => pair.apply(cx, libm::atan2),
        dtype if dtype.is_float() => pair.apply(cx, libm::atan2f),
        dtype => Err(unsupported(dtype)),
    }
}
