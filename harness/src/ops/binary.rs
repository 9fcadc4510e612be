//! Functions of two or three broadcast elements: arithmetic, comparison, logic and clamping.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::call::{Answer, Call, Checked, Rejection, broadcasts_to, defined, fits, valid};
use super::draw::{ANY_RANK, Draw, Operand};
use super::elementwise::to_float;
use super::fill::Fill;
use super::{Entry, args, complex, op};
use crate::bound::{Accepted, Arith, Bound, Cell, Cells};
use crate::case::Arg;
use crate::tensor::Elements;
use crate::tensor::Number;
use crate::tensor::dtype::{
    ARITHMETIC, BITS, COMPLEX, DType, INTS, NUMBERS, REAL, int_range, is_integral,
};

pub const OPERATORS: &[Entry] = &[
    op("add.out", ARITHMETIC, |g| with_alpha(g, pair), |c| add_tensors(c, 1)),
    op("add.Scalar_out", REAL, |g| with_alpha(g, with_scalar), |c| add(c, [0, 1], 1)),
    op("sub.out", NUMBERS.union(COMPLEX), |g| with_alpha(g, pair), |c| add_tensors(c, -1)),
    op("sub.Scalar_out", NUMBERS, |g| with_alpha(g, with_scalar), |c| add(c, [0, 1], -1)),
    op("rsub.Scalar_out", NUMBERS, |g| with_alpha(g, with_scalar), |c| add(c, [1, 0], -1)),
    op("mul.out", ARITHMETIC, pair, |c| if complex::applies(c) { complex::mul(c) } else { mul(c) }),
    op("mul.Scalar_out", REAL, with_scalar, mul),
    op("div.out", ARITHMETIC, pair, |c| {
        if complex::applies(c) { complex::div(c) } else { div(c, None) }
    }),
    op("div.Scalar_out", REAL, with_scalar, |c| div(c, None)),
    op("div.out_mode", REAL, |g| with_mode(g, with_divisor), |c| div(c, c.optional(2, Call::text))),
    op(
        "div.Scalar_mode_out",
        REAL,
        |g| with_mode(g, with_scalar),
        |c| div(c, c.optional(2, Call::text)),
    ),
    op("floor_divide.out", REAL, with_divisor, |c| div(c, Some("floor"))),
    op("fmod.Tensor_out", REAL, with_divisor, |c| modulo(c, false)),
    op("fmod.Scalar_out", REAL, with_scalar, |c| modulo(c, false)),
    op("remainder.Tensor_out", REAL, with_divisor, |c| modulo(c, true)),
    op("remainder.Scalar_out", REAL, with_scalar, |c| modulo(c, true)),
    op("pow.Tensor_Tensor_out", REAL, pair, pow),
    op("pow.Tensor_Scalar_out", REAL, with_scalar, pow),
    op("pow.Scalar_out", REAL, |g| with_scalar(g).into_iter().rev().collect(), pow),
    op("atan2.out", REAL, pair, atan2),
    op("maximum.out", REAL, pair, |c| pairwise(c, common(c), common(c), greater)),
    op("minimum.out", REAL, pair, |c| pairwise(c, common(c), common(c), lesser)),
    op("eq.Tensor_out", REAL, pair, |c| compare(c, |order| order == Some(Ordering::Equal))),
    op("eq.Scalar_out", REAL, with_scalar, |c| compare(c, |order| order == Some(Ordering::Equal))),
    op("ne.Tensor_out", REAL, pair, |c| compare(c, |order| order != Some(Ordering::Equal))),
    op("ne.Scalar_out", REAL, with_scalar, |c| compare(c, |order| order != Some(Ordering::Equal))),
    op("lt.Tensor_out", REAL, pair, |c| compare(c, |order| order.is_some_and(Ordering::is_lt))),
    op("lt.Scalar_out", REAL, with_scalar, |c| {
        compare(c, |order| order.is_some_and(Ordering::is_lt))
    }),
    op("le.Tensor_out", REAL, pair, |c| compare(c, |order| order.is_some_and(Ordering::is_le))),
    op("le.Scalar_out", REAL, with_scalar, |c| {
        compare(c, |order| order.is_some_and(Ordering::is_le))
    }),
    op("gt.Tensor_out", REAL, pair, |c| compare(c, |order| order.is_some_and(Ordering::is_gt))),
    op("gt.Scalar_out", REAL, with_scalar, |c| {
        compare(c, |order| order.is_some_and(Ordering::is_gt))
    }),
    op("ge.Tensor_out", REAL, pair, |c| compare(c, |order| order.is_some_and(Ordering::is_ge))),
    op("ge.Scalar_out", REAL, with_scalar, |c| {
        compare(c, |order| order.is_some_and(Ordering::is_ge))
    }),
    op("logical_and.out", REAL, pair, |c| logical(c, |a, b| a & b)),
    op("logical_or.out", REAL, pair, |c| logical(c, |a, b| a | b)),
    op("logical_xor.out", REAL, pair, |c| logical(c, |a, b| a ^ b)),
    op("bitwise_and.Tensor_out", BITS, pair, |c| bitwise(c, |a, b| a & b)),
    op("bitwise_and.Scalar_out", BITS, with_scalar, |c| bitwise(c, |a, b| a & b)),
    op("bitwise_or.Tensor_out", BITS, pair, |c| bitwise(c, |a, b| a | b)),
    op("bitwise_or.Scalar_out", BITS, with_scalar, |c| bitwise(c, |a, b| a | b)),
    op("bitwise_xor.Tensor_out", BITS, pair, |c| bitwise(c, |a, b| a ^ b)),
    op("bitwise_xor.Scalar_out", BITS, with_scalar, |c| bitwise(c, |a, b| a ^ b)),
    op("bitwise_left_shift.Tensor_out", BITS, with_shifts, |c| shift(c, |a, b| a << b)),
    op("bitwise_left_shift.Tensor_Scalar_out", BITS, with_shift, |c| shift(c, |a, b| a << b)),
    op("bitwise_right_shift.Tensor_out", BITS, with_shifts, |c| shift(c, |a, b| a >> b)),
    op("bitwise_right_shift.Tensor_Scalar_out", BITS, with_shift, |c| shift(c, |a, b| a >> b)),
    op(
        "clamp.out",
        REAL,
        |g| with_limits(g, Draw::scalar_for),
        |c| clamp_scalars(c, c.common_dtype(&[0, 1, 2])),
    ),
    op("clamp.Tensor_out", REAL, |g| with_limits(g, |g, x| g.partner(x).into()), clamp_tensors),
    op("hardtanh.out", NUMBERS, draw_hardtanh, |c| clamp_scalars(c, c.tensor(0).dtype)),
    op("where.self_out", REAL, draw_where, choose),
    op("masked_fill.Scalar_out", REAL, draw_masked_fill, masked_fill),
];

