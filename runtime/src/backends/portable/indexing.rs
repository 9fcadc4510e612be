//! Reading the elements that tensors of indices point at.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::mask::set_positions;
use crate::MAX_RANK;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::index_select.out", index_select),
    ("aten::embedding.out", embedding),
    ("aten::gather.out", gather),
    ("aten::index.Tensor_out", index),
    ("aten::repeat_interleave.Tensor_out", repeat_positions),
];

fn load_positions<'a>(
    cx: &KernelContext<'a>,
    indices: TensorView<'a>,
    size: usize,
) -> Result<&'a [usize]> {
    let positions = cx.temp(indices.len())?;
    for (position, &index) in positions.iter_mut().zip(load_indices(cx, indices)?) {
        *position = to_position(index, size)?;
    }
    Ok(positions)
}

fn index_select(cx: &KernelContext) -> Result<()> {
    let (input, indices) = (cx.tensor(0)?, cx.tensor(2)?);
    let dim = to_dim(cx.int(1)?, input.rank())?;
    require!(indices.rank() <= 1, "the indices {} have more than one dimension", *indices);
    let positions = load_positions(cx, indices, DimSet::only(dim).lane_len(input.sizes()))?;
    let mut source = Source::of(input);
    if input.rank() == 0 {
        require!(
            positions.len() == 1,
            "a tensor of rank 0 takes one index, not {}",
            positions.len()
        );
    } else {
        source.selection.pick(dim, positions);
    }
    source.emit(cx, 3)
}

fn embedding(cx: &KernelContext) -> Result<()> {
    let (table, indices) = (cx.tensor(0)?, cx.tensor(1)?);
    let &[rows, width] = table.sizes() else {
        return Err(error!(InvalidArgument, "the weight {} is not a matrix", *table));
    };
    let mut source = Source::of(table);
    source.selection.pick(0, load_positions(cx, indices, rows)?);
    source.emit_shaped(cx, 5, &with_dim_inserted(indices.sizes(), indices.rank(), width)?)
}

/// Gathering and scattering take a tensor of rank 0 for one of sizes `[1]`.
pub fn at_least_one_dim(sizes: &[usize]) -> &[usize] {
    if sizes.is_empty() { &[1] } else { sizes }
}

/// For each index, the element of `whole` that has the index's coordinates, except that along
/// `dim` it is where the index says. Nothing is asked of an empty tensor of indices.
pub fn along_dim<'a>(
    cx: &KernelContext<'a>,
    mut whole: Selection<'a>,
    dim: i64,
    indices: TensorView<'a>,
) -> Result<Selection<'a>> {
    let dim = to_dim(dim, whole.axes.len())?;
    if indices.is_empty() {
        return Ok(Selection::new([Axis::new(0, 0)]));
    }
    if whole.axes.is_empty() {
        whole.axes.push(Axis::new(1, 0));
    }
    let (sizes, lens) = (whole.sizes(), at_least_one_dim(indices.sizes()));
    require!(
        lens.len() == sizes.len()
            && (0..lens.len()).all(|other| other == dim || lens[other] <= sizes[other]),
        "the indices {} do not fit sizes {sizes:?} outside dimension {dim}",
        *indices
    );
    let stride = whole.axes[dim].stride;
    for (other, &len) in lens.iter().enumerate() {
        whole.slice(other, 0, len, usize::from(other != dim));
    }
    let offsets = whole.offsets(cx)?;
    for (offset, &index) in offsets.iter_mut().zip(load_indices(cx, indices)?) {
        *offset += to_position(index, sizes[dim])? * stride;
    }
    Ok(Selection::new([Axis::picking(offsets, 1)]))
}

fn gather(cx: &KernelContext) -> Result<()> {
    let (source, indices) = (Source::of(cx.tensor(0)?), cx.tensor(2)?);
    let selection = along_dim(cx, source.selection, cx.int(1)?, indices)?;
    Source { selection, ..source }.emit_shaped(cx, 4, indices.sizes())
}

/// One tensor in a list of indices, and the dimensions that it stands for.
struct Entry<'a> {
    tensor: TensorView<'a>,
    dims: Range<usize>,
    /// For a mask, the row-major positions at which it is set.
    set: Option<&'a [usize]>,
}

/// Indexing by the second argument, a list of optional tensors, as in `x[:, i, mask]`.
pub struct Indexing<'a> {
    whole: Selection<'a>,
    entries: ArrayVec<Entry<'a>, MAX_RANK>,
    /// The sizes to which the entries broadcast.
    block: Dims,
    /// How many dimensions come before the block in the result.
    block_dim: usize,
    /// The sizes of the result.
    pub sizes: Dims,
}

