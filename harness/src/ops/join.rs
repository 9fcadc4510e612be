//! Joining tensors, splitting them, and writing one into a part of another.

use super::call::{Answer, Call, Checked, defined, dim, same_dtype, size, valid};
use super::draw::{Draw, Operand, SOME_RANK};
use super::elementwise::promote;
use super::view::{draw_select, draw_slice, picked, selected, sliced, taken, with};
use super::{Entry, args, op};
use crate::bound::Accepted;
use crate::case::Arg;
use crate::tensor::dtype::REAL;
use crate::tensor::{Number, Shape};

pub const OPERATORS: &[Entry] = &[
    op("cat.out", REAL, draw_cat, cat),
    op("stack.out", REAL, draw_stack, stack),
    op("split_copy.Tensor_out", REAL, |g| with(g, SOME_RANK, draw_split), split),
    op(
        "split_with_sizes_copy.out",
        REAL,
        |g| with(g, SOME_RANK, draw_split_sizes),
        |c| parts(c, &c.sizes(1)?),
    ),
    op("unbind_copy.int_out", REAL, |g| with(g, SOME_RANK, |g, x| args![g.dim(x.rank())]), unbind),
    op("slice_scatter.out", REAL, |g| with(g, SOME_RANK, draw_slice_scatter), slice_scatter),
    op("select_scatter.out", REAL, |g| with(g, SOME_RANK, draw_select_scatter), select_scatter),
];

/// The most results that one call may have.
const MOST_PARTS: usize = 64;

/// The subject among others, seldom more than three.
fn company(g: &mut Draw, x: &Operand, mut shape: impl FnMut(&mut Draw) -> Shape) -> Vec<Operand> {
    let mut tensors = vec![x.clone()];
    let many = if g.chance(3, 12) { g.size(4..=40) } else { 0 };
    for _ in 0..g.pick(&[0, 1, 1, 1, 2, 3]).max(many) {
        let (dtype, shape) = (g.partner_dtype(x.dtype), shape(g));
        tensors.push(g.tensor(dtype, &shape));
    }
    g.shuffle(&mut tensors);
    tensors
}

fn draw_cat(g: &mut Draw) -> Vec<Arg> {
    g.leave_room();
    let x = g.subject(SOME_RANK);
    let dim = g.dim(x.rank());
    args![
        company(g, &x, |g| if g.style.odd && g.percent(20) {
            Shape::from_slice(&[0])
        } else {
            if g.chance(0, 40) { x.shape.clone() } else { x.resized(dim, g.extent_within(5)) }
        }),
        dim
    ]
}

fn draw_stack(g: &mut Draw) -> Vec<Arg> {
    g.leave_room();
    let x = g.subject(0..=5);
    args![company(g, &x, |_| x.shape.clone()), g.dim(x.rank() + 1)]
}

fn joined(c: &Call, tensors: &[Accepted], dim: usize) -> Answer {
    let mut shape = tensors[0].shape.clone();
    let differs = |tensor: &Accepted| {
        tensor.rank() != shape.len()
            || (0..shape.len()).any(|other| other != dim && tensor.shape[other] != shape[other])
    };
    valid(!tensors.iter().any(differs), "the shapes differ outside the joined dimension")?;
    let sources: Vec<_> = tensors
        .iter()
        .flat_map(|tensor| (0..tensor.shape[dim]).map(move |position| (tensor, position)))
        .collect();
    shape[dim] = sources.len();
    let result = c.tabulate(tensors[0].dtype, &shape, |index| {
        let ((tensor, position), mut source) = (sources[index[dim]], Shape::from(index));
        source[dim] = position;
        tensor.at(&source)
    });
    Ok(vec![result?])
}

/// The list of tensors, in the dtype that they promote to.
fn members(c: &Call) -> Checked<Vec<Accepted>> {
    let tensors = c.tensors(0);
    defined(
        !tensors.is_empty() && tensors.iter().all(|tensor| REAL.contains(tensor.dtype)),
        "there is nothing to join",
    )?;
    let dtype = tensors.iter().fold(tensors[0].dtype, |dtype, tensor| promote(dtype, tensor.dtype));
    let cast = |tensor: &&Accepted| match tensor.dtype == dtype {
        true => Accepted::clone(tensor),
        false => tensor.map(dtype, |cell| cell.cast(dtype)),
    };
    Ok(tensors.iter().map(cast).collect())
}

