//! Copies of one tensor under another shape or order. Each is a map from an index to a source position.

use std::ops::Range;

use super::call::{
    Answer, Call, Checked, Rejection, broadcasts_to, defined, dim, dim_mask, size, valid,
};
use super::draw::{ANY_RANK, Draw, Operand, SOME_RANK};
use super::{Entry, args, op};
use crate::bound::{Accepted, Cell};
use crate::case::Arg;
use crate::tensor::dtype::REAL;
use crate::tensor::{Order, Shape, element_count, flatten, row_major};

pub const OPERATORS: &[Entry] = &[
    op("view_copy.out", REAL, draw_view, view),
    op(
        "squeeze_copy.dim_out",
        REAL,
        |g| squeezable(g, |g, x| g.dim(x.rank()).into()),
        |c| squeeze(c, &[c.int(1)]),
    ),
    op(
        "squeeze_copy.dims_out",
        REAL,
        |g| squeezable(g, |g, x| g.dims(x.rank()).into()),
        |c| squeeze(c, c.ints(1)),
    ),
    op(
        "unsqueeze_copy.out",
        REAL,
        |g| with(g, 0..=5, |g, x| args![g.dim(x.rank() + 1)]),
        unsqueeze,
    ),
    op("permute_copy.out", REAL, |g| with(g, ANY_RANK, draw_permutation), permute),
    op(
        "transpose_copy.int_out",
        REAL,
        |g| with(g, ANY_RANK, |g, x| args![g.dim(x.rank()), g.dim(x.rank())]),
        |c| transpose(c, c.int(1), c.int(2)),
    ),
    op(
        "t_copy.out",
        REAL,
        |g| args![g.subject(0..=2)],
        |c| valid(c.tensor(0).rank() <= 2, "the input is not a matrix").and(transpose(c, 0, -1)),
    ),
    op("expand_copy.out", REAL, |g| [squeezable(g, draw_expansion), args![false]].concat(), expand),
    op("repeat.out", REAL, |g| with(g, 0..=4, draw_repeats), repeat),
    op("flip.out", REAL, |g| with(g, ANY_RANK, |g, x| args![g.dims(x.rank())]), flip),
    op("roll.out", REAL, |g| with(g, SOME_RANK, draw_roll), roll),
    op("slice_copy.Tensor_out", REAL, |g| with(g, SOME_RANK, |g, x| draw_slice(g, x).0), slice),
    op("narrow_copy.out", REAL, |g| with(g, SOME_RANK, draw_narrow), narrow),
    op("select_copy.int_out", REAL, |g| with(g, SOME_RANK, draw_select), select),
    op(
        "diagonal_copy.out",
        REAL,
        |g| with(g, 2..=6, |g, x| args![g.int(-3..=3), g.dim(x.rank()), g.dim(x.rank())]),
        diagonal,
    ),
    op("unfold_copy.out", REAL, |g| with(g, 1..=5, draw_unfold), unfold),
    op("as_strided_copy.out", REAL, |g| with(g, ANY_RANK, draw_strides), as_strided),
    op(
        "pixel_shuffle.out",
        REAL,
        |g| draw_pixels(g, |shape, factor| shape[0] = shape[0].div_ceil(4) * factor * factor),
        pixel_shuffle,
    ),
    op(
        "pixel_unshuffle.out",
        REAL,
        |g| {
            draw_pixels(g, |shape, factor| {
                (1..3).for_each(|dim| shape[dim] = shape[dim].div_ceil(2) * factor)
            })
        },
        pixel_unshuffle,
    ),
    op("tril.out", REAL, |g| with(g, 2..=5, draw_diagonal), tril),
];

/// A subject, and the arguments that `rest` draws for it.
pub fn with(
    g: &mut Draw,
    ranks: std::ops::RangeInclusive<usize>,
    rest: impl FnOnce(&mut Draw, &Operand) -> Vec<Arg>,
) -> Vec<Arg> {
    let x = g.subject(ranks);
    [args![&x], rest(g, &x)].concat()
}

fn squeezable(g: &mut Draw, argument: fn(&mut Draw, &Operand) -> Arg) -> Vec<Arg> {
    let x = g.subject_with(0..=5, |g, shape| {
        shape.iter_mut().filter(|_| g.percent(35)).for_each(|size| *size = 1)
    });
    args![&x, argument(g, &x)]
}

