//! Operators that choose elements by a mask.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::where.self_out", choose_by_condition),
    ("aten::masked_fill.Scalar_out", masked_fill),
    ("aten::masked_scatter.out", masked_scatter),
    ("aten::masked_select.out", masked_select),
    ("aten::nonzero.out", nonzero),
];

/// The row-major positions of the flags that are set.
pub fn set_positions<'a>(cx: &KernelContext<'a>, flags: &[Bool]) -> Result<&'a mut [usize]> {
    let set = || (0..flags.len()).filter(|&position| flags[position].into());
    let positions = cx.temp(set().count())?;
    positions.iter_mut().zip(set()).for_each(|(slot, position)| *slot = position);
    Ok(positions)
}

fn mask<'a>(cx: &KernelContext<'a>, arg: usize) -> Result<Operand<'a>> {
    let mask = cx.tensor(arg)?;
    check_mask(mask.dtype()).map(|()| Operand::Tensor(mask))
}

fn choose_by_condition(cx: &KernelContext) -> Result<()> {
    let choices = [Operand::tensor(cx, 1)?, Operand::tensor(cx, 2)?];
    choose(cx, mask(cx, 0)?, choices, result_dtype(&choices))
}

fn masked_fill(cx: &KernelContext) -> Result<()> {
    let (input, value) = (cx.tensor(0)?, cx.scalar(2)?);
    check_fits(value, input.dtype())?;
    choose(cx, mask(cx, 1)?, [Operand::Scalar(value), Operand::Tensor(input)], input.dtype())
}

fn choose<'a>(
    cx: &KernelContext<'a>,
    mask: Operand<'a>,
    [if_set, if_clear]: [Operand<'a>; 2],
    dtype: DType,
) -> Result<()> {
    let sizes = broadcast(mask.sizes(), &broadcast(if_set.sizes(), if_clear.sizes())?)?;
    let mut out = RawOutput::new(cx, 3, dtype, &sizes)?;
    if_clear.source(cx, dtype, &sizes)?.copy_to(cx, dtype, out.bytes())?;
    let flags = mask.load::<Bool>(cx, DType::Bool, &sizes)?;
    let chosen = if_set.source(cx, dtype, &sizes)?.dense(cx, dtype)?;
    with_element!(dtype, E => {
        let elements = cast_slice_mut::<_, E>(out.bytes()).iter_mut().zip(cast_slice(chosen));
        for ((element, &chosen), &flag) in elements.zip(flags) {
            if flag.into() {
                *element = chosen;
            }
        }
    });
    out.finish(cx)
}

fn masked_scatter(cx: &KernelContext) -> Result<()> {
    let (input, mask, source) = (cx.tensor(0)?, mask(cx, 1)?, cx.tensor(2)?);
    let (dtype, sizes) = (same_dtype(input, source)?, broadcast(input.sizes(), mask.sizes())?);
    let mut out = RawOutput::new(cx, 3, dtype, &sizes)?;
    Operand::Tensor(input).source(cx, dtype, &sizes)?.copy_to(cx, dtype, out.bytes())?;
    let positions = set_positions(cx, mask.load(cx, DType::Bool, &sizes)?)?;
    require!(
        positions.len() <= source.len(),
        "the mask asks for {} elements of {}",
        positions.len(),
        *source
    );
    Selection::new([Axis::picking(positions, 1)]).put(
        dtype,
        dense(cx, source, dtype)?,
        out.bytes(),
    );
    out.finish(cx)
}

fn masked_select(cx: &KernelContext) -> Result<()> {
    let (input, mask) = (cx.tensor(0)?, mask(cx, 1)?);
    let (dtype, sizes) = (input.dtype(), broadcast(input.sizes(), mask.sizes())?);
    let positions = set_positions(cx, mask.load(cx, DType::Bool, &sizes)?)?;
    let bytes = Operand::Tensor(input).source(cx, dtype, &sizes)?.dense(cx, dtype)?;
    Source { dtype, bytes, selection: Selection::new([Axis::picking(positions, 1)]) }.emit(cx, 2)
}

fn nonzero(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let positions = set_positions(cx, load(cx, input)?)?;
    let (axes, rank) = (Selection::row_major(input.sizes()).axes, input.rank());
    Output::new(cx, 1, DType::I64, &[positions.len(), rank])?.generate(cx, |element| {
        let axis = axes[element % rank];
        (positions[element / rank] / axis.stride % axis.len) as i64
    })
}
