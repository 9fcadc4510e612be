//! The operators that the exporter adds for dynamic shapes and control flow. Arithmetic on numbers
//! is Python's, except that an integer that overflows is an error.

use super::binary::{float_floor_quotient, integer_floor_quotient, with_sign_of_divisor};
use super::compare::{ABOVE, AT_LEAST, AT_MOST, BELOW, EQUAL, Relation};
use super::view::view_sizes;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::_local_scalar_dense", item),
    ("aten::sym_numel", |cx| cx.set_scalar(1, Scalar::Int(cx.tensor(0)?.len() as i64))),
    ("aten::sym_size.int", |cx| {
        let input = cx.tensor(0)?;
        let size = input.sizes()[existing_dim(cx.int(1)?, input.rank())?];
        cx.set_scalar(2, Scalar::Int(size as i64))
    }),
    ("executorch_prim::et_view.default", |cx| {
        let given = cx.ints(1)?;
        cx.alias(0, 2, &cx.peek(0, |input| view_sizes(given, &input))??)
    }),
    ("executorch_prim::et_copy_index.tensor", copy_to_row),
    ("executorch_prim::add.Scalar", |cx| arithmetic(cx, i64::checked_add, |a, b| a + b)),
    ("executorch_prim::sub.Scalar", |cx| arithmetic(cx, i64::checked_sub, |a, b| a - b)),
    ("executorch_prim::mul.Scalar", |cx| arithmetic(cx, i64::checked_mul, |a, b| a * b)),
    ("executorch_prim::floordiv.Scalar", floor_divide),
    ("executorch_prim::floordiv.int", floor_divide),
    ("executorch_prim::mod.Scalar", modulo),
    ("executorch_prim::mod.int", modulo),
    ("executorch_prim::truediv.Scalar", |cx| {
        check_divisor(cx)?;
        cx.set_scalar(2, Scalar::Double(cx.double(0)? / cx.double(1)?))
    }),
    ("executorch_prim::sym_max.Scalar", |cx| arithmetic(cx, |a, b| Some(a.max(b)), maximum)),
    ("executorch_prim::sym_min.Scalar", |cx| arithmetic(cx, |a, b| Some(a.min(b)), minimum)),
    ("executorch_prim::neg.Scalar", negate),
    ("executorch_prim::eq.Scalar", |cx| compare(cx, EQUAL)),
    ("executorch_prim::ge.Scalar", |cx| compare(cx, AT_LEAST)),
    ("executorch_prim::gt.Scalar", |cx| compare(cx, ABOVE)),
    ("executorch_prim::le.Scalar", |cx| compare(cx, AT_MOST)),
    ("executorch_prim::lt.Scalar", |cx| compare(cx, BELOW)),
    ("executorch_prim::ceil.Scalar", |cx| to_integer(cx, f64::ceil)),
    ("executorch_prim::round.Scalar", |cx| to_integer(cx, f64::round_ties_even)),
    ("executorch_prim::trunc.Scalar", |cx| to_integer(cx, f64::trunc)),
    ("executorch_prim::sym_int.Scalar", |cx| to_integer(cx, f64::trunc)),
    ("executorch_prim::sym_float.Scalar", |cx| cx.set_scalar(1, Scalar::Double(cx.double(0)?))),
    ("executorch_prim::sym_not.Scalar", |cx| cx.set_scalar(1, Scalar::Bool(cx.double(0)? == 0.0))),
    ("executorch_prim::sym_ite.Scalar", |cx| {
        cx.set_scalar(3, cx.scalar(if cx.double(0)? == 0.0 { 2 } else { 1 })?)
    }),
];

fn item(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    require!(input.len() == 1, "{} is not a single number", *input);
    let value = match input.dtype() {
        DType::Bool => Scalar::Bool(load::<Bool>(cx, input)?[0].into()),
        dtype if is_integral(dtype) => Scalar::Int(load(cx, input)?[0]),
        dtype if dtype.is_float() => Scalar::Double(load(cx, input)?[0]),
        dtype => return Err(unsupported(dtype)),
    };
    cx.set_scalar(1, value)
}

