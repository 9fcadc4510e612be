//! What a trace or a rewrite must know of a plan: the operands and results of each call, and where
//! each value's life ends.

use crate::program::analysis::is_in_place;
use crate::program::plan::{Instruction, Plan, TensorSpec, Value};

/// Indices of values, with lists taken apart.
#[derive(Clone)]
pub(crate) struct Call {
    pub operands: Vec<usize>,
    pub results: Vec<usize>,
}

pub(crate) struct Outline {
    /// The value that declares each tensor. It gives the tensor its name, wherever it is moved.
    pub owners: Vec<usize>,
    /// For each value, whether the method's caller or some call sets it.
    pub varies: Vec<bool>,
    /// For each value, the instruction after which nothing can use it, if that is known.
    pub last_use: Vec<Option<usize>>,
    /// For each delegate call, how many of its last arguments are results.
    delegate_results: Vec<usize>,
}

/// The values that arguments stand for.
fn members<'a>(plan: &'a Plan, args: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    args.iter().flat_map(|arg| {
        let (plain, optional) = match &plan.values[*arg] {
            Value::Ints(items) => (&items[..], &[][..]),
            Value::Tensors(items) => (&[][..], &items[..]),
            _ => (std::slice::from_ref(arg), &[][..]),
        };
        plain.iter().chain(optional.iter().flatten()).copied()
    })
}

/// The name of the operator or delegate that an instruction calls, and its arguments.
pub(crate) fn callee(plan: &Plan, position: usize) -> Option<(&str, &[usize])> {
    match &plan.instructions[position] {
        Instruction::Kernel { operator, args } => Some((&plan.operators[*operator], args)),
        Instruction::Delegate { delegate, args } => Some((&plan.delegates[*delegate].id, args)),
        _ => None,
    }
}

/// For each instruction, whether a jump backwards can repeat it.
fn in_loops(plan: &Plan) -> Vec<bool> {
    let (mut repeats, mut earliest) = (vec![false; plan.instructions.len()], usize::MAX);
    for (position, instruction) in plan.instructions.iter().enumerate().rev() {
        if let Instruction::JumpFalse { target, .. } = *instruction {
            earliest = earliest.min(target);
        }
        repeats[position] = earliest <= position;
    }
    repeats
}

impl Outline {
    pub fn of(plan: &Plan) -> Self {
        let mut outline = Self {
            owners: vec![0; plan.tensors.len()],
            varies: vec![false; plan.values.len()],
            last_use: vec![None; plan.values.len()],
            delegate_results: vec![0; plan.instructions.len()],
        };
        for (index, value) in plan.values.iter().enumerate() {
            if let Value::Tensor(slot) = *value {
                outline.owners[slot] = index;
            }
        }
        plan.inputs.iter().for_each(|&input| outline.varies[input] = true);
        let (mut lasting, mut call) = (plan.outputs.clone(), Call::EMPTY);
        for (position, repeats) in in_loops(plan).into_iter().enumerate() {
            match &plan.instructions[position] {
                // A program does not mark a delegate's results: they are the last arguments that hold nothing yet.
                Instruction::Delegate { args, .. } => {
                    let is_blank = |&&arg: &&usize| {
                        let is_constant =
                            |spec: &TensorSpec| spec.place.is_none() && spec.data.is_some();
                        !outline.varies[arg] && !plan.tensor(arg).is_none_or(is_constant)
                    };
                    let blank = args.iter().rev().take_while(is_blank).count();
                    outline.delegate_results[position] = blank.max(1).min(args.len());
                }
                &Instruction::Move { from, to } => {
                    outline.varies[to] = true;
                    lasting.extend([from, to]);
                }
                &Instruction::JumpFalse { condition: value, .. } | &Instruction::Free { value } => {
                    outline.last_use[value] = (!repeats).then_some(position);
                }
                Instruction::Kernel { .. } => {}
            }
            outline.find_call(plan, position, &mut call);
            call.results.iter().for_each(|&result| outline.varies[result] = true);
            for &value in call.operands.iter().chain(&call.results) {
                outline.last_use[value] = (!repeats).then_some(position);
            }
        }
        lasting.into_iter().for_each(|value| outline.last_use[value] = None);
        outline
    }

    /// Fills `call` for the instruction. It is left empty if that is no call.
    pub fn find_call(&self, plan: &Plan, position: usize, call: &mut Call) {
        call.operands.clear();
        call.results.clear();
        let Some((name, args)) = callee(plan, position).filter(|(_, args)| !args.is_empty()) else {
            return;
        };
        let split = |results| args.split_at(args.len() - results);
        let (operands, results) = match (self.delegate_results[position], args) {
            (results @ 1.., _) => split(results),
            // The one primitive without a slot for its result.
            _ if name.starts_with("executorch_prim::et_copy_index") => (args, &args[..1]),
            // An operator that returns nothing has `None` in that slot, after its list of outputs.
            (_, &[ref operands @ .., ref list, last])
                if matches!(plan.values[last], Value::None)
                    && matches!(plan.values[*list], Value::Tensors(_)) =>
            {
                (operands, std::slice::from_ref(list))
            }
            _ => split(1),
        };
        call.operands.extend(members(plan, operands));
        call.results.extend(members(plan, results));
        // The result's slot repeats the `out` arguments. An operator that works in place has none.
        if !is_in_place(name) && call.operands.ends_with(&call.results) {
            call.operands.truncate(call.operands.len() - call.results.len());
        }
    }
}

impl Call {
    pub const EMPTY: Self = Self { operands: Vec::new(), results: Vec::new() };
}
