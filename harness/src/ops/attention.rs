//! Attention, and the caches of its keys and values.

use super::call::{Answer, Call, Checked, broadcasts_to, defined, known_ints, same_dtype, valid};
use super::draw::{Draw, Operand};
use super::quantize::{Grid, in_groups};
use super::{Entry, Fill, args, op};
use crate::bound::{Accepted, Arith, Balls, Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::{DType, DTypes, FLOATS, MODEL_FLOATS};
use crate::tensor::{Array, Class, Elements, Number, Shape};

const CACHED: DTypes = MODEL_FLOATS.with(DType::I8);

pub const OPERATORS: &[Entry] = &[
    op("scaled_dot_product_attention", FLOATS, draw_scaled_dot_product, scaled_dot_product),
    op("custom_sdpa.out", MODEL_FLOATS, draw_custom, custom),
    op("custom_quantized_sdpa.out", DTypes::of(&[DType::I8]), draw_quantized, quantized),
    op("sdpa_with_kv_cache.out", MODEL_FLOATS, draw_with_caches, with_caches),
    op("update_cache.out", CACHED, |g| draw_update(g, false), update_cache),
    op("update_cache_with_indices.out", CACHED, |g| draw_update(g, true), update_cache),
];

/// Exchanges heads and positions.
const SWAP: [u8; 4] = [0, 2, 1, 3];

/// The sizes of a call.
#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    heads: usize,
    /// The heads of the keys and values.
    shared: usize,
    queries: usize,
    /// The keys before the first query's own, and all of them.
    start: usize,
    keys: usize,
    features: usize,
}

impl Sizes {
    fn any(g: &mut Draw) -> Self {
        let (batch, shared) = (g.weighted(&[(3, 1), (2, 2)]), g.size(1..=3));
        let heads = shared * g.weighted(&[(5, 1), (3, 2), (1, 3), (1, 4)]);
        let features =
            if g.style.is_large() { g.pick(&[8, 16, 24, 32, 64, 80, 128]) } else { g.extent() };
        // One query makes a token, and many read a prompt.
        let (queries, start) =
            (if g.percent(35) { 1 } else { g.extent() }, g.maybe(65, Draw::extent));
        let row = batch * heads * features;
        let queries = g.fitting(queries, row, 8 * row * queries);
        let start = start.map_or(0, |start| g.fitting(start, row, 8 * row * queries));
        let keys = start + queries + g.maybe(60, |g| g.size(1..=9)).unwrap_or(0);
        Self { batch, heads, shared, queries, start, keys, features: features.max(1) }
    }

    /// Those of the queries and of the keys, with positions before heads unless it says otherwise.
    fn shapes(self, has_heads_first: bool) -> [Shape; 2] {
        [(self.heads, self.queries), (self.shared, self.keys)].map(|(heads, positions)| {
            let middle = if has_heads_first { [heads, positions] } else { [positions, heads] };
            Shape::from_slice(&[self.batch, middle[0], middle[1], self.features])
        })
    }
}

fn draw_rows(g: &mut Draw, shape: &[usize]) -> Operand {
    g.tame();
    let class = if g.percent(60) { g.style.class } else { g.pick(&[Class::Unit, Class::Normal]) };
    g.filled(g.dtype, shape, Fill::Class(class))
}

/// Biases, runs of hidden keys, or a window that some queries have left altogether.
fn draw_mask(g: &mut Draw, dtype: DType, [queries, keys]: [usize; 2]) -> Operand {
    let (first, width) = (g.below(keys), g.size(1..=keys));
    let window = (0..queries * keys).map(|at| {
        match (first + at / keys..).take(width).any(|it| it == at % keys) {
            true => Number::Int((dtype == DType::Bool).into()),
            false if dtype == DType::Bool => Number::Int(0),
            false => Number::Real(f64::NEG_INFINITY),
        }
    });
    let fill = match queries * keys <= 1000 && g.percent(40) {
        true => Fill::Given(window.collect()),
        false => Fill::Class(g.pick(&[Class::Masked, Class::Masked, Class::Normal])),
    };
    g.filled(dtype, &[queries, keys], fill)
}

/// The mask, the dropout, `is_causal` and the scale.
fn draw_options(g: &mut Draw, sizes: Sizes, of_mask: DType) -> Vec<Arg> {
    let mask = g.maybe(35, |g| draw_mask(g, of_mask, [sizes.queries, sizes.keys]));
    let is_causal = mask.is_none() && g.percent(70);
    args![mask, 0.0, is_causal, g.maybe(25, |g| g.pick(&[1.0, 0.3, 0.0625]))]
}

