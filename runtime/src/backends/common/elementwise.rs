//! Checks on the arguments of elementwise operators.

use super::*;

/// The factor of the second operand in a sum (`sign` 1) or a difference (`sign` -1).
#[inline]
pub fn alpha<T: Arithmetic>(cx: &KernelContext, dtype: DType, sign: i64) -> Result<T> {
    match cx.scalar(2)? {
        Scalar::Int(1) if dtype != DType::Bool => Ok(T::ONE),
        alpha => check_alpha(alpha, dtype, sign).and_then(|()| scalar_as(cx, alpha, dtype)),
    }
}

pub fn check_alpha(alpha: Scalar, dtype: DType, sign: i64) -> Result<()> {
    require!(sign == 1 || dtype != DType::Bool, "bools cannot be subtracted");
    match alpha {
        // PyTorch subtracts by adding, so it is the signed factor that must fit.
        Scalar::Int(number) => return check_fits(Scalar::Int(number.wrapping_mul(sign)), dtype),
        Scalar::Bool(_) => {
            require!(dtype == DType::Bool, "alpha is a bool, and the result is {dtype}");
        }
        Scalar::Double(_) => {
            require!(!is_integral(dtype), "alpha is a float, and the result is {dtype}");
        }
    }
    check_fits(alpha, dtype)
}

/// For a number as the exponent of a tensor.
pub fn check_exponent(exponent: Scalar, dtype: DType) -> Result<()> {
    if !is_integral(dtype) {
        return Ok(());
    }
    require!(exponent.to_f64() >= 0.0, "integers cannot be raised to a negative scalar");
    check_fits(exponent, dtype)
}

/// The dtype in which a tensor meets its bounds.
pub fn clamped_dtype(input: TensorView, [low, high]: [Option<Operand>; 2]) -> Result<DType> {
    require!(low.or(high).is_some(), "neither a minimum nor a maximum is given");
    let input = Operand::Tensor(input);
    Ok(result_dtype(&[input, low.unwrap_or(input), high.unwrap_or(input)]))
}

pub fn clamped_sizes(input: TensorView, bounds: [Option<Operand>; 2]) -> Result<Dims> {
    let own = input.sizes().iter().copied().collect();
    bounds.iter().flatten().try_fold(own, |sizes: Dims, bound| broadcast(&sizes, bound.sizes()))
}

/// Whether a call of `gelu` asks for the approximation by `tanh`.
pub fn is_approximate(cx: &KernelContext) -> Result<bool> {
    let form = cx.string(1)?;
    require!(matches!(form, "none" | "tanh"), "approximate is {form:?}, not \"none\" or \"tanh\"");
    Ok(form == "tanh")
}

/// Both bounds as values of `dtype`. One that is absent becomes the end of the range.
pub fn checked_bounds(dtype: DType, [low, high]: [Option<Scalar>; 2]) -> Result<[Scalar; 2]> {
    for bound in low.into_iter().chain(high) {
        check_fits(bound, if is_integral(dtype) { DType::I64 } else { dtype })?;
    }
    if !is_integral(dtype) {
        let [least, most] = [f64::NEG_INFINITY, f64::INFINITY].map(Scalar::Double);
        return Ok([low.unwrap_or(least), high.unwrap_or(most)]);
    }
    // A bound beyond the dtype's range is harmless on its own side, and an error on the other.
    let (least, most) = integer_range(dtype).into_inner();
    let (low, high) = (low.map_or(least, i64::from_scalar), high.map_or(most, i64::from_scalar));
    require!(low <= most && high >= least, "no {dtype} is within the bounds {low} and {high}");
    Ok([low.max(least), high.min(most)].map(Scalar::Int))
}

/// Bytes are PyTorch's older form of a mask.
pub fn is_mask(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::U8)
}

pub fn check_mask(dtype: DType) -> Result<()> {
    require!(is_mask(dtype), "a mask must hold bools, not {dtype}");
    Ok(())
}
