//! Calls of the quantizing operators, with scales that suit their data.

use super::{Blocks, Cut};
use crate::case::Arg;
use crate::ops::draw::{ANY_RANK, Draw, Operand, SOME_RANK};
use crate::ops::{Fill, args};
use crate::tensor::dtype::{DType, MODEL_FLOATS, int_range};
use crate::tensor::float::F32;
use crate::tensor::{Elements, Shape};

/// An integer dtype, and the part of it that is used.
#[derive(Clone, Copy)]
struct Steps {
    dtype: DType,
    min: i64,
    max: i64,
}

impl Steps {
    fn any(g: &mut Draw) -> Self {
        use DType::{I8, I16, I32, U8, U16};
        let dtype = g.weighted(&[(10, I8), (4, U8), (2, I16), (2, U16), (2, I32)]);
        Self::of(g, dtype)
    }

    /// All of it, a symmetric or a reduced range, or four or two bits.
    fn of(g: &mut Draw, dtype: DType) -> Self {
        let (min, max) = int_range(dtype);
        let bits = |count: i64| if min < 0 { (-count / 2, count / 2 - 1) } else { (0, count - 1) };
        let (min, max) = g.weighted(&[
            (14, (min, max)),
            (2, (min.max(-max), max)),
            (1, (min / 2, max / 2)),
            (2, bits(16)),
            (1, bits(4)),
        ]);
        Self { dtype, min, max }
    }

    fn zeros(self, g: &mut Draw) -> (i64, i64) {
        let middle = (self.min + self.max + 1) / 2;
        let any = (self.min.max(middle - 40_000), self.max.min(middle + 40_000));
        g.weighted(&[(3, (middle, middle)), (7, any)])
    }
}

/// A scale at which the tensor about fills the steps, unless it is one that makes ties.
fn scale_for(g: &mut Draw, x: &Operand, steps: Steps) -> Option<f64> {
    let sizes = g.case.contents(x.id).first().map(|contents| {
        let sample = contents.data.iter().take(200).map(|number| number.to_f64().abs());
        sample.filter(|size| (1e-6..1e6).contains(size)).fold(1e-3, f64::max)
    });
    let fitting = 2.0 * sizes.unwrap_or(4.0) / ((steps.max - steps.min) as f64).min(1e5);
    g.percent(75).then(|| fitting * (0.6 + g.unit()))
}

/// The lengths of blocks that divide a shape: mostly groups of a row.
fn block(g: &mut Draw, shape: &[usize]) -> Shape {
    let is_any = g.percent(25);
    let lengths = shape.iter().enumerate().map(|(dim, &size)| match dim + 1 == shape.len() {
        false if !is_any || g.flag() => 1,
        _ => g.divisor(size),
    });
    lengths.collect()
}

/// The blocks of a call, the argument that says so if there is one, and the shape of its scales.
fn blocks(g: &mut Draw, x: &Operand, cut: Cut) -> (Option<Arg>, Shape) {
    let counts =
        |lengths: &Shape| Blocks::of_lengths(&x.shape, lengths.clone()).map(|it| it.counts);
    match cut {
        Cut::Whole => (None, Shape::from_elem(1, usize::from(g.percent(70)))),
        Cut::Channel => {
            let axis = if x.rank() > 1 && g.percent(40) { 1 } else { g.dim(x.rank()) };
            (Some(axis.into()), Shape::from_slice(&[x.size(axis)]))
        }
        Cut::Token => (None, x.resized(-1, 1)),
        Cut::Group => {
            let lengths = Shape::from_slice(&[1, g.divisor(x.size(-1))]);
            (Some(lengths[1].into()), counts(&lengths).unwrap_or_default())
        }
        Cut::Affine => {
            let lengths = block(g, &x.shape);
            (Some(lengths.clone().into()), counts(&lengths).unwrap_or_default())
        }
    }
}

fn ranks(cut: Option<Cut>) -> std::ops::RangeInclusive<usize> {
    match cut {
        None | Some(Cut::Whole) => ANY_RANK,
        Some(Cut::Group) => 2..=2,
        _ => SOME_RANK,
    }
}

/// All the arguments but a result's float dtype. With no `cut`, the scale and the zero point are numbers.
fn call(g: &mut Draw, x: Operand, cut: Option<Cut>, steps: Steps, scale: Option<f64>) -> Vec<Arg> {
    let (Steps { dtype, min, max }, (lowest, highest)) = (steps, steps.zeros(g));
    let Some(cut) = cut else {
        let scale = scale.map_or_else(|| g.pick(&[0.25, 0.5, 1.0, 2.0, 4.0]), |it| F32.round(it));
        return args![x, scale, g.int(lowest..=highest), min, max, dtype];
    };
    let (blocks, shape) = blocks(g, &x, cut);
    let usual = match cut {
        Cut::Group | Cut::Affine => {
            (DType::F32, if dtype == DType::I8 { dtype } else { DType::I32 })
        }
        _ => (DType::F64, DType::I64),
    };
    let (of_scales, of_zeros) = match g.flag() {
        _ if !g.has_mixed_dtypes() && g.percent(90) => usual,
        true if usual.0 == DType::F64 => (DType::F32, usual.1),
        _ => (
            usual.0,
            g.pick(&[
                DType::I32,
                DType::I32,
                DType::I64,
                if dtype.size() == 1 { dtype } else { DType::I64 },
            ]),
        ),
    };
    let fill = scale.map_or(Fill::Ints(1, 4), |scale| Fill::Reals(0.5 * scale, 1.5 * scale));
    let scales = g.filled(of_scales, &shape, fill);
    let may_lack_zeros = !x.dtype.is_float() && !matches!(cut, Cut::Whole | Cut::Token);
    let chance = if may_lack_zeros { 75 } else { 100 };
    let zeros = g.maybe(chance, |g| g.filled(of_zeros, &shape, Fill::Ints(lowest, highest)));
    match cut {
        Cut::Whole | Cut::Token => args![x, scales, zeros, min, max, dtype],
        Cut::Channel => args![x, scales, zeros, blocks, min, max, dtype],
        Cut::Group => args![x, scales, zeros, min, max, dtype, blocks],
        Cut::Affine if (min, max) == int_range(dtype) && g.flag() => {
            args![x, blocks, scales, zeros, dtype, Arg::None, Arg::None]
        }
        Cut::Affine => args![x, blocks, scales, zeros, dtype, min, max],
    }
}

