//! Matrix products.

use super::Family;
use super::array::Array;
use super::elementwise::{PLUS_SCALED, SAME, TIMES};
use super::recorder::{GROUP_SIZE, MOST_TERMS, Recorder};
use super::shader::Shader;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::mm.out", |r, cx| multiply(r, cx, 2)),
    ("aten::bmm.out", |r, cx| multiply(r, cx, 3)),
    ("aten::addmm.out", add_multiply),
    ("aten::linear.out", linear),
];

/// The side of a workgroup's square, as in product.wgsl.
const TILE: usize = GROUP_SIZE.isqrt();

/// Each array is a matrix, or a batch of them.
fn product(r: &mut Recorder, result: &Array, left: &Array, right: &Array) {
    if result.is_empty() {
        return;
    }
    let arrays = [result, left, right].map(|array| array.clone().padded(0, 3));
    let [batch, rows, columns] = [0, 1, 2].map(|dim| arrays[0].sizes[dim]);
    let (tiles, depth) = (batch * rows.div_ceil(TILE) * columns.div_ceil(TILE), arrays[1].sizes[2]);
    for first in (0..depth.max(1)).step_by(MOST_TERMS) {
        let mut call = vec![batch, rows, columns, depth.min(first + MOST_TERMS)];
        call.extend(arrays.iter().flat_map(|array| array.strides.iter().chain([&array.start])));
        call.push(first);
        r.dispatch(Shader::Product, result.kind, tiles * GROUP_SIZE, &call);
    }
}

fn multiply(r: &mut Recorder, cx: &KernelContext, rank: usize) -> Result<()> {
    let (a, b) = (cx.tensor(0)?, cx.tensor(1)?);
    let result = r.output(cx, 2, a.dtype(), &product_sizes(a, b, rank)?)?;
    let (a, b) = (r.input(a, a.dtype())?, r.input(b, b.dtype())?);
    product(r, &result, &a, &b);
    Ok(())
}

/// A term whose factor is zero is left out, along with any NaN in it.
fn add_multiply(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let (addend, a, b) = (cx.tensor(0)?, cx.tensor(1)?, cx.tensor(2)?);
    let dtype = same_dtype(addend, a)?;
    let result = r.output(cx, 5, dtype, &product_sizes(a, b, 2)?)?;
    let (work, beta, alpha) = (result.kind.dtype(), cx.scalar(3)?, cx.scalar(4)?);
    let addend = r.input(addend, dtype)?;
    addend.strides_for(&result.sizes)?;
    let is_zero = |factor| scalar_as::<f64>(cx, factor, work).map(|factor| factor == 0.0);
    if is_zero(alpha)? || a.is_empty() {
        let zero = r.number(cx, Scalar::Int(0), work)?;
        r.map(&result, SAME, &[&zero])?;
    } else {
        let (a, b, alpha) = (r.input(a, dtype)?, r.input(b, dtype)?, r.number(cx, alpha, work)?);
        product(r, &result, &a, &b);
        r.map(&result, TIMES, &[&result, &alpha])?;
    }
    if is_zero(beta)? {
        return Ok(());
    }
    let beta = r.number(cx, beta, work)?;
    r.map(&result, PLUS_SCALED, &[&result, &addend, &beta])
}

fn linear(r: &mut Recorder, cx: &KernelContext) -> Result<()> {
    let (input, weight) = (cx.tensor(0)?, cx.tensor(1)?);
    let dtype = same_dtype(input, weight)?;
    let (sizes, [rows, depth, columns]) = linear_sizes(input, weight)?;
    let result = r.output(cx, 3, dtype, &sizes)?;
    let mut input = r.input(input, dtype)?;
    if !input.is_row_major() {
        input = r.mapped(SAME, &[&input])?;
    }
    let transposed = r.input(weight, dtype)?.padded(0, 2).permuted([1, 0].into_iter());
    let products = r.scratch(result.kind, &[rows, columns])?;
    product(r, &products, &input.reshaped(&[rows, depth]), &transposed);
    let bias = cx.optional(2, Operand::tensor)?.unwrap_or(Operand::Scalar(Scalar::Int(0)));
    let bias = r.operand(cx, bias, dtype)?;
    r.map(&result, "plus(a, b)", &[&products.reshaped(&sizes), &bias])
}
