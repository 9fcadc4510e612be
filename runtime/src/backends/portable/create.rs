//! Operators that make a tensor from numbers. The output decides the dtype.

use crate::backends::common::*;

const ZERO: Scalar = Scalar::Int(0);
const ONE: Scalar = Scalar::Int(1);

pub const KERNELS: Family = &[
    ("aten::zeros.out", |cx| full(cx, &to_sizes(cx.ints(0)?)?, ZERO, 1)),
    ("aten::ones.out", |cx| full(cx, &to_sizes(cx.ints(0)?)?, ONE, 1)),
    ("aten::full.out", |cx| full(cx, &to_sizes(cx.ints(0)?)?, cx.scalar(1)?, 2)),
    ("aten::full_like.out", |cx| full(cx, cx.tensor(0)?.sizes(), cx.scalar(1)?, 3)),
    ("aten::scalar_tensor.out", |cx| full(cx, &[], cx.scalar(0)?, 1)),
    ("aten::fill.Scalar_out", |cx| full(cx, cx.tensor(0)?.sizes(), cx.scalar(1)?, 2)),
    ("aten::fill.Tensor_out", fill_from_tensor),
    // Any contents would do; zeros make runs repeatable.
    ("aten::empty.out", |cx| full(cx, &to_sizes(cx.ints(0)?)?, ZERO, 2)),
    ("dim_order_ops::_empty_dim_order.out", |cx| full(cx, &to_sizes(cx.ints(0)?)?, ZERO, 2)),
    ("aten::arange.out", |cx| range(cx, [ZERO, cx.scalar(0)?, ONE], 1)),
    ("aten::arange.start_out", |cx| range(cx, [cx.scalar(0)?, cx.scalar(1)?, cx.scalar(2)?], 3)),
];

/// Sets every element of an output.
pub fn fill<'a>(cx: &KernelContext<'a>, out: &mut RawOutput<'a>, value: Scalar) -> Result<()> {
    let dtype = out.dtype();
    let len = out.bytes().len() / dtype.size();
    // PyTorch lets a single 16-bit float overflow to infinity.
    if len > 1 || (len == 1 && !matches!(dtype, DType::F16 | DType::BF16)) {
        check_fits(value, dtype)?;
    }
    Operand::Scalar(value).source(cx, dtype, &[len])?.copy_to(cx, dtype, out.bytes())
}

fn full(cx: &KernelContext, sizes: &[usize], value: Scalar, out: usize) -> Result<()> {
    let mut out = RawOutput::as_declared(cx, out, sizes)?;
    fill(cx, &mut out, value)?;
    out.finish(cx)
}

fn fill_from_tensor(cx: &KernelContext) -> Result<()> {
    let (input, value) = (cx.tensor(0)?, cx.tensor(1)?);
    require!(value.rank() == 0, "the value {} must have rank 0", *value);
    Operand::Tensor(value).source(cx, input.dtype(), input.sizes())?.emit(cx, 2)
}

fn range_len(numbers: [Scalar; 3]) -> Result<usize> {
    let [start, end, step] = numbers.map(Scalar::to_f64);
    let (towards_end, len) =
        if let [Scalar::Int(start), Scalar::Int(end), Scalar::Int(step)] = numbers {
            let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
            let len = distance.unsigned_abs().div_ceil(step.unsigned_abs().max(1).into());
            (distance >= 0, len)
        } else {
            ((end - start) * step.signum() >= 0.0, ((end - start) / step).ceil() as u128)
        };
    let finite = start.is_finite() && end.is_finite() && step.is_finite();
    require!(
        finite && step != 0.0 && towards_end,
        "steps of {step} do not lead from {start} to {end}"
    );
    to_size(len)
}

/// For an integer dtype, the start and the step are truncated after the length is known.
fn range(cx: &KernelContext, numbers @ [start, _, step]: [Scalar; 3], out: usize) -> Result<()> {
    fn write<T: Arithmetic>(
        cx: &KernelContext,
        start: Scalar,
        step: Scalar,
        len: usize,
        out: usize,
    ) -> Result<()> {
        let (start, step) = (T::from_scalar(start), T::from_scalar(step));
        Output::as_declared(cx, out, &[len])?
            .generate(cx, |at| start.plus(step.times(T::from_usize(at))))
    }
    let len = range_len(numbers)?;
    match Category::of(output_dtype(cx, out)?) {
        Category::Bool | Category::Integer => write::<i64>(cx, start, step, len, out),
        Category::Float | Category::Complex => write::<f64>(cx, start, step, len, out),
    }
}
