//! Convolution in one to three dimensions, and its gradients.

use super::call::{Answer, Call, Checked, defined, same_dtype, valid};
use super::draw::{Draw, Operand};
use super::matrix::{Dot, as_factor};
use super::{Entry, args, op};
use crate::bound::Arith;
use crate::bound::{Accepted, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{DType, FLOATS, NUMBERS};
use crate::tensor::float::Format;
use crate::tensor::{Array, Layout, Shape, element_count, for_each_index};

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

/// The operands and the six arguments that follow them, and the shape of the result.
fn draw_geometry(g: &mut Draw) -> (Operand, Operand, Vec<Arg>, Shape) {
    let x = g.subject(3..=5);
    let (channels, transposed) = (x.size(1), g.percent(30));
    let divisors: Vec<_> =
        (1..=channels.clamp(1, 9)).filter(|groups| channels % groups == 0).collect();
    let groups = if g.flag() { 1 } else { g.pick(&divisors) };
    let filters = if groups == 1 { g.extent() } else { g.size(1..=2) };
    let mut weight = Shape::from_slice(&if transposed {
        [channels, filters]
    } else {
        [filters * groups, channels / groups]
    });
    let mut output = Shape::from_slice(&[x.size(0), filters * groups]);
    let mut axes: Vec<Axis> = Vec::new();
    let is_uniform = g.percent(35);
    for &size in &x.shape[2..] {
        let (stride, dilation) = (g.pick(&[1, 1, 1, 2, 2, 3]), g.pick(&[1, 1, 1, 2, 3]));
        let output_padding = if transposed { g.below(stride.max(dilation)) } else { 0 };
        let fresh = Axis { stride, dilation, output_padding, padding: g.pick(&[0, 0, 1, 1, 2]) };
        let axis = axes.first().copied().filter(|_| is_uniform).unwrap_or(fresh);
        let room = if transposed { 3 } else { (size + 2 * axis.padding).div_ceil(axis.dilation) };
        let kernel = g.size(1..=room.min(if x.rank() == 5 { 2 } else { 4 }));
        weight.push(kernel);
        output.push(axis.output_size(size, kernel, transposed).max(0) as usize);
        axes.push(axis);
    }
    // One number may stand for every dimension.
    axes.truncate(if is_uniform && g.style.odd { 1 } else { 3 });
    let list = |setting: fn(&Axis) -> usize| axes.iter().map(setting).collect::<Shape>();
    let settings = args![
        list(|a| a.stride),
        list(|a| a.padding),
        list(|a| a.dilation),
        transposed,
        list(|a| a.output_padding),
        groups
    ];
    let weight = g.tensor(x.dtype, &weight);
    (x, weight, settings, output)
}

fn draw_forward(g: &mut Draw) -> Vec<Arg> {
    let (x, weight, settings, output) = draw_geometry(g);
    [args![&x, weight, g.maybe(60, |g| g.tensor(x.dtype, &output[1..2]))], settings].concat()
}

fn draw_backward(g: &mut Draw) -> Vec<Arg> {
    let (x, weight, settings, output) = draw_geometry(g);
    let mask = Arg::Bools((0..3).map(|_| g.percent(94)).collect());
    [args![g.tensor(x.dtype, &output), x, weight, Shape::from(&output[1..2])], settings, vec![mask]]
        .concat()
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

    /// Whether the kernel fits only thanks to the padding, or has no room for one stride along a row.
    fn is_cramped(&self) -> bool {
        let (near, far) = self.ends();
        let mut sizes = self.axes.iter().zip(&self.weight[2..]).zip(&near[2..]);
        sizes.any(|((axis, kernel), &size)| (kernel - 1) * axis.dilation >= size)
            || (far.last() == Some(&1) && self.axes.last().is_some_and(|axis| axis.stride > 1))
    }

    /// Whether the kernel slides past an element without any tap meeting it.
    fn skips_a_place(&self) -> bool {
        let (near, far) = self.ends();
        (2..).zip(&self.axes).any(|(dim, axis)| {
            let meets = |place: usize, tap: usize| {
                (place + axis.padding).checked_sub(tap * axis.dilation).is_some_and(|start| {
                    start.is_multiple_of(axis.stride) && start / axis.stride < far[dim]
                })
            };
            (0..near[dim]).any(|place| !(0..self.weight[dim]).any(|tap| meets(place, tap)))
        })
    }

    /// Visits the positions in the input, the weight and the output that each product joins.
    fn for_each_product(&self, mut visit: impl FnMut([usize; 3])) {
        let (near, far) = self.ends();
        let [near_area, kernel_area, far_area] =
            [near, &self.weight, far].map(|shape| element_count(&shape[2..]));
        let mut taps = Vec::new();
        let mut far_position = 0;
        for_each_index(&far[2..], |at| {
            let mut kernel_position = 0;
            for_each_index(&self.weight[2..], |offset| {
                let near_position =
                    self.axes.iter().enumerate().try_fold(0, |flat, (dim, axis)| {
                        let place = (at[dim] * axis.stride + offset[dim] * axis.dilation)
                            .checked_sub(axis.padding)?;
                        (place < near[dim + 2]).then_some(flat * near[dim + 2] + place)
                    });
                taps.extend(
                    near_position
                        .map(|near_position| [near_position, kernel_position, far_position]),
                );
                kernel_position += 1;
            });
            far_position += 1;
        });
        for_each_index(&[far[0], far[1], self.weight[1]], |index| {
            let (batch, filter, member) = (index[0], index[1], index[2]);
            let channel = filter / (far[1] / self.groups) * self.weight[1] + member;
            let near_start = (batch * near[1] + channel) * near_area;
            let weight_start = (filter * self.weight[1] + member) * kernel_area;
            let far_start = (batch * far[1] + filter) * far_area;
            for tap in &taps {
                let (near, weight, far) =
                    (near_start + tap[0], weight_start + tap[1], far_start + tap[2]);
                visit(if self.transposed { [far, weight, near] } else { [near, weight, far] });
            }
        });
    }

    /// The filter that each element of the output belongs to.
    fn filters(&self) -> impl Iterator<Item = usize> + '_ {
        let area = element_count(&self.output[2..]);
        (0..element_count(&self.output)).map(move |position| position / area % self.output[1])
    }
}

