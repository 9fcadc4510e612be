//! A loaded method: its inputs, its outputs, and the loop that runs it.

mod elements;
mod execute;
mod load;
pub(crate) mod outline;
mod traced;

use std::fmt;
use std::sync::Arc;

use crate::error::{ensure, error};
use crate::kernel::values::{Value, Values};
use crate::memory::{Arena, Fence};
use crate::program::plan::Plan;
use crate::tensor::reorder;
use crate::trace::Tracer;
use crate::{Delegate, ExternalData, Kernel, Program, Result, Scalar, TempAllocator, Tensor};

/// The most memory that a method may ask for unless [`MethodOptions::memory_limit`] says otherwise: 2 GiB.
pub const DEFAULT_MEMORY_LIMIT: usize = 2 << 30;

/// Choices for [`Program::load_method_with`].
pub struct MethodOptions {
    pub(crate) memory_limit: usize,
    temp_allocator: Option<Box<dyn TempAllocator>>,
    pub(crate) external_data: Option<ExternalData>,
    arena_fill: Option<u8>,
    fence: Option<Fence>,
    tracer: Option<Tracer>,
    /// Whether a method without a tracer takes the environment's.
    inherits_tracer: bool,
}

impl MethodOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            memory_limit: DEFAULT_MEMORY_LIMIT,
            temp_allocator: None,
            external_data: None,
            arena_fill: None,
            fence: None,
            tracer: None,
            inherits_tracer: true,
        }
    }

    /// Refuses, before allocating, a method that plans more bytes (2 GiB by default). The default temp
    /// allocator has a separate allowance of the same size.
    #[must_use]
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// Serves kernels' temporary memory from this allocator.
    #[must_use]
    pub fn temp_allocator(self, allocator: impl TempAllocator + 'static) -> Self {
        Self { temp_allocator: Some(Box::new(allocator)), ..self }
    }

    /// Supplies the weights that the program keeps in a `.ptd` file.
    #[must_use]
    pub fn external_data(self, data: ExternalData) -> Self {
        Self { external_data: Some(data), ..self }
    }

    /// Starts planned memory full of this byte instead of zeros, so that stray and missing writes show.
    #[must_use]
    pub fn arena_fill(self, byte: u8) -> Self {
        Self { arena_fill: Some(byte), ..self }
    }

    /// Tells this tracer what each execution does, in place of [`Tracer::from_environment`].
    #[must_use]
    pub fn tracer(self, tracer: Tracer) -> Self {
        Self { tracer: Some(tracer), ..self }
    }

    pub(crate) fn fence(self, fence: Option<Fence>) -> Self {
        Self { fence, ..self }
    }

    /// For a method that is timed, where a trace that nobody asked of it would be timed too.
    pub(crate) fn inherits_tracer(self, inherits_tracer: bool) -> Self {
        Self { inherits_tracer, ..self }
    }

    fn chosen_tracer(&self) -> Result<Option<Tracer>> {
        match &self.tracer {
            None if self.inherits_tracer => Tracer::from_environment(),
            given => Ok(given.clone()),
        }
    }

    #[cfg(feature = "cpu")]
    pub(crate) fn trace_level(&self) -> Result<Option<crate::trace::Level>> {
        Ok(self.chosen_tracer()?.map(|tracer| tracer.level))
    }
}

impl Default for MethodOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// A method that is ready to run. Its mutable buffers keep their contents between executions.
pub struct Method {
    plan: Arc<Plan>,
    values: Values,
    /// One entry for each instruction.
    kernels: Vec<Option<Kernel>>,
    delegates: Vec<Box<dyn Delegate>>,
    temp: Box<dyn TempAllocator>,
    /// The planned arenas, then the memory of inputs and outputs that the plan leaves to the caller.
    arenas: Vec<Arena>,
    /// For each instruction, the operands that its result is planned on.
    shared_operands: Vec<Vec<usize>>,
    /// For each input behind a fence, its arena, and its offset in the first as planned.
    moved_inputs: Vec<(usize, usize)>,
    arena_fill: Option<u8>,
    inputs_missing: Vec<bool>,
    executed: bool,
    tracing: Option<Box<traced::Tracing>>,
    /// Constants point into these.
    _weights: (Program, Option<ExternalData>),
}

