//! A user's program file with its inputs, checked against each other before any backend sees them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use opgauge_runtime::internal::plan::{Data, Plan, TensorSpec, Value};
use opgauge_runtime::internal::trace::Wanted;
use opgauge_runtime::internal::worker::profile::Sampling;
use opgauge_runtime::internal::worker::{File, Request};
use opgauge_runtime::internal::{Timing, external_tensor};
use opgauge_runtime::{DType, ExternalData, OwnKernels, Program, Scalar, Tensor, Verification};

use crate::tensor::Elements;
use crate::tensor::{Array, Typed};

use crate::tensor::dtype::is_integral;
use crate::tensor::file;

pub struct Model {
    pub path: PathBuf,
    pub plan: Arc<Plan>,
    /// How much of a run must be the backend's own work. At first, none.
    pub own_kernels: OwnKernels,
    /// How to profile a run. At first, not at all.
    pub sampling: Option<Sampling>,
    /// How to time a run. At first, not at all.
    pub timing: Option<Timing>,
    /// What to trace of a run. At first, nothing.
    pub trace: Option<Wanted>,
    pub program: Program,
    weights: Option<(PathBuf, ExternalData)>,
    pub method: String,
    pub inputs: Vec<Tensor>,
}

impl Model {
    pub fn open(
        path: &Path,
        method: &str,
        inputs: &Path,
        weights: Option<&Path>,
        memory_limit: u64,
    ) -> Result<Self> {
        let program = Program::open(path, Verification::InternalConsistency)?;
        let plan = program.plan(method).map_err(|error| error.within(path.display()))?;
        let fits = plan.check_memory(usize::try_from(memory_limit).unwrap_or(usize::MAX));
        fits.map_err(|error| anyhow!("{}: {error} (--memory-limit raises it)", path.display()))?;
        let weights = weights
            .map(|path| ExternalData::open(path).map(|data| (path.to_owned(), data)))
            .transpose()?;
        for spec in &plan.tensors {
            match (&spec.data, &weights) {
                (Some(Data::External(key)), None) => bail!(
                    "{}: weight {key:?} is kept in a .ptd file, and none was given",
                    path.display()
                ),
                (Some(Data::External(key)), Some((path, data))) => drop(
                    external_tensor(data, key, &spec.meta)
                        .map_err(|error| error.within(path.display()))?,
                ),
                _ => {}
            }
        }
        let given = file::read_inputs(inputs, memory_limit, sole_input(&plan))?;
        let inputs = match_inputs(&plan, given)
            .with_context(|| format!("{}: it does not fit {}", inputs.display(), path.display()))?;
        Ok(Self {
            path: path.into(),
            plan,
            own_kernels: OwnKernels::None,
            sampling: None,
            timing: None,
            trace: None,
            program,
            weights,
            method: method.into(),
            inputs,
        })
    }

    /// A constant's bytes, or those that a tensor starts with.
    pub fn contents(&self, spec: &TensorSpec) -> Option<&[u8]> {
        match spec.data.as_ref()? {
            Data::File(range) => self.program.bytes().get(range.clone()),
            Data::External(key) => external_tensor(&self.weights.as_ref()?.1, key, &spec.meta).ok(),
        }
    }

    pub fn request(&self, memory_limit: u64) -> Request<'_> {
        fn file<'a>(path: &'a Path, bytes: &'a [u8]) -> File<'a> {
            path.to_str().map_or(File::Bytes(bytes), File::Path)
        }
        Request {
            weights: self.weights.as_ref().map(|(path, data)| file(path, data.bytes())),
            method: &self.method,
            own_kernels: self.own_kernels,
            profile: self.sampling,
            timing: self.timing,
            trace: self.trace.clone(),
            memory_limit,
            ..Request::new(
                file(&self.path, self.program.bytes()),
                std::slice::from_ref(&self.inputs),
            )
        }
    }

    /// Pairs an execution's outputs with their positions among the method's.
    pub fn positioned(&self, outputs: Vec<Tensor>) -> impl Iterator<Item = (usize, Tensor)> {
        self.plan.passed(&self.plan.outputs).map(|(position, _)| position).zip(outputs)
    }
}

/// The position of the only input that must be given, or of the only one that can be.
fn sole_input(plan: &Plan) -> Option<usize> {
    let (tensors, numbers): (Vec<_>, Vec<_>) =
        plan.passed(&plan.inputs).partition(|(_, value)| matches!(value, Value::Tensor(_)));
    match (&tensors[..], &numbers[..]) {
        ([(position, _)], _) | ([], [(position, _)]) => Some(*position),
        _ => None,
    }
}

fn match_inputs(plan: &Plan, mut given: file::Positioned) -> Result<Vec<Tensor>> {
    let mut inputs = Vec::new();
    for (position, value) in plan.passed(&plan.inputs) {
        let input = match (value, given.remove(&position)) {
            (&Value::Tensor(index), Some(tensor)) => tensor_input(&plan.tensors[index], tensor),
            (&Value::Tensor(index), None) => {
                Err(anyhow!("it is missing; the program wants {}", describe(&plan.tensors[index])))
            }
            (number, tensor) => number_input(number, tensor),
        };
        inputs.push(input.with_context(|| format!("input {position}"))?);
    }
    if let Some(extra) = given.keys().next() {
        bail!("the method takes no tensor as input {extra}; it has {} inputs", plan.inputs.len());
    }
    Ok(inputs)
}

fn describe(spec: &TensorSpec) -> String {
    format!(
        "{}{}",
        if spec.dynamic { "at most " } else { "" },
        Typed(spec.meta.dtype(), spec.meta.sizes())
    )
}

fn tensor_input(spec: &TensorSpec, tensor: Tensor) -> Result<Tensor> {
    let tensor = file::restored(tensor, spec.meta.dtype())?;
    let (given, declared) = (tensor.meta().sizes(), spec.meta.sizes());
    let is_within = given.len() == declared.len()
        && given.iter().zip(declared).all(|(size, bound)| size <= bound);
    let fits = tensor.meta().dtype() == spec.meta.dtype()
        && (given == declared || (spec.dynamic && is_within));
    ensure!(
        fits,
        "it is {}, and the program wants {}",
        Typed(tensor.meta().dtype(), given),
        describe(spec)
    );
    Ok(tensor.into_dim_order(spec.meta.dim_order())?)
}

/// A number is given as a tensor of one element. It must be the exported one, and may be left out.
fn number_input(declared: &Value, tensor: Option<Tensor>) -> Result<Tensor> {
    let given = tensor.as_ref().map(Array::from_tensor);
    let numbers: Vec<_> = given.iter().flat_map(|array| array.data.iter().take(2)).collect();
    let given = given.as_ref().map(|array| (array.dtype, &numbers[..]));
    let scalar = match (declared, given) {
        (&Value::Int(value), None) => Scalar::Int(value),
        (&Value::Double(value), None) => Scalar::Double(value),
        (&Value::Bool(value), None) => Scalar::Bool(value),
        (Value::Int(_), Some((dtype, &[crate::tensor::Number::Int(value)])))
            if is_integral(dtype) =>
        {
            Scalar::Int(value)
        }
        (Value::Double(_), Some((_, &[number]))) => Scalar::Double(number.to_f64()),
        (Value::Bool(_), Some((DType::Bool, &[number]))) => Scalar::Bool(number.to_f64() != 0.0),
        _ => bail!("the program wants one number like {declared:?}"),
    };
    declared.check_number(scalar)?;
    Ok(scalar.into())
}