pub const TRAPS: &str = "it is killed by SIGFPE when the least integer is divided by -1";

fn pair(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let other = if g.percent(3) { x.clone() } else { g.partner(&x) };
    if g.percent(25) { args![other, x] } else { args![x, other] }
}

fn with_scalar(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    args![&x, g.scalar_for(&x)]
}

fn with_alpha(g: &mut Draw, operands: fn(&mut Draw) -> Vec<Arg>) -> Vec<Arg> {
    [operands(g), args![g.coefficient(g.dtype)]].concat()
}

fn with_mode(g: &mut Draw, operands: fn(&mut Draw) -> Vec<Arg>) -> Vec<Arg> {
    [operands(g), args![g.maybe(85, |g| g.pick(&["floor", "trunc"]))]].concat()
}

fn with_divisor(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let (dtype, shape, class) = (g.partner_dtype(x.dtype), g.partner_shape(&x.shape), g.class());
    args![
        &x,
        g.filled(
            dtype,
            &shape,
            if is_integral(dtype) { Fill::Nonzero(class) } else { Fill::Class(class) }
        )
    ]
}

fn bits(dtype: DType) -> i64 {
    dtype.size() as i64 * 8
}

fn with_shifts(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let (dtype, shape, beyond) =
        (g.partner_dtype(x.dtype), g.partner_shape(&x.shape), i64::from(g.style.odd));
    args![&x, g.filled(dtype, &shape, Fill::Ints(-beyond, bits(x.dtype) - 1 + beyond))]
}

