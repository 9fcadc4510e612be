//! Matrix products.

use super::Family;
use super::kernel::{Kernel, Layout, Work, compute_dtype};
use super::map::number_bits;
use super::store::Store;
use super::walk::{Place, Walk, check_dtype};
use crate::backends::common::{broadcast, product_sizes, require, same_dtype};
use crate::{KernelContext, Result, Scalar, TensorView};

pub const OPERATORS: Family = &[
    ("aten::mm.out", |store, cx| multiply(store, cx, 2, None)),
    ("aten::bmm.out", |store, cx| multiply(store, cx, 3, None)),
    ("aten::addmm.out", |store, cx| multiply(store, cx, 2, Some(cx.tensor(0)?))),
];

fn multiply(
    store: &Store,
    cx: &KernelContext,
    rank: usize,
    addend: Option<TensorView>,
) -> Result<()> {
    let (first, alpha, beta, out) = match addend {
        Some(_) => (1, cx.scalar(4)?, cx.scalar(3)?, 5),
        None => (0, Scalar::Int(1), Scalar::Int(0), 2),
    };
    let (a, b) = (cx.tensor(first)?, cx.tensor(first + 1)?);
    let (dtype, sizes) = (a.dtype(), product_sizes(a, b, rank)?);
    check_dtype(dtype)?;
    if let Some(addend) = addend {
        same_dtype(addend, a)?;
        let fits = broadcast(&sizes, addend.sizes())? == sizes;
        require!(fits, "{} does not broadcast to {sizes:?}", *addend);
    }
    let input = |tensor: TensorView| Place::input(&tensor, tensor.bytes()).with_rank(rank);
    let (out, _) = Place::output(cx, out, dtype, &sizes)?;
    let places = [out, input(a), input(b), addend.map_or(Place::absent(rank), input)];
    let (rows, columns) = (rank - 2, rank - 1);
    let batch: &[usize] = if rank == 3 { &[0] } else { &[] };
    let Some(walk) = Walk::new(&sizes, batch, &places).filter(|_| !sizes.contains(&0)) else {
        return Ok(());
    };

    let strides = places.iter().flat_map(|place| [place.strides[rows], place.strides[columns]]);
    let lens = [sizes[rows], sizes[columns], a.sizes()[columns]];
    let extra: Vec<_> = lens.into_iter().chain(strides).map(|number| number as i64).collect();
    let factor = |value| number_bits(cx, value, compute_dtype(dtype));
    let layout = if places[2].strides[columns] == 1 { Layout::Dense } else { Layout::Strided };
    let function = store.get(&Kernel { work: Work::MatrixProduct(dtype), layout })?;
    // SAFETY: the sizes and dtypes have been checked to agree, and with no addend `beta` is zero.
    unsafe { walk.run(&function, &extra, &[factor(alpha)?, factor(beta)?]) }
}