pub fn quantize(g: &mut Draw, cut: Option<Cut>) -> Vec<Arg> {
    let (x, steps) = (g.subject(ranks(cut)), Steps::any(g));
    let scale = scale_for(g, &x, steps);
    call(g, x, cut, steps, scale)
}

/// Integers of the case's kind, or spread over all the steps.
fn integers(g: &mut Draw, ranks: std::ops::RangeInclusive<usize>) -> (Operand, Steps) {
    if g.pool.is_empty() && g.flag() {
        g.dtype = if g.flag() { DType::I8 } else { g.dtype };
        let (steps, shape) = (Steps::of(g, g.dtype), g.shape(ranks));
        return (g.filled(g.dtype, &shape, Fill::Ints(steps.min, steps.max)), steps);
    }
    let x = g.subject(ranks);
    let (dtype, (min, max)) = (x.dtype, int_range(x.dtype));
    (x, Steps { dtype, min, max })
}

fn any_scale(g: &mut Draw) -> f64 {
    F32.round((1.0 + g.unit()) / f64::from(1 << g.size(2..=11)))
}

pub fn dequantize(g: &mut Draw, cut: Option<Cut>) -> Vec<Arg> {
    let (x, steps) = integers(g, ranks(cut));
    let scale = g.maybe(80, any_scale);
    let may_be_left_out = matches!(cut, None | Some(Cut::Whole | Cut::Channel));
    let result = g.maybe(25, |g| g.any_dtype(MODEL_FLOATS));
    [call(g, x, cut, steps, scale), args![result.or((!may_be_left_out).then_some(DType::F32))]]
        .concat()
}

pub fn add(g: &mut Draw) -> Vec<Arg> {
    let (a, Steps { dtype, .. }) = integers(g, ANY_RANK);
    let (min, max) = int_range(dtype);
    let shape = if g.percent(70) { a.shape.clone() } else { g.partner_shape(&a.shape) };
    let b = g.filled(dtype, &shape, Fill::Ints(min, max));
    let scales = if g.percent(75) { [any_scale(g), any_scale(g)] } else { [0.5, 0.5] };
    let result = if scales == [0.5, 0.5] {
        1.0
    } else {
        F32.round((scales[0] + scales[1]) * (0.5 + g.unit()))
    };
    let mut grid =
        |scale: f64, steps: Steps| args![scale, g.int(steps.min..=steps.max), steps.min, steps.max];
    let whole = Steps { dtype, min, max };
    let operands = [args![a], grid(scales[0], whole), args![b], grid(scales[1], whole)].concat();
    let steps = Steps::of(g, dtype);
    [operands, args![result, g.int(steps.min..=steps.max), steps.min, steps.max]].concat()
}

/// Activations of any size, down to all zeros.
fn measured(g: &mut Draw, ranks: std::ops::RangeInclusive<usize>) -> Operand {
    g.tame();
    if !g.pool.is_empty() || g.percent(70) {
        return g.subject(ranks);
    }
    let (shape, size) = (g.shape(ranks), g.pick(&[0.0, 1e-6, 1e-4, 1e-3, 1e-2, 1e3]));
    let low = g.pick(&[-1.0, -1.0, -0.2, 0.0]);
    g.filled(g.dtype, &shape, Fill::Reals(low * size, size))
}

const LEAST_SCALES: [f64; 4] =
    [1.0 / (1 << 23) as f64, 1.0 / (1 << 23) as f64, 1.0 / 4096.0, 0.125];

fn narrow_steps(g: &mut Draw) -> Steps {
    let dtype = g.weighted(&[(6, DType::I8), (2, DType::U8), (1, DType::I16)]);
    Steps::of(g, dtype)
}

pub fn choose_for_tensor(g: &mut Draw) -> Vec<Arg> {
    let (x, Steps { dtype, min, max }) = (measured(g, ANY_RANK), narrow_steps(g));
    args![x, min, max, g.pick(&LEAST_SCALES), dtype]
}

pub fn choose_for_tokens(g: &mut Draw) -> Vec<Arg> {
    args![measured(g, SOME_RANK), DType::I8]
}

pub fn choose_for_blocks(g: &mut Draw) -> Vec<Arg> {
    let (x, Steps { dtype, min, max }) = (measured(g, SOME_RANK), narrow_steps(g));
    let (mapping, lengths) = (g.pick(&["ASYMMETRIC", "SYMMETRIC"]), block(g, &x.shape));
    let eps = g.maybe(80, |g| g.pick(&LEAST_SCALES));
    let dtypes = args![g.maybe(70, |_| DType::F32), g.maybe(80, |g| g.pick(&[dtype, DType::I32]))];
    let keeps_dims = g.percent(30);
    [args![x, mapping, lengths, dtype, min, max, eps], dtypes, args![keeps_dims]].concat()
}
