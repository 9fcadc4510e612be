//! A backend's own kernels above the portable ones, and which of them an execution ran.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::program::plan::Plan;
use crate::{Executable, OwnKernels, Registry, Result, Tensor};

/// What a kernel that may decline made of a call.
#[cfg(feature = "cpu")]
pub enum Call {
    Done,
    /// The portable kernel gets the call, and reports what is wrong with it, if anything is. A
    /// kernel may decline only before it has taken an output.
    Declined,
}

/// Which kinds of kernel the present execution has run. Only the executing thread touches these:
/// they are atomic because a kernel must be `Sync`.
#[derive(Default)]
struct Ran {
    own: AtomicBool,
    portable: AtomicBool,
}

pub struct WithFallback {
    pub registry: Registry,
    /// The operators of the kernels that cannot decline.
    pub own: Vec<String>,
    ran: Arc<Ran>,
    /// What an execution with both kinds of kernel counts as.
    mixed: OwnKernels,
}

/// Every runtime supplies the operators on sizes and views itself, so using them is no fallback.
fn is_primitive(operator: &str) -> bool {
    let starts = ["executorch_prim::", "aten::sym_", "aten::_local_scalar_dense"];
    starts.iter().any(|start| operator.starts_with(start))
}

impl WithFallback {
    pub fn new(mut registry: Registry, mixed: OwnKernels) -> Self {
        let own: Vec<_> = registry.operators().map(str::to_owned).collect();
        let ran = Arc::new(Ran::default());
        for (operator, kernel) in super::portable::kernels() {
            let counts = !is_primitive(operator) || own.iter().any(|name| name == operator);
            let ran = Arc::clone(&ran);
            // This fails, harmlessly, where the backend has a fallback kernel of its own.
            let _ = registry.register(operator, move |cx| {
                if counts {
                    ran.portable.store(true, Relaxed);
                }
                kernel(cx)
            });
        }
        Self { registry, own, ran, mixed }
    }

    /// Adds a kernel that may leave a call to the portable one.
    #[cfg(feature = "cpu")]
    pub fn register_declining(
        &mut self,
        operator: &str,
        key: crate::KernelKey,
        kernel: impl Fn(&crate::KernelContext) -> Result<Call> + Send + Sync + 'static,
    ) -> Result<()> {
        let portable = Arc::clone(self.registry.kernel(operator, || key.clone())?);
        let ran = Arc::clone(&self.ran);
        self.registry.register_keyed(operator, key, move |cx| match kernel(cx) {
            Ok(Call::Declined) => portable(cx),
            result => {
                ran.own.store(true, Relaxed);
                result.map(drop)
            }
        })
    }

    /// Gives `load` the registry with a kernel for further operators, which only one method has.
    #[cfg(feature = "cpu")]
    pub fn with_further<T>(
        &mut self,
        operators: &[String],
        kernel: crate::Kernel,
        load: impl FnOnce(&mut Registry) -> Result<T>,
    ) -> Result<T> {
        let registered = operators.iter().try_for_each(|operator| {
            let (ran, kernel) = (Arc::clone(&self.ran), Arc::clone(&kernel));
            self.registry.register(operator, move |cx| {
                ran.own.store(true, Relaxed);
                kernel(cx)
            })
        });
        let loaded = registered.and_then(|()| load(&mut self.registry));
        operators.iter().for_each(|operator| drop(self.registry.take_fallback(operator)));
        loaded
    }

    /// Whether the method has an operator whose kernel cannot decline.
    pub fn takes_part_in(&self, plan: &Plan) -> bool {
        plan.operators.iter().any(|name| self.own.contains(name))
    }

    /// Makes a method that was loaded against this registry, or a copy, tell whose kernels it ran.
    pub fn watch(&self, inner: Box<dyn Executable>, plan: &Plan) -> Box<dyn Executable> {
        let takes_part = self.takes_part_in(plan);
        let last = if takes_part { OwnKernels::All } else { OwnKernels::None };
        Box::new(Watched { inner, ran: Arc::clone(&self.ran), mixed: self.mixed, takes_part, last })
    }
}

struct Watched {
    inner: Box<dyn Executable>,
    ran: Arc<Ran>,
    mixed: OwnKernels,
    takes_part: bool,
    last: OwnKernels,
}

impl Executable for Watched {
    fn execute(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.ran.own.store(self.takes_part, Relaxed);
        self.ran.portable.store(false, Relaxed);
        let outputs = self.inner.execute(inputs);
        self.last = match (self.ran.own.load(Relaxed), self.ran.portable.load(Relaxed)) {
            (false, _) => OwnKernels::None,
            (true, true) => self.mixed,
            (true, false) => OwnKernels::All,
        };
        outputs
    }

    fn planned_memory(&self) -> Option<&[u8]> {
        self.inner.planned_memory()
    }

    fn own_kernels(&self) -> OwnKernels {
        self.last
    }
}
