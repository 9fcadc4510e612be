//! The instruction loop.

use super::Method;
use crate::error::error;
use crate::kernel::values::Value;
use crate::program::plan::Instruction;
use crate::trace::KernelTrace;
use crate::{Bool, KernelContext, Result, Scalar};

/// An execution that runs more instructions than this is taken to be looping for ever, as in ExecuTorch.
const MAX_INSTRUCTIONS: u32 = 10_000_000;

impl Method {
    /// Runs the method from its first instruction. After a failure it can be run again.
    ///
    /// If only the trace could not be written, that is the error, and the outputs are there all the same.
    pub fn execute(&mut self) -> Result<()> {
        if let Some(index) = self.inputs_missing.iter().position(|&missing| missing) {
            return Err(error!(InvalidState, "input {index} has not been set"));
        }
        let Some(mut tracing) = self.tracing.take() else { return self.run(Self::step) };
        let result = tracing.execute(self);
        self.tracing = Some(tracing);
        result
    }

    /// `step` runs one instruction and gives the position of the next.
    pub(super) fn run(
        &mut self,
        mut step: impl FnMut(&mut Self, usize) -> Result<usize>,
    ) -> Result<()> {
        self.executed = false;
        let mut position = 0;
        for _ in 0..=MAX_INSTRUCTIONS {
            if position == self.plan.instructions.len() {
                self.executed = true;
                return Ok(());
            }
            position =
                step(self, position).map_err(|error| error.within(self.describe(position)))?;
        }
        Err(error!(
            InvalidProgram,
            "stopped after {MAX_INSTRUCTIONS} instructions: the method seems to loop for ever"
        ))
    }

    /// Calls an instruction's kernel or delegate. `end_call` must follow.
    #[inline]
    pub(super) fn call(&mut self, position: usize, trace: Option<&KernelTrace>) -> Result<()> {
        let (plan, values, temp) = (&*self.plan, &self.values, &*self.temp);
        let (arena_fill, shared) = (self.arena_fill, &self.shared_operands[position]);
        let context = |args| KernelContext { plan, values, args, temp, trace, arena_fill };
        // Rust cannot read and write one slice, so a kernel reads a copy of what its result replaces.
        let copied = shared.iter().try_for_each(|&slot| {
            let scratch = context(&[]);
            let room = scratch.temp::<u64>(plan.tensors[slot].meta.byte_len().div_ceil(8))?;
            // SAFETY: no view is alive between calls, and the room lasts until `end_call`.
            unsafe { values.set_aside(slot, bytemuck::cast_slice_mut(room)) };
            Ok(())
        });
        let result =
            copied.and_then(|()| match (&plan.instructions[position], &self.kernels[position]) {
                (Instruction::Kernel { args, .. }, Some(kernel)) => kernel(&context(args)),
                (Instruction::Delegate { delegate, args }, _) => {
                    self.delegates[*delegate].execute(&context(args))
                }
                _ => unreachable!("loading found a kernel for every kernel call"),
            });
        shared.iter().for_each(|&slot| values.put_back(slot));
        result
    }

    #[inline]
    pub(super) fn end_call(&mut self) {
        self.values.release();
        self.temp.reset();
    }

    #[inline]
    pub(super) fn step(&mut self, position: usize) -> Result<usize> {
        match &self.plan.instructions[position] {
            Instruction::Kernel { .. } | Instruction::Delegate { .. } => {
                let result = self.call(position, None);
                self.end_call();
                result?;
            }
            &Instruction::Move { from, to } => self.values.set(to, self.values.get(from)),
            &Instruction::JumpFalse { condition, target } => {
                if !self.holds(condition)? {
                    return Ok(target);
                }
            }
            &Instruction::Free { value } => match self.values.get(value) {
                Value::Tensor(slot) => self.values.free(slot),
                _ => return Err(error!(InvalidProgram, "only a tensor can be freed")),
            },
        }
        Ok(position + 1)
    }

    fn holds(&self, condition: usize) -> Result<bool> {
        match self.values.get(condition) {
            Value::Scalar(Scalar::Bool(flag)) => Ok(flag),
            Value::Tensor(slot) => self
                .values
                .peek(slot, |view| Ok(view.data::<Bool>()?.iter().all(|&flag| flag.into())))?,
            _ => Err(error!(
                InvalidProgram,
                "the condition of a jump is neither a bool nor a tensor"
            )),
        }
    }

    #[cold]
    fn describe(&self, position: usize) -> String {
        match self.plan.instructions[position] {
            Instruction::Kernel { operator, .. } => {
                format!("instruction {position} ({})", self.plan.operators[operator])
            }
            Instruction::Delegate { delegate, .. } => {
                format!("instruction {position} ({})", self.plan.delegates[delegate].id)
            }
            _ => format!("instruction {position}"),
        }
    }
}