pub fn draw_view(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(ANY_RANK);
    let rank = if g.flag() { x.rank() } else { g.size(1..=4) };
    let (mut sizes, mut left) = (vec![1; rank], element_count(&x.shape) as i64);
    while left != 1 && rank > 0 {
        let factor = (2..=left).find(|factor| left % factor == 0).unwrap_or(0);
        sizes[g.below(rank)] *= factor;
        left = left.checked_div(factor).unwrap_or(1);
    }
    if rank > 0 && g.percent(30) {
        sizes[g.below(rank)] = -1;
    }
    args![x, sizes]
}

pub fn view(c: &Call) -> Answer {
    let (x, sizes) = (c.tensor(0), c.ints(1));
    let known: Shape = sizes
        .iter()
        .filter(|&&wanted| wanted != -1)
        .map(|&wanted| size(wanted))
        .collect::<Checked<_>>()?;
    let inferred = x.len().checked_div(element_count(&known));
    defined(
        known.len() == sizes.len() || (known.len() + 1 == sizes.len() && inferred.is_some()),
        "a size cannot be inferred",
    )?;
    let shape: Shape = sizes
        .iter()
        .map(|&wanted| usize::try_from(wanted).ok().or(inferred).unwrap_or(0))
        .collect();
    valid(element_count(&shape) == x.len(), "the new shape has another number of elements")?;
    reshaped(c, x, &shape)
}

fn reshaped(c: &Call, x: &Accepted, shape: &[usize]) -> Answer {
    c.affordable(shape).map(|()| vec![Accepted { shape: shape.into(), ..x.clone() }])
}

fn squeeze(c: &Call, dims: &[i64]) -> Answer {
    let x = c.tensor(0);
    let kept =
        x.shape.iter().zip(dim_mask(dims, x.rank())?).filter(|&(&size, named)| !named || size != 1);
    reshaped(c, x, &kept.map(|(&size, _)| size).collect::<Shape>())
}

fn unsqueeze(c: &Call) -> Answer {
    let mut shape = c.tensor(0).shape.clone();
    shape.insert(dim(c.int(1), shape.len() + 1)?, 1);
    reshaped(c, c.tensor(0), &shape)
}

fn draw_permutation(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let mut order = row_major(x.rank());
    g.shuffle(&mut order);
    args![order.iter().map(|&dim| g.either_end(dim.into(), x.rank())).collect::<Vec<_>>()]
}

fn permute(c: &Call) -> Answer {
    let (x, dims) = (c.tensor(0), c.ints(1));
    valid(dims.len() == x.rank(), "the order has the wrong length")?;
    dim_mask(dims, x.rank())?;
    Ok(vec![
        x.permuted(
            &dims
                .iter()
                .map(|&named| dim(named, x.rank()).map(|dim| dim as u8))
                .collect::<Checked<Order>>()?,
        ),
    ])
}

fn transpose(c: &Call, first: i64, second: i64) -> Answer {
    let x = c.tensor(0);
    let (mut order, first, second) =
        (row_major(x.rank()), dim(first, x.rank())?, dim(second, x.rank())?);
    if first != second {
        order.swap(first, second);
    }
    Ok(vec![x.permuted(&order)])
}

fn draw_expansion(g: &mut Draw, x: &Operand) -> Arg {
    let mut sizes: Vec<i64> = (0..g.pick(&[0, 0, 1, 2])).map(|_| g.int(1..=2)).collect();
    sizes.extend(x.shape.iter().map(|&size| {
        if g.percent(20) { -1 } else { (if size == 1 { g.extent_within(4) } else { size }) as i64 }
    }));
    sizes.into()
}

/// Each dimension of `x`, lined up with the end of the index, wraps around.
fn tiled(c: &Call, x: &Accepted, shape: &[usize]) -> Answer {
    let added = shape.len() - x.rank();
    c.moved(x, shape, |index| {
        index[added..]
            .iter()
            .zip(&x.shape)
            .fold(0, |flat, (position, size)| flat * size + position % size)
    })
}

fn expand(c: &Call) -> Answer {
    let (x, sizes) = (c.tensor(0), c.ints(1));
    valid(sizes.len() >= x.rank(), "the new shape has fewer dimensions")?;
    let added = sizes.len() - x.rank();
    let shape = sizes.iter().enumerate().map(|(dim, &wanted)| {
        if wanted == -1 && dim >= added { Ok(x.shape[dim - added]) } else { size(wanted) }
    });
    let shape: Shape = shape.collect::<Checked<_>>()?;
    broadcasts_to(&x.shape, &shape)?;
    tiled(c, x, &shape)
}

fn draw_repeats(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let least = i64::from(!g.style.odd || g.flag());
    args![
        (0..x.rank() + g.pick(&[0, 0, 0, 1, 2]))
            .map(|_| if g.flag() { 1 } else { g.int(least..=3) })
            .collect::<Vec<_>>()
    ]
}

