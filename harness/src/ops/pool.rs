//! Pooling over the last two dimensions.

use std::cmp::Ordering;

use super::call::{Answer, Call, Checked, defined, known_ints, same_dtype, valid};
use super::draw::{Draw, Operand};
use super::fill::Fill;
use super::products::Dot;
use super::select::{any_place, extreme, winners};
use super::{Entry, args, op};
use crate::bound::{Accepted, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{DType, FLOATS, NUMBERS};
use crate::tensor::{Array, Elements, Few, Number, Shape, element_count, flatten, for_each_index};

pub const OPERATORS: &[Entry] = &[
    op("avg_pool2d.out", FLOATS.with(DType::I64), draw_average, average),
    op("_adaptive_avg_pool2d.out", FLOATS, draw_adaptive, adaptive_average),
    op("max_pool2d_with_indices.out", NUMBERS, |g| draw_windows(g, true).1, maximum),
    op("max_pool2d_with_indices_backward.grad_input", FLOATS, draw_backward, maximum_backward),
];

/// How windows slide along one dimension.
#[derive(Clone, Copy)]
struct Slide {
    size: usize,
    kernel: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
    ceil: bool,
}

impl Slide {
    fn count(self) -> usize {
        let spare = if self.ceil { self.stride - 1 } else { 0 };
        let room = (self.size + 2 * self.padding + spare)
            .checked_sub(self.dilation * (self.kernel - 1) + 1);
        let count = room.map_or(0, |room| room / self.stride + 1);
        // The last window must start inside the input or its leading padding.
        count
            - usize::from(
                self.ceil && count > 0 && (count - 1) * self.stride >= self.size + self.padding,
            )
    }

    /// The input positions in one window.
    fn places(self, window: usize) -> impl Iterator<Item = usize> + Clone {
        let padded = (0..self.kernel).map(move |step| window * self.stride + step * self.dilation);
        padded
            .filter_map(move |place| place.checked_sub(self.padding))
            .take_while(move |&place| place < self.size)
    }

    /// The window's length, counting padding but not the overhang that rounding up adds.
    fn padded_len(self, window: usize) -> usize {
        self.kernel.min(self.size + 2 * self.padding - window * self.stride)
    }
}

/// The positions within a plane of the window at an index of the result.
fn window([rows, columns]: [Slide; 2], index: &[usize]) -> Few<usize> {
    let (row, column) = (index[index.len() - 2], index[index.len() - 1]);
    rows.places(row)
        .flat_map(|y| columns.places(column).map(move |x| y * columns.size + x))
        .collect()
}

fn with_plane(shape: &[usize], plane: [usize; 2]) -> Shape {
    shape[..shape.len() - 2].iter().copied().chain(plane).collect()
}

/// The plane of `x` that an index of the result lies in.
fn plane(x: &Accepted, index: &[usize]) -> impl Fn(usize) -> Cell {
    let (outer, area) = (x.rank() - 2, element_count(&x.shape[x.rank() - 2..]));
    let start = flatten(&index[..outer], &x.shape[..outer]) * area;
    move |place| x.data.get(start + place)
}

/// Gives the input, then `kernel_size`, `stride`, `padding`, `dilation` if the operator has it, and `ceil_mode`.
fn draw_windows(g: &mut Draw, dilated: bool) -> (Operand, Vec<Arg>, [Slide; 2]) {
    let x = g.subject(3..=4);
    let (ceil, is_uniform, omits_stride) = (g.percent(35), g.chance(35, 70), g.percent(15));
    let (widest, most_padding) = if g.chance(0, 25) { (17, 8) } else { (5, 3) };
    let mut slides = [x.size(-2), x.size(-1)].map(|size| {
        let kernel = if g.percent(10) { size.max(1) } else { g.size(1..=(size + 1).min(widest)) };
        let (stride, dilation) = (
            if omits_stride { kernel } else { g.size(1..=3) },
            if dilated { g.pick(&[1, 1, 2, 3]) } else { 1 },
        );
        Slide {
            size,
            kernel,
            stride,
            dilation,
            ceil,
            padding: if g.flag() { 0 } else { g.size(0..=(kernel / 2).min(most_padding)) },
        }
    });
    if is_uniform && !omits_stride && g.percent(40) {
        // Libraries have kernels of their own for these.
        let (kernel, stride, padding) = g.pick(&[(2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1)]);
        slides = slides.map(|slide| Slide { kernel, stride, padding, dilation: 1, ..slide });
    } else if is_uniform {
        // A window as high as the plane is mostly as wide too.
        let is_global = slides[0].kernel == slides[0].size && g.style.is_large();
        let kernel = if is_global { slides[1].size } else { slides[0].kernel };
        slides[1] = Slide { size: slides[1].size, kernel, ..slides[0] };
    }
    let len = if is_uniform && g.style.odd { 1 } else { 2 };
    let list = |setting: fn(&Slide) -> usize| {
        Arg::from(slides[..len].iter().map(setting).collect::<Shape>())
    };
    let mut args = args![
        &x,
        list(|s| s.kernel),
        if omits_stride { Arg::Ints(Vec::new()) } else { list(|s| s.stride) },
        list(|s| s.padding)
    ];
    args.extend(dilated.then(|| list(|s| s.dilation)).into_iter().chain([ceil.into()]));
    (x, args, slides)
}

fn draw_adaptive(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(3..=4);
    let is_global = g.chance(0, 35);
    let sizes = [x.size(-2), x.size(-1)].map(|size| match g.chance(0, 50) {
        _ if is_global => 1,
        true => g.size(1..=size),
        false => g.size(1..=7),
    });
    args![x, Shape::from_slice(&sizes)]
}

fn draw_average(g: &mut Draw) -> Vec<Arg> {
    let least = if g.style.odd { -3 } else { 1 };
    [draw_windows(g, false).1, args![g.flag(), g.maybe(25, |g| g.int(least..=5))]].concat()
}

fn draw_backward(g: &mut Draw) -> Vec<Arg> {
    g.leave_room();
    let (x, settings, slides) = draw_windows(g, true);
    let (shape, mut places) = (with_plane(&x.shape, slides.map(Slide::count)), Vec::new());
    for_each_index(&shape, |index| {
        let [row, column] = [0, 1].map(|dim| {
            let window: Few<_> = slides[dim].places(index[index.len() - 2 + dim]).collect();
            if window.is_empty() { 0 } else { g.pick(&window) }
        });
        places.push(Number::Int((row * slides[1].size + column) as i64));
    });
    [
        args![g.tensor(x.dtype, &shape)],
        settings,
        args![g.filled(DType::I64, &shape, Fill::Given(places))],
    ]
    .concat()
}

fn check_planes(x: &Accepted) -> Checked<()> {
    valid((3..=4).contains(&x.rank()), "the input has the wrong rank")?;
    defined(!x.shape[x.rank() - 3..].contains(&0), "a dimension other than the batch is empty")
}

/// Reads the settings that follow the input at argument `input`, and gives the result's shape too.
fn slides(c: &Call, input: usize, dilated: bool) -> Checked<([Slide; 2], Shape)> {
    let x = c.tensor(input);
    check_planes(x)?;
    let (kernel, stride, padding) = (c.sizes(input + 1)?, c.sizes(input + 2)?, c.sizes(input + 3)?);
    let dilation = if dilated { c.sizes(input + 4)? } else { Shape::from_slice(&[1]) };
    let lists = [&kernel, if stride.is_empty() { &kernel } else { &stride }, &padding, &dilation];
    defined(lists.iter().all(|list| (1..=2).contains(&list.len())), "a list has the wrong length")?;
    let slides = [0, 1].map(|dim| {
        let [kernel, stride, padding, dilation] = lists.map(|list| list[dim % list.len()]);
        Slide {
            size: x.shape[x.rank() - 2 + dim],
            kernel,
            stride,
            padding,
            dilation,
            ceil: c.flag(input + 4 + usize::from(dilated)),
        }
    });
    for slide in slides {
        defined(
            slide.kernel > 0 && slide.stride > 0 && slide.dilation > 0,
            "a kernel size, stride or dilation is zero",
        )?;
        defined(
            slide.padding <= slide.kernel / 2 && slide.kernel <= 4 * slide.size + 8,
            "the padding or the kernel is too large",
        )?;
        let is_covered = (0..slide.count()).all(|window| slide.places(window).next().is_some());
        defined(slide.count() > 0 && is_covered, "a window misses the input")?;
    }
    let shape = with_plane(&x.shape, slides.map(Slide::count));
    c.affordable(&shape)?;
    c.spend(element_count(&shape), 16 * slides[0].kernel * slides[1].kernel)
        .and(Ok((slides, shape)))
}

/// A kernel may divide by the two factors in turn.
fn mean(
    c: &Call,
    x: &Accepted,
    index: &[usize],
    places: impl Iterator<Item = usize>,
    factors: [i64; 2],
) -> Cell {
    let divisor = factors[0] * factors[1];
    let (plane, mut dot, m) = (plane(x, index), Dot::new(c, x.dtype), c.arith(x.dtype));
    places.for_each(|place| dot.add(plane(place)));
    match dot {
        Dot::Int(total) => total.and_then(|total| total.checked_div(divisor)).into(),
        Dot::Real(sum) => {
            let (total, over) =
                (m.rounded(sum.total()), |value, by: i64| m.ratio(value, (by as f64).into()));
            match factors {
                [1, _] | [_, 1] => over(total, divisor).into(),
                [first, second] => {
                    over(total, divisor).hull(over(over(total, first), second)).into()
                }
            }
        }
    }
}

fn average(c: &Call) -> Answer {
    let (x, (slides, shape), given) = (c.tensor(0), slides(c, 0, false)?, c.optional(6, Call::int));
    defined(
        given.is_none_or(|divisor| divisor != 0 && divisor.unsigned_abs() < 1 << 20),
        "the divisor is zero or huge",
    )?;
    let result = c.tabulate(x.dtype, &shape, |index| {
        let places = window(slides, index);
        let padded = slides[0].padded_len(index[index.len() - 2])
            * slides[1].padded_len(index[index.len() - 1]);
        let divisor = given.unwrap_or(if c.flag(5) { padded } else { places.len() } as i64);
        let mean = mean(c, x, index, places.into_iter(), [divisor, 1]);
        c.dispute(mean == Cell::Any, super::binary::TRAPS);
        mean
    });
    Ok(vec![result?])
}

fn adaptive_average(c: &Call) -> Answer {
    let (x, sizes) = (c.tensor(0), c.sizes(1)?);
    check_planes(x)?;
    defined(
        sizes.len() == 2 && !sizes.contains(&0),
        "the output size is not two positive numbers",
    )?;
    let (outer, width) = (x.rank() - 2, x.shape[x.rank() - 1]);
    let result = c.tabulate(x.dtype, &with_plane(&x.shape, [sizes[0], sizes[1]]), |index| {
        let [rows, columns] = [0, 1].map(|dim| {
            let (at, size) = (index[outer + dim], x.shape[outer + dim]);
            at * size / sizes[dim]..((at + 1) * size).div_ceil(sizes[dim])
        });
        let sides = [rows.len(), columns.len()].map(|side| side as i64);
        mean(
            c,
            x,
            index,
            rows.flat_map(|row| columns.clone().map(move |column| row * width + column)),
            sides,
        )
    });
    Ok(vec![result?])
}

fn maximum(c: &Call) -> Answer {
    let (x, (slides, shape)) = (c.tensor(0), slides(c, 0, true)?);
    let is_countable = x.dtype.is_float()
        || slides[0].size * slides[1].size < 1 << (8 * x.dtype.size().min(4) - 1);
    defined(
        is_countable || c.order(0).is_sorted(),
        "PyTorch counts a channels-last plane in an integer as narrow as the dtype",
    )?;
    let mut indices = Vec::new();
    let values = c.tabulate(x.dtype, &shape, |index| {
        let (plane, places) = (plane(x, index), window(slides, index));
        let cells: Few<_> = places.iter().map(|&place| plane(place)).collect();
        let best = winners(&cells, Ordering::Greater)
            .map(|best| best.into_iter().map(|member| places[member]).collect());
        indices.push(any_place(c, 1, indices.len(), best));
        extreme(&cells, Ordering::Greater)
    })?;
    Ok(vec![values, Array { dtype: DType::I64, shape, data: indices.into() }])
}

fn maximum_backward(c: &Call) -> Answer {
    let (gradient, x, indices, (slides, shape)) =
        (c.tensor(0), c.tensor(1), c.tensor(7), slides(c, 1, true)?);
    same_dtype(x.dtype, [gradient]).and(same_dtype(DType::I64, [indices]))?;
    valid(
        gradient.shape == shape && indices.shape == shape,
        "the gradient or the indices do not fit the pooling",
    )?;
    let (places, area, outer) =
        (known_ints(indices)?, slides[0].size * slides[1].size, x.rank() - 2);
    let (mut sums, mut in_windows) = (vec![Dot::stored(c, x.dtype); x.len()], true);
    for_each_index(&shape, |index| {
        let (position, start) =
            (flatten(index, &shape), flatten(&index[..outer], &shape[..outer]) * area);
        match window(slides, index).into_iter().find(|&place| place as i64 == places[position]) {
            Some(place) => sums[start + place].add(gradient.data.get(position)),
            None => in_windows = false,
        }
    });
    defined(in_windows, "an index lies outside its window")?;
    Ok(vec![Array {
        dtype: x.dtype,
        shape: x.shape.clone(),
        data: sums.iter().map(Dot::total).collect(),
    }])
}
