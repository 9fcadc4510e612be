//! The scales and zero points that dynamic quantization works out from the data.

use super::{Blocks, Limits, draw, dtype_at};
use crate::bound::{Arith, Bound, Cell};
use crate::ops::call::{Answer, Call, defined};
use crate::ops::{Entry, op};
use crate::tensor::dtype::{DType, MODEL_FLOATS, int_range};
use crate::tensor::float::Format;
use crate::tensor::{Array, Shape, element_count, for_each_index};

pub const OPERATORS: &[Entry] = &[
    op("choose_qparams.Tensor_out", MODEL_FLOATS, draw::choose_for_tensor, for_tensor),
    op(
        "choose_qparams_per_token_asymmetric.out",
        MODEL_FLOATS,
        draw::choose_for_tokens,
        for_tokens,
    ),
    op("choose_qparams_affine", MODEL_FLOATS, draw::choose_for_blocks, for_blocks),
];

/// `choose` gets each block's least and greatest value, with zero among them.
fn for_each_block(
    c: &Call,
    blocks: &Blocks,
    (dtypes, shape): ([DType; 2], &[usize]),
    choose: impl Fn(Arith, Bound, Bound) -> (Bound, Cell),
) -> Answer {
    let (x, m) = (c.tensor(0), c.arith(c.tensor(0).dtype));
    defined(!x.is_empty(), "an empty tensor has no range")?;
    let mut ranges = vec![(Bound::ZERO, Bound::ZERO); element_count(&blocks.counts)];
    for_each_index(&x.shape, |index| {
        let ((low, high), value) = (&mut ranges[blocks.owner(index)], x.at(index).real());
        (*low, *high) = (low.min(value), high.max(value));
    });
    let chosen = ranges.into_iter().map(|(low, high)| {
        if !(low.is_finite() && high.is_finite() && high.hi - low.lo <= m.storage.max()) {
            return (Cell::Any, Cell::Any);
        }
        let (scale, zero) = choose(m, low, high);
        (scale.into(), zero)
    });
    let (scales, zeros): (Vec<_>, Vec<_>) = chosen.unzip();
    let results = dtypes.into_iter().zip([scales, zeros]);
    Ok(results
        .map(|(dtype, cells)| Array { dtype, shape: shape.into(), data: cells.into() })
        .collect())
}

fn scale_of(m: Arith, span: Bound, steps: f64, eps: f64) -> Bound {
    m.ratio(span, m.constant(steps)).max(m.constant(eps))
}

fn asymmetric(m: Arith, low: Bound, high: Bound, limits: Limits, eps: f64) -> (Bound, Cell) {
    let scale = scale_of(m, m.sub(high, low), (limits.1 - limits.0) as f64, eps);
    (scale, limits.nearest(m.sub(m.constant(limits.0 as f64), m.ratio(low, scale))))
}

fn for_tensor(c: &Call) -> Answer {
    let (limits, eps) = (Limits::at(c, 1, dtype_at(c, 4)?)?, c.float(3));
    defined(limits.0 <= 0 && limits.1 >= 0, "PyTorch needs zero between the limits")?;
    defined((1e-30..1e4).contains(&eps), "eps is not a positive number of ordinary size")?;
    let blocks = Blocks::along(&c.tensor(0).shape, |_| false);
    let results = ([DType::F64, DType::I64], &[1][..]);
    for_each_block(c, &blocks, results, |m, low, high| asymmetric(m, low, high, limits, eps))
}

/// Where the scale has been raised to its least, the range lies against the nearer limit.
fn for_tokens(c: &Call) -> Answer {
    defined(dtype_at(c, 1)? == DType::I8, "tokens are quantized to i8")?;
    let blocks = Blocks::of_tokens(&c.tensor(0).shape)?;
    for_each_block(c, &blocks, ([DType::F64, DType::I64], &blocks.counts), |m, low, high| {
        let scale = scale_of(m, m.sub(high, low), 255.0, f32::EPSILON.into());
        let [low, high] = [low, high].map(|end| m.ratio(end, scale));
        let lean = m.add(m.add(low, (-128.0).into()), m.add(high, 127.0.into()));
        let zero = lean.by_sign(|_| m.sub((-128.0).into(), low), |_| m.sub(127.0.into(), high));
        (scale, Limits(-128, 127).nearest(zero))
    })
}

fn for_blocks(c: &Call) -> Answer {
    let (x, limits) = (c.tensor(0), Limits::at(c, 4, dtype_at(c, 3)?)?);
    let (blocks, is_symmetric) =
        (Blocks::of_lengths(&x.shape, c.sizes(2)?)?, c.text(1) == "SYMMETRIC");
    defined(is_symmetric || c.text(1) == "ASYMMETRIC", "the mapping is not a known one")?;
    defined(c.is_contiguous(0), "PyTorch takes only contiguous input")?;
    defined(
        blocks.lengths.iter().any(|&length| length > 1),
        "PyTorch takes no block of one element",
    )?;
    let eps = c.optional(6, Call::float).unwrap_or(Format::of(x.dtype).min_normal());
    defined(
        (Format::of(x.dtype).min_subnormal()..1e4).contains(&eps),
        "eps does not suit the dtype",
    )?;
    let dtypes = [
        c.dtype(7)?.unwrap_or(x.dtype),
        c.dtype(8)?.unwrap_or(if is_symmetric { x.dtype } else { DType::I32 }),
    ];
    let (least, most) = int_range(dtypes[1]);
    defined(
        dtypes[0].is_float() && least <= limits.0 && limits.1 <= most,
        "a result's dtype is unfit",
    )?;
    let axes = blocks.counts.iter().zip(&blocks.lengths);
    let kept = axes.filter(|&(&count, &length)| c.flag(9) || count > 1 || length == 1);
    let shape: Shape = kept.map(|(&count, _)| count).collect();
    for_each_block(c, &blocks, (dtypes, &shape), |m, low, high| match is_symmetric {
        true => {
            let scale = scale_of(m, low.neg().max(high), (limits.1 - limits.0) as f64 / 2.0, eps);
            (scale, Cell::Int((limits.0 + limits.1 + 1) / 2))
        }
        false => asymmetric(m, low, high, limits, eps),
    })
}
