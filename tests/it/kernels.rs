//! The kernel registry, the kernel context and temporary memory, seen through a controllable kernel.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use opgauge_runtime::{
    ErrorCode, KernelContext, KernelKey, Method, MethodOptions, Registry, Result, TempAllocator,
    Tensor,
};
use rstest::rstest;

use crate::support::feature;

const ADD: &str = "aten::add.out";
/// Both operands, the result, and the result again as the return value.
const KEY: &str = "v1/6;0,1|6;0,1|6;0,1|6;0,1";

#[derive(Default)]
struct Control {
    calls: usize,
    fails_with: Option<ErrorCode>,
    asks_for: usize,
    received: usize,
}

type Shared<T> = Arc<Mutex<T>>;

fn load(registry: &Registry, options: MethodOptions) -> Result<Method> {
    let mut method = feature("add").load_method_with("forward", registry, options)?;
    (0..2).try_for_each(|input| {
        method.set_input(input, &Tensor::from_slice(&[2, 2], &[1.0f32; 4])?)
    })?;
    Ok(method)
}

fn controlled(options: MethodOptions) -> (Method, Shared<Control>) {
    let (mut registry, control) = (Registry::new(), Shared::<Control>::default());
    let shared = Arc::clone(&control);
    let kernel = move |context: &KernelContext| {
        let mut control = shared.lock().unwrap();
        control.calls += 1;
        let memory = context.temp::<u8>(control.asks_for)?;
        memory.fill(0xff);
        control.received += memory.len();
        control.fails_with.map_or(Ok(()), |code| context.fail(code, "as told"))
    };
    registry.register_keyed(ADD, KEY.parse().unwrap(), kernel).unwrap();
    (load(&registry, options).unwrap(), control)
}

#[test]
fn each_execution_calls_the_kernel_once() {
    let (mut method, control) = controlled(MethodOptions::new());
    for calls in 0..3 {
        assert_eq!(control.lock().unwrap().calls, calls);
        method.execute().unwrap();
    }
}

#[test]
fn a_kernels_error_code_reaches_the_caller_and_the_method_runs_again() {
    let (mut method, control) = controlled(MethodOptions::new());
    for (calls, code) in
        (1..).zip([Some(ErrorCode::InvalidArgument), Some(ErrorCode::MemoryAllocationFailed), None])
    {
        control.lock().unwrap().fails_with = code;
        let error = method.execute().err();
        assert_eq!(error.as_ref().map(|error| error.code()), code);
        assert!(
            error.is_none_or(|error| error.message() == "instruction 0 (aten::add.out): as told")
        );
        assert_eq!(method.output(0).is_ok(), code.is_none());
        assert_eq!(control.lock().unwrap().calls, calls);
    }
}

