//! Joining a list of tensors into one, and cutting one into a list.

use crate::TensorList;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::cat.out", concatenate),
    ("aten::stack.out", stack),
    ("aten::split_copy.Tensor_out", split_evenly),
    ("aten::split_with_sizes_copy.out", split_by_sizes),
    ("aten::unbind_copy.int_out", unbind),
];

fn each<'a>(list: TensorList<'a>) -> impl Iterator<Item = Result<TensorView<'a>>> {
    (0..list.len()).map(move |index| list.tensor(index))
}

fn common_dtype(list: TensorList) -> Result<DType> {
    require!(!list.is_empty(), "the list of tensors is empty");
    each(list).try_fold(DType::Bool, |dtype, part| Ok(promote(dtype, part?.dtype())))
}

fn concatenate(cx: &KernelContext) -> Result<()> {
    let list = cx.tensors(0)?;
    let dtype = common_dtype(list)?;
    // PyTorch lets a tensor of sizes [0] stand for nothing, beside tensors of any rank.
    let parts = || each(list).filter(|part| !part.as_ref().is_ok_and(|part| part.sizes() == [0]));
    let Some(first) = parts().next().transpose()? else {
        return RawOutput::new(cx, 2, dtype, &[0])?.finish(cx);
    };
    let dim = existing_dim(cx.int(1)?, first.rank())?;
    let mut sizes: Dims = first.sizes().iter().copied().collect();
    sizes[dim] = 0;
    for part in parts() {
        let part = part?;
        let matches = |other| other == dim || part.sizes()[other] == sizes[other];
        require!(
            part.rank() == first.rank() && (0..first.rank()).all(matches),
            "{} and {} cannot be joined along dimension {dim}",
            *first,
            *part
        );
        sizes[dim] = sizes[dim].saturating_add(part.sizes()[dim]);
    }
    let (mut out, mut start) = (RawOutput::new(cx, 2, dtype, &sizes)?, 0);
    for part in parts() {
        let (part, mut target) = (part?, Selection::row_major(&sizes));
        target.narrow(dim, start, part.sizes()[dim]);
        target.put(dtype, dense(cx, part, dtype)?, out.bytes());
        start += part.sizes()[dim];
    }
    out.finish(cx)
}

fn stack(cx: &KernelContext) -> Result<()> {
    let list = cx.tensors(0)?;
    let (dtype, first) = (common_dtype(list)?, list.tensor(0)?);
    let dim = to_dim(cx.int(1)?, first.rank() + 1)?;
    let sizes = with_dim_inserted(first.sizes(), dim, list.len())?;
    let mut out = RawOutput::new(cx, 2, dtype, &sizes)?;
    for (index, part) in each(list).enumerate() {
        let (part, mut target) = (part?, Selection::row_major(&sizes));
        require!(part.sizes() == first.sizes(), "{} and {} cannot be stacked", *first, *part);
        target.select(dim, index);
        target.put(dtype, dense(cx, part, dtype)?, out.bytes());
    }
    out.finish(cx)
}

/// Writes `count` parts to the list `outs`. `cut` is called with the index of each, in order.
fn write_parts<'a>(
    cx: &KernelContext<'a>,
    input: TensorView<'a>,
    outs: usize,
    count: usize,
    cut: &mut dyn FnMut(usize, &mut Selection),
) -> Result<()> {
    let outs = cx.tensors(outs)?;
    require!(outs.len() == count, "there are {count} parts and {} outputs", outs.len());
    for index in 0..count {
        let mut part = Source::of(input);
        cut(index, &mut part.selection);
        part.emit_to(
            cx,
            RawOutput::of(cx, outs.output(index)?, part.dtype, &part.selection.sizes())?,
        )?;
    }
    Ok(())
}

fn split_evenly(cx: &KernelContext) -> Result<()> {
    let (input, len) = (cx.tensor(0)?, to_size(cx.int(1)?)?);
    let dim = existing_dim(cx.int(2)?, input.rank())?;
    let size = input.sizes()[dim];
    require!(len > 0 || size == 0, "size {size} cannot be split into empty parts");
    let count = if size == 0 { 1 } else { size.div_ceil(len) };
    write_parts(cx, input, 3, count, &mut |index, part| {
        part.narrow(dim, index * len, len.min(size - index * len));
    })
}

fn split_by_sizes(cx: &KernelContext) -> Result<()> {
    let (input, lens) = (cx.tensor(0)?, cx.ints(1)?);
    let dim = existing_dim(cx.int(2)?, input.rank())?;
    let size = input.sizes()[dim];
    let total =
        lens.iter().try_fold(0, |total, &len| to_size(len).map(|len| len.saturating_add(total)))?;
    require!(total == size, "the parts {lens:?} do not add up to size {size}");
    let mut start = 0;
    write_parts(cx, input, 3, lens.len(), &mut |index, part| {
        part.narrow(dim, start, lens[index] as usize);
        start += lens[index] as usize;
    })
}

fn unbind(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let dim = existing_dim(cx.int(1)?, input.rank())?;
    write_parts(cx, input, 2, input.sizes()[dim], &mut |index, part| part.select(dim, index))
}
