//! Cases made from a valid call: run again, run at other sizes, perturbed, or made invalid.
//!
//! These know no operator. They change the call blindly, and the oracle says what has come of it.

use crate::case::{
    Arg, Case, Keep, Knob, Node, Placement, Poison, Results, Role, Source, Step, resized,
};
use crate::ops::{CLASSES, Context, EDGES, Fill};
use crate::oracle::{Forecast, Problem, invalidity};
use crate::support::rng::Rng;
use crate::tensor::dtype::{int_range, is_integral};
use crate::tensor::float::Format;
use crate::tensor::{Class, Elements, Number, element_count};

/// A valid case of one step, to be varied.
pub struct Base<'a> {
    pub case: &'a Case,
    /// How each input was filled.
    pub fills: &'a [Fill],
    /// The limits of its scale.
    pub context: Context,
}

fn fitted(mut case: Case, context: Context) -> Option<Problem> {
    let forecast = Forecast::fit_under(context, &mut case).ok()?;
    (case.largest() <= context.element_limit).then_some(Problem { case, forecast })
}

/// Chooses the settings of memory that the oracle need not know.
pub fn vary_memory(rng: &mut Rng, case: &mut Case) {
    case.memory.poison =
        rng.weighted(&[(50, Poison::Huge), (38, Poison::NaN), (12, Poison::Negative)]);
    case.memory.reloaded = rng.percent(30);
    let shareable: Vec<_> = case.inputs().filter(|&id| case.can_share(id)).collect();
    if case.memory.placement == Placement::Planned && !shareable.is_empty() && rng.percent(15) {
        case.memory.placement = Placement::InPlace(rng.pick(&shareable));
    }
}

/// For a format that has no layouts and plans no memory, whose findings must not seem to need either.
pub fn drop_layouts(problem: &mut Problem) {
    problem.case.memory = Default::default();
    if problem.case.tensors.iter().all(|tensor| tensor.order.is_sorted()) {
        return;
    }
    let mut case = problem.case.clone();
    case.tensors.iter_mut().for_each(|tensor| tensor.order.sort_unstable());
    if let Ok(forecast) = Forecast::fit(&mut case) {
        *problem = Problem { case, forecast };
    }
}

/// Models seldom use a call's further results, such as a pooling's indices, and some delegates take
/// the call only then.
pub fn hide_side_results(case: &mut Case, is_wanted: impl FnOnce() -> bool) {
    let fixed = case.nodes.iter().filter(|node| matches!(node.operator.results, Results::Fixed(_)));
    let is_side = case.mask(fixed.flat_map(|node| node.results.iter().copied().skip(1)));
    if is_side.contains(&true) && is_wanted() {
        case.outputs.retain(|&id| !is_side[id]);
    }
}

/// Makes each call a layer: one operand flows through it, the others are weights, and only its first
/// result is used. A partitioner may take a convolution, a product or a normalisation in no other form.
pub fn make_layers(case: &mut Case, fills: &mut Vec<Fill>) {
    let stays = case.mask(case.nodes.iter().filter_map(Node::activation).chain(case.written()));
    let inputs: Vec<_> = case.inputs().enumerate().collect();
    for (position, id) in inputs.into_iter().rev().filter(|&(_, id)| !stays[id]) {
        case.tensors[id].source = Source::Constant(case.steps[0].inputs.remove(position));
        fills.remove(position);
    }
    hide_side_results(case, || true);
}

/// New inputs of the same kinds and sizes as the first step's.
pub fn fresh_step(rng: &mut Rng, case: &Case, fills: &[Fill]) -> Step {
    let inputs = case.steps[0]
        .inputs
        .iter()
        .zip(fills)
        .map(|(old, fill)| fill.array(rng, old.dtype, &old.shape));
    Step { inputs: inputs.collect(), ..Step::default() }
}

/// A program is refilled with each edge value alone, and as often with a kind of data at random.
pub const REFILLS: u64 = 2 * EDGES.len() as u64;

