//! Convolution in one to three dimensions, and its gradients.

mod draw;

use std::collections::BTreeSet;

use draw::{draw_backward, draw_forward};

use super::call::{Answer, Call, Checked, defined, same_dtype, valid};
use super::products::{ABSENT, Dot, Factor, Lines, for_each_dot};
use super::{Entry, op};
use crate::bound::Arith;
use crate::bound::{Accepted, Cell};
use crate::tensor::dtype::{DType, FLOATS, NUMBERS};
use crate::tensor::float::Format;
use crate::tensor::{Array, Elements, Layout, Shape, element_count, unflatten};

pub const OPERATORS: &[Entry] = &[
    op("convolution.out", NUMBERS, draw_forward, forward),
    op("convolution_backward.out", FLOATS, draw_backward, backward),
];

/// One spatial dimension's settings.
#[derive(Clone, Copy)]
struct Axis {
    stride: usize,
    padding: usize,
    dilation: usize,
    output_padding: usize,
}

impl Axis {
    /// It may be zero or less, when the kernel does not fit.
    fn output_size(self, input: usize, kernel: usize, transposed: bool) -> i64 {
        let (reach, padding) = (((kernel - 1) * self.dilation + 1) as i64, 2 * self.padding as i64);
        match transposed {
            true => {
                (input as i64 - 1) * self.stride as i64 - padding
                    + reach
                    + self.output_padding as i64
            }
            false => (input as i64 + padding - reach).div_euclid(self.stride as i64) + 1,
        }
    }
}

/// A checked convolution. A transposed one is an ordinary one with its two ends exchanged.
struct Geometry {
    axes: Vec<Axis>,
    transposed: bool,
    groups: usize,
    input: Shape,
    weight: Shape,
    output: Shape,
}

impl Geometry {
    /// The six settings start at argument `first`.
    fn new(c: &Call, x: &Accepted, weight: &Accepted, first: usize) -> Checked<Self> {
        same_dtype(x.dtype, [weight])?;
        valid(
            (3..=5).contains(&x.rank()) && weight.rank() == x.rank(),
            "the input or the weight has the wrong rank",
        )?;
        defined(
            !weight.is_empty() && !x.shape[1..].contains(&0),
            "a dimension other than the batch is empty",
        )?;
        let (dims, transposed, groups) =
            (x.rank() - 2, c.flag(first + 3), super::call::size(c.int(first + 5))?);
        let lists =
            [c.sizes(first)?, c.sizes(first + 1)?, c.sizes(first + 2)?, c.sizes(first + 4)?];
        defined(
            lists.iter().all(|list| list.len() == 1 || list.len() == dims),
            "a list has the wrong length",
        )?;
        let axes = (0..dims).map(|dim| {
            let [stride, padding, dilation, output_padding] =
                [0, 1, 2, 3].map(|list| lists[list][dim % lists[list].len()]);
            defined(
                stride > 0 && dilation > 0 && groups > 0,
                "a stride, a dilation or the groups is zero",
            )?;
            defined(
                output_padding < if transposed { stride.max(dilation) } else { 1 },
                "the output padding is too large",
            )?;
            Ok(Axis { stride, padding, dilation, output_padding })
        });
        let axes: Vec<Axis> = axes.collect::<Checked<_>>()?;
        let (channels, filters) = match transposed {
            true => (weight.shape[0], weight.shape[1] * groups),
            false => (weight.shape[1] * groups, weight.shape[0]),
        };
        valid(
            x.shape[1] == channels && weight.shape[0].is_multiple_of(groups),
            "the channels do not fit the weight and groups",
        )?;
        let mut output = Shape::from_slice(&[x.shape[0], filters]);
        for (dim, axis) in axes.iter().enumerate() {
            let size = axis.output_size(x.shape[dim + 2], weight.shape[dim + 2], transposed);
            defined(size > 0, "the kernel does not fit the input")?;
            output.push(size as usize);
        }
        c.affordable(&output)?;
        let is_plain = !transposed && axes.iter().all(|axis| axis.dilation == 1);
        defined(
            is_plain || FLOATS.with(DType::I64).contains(x.dtype),
            "PyTorch lacks this convolution for narrow integers",
        )?;
        Ok(Self {
            axes,
            transposed,
            groups,
            input: x.shape.clone(),
            weight: weight.shape.clone(),
            output,
        })
    }