fn draw_scaled_dot_product(g: &mut Draw) -> Vec<Arg> {
    let sizes = Sizes::any(g);
    let ([queries, keys], of_mask) =
        (sizes.shapes(true), if g.flag() { g.dtype } else { DType::Bool });
    let operands = args![draw_rows(g, &queries), draw_rows(g, &keys), draw_rows(g, &keys)];
    [operands, draw_options(g, sizes, of_mask), args![sizes.heads != sizes.shared]].concat()
}

fn draw_custom(g: &mut Draw) -> Vec<Arg> {
    let sizes = Sizes::any(g);
    let [queries, keys] = sizes.shapes(false);
    let operands =
        args![draw_rows(g, &queries), draw_rows(g, &keys), draw_rows(g, &keys), sizes.start];
    [operands, draw_options(g, sizes, DType::F32)].concat()
}

fn draw_quantized(g: &mut Draw) -> Vec<Arg> {
    let (sizes, has_heads_first) = (Sizes::any(g), g.percent(35));
    let [queries, keys] = sizes.shapes(has_heads_first);
    let shapes = [queries, keys.clone(), keys];
    let mut args =
        shapes.clone().map(|it| g.filled(DType::I8, &it, Fill::Ints(-128, 127)).into()).to_vec();
    args.extend([args![sizes.start], draw_options(g, sizes, DType::F32)].concat());
    for mut shape in shapes {
        shape[3] = 1;
        let reach = g.pick(&[0, 9, 127]);
        args.push(g.filled(DType::I8, &shape, Fill::Ints(-reach, reach)).into());
        args.push(g.filled(DType::F32, &shape, Fill::Reals(0.002, 0.02)).into());
    }
    [args, args![has_heads_first]].concat()
}

fn draw_with_caches(g: &mut Draw) -> Vec<Arg> {
    let sizes = Sizes::any(g);
    let ([queries, cache], [_, new]) =
        (sizes.shapes(false), Sizes { keys: sizes.queries, ..sizes }.shapes(false));
    let operands = [&queries, &new, &new, &cache, &cache].map(|shape| draw_rows(g, shape).into());
    [operands.to_vec(), args![sizes.start, sizes.queries], draw_options(g, sizes, DType::F32)]
        .concat()
}

fn draw_update(g: &mut Draw, has_indices: bool) -> Vec<Arg> {
    let sizes = Sizes::any(g);
    let ([_, cache], [_, new]) =
        (sizes.shapes(false), Sizes { keys: sizes.queries, ..sizes }.shapes(false));
    let mut args = args![g.tensor(g.dtype, &new), g.tensor(g.dtype, &cache), sizes.start];
    if has_indices {
        args.push(
            g.filled(DType::I64, &new[..2], Fill::Distinct { dim: 1, limit: sizes.keys }).into(),
        );
    }
    args
}

/// Which keys each query sees.
struct Sight<'a> {
    /// No later key is read.
    keys: usize,
    /// The last key of the first query, if each sees one more than the one before.
    diagonal: Option<usize>,
    mask: Option<&'a Accepted>,
}

impl Sight<'_> {
    /// What is added to a score.
    fn bias(&self, index: [usize; 4]) -> Bound {
        match self.mask {
            _ if self.diagonal.is_some_and(|first| index[3] > first + index[2]) => {
                f64::NEG_INFINITY.into()
            }
            Some(mask) if mask.dtype == DType::Bool => mask
                .broadcast_at(&index)
                .truth()
                .map_or(Bound::ANY, |sees| f64::from(sees).ln().into()),
            Some(mask) => mask.broadcast_at(&index).real(),
            None => Bound::ZERO,
        }
    }
}

