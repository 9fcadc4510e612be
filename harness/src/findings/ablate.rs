//! Takes one trait out of a case and leaves the rest, to see whether a failure needs it.

use crate::case::{Arg, Case, Keep, Kind, Knob, Placement, Poison, Role, Source, redraw};
use crate::oracle::condition::Alternative;
use crate::oracle::traits::*;
use crate::oracle::{Failing, Forecast, Problem};
use crate::tensor::Elements;
use crate::tensor::dtype::DType;
use crate::tensor::{Class, Number, Shape, row_major};

/// A valid case like the failing one, with no new trigger, for which `alternative` does not hold.
pub fn ablate(failing: &Failing, alternative: Alternative) -> Option<Problem> {
    let (traits, node) = (failing.traits(), failing.failure.node);
    if traits.set.contains(INVALID) {
        return None;
    }
    // The dtype is the last resort, which `NONE` stands for.
    let mut set = alternative.set.each().chain([TraitSet::NONE]);
    set.find_map(|member| {
        let mut case = failing.case.clone();
        remove(&mut case, node, member)?;
        case.steps.iter_mut().for_each(|step| step.expected.clear());
        let forecast = Forecast::fit(&mut case).ok()?;
        let left = CallTraits::of(&case, node);
        let is_apt = !alternative.holds_for(left)
            && traits.set.contains(left.set.triggers())
            && (forecast.dispute.is_none() || failing.forecast.dispute.is_some());
        is_apt.then_some(Problem { case, forecast })
    })
}

fn remove(case: &mut Case, node: usize, member: TraitSet) -> Option<()> {
    let call = case.nodes[node].clone();
    let dtype = call_dtype(case, &call);
    let mut data = case.leaves();
    let indices = case.index_tensors();
    data.retain(|id| !indices.contains(id) && case.tensors[*id].dtype != DType::Bool);
    match member {
        // Other constants or dtypes would make a graph that no quantizer gives.
        TraitSet::NONE | CONSTANT if case.is_quantized() => return None,
        TraitSet::NONE => case.retype_all(dtype, DType::F32),
        REPEATED | DYNAMIC => case.steps.truncate(1),
        STATE | CONSTANT => {
            for id in case.leaves() {
                if let Source::Constant(contents) | Source::State(contents) =
                    case.tensors[id].source.clone()
                {
                    case.make_input(id, &contents);
                }
            }
        }
        INPUT_ORDER | OUTPUT_ORDER | UNUSUAL_ORDER => {
            case.tensors.iter_mut().for_each(|tensor| tensor.order = row_major(tensor.shape.len()))
        }
        EMPTY => resize(case, |size| size == 0, 2),
        SIZE_ONE => resize(case, |size| size == 1, 2),
        LONG | VERY_LONG => resize(case, |size| size > 2, 2),
        _ if member.without_extent() == TraitSet::NONE => resize(case, |size| size > 2, 2),
        GUARD_AFTER | GUARD_BEFORE | UNALIGNED | STRIDED | SLICED | IN_PLACE => {
            case.memory.placement = Placement::Planned
        }
        NAN_POISON | NEGATIVE_POISON => case.memory.poison = Poison::default(),
        RELOADED => case.memory.reloaded = false,
        SAME_TENSOR => case.separate_operands(node)?,
        NARROW_RANGE => case.widen_limits(),
        EXPORTED => case.export = None,
        CONTROL_FLOW => case.export.as_mut()?.control_flow = false,
        METHODS => case.export.as_mut()?.methods = false,
        CONSTRAINED => case.export.as_mut()?.multiple_of = None,
        LARGE_BIAS => {
            let (bias, _) = case.bias_units(&call)?;
            case.contents_mut(bias).into_iter().for_each(|it| it.rewrite(|_, _| Number::Int(0)));
        }
        RANK_ZERO => {
            for id in case.leaves() {
                if case.tensors[id].shape.is_empty() {
                    case.broadcast(id, &[1]);
                }
            }
        }
        BROADCAST | UNEQUAL_RANKS if case.nodes.len() == 1 && case.steps.len() == 1 => {
            let shape: Shape = case.tensors[call.written().next()?].shape.clone();
            for id in call.operands() {
                (case.tensors[id].shape.len() <= shape.len())
                    .then(|| case.broadcast(id, &shape))?;
            }
        }
        MIXED_DTYPES => {
            data.into_iter().for_each(|id| case.retype(id, dtype));
            indices.into_iter().for_each(|id| case.retype(id, DType::I64));
            case.retype_as_usual(&call);
        }
        FOREIGN_SCALAR => replace_scalars(case, node, |_| true),
        NAN | INFINITY | HUGE | TINY | NEGATIVE | ZERO | FRACTION => {
            let has = |number, dtype| value_traits(number, dtype).contains(member);
            for id in data {
                let dtype = case.tensors[id].dtype;
                for contents in case.contents_mut(id) {
                    // So that it stays one line of a fixture.
                    if (NAN | INFINITY | HUGE | TINY).contains(member) {
                        redraw(contents, Class::Normal);
                    }
                    if contents.data.iter().any(|number| has(number, dtype)) {
                        contents
                            .rewrite(|_, old| if has(old, dtype) { Number::Int(2) } else { old });
                    }
                }
            }
            replace_scalars(case, node, |arg| matches!(*arg, Arg::Number(it) if has(it, dtype)));
        }
        _ => {
            let position = member.argument()?;
            let (parameter, arg) = (&call.operator.parameters[position], &call.args[position]);
            let rank = case.tensors[call.subject()?].shape.len().max(1) as i64;
            let mut plainer = arg.clone();
            for item in plainer.ints_mut().iter_mut().filter(|item| **item < 0) {
                *item = if parameter.role == Role::Dim { item.rem_euclid(rank) } else { 0 };
            }
            case.nodes[node].args[position] = parameter.usual_value(arg).unwrap_or(plainer);
            case.drop_unused();
        }
    }
    Some(())
}