    /// The shape that the kernel slides over, and the one with an element for each of its places.
    fn ends(&self) -> (&Shape, &Shape) {
        if self.transposed { (&self.output, &self.input) } else { (&self.input, &self.output) }
    }

    fn is_padded(&self) -> bool {
        self.axes.iter().any(|axis| axis.padding > 0)
    }

    /// Whether the kernel fits only thanks to the padding, or has no room for one stride along a row.
    fn is_cramped(&self) -> bool {
        let (near, far) = self.ends();
        let mut sizes = self.axes.iter().zip(&self.weight[2..]).zip(&near[2..]);
        sizes.any(|((axis, kernel), &size)| (kernel - 1) * axis.dilation >= size)
            || (far.last() == Some(&1) && self.axes.last().is_some_and(|axis| axis.stride > 1))
    }

    /// Whether the kernel slides past an element without any tap meeting it.
    fn skips_a_place(&self) -> bool {
        (0..self.axes.len()).any(|dim| {
            let is_met = |place| {
                (0..self.weight[dim + 2]).any(|tap| self.far_place(dim, place, tap).is_some())
            };
            !(0..self.ends().0[dim + 2]).all(is_met)
        })
    }

    /// The elements in one plane of the near end, of the weight and of the far end.
    fn areas(&self) -> [usize; 3] {
        let (near, far) = self.ends();
        [near, &self.weight, far].map(|shape| element_count(&shape[2..]))
    }

    /// The place in the near end that a tap meets when the kernel is at a place of the far end.
    fn near_place(&self, dim: usize, far_place: usize, tap: usize) -> Option<usize> {
        let Axis { stride, padding, dilation, .. } = self.axes[dim];
        let place = (far_place * stride + tap * dilation).checked_sub(padding)?;
        (place < self.ends().0[dim + 2]).then_some(place)
    }

    /// The other way round.
    fn far_place(&self, dim: usize, near_place: usize, tap: usize) -> Option<usize> {
        let Axis { stride, padding, dilation, .. } = self.axes[dim];
        let start = (near_place + padding).checked_sub(tap * dilation)?;
        Some(start / stride)
            .filter(|&place| place * stride == start && place < self.ends().1[dim + 2])
    }

    /// The sums for one end, from the other end and the weight.
    fn slide(
        &self,
        c: &Call,
        [source, weight]: [&Accepted; 2],
        to_far: bool,
        finish: Finish,
    ) -> Checked<Accepted> {
        let (near, far) = self.ends();
        let (from, to) = if to_far { (near, far) } else { (far, near) };
        let [from_area, to_area] = [from, to].map(|shape| element_count(&shape[2..]));
        let (taps, sources, targets) =
            (self.areas()[1], from[1] / self.groups, to[1] / self.groups);
        // Gathering a term costs about as much as eight more filters.
        c.spend(to[0] * to_area * self.groups, (targets + 8) * sources * taps)?;
        let [source, weight] = [source, weight].map(|x| Factor::new(c, x));
        let mut data = Vec::with_capacity(element_count(to));
        data.resize(element_count(to), Cell::Any);
        for group in 0..self.groups {
            let kernels = |target: usize, terms: &mut Vec<_>| {
                for own in 0..sources {
                    let (filter, member, filters) =
                        if to_far { (target, own, targets) } else { (own, target, sources) };
                    terms.extend(
                        (((group * filters + filter) * self.weight[1] + member) * taps..)
                            .take(taps),
                    );
                }
            };
            let windows = |column: usize, terms: &mut Vec<_>| {
                let at = unflatten(column % to_area, &to[2..]);
                let window = combinations(&from[2..], &self.weight[2..], |dim, tap| match to_far {
                    true => self.near_place(dim, at[dim], tap),
                    false => self.far_place(dim, at[dim], tap),
                });
                let first = column / to_area * from[1] + group * sources;
                (first..first + sources)
                    .for_each(|plane| shifted(&window, plane * from_area, terms));
            };
            let lines = [
                Lines { factor: &weight, count: targets, positions: &kernels },
                Lines { factor: &source, count: to[0] * to_area, positions: &windows },
            ];
            for_each_dot(c, lines, sources * taps, &mut |target, column, dot| {
                let channel = group * targets + target;
                data[(column / to_area * to[1] + channel) * to_area + column % to_area] =
                    finish(dot, channel);
            })?;
        }
        let mut result = Array { dtype: source.tensor.dtype, shape: to.clone(), data: data.into() };
        let of_weight = |at: usize| {
            let (filter, member) = (at / taps / self.weight[1], at / taps % self.weight[1]);
            if to_far { filter } else { filter / sources * targets + member }
        };
        // Towards the near end, a kernel may also put zeros around the source and between its elements.
        let has_gaps =
            taps > 1 || self.axes.iter().any(|it| it.stride > 1 || it.output_padding > 0);
        if self.is_padded() || (!to_far && has_gaps) {
            allow_padding(&mut result, &weight.tensor, [&of_weight, &|at| at / to_area % to[1]]);
        }
        Ok(result)
    }

