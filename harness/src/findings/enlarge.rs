//! Larger cases like a shrunk one, for the exporter. It takes a tensor's layout from its strides, which dimensions of size 1 blur.

use crate::case::{Case, Keep, Knob, Source};
use crate::oracle::Failing;
use crate::oracle::traits::{BROADCAST, INPUT_ORDER, OUTPUT_ORDER, ZERO};
use crate::tensor::dtype::DType;
use crate::tensor::{Number, Shape, channels_last};

/// A larger case has lost nothing by shrinking.
const MOST_ELEMENTS: usize = 64;

/// They may be invalid, or pass.
pub fn enlarged(failing: &Failing) -> Vec<Case> {
    let (mut case, set) = (failing.case.clone(), failing.traits().set);
    if case.largest() > MOST_ELEMENTS {
        return Vec::new();
    }
    case.steps.iter_mut().for_each(|step| step.expected.clear());
    let mut cases = vec![grown(&case, 1), grown(&case, 2)];
    if set.meets(INPUT_ORDER | OUTPUT_ORDER) {
        let mut others = vec![cases[0].clone()];
        if set.contains(BROADCAST) {
            others.extend([0, 2].into_iter().filter_map(|dim| broadcast_along(&case, dim)));
        }
        cases.extend(others.into_iter().map(|case| as_in_a_model(case, set.contains(ZERO))));
    }
    cases
}

fn grown(case: &Case, step: i64) -> Case {
    let from_end = |knob| match knob {
        Knob::Size { tensor, dim } => Some(case.tensors[tensor].shape.len() - dim),
        Knob::Int { .. } => None,
    };
    let (mut grown, knobs) = (case.clone(), case.knobs());
    for &(knob, size) in &knobs {
        let Some(place) = from_end(knob) else { continue };
        // A shorter one is broadcast, and stays so.
        let is_longest =
            knobs.iter().all(|&(other, own)| from_end(other) != Some(place) || own <= size);
        if is_longest && size > 0 {
            grown.turn(knob, size + step, Keep::Start);
        }
    }
    grown
}

/// Its last operand is broadcast along this dimension, and no other has size 1.
fn broadcast_along(case: &Case, dim: usize) -> Option<Case> {
    let ([node], [_]) = (&case.nodes[..], &case.steps[..]) else { return None };
    let shape: Shape =
        case.tensors[node.written().next()?].shape.iter().map(|&size| size.max(2)).collect();
    let (mut wider, tensor) = (case.clone(), node.operands().last().filter(|_| dim < shape.len())?);
    for id in node.operands() {
        (case.tensors[id].shape.len() <= shape.len()).then(|| wider.broadcast(id, &shape))?;
    }
    wider.turn(Knob::Size { tensor, dim }, 1, Keep::Start);
    Some(wider)
}

/// With every tensor channels-last, and values that show where each went.
fn as_in_a_model(mut case: Case, needs_zero: bool) -> Case {
    let indices = case.index_tensors();
    for id in 0..case.tensors.len() {
        let tensor = &mut case.tensors[id];
        tensor.order = channels_last(tensor.order.len()).unwrap_or(tensor.order.clone());
        let least = i64::from(!needs_zero && tensor.dtype != DType::Bool);
        if tensor.source != Source::Result && !indices.contains(&id) {
            let number = |position: usize, _| Number::Int(((position + id) % 3) as i64 + least);
            case.contents_mut(id).into_iter().for_each(|contents| contents.rewrite(number));
        }
    }
    case
}