/// The same program on new inputs, which hold another kind of data wherever any kind will do.
pub fn refilled(
    rng: &mut Rng,
    &Base { case, fills, context }: &Base,
    refill: u64,
) -> Option<Problem> {
    let edge = EDGES.get(refill as usize - 1);
    let class = match edge {
        Some(&edge) => Class::Lone(edge),
        // A compiler gets more, which are of the kinds that kernels get wrong.
        None if refill > REFILLS => {
            rng.pick(&[Class::Special, Class::Special, Class::Masked, Class::Wide, Class::Ties])
        }
        None => rng.weighted(CLASSES),
    };
    let any = |fill: &Fill| match fill {
        Fill::Class(_) => Fill::Class(class),
        Fill::Nonzero(_) if refill > REFILLS => Fill::Nonzero(class),
        _ => fill.clone(),
    };
    let step = fresh_step(rng, case, &fills.iter().map(any).collect::<Vec<_>>());
    let case = Case { steps: vec![step], ..case.clone() };
    Some(Problem { forecast: Forecast::under(context, &case).ok()?, case })
}

/// Several executions. Inputs that the call changes in place become state, which must persist.
pub fn repeated(rng: &mut Rng, &Base { case, fills, context }: &Base) -> Option<Problem> {
    let mut varied = case.clone();
    varied.steps.extend((0..rng.size(1..=2)).map(|_| fresh_step(rng, case, fills)));
    for id in case.nodes[0].written() {
        let Some(position) = varied.inputs().position(|input| input == id) else { continue };
        let mut contents: Vec<_> =
            varied.steps.iter_mut().map(|step| step.inputs.remove(position)).collect();
        varied.tensors[id].source = Source::State(contents.swap_remove(0));
    }
    fitted(varied, context)
}

/// Some of the knobs that share a value: the likeliest way to keep a call's shapes in agreement.
fn related(rng: &mut Rng, knobs: &[(Knob, i64)]) -> Option<(Vec<Knob>, i64)> {
    let &(first, value) = knobs.get(rng.below(knobs.len()))?;
    let chance = rng.pick(&[100, 100, 50]);
    let chosen = knobs
        .iter()
        .filter(|&&(knob, other)| other == value && (knob == first || rng.percent(chance)));
    Some((chosen.map(|&(knob, _)| knob).collect(), value))
}

/// One method run at its full size and at smaller ones, in any order.
pub fn dynamic(rng: &mut Rng, &Base { case, fills, context }: &Base) -> Option<Problem> {
    let inputs: Vec<_> = case.inputs().collect();
    let input_of = |knob: Knob| match knob {
        Knob::Size { tensor, dim } => {
            inputs.iter().position(|&input| input == tensor).map(|input| (input, dim))
        }
        Knob::Int { .. } => None,
    };
    let mut knobs = case.knobs();
    knobs.retain(|&(knob, size)| size > 1 && input_of(knob).is_some());
    let ((chosen, size), mut varied) = (related(rng, &knobs)?, case.clone());
    for _ in 0..rng.size(1..=2) {
        let (mut step, smaller) = (fresh_step(rng, case, fills), rng.size(1..=size as usize - 1));
        for (input, dim) in chosen.iter().copied().filter_map(input_of) {
            step.inputs[input] = resized(&step.inputs[input], dim, smaller, Keep::Start);
        }
        varied.steps.push(step);
    }
    rng.shuffle(&mut varied.steps);
    fitted(varied, context)
}