    /// The sums for the weight, from the near end and the far one.
    fn correlate(&self, c: &Call, ends: [&Accepted; 2], finish: Finish) -> Checked<Accepted> {
        let ((near, far), [near_area, taps, far_area]) = (self.ends(), self.areas());
        let (filters, members) = (far[1] / self.groups, self.weight[1]);
        c.spend(far[0] * far_area * self.groups, (filters + 8) * members * taps)?;
        let [near_end, far_end] = ends.map(|x| Factor::new(c, x));
        let mut data = vec![Cell::Any; element_count(&self.weight)];
        for group in 0..self.groups {
            let planes = |filter: usize, terms: &mut Vec<_>| {
                for batch in 0..far[0] {
                    terms.extend(
                        ((batch * far[1] + group * filters + filter) * far_area..).take(far_area),
                    );
                }
            };
            let met = |column: usize, terms: &mut Vec<_>| {
                let tap = unflatten(column % taps, &self.weight[2..]);
                let places = combinations(&near[2..], &far[2..], |dim, at| {
                    self.near_place(dim, at, tap[dim])
                });
                let channel = group * members + column / taps;
                (0..far[0]).for_each(|batch| {
                    shifted(&places, (batch * near[1] + channel) * near_area, terms)
                });
            };
            let lines = [
                Lines { factor: &far_end, count: filters, positions: &planes },
                Lines { factor: &near_end, count: members * taps, positions: &met },
            ];
            for_each_dot(c, lines, far[0] * far_area, &mut |filter, column, dot| {
                data[(group * filters + filter) * members * taps + column] = finish(dot, filter);
            })?;
        }
        let mut result =
            Array { dtype: ends[0].dtype, shape: self.weight.clone(), data: data.into() };
        if self.is_padded() {
            allow_padding(
                &mut result,
                ends[1],
                [&|at| at / far_area % far[1], &|at| at / taps / members],
            );
        }
        Ok(result)
    }
}

/// Makes an element of its sum and its channel.
type Finish<'a> = &'a dyn Fn(&mut Dot, usize) -> Cell;

/// For each index of `counts`, in row-major order, the position in a plane that `place` gives along each dimension.
fn combinations(
    plane: &[usize],
    counts: &[usize],
    place: impl Fn(usize, usize) -> Option<usize>,
) -> Vec<usize> {
    let mut positions = vec![0; element_count(counts)];
    let mut filled = 1;
    for (dim, &count) in counts.iter().enumerate() {
        // From the end, so that each outer position is read before it is overwritten.
        for outer in (0..filled).rev() {
            let start = Some(positions[outer]).filter(|&start| start != ABSENT);
            for step in 0..count {
                let position =
                    start.zip(place(dim, step)).map(|(start, at)| start * plane[dim] + at);
                positions[outer * count + step] = position.unwrap_or(ABSENT);
            }
        }
        filled *= count;
    }
    positions
}

fn shifted(positions: &[usize], start: usize, terms: &mut Vec<usize>) {
    terms.extend(positions.iter().map(|position| position.saturating_add(start)));
}

/// Where a sum is scattered or spans the batch, PyTorch adds its `parts` in the tensor's own format.
fn total(dot: &Dot, dtype: DType, parts: Option<usize>) -> Cell {
    match (dot, parts) {
        (Dot::Real(sum), Some(parts)) => sum.total_in_parts(Format::of(dtype), parts + 1).into(),
        _ => dot.total(),
    }
}

