//! Attention, and the caches of its keys and values.

use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::scaled_dot_product_attention", scaled_dot_product),
    ("llama::custom_quantized_sdpa.out", quantized),
    ("llama::custom_sdpa.out", custom),
    ("llama::sdpa_with_kv_cache.out", with_caches),
    ("llama::update_cache.out", |cx| update_cache(cx, None)),
    ("llama::update_cache_with_indices.out", |cx| update_cache(cx, Some(cx.tensor(3)?))),
];

/// Queries, keys, values or results: a row of features for each batch, head and position.
#[derive(Clone, Copy)]
struct Rows {
    batch: usize,
    heads: usize,
    positions: usize,
    features: usize,
    has_heads_first: bool,
}

impl Rows {
    fn of(sizes: &[usize], has_heads_first: bool) -> Result<Self> {
        let &[batch, first, second, features] = sizes else {
            return Err(error!(InvalidArgument, "{sizes:?} are not four sizes"));
        };
        let (heads, positions) = if has_heads_first { (first, second) } else { (second, first) };
        Ok(Self { batch, heads, positions, features, has_heads_first })
    }

    fn sizes(self) -> [usize; 4] {
        match self.has_heads_first {
            true => [self.batch, self.heads, self.positions, self.features],
            false => [self.batch, self.positions, self.heads, self.features],
        }
    }

    fn row(self, batch: usize, head: usize, position: usize) -> std::ops::Range<usize> {
        let row = match self.has_heads_first {
            true => (batch * self.heads + head) * self.positions + position,
            false => (batch * self.positions + position) * self.heads + head,
        };
        row * self.features..(row + 1) * self.features
    }
}

struct Attention<'a> {
    /// Of the queries, the keys and the values.
    rows: [Rows; 3],
    /// Later keys are not read.
    seen: usize,
    /// The last key that the first query sees, if each sees one more than the one before.
    diagonal: Option<usize>,
    /// What is added to the scores: one matrix, or one for each batch and head.
    mask: Option<&'a [f64]>,
    scale: f64,
}

impl<'a> Attention<'a> {
    fn new(sizes: [&[usize]; 3], has_heads_first: bool, scale: Option<f64>) -> Result<Self> {
        let [q, k, v] = sizes.map(|sizes| Rows::of(sizes, has_heads_first));
        let (q, k, v) = (q?, k?, v?);
        let fit = (q.batch, q.features) == (k.batch, k.features)
            && (k.batch, k.heads, k.positions) == (v.batch, v.heads, v.positions)
            && k.heads > 0
            && q.heads.is_multiple_of(k.heads);
        require!(fit, "the queries, keys and values {sizes:?} do not fit together");
        let scale = scale.unwrap_or(1.0 / (q.features as f64).sqrt());
        Ok(Self { rows: [q, k, v], seen: k.positions, diagonal: None, mask: None, scale })
    }

    /// `mask` is the position of that argument, which dropout, `is_causal` and the scale follow.
    fn of_llama(
        cx: &KernelContext<'a>,
        sizes: [&[usize]; 3],
        has_heads_first: bool,
        [start, mask]: [usize; 2],
    ) -> Result<Self> {
        let scale = cx.optional(mask + 3, KernelContext::double)?;
        let mut attention = Self::new(sizes, has_heads_first, scale)?;
        let ([q, k, v], is_causal) = (attention.rows, cx.bool(mask + 2)?);
        require!(q.features == v.features, "the queries and the values differ in their features");
        if let Some(mask) = cx.optional(mask, KernelContext::tensor)? {
            require!(!is_causal, "a mask and is_causal exclude each other");
            require!(mask.sizes() == [q.positions, k.positions], "the mask {} does not fit", *mask);
            return Ok(Self { mask: Some(load(cx, mask)?), ..attention });
        }
        let start = to_size(cx.int(start)?)?;
        attention.seen = start.saturating_add(q.positions);
        require!(attention.seen <= k.positions, "position {start} leaves too few keys");
        Ok(Self { diagonal: is_causal.then_some(start), ..attention })
    }

