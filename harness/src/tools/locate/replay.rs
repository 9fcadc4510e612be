//! Steps through a method, and makes a case of each kernel call from the values that reach it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use opgauge_runtime::internal::plan::{Instruction, Plan, Value};
use opgauge_runtime::{Tensor, TensorMeta};

use crate::case::{Case, Declared, Kind, Node, Results, Signature, Source, Step, TensorId};
use crate::format::pte::Model;
use crate::format::pte::calls::{arguments, spread, tensor_index, written};
use crate::ops::Operators;
use crate::oracle::Forecast;
use crate::tensor::Elements;
use crate::tensor::dtype::DType;
use crate::tensor::{Array, Number, row_major};

/// A method that loops is followed this far.
const MOST_INSTRUCTIONS: usize = 1_000_000;

/// The oracle knows only the call that fills the last row.
const COPY_ROW: &str = "executorch_prim::et_copy_index.tensor";

/// One execution of a kernel instruction.
pub struct Call<'a> {
    /// From 1, among the calls of tensor operators.
    pub number: usize,
    pub name: &'a str,
    args: &'a [usize],
    /// The values that it writes, in the order of its case's outputs.
    pub written: Vec<usize>,
}

/// A case that is being put together from calls.
#[derive(Clone)]
pub struct Draft {
    pub case: Case,
    /// By the index of the method's tensor.
    ids: HashMap<usize, TensorId>,
}

impl Default for Draft {
    fn default() -> Self {
        let case = Case { steps: vec![Step::default()], ..Case::default() };
        Self { case, ids: HashMap::new() }
    }
}

/// The values and the memory of a method, laid out as it plans them, so that its views need no care.
pub struct State<'a> {
    model: &'a Model,
    values: Vec<Value>,
    /// Each tensor's present sizes.
    metas: Vec<TensorMeta>,
    arenas: Vec<Vec<u8>>,
    unplanned: HashMap<usize, Vec<u8>>,
    /// The places of results that follow from constants alone, which a delegate takes for weights.
    folded: HashSet<(usize, u64)>,
}

/// `answer` gives a call's results. Where it gives none that fit, the oracle's carry the method on.
///
/// The result is the method's outputs, or why it could not be followed to its end.
pub fn replay(
    model: &Model,
    mut answer: impl FnMut(&State, &Call) -> Result<Option<Vec<Tensor>>>,
) -> Result<Result<Vec<Tensor>, String>> {
    let (plan, mut state) = (&*model.plan, State::new(model));
    let (mut position, mut number) = (0, 0);
    for _ in 0..MOST_INSTRUCTIONS {
        let Some(instruction) = plan.instructions.get(position) else {
            let outputs = plan.outputs.iter().filter_map(|&value| state.output(value));
            return Ok(Ok(outputs.collect()));
        };
        position += 1;
        match *instruction {
            Instruction::Kernel { operator, ref args } => {
                let name = &plan.operators[operator];
                let is_primitive =
                    Operators::table().named(name).is_some_and(Signature::is_primitive);
                number += usize::from(!is_primitive);
                let call = Call { number, name, args, written: written(&state.values, name, args) };
                let given = if is_primitive { None } else { answer(&state, &call)? };
                let is_stored = (name == COPY_ROW && state.copy_row(args).is_some())
                    || given.is_some_and(|results| state.store(&call, results))
                    || state.ask_oracle(&call).is_some_and(|results| state.store(&call, results));
                if !is_stored {
                    let why = "neither the backend nor the oracle gave its results";
                    return Ok(Err(format!("call {number}, {name}: {why}")));
                }
            }
            Instruction::Move { from, to } => state.values[to] = state.values[from].clone(),
            Instruction::JumpFalse { condition, target } => {
                let flags = state.output(condition);
                if flags.is_some_and(|flags| flags.bytes().contains(&0)) {
                    position = target;
                }
            }
            Instruction::Free { .. } => {}
            Instruction::Delegate { .. } => return Ok(Err("a call of a delegate".into())),
        }
    }
    Ok(Err(format!("{MOST_INSTRUCTIONS} instructions")))
}

impl<'a> State<'a> {
    fn new(model: &'a Model) -> Self {
        let plan = &*model.plan;
        let mut state = Self {
            model,
            values: plan.values.clone(),
            metas: plan.tensors.iter().map(|spec| spec.meta.clone()).collect(),
            arenas: plan.arena_sizes.iter().map(|&size| vec![0; size as usize]).collect(),
            unplanned: HashMap::new(),
            folded: HashSet::new(),
        };
        for (index, spec) in plan.tensors.iter().enumerate().filter(|(_, it)| it.place.is_some()) {
            model.contents(spec).into_iter().for_each(|bytes| state.write(index, bytes));
        }
        for ((position, _), input) in plan.passed(&plan.inputs).zip(&model.inputs) {
            state.set(plan.inputs[position], input.clone());
        }
        state
    }