/// A kernel may multiply the padding's zeros by `factors`, or skip them. That shows in the channel of one
/// that is not finite. `channels` gives the channel at a position of the factors, and of the result.
fn allow_padding(
    result: &mut Accepted,
    factors: &Accepted,
    channels: [&dyn Fn(usize) -> usize; 2],
) {
    let unbounded = factors.data.iter().enumerate().filter(|(_, cell)| !cell.real().is_finite());
    let spoilt: BTreeSet<_> = unbounded.map(|(at, _)| channels[0](at)).collect();
    if factors.dtype.is_float() && !spoilt.is_empty() {
        let cells = result.data.to_mut().iter_mut().enumerate();
        for (_, cell) in cells.filter(|(at, _)| spoilt.contains(&channels[1](*at))) {
            *cell = cell.real().or_nan(true).into();
        }
    }
}

/// PyTorch's bugs on a CPU with AVX-512. The first `activations` arguments are the input and any gradient.
fn dispute_avx512(c: &Call, geometry: &Geometry, activations: usize) {
    let (dtype, is_backward) = (c.tensor(0).dtype, activations > 1);
    let operands = (0..activations).map(|arg| c.tensor(arg));
    let mut cells = operands.filter(|x| is_backward || x.len() > 1).flat_map(|x| x.data.iter());
    c.dispute(
        dtype == DType::BF16 && !cells.all(|cell| cell.real().is_finite()),
        "with AVX-512, a bf16 value that is not finite turns results beside its own to NaN",
    );
    // The gradient of a transposed convolution is an ordinary one.
    let is_gathering = is_backward == geometry.transposed;
    c.dispute(
        [DType::F32, DType::BF16].contains(&dtype)
            && is_gathering
            && geometry.weight[1] == 1
            && (0..=activations).any(|arg| !c.order(arg).is_sorted())
            && geometry.is_cramped(),
        "with AVX-512, it misreads one channel of channels-last data that the kernel barely fits",
    );
    c.dispute(
        dtype == DType::BF16 && is_backward && geometry.is_cramped(),
        "with AVX-512, the gradient of a bf16 kernel that barely fits is wrong",
    );
    c.dispute(
        dtype == DType::F32 && is_backward && geometry.axes.len() == 3 && geometry.is_cramped(),
        "with AVX-512, the gradient of a three-dimensional kernel that barely fits is wrong",
    );
}

/// PyTorch's bugs in a forward `bf16` convolution on a CPU with AMX.
fn dispute_amx(c: &Call, geometry: &Geometry, has_bias: bool) {
    if c.tensor(0).dtype != DType::BF16 {
        return;
    }
    c.dispute(
        geometry.is_cramped(),
        "with AMX, a bf16 kernel that barely fits gives wrong values or kills the process",
    );
    let is_strided = geometry.axes.iter().any(|axis| axis.stride > 1);
    c.dispute(
        geometry.transposed && has_bias && is_strided && geometry.skips_a_place(),
        "with AMX, places that no tap of a transposed bf16 kernel reaches lose the bias",
    );
}

fn forward(c: &Call) -> Answer {
    let (x, weight, bias) = (c.tensor(0), c.tensor(1), c.optional(2, Call::tensor));
    let geometry = Geometry::new(c, x, weight, 3)?;

    same_dtype(x.dtype, bias)?;
    valid(
        bias.is_none_or(|bias| bias.shape[..] == geometry.output[1..2]),
        "the bias does not fit the filters",
    )?;
    let parts = geometry.transposed.then(|| geometry.areas()[1]);
    let finish = |dot: &mut Dot, filter: usize| {
        bias.inspect(|bias| dot.add(bias.data.get(filter)));
        total(dot, x.dtype, parts)
    };
    let mut result = geometry.slide(c, [x, weight], !geometry.transposed, &finish)?;
    dispute_amx(c, &geometry, bias.is_some());
    dispute_avx512(c, &geometry, 1);
    if c.context.numerics.transformed_convolution && x.dtype.is_float() {
        allow_transform(c.arith(x.dtype), &geometry, x, weight, &mut result);
    }
    Ok(vec![result])
}