#[test]
fn temporary_memory_comes_from_a_default_allocator() {
    let (mut method, control) = controlled(MethodOptions::new());
    for (bytes, calls, total) in [(4, 1, 4), (8, 2, 12)] {
        control.lock().unwrap().asks_for = bytes;
        method.execute().unwrap();
        let control = control.lock().unwrap();
        assert_eq!((control.calls, control.received), (calls, total));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Ledger {
    allocations: usize,
    resets: usize,
    held: usize,
    total: usize,
}

struct Counting(Shared<Ledger>);

impl TempAllocator for Counting {
    fn allocate(&self, layout: Layout) -> Option<&mut [MaybeUninit<u8>]> {
        let mut ledger = self.0.lock().unwrap();
        ledger.allocations += 1;
        ledger.held += layout.size();
        ledger.total += layout.size();
        Some(Box::leak(Box::new_uninit_slice(layout.size())))
    }

    fn reset(&mut self) {
        let mut ledger = self.0.lock().unwrap();
        (ledger.resets, ledger.held) = (ledger.resets + 1, 0);
    }
}

#[test]
fn a_users_allocator_serves_the_kernel_and_is_reset_after_each_call() {
    let ledger = Shared::default();
    let (mut method, control) =
        controlled(MethodOptions::new().temp_allocator(Counting(Arc::clone(&ledger))));
    for (bytes, fails_with, calls, total) in
        [(4, None, 1, 4), (8, None, 2, 12), (1, Some(ErrorCode::Internal), 3, 13)]
    {
        *control.lock().unwrap() = Control { asks_for: bytes, fails_with, ..Control::default() };
        assert_eq!(method.execute().is_ok(), fails_with.is_none());
        assert_eq!(
            *ledger.lock().unwrap(),
            Ledger { allocations: calls, resets: calls, held: 0, total }
        );
    }
}

#[rstest]
fn temporary_memory_past_the_limit_is_an_error(#[values(1 << 20, usize::MAX)] bytes: usize) {
    let (mut method, control) = controlled(MethodOptions::new().memory_limit(1 << 16));
    control.lock().unwrap().asks_for = bytes;
    assert_eq!(method.execute().unwrap_err().code(), ErrorCode::MemoryAllocationFailed);
}

fn filling(value: f32) -> impl Fn(&KernelContext) -> Result<()> {
    move |context| context.output(3)?.data_mut().map(|result| result.fill(value))
}

#[rstest]
#[case::exact_key(KEY, 2.0)]
#[case::other_dtype("v1/7;0,1|7;0,1|7;0,1|7;0,1", 1.0)]
#[case::other_order("v1/6;1,0|6;0,1|6;0,1|6;0,1", 1.0)]
#[case::no_return_slot("v1/6;0,1|6;0,1|6;0,1", 1.0)]
fn only_an_exact_key_wins_over_the_fallback(#[case] key: &str, #[case] expected: f32) {
    let mut registry = Registry::new();
    registry.register(ADD, filling(1.0)).unwrap();
    registry.register_keyed(ADD, key.parse().unwrap(), filling(2.0)).unwrap();
    let mut method = load(&registry, MethodOptions::new()).unwrap();
    method.execute().unwrap();
    assert_eq!(method.output(0).unwrap().to_vec::<f32>().unwrap(), [expected; 4]);
}

#[test]
fn a_missing_kernel_is_named_when_the_method_loads() {
    let mut registry = Registry::new();
    let error = load(&registry, MethodOptions::new()).unwrap_err();
    assert_eq!((error.code(), error.message().contains(ADD)), (ErrorCode::OperatorMissing, true));
    registry.register_keyed(ADD, "v1/6;".parse().unwrap(), filling(0.0)).unwrap();
    assert!(load(&registry, MethodOptions::new()).unwrap_err().message().contains(KEY));
}

#[test]
fn a_duplicate_is_refused() {
    let mut registry = Registry::portable();
    assert_eq!(
        registry.register(ADD, filling(0.0)).unwrap_err().code(),
        ErrorCode::AlreadyRegistered
    );
    registry.register_keyed(ADD, KEY.parse().unwrap(), filling(0.0)).unwrap();
    let error = registry.register_keyed(ADD, KEY.parse().unwrap(), filling(0.0)).unwrap_err();
    assert_eq!(error.code(), ErrorCode::AlreadyRegistered);
}

#[rstest]
#[case(KEY, true)]
#[case("v1/4;|15;0,2,3,1", true)]
#[case("v2/6;0", false)]
#[case("v1/6;0,0", false)]
#[case("v1/99;0", false)]
#[case("v1/", false)]
fn keys_read_back_as_they_were_written(#[case] text: &str, #[case] is_valid: bool) {
    assert_eq!(
        text.parse::<KernelKey>().ok().map(|key| key.to_string()),
        is_valid.then(|| text.into())
    );
}

#[rstest]
#[case::wrong_kind(|context: &KernelContext| context.int(0).map(drop), ErrorCode::InvalidType)]
#[case::wrong_dtype(|context: &KernelContext| context.tensor(0)?.data::<i32>().map(drop), ErrorCode::InvalidArgument)]
#[case::past_the_arguments(|context: &KernelContext| context.tensor(9).map(drop), ErrorCode::InvalidProgram)]
#[case::output_twice(|context: &KernelContext| context.output(3).and(context.output(4)).map(drop), ErrorCode::InvalidArgument)]
#[case::input_as_output(|context: &KernelContext| context.tensor(0).and(context.output(0)).map(drop), ErrorCode::InvalidArgument)]
#[case::static_resize(|context: &KernelContext| context.output(3)?.resize(&[4, 1]), ErrorCode::InvalidArgument)]
fn misusing_the_context_is_an_error(
    #[case] kernel: fn(&KernelContext) -> Result<()>,
    #[case] code: ErrorCode,
) {
    let mut registry = Registry::new();
    registry.register(ADD, kernel).unwrap();
    assert_eq!(load(&registry, MethodOptions::new()).unwrap().execute().unwrap_err().code(), code);
}
