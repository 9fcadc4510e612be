//! Edits that make the elements of a case easy to read.

use anyhow::Result;

use super::Shrinker;
use crate::case::{Arg, Case, TensorId, ramp, redraw};
use crate::tensor::dtype::{DType, part_dtype};
use crate::tensor::{Array, Class, Elements, MOST_LISTED, Number};

/// Tensors up to this long are simplified one element at a time, and longer ones in blocks.
const SHORT: usize = 24;

fn counting(dtype: DType) -> impl Iterator<Item = Number> {
    ramp(Number::Int(1).stored_as(part_dtype(dtype)), part_dtype(dtype))
}

/// Roughly how hard a number is to read.
fn weight(number: Number) -> usize {
    let value = number.to_f64();
    let digits = match value.abs() {
        0.0 | 1.0 => 1,
        size if !size.is_finite() => 6,
        size if size.fract() == 0.0 && size < 1e18 => 2 + size.log10() as usize,
        size if (size * 4.0).fract() == 0.0 && size < 100.0 => 5,
        size if size.to_bits().trailing_zeros() >= 52 => 20,
        _ => 24,
    };
    digits + usize::from(value.is_sign_negative())
}

/// A tensor that counts up from 1 is the simplest, since it also shows where each element went.
pub fn complexity(case: &Case) -> usize {
    // What is too long to list is best as a pattern, and next best drawn.
    let of_array = |array: &Array| match array.drawn() {
        Some(drawn) => {
            30 + usize::from(drawn.class != Class::Exact) + usize::from(drawn.start != 0)
        }
        None if counting(array.dtype)
            .zip(array.data.iter())
            .all(|(count, number)| count == number) =>
        {
            0
        }
        None if array.len() > MOST_LISTED
            && array.data.iter().all(|it| it == array.data.get(0)) =>
        {
            weight(array.data.get(0))
        }
        None => array.data.iter().map(weight).sum(),
    };
    let scalars = case.nodes.iter().flat_map(|node| &node.args).map(|arg| match arg {
        Arg::Number(number) => weight(*number) + usize::from(matches!(number, Number::Real(_))),
        Arg::Ints(items) => items.iter().map(|&item| 1 + weight(Number::Int(item))).sum(),
        _ => 0,
    });
    (0..case.tensors.len()).flat_map(|id| case.contents(id)).map(of_array).chain(scalars).sum()
}

/// Numbers that are like this one but easier to read.
pub fn simpler(number: Number) -> Vec<Number> {
    let value = number.to_f64();
    let sign = if value < 0.0 { -1 } else { 1 };
    let mut simpler: Vec<_> = [1, 0, 2, -1]
        .into_iter()
        .chain([3, 10, 100, 1000, 20_000].map(|size| sign * size))
        .map(Number::Int)
        .collect();
    if let Number::Real(value) = number {
        let power =
            if value.is_normal() { f64::from_bits(value.to_bits() >> 52 << 52) } else { value };
        simpler.extend(
            [
                value.abs(),
                value.round(),
                0.5,
                sign as f64 * 1.5,
                (value * 4.0).round() / 4.0,
                power,
            ]
            .map(Number::Real),
        );
    }
    simpler.retain(|&other| weight(other) < weight(number));
    simpler
}

fn rewrite(
    case: &mut Case,
    id: TensorId,
    mut number: impl FnMut(usize, Number) -> Number,
) -> Option<()> {
    case.contents_mut(id).into_iter().for_each(|contents| contents.rewrite(&mut number));
    Some(())
}

/// The constants of a quantized graph belong with its scales, and each change of one costs an export.
fn editable(case: &Case) -> Vec<TensorId> {
    if case.is_quantized() { case.inputs().collect() } else { case.leaves() }
}

pub fn replace_whole(s: &mut Shrinker) -> Result<()> {
    let patterns: [fn(usize, Number) -> Number; 6] = [
        |position, _| Number::Int(position as i64 + 1),
        |_, _| Number::Int(1),
        |_, _| Number::Int(0),
        |position, _| Number::Int(position as i64 % 3 + 1),
        |_, old| if let Number::Real(value) = old { Number::Real(value.round()) } else { old },
        |_, old| if (1e-4..100.0).contains(&old.to_f64().abs()) { old } else { Number::Int(1) },
    ];
    let data: Vec<_> = editable(s.case())
        .into_iter()
        .filter(|id| !s.case().index_tensors().contains(id))
        .collect();
    s.attempt(|case| data.iter().try_for_each(|&id| rewrite(case, id, patterns[0])))?;
    for id in editable(s.case()) {
        let is_drawn = s.case().contents(id)[0].drawn().is_some();
        for class in
            [Class::Exact, Class::Normal].into_iter().filter(|_| is_drawn && data.contains(&id))
        {
            s.change(|case| case.contents_mut(id).into_iter().for_each(|it| redraw(it, class)))?;
        }
        // Only the first three fit on a line at any length.
        for pattern in patterns.into_iter().take(if is_drawn { 3 } else { 6 }) {
            s.attempt(|case| rewrite(case, id, pattern))?;
        }
        // One surviving value throughout lets the sizes shrink from either end.
        let first = s.case().contents(id)[0].data.iter().next();
        if let Some(first) = first {
            s.attempt(|case| rewrite(case, id, |_, _| first))?;
        }
    }
    Ok(())
}

pub fn simplify_elements(s: &mut Shrinker) -> Result<()> {
    for id in editable(s.case()) {
        let contents = s.case().contents(id)[0];
        let len = if contents.drawn().is_some() { 0 } else { contents.data.len() };
        let mut block = len / 2;
        while block > len / SHORT && block > 1 {
            for start in (0..len).step_by(block) {
                s.attempt(|case| {
                    rewrite(case, id, |position, old| {
                        if (start..start + block).contains(&position) {
                            Number::Int(1)
                        } else {
                            old
                        }
                    })
                })?;
            }
            block /= 2;
        }
        for position in (0..len).filter(|_| len <= SHORT) {
            let present = s.case().contents(id)[0].data.get(position);
            for number in simpler(present) {
                if s.attempt(|case| {
                    rewrite(case, id, |other, old| if other == position { number } else { old })
                })? {
                    break;
                }
            }
        }
    }
    Ok(())
}