/// A transform mixes the elements of a tile or a whole plane, and undoes that by cancellation. So an
/// output errs by a share of the largest values in the planes that it reads, and a NaN or an
/// infinity anywhere in them may spoil it.
fn allow_transform(
    m: Arith,
    geometry: &Geometry,
    x: &Accepted,
    weight: &Accepted,
    result: &mut Accepted,
) {
    /// In roundings of those values. Winograd's F(4,3) in two dimensions needs some hundreds.
    const GROWTH: f64 = 1024.0;
    let format = m.wide().storage;
    let size =
        |cell: &Cell| if cell.real().is_finite() { cell.real().magnitude() } else { f64::INFINITY };
    let planes = |tensor: &Accepted, fold: fn(f64, f64) -> f64| -> Vec<_> {
        let planes = tensor.data.chunks(element_count(&tensor.shape[2..]));
        planes.map(|plane| plane.iter().map(size).fold(0.0, fold)).collect()
    };
    let peaks = planes(x, f64::max);
    let gains = planes(weight, |sum, size| sum + size);
    let [channels, filters] = [&x.shape, &geometry.output].map(|shape| shape[1] / geometry.groups);
    let outputs = result.data.to_mut().chunks_mut(element_count(&geometry.output[2..]));
    for (plane, cells) in outputs.enumerate() {
        let (batch, filter) = (plane / geometry.output[1], plane % geometry.output[1]);
        let mut scale = 0.0;
        let mut largest: f64 = 0.0;
        for member in 0..channels {
            let channel = filter / filters * channels + member;
            let peak = peaks[batch * x.shape[1] + channel];
            let gain = gains[if geometry.transposed {
                channel * filters + filter % filters
            } else {
                filter * channels + member
            }];
            // A transformed factor may underflow, too.
            scale += peak * gain + (peak + gain) * format.min_normal();
            largest = largest.max(peak).max(gain);
        }
        let error = (GROWTH + channels as f64) * format.roundoff() * scale;
        let may_overflow = GROWTH * largest.max(scale) > format.max();
        cells.iter_mut().for_each(|cell| {
            *cell = if may_overflow { Cell::Any } else { cell.real().widen(error).into() }
        });
    }
}

fn backward(c: &Call) -> Answer {
    let ([gradient, x, weight], mask) = ([0, 1, 2].map(|arg| c.tensor(arg)), c.flags(10));
    let (geometry, dtype) = (Geometry::new(c, x, weight, 4)?, x.dtype);
    same_dtype(dtype, [gradient])?;
    let bias_shape = &geometry.output[1..2];
    let fits = gradient.shape == geometry.output && c.args[3] == Shape::from(bias_shape).into();
    defined(
        fits && mask.len() == 3 && mask.contains(&true),
        "the gradient, bias size or mask does not fit the convolution",
    )?;
    defined(
        !mask.contains(&false) || !c.is_dynamic(),
        "a gradient that is not asked for has no shape to resize to",
    )?;
    dispute_avx512(c, &geometry, 2);
    let is_pointwise = weight.shape[2..].iter().all(|&size| size == 1)
        && geometry.axes.iter().any(|axis| axis.stride > 1);
    let may_be_channels_last = (0..3).any(|arg| !c.order(arg).is_sorted());
    c.dispute(
        dtype == DType::F32 && is_pointwise && may_be_channels_last,
        "with a strided 1x1 kernel on channels-last data it overruns its heap",
    );
    let is_ambiguous = (0..3).any(|arg| Layout::of(&c.order(arg)) == Layout::Permuted)
        && [x, weight].iter().any(|tensor| tensor.shape.contains(&1));
    c.dispute(is_ambiguous, "it can take permuted operands with dimensions of size 1 for channels-last, and then refuses its own buffer");
    let (transposed, batches) = (geometry.transposed, Some(x.shape[0]));
    let scattered = (!transposed).then(|| geometry.areas()[1]);
    let for_input = geometry
        .slide(c, [gradient, weight], transposed, &|dot, _| total(dot, dtype, scattered))?;
    let ends = if transposed { [gradient, x] } else { [x, gradient] };
    let for_weight = geometry.correlate(c, ends, &|dot, _| total(dot, dtype, batches))?;
    let mut for_bias = vec![Dot::new(c, dtype); bias_shape[0]];
    let area = element_count(&gradient.shape[2..]);
    for (position, cell) in gradient.data.iter().enumerate() {
        for_bias[position / area % bias_shape[0]].add(cell);
    }
    let for_bias = for_bias.iter().map(|dot| total(dot, dtype, batches)).collect();
    let mut results =
        vec![for_input, for_weight, Array { dtype, shape: bias_shape.into(), data: for_bias }];
    // A gradient that was not asked for may hold anything.
    results
        .iter_mut()
        .zip(mask)
        .filter(|(_, wanted)| !**wanted)
        .for_each(|(result, _)| result.data.to_mut().fill(Cell::Any));
    Ok(results)
}