/// Reaches valid calls that the operator's generator does not think of. Shrinking makes the same
/// kind of change, so these cases also keep the oracle's idea of a valid call honest.
pub fn perturbed(rng: &mut Rng, &Base { case, context, .. }: &Base) -> Option<Problem> {
    let mut varied = case.clone();
    for _ in 0..rng.size(1..=2) {
        let (chosen, value) = related(rng, &varied.knobs())?;
        let new = rng.pick(&[0, 1, 1, value / 2, value.saturating_sub(1), value.saturating_add(1)]);
        chosen.into_iter().for_each(|knob| varied.turn(knob, new, Keep::Start));
    }
    if let Some(id) = Some(varied.leaves())
        .filter(|leaves| !leaves.is_empty() && rng.percent(30))
        .map(|leaves| rng.pick(&leaves))
    {
        let dim = varied.tensors[id].shape.iter().position(|&size| size == 1)?;
        varied.remove_dim(id, dim);
    }
    fitted(varied, context)
}

/// A dimension out of range, an operand of the wrong size, or an argument, index or value out of range.
/// The results stay declared as the valid call had them.
pub fn invalid(rng: &mut Rng, &Base { case, context, .. }: &Base) -> Option<Problem> {
    let mut varied = case.clone();
    let node = &case.nodes[0];
    let value = node.operator.parameters.iter().position(|parameter| parameter.role == Role::Value);
    let position =
        node.operator.parameters.iter().position(|parameter| parameter.role == Role::Position);
    match rng.below(3 + usize::from(value.is_some())) {
        0 if position.is_some() => {
            let longest =
                node.operands().flat_map(|id| case.tensors[id].shape.clone()).max()? as i64;
            varied.nodes[0].args[position?] =
                rng.pick(&[-1, -1, -longest, longest, longest + 1]).into();
        }
        // The exporter alone makes a primitive's calls, but their numbers may come from data.
        _ if node.operator.is_primitive() => {
            let numbers = node.operands().next().is_none().then_some(&mut varied.nodes[0].args)?;
            *numbers.last_mut()? = match numbers.last()? {
                Arg::Number(Number::Real(_)) => rng.pick(&[0.0, f64::NAN, f64::INFINITY]).into(),
                Arg::Number(Number::Int(_)) => 0.into(),
                _ => return None,
            };
        }
        3 => {
            let dtype = case.tensors[*node.results.first()?].dtype;
            varied.nodes[0].args[value?] = match is_integral(dtype) {
                true if rng.flag() => 0.5.into(),
                true => int_range(dtype).1.checked_add(1)?.into(),
                // Just past the end, where a check against a wider dtype's range lets it through.
                false => (Format::of(dtype).max() * (1.0 + Format::of(dtype).roundoff())).into(),
            };
        }
        0 => {
            let arg = node
                .operator
                .parameters
                .iter()
                .position(|parameter| parameter.role == Role::Dim)?;
            let beyond = node.operands().map(|id| case.tensors[id].shape.len() as i64).max()?
                + rng.int(1..=2);
            *varied.nodes[0].args[arg].ints_mut().first_mut()? = rng.pick(&[beyond, -beyond - 1]);
        }
        1 => {
            let knobs = case.knobs();
            let sizes: Vec<_> =
                knobs.iter().filter(|it| matches!(it.0, Knob::Size { .. })).collect();
            let &&(_, limit) = sizes.get(rng.below(sizes.len()))?;
            let (knob, old) = rng.pick(&knobs);
            let new = match knob {
                // A size of 1 is wrong where a kernel may broadcast it all the same.
                Knob::Size { .. } => rng.pick(&[old + 1, old + 1, old - 1, 1]),

                Knob::Int { .. } => limit + rng.int(0..=1),
            };
            varied.turn(knob, new, Keep::Start);
        }
        _ => {
            let beyond =
                node.operands().map(|id| element_count(&case.tensors[id].shape) as i64).max()?
                    + rng.int(0..=3);
            let positions = varied.contents_mut(*case.index_tensors().first()?).pop()?;
            let (place, wrong) =
                (rng.below(positions.data.len()), rng.pick(&[beyond, beyond, -beyond - 1]));
            positions.rewrite(|at, old| if at == place { Number::Int(wrong) } else { old });
        }
    }
    invalidity(context, &varied)?;
    varied.steps[0].expects_error = true;
    Some(Problem { case: varied, forecast: Forecast::default() })
}