/// The operands have heads before positions.
fn attend(
    c: &Call,
    [q, k, v]: [&Accepted; 3],
    sight: Sight,
    scale: Option<f64>,
) -> Checked<Accepted> {
    let (&[batch, heads, queries, depth], &[_, shared, keys, width]) = (&q.shape[..], &v.shape[..])
    else {
        unreachable!("the ranks have been checked")
    };
    let (m, shape) = (c.arith(q.dtype), [batch, heads, queries, width]);
    let scale = scale.unwrap_or((depth as f64).sqrt().recip());
    defined(
        depth > 0 && width > 0 && scale > 0.0 && scale < 1e6,
        "there are no features, or the scale is unfit",
    )?;
    c.affordable(&shape)?;
    c.spend(batch * heads * queries * sight.keys, 4 * (depth + width) + 32)?;
    let [q, k, v] = [q, k, v].map(|it| Balls::of(&it.data));
    let (mut data, mut scores) = (Vec::new(), Vec::new());
    for number in 0..batch * heads * queries {
        let (batch, head, query) =
            (number / queries / heads, number / queries % heads, number % queries);
        let first = (batch * shared + head / (heads / shared)) * keys;
        scores.clear();
        scores.extend((0..sight.keys).map(|key| {
            score(
                m,
                [q.row(number, depth), k.row(first + key, depth)],
                scale,
                sight.bias([batch, head, query, key]),
            )
        }));
        data.extend(average(m, &scores, |key| v.row(first + key, width), width));
    }
    Ok(Array { dtype: c.tensor(0).dtype, shape: shape[..].into(), data: data.into() })
}

/// A score and its error. It is minus infinity for a hidden key, and NaN if nothing is known of it.
fn score(
    m: Arith,
    [q, k]: [impl Iterator<Item = (f64, f64)>; 2],
    scale: f64,
    bias: Bound,
) -> (f64, f64) {
    let (mut sum, mut size, mut outer, mut terms) = (0.0, 0.0, 0.0, 0.0);
    for ((q, q_radius), (k, k_radius)) in q.zip(k) {
        (sum, size, terms) = (sum + q * k, size + (q * k).abs(), terms + 1.0);
        outer += (q.abs() + q_radius) * (k.abs() + k_radius);
    }
    let is_hidden = bias.point() == Some(f64::NEG_INFINITY);
    match outer * scale.max(1.0) + if is_hidden { 0.0 } else { bias.magnitude() } {
        total if total.is_nan() || total > m.storage.max() / 2.0 || bias.nan => (f64::NAN, 0.0),
        _ if is_hidden => (f64::NEG_INFINITY, 0.0),
        _ => {
            // The queries, the keys or the sum may be scaled, and each of them may be stored.
            let rounding =
                (terms * m.wide().storage.roundoff() + 5.0 * m.storage.roundoff()) * outer;
            let score = sum * scale + bias.lo;
            (
                score,
                (outer - size + rounding) * scale
                    + (bias.hi - bias.lo)
                    + m.storage.roundoff() * score.abs(),
            )
        }
    }
}

/// The values' mean, weighted by the softmax of the scores, whether that is taken at once or in blocks.
///
/// A weight that is off moves the mean only by that value's distance from it.
fn average<R: Iterator<Item = (f64, f64)>>(
    m: Arith,
    scores: &[(f64, f64)],
    values: impl Fn(usize) -> R,
    width: usize,
) -> Vec<Cell> {
    if scores.iter().any(|(score, _)| score.is_nan()) {
        return vec![Cell::Any; width];
    }
    let top = scores.iter().fold(f64::MIN, |top, (score, _)| top.max(*score));
    let (count, ulp, stored) =
        (scores.len() as f64, 2.0 * m.working.roundoff(), m.storage.roundoff());
    // Each block of eight or more rescales those before it by one more exponential.
    let library = ((m.numerics.function_ulps + 2.0) * ulp + m.numerics.function_absolute_error)
        * (2.0 + count / 8.0);
    let powers: Vec<_> = scores.iter().map(|(score, _)| libm::exp(score - top)).collect();
    let total = powers.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let (mut means, mut largest) = (vec![0.0; width], vec![0f64; width]);
    for (key, power) in powers.iter().enumerate() {
        for (at, (value, _)) in values(key).enumerate() {
            means[at] += power / total * value;
            largest[at] = largest[at].max(value.abs());
        }
    }
    let (mut least, mut moved, mut sizes) = (0.0, vec![0.0; width], vec![0.0; width]);
    for (key, (&(score, error), power)) in
        scores.iter().zip(&powers).enumerate().filter(|(_, it)| it.0.0.is_finite())
    {
        let error = error + library + stored + (top - score) * (5.0 * ulp + stored);
        let most = libm::exp(score - top + error);
        least += libm::exp(score - top - error);
        for (at, (value, radius)) in values(key).enumerate() {
            moved[at] += (most - power) * (value - means[at]).abs() + most * radius;
            sizes[at] += most * (value.abs() + radius);
        }
    }
    let rounding = (2.0 * count + 4.0) * m.wide().storage.roundoff() + 3.0 * stored + library;
    let underflow = m.storage.min_subnormal().max(2.0 * m.working.min_normal());
    let bounds = (0..width).map(|at| match top == f64::MIN {
        _ if means[at].is_nan() || largest[at] * count > m.working.max() / 2.0 => Bound::ANY,
        // A query that sees no key gives zeros.
        true => Bound::ZERO,
        false => {
            let error = moved[at] / least
                + rounding * (sizes[at] / least).min(largest[at] + moved[at] / least);
            m.rounded(Bound::from(means[at]).widen(error + count * underflow * (largest[at] + 1.0)))
        }
    });
    bounds.map(Cell::from).collect()
}