fn resize(case: &mut Case, is_chosen: fn(i64) -> bool, size: i64) {
    for (knob, old) in case.knobs() {
        if matches!(knob, Knob::Size { .. }) && is_chosen(old) {
            case.turn(knob, size, Keep::Start);
        }
    }
}

fn replace_scalars(case: &mut Case, node: usize, is_chosen: impl Fn(&Arg) -> bool) {
    let node = &mut case.nodes[node];
    for (parameter, arg) in node.operator.parameters.iter().zip(&mut node.args) {
        let is_given = *arg != Arg::None && parameter.default.as_ref() != Some(arg);
        if parameter.kind == Kind::Scalar && is_given && is_chosen(arg) {
            *arg = Arg::Number(Number::Int(2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::Suite;
    use crate::oracle::{Failure, Symptom};
    use crate::tensor::dtype::ALL;

    #[test]
    fn each_trait_of_any_case_is_taken_out_or_left_alone() {
        let (suite, mut removed) = (Suite::new(&[], 1).unwrap(), TraitSet::NONE);
        for Problem { case, forecast } in
            suite.small_indices().take(6000).map(|index| suite.case(index))
        {
            let failing =
                Failing { case, forecast, failure: Failure::new(Symptom::Value, 0, "".into()) };
            for set in failing.traits().set.each() {
                let Some(left) = ablate(&failing, Alternative { set, dtypes: ALL }) else {
                    continue;
                };
                assert!(!CallTraits::of(&left.case, 0).set.contains(set));
                Forecast::of(&left.case).unwrap();
                removed = removed | set;
            }
        }
        let never = TraitSet::named(&[]).filter(|(member, _)| !removed.contains(*member));
        let of_models = QUANTIZED
            | NARROW_RANGE
            | UNSIGNED
            | DYNAMIC_SCALE
            | GROUPED
            | LARGE_BIAS
            | EXPORTED
            | CONTROL_FLOW
            | METHODS
            | CONSTRAINED;
        let never: Vec<_> =
            never.filter(|(it, _)| !of_models.contains(*it)).map(|(_, name)| name).collect();
        assert_eq!(
            never,
            ["invalid call", "several operators", "rank 3 or more", "rank 5 or more"]
        );
    }
}
