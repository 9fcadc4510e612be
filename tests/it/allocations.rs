//! A method that has run once allocates nothing when it runs again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use opgauge_runtime::internal::plan::Plan;
use opgauge_runtime::trace::{Level, Tracer};
use opgauge_runtime::{MethodOptions, Program, Registry, Tensor, TensorMeta, Verification};
use rstest::rstest;

use crate::support::{Sandbox, read_tensors, repository};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn inputs(plan: &Plan, folder: &std::path::Path) -> Vec<(usize, Tensor)> {
    let stored = read_tensors(&folder.join("inputs.safetensors")).into_iter();
    let inputs = stored.filter_map(|(key, (_, sizes, bytes))| {
        let position: usize = key.parse().unwrap();
        let meta =
            TensorMeta::new(plan.tensor(plan.inputs[position])?.meta.dtype(), &sizes).ok()?;
        Some((position, Tensor::from_bytes(meta, bytes).ok()?))
    });
    inputs.collect()
}

/// The allocations of one execution of a case folder's program once it is warm, if it runs.
fn steady_allocations(
    folder: &std::path::Path,
    registry: &Registry,
    options: MethodOptions,
) -> Option<u64> {
    let program = Program::open(folder.join("program.pte"), Verification::Minimal).unwrap();
    let inputs = inputs(&program.plan("forward").unwrap(), folder);
    let mut method = program.load_method_with("forward", registry, options).unwrap();
    let mut execute = || {
        let before = ALLOCATIONS.get();
        inputs.iter().try_for_each(|(position, input)| method.set_input(*position, input)).ok()?;
        method.execute().ok().map(|()| ALLOCATIONS.get() - before)
    };
    (0..3).map(|_| execute()).last()?
}

#[rstest]
fn a_warm_model_allocates_nothing(
    #[values(
        "convnet",
        "convnet-channels-last",
        "gpt2",
        "lstm",
        "kv-cache",
        "map",
        "cond-true",
        "dynamic-batch"
    )]
    model: &str,
) {
    let (folder, registry) =
        (repository("tests/programs/models").join(model), Registry::portable());
    assert_eq!(steady_allocations(&folder, &registry, MethodOptions::new()), Some(0));
    let observer = Tracer::with_handler(|_, _| {}).level(Level::Operators);
    assert_eq!(
        steady_allocations(&folder, &registry, MethodOptions::new().tracer(observer)),
        Some(0)
    );
}

#[test]
fn no_portable_kernel_allocates_when_it_is_warm() {
    let (sandbox, registry) = (Sandbox::new(), Registry::portable());
    sandbox.opgauge("gen --out cases --cases 700").exits(0);
    let counts = sandbox.list("cases").into_iter().filter_map(|name| {
        let folder = sandbox.path("cases").join(&name);
        Some((name, steady_allocations(&folder, &registry, MethodOptions::new())?))
    });
    let (quiet, allocating): (Vec<_>, Vec<_>) = counts.partition(|(_, count)| *count == 0);
    assert_eq!(allocating, []);
    assert!(quiet.len() > 630, "only {} cases ran", quiet.len());
}
