//! Draws the calls of a defined operator: its named sizes first, and then its values.

use std::sync::atomic::Ordering::Relaxed;

use super::body::{Body, Domain};
use super::declaration::{Argument, Size};
use super::tracer::Untraced;
use super::{Defined, Example};
use crate::case::Arg;
use crate::ops::{Draw, Fill, Scale};
use crate::tensor::dtype::{DType, int_range};
use crate::tensor::{Class, Number, element_count};

/// After this many sets of sizes that the reference does not take, its example stands in.
const ATTEMPTS: usize = 12;
/// A small case has no limit of its own on its work.
const SMALL_WORK: usize = 1 << 21;

fn work_limit(scale: Scale) -> usize {
    if scale == Scale::Small { SMALL_WORK } else { scale.context().work_limit }
}

/// Whether a case of the scale could be this many times as large.
pub fn has_room(scale: Scale, body: &Body, times: usize) -> bool {
    times * body.largest() <= scale.context().element_limit
        && times * body.work <= work_limit(scale)
}

pub fn call(defined: &Defined, g: &mut Draw) -> Vec<Arg> {
    let example = defined.examples.iter().find(|it| it.dtype == g.dtype);
    let example = example.expect("a call is drawn in one of its operator's dtypes");
    let drawn =
        (0..ATTEMPTS).take_while(|_| defined.fault.get().is_none()).find_map(|_| sized(defined, g));
    let Example { sizes, arguments, body, .. } = drawn.as_ref().unwrap_or(example);
    if body.has_product {
        g.tame();
    }
    let scaling = g.percent(35).then(|| magnitude(g));
    let masked = g.percent(5).then(|| g.below(arguments.len()));
    let inputs = defined.declaration.inputs.iter().zip(arguments).enumerate();
    let args = inputs.map(|(position, (input, argument))| {
        let (dtype, shape) = match argument {
            Argument::Tensor(dtype, shape) => (*dtype, shape),
            Argument::Number(number) => return Arg::Number(*number),
        };
        let fill = match (input.class(sizes), &body.domains[position], scaling) {
            (Some(Class::Ints(lo, hi)), ..) => Fill::Ints(lo, hi),
            (Some(Class::Reals(lo, hi)), ..) => {
                Fill::Reals(lo, g.pick(&[hi, hi, hi, lo + (hi - lo) / 100.0]))
            }
            (_, Some(domain), _) => positions(g, domain, element_count(shape)),
            _ if matches!(dtype, DType::I8 | DType::U8) && g.percent(60) => {
                Fill::Ints(int_range(dtype).0, int_range(dtype).1)
            }
            _ if dtype.is_float() && masked == Some(position) => Fill::Class(Class::Masked),
            (.., Some(usual)) if dtype.is_float() => {
                let most = if g.flag() { usual } else { magnitude(g) };
                Fill::Reals(g.pick(&[-most, -most, -most, 0.0]), most)
            }
            _ => Fill::Class(if position == 0 { g.style.class } else { g.class() }),
        };
        let operand = g.filled(dtype, shape, fill);
        // In a graph, two calls would give one name twice.
        if g.case.nodes.is_empty() {
            g.case.tensors[operand.id].name.clone_from(&input.name);
        }
        operand.into()
    });
    args.collect()
}

/// An epsilon shows on small values, a softmax is sharpest on moderate ones, and `f16` overflows on large ones.
fn magnitude(g: &mut Draw) -> f64 {
    g.weighted(&[
        (2, 1e-4),
        (4, 1e-3),
        (4, 0.01),
        (3, 0.1),
        (10, 1.0),
        (3, 10.0),
        (1, 100.0),
        (2, 1000.0),
    ])
}

fn positions(g: &mut Draw, &Domain { lo, hi, ref marks }: &Domain, count: usize) -> Fill {
    // The reference may add an offset to them.
    let hi = if g.percent(80) { hi } else { g.int(lo..=hi) };
    if marks.is_empty() || g.flag() {
        return Fill::Ints(lo, hi);
    }
    let mark = g.pick(marks);
    Fill::Given(
        (0..count)
            .map(|_| Number::Int(if g.percent(30) { mark } else { g.int(lo..=hi) }))
            .collect(),
    )
}

