//! Copies of what would be views in PyTorch: the same elements under other sizes and strides.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::view_copy.out", |cx| {
        let input = cx.tensor(0)?;
        Source::of(input).emit_shaped(cx, 2, &view_sizes(cx.ints(1)?, &input)?)
    }),
    ("aten::squeeze_copy.dim_out", |cx| squeeze(cx, &[cx.int(1)?])),
    ("aten::squeeze_copy.dims_out", |cx| squeeze(cx, cx.ints(1)?)),
    ("aten::unsqueeze_copy.out", unsqueeze),
    ("aten::expand_copy.out", |cx| expanded(cx)?.emit(cx, 3)),
    ("aten::permute_copy.out", |cx| permuted(cx)?.emit(cx, 2)),
    ("aten::transpose_copy.int_out", |cx| transposed(cx, [cx.int(1)?, cx.int(2)?])?.emit(cx, 3)),
    ("aten::t_copy.out", |cx| {
        require!(cx.tensor(0)?.rank() <= 2, "the tensor has more than two dimensions");
        transposed(cx, [0, -1])?.emit(cx, 1)
    }),
    ("aten::select_copy.int_out", |cx| copy_part(cx, select, 3)),
    ("aten::slice_copy.Tensor_out", |cx| copy_part(cx, slice, 5)),
    ("aten::narrow_copy.out", |cx| copy_part(cx, narrow, 4)),
    ("aten::diagonal_copy.out", |cx| copy_part(cx, diagonal, 4)),
    ("aten::unfold_copy.out", |cx| copy_part(cx, unfold, 4)),
    ("aten::select_scatter.out", |cx| replace_part(cx, select, 4)),
    ("aten::slice_scatter.out", |cx| replace_part(cx, slice, 6)),
    ("aten::as_strided_copy.out", as_strided),
    ("aten::view_as_real_copy.out", view_as_real),
    ("aten::pixel_shuffle.out", pixel_shuffle),
    ("aten::pixel_unshuffle.out", pixel_unshuffle),
];

/// The sizes of a view of `input`. One of those given may be -1, to take what is left.
pub fn view_sizes(given: &[i64], input: &TensorMeta) -> Result<Dims> {
    check_rank(given.len())?;
    let open = given.iter().position(|&size| size == -1);
    let known =
        given.iter().enumerate().map(|(dim, &size)| if open == Some(dim) { 1 } else { size });
    let mut sizes = known.map(to_size).collect::<Result<Dims>>()?;
    let len = sizes.iter().copied().fold(1, usize::saturating_mul);
    let fits = if open.is_some() {
        len > 0 && input.len().is_multiple_of(len)
    } else {
        len == input.len()
    };
    require!(fits, "{input} cannot be viewed with sizes {given:?}");
    if let Some(dim) = open {
        sizes[dim] = input.len() / len;
    }
    Ok(sizes)
}

fn squeeze(cx: &KernelContext, dims: &[i64]) -> Result<()> {
    let input = cx.tensor(0)?;
    let dims = DimSet::new(dims, input.rank())?;
    let kept =
        input.sizes().iter().enumerate().filter(|&(dim, &size)| size != 1 || !dims.contains(dim));
    Source::of(input).emit_shaped(cx, 2, &kept.map(|(_, &size)| size).collect::<Dims>())
}

fn unsqueeze(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let dim = to_dim(cx.int(1)?, input.rank() + 1)?;
    Source::of(input).emit_shaped(cx, 2, &with_dim_inserted(input.sizes(), dim, 1)?)
}

/// Cuts a selection down to a part of it, as told by the arguments from the given one on.
type Part = fn(&KernelContext, usize, &mut Selection) -> Result<()>;

fn copy_part(cx: &KernelContext, part: Part, out: usize) -> Result<()> {
    let mut source = Source::of(cx.tensor(0)?);
    part(cx, 1, &mut source.selection)?;
    source.emit(cx, out)
}

