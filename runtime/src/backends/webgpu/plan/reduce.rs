//! Reductions and softmax, each as a few passes of `fold.wgsl` and `map.wgsl`.

use super::Family;
use super::array::{Array, Kind};
use super::elementwise::{MAXIMUM, MINIMUM, QUOTIENT, SAME, TIMES, float_input};
use super::recorder::{Recorder, walk};
use super::shader::{Fold, Shader};
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::sum.IntList_out", |r, cx| total(r, cx, Reduction::over_list(cx, 2)?, 3, SUM)),
    ("aten::prod.int_out", |r, cx| total(r, cx, Reduction::over_one(cx)?, 3, PRODUCT)),
    ("aten::prod.out", |r, cx| total(r, cx, Reduction::over_all(cx)?, 1, PRODUCT)),
    ("aten::mean.out", |r, cx| mean(r, cx, Reduction::over_list(cx, 2)?, 3)),
    ("aten::mean.dtype_out", |r, cx| mean(r, cx, Reduction::over_all(cx)?, 1)),
    ("aten::any.all_out", |r, cx| plain(r, cx, Reduction::over_all(cx)?, 1, DType::Bool, SUM)),
    ("aten::any.out", |r, cx| plain(r, cx, Reduction::over_one(cx)?, 3, DType::Bool, SUM)),
    ("aten::any.dims_out", |r, cx| plain(r, cx, Reduction::over_listed(cx)?, 3, DType::Bool, SUM)),
    ("aten::var.out", |r, cx| variance(r, cx, f64::from(u8::from(cx.bool(2)?)), None)),
    ("aten::var.correction_out", |r, cx| variance(r, cx, correction(cx)?, None)),
    ("aten::var_mean.correction_out", |r, cx| variance(r, cx, correction(cx)?, Some(5))),
    ("aten::amax.out", |r, cx| extreme(r, cx, Reduction::over_list(cx, 2)?, MAX, Some(3), None)),
    ("aten::amin.out", |r, cx| extreme(r, cx, Reduction::over_list(cx, 2)?, MIN, Some(3), None)),
    ("aten::argmax.out", |r, cx| extreme(r, cx, Reduction::over_one(cx)?, MAX, None, Some(3))),
    ("aten::argmin.out", |r, cx| extreme(r, cx, Reduction::over_one(cx)?, MIN, None, Some(3))),
    ("aten::max.dim_max", |r, cx| extreme(r, cx, Reduction::over_one(cx)?, MAX, Some(3), Some(4))),
    ("aten::min.dim_min", |r, cx| extreme(r, cx, Reduction::over_one(cx)?, MIN, Some(3), Some(4))),
    ("aten::max.unary_out", |r, cx| extreme(r, cx, Reduction::over_all(cx)?, MAX, Some(1), None)),
    ("aten::min.unary_out", |r, cx| extreme(r, cx, Reduction::over_all(cx)?, MIN, Some(1), None)),
    ("aten::_softmax.out", |r, cx| softmax(r, cx, false)),
    ("aten::_log_softmax.out", |r, cx| softmax(r, cx, true)),
];

const SUM: Fold = Fold { nothing: "Value()", joined: "plus(a, b)" };
const PRODUCT: Fold = Fold { nothing: "from_count(1)", joined: TIMES };
const MAX: Fold = Fold { nothing: "least()", joined: MAXIMUM };
const MIN: Fold = Fold { nothing: "greatest()", joined: MINIMUM };

/// The most elements that one invocation joins.
const PIECE_LEN: usize = 64;

/// Joins each lane. The result is row-major, and keeps the joined dimensions with size 1.
fn fold(r: &mut Recorder, input: &Array, dims: DimSet, how: Fold) -> Result<Array> {
    let (kind, rank) = (input.kind, input.sizes.len());
    let sizes: Dims =
        (0..rank).map(|dim| if dims.contains(dim) { 1 } else { input.sizes[dim] }).collect();
    let (lanes, mut lane_len) = (sizes.iter().product(), dims.lane_len(&input.sizes));
    let mut source = input.permuted(dims.innermost(rank));
    loop {
        let pieces = lane_len.div_ceil(PIECE_LEN).max(1);
        let result = r.scratch(kind, &[lanes, pieces])?;
        let mut call = vec![result.start, kind.words(), lanes, lane_len, pieces, PIECE_LEN, 0, 0];
        call.extend(walk(&source.sizes, &[&source])?);
        r.dispatch(Shader::Fold(how), kind, result.len(), &call);
        if pieces == 1 {
            return Ok(result.reshaped(&sizes));
        }
        (source, lane_len) = (result, pieces);
    }
}

/// Copies what [`fold`] gave into an output, which may lack the joined dimensions.
pub fn deliver(r: &mut Recorder, result: &Array, folded: &Array) -> Result<()> {
    r.map(result, SAME, &[&folded.reshaped(&result.sizes)])
}

