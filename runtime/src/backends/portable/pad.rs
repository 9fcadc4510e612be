//! Operators that extend, repeat or reorder a tensor along each dimension separately.

use super::create::fill;
use crate::MAX_RANK;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::constant_pad_nd.out", pad_with_constant),
    ("aten::reflection_pad1d.out", |cx| pad_from_edges(cx, 1, Edge::Reflect)),
    ("aten::reflection_pad2d.out", |cx| pad_from_edges(cx, 2, Edge::Reflect)),
    ("aten::reflection_pad3d.out", |cx| pad_from_edges(cx, 3, Edge::Reflect)),
    ("aten::replication_pad1d.out", |cx| pad_from_edges(cx, 1, Edge::Replicate)),
    ("aten::replication_pad2d.out", |cx| pad_from_edges(cx, 2, Edge::Replicate)),
    ("aten::replication_pad3d.out", |cx| pad_from_edges(cx, 3, Edge::Replicate)),
    ("aten::flip.out", flip),
    ("aten::repeat.out", repeat),
    ("aten::roll.out", roll),
];

/// Writes a result of these sizes. `origin` takes a dimension and a place along it, and gives the
/// position in `source` that belongs there.
pub fn remap<'a>(
    cx: &KernelContext<'a>,
    mut source: Source<'a>,
    out: usize,
    sizes: &[usize],
    origin: &dyn Fn(usize, usize) -> usize,
) -> Result<()> {
    let out = RawOutput::new(cx, out, source.dtype, sizes)?;
    if out.is_empty() {
        return Ok(());
    }
    for (dim, &size) in sizes.iter().enumerate() {
        let positions = cx.temp(size)?;
        positions.iter_mut().enumerate().for_each(|(place, slot)| *slot = origin(dim, place));
        // Left alone, an unchanged dimension can be copied in runs.
        if !positions.iter().copied().eq(0..source.selection.axes[dim].len) {
            source.selection.pick(dim, positions);
        }
    }
    source.emit_to(cx, out)
}

/// What is added before and after `dim`. The list has a pair for each dimension, from the last.
fn margins(pads: &[i64], dim: usize, rank: usize) -> (i128, i128) {
    pads.chunks_exact(2).nth(rank - 1 - dim).map_or((0, 0), |pair| (pair[0].into(), pair[1].into()))
}

/// A negative margin cuts elements off.
fn pad_with_constant(cx: &KernelContext) -> Result<()> {
    let (input, pads, value) = (cx.tensor(0)?, cx.ints(1)?, cx.scalar(2)?);
    let (dtype, rank) = (input.dtype(), input.rank());
    require!(
        pads.len().is_multiple_of(2) && pads.len() <= 2 * rank,
        "the padding {pads:?} is not pairs for dimensions of {}",
        *input
    );
    let (mut kept, mut sizes, mut starts) = (Source::of(input), Dims::new(), Dims::new());
    for (dim, &size) in input.sizes().iter().enumerate() {
        let (before, after) = margins(pads, dim, rank);
        let len = size as i128 + before.min(0) + after.min(0);
        require!(len >= 0, "the padding {pads:?} cuts off more than {} has", *input);
        kept.selection.narrow(dim, to_size(-before.min(0))?, to_size(len)?);
        sizes.push(to_size(size as i128 + before + after)?);
        starts.push(to_size(before.max(0))?);
    }
    if pads.iter().all(|&pad| pad <= 0) {
        return kept.emit(cx, 3);
    }
    let mut out = RawOutput::new(cx, 3, dtype, &sizes)?;
    fill(cx, &mut out, value)?;
    let mut inside = Selection::row_major(&sizes);
    for (dim, axis) in kept.selection.axes.iter().enumerate() {
        inside.narrow(dim, starts[dim], axis.len);
    }
    inside.put(dtype, kept.dense(cx, dtype)?, out.bytes());
    out.finish(cx)
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Reflect,
    Replicate,
}

