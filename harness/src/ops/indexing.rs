//! Reading and writing at positions that other tensors give.

use super::call::{
    Answer, Call, Checked, Rejection, broadcast_shape, broadcasts_to, defined, dim, known_ints,
    same_dtype, size, valid,
};
use super::draw::{ANY_RANK, Draw, Operand, SOME_RANK};
use super::fill::Fill;
use super::products::Dot;
use super::view::{taken, with};
use super::{Entry, args, op};
use crate::bound::{Accepted, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{DType, INDICES, INTS, REAL};
use crate::tensor::{
    Array, Class, Elements, Few, Number, Positions, Shape, element_count, flatten, for_each_index,
    unflatten,
};

pub const OPERATORS: &[Entry] = &[
    op("index_select.out", REAL, |g| with(g, SOME_RANK, draw_index_select), index_select),
    op("embedding.out", REAL, |g| with(g, 2..=2, draw_embedding), embedding),
    op(
        "gather.out",
        REAL,
        |g| with(g, ANY_RANK, |g, x| [draw_places(g, x).0, args![false]].concat()),
        gather,
    ),
    op("scatter.src_out", REAL, |g| with(g, ANY_RANK, draw_scatter), |c| scatter(c, false)),
    op("scatter_add.out", REAL, |g| with(g, ANY_RANK, draw_scatter), |c| scatter(c, true)),
    op(
        "scatter.value_out",
        REAL,
        |g| with(g, ANY_RANK, |g, x| [draw_places(g, x).0, args![g.scalar(x.dtype)]].concat()),
        scatter_value,
    ),
    op("index.Tensor_out", REAL, |g| with(g, SOME_RANK, |g, x| vec![draw_indices(g, x).0]), index),
    op("index_put.out", REAL, |g| with(g, SOME_RANK, draw_index_put), index_put),
    op("index_put_", REAL, |g| with(g, SOME_RANK, draw_index_put), index_put),
    op("masked_select.out", REAL, |g| with(g, ANY_RANK, draw_mask), masked_select),
    op("masked_scatter.out", REAL, |g| with(g, ANY_RANK, draw_masked_scatter), masked_scatter),
    op("nonzero.out", REAL, |g| args![g.subject(ANY_RANK)], nonzero),
    op("repeat_interleave.Tensor_out", INTS, draw_repeats, repeat_interleave),
];

/// The positions in an index tensor, which must lie in `0..limit`, or count from the end if `wraps`.
pub fn positions(index: &Accepted, limit: usize, wraps: bool) -> Checked<Vec<usize>> {
    defined(INDICES.contains(index.dtype), "the indices are neither i64 nor i32")?;
    let (limit, numbers) = (limit as i64, known_ints(index)?);
    valid(
        numbers.iter().all(|number| (-limit..limit).contains(number)),
        "an index is out of range",
    )?;
    defined(wraps || numbers.iter().all(|&number| number >= 0), "an index is negative")?;
    Ok(numbers.into_iter().map(|number| number.rem_euclid(limit) as usize).collect())
}

fn draw_index_select(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let dim = g.dim(x.rank());
    let shape = if g.percent(10) { vec![] } else { vec![g.extent()] };
    args![dim, g.positions(&shape, x.size(dim))]
}

fn index_select(c: &Call) -> Answer {
    let (x, index) = (c.tensor(0), c.tensor(2));
    defined(x.rank() > 0, "the input has no dimensions")?;
    let dim = dim(c.int(1), x.rank())?;
    valid(index.rank() <= 1, "the indices are not a vector")?;
    Ok(vec![taken(c, x, dim, &positions(index, x.shape[dim], false)?)?])
}

fn draw_embedding(g: &mut Draw, table: &Operand) -> Vec<Arg> {
    let shape: Shape = (0..g.pick(&[0, 1, 1, 2, 2, 3])).map(|_| g.extent_within(4)).collect();
    let padding = if g.flag() { -1 } else { g.below(table.size(0)) as i64 };
    args![g.positions(&shape, table.size(0)), padding, g.percent(15), g.percent(15)]
}

fn embedding(c: &Call) -> Answer {
    let (table, index) = (c.tensor(0), c.tensor(1));
    valid(table.rank() == 2, "the table is not a matrix")?;
    let rows = taken(c, table, 0, &positions(index, table.shape[0], false)?)?;
    let shape: Shape = index.shape.iter().copied().chain([table.shape[1]]).collect();
    c.affordable(&shape).map(|()| vec![Array { shape, ..rows }])
}

/// `dim`, and an index tensor no larger than `x` in the other dimensions.
fn draw_places(g: &mut Draw, x: &Operand) -> (Vec<Arg>, Shape) {
    let dim = g.dim(x.rank());
    let mut shape: Shape = x
        .shape
        .iter()
        .map(|&size| if g.percent(65) { size } else { g.size(size.min(1)..=size) })
        .collect();
    let (limit, axis) = (x.size(dim), x.axis(dim));
    let is_distinct = g.flag();
    if let Some(size) = shape.get_mut(axis).filter(|_| !is_distinct) {
        *size = if limit > 30 && g.flag() { limit } else { g.extent() };
    }
    let index = if is_distinct {
        g.filled(DType::I64, &shape, Fill::Distinct { dim: axis, limit })
    } else {
        let crowded = if g.percent(25) { limit.min(2) } else { limit };
        g.positions(&shape, crowded)
    };
    (args![dim, index], shape)
}

fn draw_scatter(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let (args, mut shape) = draw_places(g, x);
    shape.iter_mut().filter(|_| g.percent(15)).for_each(|size| *size += 1);
    [args, args![g.tensor(x.dtype, &shape)]].concat()
}

/// PyTorch does not check the shapes when there are no indices.
fn fit(index: &Accepted, fits: bool, otherwise: &'static str) -> Checked<()> {
    if index.is_empty() { defined(fits, otherwise) } else { valid(fits, otherwise) }
}

/// For each element of the index tensor, the position in the first operand that it names.
fn places(c: &Call) -> Checked<Vec<usize>> {
    let (x, index) = (c.tensor(0), c.tensor(2));
    let dim = dim(c.int(1), x.rank())?;
    defined(x.rank() == index.rank(), "the indices have another rank than the input")?;
    let fits = (0..x.rank()).all(|other| other == dim || index.shape[other] <= x.shape[other]);
    fit(index, fits, "the indices are larger than the input")?;
    let positions = positions(index, x.shape.get(dim).copied().unwrap_or(1), false)?;
    let places = positions.iter().enumerate().map(|(flat, &position)| {
        let mut target = unflatten(flat, &index.shape);
        target.iter_mut().skip(dim).take(1).for_each(|along| *along = position);
        flatten(&target, &x.shape)
    });
    Ok(places.collect())
}

fn gather(c: &Call) -> Answer {
    let (places, shape) = (places(c)?, &c.tensor(2).shape);
    c.moved(c.tensor(0), shape, |index| places[flatten(index, shape)])
}

/// The first operand after these writes. Where several meet, they add up, or any one of them wins.
fn written(c: &Call, writes: impl Iterator<Item = (usize, Cell)>, accumulates: bool) -> Answer {
    let (mut result, mut writes): (_, Vec<_>) = (c.tensor(0).clone(), writes.collect());
    writes.sort_by_key(|(place, _)| *place);
    for group in writes.chunk_by(|a, b| a.0 == b.0) {
        let (place, values): (usize, Few<Cell>) =
            (group[0].0, group.iter().rev().map(|(_, value)| *value).collect());
        result.data.to_mut()[place] = if accumulates {
            let mut sum = Dot::stored(c, result.dtype);
            values.into_iter().chain([result.data.get(place)]).for_each(|term| sum.add(term));
            sum.total()
        } else {
            c.one_of(0, place, &values)
        };
    }
    Ok(vec![result])
}

fn scatter(c: &Call, accumulates: bool) -> Answer {
    let (places, index, source) = (places(c)?, c.tensor(2), c.tensor(3));
    same_dtype(c.tensor(0).dtype, [source])?;
    defined(source.rank() == index.rank(), "the indices have another rank than the source")?;
    let fits = index.shape.iter().zip(&source.shape).all(|(wanted, size)| wanted <= size);
    fit(index, fits, "the indices are larger than the source")?;
    let values = source.rearranged(&index.shape, |at| flatten(at, &source.shape));
    written(c, places.into_iter().zip(values.data.iter()), accumulates)
}

fn scatter_value(c: &Call) -> Answer {
    let value = c.fill_value(3, c.tensor(0).dtype, c.tensor(2).len())?;
    written(c, places(c)?.into_iter().map(|place| (place, value)), false)
}

/// The shape of an indexing's result: the indexed dimensions give way to the shape of the indices,
/// in their place if they are neighbours and in front if they are not. It also gives that place.
fn indexed_shape(shape: &[usize], indexed: &[usize], indices: &[usize]) -> (Shape, usize) {
    let are_neighbours = indexed.windows(2).all(|pair| pair[0] + 1 == pair[1]);
    let start = if are_neighbours { indexed[0] } else { 0 };
    let mut result: Shape =
        (0..shape.len()).filter(|dim| !indexed.contains(dim)).map(|dim| shape[dim]).collect();
    result.insert_from_slice(start, indices);
    (result, start)
}

fn draw_indices(g: &mut Draw, x: &Operand) -> (Arg, Shape) {
    let first = g.below(x.rank());
    let mut list = vec![None; first];
    if g.percent(20) {
        let dims = first..=g.size(first..=x.rank() - 1);
        let shape = &x.shape[dims.clone()];
        // Other executions must choose as many elements, and a long list is too long to keep.
        let fill = match g.style.is_large() {
            true => Fill::Class(Class::Normal),
            false => Fill::Given(
                (0..element_count(shape)).map(|_| Number::Int(g.flag().into())).collect(),
            ),
        };
        let mask = g.filled(DType::Bool, shape, fill).id;
        list.push(Some(mask));
        let count =
            g.case.contents(mask)[0].data.iter().filter(|&flag| flag == Number::Int(1)).count();
        return (
            Arg::Tensors(list),
            indexed_shape(&x.shape, &dims.collect::<Vec<_>>(), &[count]).0,
        );
    }
    let shape: Shape = (0..g.pick(&[0, 1, 1, 1, 1, 2])).map(|_| g.extent_within(4)).collect();
    let indexed: Vec<_> = (first..x.rank()).filter(|&dim| dim == first || g.percent(40)).collect();
    for &dim in &indexed {
        list.resize(dim, None);
        let (own, size) =
            (if dim == first { shape.clone() } else { g.narrower(&shape) }, x.shape[dim] as i64);
        let index = if g.style.odd {
            g.filled(DType::I64, &own, Fill::Ints(-size, size - 1))
        } else {
            g.positions(&own, x.shape[dim])
        };
        list.push(Some(index.id));
    }
    (Arg::Tensors(list), indexed_shape(&x.shape, &indexed, &shape).0)
}

fn draw_index_put(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let (indices, shape) = draw_indices(g, x);
    let shape = if g.percent(60) { shape } else { g.narrower(&shape) };
    args![indices, g.tensor(x.dtype, &shape), g.percent(40)]
}

/// The positions of a mask's true elements.
fn true_places(mask: &Accepted) -> Checked<Vec<usize>> {
    let truths: Option<Vec<bool>> = mask.data.iter().map(|cell| cell.truth()).collect();
    let truths = truths.ok_or(Rejection::Undefined("the result's shape is not known"))?;
    Ok((0..truths.len()).filter(|&place| truths[place]).collect())
}

/// For each element of the indexing's result, its position in the first operand.
fn advanced(c: &Call) -> Checked<Array<Positions>> {
    let x = c.tensor(0);
    let (mut indexed, mut lists, mut dim): (Vec<usize>, Vec<Array<Positions>>, usize) =
        (Vec::new(), Vec::new(), 0);
    for index in c.indices(1) {
        let covered = index.filter(|index| index.dtype == DType::Bool).map_or(1, Accepted::rank);
        defined(covered > 0, "a mask has no dimensions")?;
        valid(dim + covered <= x.rank(), "there are too many indices")?;
        match index {
            None => {}
            Some(mask) if mask.dtype == DType::Bool => {
                valid(
                    mask.shape[..] == x.shape[dim..dim + covered],
                    "a mask does not have the shape that it covers",
                )?;
                let places = true_places(mask)?;
                let along = |own: usize| {
                    Positions(
                        places.iter().map(|&place| unflatten(place, &mask.shape)[own]).collect(),
                    )
                };
                lists.extend((0..covered).map(|own| Array {
                    dtype: DType::I64,
                    shape: Shape::from_slice(&[places.len()]),
                    data: along(own),
                }));
            }
            Some(index) => lists.push(Array {
                dtype: DType::I64,
                shape: index.shape.clone(),
                data: Positions(positions(index, x.shape[dim], true)?),
            }),
        }
        indexed.extend((dim..dim + covered).filter(|_| index.is_some()));
        dim += covered;
    }
    defined(!lists.is_empty(), "there is no index")?;
    let common =
        lists.iter().try_fold(Shape::new(), |shape, list| broadcast_shape(&shape, &list.shape))?;
    let ((shape, start), mut data) = (indexed_shape(&x.shape, &indexed, &common), Vec::new());
    c.affordable(&shape)?;
    // A kernel without scratch searches the mask anew for each element.
    let masks = c.indices(1).into_iter().flatten().filter(|index| index.dtype == DType::Bool);
    c.spend(element_count(&shape), masks.map(|mask| mask.len() / 4).sum())?;
    for_each_index(&shape, |index| {
        let (chosen, mut others) = (
            &index[start..start + common.len()],
            index[..start].iter().chain(&index[start + common.len()..]),
        );
        let source =
            (0..x.rank()).map(|dim| match indexed.iter().position(|&other| other == dim) {
                Some(list) => lists[list].broadcast_at(chosen),
                None => *others.next().expect("each other dimension is in the result"),
            });
        data.push(flatten(&source.collect::<Shape>(), &x.shape));
    });
    Ok(Array { dtype: DType::I64, shape, data: Positions(data) })
}

fn index(c: &Call) -> Answer {
    let places = advanced(c)?;
    c.moved(c.tensor(0), &places.shape, |index| places.at(index))
}

fn index_put(c: &Call) -> Answer {
    let (places, values) = (advanced(c)?, c.tensor(2));
    same_dtype(c.tensor(0).dtype, [values])?;
    defined(values.rank() <= places.rank(), "the values have too many dimensions")?;
    broadcasts_to(&values.shape, &places.shape)?;
    let mut writes = Vec::new();
    for_each_index(&places.shape, |index| {
        writes.push((places.at(index), values.broadcast_at(index)))
    });
    written(c, writes.into_iter(), c.flag(3))
}

fn draw_mask(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let shape = g.partner_shape(&x.shape);
    args![g.tensor(DType::Bool, &shape)]
}

fn draw_masked_scatter(g: &mut Draw, x: &Operand) -> Vec<Arg> {
    let mask = g.narrower(&x.shape);
    let source = if g.flag() {
        x.shape.clone()
    } else {
        Shape::from_slice(&[element_count(&x.shape) + g.below(3)])
    };
    args![g.tensor(DType::Bool, &mask), g.tensor(x.dtype, &source)]
}

/// The first operand broadcast with the mask, and the positions in it that the mask chooses.
fn masked(c: &Call) -> Checked<(Accepted, Vec<usize>)> {
    let (x, mask) = (c.tensor(0), c.tensor(1));
    defined(mask.dtype == DType::Bool, "the mask is not bool")?;
    let places = true_places(&c.zip([x, mask], DType::Bool, |[_, flag]| flag)?[0])?;
    Ok((c.zip([x, mask], x.dtype, |[value, _]| value)?.remove(0), places))
}

fn masked_select(c: &Call) -> Answer {
    let (x, places) = masked(c)?;
    c.notes.borrow_mut().largest_shape = Some(Shape::from_slice(&[x.len()]));
    c.moved(&x, &[places.len()], |index| places[index[0]])
}

fn masked_scatter(c: &Call) -> Answer {
    let ((mut x, places), source) = (masked(c)?, c.tensor(2));
    same_dtype(x.dtype, [source])?;
    defined(x.shape == c.tensor(0).shape, "the mask is larger than the tensor")?;
    valid(places.len() <= source.len(), "the source has too few elements")?;
    places
        .iter()
        .zip(source.data.iter())
        .for_each(|(&place, value)| x.data.to_mut()[place] = value);
    Ok(vec![x])
}

fn nonzero(c: &Call) -> Answer {
    let x = c.tensor(0);
    c.affordable(&[x.len(), x.rank()])?;
    let places = true_places(x)?;
    c.notes.borrow_mut().largest_shape = Some(Shape::from_slice(&[x.len(), x.rank()]));
    let data = places
        .iter()
        .flat_map(|&place| unflatten(place, &x.shape))
        .map(|position| Cell::Int(position as i64));
    Ok(vec![Array {
        dtype: DType::I64,
        shape: Shape::from_slice(&[places.len(), x.rank()]),
        data: data.collect(),
    }])
}

fn draw_repeats(g: &mut Draw) -> Vec<Arg> {
    let counts: Vec<i64> =
        (0..g.shape(1..=1)[0].min(g.limit(100, 5000))).map(|_| g.int(0..=3)).collect();
    let fill = Fill::Given(counts.iter().copied().map(Number::Int).collect());
    args![g.filled(g.dtype, &[counts.len()], fill), g.flag().then(|| counts.iter().sum::<i64>())]
}

fn repeat_interleave(c: &Call) -> Answer {
    let x = c.tensor(0);
    valid(x.rank() == 1, "the counts are not a vector")?;
    let counts: Vec<usize> = known_ints(x)?.into_iter().map(size).collect::<Checked<_>>()?;
    let shape = Shape::from_slice(&[counts.iter().sum()]);
    c.affordable(&shape)?;
    match c.optional(1, Call::int) {
        Some(total) => {
            defined(total == shape[0] as i64, "the output size is not the sum of the counts")?
        }
        None => c.notes.borrow_mut().largest_shape = Some(Shape::from_slice(&[shape[0] + 2])),
    }
    let data = counts
        .iter()
        .enumerate()
        .flat_map(|(position, &count)| std::iter::repeat_n(Cell::Int(position as i64), count));
    Ok(vec![Array { dtype: x.dtype, shape, data: data.collect() }])
}
