//! Tells whose kernels an execution ran, for backends that borrow the portable ones.

use crate::backend::OwnKernels;
use crate::{Executable, Result, Tensor};

/// Every runtime supplies the operators on sizes and views itself, so using them is no fallback.
pub fn is_primitive(operator: &str) -> bool {
    let starts = ["executorch_prim::", "aten::sym_", "aten::_local_scalar_dense"];
    starts.iter().any(|start| operator.starts_with(start))
}

/// `take` tells whose kernels have run since it was last called.
pub fn watched(
    inner: Box<dyn Executable>,
    take: impl Fn() -> OwnKernels + 'static,
) -> Box<dyn Executable> {
    take();
    Box::new(Watched { inner, last: take(), take })
}

struct Watched<F> {
    inner: Box<dyn Executable>,
    take: F,
    last: OwnKernels,
}

impl<F: Fn() -> OwnKernels> Executable for Watched<F> {
    fn execute(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        (self.take)();
        let outputs = self.inner.execute(inputs);
        self.last = (self.take)();
        outputs
    }

    fn planned_memory(&self) -> Option<&[u8]> {
        self.inner.planned_memory()
    }

    fn own_kernels(&self) -> OwnKernels {
        self.last
    }
}