fn with_shift(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let beyond = i64::from(g.style.odd && g.percent(25));
    args![&x, g.int(-beyond..=bits(x.dtype) - 1 + beyond)]
}

fn with_limits<'a>(g: &mut Draw<'a>, limit: fn(&mut Draw<'a>, &Operand) -> Arg) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    args![&x, g.maybe(75, |g| limit(g, &x)), g.maybe(75, |g| limit(g, &x))]
}

fn draw_hardtanh(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    if g.percent(25) { args![x, -1, 1] } else { args![&x, g.scalar_for(&x), g.scalar_for(&x)] }
}

fn draw_where(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let shape = g.partner_shape(&x.shape);
    args![g.tensor(DType::Bool, &shape), &x, g.partner(&x)]
}

fn draw_masked_fill(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let shape = g.narrower(&x.shape);
    args![&x, g.tensor(DType::Bool, &shape), g.scalar(x.dtype)]
}

fn common(c: &Call) -> DType {
    c.common_dtype(&[0, 1])
}

/// Converts both operands to `dtype` and combines them without further rounding.
fn pairwise(c: &Call, dtype: DType, result: DType, combine: impl Fn(Cell, Cell) -> Cell) -> Answer {
    c.zip([&c.cast(0, dtype), &c.cast(1, dtype)], result, |[a, b]| combine(a, b))
}

fn arithmetic(
    c: &Call,
    [a, b]: [&Accepted; 2],
    dtype: DType,
    int: impl Fn(i64, i64) -> i64,
    real: impl Fn(Arith, Bound, Bound) -> Bound,
) -> Answer {
    if is_integral(dtype) {
        return c.zip([a, b], dtype, |[a, b]| a.int().zip(b.int()).map(|(a, b)| int(a, b)).into());
    }
    let arith = c.arith(dtype);
    c.zip(
        [a, b],
        dtype,
        #[inline(always)]
        |[a, b]| real(arith, a.real(), b.real()).into(),
    )
}

fn add_tensors(c: &Call, sign: i64) -> Answer {
    if complex::applies(c) { complex::add(c, sign as f64) } else { add(c, [0, 1], sign) }
}

/// `first + sign * alpha * second`
fn add(c: &Call, [first, second]: [usize; 2], sign: i64) -> Answer {
    let dtype = common(c);
    let has_bool = [0, 1].into_iter().any(|arg| c.operand(arg).dtype == DType::Bool);
    defined(sign == 1 || !has_bool, "PyTorch does not subtract bools")?;
    let suits = match c.args[2] {
        Arg::Bool(_) => dtype == DType::Bool,
        Arg::Number(Number::Real(_)) => dtype.is_float(),
        _ => true,
    };
    valid(suits, "alpha is of a kind that the result cannot hold")?;
    let alpha = match c.number(2) {
        Number::Int(alpha) => alpha.checked_mul(sign).map(Number::Int),
        Number::Real(alpha) => Some(Number::Real(alpha * sign as f64)),
    };
    let alpha = alpha
        .filter(|&alpha| fits(alpha, dtype))
        .ok_or(Rejection::Undefined("alpha does not fit the dtype"))?;
    let whole = Cell::from(alpha).cast(dtype).int().unwrap_or_default();
    // A zero that was negated may have either sign.
    let scale = c.arith(dtype).rounded(Cell::from(alpha).real()).either_zero();
    let operands = [&*c.promoted(first, dtype), &*c.promoted(second, dtype)];
    let int = |a: i64, b: i64| a.wrapping_add(b.wrapping_mul(whole));
    // Given values of the dtype go through those steps unchanged.
    let is_given = matches!(operands[1].data, Cells::Exact(_));
    match scale.point() {
        Some(1.0) if is_given => arithmetic(
            c,
            operands,
            dtype,
            int,
            #[inline(always)]
            |m, a, b| m.add(a, b),
        ),
        Some(-1.0) if is_given => arithmetic(
            c,
            operands,
            dtype,
            int,
            #[inline(always)]
            |m, a, b| m.sub(a, b),
        ),
        _ => arithmetic(
            c,
            operands,
            dtype,
            int,
            #[inline(always)]
            |m, a, b| m.add(a, m.stored(m.mul(b, scale))),
        ),
    }
}