/// Checks operands that have heads before positions.
fn check_operands([q, k, v]: [&Accepted; 3]) -> Checked<()> {
    valid(
        q.shape[0] == k.shape[0] && k.shape[..3] == v.shape[..3],
        "the batches, heads or keys differ in number",
    )?;
    valid(q.shape[3] == k.shape[3], "the queries and the keys differ in their features")?;
    defined(q.shape[1] > 0 && k.shape[1] > 0, "there are no heads")?;
    valid(q.shape[1].is_multiple_of(k.shape[1]), "the queries' heads are no multiple of the keys'")
}

fn four_dimensions<'a, const N: usize>(
    c: &Call<'a>,
    args: [usize; N],
) -> Checked<[&'a Accepted; N]> {
    let operands = args.map(|arg| c.tensor(arg));
    same_dtype(operands[0].dtype, operands)?;
    defined(operands.iter().all(|it| it.rank() == 4), "an operand does not have four dimensions")?;
    Ok(operands)
}

fn scaled_dot_product(c: &Call) -> Answer {
    let (operands @ [q, k, _], mask) =
        (four_dimensions(c, [0, 1, 2])?, c.optional(3, Call::tensor));
    // PyTorch broadcasts much of what ExecuTorch's kernels must refuse.
    defined(
        check_operands(operands).is_ok() && k.shape[2] > 0,
        "the operands do not fit together",
    )?;
    defined(
        c.float(4) == 0.0 && (c.flag(7) || q.shape[1] == k.shape[1]),
        "it drops out, or shares heads unasked",
    )?;
    if let Some(mask) = mask {
        let is_fit = mask.rank() >= 2 && [DType::Bool, q.dtype].contains(&mask.dtype) && !c.flag(5);
        defined(is_fit && !q.is_empty(), "the mask is unfit, or comes with is_causal")?;
        broadcasts_to(&mask.shape, &[q.shape[0], q.shape[1], q.shape[2], k.shape[2]])?;
    }
    let sight = Sight { keys: k.shape[2], diagonal: c.flag(5).then_some(0), mask };
    Ok(vec![attend(c, operands, sight, c.optional(6, Call::float))?])
}

/// `mask` is the position of that argument, which the dropout, `is_causal` and the scale follow.
fn of_llama(
    c: &Call,
    operands: [&Accepted; 3],
    has_heads_first: bool,
    [start, mask]: [usize; 2],
) -> Checked<Accepted> {
    let order = if has_heads_first { [0, 1, 2, 3] } else { SWAP };
    let [q, k, v] = operands.map(|operand| operand.permuted(&order));
    check_operands([&q, &k, &v])?;
    valid(q.shape[3] == v.shape[3], "the queries and the values differ in their features")?;
    defined(c.float(mask + 1) == 0.0, "it drops out")?;
    let (start, is_causal, scale) =
        (c.int(start), c.flag(mask + 2), c.optional(mask + 3, Call::float));
    let sight = match c.optional(mask, Call::tensor) {
        Some(mask) => {
            defined(
                mask.dtype == DType::F32 && start >= 0,
                "the mask is not f32, or the position is negative",
            )?;
            valid(!is_causal, "a mask and is_causal exclude each other")?;
            valid(
                mask.shape[..] == [q.shape[2], k.shape[2]],
                "the mask does not fit the queries and keys",
            )?;
            Sight { keys: k.shape[2], diagonal: None, mask: Some(mask) }
        }
        None => {
            let keys = room(start, q.shape[2], k.shape[2])? + q.shape[2];
            Sight { keys, diagonal: is_causal.then_some(start as usize), mask: None }
        }
    };
    Ok(attend(c, [&q, &k, &v], sight, scale)?.permuted(&order))
}

