//! Edits that remove steps, nodes and triggers.

use anyhow::Result;

use super::Shrinker;
use crate::case::{Arg, Case, Export, Keep, Kind, Knob, Memory, Placement, Poison, Role, Source};
use crate::tensor::dtype::DType;
use crate::tensor::{Number, Shape, channels_last, row_major};

pub fn drop_parts(s: &mut Shrinker) -> Result<()> {
    for step in (0..s.case().steps.len()).rev() {
        s.attempt(|case| (case.steps.len() > 1).then(|| drop(case.steps.remove(step))))?;
    }
    for smaller in s.case().smaller_graphs(|id| s.best.forecast.typical(0, id)) {
        if s.change(|case| *case = smaller)? {
            return drop_parts(s);
        }
    }
    Ok(())
}

pub fn plain_memory(s: &mut Shrinker) -> Result<()> {
    if s.change(|case| case.memory = Memory::default())? {
        return Ok(());
    }
    s.change(|case| case.memory.poison = Poison::default())?;
    s.change(|case| case.memory.reloaded = false)?;
    for placement in [Placement::Planned, Placement::Unaligned] {
        s.change(|case| case.memory.placement = placement)?;
    }
    Ok(())
}

pub fn make_ordinary(s: &mut Shrinker) -> Result<()> {
    plain_memory(s)?;
    plain_export(s)?;
    s.change(Case::widen_limits)?;
    layouts(s)?;
    let mut calls: Vec<_> = (0..s.case().nodes.len()).collect();
    // Other stages would make a graph that no quantizer gives.
    if s.case().is_quantized() {
        calls = s.case().float_calls().collect();
    } else {
        let node = s.best.failure.node;
        s.attempt(|case| case.separate_operands(node))?;
        sources_and_dtypes(s)?;
        shapes(s)?;
    }
    for node in calls {
        for arg in 0..s.case().nodes[node].args.len() {
            argument(s, node, arg)?;
        }
    }
    Ok(())
}

fn plain_export(s: &mut Shrinker) -> Result<()> {
    let edits: [fn(&mut Export); 3] =
        [|it| it.methods = false, |it| it.control_flow = false, |it| it.multiple_of = None];
    for edit in edits {
        s.attempt(|case| case.export.as_mut().map(edit))?;
    }
    Ok(())
}

fn layouts(s: &mut Shrinker) -> Result<()> {
    let reorder = |case: &mut Case, chosen: &dyn Fn(usize) -> bool, keeps_channels_last: bool| {
        for (_, tensor) in case
            .tensors
            .iter_mut()
            .enumerate()
            .filter(|(id, tensor)| chosen(*id) && !tensor.order.is_sorted())
        {
            let rank = tensor.shape.len();
            tensor.order = channels_last(rank)
                .filter(|_| keeps_channels_last)
                .unwrap_or_else(|| row_major(rank));
        }
        Some(())
    };
    let _ = s.attempt(|case| reorder(case, &|_| true, false))?
        || s.attempt(|case| reorder(case, &|_| true, true))?;
    let leaves = s.case().leaves();
    s.attempt(|case| reorder(case, &|id| leaves.contains(&id), false))?;
    s.attempt(|case| reorder(case, &|id| !leaves.contains(&id), false))?;
    for id in 0..s.case().tensors.len() {
        s.attempt(|case| reorder(case, &|other| other == id, false))?;
    }
    Ok(())
}

fn sources_and_dtypes(s: &mut Shrinker) -> Result<()> {
    s.attempt(|case| {
        for id in case.leaves() {
            if let Source::Constant(contents) | Source::State(contents) =
                case.tensors[id].source.clone()
                && contents.dtype != DType::C128
            {
                case.make_input(id, &contents);
            }
        }
        Some(())
    })?;
    let node = s.case().nodes[s.best.failure.node].clone();
    let data = node
        .operator
        .parameters
        .iter()
        .zip(&node.args)
        .filter(|(parameter, _)| !parameter.steers() && parameter.dtype.is_none());
    let data: Vec<_> = data.flat_map(|(_, arg)| arg.tensors()).collect();
    let dtypes: Vec<_> =
        data.iter().map(|&id| s.case().tensors[id].dtype).chain([DType::F32]).collect();
    for dtype in dtypes {
        s.change(|case| data.iter().for_each(|&id| case.retype(id, dtype)))?;
    }
    s.change(|case| case.index_tensors().into_iter().for_each(|id| case.retype(id, DType::I64)))?;
    s.change(|case| case.retype_as_usual(&node))?;
    let own = s.traits.dtype;
    s.change(|case| case.retype_all(own, DType::F32))?;
    Ok(())
}