impl Method {
    /// The number of inputs, tensors or not.
    pub fn input_count(&self) -> usize {
        self.plan.inputs.len()
    }

    /// The number of outputs, tensors or not.
    pub fn output_count(&self) -> usize {
        self.plan.outputs.len()
    }

    fn input(&self, index: usize) -> Result<usize> {
        let found = self.plan.inputs.get(index).copied();
        found.ok_or_else(|| {
            error!(
                InvalidArgument,
                "there is no input {index}; the method has {}",
                self.input_count()
            )
        })
    }

    /// Copies a tensor, in any dimension order, into an input.
    ///
    /// A program may reuse an input's memory once it has read it, so set the inputs before each execution.
    pub fn set_input(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        let Value::Tensor(slot) = self.values.get(self.input(index)?) else {
            return Err(error!(InvalidType, "input {index} is not a tensor"));
        };
        let copied = self.values.write(slot).and_then(|mut target| {
            let given = tensor.meta();
            ensure!(
                target.dtype() == given.dtype(),
                InvalidArgument,
                "the program declares {}, not {given}",
                *target
            );
            target.resize(given.sizes())?;
            let meta = target.clone();
            reorder(given, tensor.bytes(), &meta, target.bytes_mut());
            Ok(())
        });
        self.values.release();
        copied.map_err(|error| error.within(format!("input {index}")))?;
        self.inputs_missing[index] = false;
        Ok(())
    }

    /// Checks an input that is a number. The exporter builds its value into the program, so any
    /// other is refused, as in ExecuTorch. It need not be set.
    pub fn set_scalar_input(&mut self, index: usize, value: Scalar) -> Result<()> {
        let exported = &self.plan.values[self.input(index)?];
        exported.check_number(value).map_err(|error| error.within(format!("input {index}")))
    }

    fn output_value(&self, index: usize) -> Result<Value> {
        ensure!(
            self.executed,
            InvalidState,
            "the method has no outputs until an execution succeeds"
        );
        let found = self.plan.outputs.get(index).map(|&output| self.values.get(output));
        found.ok_or_else(|| {
            error!(
                InvalidArgument,
                "there is no output {index}; the method has {}",
                self.output_count()
            )
        })
    }

    /// A copy of an output that is a tensor.
    pub fn output(&self, index: usize) -> Result<Tensor> {
        let Value::Tensor(slot) = self.output_value(index)? else {
            return Err(error!(InvalidType, "output {index} is not a tensor"));
        };
        self.values
            .peek(slot, |view| Tensor::from_bytes(view.meta().clone(), view.bytes().to_vec()))?
    }

    /// An output that is a number.
    pub fn scalar_output(&self, index: usize) -> Result<Scalar> {
        match self.output_value(index)? {
            Value::Scalar(value) => Ok(value),
            _ => Err(error!(InvalidType, "output {index} is not a number")),
        }
    }

    /// The contents of one of the planned arenas.
    pub fn arena(&self, index: usize) -> Option<&[u8]> {
        self.arenas[..self.plan.arena_sizes.len()].get(index).map(AsRef::as_ref)
    }

    /// Copies the inputs behind fences to where they were planned. The harness looks there for changes.
    pub(crate) fn return_inputs(&mut self) {
        for &(own, offset) in &self.moved_inputs {
            let (planned, input) = (&self.arenas[0], self.arenas[own].as_ref());
            if offset.saturating_add(input.len()) <= planned.as_ref().len() {
                // SAFETY: the range lies in an arena other than the input's, and `&mut self` excludes any view.
                unsafe {
                    planned.start().add(offset).as_ptr().copy_from(input.as_ptr(), input.len())
                };
            }
        }
    }

    /// All the memory that kernels may write, for a device that works on a copy of it.
    #[cfg(any(feature = "webgpu", target_family = "wasm"))]
    pub(crate) fn writable_memory(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.arenas.iter_mut().map(Arena::bytes_mut)
    }

    #[cfg(any(feature = "webgpu", target_family = "wasm"))]
    pub(crate) fn is_traced(&self) -> bool {
        self.tracing.is_some()
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Method")
            .field("instructions", &self.plan.instructions.len())
            .finish_non_exhaustive()
    }
}
