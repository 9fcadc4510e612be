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

use std::cell::Cell;

use crate::backend::OwnKernels;
use crate::backends::watch::{is_primitive, watched};
use crate::{Backend, Executable, KernelContext, MethodOptions, Program, Registry, Result};
use keys::Slot;
use machine::Machine;

/// What a tuned kernel made of a call. It may decline only before it has taken an output.
enum Call {
    Done,
    /// The portable kernel gets the call, and reports what is wrong with it, if anything is.
    Declined,
}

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

thread_local! {
    /// Whether the present execution has run a tuned kernel, and whether a portable one.
    static RAN_TUNED: Cell<bool> = const { Cell::new(false) };
    static RAN_PORTABLE: Cell<bool> = const { Cell::new(false) };
}

/// Makes the `cpu` backend.
pub fn backend() -> Result<Box<dyn Backend>> {
    let machine = Machine::from_environment()?;
    let (mut portable, mut registry) = (Registry::portable(), Registry::new());
    for operator in portable.operators().map(str::to_owned).collect::<Vec<_>>() {
        let Some(kernel) = portable.take_fallback(&operator) else { continue };
        let counts = !is_primitive(&operator);
        let fallback = move |cx: &KernelContext| {
            RAN_PORTABLE.set(RAN_PORTABLE.get() || counts);
            kernel(cx)
        };
        for &(_, slots, tuned) in tuned_kernels().filter(|entry| entry.0 == operator) {
            for key in keys::of(slots)? {
                let fallback = fallback.clone();
                registry.register_keyed(&operator, key, move |cx| match tuned(&machine, cx) {
                    Ok(Call::Declined) => fallback(cx),
                    result => {
                        RAN_TUNED.set(true);
                        result.map(drop)
                    }
                })?;
            }
        }
        registry.register(&operator, fallback)?;
    }
    Ok(Box::new(Cpu(registry)))
}

fn tuned_kernels() -> impl Iterator<Item = &'static (&'static str, &'static [Slot], Tuned)> {
    FAMILIES.iter().copied().flatten()
}

struct Cpu(Registry);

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
        let method = self.0.load(program, method, options)?;
        Ok(watched(method, || match (RAN_TUNED.take(), RAN_PORTABLE.take()) {
            (false, _) => OwnKernels::None,
            (true, true) => OwnKernels::Some,
            (true, false) => OwnKernels::All,
        }))
    }
}
