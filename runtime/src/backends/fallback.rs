//! A backend that has only some operators, and borrows the portable kernels for the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::OwnKernels;
use crate::backends::watch::{is_primitive, watched};
use crate::program::plan::Plan;
use crate::{Backend, Executable, MethodOptions, Program, Registry, Result};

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
            let (counts, fell_back) =
                (!is_primitive(&name) || own.contains(&name), fell_back.clone());
            // This fails, harmlessly, where the backend has a fallback kernel of its own.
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
        watched(inner, move || if fell_back.swap(false, Relaxed) { mixed } else { best })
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
