//! Resizing images.

use super::call::{Answer, Call, Checked, Rejection, defined, size, valid};
use super::draw::{Draw, Operand};
use super::{Entry, args, op};
use crate::bound::{Accepted, Arith, Bound};
use crate::case::Arg;
use crate::tensor::dtype::{DType, FLOATS, WIDE_FLOATS};
use crate::tensor::{Few, Shape, flatten};

pub const OPERATORS: &[Entry] = &[
    op("upsample_nearest2d.vec_out", FLOATS.with(DType::U8), |g| draw_either(g, false), nearest),
    op("upsample_bilinear2d.vec_out", FLOATS.with(DType::U8), |g| draw_either(g, true), bilinear),
    op("_upsample_bilinear2d_aa.out", WIDE_FLOATS.with(DType::U8), draw_antialiased, |c| {
        antialiased(c, 1.0, triangle)
    }),
    op("_upsample_bicubic2d_aa.out", WIDE_FLOATS.with(DType::U8), draw_antialiased, |c| {
        antialiased(c, 2.0, |x| cubic(x, -0.5))
    }),
];

fn draw_sizes(g: &mut Draw, x: &Operand) -> Shape {
    x.shape[2..]
        .iter()
        .map(|&size| match g.style.is_large() {
            true if g.flag() => size * g.pick(&[1, 2, 2, 2, 3, 4]),
            true => g.size(size.div_ceil(6)..=3 * size),
            false if g.percent(25) && size < 10 => size * g.size(1..=2),
            false => g.size(1..=7),
        })
        .collect()
}

fn draw_factors(g: &mut Draw, x: &Operand) -> Vec<f64> {
    x.shape[2..]
        .iter()
        .map(|&size| {
            if size < 20 || g.style.is_large() {
                g.pick(&[2.0, 2.0, 1.0, 1.5, 0.5, 0.7, 1.3, 2.6])
            } else {
                g.pick(&[0.5, 0.3, 0.1])
            }
        })
        .collect()
}

/// The output's size, or factors for it.
fn draw_either(g: &mut Draw, has_corners: bool) -> Vec<Arg> {
    g.leave_room();
    let (x, by_size) = (g.subject(4..=4), g.percent(60));
    let mut args =
        args![&x, by_size.then(|| draw_sizes(g, &x)), (!by_size).then(|| draw_factors(g, &x))];
    if has_corners {
        args.insert(2, g.flag().into());
    }
    args
}

fn draw_antialiased(g: &mut Draw) -> Vec<Arg> {
    g.leave_room();
    let x = g.subject(4..=4);
    if g.percent(70) {
        let unset = g.style.odd.then_some(0.0);
        return args![&x, draw_sizes(g, &x), g.percent(30), unset, unset];
    }
    let factors = draw_factors(g, &x);
    let sizes: Shape = x.shape[2..]
        .iter()
        .zip(&factors)
        .map(|(&size, factor)| (size as f64 * factor) as usize)
        .collect();
    args![x, sizes, g.percent(30), factors[0], factors[1]]
}

/// How one dimension is resized.
#[derive(Clone, Copy)]
struct Axis {
    input: usize,
    output: usize,
    factor: Option<f64>,
}

impl Axis {
    /// Input pixels for each output pixel.
    fn step(self, align_corners: bool) -> f64 {
        match self.factor {
            _ if align_corners => {
                if self.output > 1 {
                    (self.input - 1) as f64 / (self.output - 1) as f64
                } else {
                    0.0
                }
            }
            Some(factor) => 1.0 / factor,
            None => self.input as f64 / self.output as f64,
        }
    }
}

fn axes(
    x: &Accepted,
    sizes: Option<Shape>,
    factors: [Option<f64>; 2],
) -> Checked<([Axis; 2], Shape)> {
    valid(x.rank() == 4, "the input has the wrong rank")?;
    defined(!x.shape[1..].contains(&0), "a dimension other than the batch is empty")?;
    defined(
        sizes.as_ref().is_none_or(|sizes| sizes.len() == 2),
        "the output size is not two numbers",
    )?;
    let axis = |dim: usize| {
        let (input, factor) = (x.shape[dim + 2], factors[dim]);
        let scaled = factor.map(|factor| size((input as f64 * factor) as i64)).transpose()?;
        let output = sizes.as_ref().map(|sizes| sizes[dim]).or(scaled).unwrap_or(0);
        defined(
            output > 0 && scaled.is_none_or(|scaled| scaled == output),
            "the output is empty, or its size and factor disagree",
        )?;
        // PyTorch's own paths differ here: some copy the input, and some apply the factor.
        defined(
            output != input || factor.is_none_or(|factor| factor == 1.0),
            "a factor other than 1 leaves the size as it is",
        )?;
        Ok::<_, Rejection>(Axis { input, output, factor })
    };
    let axes = [axis(0)?, axis(1)?];
    Ok((axes, Shape::from_slice(&[x.shape[0], x.shape[1], axes[0].output, axes[1].output])))
}

