//! Quantizing and dequantizing, and the choice of scales.

mod choose;
mod draw;
mod packed;

pub use choose::OPERATORS as CHOOSING;
pub use packed::OPERATORS as PACKED;

use super::call::{Answer, Call, Checked, Rejection, defined, dim, same_dtype, size, valid};
use super::{Entry, op, promote};
use crate::bound::{Accepted, Arith, Bound, Cell};
use crate::tensor::dtype::{DType, DTypes, MODEL_FLOATS, QUANTIZED, int_range, wrap};
use crate::tensor::float::F32;
use crate::tensor::{Array, Elements, Shape, element_count, for_each_index};

use Cut::{Affine, Channel, Group, Token, Whole};

#[rustfmt::skip]
pub const OPERATORS: &[Entry] = &[
    op("quantize_per_tensor.out", MODEL_FLOATS, |g| draw::quantize(g, None), |c| quantize(c, Whole)),
    op("quantize_per_tensor.Tensor_out", MODEL_FLOATS, |g| draw::quantize(g, Some(Whole)), |c| quantize(c, Whole)),
    op("quantize_per_channel.out", MODEL_FLOATS, |g| draw::quantize(g, Some(Channel)), |c| quantize(c, Channel)),
    op("quantize_per_token.out", MODEL_FLOATS, |g| draw::quantize(g, Some(Token)), |c| quantize(c, Token)),
    op("quantize_per_channel_group", MODEL_FLOATS, |g| draw::quantize(g, Some(Group)), |c| quantize(c, Group)),
    op("quantize_affine", MODEL_FLOATS, |g| draw::quantize(g, Some(Affine)), |c| quantize(c, Affine)),
    op("dequantize_per_tensor.out", QUANTIZED, |g| draw::dequantize(g, None), |c| dequantize(c, Whole)),
    op("dequantize_per_tensor.Tensor_out", QUANTIZED, |g| draw::dequantize(g, Some(Whole)), |c| dequantize(c, Whole)),
    op("dequantize_per_channel.out", QUANTIZED, |g| draw::dequantize(g, Some(Channel)), |c| dequantize(c, Channel)),
    op("dequantize_per_token.out", QUANTIZED, |g| draw::dequantize(g, Some(Token)), |c| dequantize(c, Token)),
    op("dequantize_per_channel_group", QUANTIZED, |g| draw::dequantize(g, Some(Group)), |c| dequantize(c, Group)),
    op("dequantize_affine", QUANTIZED, |g| draw::dequantize(g, Some(Affine)), |c| dequantize(c, Affine)),
    op("quantized_decomposed::add.out", BYTES, draw::add, add),
];

const BYTES: DTypes = DTypes::of(&[DType::I8, DType::U8]);

/// Which elements share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cut {
    Whole,
    Channel,
    Token,
    Group,
    /// The call lists the lengths of a block.
    Affine,
}

/// A tensor cut into equal blocks.
struct Blocks {
    /// For each dimension.
    counts: Shape,
    lengths: Shape,
}

impl Blocks {
    fn along(shape: &[usize], is_cut: impl Fn(usize) -> bool) -> Self {
        let each = |if_cut: fn(usize) -> usize, if_not: fn(usize) -> usize| {
            let sizes = shape.iter().enumerate();
            sizes
                .map(|(dim, &size)| if is_cut(dim) { if_cut(size) } else { if_not(size) })
                .collect()
        };
        Self { counts: each(|size| size, |_| 1), lengths: each(|_| 1, |size| size) }
    }

    fn of_lengths(shape: &[usize], lengths: Shape) -> Checked<Self> {
        defined(!shape.contains(&0) && !lengths.contains(&0), "the tensor or a block is empty")?;
        defined(shape.len() == lengths.len(), "the blocks have another rank")?;
        let pairs = || shape.iter().zip(&lengths);
        defined(pairs().all(|(size, length)| length <= size), "a block is larger than the tensor")?;
        valid(
            pairs().all(|(size, length)| size % length == 0),
            "the blocks do not divide the tensor",
        )?;
        Ok(Self { counts: pairs().map(|(size, length)| size / length).collect(), lengths })
    }

