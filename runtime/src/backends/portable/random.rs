//! Operators that draw random numbers. They are not fit for secrets.

use std::f64::consts::TAU;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::backends::common::*;
use crate::{bf16, f16};

pub const KERNELS: Family = &[
    ("aten::rand.out", |cx| draw(cx, Generator::uniform)),
    ("aten::randn.out", |cx| draw(cx, |generator, _| generator.normal())),
    ("aten::native_dropout.out", dropout),
];

/// The calls so far in this process, each of which gets a stream of its own.
static STREAMS: AtomicU64 = AtomicU64::new(0);

/// SplitMix64.
struct Generator(u64);

impl Generator {
    fn new() -> Self {
        // Relaxed, because the count only has to differ between calls.
        Self(Self(STREAMS.fetch_add(1, Ordering::Relaxed)).next())
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A number in `0..1` that a float with this many significant bits holds exactly, so that it
    /// cannot round up to 1.
    fn uniform(&mut self, bits: u32) -> f64 {
        (self.next() >> (64 - bits)) as f64 / (1_u64 << bits) as f64
    }

    /// By the Box-Muller transform.
    fn normal(&mut self) -> f64 {
        let radius = (-2.0 * libm::log(1.0 - self.uniform(f64::MANTISSA_DIGITS))).sqrt();
        radius * libm::cos(TAU * self.uniform(f64::MANTISSA_DIGITS))
    }
}

fn draw(cx: &KernelContext, sample: fn(&mut Generator, u32) -> f64) -> Result<()> {
    let bits = match output_dtype(cx, 1)? {
        DType::F16 => f16::MANTISSA_DIGITS,
        DType::BF16 => bf16::MANTISSA_DIGITS,
        DType::F32 => f32::MANTISSA_DIGITS,
        DType::F64 => f64::MANTISSA_DIGITS,
        dtype if dtype.is_complex() => return Err(unsupported(dtype)),
        dtype => return Err(error!(InvalidArgument, "cannot draw random numbers of {dtype}")),
    };
    let mut generator = Generator::new();
    Output::as_declared(cx, 1, &to_sizes(cx.ints(0)?)?)?
        .generate(cx, |_| sample(&mut generator, bits))
}

fn dropout(cx: &KernelContext) -> Result<()> {
    let (input, p) = (cx.tensor(0)?, cx.double(1)?);
    let training = cx.optional(2, KernelContext::bool)?.unwrap_or(true);
    let mut mask = Output::<Bool>::new(cx, 4, DType::Bool, input.sizes())?;
    if !training || input.is_empty() {
        Source::of(input).emit(cx, 3)?;
        return mask.generate(cx, |_| true.into());
    }
    require!((0.0..=1.0).contains(&p), "{p} is not a probability");
    let mut generator = Generator::new();
    mask.elements().fill_with(|| (generator.uniform(f64::MANTISSA_DIGITS) >= p).into());
    with_float!(input.dtype(), T => {
        let scale = T::from_f64(if p == 1.0 { 0.0 } else { (1.0 - p).recip() });
        let pairs = load::<T>(cx, input)?.iter().zip(mask.elements());
        // Dropping multiplies by zero, so NaN survives it.
        let results = pairs.map(|(x, kept)| x * if (*kept).into() { scale } else { 0.0 });
        Output::new(cx, 3, input.dtype(), input.sizes())?.write(cx, results)
    })?;
    mask.finish(cx)
}
