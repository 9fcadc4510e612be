//! Copies that reorder or repeat elements.

use super::keys::{BROADCAST, FULL, ONE_TO_ONE, Slot};
use super::machine::Machine;
use super::strided::Strided;
use super::transpose::{SIDE, transpose};
use super::{Call, Family};
use crate::backends::common::{Selection, expanded, permuted, transposed};
use crate::{KernelContext, Result};

pub const KERNELS: Family = &[
    ("aten::clone.out", ONE_TO_ONE, |m, cx| clone(m, cx, 2)),
    ("dim_order_ops::_clone_dim_order.out", ONE_TO_ONE, |m, cx| clone(m, cx, 3)),
    ("dim_order_ops::_to_dim_order_copy.out", ONE_TO_ONE, |m, cx| clone(m, cx, 3)),
    ("aten::expand_copy.out", &[BROADCAST, FULL, Slot::Returned], |m, cx| {
        copy(m, cx, expanded(cx)?.selection, 3)
    }),
    ("aten::permute_copy.out", ONE_TO_ONE, |m, cx| copy(m, cx, permuted(cx)?.selection, 2)),
    ("aten::transpose_copy.int_out", ONE_TO_ONE, |m, cx| {
        copy(m, cx, transposed(cx, [cx.int(1)?, cx.int(2)?])?.selection, 3)
    }),
];

fn clone(machine: &Machine, cx: &KernelContext, out: usize) -> Result<Call> {
    copy(machine, cx, Selection::of(cx.tensor(0)?.meta()), out)
}

/// Copies a selection of the first argument.
fn copy<'a>(
    machine: &Machine,
    cx: &KernelContext<'a>,
    selection: Selection<'a>,
    out: usize,
) -> Result<Call> {
    let (input, mut out) = (cx.tensor(0)?, cx.output(out)?);
    out.resize(&selection.sizes())?;
    let source = Strided::<f32>::new(input, selection, &out)?;
    let Some([rows, columns]) = source.transposed() else {
        machine.split(out.data_mut()?, 1, 1, |position, part| source.read(position, part));
        return Ok(Call::Done);
    };
    let matrix = rows.len * columns.len;
    machine.split(out.data_mut()?, SIDE * columns.len, 2, |mut position, mut part| {
        // A part may start in one matrix and end in another.
        while let Some(target) = part.split_off_mut(..part.len().min(matrix - position % matrix))
            && !target.is_empty()
        {
            let memory = source.memory_from(position);
            transpose(machine.arch, memory, columns.stride, target, columns.len);
            position += target.len();
        }
    });
    Ok(Call::Done)
}
