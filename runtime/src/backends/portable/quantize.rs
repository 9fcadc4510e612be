//! Between floats and the integers that stand for them, and the choice of scales.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("quantized_decomposed::add.out", add),
    ("quantized_decomposed::choose_qparams.Tensor_out", choose_for_tensor),
    ("quantized_decomposed::choose_qparams_per_token_asymmetric.out", choose_for_tokens),
    ("quantized_decomposed::dequantize_per_channel.out", |cx| dequantize(cx, channels, 1, 7)),
    ("quantized_decomposed::dequantize_per_channel_group", |cx| dequantize(cx, groups, 1, 7)),
    ("quantized_decomposed::dequantize_per_tensor.Tensor_out", |cx| dequantize(cx, whole, 1, 6)),
    ("quantized_decomposed::dequantize_per_tensor.out", |cx| dequantize(cx, whole, 1, 6)),
    ("quantized_decomposed::dequantize_per_token.out", |cx| dequantize(cx, tokens, 1, 6)),
    ("quantized_decomposed::quantize_per_channel.out", |cx| quantize(cx, channels, [1, 4, 6, 7])),
    ("quantized_decomposed::quantize_per_channel_group", |cx| quantize(cx, groups, [1, 3, 5, 7])),
    ("quantized_decomposed::quantize_per_tensor.Tensor_out", |cx| {
        quantize(cx, whole, [1, 3, 5, 6])
    }),
    ("quantized_decomposed::quantize_per_tensor.out", |cx| quantize(cx, whole, [1, 3, 5, 6])),
    ("quantized_decomposed::quantize_per_token.out", |cx| quantize(cx, tokens, [1, 3, 5, 6])),
    ("torchao::choose_qparams_affine", choose_for_blocks),
    ("torchao::dequantize_affine", |cx| dequantize(cx, |cx, x| listed(cx, x, 1), 2, 7)),
    ("torchao::quantize_affine", |cx| quantize(cx, |cx, x| listed(cx, x, 1), [2, 5, 4, 7])),
];

/// A tensor cut into equal blocks, each with a scale and a zero point of its own.
struct Blocks {
    /// For each dimension, the number of blocks and their length.
    counts: Dims,
    lengths: Dims,
}

type Cut = fn(&KernelContext, &[usize]) -> Result<Blocks>;

impl Blocks {
    /// Each position along the dimensions that `is_cut` names has its own.
    fn along(sizes: &[usize], is_cut: impl Fn(usize) -> bool) -> Self {
        let sizes = || sizes.iter().copied().enumerate();
        Self {
            counts: sizes().map(|(dim, size)| if is_cut(dim) { size } else { 1 }).collect(),
            lengths: sizes().map(|(dim, size)| if is_cut(dim) { 1 } else { size }).collect(),
        }
    }

    fn of_lengths(sizes: &[usize], lengths: Dims) -> Result<Self> {
        let pairs = || sizes.iter().zip(lengths.iter());
        let divides = pairs().all(|(&size, &length)| length > 0 && size.is_multiple_of(length));
        require!(lengths.len() == sizes.len() && divides, "the blocks do not divide {sizes:?}");
        Ok(Self { counts: pairs().map(|(size, length)| size / length).collect(), lengths })
    }

    fn count(&self) -> usize {
        self.counts.iter().fold(1, |count, &own| count.saturating_mul(own))
    }

    /// The block of each element, in row-major order.
    fn owners(&self) -> impl Iterator<Item = usize> {
        let mut axes = self.counts.iter().copied().zip(self.lengths.iter().copied());
        let (across, length) = axes.next_back().unwrap_or((1, 1));
        (0..).flat_map(move |mut row| {
            let (mut first, mut stride) = (0, across);
            for (count, length) in axes.clone().rev() {
                first += row % (count * length) / length * stride;
                row /= count * length;
                stride *= count;
            }
            (first..first + across).flat_map(move |block| std::iter::repeat_n(block, length))
        })
    }
}

fn whole(_: &KernelContext, sizes: &[usize]) -> Result<Blocks> {
    Ok(Blocks::along(sizes, |_| false))
}

fn channels(cx: &KernelContext, sizes: &[usize]) -> Result<Blocks> {
    let axis = existing_dim(cx.int(3)?, sizes.len())?;
    Ok(Blocks::along(sizes, |dim| dim == axis))
}

fn tokens(_: &KernelContext, sizes: &[usize]) -> Result<Blocks> {
    Ok(Blocks::along(sizes, |dim| dim + 1 < sizes.len()))
}