/// A scalar factor or divisor is not squeezed into a 16-bit type's range first.
fn factor<'a>(c: &Call<'a>, dtype: DType) -> Cow<'a, Accepted> {
    if matches!(c.args[1], Arg::Tensor(_)) || is_integral(dtype) {
        return c.promoted(1, dtype);
    }
    Cow::Owned(c.operand(1).map(dtype, |cell| c.arith(dtype).rounded(cell.real()).into()))
}

fn mul(c: &Call) -> Answer {
    let dtype = common(c);
    arithmetic(
        c,
        [&c.promoted(0, dtype), &factor(c, dtype)],
        dtype,
        i64::wrapping_mul,
        #[inline(always)]
        |m, a, b| m.mul(a, b),
    )
}

fn check_divisor(divisor: &Accepted) -> Checked<()> {
    defined(divisor.dtype != DType::Bool, "PyTorch does not divide bools")?;
    let safe = |cell: Cell| cell.int().is_some_and(|value| value != 0);
    defined(
        divisor.dtype.is_float() || divisor.data.iter().all(safe),
        "an integer is divided by zero",
    )
}

fn div(c: &Call, mode: Option<&str>) -> Answer {
    let dtype = if mode.is_some() { common(c) } else { to_float(common(c)) };
    let (a, b) = (c.promoted(0, dtype), factor(c, dtype));
    check_divisor(&b)?;
    match mode {
        None if b.len() == 1 => arithmetic(c, [&a, &b], dtype, i64::wrapping_div, Arith::ratio),
        None => arithmetic(c, [&a, &b], dtype, i64::wrapping_div, Arith::div),
        Some("trunc") => {
            let int = |a: i64, b: i64| {
                c.dispute(dtype.size() >= 4 && a == int_range(dtype).0 && b == -1, TRAPS);
                a.wrapping_div(b)
            };
            arithmetic(c, [&a, &b], dtype, int, |m, a, b| m.stored(m.div(a, b)).map(f64::trunc))
        }
        Some("floor") => arithmetic(c, [&a, &b], dtype, floor_int, floor_real),
        Some(_) => {
            Err(Rejection::Undefined("the rounding mode is neither \"floor\" nor \"trunc\""))
        }
    }
}

fn floor_int(a: i64, b: i64) -> i64 {
    a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0))
}

/// Python's floor division, which PyTorch follows: it takes the remainder off and then divides.
fn floor_real(m: Arith, a: Bound, b: Bound) -> Bound {
    if b.point() == Some(0.0) {
        return m.div(a, b);
    }
    if a.has_infinity() && a.point().is_some() && !b.contains(0.0) {
        return Bound::NAN;
    }
    let quotient = m.div(a, b);
    // From here on the two roundings of that method can reach the next whole number.
    let is_large = quotient.magnitude() * m.storage.roundoff() >= 0.125;
    let quotient = if is_large {
        m.mul(quotient, Bound::ONE.widen(4.0 * m.storage.roundoff()))
    } else {
        quotient
    };
    let floor = quotient.map(f64::floor).or_nan(a.has_infinity());
    let signs_may_differ =
        (a.lo < 0.0 && b.hi == f64::INFINITY) || (a.hi > 0.0 && b.lo == f64::NEG_INFINITY);
    match signs_may_differ {
        true if a.point().is_some() && b.point().is_some() => (-1.0).into(),
        true => floor.hull((-1.0).into()),
        false => floor,
    }
}

