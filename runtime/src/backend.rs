//! The interface between the harness and anything that runs programs.

use std::sync::Arc;

use crate::error::{ensure, error};
use crate::program::plan::{Plan, Value};
use crate::{Bool, DType, Method, MethodOptions, Program, Registry, Result, Scalar, Tensor};

/// Something that runs programs. A [`Registry`] is one.
///
/// An error with the code `OperatorMissing` or `NotSupported` says that the program is out of the
/// backend's scope. Any other error refuses a program that it should have run.
pub trait Backend {
    /// The full names of the operators that it has, or `None` if it cannot tell.
    fn operators(&self) -> Option<Vec<String>> {
        None
    }

    /// Prepares one method of a program.
    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>>;
}

/// A method that a [`Backend`] has prepared.
pub trait Executable {
    /// Runs the method once. Only tensors and numbers travel; numbers as tensors of rank 0.
    fn execute(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// The first planned arena, if the backend has it. The harness looks there for stray writes.
    fn planned_memory(&self) -> Option<&[u8]> {
        None
    }

    /// How much of the last execution was the backend's own work, even if that execution failed.
    ///
    /// A backend that hands some calls to other kernels says so here, and gets no credit for them.
    fn own_kernels(&self) -> OwnKernels {
        OwnKernels::All
    }
}

/// Which calls of an execution ran on a backend's own kernels. The rest fell back to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OwnKernels {
    /// Every call fell back.
    None,
    /// At least one call fell back.
    Some,
    /// No call fell back.
    All,
}

impl Backend for Registry {
    fn operators(&self) -> Option<Vec<String>> {
        Some(Registry::operators(self).map(str::to_owned).collect())
    }

    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        let plan = program.plan(method)?;
        Ok(Box::new(LoadedMethod {
            method: program.load_method_with(method, self, options)?,
            plan,
        }))
    }
}

pub(crate) struct LoadedMethod {
    pub method: Method,
    pub plan: Arc<Plan>,
}

impl LoadedMethod {
    pub fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        let plan = &self.plan;
        let (wanted, given) = (plan.passed(&plan.inputs).count(), inputs.len());
        ensure!(wanted == given, InvalidArgument, "the method takes {wanted} inputs, got {given}");
        for ((index, value), tensor) in plan.passed(&plan.inputs).zip(inputs) {
            match value {
                Value::Tensor(_) => self.method.set_input(index, tensor)?,
                _ => self.method.set_scalar_input(index, to_scalar(tensor)?)?,
            }
        }
        Ok(())
    }

    pub fn outputs(&mut self) -> Result<Vec<Tensor>> {
        let plan = &self.plan;
        let outputs = plan.passed(&plan.outputs).map(|(index, value)| match value {
            Value::Tensor(_) => self.method.output(index),
            _ => self.method.scalar_output(index).map(Tensor::from),
        });
        let outputs = outputs.collect();
        self.method.return_inputs();
        outputs
    }
}

impl Executable for LoadedMethod {
    fn execute(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.set_inputs(inputs)?;
        self.method.execute()?;
        self.outputs()
    }

    fn planned_memory(&self) -> Option<&[u8]> {
        self.method.arena(0)
    }
}

fn to_scalar(tensor: &Tensor) -> Result<Scalar> {
    match (tensor.meta().dtype(), tensor.meta().len()) {
        (DType::Bool, 1) => Ok(Scalar::Bool(tensor.to_vec::<Bool>()?[0].into())),
        (DType::I64, 1) => Ok(Scalar::Int(tensor.to_vec()?[0])),
        (DType::F64, 1) => Ok(Scalar::Double(tensor.to_vec()?[0])),
        _ => Err(error!(
            InvalidArgument,
            "a number is passed as one bool, i64 or f64, not as {}",
            tensor.meta()
        )),
    }
}