fn groups(cx: &KernelContext, sizes: &[usize]) -> Result<Blocks> {
    let length = to_size(cx.int(6)?)?.min(sizes.last().copied().unwrap_or(1));
    Blocks::of_lengths(sizes, [1, length].into_iter().collect())
}

fn listed(cx: &KernelContext, sizes: &[usize], arg: usize) -> Result<Blocks> {
    Blocks::of_lengths(sizes, to_sizes(cx.ints(arg)?)?)
}

/// An argument with a number for each block: a tensor, one number, or none for zeros.
fn parameters<'a>(cx: &KernelContext<'a>, arg: usize, count: usize) -> Result<&'a [f64]> {
    let given = match cx.optional(arg, |cx, arg| Ok(cx.double(arg).ok()))? {
        None => cx.temp(count)?,
        Some(None) => load(cx, cx.tensor(arg)?)?,
        Some(Some(number)) => {
            let one = cx.temp(1)?;
            one[0] = number;
            one
        }
    };
    require!(given.len() == count, "argument {arg} has {} numbers, not {count}", given.len());
    Ok(given)
}

pub fn dtype_argument(cx: &KernelContext, arg: usize) -> Result<DType> {
    let code = cx.int(arg)?;
    DType::from_code(code).ok_or_else(|| error!(NotSupported, "dtype {code} is not supported"))
}

/// The least and the greatest integer, from the argument `arg` and the next.
fn limits(cx: &KernelContext, arg: usize, dtype: DType) -> Result<[f64; 2]> {
    let range = integer_range(dtype);
    let min = cx.optional(arg, KernelContext::int)?.unwrap_or(*range.start());
    let max = cx.optional(arg + 1, KernelContext::int)?.unwrap_or(*range.end());
    let fits = is_integral(dtype) && min <= max && range.contains(&min) && range.contains(&max);
    require!(fits, "{min} to {max} is no range of {dtype}");
    Ok([min as f64, max as f64])
}

/// NaN becomes the zero point.
fn nearest(value: f64, scale: f64, zero: f64, [min, max]: [f64; 2]) -> i64 {
    let steps = (value / scale).round_ties_even();
    (if steps.is_nan() { zero } else { steps + zero }).clamp(min, max) as i64
}

/// The positions are those of the scales, the limits, the dtype and the result.
fn quantize(cx: &KernelContext, cut: Cut, [scales, range, dtype, out]: [usize; 4]) -> Result<()> {
    let (input, dtype) = (cx.tensor(0)?, dtype_argument(cx, dtype)?);
    let (blocks, range) = (cut(cx, input.sizes())?, limits(cx, range, dtype)?);
    let out = Output::new(cx, out, dtype, input.sizes())?;
    if out.is_empty() {
        return Ok(());
    }
    let zeros = parameters(cx, scales + 1, blocks.count())?;
    let scales = parameters(cx, scales, blocks.count())?;
    let elements = load::<f32>(cx, input)?.iter().zip(blocks.owners());
    out.write(cx, elements.map(|(&x, at)| nearest(x.into(), scales[at], zeros[at], range)))
}

/// The result comes after its dtype.
fn dequantize(cx: &KernelContext, cut: Cut, scales: usize, dtype: usize) -> Result<()> {
    let input = cx.tensor(0)?;
    let blocks = cut(cx, input.sizes())?;
    let result = cx.optional(dtype, dtype_argument)?.unwrap_or(DType::F32);
    let out = Output::new(cx, dtype + 1, result, input.sizes())?;
    if out.is_empty() {
        return Ok(());
    }
    let zeros = parameters(cx, scales + 1, blocks.count())?;
    let scales = parameters(cx, scales, blocks.count())?;
    let elements = load::<f64>(cx, input)?.iter().zip(blocks.owners());
    out.write(cx, elements.map(|(&step, at)| (step - zeros[at]) * scales[at]))
}

fn add(cx: &KernelContext) -> Result<()> {
    let (a, b) = (cx.tensor(0)?, cx.tensor(5)?);
    let (dtype, sizes) = (same_dtype(a, b)?, broadcast(a.sizes(), b.sizes())?);
    let (range, out) = (limits(cx, 12, dtype)?, Output::new(cx, 14, dtype, &sizes)?);
    let grid = |arg| Ok::<_, crate::Error>((cx.double(arg)?, cx.double(arg + 1)?));
    let ((a_scale, a_zero), (b_scale, b_zero), (scale, zero)) = (grid(1)?, grid(6)?, grid(10)?);
    let [a, b] = [a, b].map(|x| Operand::Tensor(x).load::<f64>(cx, dtype, &sizes));
    let sums = a?.iter().zip(b?).map(|(a, b)| (a - a_zero) * a_scale + (b - b_zero) * b_scale);
    out.write(cx, sums.map(|sum| nearest(sum, scale, zero, range)))
}