/// Where a sum is scattered or spans the batch, PyTorch adds its `parts` in the tensor's own format.
fn total(dot: &Dot, dtype: DType, parts: Option<usize>) -> Cell {
    match (dot, parts) {
        (Dot::Real(sum), Some(parts)) => sum.total_in_parts(Format::of(dtype), parts + 1).into(),
        _ => dot.total(),
    }
}

/// A kernel may multiply the padding's zeros by `factors`, or skip them. That shows if one is not finite.
fn totals(dots: &[Dot], shape: &[usize], factors: &Accepted, parts: Option<usize>) -> Accepted {
    let dtype = factors.dtype;
    let may_spoil = dtype.is_float() && !factors.data.iter().all(|cell| cell.real().is_finite());
    let data = dots
        .iter()
        .map(|dot| total(dot, dtype, parts))
        .map(|cell| if may_spoil { cell.real().or_nan(true).into() } else { cell });
    Array { dtype, shape: shape.into(), data: data.collect() }
}

/// PyTorch's bugs on a CPU with AVX-512. The first `activations` arguments are the input and any gradient.
fn dispute_avx512(c: &Call, geometry: &Geometry, activations: usize) {
    let (dtype, is_backward) = (c.tensor(0).dtype, activations > 1);
    let operands = (0..activations).map(|arg| c.tensor(arg));
    let mut cells = operands.filter(|x| is_backward || x.len() > 1).flat_map(|x| &x.data);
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
    let ([x, weight], bias) =
        (&[0, 1].map(|arg| as_factor(c, c.tensor(arg))), c.optional(2, Call::tensor));
    let geometry = Geometry::new(c, x, weight, 3)?;
    dispute_amx(c, &geometry, bias.is_some());
    dispute_avx512(c, &geometry, 1);
    same_dtype(x.dtype, bias)?;
    valid(
        bias.is_none_or(|bias| bias.shape[..] == geometry.output[1..2]),
        "the bias does not fit the filters",
    )?;
    let mut dots = vec![Dot::new(c, x.dtype); element_count(&geometry.output)];
    if let Some(bias) = bias {
        dots.iter_mut()
            .zip(geometry.filters())
            .for_each(|(dot, filter)| dot.add(bias.data[filter]));
    }
    geometry
        .for_each_product(|[from, tap, to]| dots[to].add_product(x.data[from], weight.data[tap]));
    let parts = geometry.transposed.then(|| element_count(&weight.shape[2..]));
    let mut result = totals(&dots, &geometry.output, weight, parts);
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
    let outputs = result.data.chunks_mut(element_count(&geometry.output[2..]));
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
    let ([gradient, x, weight], mask) =
        (&[0, 1, 2].map(|arg| as_factor(c, c.tensor(arg))), c.flags(10));
    let (geometry, dtype) = (Geometry::new(c, x, weight, 4)?, x.dtype);
    same_dtype(dtype, [&**gradient])?;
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
    let [mut for_input, mut for_weight, mut for_bias] =
        [x.len(), weight.len(), bias_shape[0]].map(|len| vec![Dot::new(c, dtype); len]);
    geometry.for_each_product(|[from, tap, to]| {
        for_input[from].add_product(gradient.data[to], weight.data[tap]);
        for_weight[tap].add_product(gradient.data[to], x.data[from]);
    });
    // A plain sum has no factors to flush.
    c.tensor(0)
        .data
        .iter()
        .zip(geometry.filters())
        .for_each(|(&cell, filter)| for_bias[filter].add(cell));
    let mut results = vec![
        totals(
            &for_input,
            &x.shape,
            weight,
            (!geometry.transposed).then(|| element_count(&weight.shape[2..])),
        ),
        totals(
            &for_weight,
            &weight.shape,
            if geometry.transposed { x } else { gradient },
            Some(x.shape[0]),
        ),
        Array {
            dtype,
            shape: bias_shape.into(),
            data: for_bias.iter().map(|dot| total(dot, dtype, Some(x.shape[0]))).collect(),
        },
    ];
    // A gradient that was not asked for may hold anything.
    results
        .iter_mut()
        .zip(mask)
        .filter(|(_, wanted)| !**wanted)
        .for_each(|(result, _)| result.data.fill(Cell::Any));
    Ok(results)
}
