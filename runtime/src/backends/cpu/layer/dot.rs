//! The innermost loop of a layer: a few pixels times a panel of weights, with the sums in registers.
//!
//! Operands come in *words* of four bytes. A word of the input is broadcast, and each lane of the
//! weights adds the products of its own word with that. So one loop serves floats and integers.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::image::Lanes;
use crate::backends::cpu::machine::prefetch;

/// The most pixels of a tile. With AVX2's 16 registers or NEON's narrow ones, it has one less.
pub const HEIGHT: usize = 7;

pub type Word = [u8; 4];
pub type Tile = [Lanes; HEIGHT];

/// What a word holds. One of the integer forms is made only where the processor has its instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoding(Form);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Float,
    /// Two `i16`, for AVX2.
    #[cfg(target_arch = "x86_64")]
    Pairs,
    /// Four `u8` of the input and four `i8` of the weights, for AVX-512 VNNI.
    #[cfg(target_arch = "x86_64")]
    Quads,
    /// Four `i8`, for NEON's `sdot`.
    #[cfg(target_arch = "aarch64")]
    SignedQuads,
}

impl Encoding {
    pub const FLOAT: Self = Self(Form::Float);

    /// The fastest for steps of eight bits. Without a dot product, floats hold them.
    pub fn for_steps(arch: Arch) -> Self {
        Self(match arch {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) if is_x86_feature_detected!("avx512vnni") => Form::Quads,
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) | Arch::V3(_) => Form::Pairs,
            #[cfg(target_arch = "aarch64")]
            Arch::Neon(_) if std::arch::is_aarch64_feature_detected!("dotprod") => {
                Form::SignedQuads
            }
            _ => Form::Float,
        })
    }

    /// The bytes of one operand.
    pub fn size(self) -> usize {
        match self.0 {
            Form::Float => 4,
            #[cfg(target_arch = "x86_64")]
            Form::Pairs => 2,
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            _ => 1,
        }
    }

    /// What is taken from each step of the input, so that it fits an operand.
    pub fn origin(self, zero: i32) -> i32 {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Form::Quads => -128,
            #[cfg(target_arch = "aarch64")]
            Form::SignedQuads => 0,
            _ => zero,
        }
    }

    /// The pixels of each tile, such that the last of `count` wastes least.
    pub fn height(self, arch: Arch, count: usize) -> usize {
        let has_room = match arch {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) => self.0 != Form::Pairs,
            _ => false,
        };
        let is_even =
            count.next_multiple_of(HEIGHT) <= count.next_multiple_of(HEIGHT - 1) + count / 32;
        if has_room && is_even { HEIGHT } else { HEIGHT - 1 }
    }

    pub fn multiply(self, arch: Arch, factors: &Factors, tile: &mut Tile) {
        match self.0 {
            Form::Float => arch.dispatch(Floats(factors, tile)),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `for_steps` found the instructions.
            Form::Pairs => unsafe { x86::multiply_pairs(factors, tile) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Form::Quads => unsafe { x86::multiply_quads(factors, tile) },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: `for_steps` found the instruction.
            Form::SignedQuads => unsafe { arm::multiply_quads(factors, tile) },
        }
    }
}

/// What turns the sums of one panel into values.
pub struct Scaling {
    /// Zeros, or for integer sums the bits of an `i32` that takes out the input's zero point.
    pub starts: Lanes,
    pub scales: Lanes,
    pub biases: Lanes,
}

pub struct Factors<'a> {
    pub input: &'a [u8],
    /// The offset of each pixel's window. The first `height` count.
    pub windows: [usize; HEIGHT],
    pub height: usize,
    /// A window is these runs of `words` each.
    pub runs: &'a [usize],
    pub words: usize,
    /// A word for each channel, for each word of a window.
    pub panel: &'a [Lanes],
    pub scaling: &'a Scaling,
    /// Weights that are needed next, and how many of their bytes to ask for at each word.
    pub ahead: &'a [u8],
    pub pace: usize,
}

