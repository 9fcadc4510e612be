//! Padding, which crops where it is negative.

use super::call::{Answer, Call, Checked, defined, size, valid};
use super::draw::{Draw, Operand, SOME_RANK};
use super::view::{remapped, with};
use super::{Entry, args, op};
use crate::case::Arg;
use crate::tensor::Shape;
use crate::tensor::dtype::{NUMBERS, REAL};

pub const OPERATORS: &[Entry] = &[
    op("constant_pad_nd.out", REAL, |g| with(g, SOME_RANK, draw_constant), constant),
    op("reflection_pad1d.out", NUMBERS, |g| draw_edges(g, 1, true), |c| from_edges(c, 1, true)),
    op("reflection_pad2d.out", NUMBERS, |g| draw_edges(g, 2, true), |c| from_edges(c, 2, true)),
    op("reflection_pad3d.out", NUMBERS, |g| draw_edges(g, 3, true), |c| from_edges(c, 3, true)),
    op("replication_pad1d.out", NUMBERS, |g| draw_edges(g, 1, false), |c| from_edges(c, 1, false)),
    op("replication_pad2d.out", NUMBERS, |g| draw_edges(g, 2, false), |c| from_edges(c, 2, false)),
    op("replication_pad3d.out", NUMBERS, |g| draw_edges(g, 3, false), |c| from_edges(c, 3, false)),
];

/// Two amounts for each of the last `dims` dimensions, the last dimension first.
fn draw_amounts(g: &mut Draw, x: &Operand, dims: usize, reflects: bool) -> Vec<i64> {
    let sizes = x.shape.iter().rev().take(dims).flat_map(|&size| [size as i64; 2]);
    let least = if g.style.odd { -2 } else { 0 };
    let most = if g.chance(0, 40) { g.pick(&[8, 20, 70, 200]) } else { 2 + i64::from(dims < 3) };
    sizes
        .map(|size| {
            if g.percent(30) {
                0
            } else {
                g.int(least.max(-size / 2)..=if reflects { most.min(size - 1) } else { most })
            }
        })
        .collect()
}

fn draw_constant(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let dims = g.size(1..=x.rank().min(4));
    args![draw_amounts(g, x, dims, false), if g.percent(30) { 0.into() } else { g.scalar(x.dtype) }]
}

fn draw_edges(g: &mut Draw, dims: usize, reflects: bool) -> Vec<Arg> {
    with(g, dims + 1..=dims + 2, |g, x| args![draw_amounts(g, x, dims, reflects)])
}

/// The amount before each dimension, and the result's shape.
fn amounts(c: &Call) -> Checked<(Vec<i64>, Shape)> {
    let (x, pads) = (c.tensor(0), c.ints(1));
    valid(pads.len() % 2 == 0 && pads.len() <= 2 * x.rank(), "the padding does not fit the rank")?;
    let (mut before, mut shape) = (vec![0; x.rank()], x.shape.clone());
    for (dim, pair) in (0..x.rank()).rev().zip(pads.chunks(2)) {
        size(pair[0].saturating_abs()).and(size(pair[1].saturating_abs()))?;
        defined(
            shape[dim] as i64 + pair[0].min(0) + pair[1].min(0) >= 0,
            "more is cropped than there is",
        )?;
        (before[dim], shape[dim]) = (pair[0], size(shape[dim] as i64 + pair[0] + pair[1])?);
    }
    Ok((before, shape))
}

fn constant(c: &Call) -> Answer {
    let (x, (before, shape)) = (c.tensor(0), amounts(c)?);
    let value = c.scalar_as(2, x.dtype)?;
    let result = c.tabulate(x.dtype, &shape, |index| {
        let place = |dim: usize| {
            usize::try_from(index[dim] as i64 - before[dim])
                .ok()
                .filter(|&place| place < x.shape[dim])
        };
        (0..x.rank()).map(place).collect::<Option<Shape>>().map_or(value, |source| x.at(&source))
    });
    Ok(vec![result?])
}

fn from_edges(c: &Call, dims: usize, reflects: bool) -> Answer {
    let (x, pads) = (c.tensor(0), c.ints(1));
    valid(
        pads.len() == 2 * dims && (dims + 1..=dims + 2).contains(&x.rank()),
        "the padding does not fit the rank",
    )?;
    let (before, shape) = amounts(c)?;
    let inner = x.rank() - dims - 1;
    defined(
        !x.shape[inner..].contains(&0) && !shape[inner..].contains(&0),
        "a dimension other than the batch is empty",
    )?;
    let sizes = x.shape.iter().rev().flat_map(|&size| [size as i64; 2]);
    valid(
        !reflects || pads.iter().zip(sizes).all(|(&pad, size)| pad < size),
        "a reflection is longer than the dimension",
    )?;
    remapped(c, x, &shape, |dim, position| {
        let (place, last) = (position as i64 - before[dim], x.shape[dim] as i64 - 1);
        (if reflects { last - (last - place.abs()).abs() } else { place.clamp(0, last) }) as usize
    })
}
