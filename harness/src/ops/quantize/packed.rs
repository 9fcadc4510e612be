//! Embeddings and matrix products whose weights are small integers.

use super::{BYTES, Grid, arithmetic, in_groups};
use crate::bound::{Accepted, Cell};
use crate::case::Arg;
use crate::ops::call::{Answer, Call, Checked, defined, same_dtype, valid};
use crate::ops::draw::Draw;
use crate::ops::indexing::positions;
use crate::ops::matrix::{left_factor, multiplied};
use crate::ops::{Entry, Fill, args, op};
use crate::tensor::dtype::{DType, DTypes, MODEL_FLOATS, int_range};
use crate::tensor::{Array, Elements, Shape};

const PACKED: DTypes = DTypes::of(&[DType::U8]);
const MIXED: DTypes = DTypes::of(&[DType::F32, DType::F16]);

#[rustfmt::skip]
pub const OPERATORS: &[Entry] = &[
    op("embedding_2bit.out", PACKED, |g| draw_embedding(g, 2, false), |c| embedding(c, 2)),
    op("embedding_2bit.dtype_out", PACKED, |g| draw_embedding(g, 2, true), |c| embedding(c, 2)),
    op("embedding_4bit.out", PACKED, |g| draw_embedding(g, 4, false), |c| embedding(c, 4)),
    op("embedding_4bit.dtype_out", PACKED, |g| draw_embedding(g, 4, true), |c| embedding(c, 4)),
    op("embedding_byte.out", BYTES, |g| draw_embedding(g, 8, false), |c| embedding(c, 8)),
    op("embedding_byte.dtype_out", BYTES, |g| draw_embedding(g, 8, true), |c| embedding(c, 8)),
    op("mixed_linear.out", MIXED, draw_mixed_linear, |c| mixed(c, 1)),
    op("mixed_mm.out", MIXED, draw_mixed_mm, |c| mixed(c, 0)),
];

fn limits(bits: usize, dtype: DType) -> (i64, i64) {
    if bits == 8 { int_range(dtype) } else { (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) }
}

/// The scales and the zero points of a matrix: one for each row, or for each group of one.
fn draw_grids(
    g: &mut Draw,
    dtype: DType,
    rows: usize,
    groups: Option<usize>,
    zeros: usize,
) -> Vec<Arg> {
    let shape: Shape = [rows].into_iter().chain(groups).collect();
    let fill = if g.percent(70) { Fill::Reals(0.002, 0.05) } else { Fill::Ints(1, 3) };
    args![
        g.filled(dtype, &shape, fill),
        g.maybe(zeros, |g| g.filled(dtype, &shape, Fill::Ints(-2, 2)))
    ]
}

fn draw_embedding(g: &mut Draw, bits: usize, has_dtype: bool) -> Vec<Arg> {
    let (shape, (least, most)) = (g.shape(2..=2), int_range(g.dtype));
    let (table, columns) =
        (g.filled(g.dtype, &shape, Fill::Ints(least, most)), shape[1] * (8 / bits));
    let floats = if g.percent(60) { DType::F32 } else { g.any_dtype(MODEL_FLOATS) };
    let groups = g.maybe(60, |g| columns / g.divisor(columns));
    let grids = draw_grids(g, floats, shape[0], groups, 40);
    let rows: Shape = (0..g.pick(&[1, 1, 2, 2, 3])).map(|_| g.extent_within(4)).collect();
    let (min, max) = limits(bits, table.dtype);
    let mut args = [args![table], grids, args![min, max, g.positions(&rows, shape[0])]].concat();
    g.result_dtype = if g.percent(70) { floats } else { DType::F32 };
    args.extend(
        has_dtype
            .then(|| Arg::from(if g.percent(70) { floats } else { g.any_dtype(MODEL_FLOATS) })),
    );
    args
}

/// One for each group of each row of a matrix with this many columns. The scales follow the weights.
fn grids(c: &Call, weights: usize, columns: usize) -> Checked<Vec<Grid>> {
    let (rows, scales) = (c.tensor(weights).shape[0], c.tensor(weights + 1));
    let zeros = c.optional(weights + 2, Call::tensor);
    defined(MODEL_FLOATS.contains(scales.dtype), "the scales are no floats of a model")?;
    same_dtype(scales.dtype, zeros)?;
    valid(
        (1..=2).contains(&scales.rank()) && scales.shape[0] == rows,
        "the scales do not fit the rows",
    )?;
    defined(
        zeros.is_none_or(|zeros| zeros.shape == scales.shape),
        "the zero points have another shape",
    )?;
    let groups = scales.shape.get(1).copied().unwrap_or(1);
    defined(groups > 0 && columns.is_multiple_of(groups), "the groups do not divide a row")?;
    let zero = |at| zeros.map_or(Cell::Int(0), |zeros| zeros.data.get(at));
    (0..scales.len()).map(|at| Grid::new(scales.data.get(at), zero(at))).collect()
}

