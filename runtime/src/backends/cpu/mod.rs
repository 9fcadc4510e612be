//! Tuned `f32` kernels, registered under kernel keys above the portable ones.

mod convolution;
mod copy;
mod elementwise;
mod functions;
mod keys;
mod lanes;
mod machine;
mod matrix;
mod normalise;
mod padded;
mod pool;
mod product;
mod softmax;
mod strided;
mod tile;
mod transpose;

use super::fallback::{Call, WithFallback};
use crate::{
    Backend, Executable, KernelContext, MethodOptions, OwnKernels, Program, Registry, Result,
};
use keys::Slot;
use machine::Machine;

type Tuned = fn(&Machine, &KernelContext) -> Result<Call>;

/// Operators, each with the tensors that its kernel takes.
type Family = &'static [(&'static str, &'static [Slot], Tuned)];

const FAMILIES: &[Family] = &[
    convolution::KERNELS,
    copy::KERNELS,
    elementwise::KERNELS,
    matrix::KERNELS,
    normalise::KERNELS,
    pool::KERNELS,
    softmax::KERNELS,
];

/// Makes the `cpu` backend.
pub fn backend() -> Result<Box<dyn Backend>> {
    let machine = Machine::from_environment()?;
    let mut kernels = WithFallback::new(Registry::new(), OwnKernels::Some);
    for &(operator, slots, tuned) in tuned_kernels() {
        for key in keys::of(slots)? {
            kernels.register_declining(operator, key, move |cx| tuned(&machine, cx))?;
        }
    }
    Ok(Box::new(Cpu(kernels)))
}

fn tuned_kernels() -> impl Iterator<Item = &'static (&'static str, &'static [Slot], Tuned)> {
    FAMILIES.iter().copied().flatten()
}

struct Cpu(WithFallback);

impl Backend for Cpu {
    fn operators(&self) -> Option<Vec<String>> {
        Some(tuned_kernels().map(|entry| entry.0.to_owned()).collect())
    }

    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        // A profile samples only the threads that exist when it begins.
        if options.has_tracer() {
            machine::start_threads();
        }
        let loaded = self.0.registry.load(program, method, options)?;
        Ok(self.0.watch(loaded, &*program.plan(method)?))
    }
}
