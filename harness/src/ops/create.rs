//! Making tensors from nothing, and copying them into another dtype or dimension order.

use super::call::{Answer, Call, Checked, Rejection, broadcasts_to, defined, size, valid};
use super::draw::{ANY_RANK, Draw, Operand};
use super::unary::one;
use super::view::with;
use super::{Entry, args, op};
use crate::bound::{Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{DType, NUMBERS, REAL, int_range, is_integral};
use crate::tensor::{Number, Order, Shape, channels_last, row_major};

pub const OPERATORS: &[Entry] = &[
    op("alias_copy.out", REAL, one, same),
    op("detach_copy.out", REAL, one, same),
    op("lift_fresh_copy.out", REAL, one, same),
    op("_h2d_copy.out", REAL, one, same),
    op("_d2h_copy.out", REAL, one, same),
    op(
        "clone.out",
        REAL,
        |g| with(g, ANY_RANK, |g, x| args![draw_format(g, x.rank())]),
        |c| in_format(c, 1, same(c)?),
    ),
    op(
        "_clone_dim_order.out",
        REAL,
        |g| with(g, ANY_RANK, |g, x| args![false, draw_order(g, x.rank())]),
        |c| in_order(c, 2, same(c)?),
    ),
    op(
        "_to_copy.out",
        REAL,
        |g| with(g, ANY_RANK, |g, x| draw_conversion(g, x, draw_format)),
        |c| in_format(c, 2, converted(c)?),
    ),
    op(
        "_to_dim_order_copy.out",
        REAL,
        |g| with(g, ANY_RANK, |g, x| draw_conversion(g, x, draw_order)),
        |c| in_order(c, 2, converted(c)?),
    ),
    op("copy.out", REAL, |g| with(g, ANY_RANK, draw_source), copy),
    op("copy_", REAL, |g| with(g, ANY_RANK, draw_source), copy),
    op(
        "fill.Scalar_out",
        REAL,
        |g| with(g, ANY_RANK, |g, x| args![g.scalar(x.dtype)]),
        |c| like(c, c.tensor(0).dtype),
    ),
    op(
        "fill.Tensor_out",
        REAL,
        |g| with(g, ANY_RANK, draw_fill_value),
        |c| valid(c.tensor(1).rank() == 0, "the value has dimensions").and(copy(c)),
    ),
    op(
        "full_like.out",
        REAL,
        |g| with(g, ANY_RANK, draw_full_like),
        |c| in_format(c, 2, like(c, c.result_dtype)?),
    ),
    op(
        "full.out",
        REAL,
        |g| args![g.shape(ANY_RANK), g.scalar(g.dtype)],
        |c| {
            let shape = c.sizes(0)?;
            full(c, &shape, filling(c, 1, c.result_dtype, crate::tensor::element_count(&shape))?)
        },
    ),
    op("zeros.out", REAL, |g| args![g.shape(ANY_RANK)], |c| full(c, &c.sizes(0)?, Cell::Int(0))),
    op("ones.out", REAL, |g| args![g.shape(ANY_RANK)], |c| full(c, &c.sizes(0)?, Cell::Int(1))),
    op(
        "scalar_tensor.out",
        REAL,
        |g| args![g.scalar(g.dtype)],
        |c| full(c, &[], filling(c, 0, c.result_dtype, 1)?),
    ),
    op("empty.out", REAL, |g| draw_empty(g, draw_format), |c| in_format(c, 1, empty(c)?)),
    op("_empty_dim_order.out", REAL, |g| draw_empty(g, draw_order), |c| in_order(c, 1, empty(c)?)),
    op(
        "arange.out",
        NUMBERS,
        |g| args![draw_progression(g, true).swap_remove(1)],
        |c| arange(c, [Number::Int(0), c.number(0), Number::Int(1)]),
    ),
    op(
        "arange.start_out",
        NUMBERS,
        |g| draw_progression(g, false),
        |c| arange(c, [0, 1, 2].map(|arg| c.number(arg))),
    ),
];

// PyTorch's memory formats.
const CONTIGUOUS: i64 = 0;
const PRESERVE: i64 = 1;
const CHANNELS_LAST: i64 = 2;

fn draw_format(g: &mut Draw, rank: usize) -> Arg {
    let wants_channels_last = rank == 4 && !g.style.order(g.rng, rank).is_sorted();
    g.maybe(
        50,
        |g| if wants_channels_last { CHANNELS_LAST } else { g.pick(&[CONTIGUOUS, PRESERVE]) },
    )
    .into()
}

fn draw_order(g: &mut Draw, rank: usize) -> Arg {
    let order = channels_last(rank).filter(|_| g.flag()).unwrap_or(row_major(rank));
    g.percent(80).then(|| order.iter().map(|&dim| i64::from(dim)).collect::<Vec<_>>()).into()
}

fn draw_conversion(g: &mut Draw, x: &Operand, layout: fn(&mut Draw, usize) -> Arg) -> Vec<Arg> {
    g.result_dtype = if g.percent(20) { x.dtype } else { g.any_dtype(REAL) };
    args![g.style.odd && g.percent(15), layout(g, x.rank())]
}

fn draw_source(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let (dtype, shape) = (g.partner_dtype(x.dtype), g.narrower(&x.shape));
    args![g.tensor(dtype, &shape), g.style.odd && g.percent(15)]
}

fn draw_fill_value(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let dtype = g.partner_dtype(x.dtype);
    args![g.tensor(dtype, &[])]
}

fn draw_full_like(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    g.result_dtype = g.partner_dtype(x.dtype);
    args![g.scalar(g.result_dtype), draw_format(g, x.rank())]
}

fn draw_empty(g: &mut Draw, layout: fn(&mut Draw, usize) -> Arg) -> Vec<Arg> {
    let shape = g.shape(ANY_RANK);
    args![shape.clone(), layout(g, shape.len())]
}

/// `start`, `end` and `step`.
fn draw_progression(g: &mut Draw, from_zero: bool) -> Vec<Arg> {
    let count = g.shape(1..=1)[0].min(if g.dtype.size() == 1 { 40 } else { usize::MAX }) as i64;
    if is_integral(g.dtype) || g.percent(30) {
        let far = if g.style.odd && g.dtype.size() >= 4 {
            g.rng.pick(&[1 << 24, int_range(g.dtype).1 / 2])
        } else {
            0
        };
        let (start, step) =
            if from_zero { (0, 1) } else { (far + g.int(-5..=9), g.pick(&[1, 1, 2, 3, -1, -2])) };
        return args![
            start,
            start + count * step - step.signum() * g.int(0..=step.abs() - 1),
            step
        ];
    }
    let (start, step) = if from_zero {
        (0.0, 1.0)
    } else {
        (g.int(-20..=20) as f64 / 4.0, g.pick(&[0.5, 0.1, 1.0, 0.3, 2.5, -0.25, -1.1]))
    };
    args![start, start + (count as f64 - g.pick(&[0.0, 0.5])) * step, step]
}

fn same(c: &Call) -> Answer {
    Ok(vec![c.tensor(0).clone()])
}

fn real_result(c: &Call) -> Checked<DType> {
    defined(REAL.contains(c.result_dtype), "the result is not a real dtype").and(Ok(c.result_dtype))
}

fn converted(c: &Call) -> Answer {
    Ok(vec![c.cast(0, real_result(c)?).into_owned()])
}

/// Demands of the result the dimension order that a memory format stands for.
fn in_format(c: &Call, arg: usize, results: Vec<crate::bound::Accepted>) -> Answer {
    let rank = results[0].rank();
    c.notes.borrow_mut().order = match c.optional(arg, Call::int) {
        None => None,
        Some(PRESERVE) if matches!(c.args[0], Arg::Tensor(_)) => Some(c.order(0)),
        Some(CONTIGUOUS) => Some(row_major(rank)),
        Some(CHANNELS_LAST) if rank == 4 => channels_last(rank),
        Some(_) => return Err(Rejection::Undefined("the memory format does not suit the tensor")),
    };
    Ok(results)
}

/// Demands of the result the order that the argument gives; without one, that of the input.
fn in_order(c: &Call, arg: usize, results: Vec<crate::bound::Accepted>) -> Answer {
    let rank = results[0].rank();
    let order: Order = match c.optional(arg, Call::ints) {
        None if matches!(c.args[0], Arg::Tensor(_)) => c.order(0),
        None => row_major(rank),
        Some(dims) => {
            let mut known = [row_major(rank)].into_iter().chain(channels_last(rank));
            let named = known
                .find(|order| order.iter().map(|&dim| i64::from(dim)).eq(dims.iter().copied()));
            named.ok_or(Rejection::Undefined("the order is neither row-major nor channels-last"))?
        }
    };
    c.notes.borrow_mut().order = Some(order);
    Ok(results)
}

fn copy(c: &Call) -> Answer {
    let (x, source) = (c.tensor(0), c.cast(1, c.tensor(0).dtype));
    broadcasts_to(&source.shape, &x.shape)?;
    c.moved(&source, &x.shape, |index| source.broadcast_position(index))
}

fn full(c: &Call, shape: &[usize], value: Cell) -> Answer {
    Ok(vec![c.tabulate(real_result(c)?, shape, |_| value)?])
}

/// PyTorch lets a single 16-bit float overflow, which the masks of attention rely on.
fn filling(c: &Call, arg: usize, dtype: DType, count: usize) -> Checked<Cell> {
    if count == 1 && matches!(dtype, DType::F16 | DType::BF16) {
        return Ok(Cell::from(c.number(arg)).cast(dtype));
    }
    c.fill_value(arg, dtype, count)
}

fn like(c: &Call, dtype: DType) -> Answer {
    defined(REAL.contains(dtype), "the result is not a real dtype")?;
    let value = filling(c, 1, dtype, c.tensor(0).len())?;
    Ok(vec![c.tensor(0).map(dtype, |_| value)])
}

fn empty(c: &Call) -> Answer {
    c.notes.borrow_mut().unspecified = true;
    full(c, &c.sizes(0)?, Cell::Any)
}

fn arange(c: &Call, numbers: [Number; 3]) -> Answer {
    let (dtype, [start, end, step]) = (c.result_dtype, numbers.map(Number::to_f64));
    let steps = (end - start) / step;
    defined(
        steps.is_finite() && steps >= 0.0 && step.is_finite(),
        "the step does not lead from the start to the end",
    )?;
    if is_integral(dtype) {
        let [Number::Int(start), Number::Int(end), Number::Int(step)] = numbers else {
            return Err(Rejection::Undefined("an integer range has a float argument"));
        };
        let (least, most) = int_range(dtype);
        defined(
            [start, end].iter().all(|bound| (least..=most).contains(bound)),
            "the range does not fit the dtype",
        )?;
        defined(
            start == end || (start < end) == (step > 0),
            "the step does not lead from the start to the end",
        )?;
        let count =
            size(i64::try_from(start.abs_diff(end).div_ceil(step.unsigned_abs())).unwrap_or(-1))?;
        return Ok(vec![c.tabulate(dtype, &[count], |index| {
            Cell::Int(start.wrapping_add(step.wrapping_mul(index[0] as i64)))
        })?]);
    }
    let m = c.arith(dtype);
    defined(
        [start, end, step].iter().all(|value| value.abs() <= m.storage.max().min(1e15)),
        "the range does not fit the dtype",
    )?;
    let shape = Shape::from_slice(&[size(steps.ceil() as i64)?]);
    let result = c.tabulate(dtype, &shape, |index| {
        let travelled = index[0] as f64 * step;
        let is_exact = [start, step].iter().all(|value| (value * 4.0).fract() == 0.0)
            && (start.abs() + travelled.abs()) * m.storage.roundoff() < 0.25;
        // PyTorch rounds the start of each vector to the dtype and steps on from there.
        let error = if is_exact {
            0.0
        } else {
            3.0 * m.storage.roundoff() * (start.abs() + travelled.abs())
        };
        Bound::from(start + travelled).widen(error).into()
    });
    Ok(vec![result?])
}
