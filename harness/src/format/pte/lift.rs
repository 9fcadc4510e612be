//! Reads a straight line of kernel calls back into a case.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use opgauge_runtime::internal::plan::Instruction;

use super::Model;
use super::bundle::Execution;
use super::calls::{arguments, written};
use crate::case::{Arg, Case, Declared, Node, Source, Step, TensorId};
use crate::ops::Operators;
use crate::oracle::Forecast;
use crate::tensor::Array;

/// In a case each tensor has memory of its own, so a view becomes a copy.
const VIEW: &str = "aten::view_copy.out";

struct Lifter<'a> {
    model: &'a Model,
    case: Case,
    /// By the index of the method's value.
    ids: HashMap<usize, TensorId>,
    /// The tensor that was last put at each arena and offset.
    holders: HashMap<(usize, u64), TensorId>,
}

pub fn lift(model: &Model, executions: &[Execution]) -> Result<Case> {
    let plan = &*model.plan;
    let mut lifter =
        Lifter { model, case: Case::default(), ids: HashMap::new(), holders: HashMap::new() };
    for (position, _) in plan.passed(&plan.inputs) {
        let declared = lifter.declare(plan.inputs[position], Source::Input);
        declared.with_context(|| format!("input {position} is not a tensor"))?;
    }
    for instruction in &plan.instructions {
        match instruction {
            Instruction::Kernel { operator, args } => {
                let name = &plan.operators[*operator];
                lifter
                    .call(name, args)
                    .with_context(|| format!("a fixture cannot hold its call of {name}"))?;
            }
            Instruction::Free { .. } => {}
            Instruction::Delegate { .. } => bail!("a fixture cannot hold a delegate's call"),
            _ => bail!("a fixture cannot hold control flow"),
        }
    }
    let outputs = plan.passed(&plan.outputs).map(|(at, _)| lifter.operand(plan.outputs[at]));
    let outputs: Vec<_> = outputs.collect::<Option<_>>().context("an output is not a tensor")?;
    let steps = executions.iter().map(|Execution { inputs, expected }| Step {
        inputs: inputs.iter().map(Array::from_tensor).collect(),
        expected: outputs.iter().copied().zip(expected.iter().map(Array::from_tensor)).collect(),
        expects_error: false,
    });
    let mut case = Case { steps: steps.collect(), outputs: outputs.clone(), ..lifter.case };
    ensure!(!case.nodes.is_empty(), "it calls no operator");
    Forecast::fit(&mut case).map_err(|why| anyhow::anyhow!("the oracle has no answer: {why}"))?;
    Ok(case)
}

impl Lifter<'_> {
    fn declare(&mut self, value: usize, source: Source) -> Option<TensorId> {
        let (spec, id) = (self.model.plan.tensor(value)?, self.case.tensors.len());
        let meta = &spec.meta;
        // An empty tensor shares its place with the next one.
        let place = spec.place.filter(|_| meta.byte_len() > 0);
        self.holders.extend(place.map(|place| ((place.arena, place.offset), id)));
        let declared = Declared::new(meta.dtype(), meta.sizes(), source);
        self.case.tensors.push(Declared { order: meta.dim_order().into(), ..declared });
        self.ids.insert(value, id);
        Some(id)
    }

    /// What is read before anything has written it is a view, a weight, or state.
    fn operand(&mut self, value: usize) -> Option<TensorId> {
        if let Some(&id) = self.ids.get(&value) {
            return Some(id);
        }
        let spec = self.model.plan.tensor(value)?;
        // A view of fixed shape has no call, and lies where its base does.
        let place = spec.place.filter(|_| spec.data.is_none());
        if let Some(&base) = place.and_then(|place| self.holders.get(&(place.arena, place.offset)))
        {
            let sizes = spec.meta.sizes().iter().map(|&size| size as i64).collect();
            let (operator, id) =
                (Operators::table().named(VIEW)?, self.declare(value, Source::Result)?);
            let args = vec![Arg::Tensor(base), Arg::Ints(sizes)];
            self.case.nodes.push(Node { operator, args, results: vec![id] });
            return Some(id);
        }
        let contents = match self.model.contents(spec) {
            Some(bytes) => Array::from_bytes(&spec.meta, bytes.get(..spec.meta.byte_len())?),
            None => Array::from_bytes(&spec.meta, &vec![0; spec.meta.byte_len()]),
        };
        let source = if spec.place.is_some() { Source::State } else { Source::Constant };
        self.declare(value, source(contents))
    }

    fn call(&mut self, name: &str, args: &[usize]) -> Option<()> {
        let values = &self.model.plan.values;
        let results = written(values, name, args);
        let name = if name == "executorch_prim::et_view.default" { VIEW } else { name };
        let operator =
            Operators::table().named(name).filter(|operator| !operator.is_primitive())?;
        let args = arguments(values, operator, args, |value, _| self.operand(value))?;
        let mut node = Node { operator, args, results: Vec::new() };
        for &value in &results[..results.len().checked_sub(node.written().count())?] {
            node.results.push(self.declare(value, Source::Result)?);
        }
        self.case.nodes.push(node);
        Some(())
    }
}