    fn of_tokens(shape: &[usize]) -> Checked<Self> {
        defined(!shape.is_empty(), "a tensor of rank 0 has no tokens")?;
        Ok(Self::along(shape, |dim| dim + 1 < shape.len()))
    }

    fn of_call(c: &Call, cut: Cut) -> Checked<Self> {
        let shape = &c.tensor(0).shape;
        match cut {
            Whole => Ok(Self::along(shape, |_| false)),
            Channel => {
                defined(!shape.is_empty(), "a tensor of rank 0 has no channels")?;
                let axis = dim(c.int(3), shape.len())?;
                Ok(Self::along(shape, |dim| dim == axis))
            }
            Token => Self::of_tokens(shape),
            Group => {
                defined(c.int(6) > 1, "PyTorch takes no group of one element")?;
                Self::of_lengths(shape, Shape::from_slice(&[1, size(c.int(6))?]))
            }
            Affine => Self::of_lengths(shape, c.sizes(1)?),
        }
    }

    fn owner(&self, index: &[usize]) -> usize {
        let axes = index.iter().zip(self.counts.iter().zip(&self.lengths));
        axes.fold(0, |owner, (at, (count, length))| owner * count + at / length)
    }
}

/// The floats that integers stand for.
#[derive(Clone, Copy)]
pub struct Grid {
    scale: Bound,
    zero: Bound,
}

impl Grid {
    /// A kernel may round the scale to `f32`.
    pub fn new(scale: Cell, zero: Cell) -> Checked<Self> {
        let (scale, zero) = (scale.real(), zero.real());
        let is_usable = scale.point().is_none_or(|scale| (1e-30..1e30).contains(&scale));
        defined(is_usable, "a scale is not a positive number of ordinary size")?;
        defined(zero.point().is_none_or(f64::is_finite), "a zero point is not finite")?;
        Ok(Self { scale: scale.hull(scale.map(|end| F32.round(end))), zero })
    }

    /// From a scale at `arg` and a zero point after it, each a number or a tensor.
    fn of_blocks(
        c: &Call,
        cut: Cut,
        blocks: &Blocks,
        arg: usize,
        dtype: DType,
    ) -> Checked<Vec<Self>> {
        let (scales, count) = (c.operand(arg), element_count(&blocks.counts));
        let zeros = c.optional(arg + 1, Call::operand);
        defined(scales.dtype.is_float(), "the scales are no floats")?;
        for given in [&scales].into_iter().chain(&zeros) {
            let is_checked =
                given.len().min(count) > 1 && (cut != Token || c.tensor(0).dtype.is_float());
            defined(given.len() == count || is_checked, "PyTorch broadcasts the scales")?;
            valid(given.len() == count, "the scales or zero points do not fit the tensor")?;
            let is_shaped = match cut {
                Channel => given.rank() == 1,
                Token => given.shape == blocks.counts,
                _ => given.rank() <= blocks.counts.len().max(1),
            };
            defined(is_shaped, "the scales or zero points have another shape")?;
        }
        let (min, max) = int_range(dtype);
        let grids = (0..count).map(|at| {
            let zero = zeros.as_ref().map_or(Cell::Int(0), |zeros| zeros.data.get(at));
            let is_step =
                |zero: f64| zero.fract() == 0.0 && (min as f64..=max as f64).contains(&zero);
            defined(
                zero.real().point().is_none_or(is_step),
                "a zero point does not fit the dtype",
            )?;
            Self::new(scales.data.get(at), zero)
        });
        grids.collect()
    }