fn repeat(c: &Call) -> Answer {
    let (x, mut shape) = (c.tensor(0), c.sizes(1)?);
    valid(shape.len() >= x.rank(), "there are fewer counts than dimensions")?;
    shape.iter_mut().rev().zip(x.shape.iter().rev()).for_each(|(count, size)| *count *= size);
    tiled(c, x, &shape)
}

/// A result of this shape whose position along each dimension comes from `source(dim, position)`.
pub fn remapped(
    c: &Call,
    x: &Accepted,
    shape: &[usize],
    source: impl Fn(usize, usize) -> usize,
) -> Answer {
    c.moved(x, shape, |index| {
        index
            .iter()
            .enumerate()
            .fold(0, |flat, (dim, &position)| flat * x.shape[dim] + source(dim, position))
    })
}

fn flip(c: &Call) -> Answer {
    let (x, flipped) = (c.tensor(0), dim_mask(c.ints(1), c.tensor(0).rank())?);
    remapped(
        c,
        x,
        &x.shape,
        |dim, position| if flipped[dim] { x.shape[dim] - 1 - position } else { position },
    )
}

fn draw_roll(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let dims: Vec<_> = (0..g.pick(&[0, 1, 1, 1, 2, 3])).map(|_| g.dim(x.rank())).collect();
    let reach = if g.chance(0, 60) {
        g.extent() as i64
    } else if g.style.odd {
        40
    } else {
        3
    };
    args![(0..dims.len().max(1)).map(|_| g.int(-reach..=reach)).collect::<Vec<_>>(), dims]
}

fn roll(c: &Call) -> Answer {
    let (x, shifts, dims) = (c.tensor(0), c.ints(1), c.ints(2));
    defined(
        shifts.len() == dims.len().max(1) && x.rank() > 0,
        "the shifts do not match the dimensions",
    )?;
    let back = |position: usize, shift: i128, size: usize| {
        (position as i128 - shift).rem_euclid(size as i128) as usize
    };
    if dims.is_empty() {
        return c
            .moved(x, &x.shape, |index| back(flatten(index, &x.shape), shifts[0].into(), x.len()));
    }
    let mut totals = vec![0; x.rank()];
    for (&named, &shift) in dims.iter().zip(shifts) {
        totals[dim(named, x.rank())?] += i128::from(shift);
    }
    remapped(c, x, &x.shape, |dim, position| back(position, totals[dim], x.shape[dim]))
}

/// The part of `0..size` between two bounds that count from either end and are clamped.
fn clamped(size: usize, start: Option<i64>, end: Option<i64>) -> Range<usize> {
    let place = |bound: i64| {
        (if bound < 0 { bound + size as i64 } else { bound }).clamp(0, size as i64) as usize
    };
    start.map_or(0, place)..end.map_or(size, place)
}

/// `dim`, `start`, `end` and `step`, and the shape that they cut out.
pub fn draw_slice(g: &mut Draw, x: &Operand) -> (Vec<Arg>, Shape) {
    let (dim, step) = (g.dim(x.rank()), g.pick(&[1, 1, 1, 2, 3]));
    let size = x.size(dim);
    let (first, odd) = (g.below(size), g.style.odd);
    let last = g.size(first + 1..=size);
    let mut bound = |usual: usize| match g.below(10) {
        0 => None,
        1..=4 if odd => Some(g.pick(&[i64::MAX, -1000, size as i64 + 2, -1, 0])),
        _ if usual < size => Some(g.either_end(usual, size)),
        _ => Some(usual as i64),
    };
    let (start, end) = (bound(first), bound(last));
    (args![dim, start, end, step], x.resized(dim, clamped(size, start, end).len().div_ceil(step)))
}

/// The dimension and the positions that the four arguments from `first` on pick out of the first operand.
pub fn sliced(c: &Call, first: usize) -> Checked<(usize, Vec<usize>)> {
    let x = c.tensor(0);
    valid(
        x.rank() > 0 && c.int(first + 3) > 0,
        "the input has no dimensions, or the step is not positive",
    )?;
    let dim = dim(c.int(first), x.rank())?;
    let range =
        clamped(x.shape[dim], c.optional(first + 1, Call::int), c.optional(first + 2, Call::int));
    Ok((dim, range.step_by(size(c.int(first + 3))?).collect()))
}

/// The given positions along one dimension.
pub fn taken(c: &Call, x: &Accepted, dim: usize, positions: &[usize]) -> Checked<Accepted> {
    let mut shape = x.shape.clone();
    shape[dim] = positions.len();
    Ok(remapped(
        c,
        x,
        &shape,
        |other, position| if other == dim { positions[position] } else { position },
    )?
    .remove(0))
}

