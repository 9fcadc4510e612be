//! A backend that has only some operators, and borrows the portable kernels for the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::OwnKernels;
use crate::program::plan::Plan;
use crate::{Backend, Executable, MethodOptions, Program, Registry, Result, Tensor};

/// The operators on sizes and views that every runtime supplies itself. Using them is no fallback.
const PRIMITIVES: [&str; 3] = ["executorch_prim::", "aten::sym_", "aten::_local_scalar_dense"];

pub struct Partial {
    pub registry: Registry,
    pub own: Vec<String>,
    fell_back: Arc<AtomicBool>,
    /// What an execution with both kinds of kernel counts as.
    mixed: OwnKernels,
}

impl Partial {
    pub fn new(mut registry: Registry, mixed: OwnKernels) -> Self {
        let own: Vec<_> = registry.operators().map(str::to_owned).collect();
        let (mut portable, fell_back) = (Registry::portable(), Arc::new(AtomicBool::new(false)));
        for name in portable.operators().map(str::to_owned).collect::<Vec<_>>() {
            let kernel = portable.take_fallback(&name).expect("portable kernels have no keys");
            let is_primitive = PRIMITIVES.iter().any(|start| name.starts_with(start));
            let (counts, fell_back) = (!is_primitive || own.contains(&name), fell_back.clone());
            // It is refused where the backend has a kernel for every call, as it should be.
            let _ = registry.register(&name, move |context| {
                fell_back.fetch_or(counts, Relaxed);
                kernel(context)
            });
        }
        Self { registry, own, fell_back, mixed }
    }

    pub fn takes_part_in(&self, plan: &Plan) -> bool {
        plan.operators.iter().any(|name| self.own.contains(name))
    }

    /// Makes a method that was loaded against this registry, or a copy, report its fallbacks.
    pub fn watch(&self, inner: Box<dyn Executable>, plan: &Plan) -> Box<dyn Executable> {
        let best = if self.takes_part_in(plan) { OwnKernels::All } else { OwnKernels::None };
        let (fell_back, mixed) = (self.fell_back.clone(), self.mixed.min(best));
        Box::new(Watched { inner, fell_back, best, mixed, last: best })
    }
}

impl Backend for Partial {
    fn operators(&self) -> Option<Vec<String>> {
        Some(self.own.clone())
    }

    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        let plan = program.plan(method)?;
        crate::error::ensure!(
            self.takes_part_in(&plan),
            OperatorMissing,
            "the backend has none of the method's operators: {}",
            plan.operators.join(", ")
        );
        let inner = self.registry.load(program, method, options)?;
        Ok(self.watch(inner, &plan))
    }
}

struct Watched {
    inner: Box<dyn Executable>,
    fell_back: Arc<AtomicBool>,
    best: OwnKernels,
    mixed: OwnKernels,
    last: OwnKernels,
}

impl Executable for Watched {
    fn execute(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.fell_back.store(false, Relaxed);
        let outputs = self.inner.execute(inputs);
        self.last = if self.fell_back.load(Relaxed) { self.mixed } else { self.best };
        outputs
    }

    fn planned_memory(&self) -> Option<&[u8]> {
        self.inner.planned_memory()
    }

    fn own_kernels(&self) -> OwnKernels {
        self.last
    }
}