/// Where the scales and zero points go: the first one's position, their dtypes and their sizes.
type Results<'a> = (usize, [DType; 2], &'a [usize]);

/// `choose` gets each block's least and greatest value, with zero among them.
fn choose_each(
    cx: &KernelContext,
    blocks: &Blocks,
    (out, dtypes, sizes): Results,
    choose: impl Fn(f32, f32) -> (f32, f32),
) -> Result<()> {
    let input = cx.tensor(0)?;
    require!(!input.is_empty(), "{} has no range", *input);
    let scales = Output::new(cx, out, dtypes[0], sizes)?;
    let zeros = Output::new(cx, out + 1, dtypes[1], sizes)?;
    let ranges = cx.temp::<[f32; 2]>(blocks.count())?;
    for (&x, at) in load::<f32>(cx, input)?.iter().zip(blocks.owners()) {
        ranges[at] = [minimum(ranges[at][0], x), maximum(ranges[at][1], x)];
    }
    scales.write(cx, ranges.iter().map(|&[low, high]| choose(low, high).0))?;
    zeros.write(cx, ranges.iter().map(|&[low, high]| choose(low, high).1))
}

fn asymmetric(low: f32, high: f32, [min, max]: [f32; 2], eps: f32) -> (f32, f32) {
    let scale = maximum((high - low) / (max - min), eps);
    (scale, (min - (low / scale).round_ties_even()).clamp(min, max))
}

fn choose_for_tensor(cx: &KernelContext) -> Result<()> {
    let range = limits(cx, 1, dtype_argument(cx, 4)?)?.map(|end| end as f32);
    let (blocks, eps) = (whole(cx, cx.tensor(0)?.sizes())?, cx.double(3)? as f32);
    let results = (5, [DType::F64, DType::I64], &[1][..]);
    choose_each(cx, &blocks, results, |low, high| asymmetric(low, high, range, eps))
}

fn choose_for_tokens(cx: &KernelContext) -> Result<()> {
    let blocks = tokens(cx, cx.tensor(0)?.sizes())?;
    choose_each(cx, &blocks, (2, [DType::F64, DType::I64], &blocks.counts), |low, high| {
        let scale = maximum((high - low) / 255.0, f32::EPSILON);
        let (low, high) = (low / scale, high / scale);
        let zero = if low + high > 1.0 { -128.0 - low } else { 127.0 - high };
        (scale, zero.clamp(-128.0, 127.0).round_ties_even())
    })
}

fn choose_for_blocks(cx: &KernelContext) -> Result<()> {
    let (input, mapping) = (cx.tensor(0)?, cx.string(1)?);
    let blocks = listed(cx, input.sizes(), 2)?;
    let [min, max] = limits(cx, 4, dtype_argument(cx, 3)?)?.map(|end| end as f32);
    let least = if input.dtype() == DType::F16 { 2f32.powi(-14) } else { f32::MIN_POSITIVE };
    let eps = cx.optional(6, KernelContext::double)?.map_or(least, |eps| eps as f32);
    let is_symmetric = mapping == "SYMMETRIC";
    require!(is_symmetric || mapping == "ASYMMETRIC", "the mapping {mapping:?} is unknown");
    let dtypes = [
        cx.optional(7, dtype_argument)?.unwrap_or(input.dtype()),
        cx.optional(8, dtype_argument)?.unwrap_or(if is_symmetric {
            input.dtype()
        } else {
            DType::I32
        }),
    ];
    let keeps_dims = cx.bool(9)?;
    let axes = blocks.counts.iter().zip(blocks.lengths.iter());
    let kept = axes.filter(|&(&count, &length)| keeps_dims || count > 1 || length == 1);
    let sizes: Dims = kept.map(|(&count, _)| count).collect();
    choose_each(cx, &blocks, (10, dtypes, &sizes), |low, high| match is_symmetric {
        true => {
            let scale = maximum(-low, high) / ((max - min) / 2.0);
            (maximum(scale, eps), ((min + max + 1.0) / 2.0).trunc())
        }
        false => asymmetric(low, high, [min, max], eps),
    })
}
