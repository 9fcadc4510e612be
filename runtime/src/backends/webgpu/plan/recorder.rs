//! Builds a job: gives tensors their places in the device's memory, and notes down dispatches.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::array::{Array, Kind};
use super::shader::Shader;
use super::{CALL_BYTES, Dispatch, Job};
use crate::backends::common::{Dims, Operand, check_storable, integer_range, scalar_as};
use crate::error::ensure;
use crate::{DType, KernelContext, Result, Scalar, TensorMeta, TensorView};

/// Every block of the device's memory starts at a multiple of this.
pub const ALIGNMENT: usize = 8;
/// As in common.wgsl.
pub const GROUP_SIZE: usize = 64;
/// The most terms that one invocation joins. Mesa's software driver silently ends a shader's loops
/// after 65,535 turns in all, and a GPU's watchdog ends a dispatch that takes too long.
pub const MOST_TERMS: usize = 1 << 14;
/// The most workgroups along one dimension that every device takes.
const ROW_OF_GROUPS: usize = 65_535;
/// Keeps the number of every byte and element within an `i32`.
const LARGEST_BUFFER: u64 = 1 << 30;

/// Dense elements of any dtype. The start is in bytes.
#[derive(Clone, Copy)]
struct Stored {
    start: usize,
    dtype: DType,
    len: usize,
}

#[derive(Default)]
pub struct Recorder {
    buffer_limit: usize,
    sources: HashMap<(Shader, Kind), Arc<str>>,
    job: Job,
    /// The host's addresses of what is in the job's memory, and where there it starts.
    arenas: Vec<(Range<usize>, usize)>,
    constants: HashMap<Range<usize>, usize>,
    /// Blocks of scratch space. Each call gives back those that it took.
    spare: Vec<Range<usize>>,
    taken: Vec<Range<usize>>,
    /// Conversions that end the present call, the last first.
    pending: Vec<[Stored; 2]>,
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl Recorder {
    pub fn new(buffer_limit: u64) -> Self {
        Self { buffer_limit: buffer_limit.min(LARGEST_BUFFER) as usize, ..Self::default() }
    }

    pub fn start_job<'a>(&mut self, arenas: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let sources = std::mem::take(&mut self.sources);
        *self = Self { buffer_limit: self.buffer_limit, sources, ..Self::default() };
        for arena in arenas {
            let start = self.append(arena)?;
            self.arenas.push((addresses(arena), start));
        }
        self.job.kept = self.job.memory.len();
        Ok(())
    }

    pub fn finish_call(&mut self) {
        while let Some([source, result]) = self.pending.pop() {
            self.convert(source, result);
        }
        self.spare.append(&mut self.taken);
    }

    pub fn take_job(&mut self) -> Job {
        std::mem::take(&mut self.job)
    }

