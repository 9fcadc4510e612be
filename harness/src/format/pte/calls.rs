//! A program's kernel calls, in the terms of a case.

use opgauge_runtime::internal::plan::Value;

use crate::case::{Arg, Kind, Results, Signature, TensorId};
use crate::ops::Operators;
use crate::tensor::Number;

/// The members of a list of tensors, or else the value itself.
pub fn spread(values: &[Value], value: usize) -> Vec<usize> {
    match &values[value] {
        Value::Tensors(items) => items.iter().flatten().copied().collect(),
        _ => vec![value],
    }
}

/// A value's position among the plan's tensors.
pub fn tensor_index(values: &[Value], value: usize) -> Option<usize> {
    if let Value::Tensor(index) = values[value] { Some(index) } else { None }
}

/// The values that a call writes: its results, then the buffers that it changes.
pub fn written(values: &[Value], name: &str, args: &[usize]) -> Vec<usize> {
    let spread = |&value: &usize| spread(values, value);
    let Some(operator) =
        Operators::table().named(name).filter(|it| it.parameters.len() <= args.len())
    else {
        return args.last().map(spread).unwrap_or_default();
    };
    let (given, rest) = args.split_at(operator.parameters.len());
    let count = match operator.results {
        Results::Fixed(count) => count,
        Results::List | Results::Number | Results::View => 1,
        Results::InPlace | Results::Nothing => 0,
    };
    let buffers = given.iter().zip(&operator.parameters).filter(|(_, it)| it.kind == Kind::Buffer);
    rest.iter().take(count).flat_map(spread).chain(buffers.map(|(&value, _)| value)).collect()
}

/// `None` for a form of the call that the harness does not know. `operand` gives the tensor for a
/// value, and is told whether the call only reads it.
pub fn arguments(
    values: &[Value],
    operator: &Signature,
    args: &[usize],
    mut operand: impl FnMut(usize, bool) -> Option<TensorId>,
) -> Option<Vec<Arg>> {
    let given = operator.parameters.iter().zip(args.get(..operator.parameters.len())?);
    let args = given.map(|(parameter, &value)| match values[value] {
        Value::None => parameter.optional.then_some(Arg::None),
        _ => argument(values, parameter.kind, value, &mut operand),
    });
    args.collect()
}

fn argument(
    values: &[Value],
    kind: Kind,
    value: usize,
    operand: &mut impl FnMut(usize, bool) -> Option<TensorId>,
) -> Option<Arg> {
    Some(match (kind, &values[value]) {
        (Kind::Tensor, _) => Arg::Tensor(operand(value, true)?),
        (Kind::Buffer, _) => Arg::Tensor(operand(value, false)?),
        (Kind::Tensors | Kind::Indices, Value::Tensors(items)) => {
            let ids = items.iter().map(|item| match item.map(|it| (it, &values[it])) {
                None | Some((_, Value::None)) => (kind == Kind::Indices).then_some(None),
                Some((item, _)) => operand(item, true).map(Some),
            });
            Arg::Tensors(ids.collect::<Option<_>>()?)
        }
        (Kind::Scalar | Kind::Int | Kind::DType, &Value::Int(number)) => {
            Arg::Number(Number::Int(number))
        }
        (Kind::Float, &Value::Int(number)) => Arg::Number(Number::Real(number as f64)),
        (Kind::Scalar | Kind::Float, &Value::Double(number)) => Arg::Number(Number::Real(number)),
        (Kind::Scalar | Kind::Bool, &Value::Bool(flag)) => Arg::Bool(flag),
        (Kind::Text, Value::String(text)) => Arg::Text(text.clone()),
        (Kind::Ints, Value::Ints(items)) => {
            let number = |&item: &usize| match values[item] {
                Value::Int(number) => Some(number),
                _ => None,
            };
            Arg::Ints(items.iter().map(number).collect::<Option<_>>()?)
        }
        (Kind::Floats, Value::Doubles(items)) => Arg::Floats(items.clone()),
        (Kind::Bools, Value::Bools(items)) => Arg::Bools(items.clone()),
        _ => return None,
    })
}
