//! What a plan implies for its tensors' memory.

use super::plan::{Instruction, Plan, Value};
use crate::Result;
use crate::error::ensure;

/// Whether an operator changes its first argument, as `aten::add_.Tensor` does.
pub(crate) fn is_in_place(operator: &str) -> bool {
    operator.split('.').next().is_some_and(|base| base.ends_with('_'))
}

impl Plan {
    /// For each tensor, whether it is an input or output that the plan leaves to the caller.
    pub(crate) fn needs_own_memory(&self) -> Vec<bool> {
        let mut own = vec![false; self.tensors.len()];
        for &value in self.inputs.iter().chain(&self.outputs) {
            if let Value::Tensor(index) = self.values[value] {
                own[index] =
                    self.tensors[index].place.is_none() && self.tensors[index].data.is_none();
            }
        }
        own
    }

    /// The tensors that are inputs with elements.
    pub(crate) fn movable_inputs(&self) -> Vec<usize> {
        let tensors = self.inputs.iter().filter_map(|&value| match self.values[value] {
            Value::Tensor(index) => Some(index),
            _ => None,
        });
        tensors.filter(|&index| !self.tensors[index].meta.is_empty()).collect()
    }

    /// For each value, the one that it stands for. An in-place call may return its first argument under another number.
    pub(crate) fn originals(&self) -> Vec<usize> {
        let mut originals: Vec<_> = (0..self.values.len()).collect();
        for instruction in &self.instructions {
            if let Instruction::Kernel { operator, args } = instruction
                && let [first, .., before, last] = args[..]
                && before != last
                && is_in_place(&self.operators[*operator])
                && self.tensor(first).and(self.tensor(last)).is_some()
            {
                originals[last] = originals[first];
            }
        }
        originals
    }

    /// For each instruction, the operands that have the very memory and form of its one result, as in-place passes plan it.
    pub(crate) fn shared_operands(&self, originals: &[usize]) -> Vec<Vec<usize>> {
        let form = |value: usize| {
            let spec = self.tensor(originals[value]).filter(|spec| !spec.meta.is_empty())?;
            spec.place.map(|place| (place.arena, place.offset, &spec.meta))
        };
        let of_call = |instruction: &Instruction| {
            let mut shared = Vec::new();
            // A call lists its `out` tensor twice.
            if let Instruction::Kernel { args, .. } = instruction
                && let [ref operands @ .., out, returned] = args[..]
                && let Some(own) = form(out).filter(|_| out == returned)
            {
                for &value in operands.iter().filter(|&&it| it != out && form(it) == Some(own)) {
                    match self.values[originals[value]] {
                        Value::Tensor(index) if !shared.contains(&index) => shared.push(index),
                        _ => {}
                    }
                }
            }
            shared
        };
        self.instructions.iter().map(of_call).collect()
    }

    /// Refuses a method that would take more than `limit` bytes to load.
    pub fn check_memory(&self, limit: usize) -> Result<()> {
        let own = self.tensors.iter().zip(self.needs_own_memory()).filter(|(_, own)| *own);
        let sizes = own
            .map(|(spec, _)| spec.meta.byte_len() as u64)
            .chain(self.arena_sizes.iter().copied());
        let needed = sizes.fold(0, u64::saturating_add);
        ensure!(
            needed <= limit as u64,
            MemoryAllocationFailed,
            "the method asks for {needed} bytes of memory, above the limit of {limit}"
        );
        Ok(())
    }
}
