//! Operators that turn each lane along one dimension into a lane of the same length.

use std::slice::Chunks;

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::cumsum.out", |cx| {
        let dtype = requested_dtype(cx, 2)?;
        with_arithmetic!(dtype, T => scan(cx, dtype, running_sum::<T>))
    }),
    ("aten::cummin.out", |cx| with_number!(cx.tensor(0)?.dtype(), T => running_minimum::<T>(cx))),
    ("aten::_softmax.out", |cx| {
        let dtype = softmax_dtype(cx)?;
        with_float!(dtype, T => scan(cx, dtype, softmax::<T>))
    }),
    ("aten::_log_softmax.out", |cx| {
        let dtype = softmax_dtype(cx)?;
        with_float!(dtype, T => scan(cx, dtype, log_softmax::<T>))
    }),
];

/// The first two arguments: a tensor and a dimension.
struct Scan<'a> {
    input: TensorView<'a>,
    dims: DimSet,
    /// At least 1, so that an empty tensor is simply cut into no lanes.
    lane_len: usize,
}

impl<'a> Scan<'a> {
    fn new(cx: &KernelContext<'a>) -> Result<Self> {
        let input = cx.tensor(0)?;
        let dims = DimSet::only(to_dim(cx.int(1)?, input.rank())?);
        Ok(Self { input, dims, lane_len: dims.lane_len(input.sizes()).max(1) })
    }

    fn lanes<T: Element>(&self, cx: &KernelContext<'a>, dtype: DType) -> Result<Chunks<'a, T>> {
        Ok(load_lanes(cx, self.input, dtype, self.dims)?.chunks(self.lane_len))
    }

    fn output<T: Element>(
        &self,
        cx: &KernelContext<'a>,
        arg: usize,
        dtype: DType,
    ) -> Result<Output<'a, T>> {
        Output::in_lanes(cx, arg, dtype, self.input.sizes(), self.dims)
    }
}

fn scan<T: Element>(cx: &KernelContext, dtype: DType, op: fn(&[T], &mut [T])) -> Result<()> {
    let scan = Scan::new(cx)?;
    let mut out = scan.output(cx, 3, dtype)?;
    for (lane, results) in scan.lanes(cx, dtype)?.zip(out.elements().chunks_mut(scan.lane_len)) {
        op(lane, results);
    }
    out.finish(cx)
}

fn running_sum<T: Arithmetic>(lane: &[T], results: &mut [T]) {
    let mut sum = T::Sum::ZERO;
    for (result, x) in results.iter_mut().zip(lane) {
        sum = sum.plus(x.cast());
        *result = sum.cast();
    }
}

/// Unlike `min`, it gives the last of equal elements and the last NaN.
fn running_minimum<T: Number>(cx: &KernelContext) -> Result<()> {
    let scan = Scan::new(cx)?;
    let (dtype, len) = (scan.input.dtype(), scan.lane_len);
    let (mut values, mut indices) = (scan.output(cx, 2, dtype)?, scan.output(cx, 3, DType::I64)?);
    let results = values.elements().chunks_mut(len).zip(indices.elements().chunks_mut(len));
    for (lane, (values, indices)) in scan.lanes::<T>(cx, dtype)?.zip(results) {
        let mut best = 0;
        for (position, &x) in lane.iter().enumerate() {
            if x.is_nan() || x <= lane[best] {
                best = position;
            }
            (values[position], indices[position]) = (lane[best], best as i64);
        }
    }
    values.finish(cx)?;
    indices.finish(cx)
}

/// Writes the exponentials of the distances from the lane's maximum; gives that and their sum.
fn exponentials<T: Float>(lane: &[T], results: &mut [T]) -> (T, f64) {
    let peak = lane.iter().copied().fold(lane[0], maximum);
    let mut sum = 0.0;
    for (result, &x) in results.iter_mut().zip(lane) {
        *result = (x - peak).exp();
        sum += result.cast::<f64>();
    }
    (peak, sum)
}

fn softmax<T: Float>(lane: &[T], results: &mut [T]) {
    let sum = T::from_f64(exponentials(lane, results).1);
    results.iter_mut().for_each(|result| *result = *result / sum);
}

fn log_softmax<T: Float>(lane: &[T], results: &mut [T]) {
    let (peak, sum) = exponentials(lane, results);
    let log_sum = T::from_f64(libm::log(sum));
    for (result, &x) in results.iter_mut().zip(lane) {
        *result = x - peak - log_sum;
    }
}