trait Dot: Copy {
    type Vector: Pod;

    fn splat(self, word: Word) -> Self::Vector;
    fn add_products(
        self,
        sums: Self::Vector,
        input: Self::Vector,
        weights: Self::Vector,
    ) -> Self::Vector;
    /// The last two, and the result, are floats.
    fn scale(self, sums: Self::Vector, scales: Self::Vector, biases: Self::Vector) -> Self::Vector;
}

#[inline(always)]
// Loops over constant ranges are what unrolls into registers.
#[allow(clippy::needless_range_loop)]
fn multiply<D: Dot, const ROWS: usize, const VECTORS: usize>(
    dot: D,
    factors: &Factors,
    tile: &mut Tile,
) {
    let Factors { input, windows, runs, words, panel, scaling, ahead, pace, .. } = *factors;
    for pass in 0..size_of::<Lanes>() / size_of::<[D::Vector; VECTORS]>() {
        let part = |lanes: &Lanes| -> [D::Vector; VECTORS] {
            let vectors: &[D::Vector] = cast_slice(std::slice::from_ref(lanes));
            std::array::from_fn(|vector| vectors[pass * VECTORS + vector])
        };
        let (mut sums, mut asked) = ([part(&scaling.starts); ROWS], 0);
        for (at, &run) in runs.iter().enumerate() {
            // With their lengths known to be equal, the loop checks no bounds.
            let (panel, mut rows) = (&panel[at * words..][..words], [&[][..]; ROWS]);
            for row in 0..ROWS {
                rows[row] = &input[windows[row] + run..].as_chunks().0[..words];
            }
            for word in 0..words {
                let weights = part(&panel[word]);
                for row in 0..ROWS {
                    let input = dot.splat(rows[row][word]);
                    for vector in 0..VECTORS {
                        sums[row][vector] =
                            dot.add_products(sums[row][vector], input, weights[vector]);
                    }
                }
                prefetch(ahead, asked);
                asked = pace.wrapping_add(asked);
            }
        }
        let (scales, biases) = (part(&scaling.scales), part(&scaling.biases));
        for row in 0..ROWS {
            let target: &mut [D::Vector] = cast_slice_mut(std::slice::from_mut(&mut tile[row]));
            for vector in 0..VECTORS {
                target[pass * VECTORS + vector] =
                    dot.scale(sums[row][vector], scales[vector], biases[vector]);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct MultiplyAdd<S>(S);

impl<S: Simd> Dot for MultiplyAdd<S> {
    type Vector = S::f32s;

    #[inline(always)]
    fn splat(self, word: Word) -> S::f32s {
        self.0.splat_f32s(f32::from_ne_bytes(word))
    }

    #[inline(always)]
    fn add_products(self, sums: S::f32s, input: S::f32s, weights: S::f32s) -> S::f32s {
        self.0.mul_add_e_f32s(input, weights, sums)
    }

    #[inline(always)]
    fn scale(self, sums: S::f32s, scales: S::f32s, biases: S::f32s) -> S::f32s {
        self.0.mul_add_e_f32s(sums, scales, biases)
    }
}

struct Floats<'a>(&'a Factors<'a>, &'a mut Tile);

impl WithSimd for Floats<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (dot, Self(factors, tile)) = (MultiplyAdd(simd), self);
        match (S::F32_LANES, factors.height) {
            (16, HEIGHT) => multiply::<_, HEIGHT, 2>(dot, factors, tile),
            (16 | 8, _) => multiply::<_, { HEIGHT - 1 }, 2>(dot, factors, tile),
            _ => multiply::<_, { HEIGHT - 1 }, 4>(dot, factors, tile),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Dot, Factors, HEIGHT, Tile, Word, multiply};

    /// Each is made only in a function that has its instructions.
    #[derive(Clone, Copy)]
    struct Pairs;
    #[derive(Clone, Copy)]
    struct Quads;

    #[target_feature(enable = "avx2,fma")]
    pub fn multiply_pairs(factors: &Factors, tile: &mut Tile) {
        multiply::<_, { HEIGHT - 1 }, 2>(Pairs, factors, tile);
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    pub fn multiply_quads(factors: &Factors, tile: &mut Tile) {
        match factors.height {
            HEIGHT => multiply::<_, HEIGHT, 2>(Quads, factors, tile),
            _ => multiply::<_, { HEIGHT - 1 }, 2>(Quads, factors, tile),
        }
    }

    impl Dot for Pairs {
        type Vector = __m256i;

        #[inline(always)]
        fn splat(self, word: Word) -> __m256i {
            // SAFETY: `self` shows that the processor has AVX2 and FMA.
            unsafe { _mm256_set1_epi32(i32::from_ne_bytes(word)) }
        }

        #[inline(always)]
        fn add_products(self, sums: __m256i, input: __m256i, weights: __m256i) -> __m256i {
            // SAFETY: as above.
            unsafe { _mm256_add_epi32(sums, _mm256_madd_epi16(input, weights)) }
        }

        #[inline(always)]
        fn scale(self, sums: __m256i, scales: __m256i, biases: __m256i) -> __m256i {
            // SAFETY: as above.
            cast(unsafe { _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums), cast(scales), cast(biases)) })
        }
    }

    impl Dot for Quads {
        type Vector = __m512i;

        #[inline(always)]
        fn splat(self, word: Word) -> __m512i {
            // SAFETY: `self` shows that the processor has AVX-512 with VNNI.
            unsafe { _mm512_set1_epi32(i32::from_ne_bytes(word)) }
        }

        #[inline(always)]
        fn add_products(self, sums: __m512i, input: __m512i, weights: __m512i) -> __m512i {
            // SAFETY: as above.
            unsafe { _mm512_dpbusd_epi32(sums, input, weights) }
        }

        #[inline(always)]
        fn scale(self, sums: __m512i, scales: __m512i, biases: __m512i) -> __m512i {
            // SAFETY: as above.
            cast(unsafe { _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums), cast(scales), cast(biases)) })
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::{int32x4_t, vcvtq_f32_s32, vdupq_n_s32, vfmaq_f32};

    use bytemuck::cast;

    use super::{Dot, Factors, HEIGHT, Tile, Word, multiply};

    /// It is made only in a function that has the instruction.
    #[derive(Clone, Copy)]
    struct Quads;

    #[target_feature(enable = "dotprod")]
    pub fn multiply_quads(factors: &Factors, tile: &mut Tile) {
        multiply::<_, { HEIGHT - 1 }, 4>(Quads, factors, tile);
    }

    /// Stable Rust has no intrinsic for it.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction changes only the one register.
        unsafe {
            std::arch::asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums, in(vreg) a, in(vreg) b,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    impl Dot for Quads {
        type Vector = int32x4_t;

        #[inline(always)]
        fn splat(self, word: Word) -> int32x4_t {
            // SAFETY: `self` shows that the processor has NEON.
            unsafe { vdupq_n_s32(i32::from_ne_bytes(word)) }
        }

        #[inline(always)]
        fn add_products(self, sums: int32x4_t, input: int32x4_t, weights: int32x4_t) -> int32x4_t {
            // SAFETY: `self` shows that the processor has the instruction.
            unsafe { sdot(sums, input, weights) }
        }

        #[inline(always)]
        fn scale(self, sums: int32x4_t, scales: int32x4_t, biases: int32x4_t) -> int32x4_t {
            // SAFETY: `self` shows that the processor has NEON.
            cast(unsafe { vfmaq_f32(cast(biases), vcvtq_f32_s32(sums), cast(scales)) })
        }
    }
}
