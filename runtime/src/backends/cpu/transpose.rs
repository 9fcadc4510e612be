//! Transposing a matrix, in squares that are turned in registers where the processor can.

use pulp::Arch;

use super::machine::{LINE, prefetch, without_avx512};

/// The side of a square.
pub const SIDE: usize = 8;

/// The columns that are filled together: two cache lines of each row.
const BAND: usize = 2 * LINE;

type Square = [[f32; SIDE]; SIDE];

/// Fills `target`, whose rows have `columns` elements. Its column `c` starts at `source[c * stride]`.
pub fn transpose(arch: Arch, source: &[f32], stride: usize, target: &mut [f32], columns: usize) {
    match without_avx512(arch) {
        #[cfg(target_arch = "x86_64")]
        Arch::V3(simd) => simd.vectorize(
            #[inline(always)]
            || {
                by_squares(
                    source,
                    stride,
                    target,
                    columns,
                    #[inline(always)]
                    |square| turn_in_registers(simd, square),
                );
            },
        ),
        _ => by_squares(source, stride, target, columns, |square| {
            std::array::from_fn(|row| square.map(|column| column[row]))
        }),
    }
}

#[inline(always)]
fn by_squares(
    source: &[f32],
    stride: usize,
    target: &mut [f32],
    columns: usize,
    turn: impl Fn(Square) -> Square,
) {
    let rows = target.len() / columns;
    let (whole_rows, whole_columns) = (rows - rows % SIDE, columns - columns % SIDE);
    for band in (0..whole_columns).step_by(BAND) {
        // Weights come from main memory, which is quick only when it is asked early and in order.
        let (mut next_column, mut next_row) = (band + BAND, 0);
        for row in (0..whole_rows).step_by(SIDE) {
            for column in (band..whole_columns.min(band + BAND)).step_by(SIDE) {
                for line in 0..SIDE * SIDE / LINE {
                    prefetch(source, next_column * stride + next_row + line * LINE);
                }
                next_row += SIDE * SIDE;
                if next_row >= rows {
                    (next_column, next_row) = (next_column + 1, 0);
                }
                let mut square = Square::default();
                for (at, line) in square.iter_mut().enumerate() {
                    line.copy_from_slice(&source[(column + at) * stride + row..][..SIDE]);
                }
                for (at, line) in turn(square).iter().enumerate() {
                    target[(row + at) * columns + column..][..SIDE].copy_from_slice(line);
                }
            }
        }
    }
    for (row, line) in target.chunks_exact_mut(columns).enumerate() {
        for column in if row < whole_rows { whole_columns } else { 0 }..columns {
            line[column] = source[column * stride + row];
        }
    }
}

/// Interleaves pairs of lines by elements, then by pairs of elements, then by halves.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn turn_in_registers(simd: pulp::x86::V3, square: Square) -> Square {
    let (avx, mut lines) =
        (simd.avx, bytemuck::cast::<_, [std::arch::x86_64::__m256; SIDE]>(square));
    for first in [0, 4] {
        let [a, b, c, d] = [lines[first], lines[first + 1], lines[first + 2], lines[first + 3]];
        let (ab_low, ab_high) = (avx._mm256_unpacklo_ps(a, b), avx._mm256_unpackhi_ps(a, b));
        let (cd_low, cd_high) = (avx._mm256_unpacklo_ps(c, d), avx._mm256_unpackhi_ps(c, d));
        lines[first] = avx._mm256_shuffle_ps::<0b01_00_01_00>(ab_low, cd_low);
        lines[first + 1] = avx._mm256_shuffle_ps::<0b11_10_11_10>(ab_low, cd_low);
        lines[first + 2] = avx._mm256_shuffle_ps::<0b01_00_01_00>(ab_high, cd_high);
        lines[first + 3] = avx._mm256_shuffle_ps::<0b11_10_11_10>(ab_high, cd_high);
    }
    for first in 0..4 {
        let (a, b) = (lines[first], lines[first + 4]);
        lines[first] = avx._mm256_permute2f128_ps::<0x20>(a, b);
        lines[first + 4] = avx._mm256_permute2f128_ps::<0x31>(a, b);
    }
    bytemuck::cast(lines)
}