fn plain(
    r: &mut Recorder,
    cx: &KernelContext,
    reduction: Reduction,
    out: usize,
    dtype: DType,
    how: Fold,
) -> Result<()> {
    let result = r.output(cx, out, dtype, &reduction.sizes)?;
    let input = r.input(reduction.input, dtype)?;
    let folded = fold(r, &input, reduction.dims, how)?;
    deliver(r, &result, &folded)
}

fn total(
    r: &mut Recorder,
    cx: &KernelContext,
    reduction: Reduction,
    dtype_arg: usize,
    how: Fold,
) -> Result<()> {
    plain(r, cx, reduction, dtype_arg + 1, requested_dtype(cx, dtype_arg)?, how)
}

pub fn sum_divided(
    r: &mut Recorder,
    cx: &KernelContext,
    input: &Array,
    dims: DimSet,
    divisor: f64,
) -> Result<Array> {
    let sums = fold(r, input, dims, SUM)?;
    let divisor = r.number(cx, Scalar::Double(divisor), input.kind.dtype())?;
    r.mapped(QUOTIENT, &[&sums, &divisor])
}

fn mean(
    r: &mut Recorder,
    cx: &KernelContext,
    reduction: Reduction,
    dtype_arg: usize,
) -> Result<()> {
    let dtype = requested_dtype(cx, dtype_arg)?;
    if !dtype.is_float() {
        return Err(unsupported(dtype));
    }
    let result = r.output(cx, dtype_arg + 1, dtype, &reduction.sizes)?;
    // Unlike a sum, PyTorch's mean does not round its input to a 16-bit `dtype`.
    let input = r.input(reduction.input, DType::F32)?;
    let means = sum_divided(r, cx, &input, reduction.dims, reduction.lane_len as f64)?;
    deliver(r, &result, &means)
}

fn variance(
    r: &mut Recorder,
    cx: &KernelContext,
    correction: f64,
    mean_out: Option<usize>,
) -> Result<()> {
    let (dtype, reduction) = (float_input(cx)?.dtype(), Reduction::over_list(cx, 3)?);
    let result = r.output(cx, 4, dtype, &reduction.sizes)?;
    let (input, count) = (r.input(reduction.input, dtype)?, reduction.lane_len as f64);
    let means = sum_divided(r, cx, &input, reduction.dims, count)?;
    let squares = r.mapped("(a - b) * (a - b)", &[&input, &means])?;
    let freedom = if count == 0.0 { 0.0 } else { maximum(count - correction, 0.0) };
    let variances = sum_divided(r, cx, &squares, reduction.dims, freedom)?;
    deliver(r, &result, &variances)?;
    mean_out.map_or(Ok(()), |arg| {
        let result = r.output(cx, arg, dtype, &reduction.sizes)?;
        deliver(r, &result, &means)
    })
}

fn extreme(
    r: &mut Recorder,
    cx: &KernelContext,
    reduction: Reduction,
    how: Fold,
    values_out: Option<usize>,
    indices_out: Option<usize>,
) -> Result<()> {
    let Reduction { input, dims, lane_len, ref sizes, .. } = reduction;
    require!(lane_len > 0, "a reduced dimension of {} is empty", *input);
    let values = values_out.map(|arg| r.output(cx, arg, input.dtype(), sizes)).transpose()?;
    let indices = indices_out.map(|arg| r.output(cx, arg, DType::I64, sizes)).transpose()?;
    let input = r.input(input, input.dtype())?;
    let best = fold(r, &input, dims, how)?;
    values.map_or(Ok(()), |values| deliver(r, &values, &best))?;
    let Some(indices) = indices else { return Ok(()) };

    // An array that is never read: the place of each element is its position in its lane.
    let size_in_lane = |(dim, &size)| if dims.contains(dim) { size } else { 1 };
    let lane: Dims = input.sizes.iter().enumerate().map(size_in_lane).collect();
    let positions = Array::row_major(Kind::Real, 0, &lane);
    let matches = r.scratch(Kind::Whole, &input.sizes)?;
    let formula = "Whole(select(~0u, at.w, equal(a, b) || is_nan(a)), 0u)";
    r.map(&matches, formula, &[&input, &best, &positions])?;
    let first = fold(r, &matches, dims, MIN)?;
    deliver(r, &indices, &first)
}

fn softmax(r: &mut Recorder, cx: &KernelContext, logarithmic: bool) -> Result<()> {
    let input = float_input(cx)?;
    let (dtype, dims) = (input.dtype(), DimSet::only(to_dim(cx.int(1)?, input.rank())?));
    let result = r.output(cx, 3, softmax_dtype(cx)?, input.sizes())?;
    if result.is_empty() {
        return Ok(());
    }
    let input = r.input(input, dtype)?;
    let peaks = fold(r, &input, dims, MAX)?;
    let powers = r.mapped("exponential(a - b)", &[&input, &peaks])?;
    let sums = fold(r, &powers, dims, SUM)?;
    if !logarithmic {
        return r.map(&result, QUOTIENT, &[&powers, &sums]);
    }
    // In two dispatches, because a driver may add the small logarithm to the large peak first.
    r.map(&result, "a - b", &[&input, &peaks])?;
    r.map(&result, "a - logarithm(b)", &[&result, &sums])
}
