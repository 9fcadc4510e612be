//! Finds which traits a call has.

use super::*;
use crate::bound::Cell;
use crate::case::{Arg, Case, Memory, Node, Placement, Poison, Role, Source, Stage, TensorId};
use crate::ops::promote;
use crate::oracle::condition::Condition;
use crate::tensor::dtype::{DType, DTypes, int_range, is_integral};
use crate::tensor::{Elements, Few, Layout, Number, element_count};

/// The traits of one call, and the dtype that stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallTraits {
    pub set: TraitSet,
    pub dtype: DType,
}

impl CallTraits {
    pub fn of(case: &Case, node: usize) -> Self {
        let node = &case.nodes[node];
        let dtype = call_dtype(case, node);
        let mut set = tensor_traits(case, node) | operand_traits(case, node, dtype);
        set = set | memory_traits(case.memory_in_effect());
        set.add(INVALID, case.expects_error());
        if node.operator.stage.is_none() && case.is_quantized() {
            set = set | quantized_traits(case, node);
            set.add(GRAPH, case.float_calls().count() > 1);
        } else {
            set.add(GRAPH, case.nodes.len() > 1);
        }
        set.add(QUANTIZED, case.awaits_quantizer);
        if let Some(export) = case.export {
            set.add(EXPORTED, true);
            set.add(CONTROL_FLOW, export.control_flow);
            set.add(METHODS, export.methods);
            set.add(CONSTRAINED, export.multiple_of.is_some());
        }
        set.add(REPEATED, case.steps.len() > 1);
        for (position, (parameter, arg)) in
            node.operator.parameters.iter().zip(&node.args).enumerate()
        {
            if parameter.role == Role::Limit {
                set.add(NARROW_RANGE, node.is_narrow());
                continue;
            }
            set.add(
                TraitSet::given(position),
                parameter.usual_value(arg).is_some_and(|usual| usual != *arg),
            );
            let is_negative = match arg {
                Arg::Number(Number::Int(value)) => parameter.kind == Kind::Int && *value < 0,
                Arg::Ints(items) => items.iter().any(|&item| item < 0),
                _ => false,
            };
            set.add(
                TraitSet::negative(position),
                is_negative && parameter.default.as_ref() != Some(arg),
            );
            if parameter.kind == Kind::Scalar && parameter.default.as_ref() != Some(arg) {
                set = set | scalar_traits(arg, dtype);
            }
        }
        Self { set, dtype }
    }

    /// The condition that needs all of its triggers.
    pub fn condition(self) -> Condition {
        Condition::new(self.set.triggers(), DTypes::of(&[self.dtype]))
    }
}

/// The dtype that stands for a call.
pub fn call_dtype(case: &Case, node: &Node) -> DType {
    let dtype = node.subject().map_or(DType::F32, |id| case.tensors[id].dtype);
    if !node.operator.broadcasts {
        return dtype;
    }
    // An elementwise kernel is chosen by the dtype that its operands meet in.
    node.operands().map(|id| case.tensors[id].dtype).fold(dtype, promote)
}

/// Those of the stages in the graph of a float call.
fn quantized_traits(case: &Case, call: &Node) -> TraitSet {
    let mut set = QUANTIZED;
    for stage in case.nodes.iter().filter(|node| node.operator.stage.is_some()) {
        if case.is_of_weights(stage) {
            let scales = stage.scale().and_then(|scale| scale.tensors().next());
            set.add(GROUPED, scales.is_some_and(|id| case.tensors[id].shape.len() > 1));
        } else {
            let mut tensors = stage.operands().take(1).chain(stage.written());
            set.add(UNSIGNED, tensors.any(|id| case.tensors[id].dtype == DType::U8));
            set.add(NARROW_RANGE, stage.is_narrow());
            set.add(DYNAMIC_SCALE, stage.operator.stage == Some(Stage::Choose));
        }
    }
    if let Some((bias, units)) = case.bias_units(call) {
        let mut steps = case
            .contents(bias)
            .into_iter()
            .flat_map(|bias| bias.data.iter().zip(units.iter().cycle()));
        set.add(
            LARGE_BIAS,
            steps.any(|(value, unit)| value.to_f64().abs() / unit >= i32::MAX.into()),
        );
    }
    set
}

fn memory_traits(Memory { placement, poison, reloaded }: Memory) -> TraitSet {
    let mut set = match placement {
        Placement::Planned => TraitSet::NONE,
        Placement::Unaligned => UNALIGNED,
        Placement::GuardAfter => GUARD_AFTER | UNALIGNED,
        Placement::GuardBefore => GUARD_BEFORE,
        Placement::Strided => STRIDED,
        Placement::Sliced => SLICED,
        Placement::InPlace(_) => IN_PLACE,
    };
    set.add(NAN_POISON, poison == Poison::NaN);
    set.add(NEGATIVE_POISON, poison == Poison::Negative);
    set.add(RELOADED, reloaded);
    set
}

