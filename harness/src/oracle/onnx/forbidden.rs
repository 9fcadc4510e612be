//! The calls that ONNX's specification forbids, and PyTorch does not.

use std::collections::HashSet;

use crate::bound::{Accepted, Cell};
use crate::case::{Arg, Case, Node, TensorId};
use crate::ops::broadcast_shape;
use crate::oracle::{Forecast, forecast};
use crate::tensor::dtype::{DType, int_range, is_integral};
use crate::tensor::{Elements, Number, Shape, element_count, for_each_index};

/// Why a runtime may do anything with the case, even crash, if it may.
pub fn forbidden(case: &Case) -> Option<&'static str> {
    let is_doubtful = |node: &&Node| match node.operator.base_name() {
        "div" | "floor_divide" | "fmod" | "pow" => is_integral(case.tensors[node.results[0]].dtype),
        "index_put" => node.args[3] == Arg::Bool(false),
        name => name == "scatter",
    };
    let doubtful: Vec<_> = case.nodes.iter().filter(is_doubtful).collect();
    doubtful.first()?;
    let forecast =
        (case.nodes.len() > 1).then(|| Forecast::of(case).ok()).flatten().unwrap_or_default();
    (0..case.steps.len()).find_map(|step| {
        let mut values = forecast::leaves(case, step, None);
        let results = forecast.steps.get(step).into_iter().flatten();
        values
            .iter_mut()
            .zip(results)
            .filter(|it| it.1.is_some())
            .for_each(|(own, result)| own.clone_from(result));
        doubtful.iter().find_map(|node| forbidden_call(case, node, &values))
    })
}

fn forbidden_call(case: &Case, node: &Node, values: &[Option<Accepted>]) -> Option<&'static str> {
    let value = |id: TensorId| values[id].as_ref();
    let result = &case.tensors[node.results[0]];
    let may_have = |arg: usize, holds: &dyn Fn(i64) -> bool| {
        let test = |cell: Cell| cell.cast(result.dtype).int().is_none_or(holds);
        match node.args[arg] {
            Arg::Number(number) => test(number.into()),
            Arg::Tensor(id) => value(id).is_none_or(|it| it.data.iter().any(test)),
            _ => false,
        }
    };
    let (mut targets, mut repeats) = (HashSet::<Shape>::new(), false);
    let place = |cell: Cell, dim: usize| {
        cell.int().unwrap_or(0).rem_euclid(result.shape[dim].max(1) as i64) as usize
    };
    match (node.operator.base_name(), &node.args[..]) {
        ("scatter", &[_, Arg::Number(Number::Int(dim)), Arg::Tensor(id), _])
            if !result.shape.is_empty() =>
        {
            let (indices, dim) = (value(id)?, dim.rem_euclid(result.shape.len() as i64) as usize);
            for_each_index(&indices.shape, |index| {
                let mut target = Shape::from(index);
                target[dim] = place(indices.at(index), dim);
                repeats |= !targets.insert(target);
            });
        }
        ("index_put", [_, list, ..]) => {
            let lists: Vec<_> =
                list.tensors().filter_map(value).filter(|it| it.dtype != DType::Bool).collect();
            let shape = lists
                .iter()
                .try_fold(Shape::new(), |all, it| broadcast_shape(&all, &it.shape))
                .ok()?;
            for_each_index(&shape, |index| {
                targets.insert(
                    lists
                        .iter()
                        .enumerate()
                        .map(|(dim, it)| place(it.broadcast_at(index), dim))
                        .collect(),
                );
            });
            repeats = targets.len() < element_count(&shape);
        }
        ("scatter", _) => {}
        ("pow", _) => {
            return may_have(1, &|it| it < 0)
                .then_some("ONNX leaves open a negative power of an integer");
        }
        _ => {
            let overflows = may_have(0, &|it| it < 0 && it == int_range(result.dtype).0)
                && may_have(1, &|it| it == -1);
            return overflows.then_some("ONNX leaves open the least integer divided by -1");
        }
    }
    repeats.then_some("ONNX forbids two writes to one place")
}
