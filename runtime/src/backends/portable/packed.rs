//! Embeddings and matrix products whose weights are small integers.

use super::gemm::{Matrix, add_product};
use super::quantize::dtype_argument;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("quantized_decomposed::embedding_2bit.dtype_out", |cx| embedding(cx, 2, true)),
    ("quantized_decomposed::embedding_2bit.out", |cx| embedding(cx, 2, false)),
    ("quantized_decomposed::embedding_4bit.dtype_out", |cx| embedding(cx, 4, true)),
    ("quantized_decomposed::embedding_4bit.out", |cx| embedding(cx, 4, false)),
    ("quantized_decomposed::embedding_byte.dtype_out", |cx| embedding(cx, 8, true)),
    ("quantized_decomposed::embedding_byte.out", |cx| embedding(cx, 8, false)),
    ("quantized_decomposed::mixed_linear.out", |cx| mixed(cx, true)),
    ("quantized_decomposed::mixed_mm.out", |cx| mixed(cx, false)),
];

/// A matrix of integers, with a scale and a zero point for each group of a row.
struct Weights<'a> {
    bytes: &'a [u8],
    is_signed: bool,
    bits: usize,
    rows: usize,
    columns: usize,
    groups: usize,
    scales: &'a [f32],
    zeros: Option<&'a [f32]>,
}

impl<'a> Weights<'a> {
    /// The scales and the zero points follow the argument `arg`.
    fn new(cx: &KernelContext<'a>, arg: usize, bits: usize) -> Result<Self> {
        let (weight, scales) = (cx.tensor(arg)?, cx.tensor(arg + 1)?);
        let is_signed = weight.dtype() == DType::I8;
        let is_bytes = weight.dtype() == DType::U8 || (is_signed && bits == 8);
        require!(is_bytes && weight.rank() == 2, "{} is no matrix of {bits}-bit weights", *weight);
        let (rows, columns) = (weight.sizes()[0], weight.sizes()[1].saturating_mul(8 / bits));
        let groups = scales.sizes().get(1).copied().unwrap_or(1);
        let fits = (1..=2).contains(&scales.rank()) && scales.sizes()[0] == rows;
        require!(
            fits && groups > 0 && columns.is_multiple_of(groups),
            "{} do not fit {}",
            *scales,
            *weight
        );
        let zeros = cx.optional(arg + 2, KernelContext::tensor)?;
        require!(zeros.is_none_or(|it| it.len() == scales.len()), "a scale lacks its zero point");
        Ok(Self {
            bytes: dense(cx, weight, weight.dtype())?,
            is_signed,
            bits,
            rows,
            columns,
            groups,
            scales: load(cx, scales)?,
            zeros: zeros.map(|zeros| load(cx, zeros)).transpose()?,
        })
    }

    fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        (0..self.columns).map(move |column| {
            let at = row * self.columns + column;
            let step: f32 = match self.bits {
                2 => f32::from(self.bytes[at / 4] >> (2 * (at % 4)) & 3) - 2.0,
                4 => f32::from(self.bytes[at / 2] >> (4 - 4 * (at % 2)) & 15) - 8.0,
                _ if self.is_signed => (self.bytes[at] as i8).into(),
                _ => self.bytes[at].into(),
            };
            let group = at / (self.columns / self.groups);
            (step - self.zeros.map_or(0.0, |zeros| zeros[group])) * self.scales[group]
        })
    }
}

fn embedding(cx: &KernelContext, bits: usize, has_dtype: bool) -> Result<()> {
    let (weights, indices) = (Weights::new(cx, 0, bits)?, cx.tensor(5)?);
    let sizes = with_dim_inserted(indices.sizes(), indices.rank(), weights.columns)?;
    let out = 6 + usize::from(has_dtype);
    let asked = if has_dtype { cx.optional(6, dtype_argument)? } else { None };
    let out = Output::new(cx, out, asked.unwrap_or(output_dtype(cx, out)?), &sizes)?;
    let rows = load_indices(cx, indices)?;
    rows.iter().try_for_each(|&row| to_position(row, weights.rows).map(drop))?;
    out.write(cx, rows.iter().flat_map(|&row| weights.row(row as usize)))
}

/// A linear layer has a row of weights for each output, and a product one for each input.
fn mixed(cx: &KernelContext, is_linear: bool) -> Result<()> {
    let (input, weights) = (cx.tensor(0)?, Weights::new(cx, 1, 8)?);
    let Weights { rows, columns, .. } = weights;
    let (depth, width) = if is_linear { (columns, rows) } else { (rows, columns) };
    require!(input.rank() == 2 && input.sizes()[1] == depth, "{} does not fit the weights", *input);
    let asked = if is_linear { cx.optional(4, dtype_argument)? } else { None };
    let sizes = [input.sizes()[0], width];
    let mut out =
        Output::new(cx, 4 + usize::from(is_linear), asked.unwrap_or(input.dtype()), &sizes)?;
    out.elements().fill(0f32);
    if !out.is_empty() && depth > 0 {
        let floats = cx.temp(rows * columns)?;
        floats
            .iter_mut()
            .zip((0..rows).flat_map(|row| weights.row(row)))
            .for_each(|(to, x)| *to = x);
        let right = Matrix::row_major(floats, rows, columns);
        let left = Matrix::row_major(load(cx, input)?, sizes[0], depth);
        add_product(
            left,
            if is_linear { right.transposed() } else { right },
            out.elements(),
            width,
        );
    }
    out.finish(cx)
}
