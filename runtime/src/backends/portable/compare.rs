//! Comparisons and logic: operators on two operands that give bools.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::eq.Tensor_out", |cx| compare(cx, Pair::tensors(cx, 2)?, EQUAL)),
    ("aten::eq.Scalar_out", |cx| compare(cx, Pair::tensor_scalar(cx, 2)?, EQUAL)),
    ("aten::ne.Tensor_out", |cx| compare(cx, Pair::tensors(cx, 2)?, UNEQUAL)),
    ("aten::ne.Scalar_out", |cx| compare(cx, Pair::tensor_scalar(cx, 2)?, UNEQUAL)),
    ("aten::lt.Tensor_out", |cx| compare(cx, Pair::tensors(cx, 2)?, BELOW)),
    ("aten::lt.Scalar_out", |cx| compare(cx, Pair::tensor_scalar(cx, 2)?, BELOW)),
    ("aten::le.Tensor_out", |cx| compare(cx, Pair::tensors(cx, 2)?, AT_MOST)),
    ("aten::le.Scalar_out", |cx| compare(cx, Pair::tensor_scalar(cx, 2)?, AT_MOST)),
    ("aten::gt.Tensor_out", |cx| compare(cx, Pair::tensors(cx, 2)?, ABOVE)),
    ("aten::gt.Scalar_out", |cx| compare(cx, Pair::tensor_scalar(cx, 2)?, ABOVE)),
    ("aten::ge.Tensor_out", |cx| compare(cx, Pair::tensors(cx, 2)?, AT_LEAST)),
    ("aten::ge.Scalar_out", |cx| compare(cx, Pair::tensor_scalar(cx, 2)?, AT_LEAST)),
    ("aten::logical_and.out", |cx| logical(cx, |a, b| a && b)),
    ("aten::logical_or.out", |cx| logical(cx, |a, b| a || b)),
    ("aten::logical_xor.out", |cx| logical(cx, |a, b| a != b)),
];

/// Whether a comparison holds, given how its operands are ordered. NaN leaves them unordered.
pub type Relation = fn(Option<Ordering>) -> bool;

pub const EQUAL: Relation = |order| order == Some(Equal);
const UNEQUAL: Relation = |order| order != Some(Equal);
pub const BELOW: Relation = |order| order == Some(Less);
pub const AT_MOST: Relation = |order| matches!(order, Some(Less | Equal));
pub const ABOVE: Relation = |order| order == Some(Greater);
pub const AT_LEAST: Relation = |order| matches!(order, Some(Greater | Equal));

fn compare<'a>(cx: &KernelContext<'a>, pair: Pair<'a>, relation: Relation) -> Result<()> {
    with_number!(pair.dtype, T => {
        let (left, right, out) = pair.load::<T, Bool>(cx, DType::Bool)?;
        out.write(cx, left.iter().zip(right).map(|(a, b)| relation(a.partial_cmp(b)).into()))
    })
}

fn logical(cx: &KernelContext, op: fn(bool, bool) -> bool) -> Result<()> {
    let (left, right, out) = Pair::tensors(cx, 2)?.load::<Bool, Bool>(cx, DType::Bool)?;
    out.write(cx, left.iter().zip(right).map(|(&a, &b)| op(a.into(), b.into()).into()))
}