    /// Each integer within half a step of the range, so both neighbours at a tie and only there.
    fn quantized(self, m: Arith, value: Bound, limits: Limits) -> Cell {
        if value.nan || !(self.scale.is_finite() && self.scale.lo > 0.0 && self.zero.is_finite()) {
            return Cell::Any;
        }
        // A reciprocal, a product and a sum each round.
        let slack = |steps: f64, zero: f64| match steps.is_finite() {
            true => m.storage.roundoff() * (3.0 * steps.abs() + (steps + zero).abs()),
            false => 0.0,
        };
        let (Bound { lo, hi, .. }, zero) = (Arith::DOUBLE.div(value, self.scale), self.zero);
        limits.nearest(Bound::range(
            lo + zero.lo - slack(lo, zero.lo),
            hi + zero.hi + slack(hi, zero.hi),
        ))
    }

    pub fn dequantized(self, m: Arith, step: Cell) -> Bound {
        // Sixteen bits do not hold every step, and the distance from the zero point must not suffer.
        let wide = Arith { storage: m.working, ..m };
        let steps = wide.sub(wide.rounded(step.real()), wide.rounded(self.zero));
        m.mul(m.rounded(steps), self.scale)
    }
}

/// The least and the greatest integer of a result.
#[derive(Clone, Copy)]
struct Limits(i64, i64);

impl Limits {
    fn at(c: &Call, arg: usize, dtype: DType) -> Checked<Self> {
        defined(QUANTIZED.contains(dtype), "the dtype is not a quantized one")?;
        let (least, most) = int_range(dtype);
        let min = c.optional(arg, Call::int).unwrap_or(least);
        let max = c.optional(arg + 1, Call::int).unwrap_or(most);
        defined(least <= min && min < max && max <= most, "the limits are no range of the dtype")?;
        Ok(Self(min, max))
    }

    fn nearest(self, steps: Bound) -> Cell {
        let clamped = |step: f64| step.clamp(self.0 as f64, self.1 as f64);
        match (clamped((steps.lo - 0.5).ceil()), clamped((steps.hi + 0.5).floor())) {
            _ if steps.nan => Cell::Any,
            (lo, hi) if lo == hi => Cell::Int(lo as i64),
            (lo, hi) => Bound::range(lo, hi).into(),
        }
    }
}

fn dtype_at(c: &Call, arg: usize) -> Checked<DType> {
    DType::from_code(c.int(arg)).ok_or(Rejection::Undefined("the dtype argument is unknown"))
}

/// The positions of the scale, the limits and the integers' dtype.
fn positions(cut: Cut) -> [usize; 3] {
    match cut {
        Whole | Token | Group => [1, 3, 5],
        Channel => [1, 4, 6],
        Affine => [2, 5, 4],
    }
}

/// Scales of sixteen bits make PyTorch compute in them.
fn arithmetic(c: &Call, scales: &Accepted, otherwise: DType) -> Arith {
    let [own, other] = [scales.dtype, otherwise].map(|dtype| c.arith(dtype));
    if own.storage.precision < other.storage.precision { own } else { other }
}

fn quantize(c: &Call, cut: Cut) -> Answer {
    let (x, [scales, limits, dtype]) = (c.tensor(0), positions(cut));
    let (dtype, blocks) = (dtype_at(c, dtype)?, Blocks::of_call(c, cut)?);
    let limits = Limits::at(c, limits, dtype)?;
    let grids = Grid::of_blocks(c, cut, &blocks, scales, dtype)?;
    let (m, mut values) = (arithmetic(c, &c.operand(scales), DType::F32), x.data.iter());
    let result = c.tabulate(dtype, &x.shape, |index| {
        grids[blocks.owner(index)].quantized(m, values.next().unwrap_or(Cell::Any).real(), limits)
    })?;
    let is_rounded = |limit: i64| f64::from(limit as f32) != limit as f64;
    let reaches = |limit: i64| result.data.iter().any(|step| step.real().contains(limit as f64));
    c.dispute(
        [limits.0, limits.1].into_iter().any(|limit| is_rounded(limit) && reaches(limit)),
        "it saturates at the f32 nearest to a limit, which may lie outside the limits",
    );
    c.dispute(
        dtype == DType::I32 && result.data.iter().any(|step| step.real().hi > 2e9),
        "what saturates at the top of i32 becomes its least value",
    );
    let has_nan = || x.data.iter().any(|value| value.real().nan);
    defined(cut != Group || !has_nan(), "PyTorch refuses NaN in a group")?;
    defined(cut != Affine || c.is_contiguous(0), "PyTorch takes only contiguous input")?;
    Ok(vec![result])
}

