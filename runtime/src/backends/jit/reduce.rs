//! Reductions.

use super::Family;
use super::kernel::Fold::{self, Any, Largest, Mean, Product, Smallest, Sum, Variance};
use super::kernel::{Kernel, Layout, Work, compute_dtype};
use super::store::Store;
use super::walk::{Place, Walk, check_dtype, converted};
use crate::backends::common::{Reduction, correction, output_dtype, requested_dtype, require};
use crate::{DType, KernelContext, Result, TensorMeta};

pub const OPERATORS: Family = &[
    ("aten::sum.IntList_out", |s, cx| total(s, cx, Reduction::over_list(cx, 2)?, Sum, 3)),
    ("aten::mean.out", |s, cx| total(s, cx, Reduction::over_list(cx, 2)?, Mean, 3)),
    ("aten::mean.dtype_out", |s, cx| total(s, cx, Reduction::over_all(cx)?, Mean, 1)),
    ("aten::prod.int_out", |s, cx| total(s, cx, Reduction::over_one(cx)?, Product, 3)),
    ("aten::prod.out", |s, cx| total(s, cx, Reduction::over_all(cx)?, Product, 1)),
    ("aten::any.all_out", |s, cx| any(s, cx, Reduction::over_all(cx)?, 1)),
    ("aten::any.out", |s, cx| any(s, cx, Reduction::over_one(cx)?, 3)),
    ("aten::any.dims_out", |s, cx| any(s, cx, Reduction::over_listed(cx)?, 3)),
    ("aten::amax.out", |s, cx| extreme(s, cx, Reduction::over_list(cx, 2)?, Largest, VALUE)),
    ("aten::amin.out", |s, cx| extreme(s, cx, Reduction::over_list(cx, 2)?, Smallest, VALUE)),
    ("aten::argmax.out", |s, cx| extreme(s, cx, Reduction::over_one(cx)?, Largest, INDEX)),
    ("aten::argmin.out", |s, cx| extreme(s, cx, Reduction::over_one(cx)?, Smallest, INDEX)),
    ("aten::max.dim_max", |s, cx| extreme(s, cx, Reduction::over_one(cx)?, Largest, BOTH)),
    ("aten::min.dim_min", |s, cx| extreme(s, cx, Reduction::over_one(cx)?, Smallest, BOTH)),
    ("aten::max.unary_out", |s, cx| extreme(s, cx, Reduction::over_all(cx)?, Largest, OVERALL)),
    ("aten::min.unary_out", |s, cx| extreme(s, cx, Reduction::over_all(cx)?, Smallest, OVERALL)),
    ("aten::var.out", |s, cx| variance(s, cx, None)),
    ("aten::var.correction_out", |s, cx| variance(s, cx, None)),
    ("aten::var_mean.correction_out", |s, cx| variance(s, cx, Some(5))),
];

/// The arguments that take a fold's first and second result.
type Outputs = [Option<usize>; 2];

const VALUE: Outputs = [Some(3), None];
const INDEX: Outputs = [None, Some(3)];
const BOTH: Outputs = [Some(3), Some(4)];
const OVERALL: Outputs = [Some(1), None];

struct Task {
    fold: Fold,
    /// What the input is converted to.
    input: DType,
    result: DType,
    outputs: Outputs,
    correction: f64,
}

impl Task {
    fn new(fold: Fold, input: DType, outputs: Outputs) -> Self {
        Self { fold, input, result: input, outputs, correction: 0.0 }
    }
}

fn total(store: &Store, cx: &KernelContext, over: Reduction, fold: Fold, arg: usize) -> Result<()> {
    let dtype = requested_dtype(cx, arg)?;
    check_dtype(dtype)?;
    let mut task = Task::new(fold, dtype, [Some(arg + 1), None]);
    if fold == Mean {
        require!(dtype.is_float(), "a mean needs a floating-point dtype, not {dtype}");
        // Unlike a sum, PyTorch's mean does not round its input to a 16-bit `dtype`.
        task.input = if over.input.dtype() == dtype { dtype } else { compute_dtype(dtype) };
    }
    run(store, cx, &over, task)
}

fn any(store: &Store, cx: &KernelContext, over: Reduction, out: usize) -> Result<()> {
    let result = if output_dtype(cx, out)? == DType::U8 { DType::U8 } else { DType::Bool };
    run(store, cx, &over, Task { result, ..Task::new(Any, over.input.dtype(), [Some(out), None]) })
}

fn extreme(
    store: &Store,
    cx: &KernelContext,
    over: Reduction,
    fold: Fold,
    to: Outputs,
) -> Result<()> {
    require!(over.lane_len > 0, "a reduced dimension of {} is empty", *over.input);
    run(store, cx, &over, Task::new(fold, over.input.dtype(), to))
}

fn variance(store: &Store, cx: &KernelContext, mean: Option<usize>) -> Result<()> {
    let over = Reduction::over_list(cx, 3)?;
    let dtype = over.input.dtype();
    check_dtype(dtype)?;
    require!(dtype.is_float(), "a variance needs a floating-point dtype, not {dtype}");
    // The flag `unbiased` reads as the correction that it stands for.
    let correction = correction(cx)?;
    run(store, cx, &over, Task { correction, ..Task::new(Variance, dtype, [Some(4), mean]) })
}

fn run(store: &Store, cx: &KernelContext, over: &Reduction, task: Task) -> Result<()> {
    let (Task { fold, input, result, outputs, correction }, tensor) = (task, over.input);
    check_dtype(tensor.dtype())?;
    let (sizes, rank) = (tensor.sizes(), tensor.rank());
    let (lane, kept): (Vec<_>, Vec<_>) = (0..rank).partition(|&dim| over.dims.contains(dim));
    // A result is walked with the input's dimensions, whether or not it keeps the reduced ones.
    let output = |arg: Option<usize>, dtype| -> Result<Place> {
        let Some(arg) = arg else { return Ok(Place::absent(rank)) };
        let (mut place, _) = Place::output(cx, arg, dtype, &over.sizes)?;
        if place.strides.len() < rank {
            lane.iter().for_each(|&dim| place.strides.insert(dim, 0));
        }
        Ok(place)
    };
    let second = if fold == Variance { result } else { DType::I64 };
    let results = [output(outputs[0], result)?, output(outputs[1], second)?];

    let lane_stride = |place: &Place| {
        Walk::new(sizes, &lane, std::slice::from_ref(place))
            .map_or(Some(1), |walk| walk.sole_stride())
    };
    let own = Place::input(&tensor, tensor.bytes());
    let (source, step) = match lane_stride(&own).filter(|_| tensor.dtype() == input) {
        Some(step) => (own, step),
        None => {
            let order: Vec<_> = over.dims.innermost(rank).map(|dim| dim as u8).collect();
            let to = TensorMeta::with_dim_order(input, sizes, &order)?;
            (converted(store, cx, (&tensor, tensor.bytes()), &to)?, 1)
        }
    };
    let places: Vec<_> = [source].into_iter().chain(results).collect();
    let Some(walk) = Walk::new(sizes, &kept, &places) else { return Ok(()) };
    let layout = if step == 1 { Layout::Dense } else { Layout::Strided };
    let function = store.get(&Kernel { work: Work::Reduce { fold, input, result }, layout })?;
    // SAFETY: each result has an element for each lane, and a lane has this length and stride. The
    // folds that start from its first element have been checked to have one.
    unsafe { walk.run(&function, &[over.lane_len as i64, step], &[correction.to_bits()]) }
}
