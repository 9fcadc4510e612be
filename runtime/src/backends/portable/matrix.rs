//! Matrix products.

use super::gemm::{Matrix, add_product};
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::mm.out", |cx| with_number!(cx.tensor(0)?.dtype(), T => multiply::<T>(cx, 2))),
    ("aten::bmm.out", |cx| with_number!(cx.tensor(0)?.dtype(), T => multiply::<T>(cx, 3))),
    ("aten::addmm.out", |cx| with_number!(cx.tensor(0)?.dtype(), T => add_multiply::<T>(cx))),
    ("aten::linear.out", |cx| with_number!(cx.tensor(0)?.dtype(), T => linear::<T>(cx))),
];

/// Writes the products of tensors that have passed [`product_sizes`].
fn write_products<'a, T: Number>(
    cx: &KernelContext<'a>,
    a: TensorView<'a>,
    b: TensorView<'a>,
    products: &mut [T],
) -> Result<()> {
    products.fill(T::ZERO);
    if a.is_empty() || b.is_empty() {
        return Ok(());
    }
    let last = a.rank() - 1;
    let (rows, depth, columns) = (a.sizes()[last - 1], a.sizes()[last], b.sizes()[last]);
    let factors = load(cx, a)?.chunks(rows * depth).zip(load(cx, b)?.chunks(depth * columns));
    for ((a, b), product) in factors.zip(products.chunks_mut(rows * columns)) {
        let (a, b) = (Matrix::row_major(a, rows, depth), Matrix::row_major(b, depth, columns));
        add_product(a, b, product, columns);
    }
    Ok(())
}

fn multiply<T: Number>(cx: &KernelContext, rank: usize) -> Result<()> {
    let (a, b) = (cx.tensor(0)?, cx.tensor(1)?);
    let mut out = Output::<T>::new(cx, 2, a.dtype(), &product_sizes(a, b, rank)?)?;
    write_products(cx, a, b, out.elements())?;
    out.finish(cx)
}

/// A term whose factor is zero is left out, along with any NaN in it.
fn add_multiply<T: Number>(cx: &KernelContext) -> Result<()> {
    let (addend, a, b) = (cx.tensor(0)?, cx.tensor(1)?, cx.tensor(2)?);
    let (beta, alpha) = (T::from_scalar(cx.scalar(3)?), T::from_scalar(cx.scalar(4)?));
    let (dtype, sizes) = (same_dtype(addend, a)?, product_sizes(a, b, 2)?);
    let mut out = Output::<T>::new(cx, 5, dtype, &sizes)?;
    let addends = Operand::Tensor(addend).load::<T>(cx, dtype, &sizes)?;
    let results = out.elements();
    if alpha == T::ZERO || a.is_empty() {
        results.fill(T::ZERO);
    } else {
        write_products(cx, a, b, results)?;
        results.iter_mut().for_each(|product| *product = alpha.times(*product));
    }
    if beta != T::ZERO {
        for (result, &addend) in results.iter_mut().zip(addends) {
            *result = result.plus(beta.times(addend));
        }
    }
    out.finish(cx)
}

fn linear<T: Number>(cx: &KernelContext) -> Result<()> {
    let (input, weight) = (cx.tensor(0)?, cx.tensor(1)?);
    let dtype = same_dtype(input, weight)?;
    let (sizes, [rows, depth, columns]) = linear_sizes(input, weight)?;
    let mut out = Output::<T>::new(cx, 3, dtype, &sizes)?;
    match cx.optional(2, Operand::tensor)? {
        Some(bias) => out.elements().copy_from_slice(bias.load(cx, dtype, &sizes)?),
        None => out.elements().fill(T::ZERO),
    }
    let inputs = Matrix::row_major(load(cx, input)?, rows, depth);
    let weights = Matrix::row_major(load(cx, weight)?, columns, depth);
    add_product(inputs, weights.transposed(), out.elements(), columns);
    out.finish(cx)
}