fn dequantize(c: &Call, cut: Cut) -> Answer {
    let (x, [scales, limits, dtype]) = (c.tensor(0), positions(cut));
    let blocks = Blocks::of_call(c, cut)?;
    defined(dtype_at(c, dtype)? == x.dtype, "the dtype argument is not the input's")?;
    Limits::at(c, limits, x.dtype)?;
    let grids = Grid::of_blocks(c, cut, &blocks, scales, x.dtype)?;
    let dtype = c.dtype(c.args.len() - 1)?.unwrap_or(DType::F32);
    defined(MODEL_FLOATS.contains(dtype), "the result's dtype is no float of a model")?;
    defined(cut != Affine || c.is_contiguous(0), "PyTorch takes only contiguous input")?;
    dispute_differences(c, cut, &blocks, &grids, dtype);
    let (m, mut steps) = (arithmetic(c, &c.operand(scales), dtype), x.data.iter());
    let result = c.tabulate(dtype, &x.shape, |index| {
        grids[blocks.owner(index)].dequantized(m, steps.next().unwrap_or(Cell::Any)).into()
    });
    Ok(vec![result?])
}

/// PyTorch takes the zero point away in the result's dtype, or else in the operands' own.
fn dispute_differences(c: &Call, cut: Cut, blocks: &Blocks, grids: &[Grid], dtype: DType) {
    let x = c.tensor(0);
    if matches!(cut, Whole | Affine) {
        let how = "wide integers are rounded to sixteen bits before the zero point is taken away";
        return c.dispute(dtype.size() == 2 && x.dtype.size() > 1, how);
    }
    let Some(zeros) = c.optional(2, Call::tensor).filter(|zeros| !zeros.dtype.is_float()) else {
        return c.dispute(x.dtype == DType::U16 && cut == Group, "it cannot subtract from u16");
    };
    c.dispute(x.dtype == DType::U16, "it cannot subtract from u16");
    let (common, mut wraps) = (promote(x.dtype, zeros.dtype), false);
    for_each_index(&x.shape, |index| {
        let difference = (x.at(index).real().lo - grids[blocks.owner(index)].zero.lo) as i64;
        wraps |= wrap(difference, common) != difference;
    });
    c.dispute(wraps, "the distance from the zero point wraps in the integers' own dtype");
}

fn add(c: &Call) -> Answer {
    let (a, b, m) = (c.tensor(0), c.tensor(5), c.arith(DType::F32));
    same_dtype(a.dtype, [b])?;
    let whole = Blocks::along(&[], |_| false);
    let grid = |arg| {
        Ok((Grid::of_blocks(c, Whole, &whole, arg, a.dtype)?[0], Limits::at(c, arg + 2, a.dtype)?))
    };
    let [(first, _), (second, _), (result, limits)] = [grid(1)?, grid(6)?, grid(10)?];
    c.zip([a, b], a.dtype, |[a, b]| {
        result.quantized(m, m.add(first.dequantized(m, a), second.dequantized(m, b)), limits)
    })
}

/// The floats of a tensor with a scale and a zero point for each run of `group` elements.
pub fn in_groups(m: Arith, steps: &Accepted, grids: &[Grid], dtype: DType) -> Accepted {
    let group = steps.len() / grids.len().max(1);
    let floats =
        steps.data.iter().enumerate().map(|(at, step)| grids[at / group].dequantized(m, step));
    Array { dtype, shape: steps.shape.clone(), data: floats.map(Cell::from).collect() }
}