    fn write(
        &self,
        cx: &KernelContext,
        [q, k, v]: [&[f64]; 3],
        out: usize,
        dtype: DType,
    ) -> Result<()> {
        let [queries, keys, values] = self.rows;
        let results = Rows { features: values.features, ..queries };
        let mut out = Output::<f64>::new(cx, out, dtype, &results.sizes())?;
        if out.is_empty() {
            return Ok(());
        }
        let (scores, elements) = (cx.temp::<f64>(self.seen)?, out.elements());
        for number in 0..queries.batch * queries.heads * queries.positions {
            let (plane, position) = (number / queries.positions, number % queries.positions);
            let (batch, head) = (plane / queries.heads, plane % queries.heads);
            let shared = head / (queries.heads / keys.heads);
            let seen = self.diagonal.map_or(self.seen, |first| self.seen.min(first + position + 1));
            let query = &q[queries.row(batch, head, position)];
            for (key, score) in scores[..seen].iter_mut().enumerate() {
                let terms = query.iter().zip(&k[keys.row(batch, shared, key)]);
                let bias = self.mask.map_or(0.0, |mask| mask[(number * seen + key) % mask.len()]);
                *score = terms.map(|(a, b)| a * b).sum::<f64>() * self.scale + bias;
            }
            let top = scores[..seen].iter().copied().fold(f64::NEG_INFINITY, maximum);
            let result = &mut elements[results.row(batch, head, position)];
            result.fill(0.0);
            // A query that sees no key gives zeros.
            if top == f64::NEG_INFINITY {
                continue;
            }
            scores[..seen].iter_mut().for_each(|score| *score = Float::exp(*score - top));
            let total: f64 = scores[..seen].iter().sum();
            for (key, power) in scores[..seen].iter().enumerate() {
                let (weight, value) = (power / total, &v[values.row(batch, shared, key)]);
                result.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        out.finish(cx)
    }
}

fn operands<'a>(cx: &KernelContext<'a>) -> Result<[TensorView<'a>; 3]> {
    let [q, k, v] = [cx.tensor(0)?, cx.tensor(1)?, cx.tensor(2)?];
    same_dtype(q, k).and(same_dtype(q, v)).map(|_| [q, k, v])
}

fn scaled_dot_product(cx: &KernelContext) -> Result<()> {
    let [q, k, v] = operands(cx)?;
    let scale = cx.optional(6, KernelContext::double)?;
    let mut attention = Attention::new([q.sizes(), k.sizes(), v.sizes()], true, scale)?;
    require!(cx.double(4)? == 0.0, "dropout is not supported");
    require!(cx.bool(7)? || q.sizes()[1] == k.sizes()[1], "shared heads need enable_gqa");
    attention.diagonal = cx.bool(5)?.then_some(0);
    if let Some(mask) = cx.optional(3, KernelContext::tensor)? {
        require!(attention.diagonal.is_none(), "a mask and is_causal exclude each other");
        let sizes = [q.sizes()[0], q.sizes()[1], q.sizes()[2], k.sizes()[2]];
        let given = Operand::Tensor(mask).load::<f64>(cx, mask.dtype(), &sizes)?;
        let biases = cx.temp(given.len())?;
        for (bias, &given) in biases.iter_mut().zip(given) {
            *bias = if mask.dtype() == DType::Bool { Float::ln(given) } else { given };
        }
        attention.mask = Some(biases);
    }
    attention.write(cx, [load(cx, q)?, load(cx, k)?, load(cx, v)?], 8, q.dtype())
}

fn custom(cx: &KernelContext) -> Result<()> {
    let [q, k, v] = operands(cx)?;
    let attention = Attention::of_llama(cx, [q.sizes(), k.sizes(), v.sizes()], false, [3, 4])?;
    attention.write(cx, [load(cx, q)?, load(cx, k)?, load(cx, v)?], 8, q.dtype())
}

fn quantized(cx: &KernelContext) -> Result<()> {
    let [q, k, v] = operands(cx)?;
    let sizes = [q.sizes(), k.sizes(), v.sizes()];
    let attention = Attention::of_llama(cx, sizes, cx.bool(14)?, [3, 4])?;
    let floats = |steps: TensorView, arg: usize| -> Result<&[f64]> {
        let (zeros, scales) = (cx.tensor(arg)?, cx.tensor(arg + 1)?);
        let [batch, first, second, features] = Rows::of(steps.sizes(), true)?.sizes();
        let fit = [zeros, scales].iter().all(|it| it.sizes() == [batch, first, second, 1]);
        require!(fit, "each row of {} needs a scale and a zero point", *steps);
        let (zeros, scales) = (load::<f64>(cx, zeros)?, load::<f64>(cx, scales)?);
        let floats = cx.temp(steps.len())?;
        for (at, (float, step)) in floats.iter_mut().zip(load::<f64>(cx, steps)?).enumerate() {
            *float = (step - zeros[at / features]) * scales[at / features];
        }
        Ok(floats)
    };
    attention.write(cx, [floats(q, 8)?, floats(k, 10)?, floats(v, 12)?], 15, DType::F32)
}

/// Copies each position of each batch to the place in the cache that `place` gives for its number.
fn store<T: Copy>(
    [sizes, cache_sizes]: [&[usize]; 2],
    new: &[T],
    cache: &mut [T],
    place: impl Fn(usize) -> i64,
) -> Result<()> {
    let (rows, room) = (Rows::of(sizes, false)?, Rows::of(cache_sizes, false)?);
    let fits = (rows.batch, rows.heads, rows.features) == (room.batch, room.heads, room.features);
    require!(fits, "{sizes:?} does not fit a cache of {cache_sizes:?}");
    if new.is_empty() {
        return Ok(());
    }
    let count = rows.batch * rows.positions;
    (0..count).try_for_each(|number| to_position(place(number), room.positions).map(drop))?;
    for (number, token) in new.chunks(new.len() / count).enumerate() {
        let at = number / rows.positions * room.positions + place(number) as usize;
        cache[at * token.len()..][..token.len()].copy_from_slice(token);
    }
    Ok(())
}

fn with_caches(cx: &KernelContext) -> Result<()> {
    let ([q, k, v], start) = (operands(cx)?, cx.int(5)?);
    let (keys, values) = (cx.peek(3, |it| it.meta().clone())?, cx.peek(4, |it| it.meta().clone())?);
    let sizes = [q.sizes(), keys.sizes(), values.sizes()];
    let attention = Attention::of_llama(cx, sizes, false, [5, 7])?;
    let count = attention.rows[0].positions;
    let agree = [k, v].iter().all(|new| new.sizes().get(1) == Some(&count));
    require!(agree && to_size(cx.int(6)?)? == count, "the counts of positions differ");
    let place = |number: usize| start.saturating_add((number % count) as i64);
    let (mut key_cache, mut value_cache) = (Output::updating(cx, 3)?, Output::updating(cx, 4)?);
    store([k.sizes(), keys.sizes()], load::<f64>(cx, k)?, key_cache.elements(), place)?;
    store([v.sizes(), values.sizes()], load::<f64>(cx, v)?, value_cache.elements(), place)?;
    let operands = [load(cx, q)?, key_cache.elements(), value_cache.elements()];
    attention.write(cx, operands, 11, q.dtype())?;
    key_cache.finish(cx).and(value_cache.finish(cx))
}

fn update_cache<'a>(cx: &KernelContext<'a>, indices: Option<TensorView<'a>>) -> Result<()> {
    let (new, room, start) = (cx.tensor(0)?, cx.peek(1, |it| it.meta().clone())?, cx.int(2)?);
    require!(new.dtype() == room.dtype(), "{} and {room} differ in dtype", *new);
    let rows = Rows::of(new.sizes(), false)?;
    let fits = indices.is_none_or(|it| it.sizes() == [rows.batch, rows.positions]);
    require!(fits, "each position of {} needs an index", *new);
    let listed = indices.map(|indices| load_indices(cx, indices)).transpose()?;
    let place = |number: usize| match listed {
        Some(places) => places[number],
        None => start.saturating_add((number % rows.positions) as i64),
    };
    let mut cache = RawOutput::updating(cx, 1, new.dtype())?;
    store([new.sizes(), room.sizes()], dense(cx, new, new.dtype())?, cache.bytes(), place)?;
    cache.finish(cx)?;
    // The result is there only because a call needs one.
    let mut out = RawOutput::as_declared(cx, 3 + usize::from(listed.is_some()), &[1])?;
    out.bytes().fill(0);
    out.finish(cx)
}