fn size_or_factors(c: &Call, factors_arg: usize) -> Checked<([Axis; 2], Shape)> {
    match (c.optional(1, Call::sizes).transpose()?, c.optional(factors_arg, Call::floats)) {
        (Some(sizes), None) => axes(c.tensor(0), Some(sizes), [None; 2]),
        (None, Some(&[rows, columns])) => axes(c.tensor(0), None, [Some(rows), Some(columns)]),
        _ => Err(Rejection::Undefined("exactly one of the size and the two factors must be given")),
    }
}

fn nearest(c: &Call) -> Answer {
    let (x, (axes, shape)) = (c.tensor(0), size_or_factors(c, 2)?);
    let result = c.tabulate(x.dtype, &shape, |index| {
        let [rows, columns] = [0, 1].map(|dim| {
            let (axis, at) = (axes[dim], index[dim + 2]);
            // On a pixel's edge, the precision of the step decides the side. PyTorch also has a
            // shortcut for doubling that ignores the factor.
            let (single, double) =
                (at as f32 * axis.step(false) as f32, at as f64 * axis.step(false));
            let halved = if axis.output == 2 * axis.input { at / 2 } else { single as usize };
            [single as usize, double as usize, halved].map(|place| place.min(axis.input - 1))
        });
        let sources: Few<_> = rows
            .iter()
            .flat_map(|&row| columns.map(|column| x.at(&[index[0], index[1], row, column])))
            .collect();
        c.one_of(0, flatten(index, &shape), &sources)
    });
    Ok(vec![result?])
}

fn triangle(distance: f64) -> f64 {
    (1.0 - distance.abs()).max(0.0)
}

/// Keys' cubic kernel with parameter `a`.
pub fn cubic(distance: f64, a: f64) -> f64 {
    match distance.abs() {
        x if x < 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
        _ => 0.0,
    }
}

/// The input positions along one dimension that an output pixel may read, with their weights.
pub type Taps = Few<(usize, Bound)>;

/// The weighted sum over one plane of `x`. A tap whose weight may be zero may be read or skipped.
pub fn blend(c: &Call, x: &Accepted, plane: &[usize], rows: &Taps, columns: &Taps) -> Bound {
    let (m, exact) = (c.arith(x.dtype), Arith::DOUBLE);
    let mut sum = m.sum().inexact();
    let (mut may_be_nan, mut largest) = (false, 0.0);
    for (&(row, row_weight), &(column, column_weight)) in
        rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column)))
    {
        let (value, weight) =
            (x.at(&[plane[0], plane[1], row, column]).real(), exact.mul(row_weight, column_weight));
        largest = value.within(f64::MIN, f64::MAX).magnitude().max(largest);
        if weight.contains(0.0) && value.point().is_some_and(f64::is_nan) {
            may_be_nan = true;
        } else {
            sum.add_product(value, weight);
        }
    }
    // Cubic weights add up to more than 1 before they cancel.
    if 2.0 * largest > m.storage.max() {
        return Bound::ANY;
    }
    // The weights, and the result of the first of two passes, may be kept in the tensor's own format.
    sum.total()
        .widen(4.0 * (m.storage.roundoff() * sum.magnitude() + m.storage.min_subnormal()))
        .or_nan(may_be_nan)
}

/// The error of a coordinate that a few steps in the working format produce from numbers up to `extent`.
fn coordinate_error(c: &Call, dtype: DType, extent: f64) -> f64 {
    4.0 * c.arith(dtype).working.roundoff() * (extent + 1.0)
}

/// `taps` gives them for a dimension and an output position.
fn filtered(c: &Call, shape: &[usize], taps: impl Fn(usize, usize) -> Taps) -> Answer {
    let x = c.tensor(0);
    c.affordable(shape)?;
    let [rows, columns] =
        [0, 1].map(|dim| (0..shape[dim + 2]).map(|at| taps(dim, at)).collect::<Vec<_>>());
    let [row_taps, column_taps] =
        [&rows, &columns].map(|all| all.iter().map(Taps::len).sum::<usize>());
    c.spend(shape[0] * shape[1] * row_taps, 48 * column_taps)?;
    let result = c.tabulate(x.dtype, shape, |index| {
        let (rows, columns) = (&rows[index[2]], &columns[index[3]]);
        if x.dtype == DType::U8 {
            blend_bytes(x, index, rows, columns)
        } else {
            blend(c, x, index, rows, columns)
        }
        .into()
    });
    Ok(vec![result?])
}

