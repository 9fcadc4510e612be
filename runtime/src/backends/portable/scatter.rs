//! Writing to the elements that tensors of indices point at. Of equal indices, the last wins.

use super::indexing::{Indexing, along_dim, at_least_one_dim};
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::scatter.src_out", |cx| scatter_tensor(cx, false)),
    ("aten::scatter_add.out", |cx| scatter_tensor(cx, true)),
    ("aten::scatter.value_out", scatter_scalar),
    ("aten::index_put.out", |cx| index_put(cx, Target::Copy(cx.tensor(0)?))),
    ("aten::index_put_", |cx| index_put(cx, Target::InPlace)),
];

/// What receives the values.
#[derive(Clone, Copy)]
enum Target<'a> {
    /// Argument 4, which starts as a copy of this tensor.
    Copy(TensorView<'a>),
    /// Argument 0.
    InPlace,
}

/// Stores `values` in, or adds them to, the elements at `places` in the row-major target.
fn update<'a>(
    cx: &KernelContext<'a>,
    target: Target<'a>,
    dtype: DType,
    places: &Selection,
    values: &Source<'a>,
    accumulate: bool,
) -> Result<()> {
    if accumulate {
        return with_arithmetic!(dtype, T => add::<T>(cx, target, places, values));
    }
    let mut out = match target {
        Target::InPlace => RawOutput::updating(cx, 0, dtype)?,
        Target::Copy(input) => {
            let mut out = RawOutput::new(cx, 4, dtype, input.sizes())?;
            Source::of(input).copy_to(cx, dtype, out.bytes())?;
            out
        }
    };
    places.put(dtype, values.dense(cx, dtype)?, out.bytes());
    out.finish(cx)
}

fn add<'a, T: Arithmetic>(
    cx: &KernelContext<'a>,
    target: Target<'a>,
    places: &Selection,
    values: &Source<'a>,
) -> Result<()> {
    let mut out = match target {
        Target::InPlace => Output::<T>::updating(cx, 0)?,
        Target::Copy(input) => {
            let mut out = Output::new(cx, 4, input.dtype(), input.sizes())?;
            out.elements().copy_from_slice(load(cx, input)?);
            out
        }
    };
    let sums = out.elements();
    for (&offset, &value) in places.offsets(cx)?.iter().zip(values.load(cx)?) {
        sums[offset] = sums[offset].plus(value);
    }
    out.finish(cx)
}

fn scatter_tensor(cx: &KernelContext, accumulate: bool) -> Result<()> {
    let (input, indices, source) = (cx.tensor(0)?, cx.tensor(2)?, cx.tensor(3)?);
    let places = along_dim(cx, Selection::row_major(input.sizes()), cx.int(1)?, indices)?;
    let (lens, sizes) = (at_least_one_dim(indices.sizes()), at_least_one_dim(source.sizes()));
    let mut values = Source::of(source);
    if !indices.is_empty() {
        require!(
            lens.len() == sizes.len() && lens.iter().zip(sizes).all(|(len, size)| len <= size),
            "the indices {} are larger than the source {}",
            *indices,
            *source
        );
        (0..source.rank()).for_each(|dim| values.selection.narrow(dim, 0, lens[dim]));
    }
    update(cx, Target::Copy(input), same_dtype(input, source)?, &places, &values, accumulate)
}

fn scatter_scalar(cx: &KernelContext) -> Result<()> {
    let (input, indices, value) = (cx.tensor(0)?, cx.tensor(2)?, cx.scalar(3)?);
    let places = along_dim(cx, Selection::row_major(input.sizes()), cx.int(1)?, indices)?;
    if !indices.is_empty() {
        check_fits(value, input.dtype())?;
    }
    let values = Operand::Scalar(value).source(cx, input.dtype(), indices.sizes())?;
    update(cx, Target::Copy(input), input.dtype(), &places, &values, false)
}

fn index_put<'a>(cx: &KernelContext<'a>, target: Target<'a>) -> Result<()> {
    let (dtype, whole) =
        cx.peek(0, |input| (input.dtype(), Selection::row_major(input.sizes())))?;
    let mut values = match target {
        Target::InPlace => Source::apart_from(cx, 2, 0)?,
        Target::Copy(_) => Source::of(cx.tensor(2)?),
    };
    let indexing = Indexing::new(cx, whole)?;
    values.selection.broadcast_to(&indexing.sizes)?;
    update(cx, target, dtype, &indexing.selection(cx)?, &values, cx.bool(3)?)
}
