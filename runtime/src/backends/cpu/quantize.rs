//! Between `f32` and `i8`.

use super::elementwise::{CHEAP, map};
use super::functions::ROUNDER;
use super::keys::Slot::{self, Full, Optional, Returned, Vector};
use super::keys::{FULL, VECTOR};
use super::machine::Machine;
use super::{Call, Family};
use crate::backends::common::{Output, existing_dim, load};
use crate::{DType, KernelContext, Result};

pub const QUANTIZE: &str = "quantized_decomposed::quantize_per_tensor.out";
pub const DEQUANTIZE: &str = "quantized_decomposed::dequantize_per_tensor.out";
pub const DEQUANTIZE_CHANNELS: &str = "quantized_decomposed::dequantize_per_channel.out";

const STEPS: Slot = Full(DType::I8);
const ZEROS: Slot = Optional(&Vector(DType::I64));

pub const KERNELS: Family = &[
    (QUANTIZE, &[FULL, STEPS, Returned], |m, cx| match grid(cx)? {
        Some(grid) => map(m, cx, 6, CHEAP, move |x| to_byte(grid.nearest(x))),
        None => Ok(Call::Declined),
    }),
    (DEQUANTIZE, &[STEPS, FULL, Returned], |m, cx| match (grid(cx)?, gives_f32(cx, 6)?) {
        (Some(grid), true) => map(m, cx, 7, CHEAP, move |step: i8| grid.value(step.into())),
        _ => Ok(Call::Declined),
    }),
    (DEQUANTIZE_CHANNELS, &[STEPS, VECTOR, ZEROS, FULL, Returned], dequantize_channels),
    (DEQUANTIZE_CHANNELS, &[STEPS, Vector(DType::F64), ZEROS, FULL, Returned], dequantize_channels),
];

/// The values that an `i8` stands for. Steps are held as floats, which is how vectors round them.
#[derive(Clone, Copy)]
pub struct Grid {
    pub scale: f32,
    pub zero: f32,
    inverse: f32,
    /// The least and the greatest step, less the zero point.
    reach: [f32; 2],
}

impl Grid {
    /// From the arguments of a call, unless they are out of the ordinary.
    pub fn new(scale: f64, [zero, min, max, dtype]: [i64; 4]) -> Option<Self> {
        let step = |step: i64| i8::try_from(step).ok().map(f32::from);
        let (scale, zero, min, max) = (scale as f32, step(zero)?, step(min)?, step(max)?);
        let inverse = scale.recip();
        let is_plain = scale > 0.0 && scale.is_normal() && inverse.is_normal() && min <= max;
        let grid = Self { scale, zero, inverse, reach: [min - zero, max - zero] };
        (is_plain && dtype == DType::I8 as i64).then_some(grid)
    }

    /// NaN becomes the least step.
    #[inline(always)]
    pub fn nearest(self, x: f32) -> f32 {
        let (steps, [low, high]) = (x * self.inverse, self.reach);
        let steps = if steps > low { steps } else { low };
        (if steps < high { steps } else { high }) + ROUNDER - (ROUNDER - self.zero)
    }

    #[inline(always)]
    pub fn value(self, step: f32) -> f32 {
        (step - self.zero) * self.scale
    }
}

/// Unlike `as`, it vectorises.
#[inline(always)]
pub fn to_byte(step: f32) -> i8 {
    (step + ROUNDER).to_bits() as i8
}

fn grid(cx: &KernelContext) -> Result<Option<Grid>> {
    Ok(Grid::new(cx.double(1)?, [cx.int(2)?, cx.int(3)?, cx.int(4)?, cx.int(5)?]))
}

fn gives_f32(cx: &KernelContext, arg: usize) -> Result<bool> {
    Ok(cx.optional(arg, KernelContext::int)?.is_none_or(|code| code == DType::F32 as i64))
}

fn dequantize_channels(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let (input, scales) = (cx.tensor(0)?, load::<f64>(cx, cx.tensor(1)?)?);
    let axis = existing_dim(cx.int(3)?, input.rank())?;
    let zeros: &[f64] = match cx.optional(2, KernelContext::tensor)? {
        Some(zeros) => load(cx, zeros)?,
        None => cx.temp(scales.len())?,
    };
    let count = input.sizes()[axis];
    if input.is_empty() || [scales.len(), zeros.len()] != [count; 2] || !gives_f32(cx, 7)? {
        return Ok(Call::Declined);
    }
    let mut out = Output::<f32>::new(cx, 8, DType::F32, input.sizes())?;
    let (steps, run) = (load::<i8>(cx, input)?, input.sizes()[axis + 1..].iter().product());
    machine.split(out.elements(), run, CHEAP, |position, part| {
        let runs = steps[position..].chunks(run).zip(part.chunks_mut(run));
        for ((steps, results), at) in runs.zip((0..count).cycle().skip(position / run % count)) {
            for (result, &step) in results.iter_mut().zip(steps) {
                *result = ((f64::from(step) - zeros[at]) * scales[at]) as f32;
            }
        }
    });
    out.finish(cx).map(|()| Call::Done)
}