/// Pads the last `count` dimensions. Elements that a negative margin cuts off can still be used
/// for the other margin.
fn pad_from_edges(cx: &KernelContext, count: usize, edge: Edge) -> Result<()> {
    let (input, pads) = (cx.tensor(0)?, cx.ints(1)?);
    let rank = input.rank();
    require!(pads.len() == 2 * count, "the padding {pads:?} must have {} entries", 2 * count);
    require!(
        (count + 1..=count + 2).contains(&rank) && !input.sizes()[rank - count - 1..].contains(&0),
        "{} must have channels and {count} more dimensions, none of them empty",
        *input
    );
    let mut sizes = Dims::new();
    for (dim, &size) in input.sizes().iter().enumerate() {
        let ((before, after), size) = (margins(pads, dim, rank), size as i128);
        if dim >= rank - count {
            require!(
                size + before + after > 0,
                "the padding {pads:?} leaves nothing of {}",
                *input
            );
            let mirrored = edge == Edge::Replicate || before.max(after) < size;
            require!(mirrored, "the padding {pads:?} is too wide to reflect {}", *input);
        }
        sizes.push(to_size(size + before + after)?);
    }
    remap(cx, Source::of(input), 2, &sizes, &|dim, place| {
        let position = place as i128 - margins(pads, dim, rank).0;
        let last = input.sizes()[dim] as i128 - 1;
        match edge {
            Edge::Reflect => (last - (last - position.abs()).abs()) as usize,
            Edge::Replicate => position.clamp(0, last) as usize,
        }
    })
}

fn flip(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let (dims, sizes) = (DimSet::new(cx.ints(1)?, input.rank())?, input.sizes());
    remap(cx, Source::of(input), 2, sizes, &|dim, place| {
        if dims.contains(dim) { sizes[dim] - 1 - place } else { place }
    })
}

fn repeat(cx: &KernelContext) -> Result<()> {
    let (input, repeats) = (cx.tensor(0)?, to_sizes(cx.ints(1)?)?);
    require!(repeats.len() >= input.rank(), "the repeats {repeats:?} are too few for {}", *input);
    let added = std::iter::repeat_n(1, repeats.len() - input.rank());
    let tile: Dims = added.chain(input.sizes().iter().copied()).collect();
    let sizes: Dims =
        tile.iter().zip(&repeats).map(|(size, &times)| size.saturating_mul(times)).collect();
    let mut source = Source::of(input);
    source.selection.broadcast_to(&tile)?;
    remap(cx, source, 2, &sizes, &|dim, place| place % tile[dim])
}

fn roll(cx: &KernelContext) -> Result<()> {
    let (input, shifts, dims) = (cx.tensor(0)?, cx.ints(1)?, cx.ints(2)?);
    require!(
        shifts.len() == dims.len().max(1),
        "the shifts {shifts:?} do not match the dimensions {dims:?}"
    );
    if input.is_empty() {
        return Source::of(input).emit(cx, 3);
    }
    let wrapped = |shift: i64, size: usize| shift.rem_euclid(size as i64) as usize;
    if dims.is_empty() {
        let (dtype, mut out) =
            (input.dtype(), RawOutput::new(cx, 3, input.dtype(), input.sizes())?);
        Source::of(input).copy_to(cx, dtype, out.bytes())?;
        out.bytes().rotate_right(wrapped(shifts[0], input.len()) * dtype.size());
        return out.finish(cx);
    }
    let (sizes, mut totals) = (input.sizes(), [0; MAX_RANK]);
    for (&shift, &dim) in shifts.iter().zip(dims) {
        let dim = existing_dim(dim, input.rank())?;
        totals[dim] = (totals[dim] + wrapped(shift, sizes[dim])) % sizes[dim];
    }
    remap(cx, Source::of(input), 3, sizes, &|dim, place| {
        (place + sizes[dim] - totals[dim]) % sizes[dim]
    })
}