fn replace_part(cx: &KernelContext, part: Part, out: usize) -> Result<()> {
    let (input, replacement) = (cx.tensor(0)?, cx.tensor(1)?);
    let (dtype, mut target) = (input.dtype(), Selection::row_major(input.sizes()));
    part(cx, 2, &mut target)?;
    let sizes = target.sizes();
    require!(
        replacement.sizes() == &sizes[..],
        "{} cannot replace a part of sizes {sizes:?}",
        *replacement
    );
    let mut out = RawOutput::new(cx, out, dtype, input.sizes())?;
    Source::of(input).copy_to(cx, dtype, out.bytes())?;
    target.put(dtype, dense(cx, replacement, dtype)?, out.bytes());
    out.finish(cx)
}

fn select(cx: &KernelContext, first: usize, selection: &mut Selection) -> Result<()> {
    let dim = existing_dim(cx.int(first)?, selection.axes.len())?;
    selection.select(dim, wrap_position(cx.int(first + 1)?, selection.axes[dim].len)?);
    Ok(())
}

fn slice(cx: &KernelContext, first: usize, selection: &mut Selection) -> Result<()> {
    let (dim, step) = (existing_dim(cx.int(first)?, selection.axes.len())?, cx.int(first + 3)?);
    require!(step > 0, "the step {step} must be positive");
    let size = selection.axes[dim].len as i64;
    let bound = |arg, default| -> Result<usize> {
        let given = cx.optional(arg, KernelContext::int)?.unwrap_or(default);
        Ok(if given < 0 { given + size } else { given }.clamp(0, size) as usize)
    };
    let (start, end) = (bound(first + 1, 0)?, bound(first + 2, size)?);
    let step = usize::try_from(step).unwrap_or(usize::MAX);
    selection.slice(dim, start, end.saturating_sub(start).div_ceil(step), step);
    Ok(())
}

fn narrow(cx: &KernelContext, first: usize, selection: &mut Selection) -> Result<()> {
    let dim = existing_dim(cx.int(first)?, selection.axes.len())?;
    let (given, len, size) =
        (cx.int(first + 1)?, cx.int(first + 2)?, selection.axes[dim].len as i64);
    let start = if given < 0 { given + size } else { given };
    require!(
        start >= 0 && len >= 0 && len <= size - start,
        "{len} elements from {given} on do not fit size {size}"
    );
    selection.narrow(dim, start as usize, len as usize);
    Ok(())
}

fn diagonal(cx: &KernelContext, first: usize, selection: &mut Selection) -> Result<()> {
    let (offset, rank) = (cx.int(first)?, selection.axes.len());
    let (down, across) = (to_dim(cx.int(first + 1)?, rank)?, to_dim(cx.int(first + 2)?, rank)?);
    require!(down != across, "a diagonal needs two dimensions, and both are {down}");
    let shifted = if offset < 0 { down } else { across };
    let size = selection.axes[shifted].len;
    let skipped = offset.unsigned_abs().min(size as u64) as usize;
    selection.narrow(shifted, skipped, size - skipped);
    let (a, b) = (selection.axes.remove(down.max(across)), selection.axes.remove(down.min(across)));
    selection.push(Axis::new(a.len.min(b.len), a.stride + b.stride))
}

fn unfold(cx: &KernelContext, first: usize, selection: &mut Selection) -> Result<()> {
    let dim = to_dim(cx.int(first)?, selection.axes.len())?;
    let (len, step) = (to_size(cx.int(first + 1)?)?, cx.int(first + 2)?);
    let axis = selection.axes.get(dim).copied().unwrap_or(Axis::new(1, 0));
    require!(step > 0, "the step {step} must be positive");
    require!(len <= axis.len, "windows of {len} do not fit size {}", axis.len);
    if !selection.axes.is_empty() {
        let step = usize::try_from(step).unwrap_or(usize::MAX);
        selection.slice(dim, 0, (axis.len - len) / step + 1, step);
    }
    selection.push(Axis::new(len, axis.stride))
}

