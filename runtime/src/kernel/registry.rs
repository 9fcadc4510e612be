//! The table from operator names and kernel keys to kernels.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Delegate, DelegateInit, KernelContext};
use crate::error::{ensure, error};
use crate::{DType, Error, MAX_RANK, Result, TensorMeta};

/// A function that carries out an operator.
pub type Kernel = Arc<dyn Fn(&KernelContext) -> Result<()> + Send + Sync>;

type DelegateFactory = Arc<dyn Fn(&DelegateInit) -> Result<Box<dyn Delegate>> + Send + Sync>;

/// The dtype and dimension order of each tensor argument that a specialised kernel takes.
///
/// Its text form is ExecuTorch's: `v1/6;0,1|6;0,1|6;0,1` is three row-major `f32` matrices.
/// Tensors inside lists are left out, and the slot for the result counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelKey(Vec<(DType, Vec<u8>)>);

impl KernelKey {
    /// The key of a call with these tensor arguments.
    pub fn of<'a>(tensors: impl IntoIterator<Item = &'a TensorMeta>) -> Self {
        Self(tensors.into_iter().map(|meta| (meta.dtype(), meta.dim_order().to_vec())).collect())
    }
}

impl FromStr for KernelKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let tensor = |part: &str| {
            let (dtype, order) = part.split_once(';')?;
            let dtype = DType::from_code(dtype.parse().ok()?)?;
            let order: Vec<u8> =
                order.split_terminator(',').map(|dim| dim.parse().ok()).collect::<Option<_>>()?;
            TensorMeta::with_dim_order(dtype, [1; MAX_RANK].get(..order.len())?, &order).ok()?;
            Some((dtype, order))
        };
        let tensors =
            text.strip_prefix("v1/").and_then(|rest| rest.split('|').map(tensor).collect());
        tensors.map(Self).ok_or_else(|| {
            error!(InvalidArgument, "{text:?} is not a kernel key like \"v1/6;0,1|6;0,1\"")
        })
    }
}

impl fmt::Display for KernelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensors = self.0.iter().map(|(dtype, order)| {
            let order: Vec<_> = order.iter().map(u8::to_string).collect();
            format!("{};{}", *dtype as u8, order.join(","))
        });
        write!(f, "v1/{}", tensors.collect::<Vec<_>>().join("|"))
    }
}

#[derive(Clone, Default)]
struct Kernels {
    keyed: HashMap<KernelKey, Kernel>,
    fallback: Option<Kernel>,
}

/// The kernels and delegates that methods are loaded against.
#[derive(Clone, Default)]
pub struct Registry {
    operators: HashMap<String, Kernels>,
    delegates: HashMap<String, DelegateFactory>,
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers the kernel that `operator` (such as `aten::add.out`) uses when no key matches.
    pub fn register(
        &mut self,
        operator: &str,
        kernel: impl Fn(&KernelContext) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let kernels = self.operators.entry(operator.to_owned()).or_default();
        ensure!(
            kernels.fallback.is_none(),
            AlreadyRegistered,
            "{operator} already has a fallback kernel"
        );
        kernels.fallback = Some(Arc::new(kernel));
        Ok(())
    }

    /// Registers a kernel for those calls of `operator` whose tensors match `key` exactly.
    pub fn register_keyed(
        &mut self,
        operator: &str,
        key: KernelKey,
        kernel: impl Fn(&KernelContext) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let kernels = self.operators.entry(operator.to_owned()).or_default();
        ensure!(
            !kernels.keyed.contains_key(&key),
            AlreadyRegistered,
            "{operator} already has a kernel for {key}"
        );
        kernels.keyed.insert(key, Arc::new(kernel));
        Ok(())
    }

    /// Removes an operator's fallback kernel, so that another can replace or wrap it.
    pub fn take_fallback(&mut self, operator: &str) -> Option<Kernel> {
        self.operators.get_mut(operator)?.fallback.take()
    }

    /// Registers the function that prepares each part of a program compiled for the backend `id`.
    pub fn register_delegate(
        &mut self,
        id: &str,
        prepare: impl Fn(&DelegateInit) -> Result<Box<dyn Delegate>> + Send + Sync + 'static,
    ) -> Result<()> {
        ensure!(
            !self.delegates.contains_key(id),
            AlreadyRegistered,
            "delegate {id:?} is already registered"
        );
        self.delegates.insert(id.to_owned(), Arc::new(prepare));
        Ok(())
    }

    /// The operators that have at least one kernel, in no particular order.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        let present = self
            .operators
            .iter()
            .filter(|(_, kernels)| kernels.fallback.is_some() || !kernels.keyed.is_empty());
        present.map(|(name, _)| name.as_str())
    }

    /// The key is made only for operators that have keyed kernels.
    pub(crate) fn kernel(
        &self,
        operator: &str,
        key: impl FnOnce() -> KernelKey,
    ) -> Result<&Kernel> {
        let missing =
            || error!(OperatorMissing, "no kernel is registered for operator {operator:?}");
        let kernels = self.operators.get(operator).ok_or_else(missing)?;
        if kernels.keyed.is_empty() {
            return kernels.fallback.as_ref().ok_or_else(missing);
        }
        let key = key();
        let found = kernels.keyed.get(&key).or(kernels.fallback.as_ref());
        found.ok_or_else(|| {
            error!(OperatorMissing, "no kernel of operator {operator:?} takes {key}")
        })
    }

    pub(crate) fn prepare_delegate(&self, init: &DelegateInit) -> Result<Box<dyn Delegate>> {
        let id = &init.spec.id;
        let prepare = self
            .delegates
            .get(id)
            .ok_or_else(|| error!(NotFound, "delegate {id:?} is not registered"))?;
        prepare(init).map_err(|error| error.within(format!("delegate {id:?}")))
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("operators", &self.operators.len()).finish_non_exhaustive()
    }
}