fn slice(c: &Call) -> Answer {
    let (dim, positions) = sliced(c, 1)?;
    Ok(vec![taken(c, c.tensor(0), dim, &positions)?])
}

fn draw_narrow(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let dim = g.dim(x.rank());
    let (start, least) = (g.below(x.size(dim)), usize::from(!g.style.odd));
    args![dim, g.either_end(start, x.size(dim)), g.size(least..=x.size(dim) - start)]
}

fn narrow(c: &Call) -> Answer {
    let x = c.tensor(0);
    valid(x.rank() > 0, "the input has no dimensions")?;
    let (dim, len) = (dim(c.int(1), x.rank())?, size(c.int(3))?);
    let start =
        usize::try_from(if c.int(2) < 0 { c.int(2) + x.shape[dim] as i64 } else { c.int(2) }).ok();
    let start = start
        .filter(|start| start + len <= x.shape[dim])
        .ok_or(Rejection::Invalid("the part lies outside the dimension"))?;
    Ok(vec![taken(c, x, dim, &(start..start + len).collect::<Vec<_>>())?])
}

pub fn draw_select(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let dim = g.dim(x.rank());
    args![dim, g.dim(x.size(dim))]
}

/// The dimension and the position that the two arguments from `first` on name in the first operand.
pub fn selected(c: &Call, first: usize) -> Checked<(usize, usize)> {
    let x = c.tensor(0);
    valid(x.rank() > 0, "the input has no dimensions")?;
    let (dim, index) = (dim(c.int(first), x.rank())?, c.int(first + 1));
    let size = x.shape[dim] as i64;
    valid((-size..size).contains(&index), "an index is out of range")
        .map(|()| (dim, index.rem_euclid(size) as usize))
}

/// One position along a dimension, without that dimension.
pub fn picked(c: &Call, x: &Accepted, dim: usize, position: usize) -> Checked<Accepted> {
    let mut part = taken(c, x, dim, &[position])?;
    part.shape.remove(dim);
    Ok(part)
}

fn select(c: &Call) -> Answer {
    let (dim, position) = selected(c, 1)?;
    Ok(vec![picked(c, c.tensor(0), dim, position)?])
}

fn diagonal(c: &Call) -> Answer {
    let (x, offset) = (c.tensor(0), c.int(1));
    let (rows, columns) = (dim(c.int(2), x.rank())?, dim(c.int(3), x.rank())?);
    valid(rows != columns, "the two dimensions are the same")?;
    let (down, right) = (size(offset.saturating_neg().max(0))?, size(offset.max(0))?);
    let others = || (0..x.rank()).filter(|dim| ![rows, columns].contains(dim));
    let len = x.shape[rows].saturating_sub(down).min(x.shape[columns].saturating_sub(right));
    c.moved(x, &others().map(|dim| x.shape[dim]).chain([len]).collect::<Shape>(), |index| {
        let mut source = Shape::from_elem(index[index.len() - 1], x.rank());
        others().zip(index).for_each(|(dim, &position)| source[dim] = position);
        (source[rows], source[columns]) = (source[rows] + down, source[columns] + right);
        flatten(&source, &x.shape)
    })
}

fn draw_unfold(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let (dim, least) = (g.dim(x.rank()), usize::from(!g.style.odd));
    let (longest, farthest) = if g.chance(0, 50) { (400, 160) } else { (4, 3) };
    args![dim, g.size(least..=x.size(dim).min(longest)), g.size(1..=farthest)]
}

fn unfold(c: &Call) -> Answer {
    let (x, len, step) = (c.tensor(0), size(c.int(2))?, size(c.int(3))?);
    defined(x.rank() > 0, "the input has no dimensions")?;
    let (dim, mut shape) = (dim(c.int(1), x.rank())?, x.shape.clone());
    valid(step > 0 && len <= shape[dim], "the window is too long, or the step is zero")?;
    shape[dim] = (shape[dim] - len) / step + 1;
    shape.push(len);
    c.moved(x, &shape, |index| {
        let mut source = Shape::from(&index[..x.rank()]);
        source[dim] = source[dim] * step + index[x.rank()];
        flatten(&source, &x.shape)
    })
}

fn draw_strides(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let mut room = element_count(&x.shape).saturating_sub(1);
    let (mut sizes, mut strides) = (Shape::new(), Shape::new());
    for _ in 0..g.size(0..=4) {
        let (size, farthest) = (g.extent_within(5), g.limit(9, usize::MAX));
        let stride = g.size(0..=(room / size.saturating_sub(1).max(1)).min(farthest));
        room -= stride * size.saturating_sub(1);
        sizes.push(size);
        strides.push(stride);
    }
    args![sizes, strides, g.maybe(60, |g| g.size(0..=room))]
}