impl<'a> Indexing<'a> {
    pub fn new(cx: &KernelContext<'a>, whole: Selection<'a>) -> Result<Self> {
        let (list, own) = (cx.tensors(1)?, whole.sizes());
        require!(list.len() <= own.len(), "{} indices are too many for sizes {own:?}", list.len());
        let (mut entries, mut block, mut next) = (ArrayVec::<Entry, _>::new(), Dims::new(), 0);
        for index in 0..list.len() {
            let tensor = list.optional(index)?;
            let mask = tensor.filter(|tensor| is_mask(tensor.dtype()));
            let dims = next..next + mask.map_or(1, |mask| mask.rank());
            require!(dims.end <= own.len(), "the indices are too many for sizes {own:?}");
            next = dims.end;
            let Some(tensor) = tensor else { continue };
            let set = if mask.is_some() {
                require!(
                    tensor.sizes() == &own[dims.clone()],
                    "the mask {} does not fit sizes {own:?}",
                    *tensor
                );
                let set = &*set_positions(cx, load(cx, tensor)?)?;
                block = broadcast(&block, &[set.len()])?;
                Some(set)
            } else {
                block = broadcast(&block, tensor.sizes())?;
                None
            };
            entries.push(Entry { tensor, dims, set });
        }
        require!(!entries.is_empty(), "the list holds no indices");
        // The block takes the place of the indexed dimensions if they are together, else the front.
        let together = entries.windows(2).all(|pair| pair[0].dims.end == pair[1].dims.start);
        let block_dim = if together { entries[0].dims.start } else { 0 };
        let mut indexing = Self { whole, entries, block, block_dim, sizes: Dims::new() };
        let (others, block) = (indexing.others().sizes(), &indexing.block);
        check_rank(others.len() + block.len())?;
        indexing.sizes =
            others[..block_dim].iter().chain(block).chain(&others[block_dim..]).copied().collect();
        Ok(indexing)
    }

    /// The dimensions that no entry stands for.
    fn others(&self) -> Selection<'a> {
        let mut others = self.whole.clone();
        let free = |dim: &usize| self.entries.iter().all(|entry| !entry.dims.contains(dim));
        others.permute((0..self.whole.axes.len()).filter(free));
        others
    }

    /// The elements of the result, in its row-major order.
    pub fn selection(&self, cx: &KernelContext<'a>) -> Result<Selection<'a>> {
        let mut selection = self.others();
        if self.sizes.contains(&0) {
            // With nothing to move, PyTorch looks only for indices into an empty dimension.
            let into_nothing = |entry: &Entry| {
                self.whole.axes[entry.dims.clone()].iter().any(|axis| axis.len == 0)
            };
            require!(
                self.block.contains(&0) || !self.entries.iter().any(into_nothing),
                "an empty dimension cannot be indexed"
            );
            return Ok(Selection::new([Axis::new(0, 0)]));
        }
        let offsets = cx.temp::<usize>(Selection::row_major(&self.block).len())?;
        for entry in &self.entries {
            self.add_offsets(cx, entry, offsets)?;
        }
        selection.push(Axis::picking(offsets, 1))?;
        selection.axes[self.block_dim..].rotate_right(1);
        Ok(selection)
    }

    fn add_offsets(
        &self,
        cx: &KernelContext<'a>,
        entry: &Entry<'a>,
        offsets: &mut [usize],
    ) -> Result<()> {
        let axes = &self.whole.axes[entry.dims.clone()];
        if let Some(set) = entry.set {
            // A mask is a list along the last dimension of the block.
            let masked = Selection::new(axes.iter().copied()).offsets(cx)?;
            for (offset, &position) in offsets.iter_mut().zip(set.iter().cycle()) {
                *offset += masked[position];
            }
            return Ok(());
        }
        let indices = bytemuck::cast_slice(load_indices(cx, entry.tensor)?);
        let mut indices = Source::row_major(DType::I64, indices, entry.tensor.sizes());
        indices.selection.broadcast_to(&self.block)?;
        for (offset, &index) in offsets.iter_mut().zip(indices.load(cx)?) {
            *offset += wrap_position(index, axes[0].len)? * axes[0].stride;
        }
        Ok(())
    }
}

fn index(cx: &KernelContext) -> Result<()> {
    let source = Source::of(cx.tensor(0)?);
    let indexing = Indexing::new(cx, source.selection)?;
    let out = RawOutput::new(cx, 2, source.dtype, &indexing.sizes)?;
    Source { selection: indexing.selection(cx)?, ..source }.emit_to(cx, out)
}

/// Gives each position as many times as the input says.
fn repeat_positions(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    require!(input.rank() == 1, "the repeats {} must have one dimension", *input);
    require!(is_integral(input.dtype()), "the repeats {} must be integers", *input);
    let counts = load::<i64>(cx, input)?;
    let total = counts
        .iter()
        .try_fold(0, |total, &count| to_size(count).map(|count| count.saturating_add(total)))?;
    if let Some(promised) = cx.optional(1, KernelContext::int)?.filter(|_| !counts.is_empty()) {
        require!(to_size(promised)? == total, "the repeats add up to {total}, not {promised}");
    }
    let positions = (0_i64..)
        .zip(counts)
        .flat_map(|(position, &count)| std::iter::repeat_n(position, count as usize));
    Output::new(cx, 2, input.dtype(), &[total])?.write(cx, positions)
}