/// The strides count elements as they lie in memory, so here the input's dimension order matters.
fn as_strided(cx: &KernelContext) -> Result<()> {
    let (input, sizes, strides) = (cx.tensor(0)?, to_sizes(cx.ints(1)?)?, to_sizes(cx.ints(2)?)?);
    require!(
        sizes.len() == strides.len(),
        "the sizes {sizes:?} do not match the strides {strides:?}"
    );
    let mut selection =
        Selection::new(sizes.iter().zip(&strides).map(|(&len, &stride)| Axis::new(len, stride)));
    selection.start = to_size(cx.optional(3, KernelContext::int)?.unwrap_or(0))?;
    let reaches =
        selection.axes.iter().map(|axis| axis.len.saturating_sub(1).saturating_mul(axis.stride));
    let last = reaches.fold(selection.start, usize::saturating_add);
    require!(
        sizes.contains(&0) || last < input.len(),
        "the view reaches element {last} of {}",
        *input
    );
    Source { dtype: input.dtype(), bytes: input.bytes(), selection }.emit(cx, 4)
}

fn view_as_real(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    require!(input.dtype().is_complex(), "{} is not complex", *input);
    let part = if input.dtype() == DType::C64 { DType::F32 } else { DType::F64 };
    let sizes = with_dim_inserted(input.sizes(), input.rank(), 2)?;
    Source::row_major(part, dense(cx, input, input.dtype())?, &sizes).emit(cx, 1)
}

/// The input, its last three sizes, and the factor.
fn shuffle_arguments<'a>(cx: &KernelContext<'a>) -> Result<(TensorView<'a>, [usize; 3], usize)> {
    let (input, factor) = (cx.tensor(0)?, to_size(cx.int(1)?)?);
    let image = input.sizes().last_chunk().copied();
    let image =
        image.ok_or_else(|| error!(InvalidArgument, "{} has fewer than 3 dimensions", *input))?;
    require!(factor > 0 && factor.checked_mul(factor).is_some(), "the factor cannot be {factor}");
    Ok((input, image, factor))
}

/// Splits the last three dimensions into `split`, reorders those, and joins them into `image`.
fn shuffle<'a>(
    cx: &KernelContext<'a>,
    input: TensorView<'a>,
    split: [usize; 5],
    order: [usize; 5],
    image: [usize; 3],
) -> Result<()> {
    let (dtype, batch) = (input.dtype(), &input.sizes()[..input.rank() - 3]);
    let split: Dims = [batch.iter().product()].into_iter().chain(split).collect();
    let mut source = Source::row_major(dtype, dense(cx, input, dtype)?, &split);
    source.selection.permute([0].into_iter().chain(order.map(|dim| dim + 1)));
    source.emit_shaped(cx, 2, &batch.iter().copied().chain(image).collect::<Dims>())
}

fn pixel_shuffle(cx: &KernelContext) -> Result<()> {
    let (input, [channels, height, width], factor) = shuffle_arguments(cx)?;
    let block = factor * factor;
    require!(channels.is_multiple_of(block), "{channels} channels do not make blocks of {block}");
    let image = [channels / block, height.saturating_mul(factor), width.saturating_mul(factor)];
    shuffle(cx, input, [image[0], factor, factor, height, width], [0, 3, 1, 4, 2], image)
}

fn pixel_unshuffle(cx: &KernelContext) -> Result<()> {
    let (input, [channels, height, width], factor) = shuffle_arguments(cx)?;
    require!(
        height.is_multiple_of(factor) && width.is_multiple_of(factor),
        "the height and width of {} are not multiples of {factor}",
        *input
    );
    let image = [channels.saturating_mul(factor * factor), height / factor, width / factor];
    shuffle(cx, input, [channels, image[1], factor, image[2], factor], [0, 2, 4, 1, 3], image)
}