/// One size gets the interesting lengths. The others give way if the call has no room.
fn sized(defined: &Defined, g: &mut Draw) -> Option<Example> {
    let (declaration, scale) = (&defined.declaration, g.style.scale());
    let is_small = scale == Scale::Small || (scale == defined.least_scale && g.percent(75));
    let (ranges, element_limit) = (&declaration.sizes, scale.context().element_limit);
    let focus = g.below(ranges.len().max(1));
    let sizes = ranges.iter().enumerate().map(|(name, range)| {
        let wanted = match (is_small, name == focus) {
            (true, is_focus) => short(g, is_focus),
            (false, true) => long(g, range.most.min(element_limit)),
            (false, false) => g.extent(),
        };
        within(g, range, wanted)
    });
    let mut sizes: Vec<_> = sizes.collect();
    loop {
        let dtype = g.dtype;
        let arguments = declaration.arguments(dtype, &sizes, |lo, hi| number(g, lo, hi))?;
        let may_fit = arguments.iter().all(|it| it.len() <= element_limit)
            && (element_count(&sizes) <= work_limit(scale)
                || ranges
                    .iter()
                    .zip(&sizes)
                    .all(|(it, &size)| size < 2 * it.least.max(it.nearest(1))));
        match may_fit.then(|| defined.body(&arguments, work_limit(scale))) {
            Some(Ok(body)) if has_room(scale, &body, 1) => {
                defined.drawn.fetch_add(1, Relaxed);
                ranges
                    .iter()
                    .zip(&sizes)
                    .for_each(|(it, &size)| _ = it.reached.fetch_max(size, Relaxed));
                return Some(Example { dtype, sizes, arguments, body });
            }
            Some(Err(Untraced::Refused(why))) => {
                [&defined.drawn, &defined.refused]
                    .iter()
                    .for_each(|it| _ = it.fetch_add(1, Relaxed));
                defined.first_refusal.get_or_init(|| why);
                return None;
            }
            Some(Err(Untraced::Untraceable(_) | Untraced::Interrupted)) => return None,
            _ => {}
        }
        let can_give = |&name: &usize| ranges[name].nearest(sizes[name] / 2) < sizes[name];
        let name =
            (0..sizes.len()).filter(can_give).max_by_key(|&name| (name != focus, sizes[name]))?;
        let half = sizes[name] / 2;
        sizes[name] = ranges[name].nearest(g.size(half / 2..=half).max(1));
    }
}

fn short(g: &mut Draw, is_focus: bool) -> usize {
    let (few, dozen) = (g.size(2..=4), g.size(5..=12));
    let (vector, longer) = (g.pick(&[8, 16, 32, 64, 128]) + g.size(0..=2) - 1, g.size(13..=300));
    match is_focus {
        true => g.weighted(&[(1, 0), (1, 1), (4, few), (5, dozen), (6, vector), (4, longer)]),
        false => g.weighted(&[(3, 1), (12, few), (3, dozen), (1, vector)]),
    }
}

/// At the end of its range, or around a size that blocks divide.
fn long(g: &mut Draw, most: usize) -> usize {
    let top = most.max(2).ilog2() as usize;
    let block = 1 << g.size(top.saturating_sub(6)..=top);
    let any = block + g.below(block);
    g.weighted(&[
        (3, most),
        (1, most.saturating_sub(1)),
        (3, block),
        (3, block + 1),
        (1, block - 1),
        (6, any),
    ])
}

/// A range that starts high gets the same variety, from its start.
fn within(g: &mut Draw, range: &Size, wanted: usize) -> usize {
    let size = if wanted < range.least { range.least + wanted.saturating_sub(1) } else { wanted };
    let any = g.size(range.least..=range.most);
    range.nearest(if size > range.most && g.flag() { any } else { size })
}

fn number(g: &mut Draw, lo: Number, hi: Number) -> Number {
    let between = match (lo, hi) {
        (Number::Int(lo), Number::Int(hi)) => Number::Int(g.int(lo..=hi)),
        _ => Number::Real(lo.to_f64() + (hi.to_f64() - lo.to_f64()) * g.unit()),
    };
    g.pick(&[lo, hi, between, between])
}
