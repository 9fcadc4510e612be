//! The primitives, with which an exported program computes sizes and runs loops. They follow Python.

use super::call::{Answer, Call, Rejection, defined, dim, valid};
use super::draw::{ANY_RANK, Draw, SOME_RANK};
use super::join::replaced;
use super::unary::one;
use super::view::{draw_view, view, with};
use super::{Entry, args, op};
use crate::bound::Cell;
use crate::case::Arg;
use crate::tensor::dtype::{DType, DTypes, REAL};
use crate::tensor::{Array, Number, Shape, row_major};

const NUMBER: DTypes = DTypes::of(&[DType::I64, DType::F64, DType::Bool]);
/// Sizes are far below this, and sums and products of two such numbers are exact as doubles.
const LARGEST: f64 = 1e7;

pub const OPERATORS: &[Entry] = &[
    op("add.Scalar", NUMBER, two, |c| arithmetic(c, |a, b| a + b)),
    op("sub.Scalar", NUMBER, two, |c| arithmetic(c, |a, b| a - b)),
    op("mul.Scalar", NUMBER, two, |c| arithmetic(c, |a, b| a * b)),
    op("floordiv.Scalar", NUMBER, two, |c| arithmetic(c, |a, b| (a / b).floor())),
    op("floordiv.int", NUMBER, two_ints, |c| arithmetic(c, |a, b| (a / b).floor())),
    op("mod.Scalar", NUMBER, two, |c| arithmetic(c, |a, b| a - b * (a / b).floor())),
    op("mod.int", NUMBER, two_ints, |c| arithmetic(c, |a, b| a - b * (a / b).floor())),
    op("sym_max.Scalar", NUMBER, two_ints, |c| arithmetic(c, f64::max)),
    op("sym_min.Scalar", NUMBER, two_ints, |c| arithmetic(c, f64::min)),
    op("truediv.Scalar", NUMBER, two, |c| small(c).and_then(|[a, b]| typed(DType::F64, a / b))),
    op("eq.Scalar", NUMBER, two, |c| compare(c, f64::eq)),
    op("ge.Scalar", NUMBER, two, |c| compare(c, f64::ge)),
    op("gt.Scalar", NUMBER, two, |c| compare(c, f64::gt)),
    op("le.Scalar", NUMBER, two, |c| compare(c, f64::le)),
    op("lt.Scalar", NUMBER, two, |c| compare(c, f64::lt)),
    op(
        "neg.Scalar",
        NUMBER,
        |g| args![number(g)],
        |c| small(c).and_then(|[a]| typed(common(c), -a)),
    ),
    op("ceil.Scalar", NUMBER, |g| args![real(g)], |c| whole(c, f64::ceil)),
    op("round.Scalar", NUMBER, |g| args![real(g)], |c| whole(c, f64::round_ties_even)),
    op("trunc.Scalar", NUMBER, |g| args![real(g)], |c| whole(c, f64::trunc)),
    op("sym_int.Scalar", NUMBER, |g| args![number(g)], |c| whole(c, f64::trunc)),
    op(
        "sym_float.Scalar",
        NUMBER,
        |g| args![number(g)],
        |c| small(c).and_then(|[a]| typed(DType::F64, a)),
    ),
    op("sym_not.Scalar", NUMBER, |g| args![g.flag()], |c| typed(DType::Bool, 1.0 - c.float(0))),
    op(
        "sym_ite.Scalar",
        NUMBER,
        |g| [args![g.flag()], two_ints(g)].concat(),
        |c| Ok(vec![c.operand(if c.flag(0) { 1 } else { 2 }).into_owned()]),
    ),
    op("sym_numel", REAL, one, |c| typed(DType::I64, c.tensor(0).len() as f64)),
    op("sym_size.int", REAL, |g| with(g, SOME_RANK, |g, x| args![g.below(x.rank())]), size),
    op(
        "_local_scalar_dense",
        REAL,
        |g| args![g.subject_with(ANY_RANK, |_, shape| shape.fill(1))],
        item,
    ),
    op("et_view.default", REAL, draw_view, in_place_view),
    op(
        "et_copy_index.tensor",
        REAL,
        |g| {
            with(g, SOME_RANK, |g, x| args![g.tensor(x.dtype, &x.shape[1..]), x.size(0) as i64 - 1])
        },
        copy_index,
    ),
];