/// Bytes go through fixed-point weights, and may be rounded and clamped between the two passes.
fn blend_bytes(x: &Accepted, plane: &[usize], rows: &Taps, columns: &Taps) -> Bound {
    let pass = |taps: &Taps, value: &dyn Fn(usize) -> Bound| {
        let mut sum = Arith::DOUBLE.sum();
        taps.iter()
            .for_each(|&(place, weight)| sum.add_product(value(place), weight.widen(1.0 / 8192.0)));
        sum.total().widen(0.5)
    };
    let clamp = |value: Bound| value.map(|end| end.clamp(0.0, 255.0));
    let total = pass(rows, &|row| {
        let across = pass(columns, &|column| {
            x.at(&[plane[0], plane[1], row, column]).real().within(0.0, 255.0)
        });
        across.hull(clamp(across))
    });
    clamp(Bound::range(total.lo.ceil(), total.hi.floor()))
}

fn dispute_one_column(c: &Call, [rows, columns]: [Axis; 2], in_two_passes: bool) {
    let applies =
        in_two_passes && columns.output == 1 && rows.output > 1 && rows.output != rows.input;
    c.dispute(applies, "when it resizes in two passes to one column, it repeats the first row");
    let is_thin = c.tensor(0).dtype == DType::U8 && (columns.input == 1 || columns.output == 1);
    c.dispute(is_thin, "it misreads the strides of a u8 image that is one column wide");
}

fn bilinear(c: &Call) -> Answer {
    let (x, align_corners, (axes, shape)) = (c.tensor(0), c.flag(2), size_or_factors(c, 3)?);
    dispute_one_column(c, axes, x.dtype == DType::U8);
    filtered(c, &shape, |dim, at| {
        let (axis, step) = (axes[dim], axes[dim].step(align_corners));
        let source = if align_corners { at as f64 * step } else { (at as f64 + 0.5) * step - 0.5 };
        let (error, source) = (
            coordinate_error(c, x.dtype, source.abs()),
            source.clamp(0.0, (axis.input - 1) as f64),
        );
        // One weight is 1 less the other, in the tensor's own format.
        let rounding = c.arith(x.dtype).storage.roundoff();
        let reach = (source - error).max(0.0) as usize..=((source + error) as usize + 1);
        // Past the end a kernel reads the last pixel again, with a weight that may be zero.
        let taps = reach.map(|place| {
            (
                place.min(axis.input - 1),
                Bound::from(triangle(place as f64 - source)).widen(error + rounding),
            )
        });
        // So does PyTorch along a dimension that keeps its size.
        taps.chain((axis.input == axis.output).then(|| (at, Bound::ZERO.widen(error)))).collect()
    })
}

/// When shrinking, the filter is stretched to cover every input pixel.
fn antialiased(c: &Call, radius: f64, filter: fn(f64) -> f64) -> Answer {
    let x = c.tensor(0);
    // PyTorch takes a factor of zero for none.
    let factors = [3, 4].map(|arg| c.optional(arg, Call::float).filter(|&factor| factor != 0.0));
    let (axes, shape) = axes(x, Some(c.sizes(1)?), factors)?;
    dispute_one_column(c, axes, true);
    filtered(c, &shape, |dim, at| {
        let (axis, step) = (axes[dim], axes[dim].step(c.flag(2)));
        let (centre, stretch) = ((at as f64 + 0.5) * step, step.max(1.0));
        let error = coordinate_error(c, x.dtype, centre + radius * stretch);
        let reach = (centre - radius * stretch + 0.5 - error).max(0.0) as usize
            ..((centre + radius * stretch + 0.5 + error) as usize).min(axis.input);
        let weight = |place: usize| filter((place as f64 + 0.5 - centre) / stretch);
        let total: f64 = reach.clone().map(weight).sum();
        // No filter here is steeper than 1.5, and each weight's error also reaches the total.
        let slack =
            (1.5 * error / stretch + 16.0 * c.arith(x.dtype).working.roundoff()) / total.abs();
        let count = reach.len() as f64;
        reach
            .map(|place| {
                (
                    place,
                    Bound::from(weight(place) / total)
                        .widen(slack * (1.0 + count * (weight(place) / total).abs())),
                )
            })
            .collect()
    })
}