/// The strides address memory, so the input's dimension order matters.
fn as_strided(c: &Call) -> Answer {
    defined(!c.is_view(0), "the strides would address the memory around a view")?;
    let (stored, shape, strides) = (c.tensor(0).permuted(&c.order(0)), c.sizes(1)?, c.sizes(2)?);
    let offset = size(c.optional(3, Call::int).unwrap_or(0))?;
    let at = |index: &[usize]| {
        offset
            + index.iter().zip(&strides).map(|(position, stride)| position * stride).sum::<usize>()
    };
    valid(shape.len() == strides.len(), "the sizes and strides differ in number")?;
    c.affordable(&shape)?;
    let last: Shape = shape.iter().map(|size| size.saturating_sub(1)).collect();
    defined(
        at(&last) < stored.len().max(usize::from(shape.contains(&0))),
        "the view reaches past the input",
    )?;
    c.moved(&stored, &shape, at)
}

/// `fit` gets the last three sizes of a fresh shape.
fn draw_pixels(g: &mut Draw, fit: fn(&mut [usize], usize)) -> Vec<Arg> {
    let factor = g.pick(&[1, 2, 2, 2, 3]);
    args![
        g.subject_with(3..=5, |_, shape| fit(
            shape.last_chunk_mut::<3>().expect("the rank is at least 3"),
            factor
        )),
        factor
    ]
}

/// The number of leading dimensions, and the factor.
fn pixel_settings(c: &Call) -> Checked<(usize, usize)> {
    let (x, factor) = (c.tensor(0), size(c.int(1))?);
    valid(x.rank() >= 3 && factor > 0, "the input is not an image, or the factor is zero")?;
    defined(
        x.rank() != 5 || c.order(0).is_sorted(),
        "PyTorch takes five dimensions only in row-major order",
    )?;
    defined(factor <= 1 << 10, "the factor is too large").map(|()| (x.rank() - 3, factor))
}

fn pixel_shuffle(c: &Call) -> Answer {
    let (x, (outer, factor)) = (c.tensor(0), pixel_settings(c)?);
    valid(
        x.shape[outer] % (factor * factor) == 0,
        "the channels do not divide by the squared factor",
    )?;
    let image = [
        x.shape[outer] / (factor * factor),
        x.shape[outer + 1] * factor,
        x.shape[outer + 2] * factor,
    ];
    c.moved(x, &[&x.shape[..outer], &image].concat(), |index| {
        let (channel, row, column) = (index[outer], index[outer + 1], index[outer + 2]);
        let source = [
            (channel * factor + row % factor) * factor + column % factor,
            row / factor,
            column / factor,
        ];
        flatten(&[&index[..outer], &source].concat(), &x.shape)
    })
}

fn pixel_unshuffle(c: &Call) -> Answer {
    let (x, (outer, factor)) = (c.tensor(0), pixel_settings(c)?);
    valid(
        x.shape[outer + 1..].iter().all(|size| size % factor == 0),
        "the image does not divide by the factor",
    )?;
    c.dispute(x.is_empty() && factor > 1, "it gives an empty tensor the input's shape");
    let image = [
        x.shape[outer] * factor * factor,
        x.shape[outer + 1] / factor,
        x.shape[outer + 2] / factor,
    ];
    c.moved(x, &[&x.shape[..outer], &image].concat(), |index| {
        let (channel, row, column) = (index[outer], index[outer + 1], index[outer + 2]);
        let source = [
            channel / (factor * factor),
            row * factor + channel / factor % factor,
            column * factor + channel % factor,
        ];
        flatten(&[&index[..outer], &source].concat(), &x.shape)
    })
}

fn draw_diagonal(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let far = g.limit(9, x.size(-1).max(x.size(-2))) as i64;
    args![if g.style.odd || g.chance(0, 30) { g.int(-far..=far) } else { g.int(-1..=1) }]
}

fn tril(c: &Call) -> Answer {
    let (x, diagonal) = (c.tensor(0), c.int(1));
    valid(x.rank() >= 2, "the input is not a matrix")?;
    let result = c.tabulate(x.dtype, &x.shape, |index| {
        let above = index[x.rank() - 1] as i64 - index[x.rank() - 2] as i64;
        if above <= diagonal { x.at(index) } else { Cell::Int(0) }
    });
    Ok(vec![result?])
}