/// The first of `count` positions in a cache of this length.
fn room(start: i64, count: usize, len: usize) -> Checked<usize> {
    valid(start >= 0, "the first position is negative")?;
    valid(
        count <= len && start as usize <= len - count,
        "the positions pass the end of the cache",
    )?;
    defined((start as usize) < len, "the cache is full")?;
    Ok(start as usize)
}

fn custom(c: &Call) -> Answer {
    Ok(vec![of_llama(c, four_dimensions(c, [0, 1, 2])?, false, [3, 4])?])
}

fn quantized(c: &Call) -> Answer {
    let floats = |steps: &Accepted, arg: usize| {
        let (zeros, scales) = (c.tensor(arg), c.tensor(arg + 1));
        defined((zeros.dtype, scales.dtype) == (DType::I8, DType::F32), "they are not i8 and f32")?;
        for given in [zeros, scales] {
            defined(given.rank() == 4 && given.shape[3] == 1, "a row has several scales")?;
            valid(
                given.shape[..3] == steps.shape[..3],
                "the scales or zero points do not fit the rows",
            )?;
        }
        let grids = (0..scales.len()).map(|at| Grid::new(scales.data.get(at), zeros.data.get(at)));
        Ok(in_groups(c.arith(DType::F32), steps, &grids.collect::<Checked<Vec<_>>>()?, DType::F32))
    };
    let [q, k, v] = four_dimensions(c, [0, 1, 2])?;
    let operands = [&floats(q, 8)?, &floats(k, 10)?, &floats(v, 12)?];
    Ok(vec![Array { dtype: DType::F32, ..of_llama(c, operands, c.flag(14), [3, 4])? }])
}

/// The cache with each position of each batch of `new` at its place.
fn stored(new: &Accepted, cache: &Accepted, place: impl Fn(usize) -> usize) -> Checked<Accepted> {
    valid(
        new.shape[0] == cache.shape[0] && new.shape[2..] == cache.shape[2..],
        "the values do not fit the cache",
    )?;
    let (mut cache, token, count) = (cache.clone(), new.shape[2] * new.shape[3], new.shape[1]);
    let (len, cells) = (cache.shape[1], cache.data.to_mut());
    for (at, cell) in new.data.iter().enumerate() {
        cells[(at / token / count * len + place(at / token)) * token + at % token] = cell;
    }
    Ok(cache)
}

fn appended(new: &Accepted, cache: &Accepted, start: i64) -> Checked<Accepted> {
    let start = room(start, new.shape[1], cache.shape[1])?;
    stored(new, cache, |number| start + number % new.shape[1])
}

fn with_caches(c: &Call) -> Answer {
    let [q, k, v, key_cache, value_cache] = four_dimensions(c, [0, 1, 2, 3, 4])?;
    let counts_agree = [q, k, v].iter().all(|it| it.shape[1] as i64 == c.int(6));
    defined(
        counts_agree && c.args[3] != c.args[4],
        "the counts of positions differ, or the caches are one",
    )?;
    let (keys, values) = (appended(k, key_cache, c.int(5))?, appended(v, value_cache, c.int(5))?);
    Ok(vec![of_llama(c, [q, &keys, &values], false, [5, 7])?, keys, values])
}

fn update_cache(c: &Call) -> Answer {
    let [new, cache] = four_dimensions(c, [0, 1])?;
    defined(c.args[0] != c.args[1], "the values are the cache itself")?;
    let cache = match c.args.get(3).map(|_| c.tensor(3)) {
        None => appended(new, cache, c.int(2))?,
        Some(index) => {
            defined(
                index.dtype == DType::I64 && c.int(2) >= 0,
                "the indices are not i64, or the position is negative",
            )?;
            valid(index.shape[..] == new.shape[..2], "the indices do not fit the values")?;
            let places = known_ints(index)?;
            valid(
                places.iter().all(|at| (0..cache.shape[1] as i64).contains(at)),
                "an index is out of range",
            )?;
            let is_distinct = |row: &[i64]| {
                row.iter().collect::<std::collections::HashSet<_>>().len() == row.len()
            };
            defined(
                places.chunks(new.shape[1].max(1)).all(is_distinct),
                "two positions have one place",
            )?;
            stored(new, cache, |number| places[number] as usize)?
        }
    };
    // The result is there only because a call needs one.
    Ok(vec![c.tabulate(new.dtype, &[1], |_| Cell::Any)?, cache])
}
