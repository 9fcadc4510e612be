//! Reductions that combine all the elements of each lane.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::sum.IntList_out", |cx| sum(cx, Reduction::over_list(cx, 2)?, 3)),
    ("aten::mean.out", |cx| mean(cx, Reduction::over_list(cx, 2)?, 3)),
    ("aten::mean.dtype_out", |cx| mean(cx, Reduction::over_all(cx)?, 1)),
    ("aten::prod.int_out", |cx| product(cx, Reduction::over_one(cx)?, 3)),
    ("aten::prod.out", |cx| product(cx, Reduction::over_all(cx)?, 1)),
    ("aten::any.all_out", |cx| any(cx, Reduction::over_all(cx)?, 1)),
    ("aten::any.out", |cx| any(cx, Reduction::over_one(cx)?, 3)),
    ("aten::any.dims_out", |cx| any(cx, Reduction::over_listed(cx)?, 3)),
    ("aten::var.out", |cx| variance(cx, f64::from(u8::from(cx.bool(2)?)), None)),
    ("aten::var.correction_out", |cx| variance(cx, correction(cx)?, None)),
    ("aten::var_mean.correction_out", |cx| variance(cx, correction(cx)?, Some(5))),
];

pub fn total<T: Arithmetic>(lane: &[T]) -> T::Sum {
    lane.iter().fold(T::Sum::ZERO, |sum, x| sum.plus(x.cast()))
}

fn sum<'a>(cx: &KernelContext<'a>, reduction: Reduction<'a>, dtype_arg: usize) -> Result<()> {
    let dtype = requested_dtype(cx, dtype_arg)?;
    with_arithmetic!(dtype, T => {
        let out = Output::<T>::new(cx, dtype_arg + 1, dtype, &reduction.sizes)?;
        out.write(cx, reduction.lanes::<T>(cx, dtype)?.map(|lane| total(lane).cast()))
    })
}

fn mean<'a>(cx: &KernelContext<'a>, reduction: Reduction<'a>, dtype_arg: usize) -> Result<()> {
    let (dtype, count) = (requested_dtype(cx, dtype_arg)?, reduction.lane_len as f64);
    with_float!(dtype, T => {
        let out = Output::<T>::new(cx, dtype_arg + 1, dtype, &reduction.sizes)?;
        // Unlike a sum, PyTorch's mean does not round its input to a 16-bit `dtype`.
        out.write(cx, reduction.lanes::<T>(cx, T::DTYPE)?.map(|lane| (total(lane) / count).cast()))
    })
}

fn product<'a>(cx: &KernelContext<'a>, reduction: Reduction<'a>, dtype_arg: usize) -> Result<()> {
    let dtype = requested_dtype(cx, dtype_arg)?;
    with_arithmetic!(dtype, T => {
        let out = Output::new(cx, dtype_arg + 1, dtype, &reduction.sizes)?;
        let lanes = reduction.lanes::<T>(cx, dtype)?;
        out.write(cx, lanes.map(|lane| lane.iter().copied().fold(T::ONE, T::times)))
    })
}

fn any<'a>(cx: &KernelContext<'a>, reduction: Reduction<'a>, out: usize) -> Result<()> {
    let out = Output::new(cx, out, DType::Bool, &reduction.sizes)?;
    let lanes = reduction.lanes::<Bool>(cx, DType::Bool)?;
    out.write(cx, lanes.map(|lane| Bool::from(lane.iter().any(|&flag| flag.into()))))
}

/// The mean of a lane, and the sum of the squared distances from it.
pub struct Moments {
    pub mean: f64,
    squares: f64,
    count: f64,
}

impl Moments {
    pub fn of<T: Float>(lane: &[T]) -> Self {
        let count = lane.len() as f64;
        let mean = match lane {
            // Summing would round or overflow, and leave a constant lane with some variance.
            [first, rest @ ..] if rest.iter().all(|x| x == first) => first.cast(),
            _ => total(lane).cast::<f64>() / count,
        };
        let distances = lane.iter().map(|x| x.cast::<f64>() - mean);
        Self { mean, squares: distances.map(|distance| distance * distance).sum(), count }
    }

    pub fn variance(&self, correction: f64) -> f64 {
        if self.count == 0.0 {
            return f64::NAN;
        }
        self.squares / maximum(self.count - correction, 0.0)
    }
}

fn variance(cx: &KernelContext, correction: f64, mean_out: Option<usize>) -> Result<()> {
    let reduction = Reduction::over_list(cx, 3)?;
    let dtype = reduction.input.dtype();
    let output = |arg| Output::<f64>::new(cx, arg, dtype, &reduction.sizes);
    with_float!(dtype, T => {
        let (mut variances, mut means) = (output(4)?, mean_out.map(output).transpose()?);
        for (index, lane) in reduction.lanes::<T>(cx, dtype)?.enumerate() {
            let moments = Moments::of(lane);
            variances.elements()[index] = moments.variance(correction);
            if let Some(means) = &mut means {
                means.elements()[index] = moments.mean;
            }
        }
        variances.finish(cx)?;
        means.map_or(Ok(()), |means| means.finish(cx))
    })
}