    fn grow(&mut self, bytes: usize) -> Result<Range<usize>> {
        let (start, limit) = (self.job.memory.len(), self.buffer_limit / ALIGNMENT * ALIGNMENT);
        ensure!(
            bytes <= limit - start,
            NotSupported,
            "the tensors do not fit the {limit} bytes that the device binds at once"
        );
        self.job.memory.resize(start + bytes.next_multiple_of(ALIGNMENT), 0);
        Ok(start..self.job.memory.len())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<usize> {
        let start = self.grow(bytes.len())?.start;
        self.job.memory[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(start)
    }

    fn reserve(&mut self, dtype: DType, len: usize) -> Result<Stored> {
        let bytes = len.saturating_mul(dtype.size());
        let fitting = (0..self.spare.len()).filter(|&index| self.spare[index].len() >= bytes);
        let block = match fitting.min_by_key(|&index| self.spare[index].len()) {
            Some(index) => self.spare.swap_remove(index),
            None => self.grow(bytes)?,
        };
        let start = block.start;
        self.taken.push(block);
        Ok(Stored { start, dtype, len })
    }

    /// Finds a tensor of the method by its address. What is in no arena is a constant.
    fn stored(&mut self, meta: &TensorMeta, bytes: &[u8]) -> Result<Stored> {
        Kind::of(meta.dtype())?;
        let own = addresses(bytes);
        let arena = self.arenas.iter().find(|(arena, _)| arena.contains(&own.start));
        let start = match (arena, self.constants.get(&own)) {
            (Some((arena, start)), _) => start + (own.start - arena.start),
            (None, Some(&start)) => start,
            (None, None) => {
                let start = self.append(bytes)?;
                *self.constants.entry(own).or_insert(start)
            }
        };
        Ok(Stored { start, dtype: meta.dtype(), len: meta.len() })
    }

    /// A row-major array that lasts until the end of the call.
    pub fn scratch(&mut self, kind: Kind, sizes: &[usize]) -> Result<Array> {
        let stored = self.reserve(kind.dtype(), sizes.iter().product())?;
        Ok(Array::row_major(kind, stored.start / 4, sizes))
    }

    /// The value that a number has in `dtype`.
    pub fn number(&mut self, cx: &KernelContext, value: Scalar, dtype: DType) -> Result<Array> {
        let kind = Kind::of(dtype)?;
        let start = match kind {
            Kind::Real => self.append(&scalar_as::<f32>(cx, value, dtype)?.to_le_bytes())?,
            Kind::Whole => self.append(&scalar_as::<i64>(cx, value, dtype)?.to_le_bytes())?,
        };
        Ok(Array::row_major(kind, start / 4, &[]))
    }

    /// The values that a tensor has in `dtype`.
    pub fn input(&mut self, tensor: TensorView, dtype: DType) -> Result<Array> {
        let kind = Kind::of(dtype)?;
        let mut stored = self.stored(&tensor, tensor.bytes())?;
        for next in [dtype, kind.dtype()] {
            if stored.dtype != next {
                let result = self.reserve(next, stored.len)?;
                self.convert(stored, result);
                stored = result;
            }
        }
        Ok(laid_out_as(&tensor, kind, stored))
    }

    pub fn operand(&mut self, cx: &KernelContext, operand: Operand, dtype: DType) -> Result<Array> {
        match operand {
            Operand::Tensor(tensor) => self.input(tensor, dtype),
            Operand::Scalar(value) => self.number(cx, value, dtype),
        }
    }

    /// Sizes an output. What is written to the array is rounded to `dtype` when the call ends.
    pub fn output(
        &mut self,
        cx: &KernelContext,
        arg: usize,
        dtype: DType,
        sizes: &[usize],
    ) -> Result<Array> {
        let (kind, mut tensor) = (Kind::of(dtype)?, cx.output(arg)?);
        check_storable(dtype, &tensor)?;
        tensor.resize(sizes)?;
        let meta = tensor.clone();
        let mut stored = self.stored(&meta, tensor.bytes_mut())?;
        for earlier in [dtype, kind.dtype()] {
            if stored.dtype != earlier {
                let source = self.reserve(earlier, stored.len)?;
                self.pending.push([source, stored]);
                stored = source;
            }
        }
        Ok(laid_out_as(&meta, kind, stored))
    }

    fn convert(&mut self, source: Stored, result: Stored) {
        let side = |Stored { start, dtype, len }| {
            // As in convert.wgsl.
            let encoding = match dtype {
                DType::Bool => 0,
                DType::F16 => 3,
                DType::BF16 => 4,
                DType::F32 => 5,
                _ if *integer_range(dtype).start() == 0 => 1,
                _ => 2,
            };
            [start, dtype.size(), encoding, len]
        };
        if result.len > 0 {
            let words = (result.start % 4 + result.len * result.dtype.size().min(4)).div_ceil(4);
            self.dispatch(
                Shader::Convert,
                Kind::Whole,
                words,
                &[side(source), side(result)].concat(),
            );
        }
    }

    /// Runs a shader in at least this many invocations. `call` holds the words of its `Call`.
    pub fn dispatch(&mut self, shader: Shader, kind: Kind, invocations: usize, call: &[usize]) {
        if invocations == 0 {
            return;
        }
        let groups = invocations.div_ceil(GROUP_SIZE);
        let rows = groups.div_ceil(ROW_OF_GROUPS);
        let source =
            self.sources.entry((shader, kind)).or_insert_with(|| shader.source(kind).into());
        let workgroups = [groups.div_ceil(rows) as u32, rows as u32];
        self.job.dispatches.push(Dispatch { shader: Arc::clone(source), workgroups });
        self.job.calls.extend(call.iter().flat_map(|&word| (word as u32).to_le_bytes()));
        self.job.calls.resize(self.job.dispatches.len() * CALL_BYTES, 0);
    }

    /// Fills `result` with a formula of up to three operands, which stretch to its sizes.
    pub fn map(
        &mut self,
        result: &Array,
        formula: &'static str,
        operands: &[&Array],
    ) -> Result<()> {
        let call = walk(&result.sizes, &[&[result], operands].concat())?;
        let shader = Shader::Map { formula, gives: result.kind };
        self.dispatch(shader, operands[0].kind, result.len(), &call);
        Ok(())
    }

    /// As [`map`](Self::map), into scratch space that is like the first operand.
    pub fn mapped(&mut self, formula: &'static str, operands: &[&Array]) -> Result<Array> {
        let result = self.scratch(operands[0].kind, &operands[0].sizes)?;
        self.map(&result, formula, operands)?;
        Ok(result)
    }
}

fn laid_out_as(meta: &TensorMeta, kind: Kind, stored: Stored) -> Array {
    let strides = meta.strides().into_iter().map(|stride| stride * kind.words()).collect();
    Array { kind, start: stored.start / 4, sizes: meta.sizes().iter().copied().collect(), strides }
}

/// The words of a `Walk` through `sizes` in row-major order, for up to four arrays.
pub fn walk(sizes: &[usize], arrays: &[&Array]) -> Result<Vec<usize>> {
    let strides = arrays.iter().map(|array| array.strides_for(sizes));
    let strides: Vec<Dims> = strides.collect::<Result<_>>()?;
    let mut axes: Vec<([usize; 4], usize)> = Vec::new();
    for (dim, &size) in sizes.iter().enumerate().rev().filter(|(_, size)| **size > 1) {
        let own = std::array::from_fn(|array| strides.get(array).map_or(0, |strides| strides[dim]));
        match axes.last_mut() {
            // An axis that carries on from the one before it costs no division.
            Some((inner, len)) if inner.map(|stride| stride.wrapping_mul(*len)) == own => {
                *len *= size
            }
            _ => axes.push((own, size)),
        }
    }
    let starts = (0..4).map(|index| arrays.get(index).map_or(0, |array| array.start));
    let head = starts.chain([sizes.iter().product(), axes.len(), 0, 0]);
    let axes = axes.iter().flat_map(|&(strides, size)| strides.into_iter().chain([size, 0, 0, 0]));
    Ok(head.chain(axes).collect())
}
