//! Copies that keep each element at its index. The output decides the dimension order.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::alias_copy.out", |cx| clone(cx, 1)),
    ("aten::detach_copy.out", |cx| clone(cx, 1)),
    ("aten::lift_fresh_copy.out", |cx| clone(cx, 1)),
    ("aten::clone.out", |cx| clone(cx, 2)),
    ("dim_order_ops::_clone_dim_order.out", |cx| clone(cx, 3)),
    ("et_copy::_d2h_copy.out", |cx| clone(cx, 1)),
    ("et_copy::_h2d_copy.out", |cx| clone(cx, 1)),
    ("aten::_to_copy.out", convert),
    ("dim_order_ops::_to_dim_order_copy.out", convert),
    ("aten::copy.out", copy),
    ("aten::copy_", copy_in_place),
    ("aten::tril.out", lower_triangle),
];

fn clone(cx: &KernelContext, out: usize) -> Result<()> {
    Source::of(cx.tensor(0)?).emit(cx, out)
}

fn convert(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    Source::of(input).emit_to(cx, RawOutput::as_declared(cx, 3, input.sizes())?)
}

fn copy(cx: &KernelContext) -> Result<()> {
    let (like, source) = (cx.tensor(0)?, Operand::tensor(cx, 1)?);
    source.source(cx, like.dtype(), like.sizes())?.emit(cx, 3)
}

fn copy_in_place(cx: &KernelContext) -> Result<()> {
    let sizes: Dims = cx.peek(0, |target| target.sizes().iter().copied().collect())?;
    let mut source = Source::apart_from(cx, 1, 0)?;
    source.selection.broadcast_to(&sizes)?;
    source.emit_to(cx, RawOutput::as_declared(cx, 0, &sizes)?)
}

fn lower_triangle(cx: &KernelContext) -> Result<()> {
    let (input, diagonal) = (cx.tensor(0)?, cx.int(1)?);
    let &[.., rows, columns] = input.sizes() else {
        return Err(error!(InvalidArgument, "{} must have at least two dimensions", *input));
    };
    let dtype = input.dtype();
    let mut out = RawOutput::new(cx, 2, dtype, input.sizes())?;
    Source::of(input).copy_to(cx, dtype, out.bytes())?;
    for (line, row) in out.bytes().chunks_mut(columns.max(1) * dtype.size()).zip((0..rows).cycle())
    {
        let kept = diagonal.saturating_add(row as i64 + 1).clamp(0, columns as i64);
        line[kept as usize * dtype.size()..].fill(0);
    }
    out.finish(cx)
}