/// Stores one result of a loop. A dynamic target ends after it, and so grows with the loop.
fn copy_to_row(cx: &KernelContext) -> Result<()> {
    let (row, index, mut target) = (cx.tensor(1)?, cx.int(2)?, cx.output(0)?);
    // In any other dimension order, growing would move the rows that are already there.
    if target.dynamic && target.dim_order().first() == Some(&0) {
        target.resize(&with_dim_inserted(row.sizes(), 0, to_size(index)? + 1)?)?;
    }
    let fits = target.sizes().get(1..) == Some(row.sizes()) && target.dtype() == row.dtype();
    require!(fits, "{} is not a row of {}", *row, *target);
    let mut places = Selection::of(&target);
    places.select(0, to_position(index, target.sizes()[0])?);
    places.put(row.dtype(), dense(cx, row, row.dtype())?, target.bytes_mut());
    Ok(())
}

/// A bool counts as an integer.
fn integer(value: Scalar) -> Option<i64> {
    (!matches!(value, Scalar::Double(_))).then(|| i64::from_scalar(value))
}

fn set_integer(cx: &KernelContext, arg: usize, value: Option<i64>) -> Result<()> {
    let value =
        value.ok_or_else(|| error!(InvalidArgument, "the result is not a 64-bit integer"))?;
    cx.set_scalar(arg, Scalar::Int(value))
}

fn arithmetic(
    cx: &KernelContext,
    on_integers: fn(i64, i64) -> Option<i64>,
    on_floats: fn(f64, f64) -> f64,
) -> Result<()> {
    let (a, b) = (cx.scalar(0)?, cx.scalar(1)?);
    match integer(a).zip(integer(b)) {
        Some((a, b)) => set_integer(cx, 2, on_integers(a, b)),
        None => cx.set_scalar(2, Scalar::Double(on_floats(a.to_f64(), b.to_f64()))),
    }
}

fn check_divisor(cx: &KernelContext) -> Result<()> {
    require!(cx.double(1)? != 0.0, "division by zero");
    Ok(())
}

fn floor_divide(cx: &KernelContext) -> Result<()> {
    check_divisor(cx)?;
    arithmetic(
        cx,
        |a, b| a.checked_div(b).map(|_| integer_floor_quotient(a, b)),
        float_floor_quotient,
    )
}

fn modulo(cx: &KernelContext) -> Result<()> {
    check_divisor(cx)?;
    arithmetic(
        cx,
        |a, b| Some(with_sign_of_divisor(a.wrapping_rem(b), b)),
        |a, b| with_sign_of_divisor(a % b, b),
    )
}

fn negate(cx: &KernelContext) -> Result<()> {
    match cx.scalar(0)? {
        Scalar::Double(number) => cx.set_scalar(1, Scalar::Double(-number)),
        whole => set_integer(cx, 1, i64::from_scalar(whole).checked_neg()),
    }
}

fn compare(cx: &KernelContext, relation: Relation) -> Result<()> {
    let (a, b) = (cx.scalar(0)?, cx.scalar(1)?);
    let order = match integer(a).zip(integer(b)) {
        Some((a, b)) => Some(a.cmp(&b)),
        None => a.to_f64().partial_cmp(&b.to_f64()),
    };
    cx.set_scalar(2, Scalar::Bool(relation(order)))
}

fn to_integer(cx: &KernelContext, round: fn(f64) -> f64) -> Result<()> {
    let whole = match cx.scalar(0)? {
        Scalar::Double(number) if number.is_nan() => None,
        Scalar::Double(number) => i64::try_from(round(number) as i128).ok(),
        whole => integer(whole),
    };
    set_integer(cx, 1, whole)
}