fn tensor_traits(case: &Case, node: &Node) -> TraitSet {
    let mut set = TraitSet::NONE;
    let operands = node.operands().map(|id| (id, true));
    for (id, is_operand) in operands.chain(node.results.iter().map(|&id| (id, false))) {
        let tensor = &case.tensors[id];
        let (rank, len, is_ordered) =
            (tensor.shape.len(), element_count(&tensor.shape), tensor.order.is_sorted());
        set.add(if is_operand { INPUT_ORDER } else { OUTPUT_ORDER }, !is_ordered);
        set.add(UNUSUAL_ORDER, Layout::of(&tensor.order) == Layout::Permuted);
        set.add(EMPTY, len == 0 && (is_operand || node.results[0] == id));
        set = set | TraitSet::of_extent(Extent::of(&tensor.shape));
        set.add(LONG, len >= 8);
        set.add(VERY_LONG, len >= 64);
        // What the first result looks like tells something only where there are no operands.
        if is_operand || node.operands().next().is_none() {
            set.add(DYNAMIC, tensor.dynamic);
            set.add(STATE, matches!(tensor.source, Source::State(_)));
            set.add(CONSTANT, matches!(tensor.source, Source::Constant(_)));
            set.add(RANK_ZERO, rank == 0);
            set.add(SIZE_ONE, tensor.shape.contains(&1));
            set.add(RANK_THREE, rank >= 3);
            set.add(RANK_FIVE, rank >= 5);
        }
    }
    set
}

fn operand_traits(case: &Case, node: &Node, dtype: DType) -> TraitSet {
    let mut set = TraitSet::NONE;
    set.add(SAME_TENSOR, node.repeated_operand().is_some());
    let shape = |id: TensorId| &case.tensors[id].shape;
    if let Some(first) = node.operands().next().filter(|_| node.operator.broadcasts) {
        let by_step = |id: TensorId| {
            let contents = case.contents(id);
            (0..case.steps.len())
                .map(move |step| contents.get(step).map_or(shape(id), |it| &it.shape))
        };
        set.add(BROADCAST, node.operands().any(|id| by_step(id).ne(by_step(first))));
        set.add(UNEQUAL_RANKS, node.operands().any(|id| shape(id).len() != shape(first).len()));
    }
    for (parameter, arg) in node.operator.parameters.iter().zip(&node.args) {
        for id in arg.tensors() {
            let own = case.tensors[id].dtype;
            set.add(
                MIXED_DTYPES,
                match parameter.dtype {
                    None if parameter.steers() => own == DType::I32,
                    usual => own != usual.unwrap_or(dtype),
                },
            );
            let contents = if own == DType::Bool { Few::new() } else { case.contents(id) };
            for contents in contents {
                contents.data.iter().for_each(|number| set.bits |= value_traits(number, own).bits);
            }
        }
    }
    set
}

#[inline(always)]
pub fn value_traits(number: Number, dtype: DType) -> TraitSet {
    let (mut set, value) = (TraitSet::NONE, number.to_f64());
    let huge = if is_integral(dtype) {
        (int_range(dtype).1 as f64 * 0.99).min(16_777_216.0)
    } else {
        30_000.0
    };
    set.add(NAN, value.is_nan());
    set.add(INFINITY, value.is_infinite());
    set.add(HUGE, value.is_finite() && value.abs() > huge && dtype != DType::Bool);
    set.add(TINY, value != 0.0 && value.abs() < 1e-7);
    set.add(NEGATIVE, value < 0.0);
    set.add(ZERO, value == 0.0);
    set.add(FRACTION, value.abs() < 1e15 && value != (value as i64) as f64);
    set
}

fn scalar_traits(arg: &Arg, dtype: DType) -> TraitSet {
    let mut set = TraitSet::NONE;
    match *arg {
        Arg::Bool(_) => set.add(FOREIGN_SCALAR, dtype != DType::Bool),
        Arg::Number(number) => {
            set = value_traits(number, dtype);
            let is_real = matches!(number, Number::Real(_));
            let wraps =
                !is_real && is_integral(dtype) && Cell::from(number).cast(dtype) != number.into();
            set.add(
                FOREIGN_SCALAR,
                dtype == DType::Bool || (is_real && is_integral(dtype)) || wraps,
            );
        }
        _ => {}
    }
    set
}
