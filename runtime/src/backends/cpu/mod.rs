//! Tuned `f32` and `i8` kernels, registered under kernel keys above the portable ones, and fused layers.

mod convolution;
mod copy;
mod elementwise;
mod functions;
mod keys;
mod lanes;
mod layer;
mod machine;
mod matrix;
mod normalise;
mod padded;
mod pool;
mod product;
mod quantize;
mod softmax;
mod strided;
mod tile;
mod transpose;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::fallback::{Call, WithFallback};
use crate::trace::Level;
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
    quantize::KERNELS,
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
    Ok(Box::new(Cpu { kernels, machine }))
}

fn tuned_kernels() -> impl Iterator<Item = &'static (&'static str, &'static [Slot], Tuned)> {
    FAMILIES.iter().copied().flatten()
}

struct Cpu {
    kernels: WithFallback,
    machine: Machine,
}

impl Backend for Cpu {
    fn operators(&self) -> Option<Vec<String>> {
        let names: BTreeSet<_> = tuned_kernels().map(|entry| entry.0).collect();
        Some(names.into_iter().map(str::to_owned).collect())
    }

    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        let (plan, level) = (program.plan(method)?, options.trace_level()?);
        // A profile samples only the threads that exist when it begins.
        if level.is_some() {
            machine::start_threads();
        }
        // A trace of tensors is for comparing call by call with another backend's.
        let may_fuse = level.is_none_or(|level| level == Level::Operators);
        let fused = may_fuse.then(|| layer::fuse(self.machine, program, &plan, &options)).flatten();
        let loaded = match fused {
            None => self.kernels.registry.load(program, method, options)?,
            Some((fused, layers)) => {
                let (names, machine) =
                    (fused.operators[plan.operators.len()..].to_vec(), self.machine);
                let kernel = Arc::new(move |cx: &KernelContext| layer::run(&machine, cx, &layers));
                self.kernels.with_further(&names, kernel, |registry| {
                    registry.load(&program.with_plan(method, fused), method, options)
                })?
            }
        };
        Ok(self.kernels.watch(loaded, &plan))
    }
}