fn int(g: &mut Draw) -> i64 {
    let reach = if g.style.odd { 100_000 } else { 9 };
    g.int(-reach..=reach)
}

/// Quarters, so that ties and exact quotients are common.
fn real(g: &mut Draw) -> f64 {
    int(g) as f64 / 4.0
}

fn number(g: &mut Draw) -> Arg {
    if g.percent(60) { int(g).into() } else { real(g).into() }
}

fn two(g: &mut Draw) -> Vec<Arg> {
    args![number(g), number(g)]
}

fn two_ints(g: &mut Draw) -> Vec<Arg> {
    args![int(g), int(g)]
}

fn small<const N: usize>(c: &Call) -> Result<[f64; N], Rejection> {
    let numbers = std::array::from_fn(|arg| c.float(arg));
    let is_small = |number: &f64| number.abs() < LARGEST && (number * 4.0).fract() == 0.0;
    defined(
        numbers.iter().all(is_small) && !c.args.iter().any(|arg| matches!(arg, Arg::Bool(_))),
        "an operand is no small number",
    )
    .and(Ok(numbers))
}

fn common(c: &Call) -> DType {
    if (0..c.args.len()).any(|arg| matches!(c.number(arg), Number::Real(_))) {
        DType::F64
    } else {
        DType::I64
    }
}

fn typed(dtype: DType, value: f64) -> Answer {
    valid(value.is_finite(), "a number is divided by zero")?;
    let cell = Cell::from(Number::Real(value)).cast(dtype);
    Ok(vec![Array { dtype, shape: Shape::new(), data: vec![cell].into() }])
}

fn whole(c: &Call, round: fn(f64) -> f64) -> Answer {
    valid(c.float(0).is_finite(), "a number that is not finite is no integer")?;
    small(c).and_then(|[a]| typed(DType::I64, round(a)))
}

fn arithmetic(c: &Call, operation: fn(f64, f64) -> f64) -> Answer {
    small(c).and_then(|[a, b]| typed(common(c), operation(a, b)))
}

fn compare(c: &Call, holds: fn(&f64, &f64) -> bool) -> Answer {
    small(c).and_then(|[a, b]| typed(DType::Bool, holds(&a, &b).into()))
}

fn size(c: &Call) -> Answer {
    let x = c.tensor(0);
    defined(x.rank() > 0 && c.int(1) >= 0, "the dimension is not counted from 0")?;
    typed(DType::I64, x.shape[dim(c.int(1), x.rank())?] as f64)
}

fn item(c: &Call) -> Answer {
    let x = c.tensor(0);
    valid(x.len() == 1, "the tensor does not have one element")?;
    let dtype = if x.dtype == DType::Bool {
        DType::Bool
    } else if x.dtype.is_float() {
        DType::F64
    } else {
        DType::I64
    };
    Ok(vec![Array { dtype, shape: Shape::new(), data: x.data.clone() }])
}

fn in_place_view(c: &Call) -> Answer {
    defined(
        c.is_contiguous(0) && !c.tensor(0).is_empty(),
        "only a row-major tensor with elements has views",
    )?;
    let results = view(c)?;
    c.notes.borrow_mut().order = Some(row_major(results[0].rank()));
    Ok(results)
}

/// It also cuts the tensor off after that row, which a case's static buffer cannot follow.
fn copy_index(c: &Call) -> Answer {
    let rows = c.tensor(0).shape.first().copied().unwrap_or(0) as i64;
    defined(
        c.order(0).is_sorted() && c.order(1).is_sorted() && rows > 0 && c.int(2) == rows - 1,
        "the row is not the last of a row-major tensor",
    )?;
    replaced(c, 0, c.int(2) as usize)
}
