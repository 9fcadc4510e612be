//! A call's first tensor under other sizes and strides.

use super::*;

pub fn expanded<'a>(cx: &KernelContext<'a>) -> Result<Source<'a>> {
    let (input, given) = (cx.tensor(0)?, cx.ints(1)?);
    check_rank(given.len())?;
    let sizes = given.iter().enumerate().map(|(dim, &size)| {
        match (dim + input.rank()).checked_sub(given.len()) {
            Some(own) if size == -1 => Ok(input.sizes()[own]),
            _ => to_size(size),
        }
    });
    let mut source = Source::of(input);
    source.selection.broadcast_to(&sizes.collect::<Result<Dims>>()?)?;
    Ok(source)
}

pub fn permuted<'a>(cx: &KernelContext<'a>) -> Result<Source<'a>> {
    let (input, dims) = (cx.tensor(0)?, cx.ints(1)?);
    let rank = input.rank();
    require!(dims.len() == rank, "{dims:?} is not an order for the dimensions of {}", *input);
    DimSet::new(dims, rank)?;
    let mut source = Source::of(input);
    source.selection.permute(dims.iter().map(|dim| dim.rem_euclid(rank as i64) as usize));
    Ok(source)
}

pub fn transposed<'a>(cx: &KernelContext<'a>, [a, b]: [i64; 2]) -> Result<Source<'a>> {
    let input = cx.tensor(0)?;
    let (a, b) = (to_dim(a, input.rank())?, to_dim(b, input.rank())?);
    let mut source = Source::of(input);
    if a != b {
        source.selection.axes.swap(a, b);
    }
    Ok(source)
}