fn cat(c: &Call) -> Answer {
    let mut tensors = members(c)?;
    valid(tensors.iter().all(|tensor| tensor.rank() > 0), "a tensor has no dimensions")?;
    // An empty vector may stand among tensors of any shape.
    if tensors.iter().any(|tensor| tensor.shape[..] != [0]) {
        tensors.retain(|tensor| tensor.shape[..] != [0]);
    }
    joined(c, &tensors, dim(c.int(1), tensors[0].rank())?)
}

fn stack(c: &Call) -> Answer {
    let mut tensors = members(c)?;
    valid(tensors.iter().all(|tensor| tensor.shape == tensors[0].shape), "the shapes differ")?;
    let dim = dim(c.int(1), tensors[0].rank() + 1)?;
    tensors.iter_mut().for_each(|tensor| tensor.shape.insert(dim, 1));
    joined(c, &tensors, dim)
}

fn draw_split(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let dim = g.dim(x.rank());
    args![g.size(x.size(dim).div_ceil(5).max(1)..=x.size(dim) + 1), dim]
}

fn draw_split_sizes(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let dim = g.dim(x.rank());
    let (mut sizes, mut left, least) = (Shape::new(), x.size(dim), usize::from(!g.style.odd));
    while sizes.len() < 3 && left > 1 && g.percent(75) {
        sizes.push(g.size(least..=left - least));
        left -= sizes[sizes.len() - 1];
    }
    sizes.push(left);
    args![sizes, dim]
}

fn split_dim(c: &Call, arg: usize) -> Checked<usize> {
    valid(c.tensor(0).rank() > 0, "the input has no dimensions")?;
    dim(c.int(arg), c.tensor(0).rank())
}

fn parts(c: &Call, sizes: &[usize]) -> Answer {
    let (x, dim) = (c.tensor(0), split_dim(c, 2)?);
    defined((1..=MOST_PARTS).contains(&sizes.len()), "there are no parts, or too many")?;
    valid(sizes.iter().sum::<usize>() == x.shape[dim], "the parts do not add up to the dimension")?;
    let mut positions = 0..;
    sizes
        .iter()
        .map(|&size| taken(c, x, dim, &positions.by_ref().take(size).collect::<Vec<_>>()))
        .collect()
}

fn split(c: &Call) -> Answer {
    let (whole, part) = (c.tensor(0).shape[split_dim(c, 2)?], size(c.int(1))?);
    defined(part > 0, "the parts have size zero")?;
    parts(
        c,
        &(0..whole.max(1)).step_by(part).map(|start| part.min(whole - start)).collect::<Vec<_>>(),
    )
}

fn unbind(c: &Call) -> Answer {
    let (x, dim) = (c.tensor(0), split_dim(c, 1)?);
    defined((1..=MOST_PARTS).contains(&x.shape[dim]), "there are no parts, or too many")?;
    (0..x.shape[dim]).map(|position| picked(c, x, dim, position)).collect()
}

fn draw_slice_scatter(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let (settings, shape) = draw_slice(g, x);
    [args![g.tensor(x.dtype, &shape)], settings].concat()
}

fn draw_select_scatter(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let (settings, mut shape) = (draw_select(g, x), x.shape.clone());
    if let Arg::Number(Number::Int(dim)) = settings[0] {
        shape.remove(x.axis(dim));
    }
    [args![g.tensor(x.dtype, &shape)], settings].concat()
}

/// The first operand, with `part` written over these positions of one dimension.
fn overwritten(c: &Call, part: &Accepted, dim: usize, positions: &[usize]) -> Answer {
    let x = c.tensor(0);
    same_dtype(x.dtype, [part])?;
    valid(
        taken(c, x, dim, positions)?.shape == part.shape,
        "the source does not have the shape of the part",
    )?;
    let result = c.tabulate(x.dtype, &x.shape, |index| {
        let Ok(position) = positions.binary_search(&index[dim]) else { return x.at(index) };
        let mut source = Shape::from(index);
        source[dim] = position;
        part.at(&source)
    });
    Ok(vec![result?])
}

fn slice_scatter(c: &Call) -> Answer {
    let (dim, positions) = sliced(c, 2)?;
    overwritten(c, c.tensor(1), dim, &positions)
}

fn select_scatter(c: &Call) -> Answer {
    let (dim, position) = selected(c, 2)?;
    replaced(c, dim, position)
}

/// The first operand, with the second at one position of a dimension.
pub fn replaced(c: &Call, dim: usize, position: usize) -> Answer {
    let mut part = c.tensor(1).clone();
    valid(part.rank() + 1 == c.tensor(0).rank(), "the source does not have the shape of the part")?;
    part.shape.insert(dim, 1);
    overwritten(c, &part, dim, &[position])
}
