//! Kernels generated as C, specialised to dtype and layout, and compiled through the helper.
//!
//! Rust checks a call and walks its outer dimensions; the C does the inner loops. Sizes and numbers
//! are arguments, so one kernel serves many calls.

mod elementwise;
mod fuse;
mod kernel;
mod map;
mod matrix;
mod reduce;
mod source;
mod store;
mod walk;

use std::sync::Arc;

use kernel::{Kernel, Layout};
use store::Store;

use super::fallback::WithFallback;
use crate::{
    Backend, DType, Executable, KernelContext, MethodOptions, OwnKernels, Program, Registry, Result,
};

type Family = &'static [(&'static str, fn(&Store, &KernelContext) -> Result<()>)];

struct Jit {
    kernels: WithFallback,
    store: Arc<Store>,
}

/// Makes the backend, inside a worker. It fails if no C compiler works.
pub fn backend() -> Result<Box<dyn Backend>> {
    let store = Arc::new(Store::new());
    let mut registry = Registry::new();
    store.get(&Kernel::cast(DType::I64, DType::F32, Layout::Dense))?;
    for &(name, define) in elementwise::OPERATORS {
        let store = store.clone();
        registry.register(name, move |cx| map::single(&store, cx, define))?;
    }
    for &(name, run) in reduce::OPERATORS.iter().chain(matrix::OPERATORS) {
        let store = store.clone();
        registry.register(name, move |cx| run(&store, cx))?;
    }
    Ok(Box::new(Jit { kernels: WithFallback::new(registry, OwnKernels::Some), store }))
}

impl Backend for Jit {
    fn operators(&self) -> Option<Vec<String>> {
        Some(self.kernels.own.clone())
    }

    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        let plan = program.plan(method)?;
        let loaded = match fuse::chains(&plan) {
            None => self.kernels.registry.load(program, method, options)?,
            Some((fused, chains)) => {
                let mut registry = self.kernels.registry.clone();
                for (name, links) in chains {
                    let store = self.store.clone();
                    registry.register(&name, move |cx| map::chain(&store, cx, &links))?;
                }
                registry.load(&program.with_plan(method, fused), method, options)?
            }
        };
        Ok(self.kernels.watch(loaded, &plan))
    }
}