/// The remainder has the sign of the divisor if `floored`, else that of the dividend.
fn modulo(c: &Call, floored: bool) -> Answer {
    let dtype = common(c);
    let (a, b) = (c.cast(0, dtype), c.cast(1, dtype));
    check_divisor(&b)?;
    let int = |a: i64, b: i64| {
        a.wrapping_sub(b.wrapping_mul(if floored { floor_int(a, b) } else { a.wrapping_div(b) }))
    };
    arithmetic(c, [&a, &b], dtype, int, |m, a, b| {
        let Some((a, b)) = a.point().zip(b.point()) else { return Bound::ANY };
        let overflows = a.is_finite() && b != 0.0 && (a / b).abs() >= m.working.max() / 2.0;
        c.dispute(overflows, "its vectorised remainder is NaN when the quotient overflows");
        let rest = libm::fmod(a, b);
        if floored && rest != 0.0 && (rest < 0.0) != (b < 0.0) {
            m.add(rest.into(), b.into())
        } else {
            rest.into()
        }
    })
}

fn pow(c: &Call) -> Answer {
    let dtype = common(c);
    defined(dtype != DType::Bool, "PyTorch has no power of bools")?;
    let scalar_exponent = !matches!(c.args[1], Arg::Tensor(_));
    if scalar_exponent {
        defined(
            fits(c.number(1), dtype) && (dtype.is_float() || c.float(1) >= 0.0),
            "the exponent does not suit the dtype",
        )?;
    }
    let int = |base: i64, exponent: i64| match base {
        _ if exponent >= 0 => (0..63).rev().fold(1i64, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
        }),
        -1 if exponent % 2 != 0 => -1,
        _ => (base == 1 || base == -1).into(),
    };
    arithmetic(
        c,
        [&c.promoted(0, dtype), &c.promoted(1, dtype)],
        dtype,
        int,
        |m, base, exponent| {
            // PyTorch has shortcuts for these exponents, which round and treat infinities differently.
            let shortcut = match exponent.point().filter(|_| scalar_exponent) {
                Some(0.5) => m.sqrt(base),
                Some(-0.5) => m.div(Bound::ONE, m.sqrt(base)),
                Some(3.0) => m.mul(m.square(base), base),
                Some(-2.0) => m.div(Bound::ONE, m.square(base)),
                _ => Bound::NOTHING,
            };
            m.pow(base, exponent).hull(shortcut)
        },
    )
}

fn atan2(c: &Call) -> Answer {
    let dtype = to_float(common(c));
    arithmetic(c, [&c.promoted(0, dtype), &c.promoted(1, dtype)], dtype, |y, _| y, Arith::atan2)
}

pub fn greater(a: Cell, b: Cell) -> Cell {
    match (a, b) {
        (Cell::Int(a), Cell::Int(b)) => Cell::Int(a.max(b)),
        (Cell::Real(a), Cell::Real(b)) => a.max(b).into(),
        _ => Cell::Any,
    }
}

pub fn lesser(a: Cell, b: Cell) -> Cell {
    match (a, b) {
        (Cell::Int(a), Cell::Int(b)) => Cell::Int(a.min(b)),
        (Cell::Real(a), Cell::Real(b)) => a.min(b).into(),
        _ => Cell::Any,
    }
}

/// Applies a test to every order that two cells may be in, `None` standing for NaN, and gives its
/// answer if that is always the same.
pub fn ordered(a: Cell, b: Cell, test: impl Fn(Option<Ordering>) -> bool) -> Option<bool> {
    if let (Cell::Int(a), Cell::Int(b)) = (a, b) {
        return Some(test(Some(a.cmp(&b))));
    }
    let (a, b) = (a.real(), b.real());
    let both = a.has_numbers() && b.has_numbers();
    let possible = [
        (a.nan || b.nan, None),
        (both && a.lo < b.hi, Some(Ordering::Less)),
        (both && a.lo <= b.hi && b.lo <= a.hi, Some(Ordering::Equal)),
        (both && a.hi > b.lo, Some(Ordering::Greater)),
    ];
    let mut answers =
        possible.into_iter().filter(|(possible, _)| *possible).map(|(_, order)| test(order));
    answers.next().filter(|&first| answers.all(|answer| answer == first))
}

fn compare(c: &Call, test: fn(Option<Ordering>) -> bool) -> Answer {
    pairwise(c, common(c), DType::Bool, |a, b| ordered(a, b, test).into())
}