    fn plan(&self) -> &'a Plan {
        &self.model.plan
    }

    fn key(&self, index: usize) -> (usize, u64) {
        let place = self.plan().tensors[index].place;
        place.map_or((usize::MAX, index as u64), |place| (place.arena, place.offset))
    }

    fn is_constant(&self, index: usize) -> bool {
        let spec = &self.plan().tensors[index];
        (spec.place.is_none() && spec.data.is_some()) || self.folded.contains(&self.key(index))
    }

    fn bytes(&self, index: usize) -> Option<&[u8]> {
        let (spec, len) = (&self.plan().tensors[index], self.metas[index].byte_len());
        match (spec.place, self.unplanned.get(&index)) {
            _ if len == 0 => Some(&[]),
            (Some(place), _) => self.arenas[place.arena][place.offset as usize..].get(..len),
            (None, Some(own)) => own.get(..len),
            (None, None) => self.model.contents(spec)?.get(..len),
        }
    }

    fn write(&mut self, index: usize, bytes: &[u8]) {
        match self.plan().tensors[index].place {
            Some(place) => self.arenas[place.arena][place.offset as usize..][..bytes.len()]
                .copy_from_slice(bytes),
            None => drop(self.unplanned.insert(index, bytes.into())),
        }
    }

    fn output(&self, value: usize) -> Option<Tensor> {
        use opgauge_runtime::Scalar;
        Some(match self.values[value] {
            Value::Tensor(index) => {
                Tensor::from_bytes(self.metas[index].clone(), self.bytes(index)?.into()).ok()?
            }
            Value::Int(number) => Scalar::Int(number).into(),
            Value::Double(number) => Scalar::Double(number).into(),
            Value::Bool(flag) => Scalar::Bool(flag).into(),
            _ => return None,
        })
    }

    /// Gives `None` if the tensor does not fit the value.
    fn set(&mut self, value: usize, tensor: Tensor) -> Option<()> {
        let Value::Tensor(index) = self.values[value] else {
            let array = Array::from_tensor(&tensor);
            self.values[value] = match (array.dtype, array.data.iter().next()?) {
                (DType::Bool, flag) => Value::Bool(flag.to_f64() != 0.0),
                (_, Number::Int(number)) => Value::Int(number),
                (_, Number::Real(number)) => Value::Double(number),
            };
            return Some(());
        };
        let (spec, given) = (&self.plan().tensors[index], tensor.meta());
        let is_within = spec.dynamic && given.byte_len() <= spec.meta.byte_len();
        if given.dtype() != spec.meta.dtype() || !(is_within || given.sizes() == spec.meta.sizes())
        {
            return None;
        }
        let tensor = tensor.into_dim_order(spec.meta.dim_order()).ok()?;
        self.metas[index] = tensor.meta().clone();
        self.write(index, tensor.bytes());
        Some(())
    }

    /// The indices of a call's operands and results.
    pub fn tensors_of(&self, call: &Call) -> Vec<usize> {
        self.tensors_in(call.args)
    }

    pub fn tensors_in(&self, values: &[usize]) -> Vec<usize> {
        let items = values.iter().flat_map(|&value| spread(&self.values, value));
        items.filter_map(|value| tensor_index(&self.values, value)).collect()
    }

    fn store(&mut self, call: &Call, results: Vec<Tensor>) -> bool {
        let (written, mut read) = (self.tensors_in(&call.written), self.tensors_in(call.args));
        read.retain(|index| !written.contains(index));
        let is_folded = !read.is_empty() && read.iter().all(|&index| self.is_constant(index));
        let changes_buffer = Operators::table()
            .named(call.name)
            .is_none_or(|it| it.parameters.iter().any(|one| one.kind == Kind::Buffer));
        for key in written.into_iter().map(|index| self.key(index)).collect::<Vec<_>>() {
            match is_folded && !changes_buffer {
                true => self.folded.insert(key),
                false => self.folded.remove(&key),
            };
        }
        results.len() == call.written.len()
            && (call.written.iter().zip(results))
                .all(|(&value, result)| self.set(value, result).is_some())
    }

    /// Puts one turn's result of a loop in its row. A dynamic tensor then ends with that row.
    fn copy_row(&mut self, args: &[usize]) -> Option<()> {
        let [whole, row, position] = args.first_chunk()?.map(|value| self.values[value].clone());
        let (Value::Tensor(whole), Value::Tensor(row), Value::Int(position)) =
            (whole, row, position)
        else {
            return None;
        };
        let (spec, position) = (&self.plan().tensors[whole], usize::try_from(position).ok()?);
        let rows = *spec.meta.sizes().first().filter(|&&rows| position < rows)?;
        let sizes =
            [&[if spec.dynamic { position + 1 } else { rows }], self.metas[row].sizes()].concat();
        let meta = TensorMeta::new(spec.meta.dtype(), &sizes).ok()?;
        let (mut bytes, row) = (self.bytes(whole).unwrap_or_default().to_vec(), self.bytes(row)?);
        bytes.resize(meta.byte_len(), 0);
        bytes.get_mut(position * row.len()..)?.get_mut(..row.len())?.copy_from_slice(row);
        self.set(args[0], Tensor::from_bytes(meta, bytes).ok()?)
    }

    fn ask_oracle(&self, call: &Call) -> Option<Vec<Tensor>> {
        let mut case = self.case(call)?;
        // A call on numbers goes by its result's dtype, which the oracle then corrects.
        if case.nodes[0].operator.results == Results::Number {
            case.nodes[0].results.push(case.tensors.len());
            case.tensors.push(Declared::new(DType::I64, &[], Source::Result));
        }
        let forecast = Forecast::fit(&mut case).ok()?;
        let results = case.nodes[0].written().map(|id| forecast.typical(0, id));
        results.map(|array| array.map(|it| it.to_tensor(&row_major(it.rank())))).collect()
    }

    /// `None` for an operator, or a form of its call, that the harness does not know.
    pub fn case(&self, call: &Call) -> Option<Case> {
        Some(self.extended(Draft::default(), call)?.case)
    }

    /// The draft with one more call, whose results become the only outputs.
    pub fn extended(&self, mut draft: Draft, call: &Call) -> Option<Draft> {
        let operator = Operators::table().named(call.name)?;
        let args = arguments(&self.values, operator, call.args, |value, is_read_only| {
            self.operand(&mut draft, value, is_read_only)
        })?;
        let mut node = Node { operator, args, results: Vec::new() };
        let count = call.written.len().checked_sub(node.written().count())?;
        // The oracle declares a primitive's result.
        for &value in call.written[..count].iter().filter(|_| !operator.is_primitive()) {
            let Value::Tensor(index) = self.values[value] else { return None };
            let spec = &self.plan().tensors[index];
            node.results.push(draft.declare(index, &spec.meta, spec.dynamic, Source::Result));
        }
        draft.case.outputs = node.written().collect();
        draft.case.nodes.push(node);
        Some(draft)
    }

    fn operand(&self, draft: &mut Draft, value: usize, is_read_only: bool) -> Option<TensorId> {
        let Value::Tensor(index) = self.values[value] else { return None };
        if let Some(&id) = draft.ids.get(&index) {
            return Some(id);
        }
        let meta = &self.metas[index];
        let contents = Array::from_bytes(meta, self.bytes(index)?);
        let source = if is_read_only && self.is_constant(index) {
            Source::Constant(contents)
        } else {
            draft.case.steps[0].inputs.push(contents);
            Source::Input
        };
        Some(draft.declare(index, meta, false, source))
    }
}

impl Draft {
    pub fn has(&self, index: usize) -> bool {
        self.ids.contains_key(&index)
    }

    /// Takes on another's calls, so that a further call can read the results of both.
    pub fn append(&mut self, other: &Self) {
        let (offset, mut nodes) = (self.case.tensors.len(), other.case.nodes.clone());
        for node in &mut nodes {
            node.args.iter_mut().for_each(|arg| arg.rename(|id| id + offset));
            node.results.iter_mut().for_each(|id| *id += offset);
        }
        self.case.nodes.extend(nodes);
        self.case.tensors.extend_from_slice(&other.case.tensors);
        self.case.steps[0].inputs.extend_from_slice(&other.case.steps[0].inputs);
        self.ids.extend(other.ids.iter().map(|(&index, id)| (index, id + offset)));
    }

    fn declare(&mut self, index: usize, meta: &TensorMeta, dynamic: bool, source: Source) -> usize {
        let declared = Declared::new(meta.dtype(), meta.sizes(), source);
        self.ids.insert(index, self.case.tensors.len());
        self.case.tensors.push(Declared { order: meta.dim_order().into(), dynamic, ..declared });
        self.case.tensors.len() - 1
    }
}