/// Empty tensors, rank 0 and broadcasting are triggers, so it is worth growing to be rid of them.
fn shapes(s: &mut Shrinker) -> Result<()> {
    for wanted in [1, 2] {
        for with_arguments in [false, true] {
            s.change(|case| {
                let zeros = case.knobs().into_iter().filter(|&(knob, value)| {
                    value == 0 && (with_arguments || matches!(knob, Knob::Size { .. }))
                });
                zeros.for_each(|(knob, _)| case.turn(knob, wanted, Keep::Start));
            })?;
        }
    }
    s.change(|case| {
        let scalars = case
            .leaves()
            .into_iter()
            .filter(|&id| case.tensors[id].shape.is_empty())
            .collect::<Vec<_>>();
        scalars.into_iter().for_each(|id| case.broadcast(id, &[1]));
    })?;
    let node = s.case().nodes[s.best.failure.node].clone();
    let Some(shape): Option<Shape> =
        node.written().next().map(|id| s.case().tensors[id].shape.clone())
    else {
        return Ok(());
    };
    for keeps_ones in [false, true] {
        s.attempt(|case| {
            for id in node.operands() {
                let own = case.tensors[id].shape.clone();
                let padded: Shape = std::iter::repeat_n(1, shape.len().checked_sub(own.len())?)
                    .chain(own)
                    .collect();
                case.broadcast(id, if keeps_ones { &padded } else { &shape });
            }
            Some(())
        })?;
    }
    Ok(())
}

fn argument(s: &mut Shrinker, node: usize, arg: usize) -> Result<()> {
    let call = s.case().nodes[node].clone();
    let (parameter, current) = (&call.operator.parameters[arg], &call.args[arg]);
    let rank = call.subject().map_or(1, |id| s.case().tensors[id].shape.len() as i64).max(1);
    if parameter.role == Role::Limit {
        return Ok(());
    }
    let mut candidates: Vec<Arg> = parameter.usual_value(current).into_iter().collect();
    if parameter.role == Role::Dim {
        // Operators that add a dimension count from one further.
        for rank in [rank, rank + 1] {
            let mut positive = current.clone();
            positive.ints_mut().iter_mut().for_each(|dim| *dim = dim.rem_euclid(rank));
            candidates.push(positive);
        }
    }
    match current {
        Arg::Number(Number::Int(_)) if parameter.kind == Kind::Int => {
            candidates.extend([0, 1].map(|value| Arg::Number(Number::Int(value))))
        }
        Arg::Number(_) if parameter.name.ends_with("scale") && parameter.kind == Kind::Float => {
            candidates.extend([1.0, 0.5].map(|value| Arg::Number(Number::Real(value))))
        }
        Arg::Number(_) | Arg::Bool(_) if parameter.kind == Kind::Scalar => {
            let near = if let Arg::Number(number) = current {
                super::values::simpler(*number)
            } else {
                Vec::new()
            };
            candidates.extend([1, 2].map(Number::Int).into_iter().chain(near).map(Arg::Number));
        }
        Arg::Ints(items) => {
            candidates.push(Arg::Ints(items.iter().map(|&item| item.max(0)).collect()));
            candidates.push(Arg::Ints(
                items.iter().map(|&item| if item < 0 { 1 } else { item }).collect(),
            ));
            candidates.extend(
                (0..items.len())
                    .map(|item| Arg::Ints([&items[..item], &items[item + 1..]].concat())),
            );
        }
        Arg::Tensors(ids) => candidates.extend(
            (0..ids.len()).map(|item| Arg::Tensors([&ids[..item], &ids[item + 1..]].concat())),
        ),
        _ => {}
    }
    for candidate in candidates {
        if s.change(|case| case.nodes[node].args[arg] = candidate)? {
            break;
        }
    }
    Ok(())
}