fn logical(c: &Call, combine: fn(bool, bool) -> bool) -> Answer {
    pairwise(c, common(c), DType::Bool, |a, b| {
        a.truth().zip(b.truth()).map(|(a, b)| combine(a, b)).into()
    })
}

fn bitwise(c: &Call, combine: fn(i64, i64) -> i64) -> Answer {
    defined(BITS.contains(common(c)), "the operands are not integers")?;
    pairwise(c, common(c), common(c), |a, b| {
        a.int().zip(b.int()).map(|(a, b)| combine(a, b)).into()
    })
}

/// A shift by a negative count, or by the whole width or more, may give anything.
fn shift(c: &Call, shift: fn(i64, i64) -> i64) -> Answer {
    let dtype = common(c);
    defined(INTS.contains(dtype), "the operands are not integers")?;
    let count = |cell: Cell| cell.int().filter(|count| (0..bits(dtype)).contains(count));
    pairwise(c, dtype, dtype, |a, b| a.int().zip(count(b)).map(|(a, count)| shift(a, count)).into())
}

fn clamp_scalars(c: &Call, dtype: DType) -> Answer {
    defined(dtype != DType::Bool, "PyTorch does not clamp bools")?;
    let (least, most) = int_range(dtype);
    let limit = |arg: usize| match c.optional(arg, Call::number) {
        None => Ok(None),
        Some(number) if is_integral(dtype) => {
            let whole = Cell::from(number).cast(DType::I64).int();
            // A limit beyond the dtype's range on its own side has no effect.
            let whole =
                whole.map(|whole| if arg == 1 { whole.max(least) } else { whole.min(most) });
            let whole = whole.filter(|whole| (least..=most).contains(whole));
            whole
                .map(|whole| Some(Cell::Int(whole)))
                .ok_or(Rejection::Undefined("a limit does not fit the dtype"))
        }
        Some(_) => c.scalar_as(arg, dtype).map(Some),
    };
    let (lower, upper) = (limit(1)?, limit(2)?);
    defined(lower.is_some() || upper.is_some(), "there is no limit")?;
    Ok(vec![c.cast(0, dtype).map(dtype, |cell| {
        let raised = lower.map_or(cell, |lower| greater(cell, lower));
        upper.map_or(raised, |upper| lesser(raised, upper))
    })])
}

fn clamp_tensors(c: &Call) -> Answer {
    let dtype = c.common_dtype(&[0, 1, 2]);
    let limit = |arg| c.optional(arg, |c, arg| c.cast(arg, dtype));
    match (c.cast(0, dtype), limit(1), limit(2)) {
        (x, Some(lower), None) => c.zip([&x, &lower], dtype, |[x, lower]| greater(x, lower)),
        (x, None, Some(upper)) => c.zip([&x, &upper], dtype, |[x, upper]| lesser(x, upper)),
        (x, Some(lower), Some(upper)) if dtype != DType::Bool => {
            c.zip([&x, &lower, &upper], dtype, |[x, lower, upper]| lesser(greater(x, lower), upper))
        }
        _ => Err(Rejection::Undefined("there is no limit, or the dtype is bool")),
    }
}

fn pick(condition: Cell, if_true: Cell, if_false: Cell) -> Cell {
    condition.truth().map_or(Cell::Any, |holds| if holds { if_true } else { if_false })
}

fn choose(c: &Call) -> Answer {
    defined(c.tensor(0).dtype == DType::Bool, "the condition is not bool")?;
    let dtype = c.common_dtype(&[1, 2]);
    c.zip([c.tensor(0), &c.cast(1, dtype), &c.cast(2, dtype)], dtype, |[condition, a, b]| {
        pick(condition, a, b)
    })
}

fn masked_fill(c: &Call) -> Answer {
    let (x, mask) = (c.tensor(0), c.tensor(1));
    defined(mask.dtype == DType::Bool, "the mask is not bool")?;
    let value = c.fill_value(2, x.dtype, x.len())?;
    let result = c.zip([x, mask], x.dtype, |[x, mask]| pick(mask, value, x))?;
    defined(broadcasts_to(&mask.shape, &x.shape).is_ok(), "the mask is larger than the tensor")
        .and(Ok(result))
}