/// The element of a byte that holds several: four bits from the top down, and two from the bottom up.
fn unpacked(byte: Cell, bits: usize, place: usize) -> Cell {
    let element = |byte: i64| match bits {
        2 => (byte >> (2 * place) & 3) - 2,
        4 => (byte >> (4 - 4 * place) & 15) - 8,
        _ => byte,
    };
    if bits == 8 { byte } else { byte.int().map(element).into() }
}

fn embedding(c: &Call, bits: usize) -> Answer {
    let (table, scales, index) = (c.tensor(0), c.tensor(1), c.tensor(5));
    valid(table.rank() == 2, "the table is not a matrix")?;
    defined(!table.is_empty(), "the table is empty")?;
    let (per_byte, (min, max)) = (8 / bits, limits(bits, table.dtype));
    let (columns, given) = (table.shape[1] * per_byte, (c.int(3), c.int(4)));
    let is_within = bits == 8 && min <= given.0 && given.0 < given.1 && given.1 <= max;
    defined(given == (min, max) || is_within, "the limits do not suit the weights")?;
    let (grids, rows) = (grids(c, 0, columns)?, positions(index, table.shape[0], false)?);
    let group = table.shape[0] * columns / grids.len();
    defined(group > 1, "PyTorch takes no group of one element")?;
    let dtype = match c.args.get(6) {
        Some(_) => c.dtype(6)?.unwrap_or(scales.dtype),
        // The exporter declares `f32` here, whatever the scales are.
        None if bits < 8 && c.result_dtype == DType::F32 => DType::F32,
        None => scales.dtype,
    };
    defined(MODEL_FLOATS.contains(dtype), "the result's dtype is no float of a model")?;
    let (m, mut elements) = (arithmetic(c, scales, dtype), 0..);
    let shape: Shape = index.shape.iter().copied().chain([columns]).collect();
    let result = c.tabulate(dtype, &shape, |_| {
        let element = elements.next().unwrap_or(0);
        let at = rows[element / columns] * columns + element % columns;
        let step = unpacked(table.data.get(at / per_byte), bits, at % per_byte);
        grids[at / group].dequantized(m, step).into()
    });
    Ok(vec![result?])
}

fn draw_mixed(g: &mut Draw, is_linear: bool) -> Vec<Arg> {
    let (x, width) = left_factor(g, 2..=2);
    let depth = x.size(1);
    let shape = if is_linear { [width, depth] } else { [depth, width] };
    let weights = g.filled(DType::I8, &shape, Fill::Ints(-128, 127));
    let groups = g.maybe(if is_linear { 50 } else { 0 }, |g| depth / g.divisor(depth));
    [args![&x, weights], draw_grids(g, x.dtype, shape[0], groups, 10)].concat()
}

fn draw_mixed_mm(g: &mut Draw) -> Vec<Arg> {
    draw_mixed(g, false)
}

fn draw_mixed_linear(g: &mut Draw) -> Vec<Arg> {
    [draw_mixed(g, true), args![g.maybe(25, |g| g.any_dtype(MIXED))]].concat()
}

/// The weights have the terms of each sum along their dimension `inner`.
fn mixed(c: &Call, inner: usize) -> Answer {
    let (x, steps, m) = (c.tensor(0), c.tensor(1), c.arith(c.tensor(0).dtype));
    defined(steps.dtype == DType::I8, "the weights are not i8")?;
    same_dtype(x.dtype, [c.tensor(2)])?;
    defined(x.rank() == 2 && steps.rank() == 2, "an operand is not a matrix")?;
    valid(x.shape[1] == steps.shape[inner], "the matrices do not fit together")?;
    defined(inner == 1 || c.tensor(2).rank() == 1, "a product has one scale for each row")?;
    let weights = in_groups(m, steps, &grids(c, 1, steps.shape[1])?, x.dtype);
    let dtype = if inner == 1 { c.dtype(4)?.unwrap_or(x.dtype) } else { x.dtype };
    defined(MIXED.contains(dtype), "the result is neither f32 nor f16")?;
    // A kernel may scale the sums, which are then larger by far, or first scale what is tiny.
    let is_extreme = |size: f64| size > 1e30 || (size > 0.0 && size < 1e-30);
    let is_open = |cell: Cell| cell.real().is_finite() && is_extreme(cell.real().magnitude());
    let x: Accepted = x.map(x.dtype, |cell| if is_open(cell) { Cell::Any } else { cell });
    let shape = [x.shape[0], steps.shape[1 - inner]];
    let sums = multiplied(c, [&x, &weights], inner, &shape, |dot, _| {
        m.rounded(dot.total().real()).into()
    })?;
    Ok(sums.into_iter().map(|sums| Array { dtype, ..sums }).collect())
}
