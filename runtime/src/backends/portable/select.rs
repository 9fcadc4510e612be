//! Operators that find elements by their order.

use std::cmp::Ordering;

use crate::backends::common::*;

const LARGEST: Ordering = Ordering::Greater;
const SMALLEST: Ordering = Ordering::Less;

pub const KERNELS: Family = &[
    ("aten::amax.out", |cx| extreme(cx, Reduction::over_list(cx, 2)?, LARGEST, Some(3), None)),
    ("aten::amin.out", |cx| extreme(cx, Reduction::over_list(cx, 2)?, SMALLEST, Some(3), None)),
    ("aten::argmax.out", |cx| extreme(cx, Reduction::over_one(cx)?, LARGEST, None, Some(3))),
    ("aten::argmin.out", |cx| extreme(cx, Reduction::over_one(cx)?, SMALLEST, None, Some(3))),
    ("aten::max.dim_max", |cx| extreme(cx, Reduction::over_one(cx)?, LARGEST, Some(3), Some(4))),
    ("aten::min.dim_min", |cx| extreme(cx, Reduction::over_one(cx)?, SMALLEST, Some(3), Some(4))),
    ("aten::max.unary_out", |cx| extreme(cx, Reduction::over_all(cx)?, LARGEST, Some(1), None)),
    ("aten::min.unary_out", |cx| extreme(cx, Reduction::over_all(cx)?, SMALLEST, Some(1), None)),
    ("aten::topk.values", |cx| with_number!(cx.tensor(0)?.dtype(), T => top::<T>(cx))),
    ("aten::bucketize.Tensor_out", |cx| bucketize(cx, Operand::tensor(cx, 0)?)),
    ("aten::bucketize.Scalar_out", |cx| bucketize(cx, Operand::scalar(cx, 0)?)),
];

/// The position of the first NaN, or else of the first of the most extreme elements.
fn extreme_position<T: Number>(lane: &[T], wanted: Ordering) -> usize {
    let mut best = 0;
    for (position, x) in lane.iter().enumerate() {
        match x.partial_cmp(&lane[best]) {
            None => return position,
            Some(order) if order == wanted => best = position,
            Some(_) => {}
        }
    }
    best
}

fn extreme<'a>(
    cx: &KernelContext<'a>,
    reduction: Reduction<'a>,
    wanted: Ordering,
    values_out: Option<usize>,
    indices_out: Option<usize>,
) -> Result<()> {
    let (dtype, sizes) = (reduction.input.dtype(), &reduction.sizes);
    require!(reduction.lane_len > 0, "a reduced dimension of {} is empty", *reduction.input);
    with_number!(dtype, T => {
        let mut values = values_out.map(|arg| Output::new(cx, arg, dtype, sizes)).transpose()?;
        let mut indices =
            indices_out.map(|arg| Output::new(cx, arg, DType::I64, sizes)).transpose()?;
        for (index, lane) in reduction.lanes::<T>(cx, dtype)?.enumerate() {
            let position = extreme_position(lane, wanted);
            if let Some(values) = &mut values {
                values.elements()[index] = lane[position];
            }
            if let Some(indices) = &mut indices {
                indices.elements()[index] = position as i64;
            }
        }
        values.map_or(Ok(()), |values| values.finish(cx))?;
        indices.map_or(Ok(()), |indices| indices.finish(cx))
    })
}

/// The result is always sorted. NaN counts as the largest, and ties go to the earlier element.
fn top<T: Number>(cx: &KernelContext) -> Result<()> {
    let (input, k, largest) = (cx.tensor(0)?, to_size(cx.int(1)?)?, cx.bool(3)?);
    let dim = to_dim(cx.int(2)?, input.rank())?;
    let (dims, mut sizes) = (DimSet::only(dim), input.sizes().iter().copied().collect::<Dims>());
    let len = dims.lane_len(&sizes);
    require!(k <= len, "cannot take {k} elements along dimension {dim} of {}", *input);
    if let Some(size) = sizes.get_mut(dim) {
        *size = k;
    }
    let mut values = Output::<T>::in_lanes(cx, 5, input.dtype(), &sizes, dims)?;
    let mut indices = Output::<i64>::in_lanes(cx, 6, DType::I64, &sizes, dims)?;
    if values.is_empty() {
        return Ok(());
    }
    // Not `k`: rank 0 gives its element even when asked for none.
    let kept = dims.lane_len(&sizes);
    let order = cx.temp::<usize>(len)?;
    let results = values.elements().chunks_mut(kept).zip(indices.elements().chunks_mut(kept));
    for (lane, (values, indices)) in
        load_lanes::<T>(cx, input, input.dtype(), dims)?.chunks(len).zip(results)
    {
        sort_first(order, kept, &|a, b| {
            let (x, y) = if largest { (lane[b], lane[a]) } else { (lane[a], lane[b]) };
            x.partial_cmp(&y).unwrap_or_else(|| x.is_nan().cmp(&y.is_nan())).then(a.cmp(&b))
        });
        for ((value, index), &position) in values.iter_mut().zip(indices).zip(&*order) {
            (*value, *index) = (lane[position], position as i64);
        }
    }
    values.finish(cx)?;
    indices.finish(cx)
}

/// Puts the `count` first positions, by `compare`, at the front of `order`.
/// `compare` is `dyn` so that the sort is not compiled for each dtype.
fn sort_first(order: &mut [usize], count: usize, compare: &dyn Fn(usize, usize) -> Ordering) {
    order.iter_mut().enumerate().for_each(|(position, slot)| *slot = position);
    let compare = |a: &usize, b: &usize| compare(*a, *b);
    order.select_nth_unstable_by(count - 1, compare).0.sort_unstable_by(compare);
}

fn bucketize<'a>(cx: &KernelContext<'a>, input: Operand<'a>) -> Result<()> {
    let (boundaries, right) = (cx.tensor(1)?, cx.bool(3)?);
    require!(boundaries.rank() == 1, "the boundaries {} must have one dimension", *boundaries);
    let dtype = result_dtype(&[input, Operand::Tensor(boundaries)]);
    let result = if cx.bool(2)? { DType::I32 } else { DType::I64 };
    let out = Output::new(cx, 4, result, input.sizes())?;
    with_number!(dtype, T => {
        let boundaries = load_as::<T>(cx, boundaries, dtype)?;
        let values = input.load::<T>(cx, dtype, input.sizes())?;
        out.write(cx, values.iter().map(|&x| bucket(boundaries, x, right) as i64))
    })
}

/// NaN on either side sends the search to the right.
fn bucket<T: Number>(boundaries: &[T], x: T, right: bool) -> usize {
    let (mut low, mut high) = (0, boundaries.len());
    while low < high {
        let middle = low.midpoint(high);
        if boundaries[middle] > x || (!right && boundaries[middle] == x) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}
