//! Loading and running programs that the real exporter wrote, and damaged copies of them.

use std::sync::LazyLock;

use opgauge_runtime::internal::plan::Value;
use opgauge_runtime::{
    Delegate, ErrorCode, ExternalData, KernelContext, Method, MethodOptions, Program, Registry,
    Result, Scalar, Tensor, Verification,
};
use proptest::prelude::*;
use rstest::rstest;

use crate::support::{feature, feature_path, repository, seeded};

fn floats(sizes: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_slice(sizes, values).unwrap()
}

fn call(method: &mut Method, inputs: &[Tensor]) -> Vec<f32> {
    inputs.iter().enumerate().for_each(|(index, input)| method.set_input(index, input).unwrap());
    method.execute().unwrap();
    method.output(0).unwrap().to_vec().unwrap()
}

fn forward(name: &str) -> Method {
    feature(name).load_method("forward", &Registry::portable()).unwrap()
}

fn square(first: f32) -> Tensor {
    floats(&[2, 2], &[first, 2.0, 3.0, 4.0])
}

#[rstest]
fn a_method_runs_again_on_new_inputs(#[values("add", "unplanned")] name: &str) {
    let mut method = forward(name);
    assert_eq!(call(&mut method, &[square(1.0), square(1.0)]), [2.0, 4.0, 6.0, 8.0]);
    assert_eq!(call(&mut method, &[square(5.0), square(7.0)]), [12.0, 4.0, 6.0, 8.0]);
}

#[test]
fn an_input_may_come_in_any_dimension_order() {
    let transposed = square(1.0).into_dim_order(&[1, 0]).unwrap();
    assert_eq!(transposed.bytes(), floats(&[4], &[1.0, 3.0, 2.0, 4.0]).bytes());
    assert_eq!(call(&mut forward("add"), &[transposed, square(0.0)]), [1.0, 4.0, 6.0, 8.0]);
}

#[test]
fn calls_out_of_order_and_wrong_inputs_are_errors() {
    let mut method = forward("add");
    assert_eq!(method.execute().unwrap_err().code(), ErrorCode::InvalidState);
    assert_eq!(method.output(0).unwrap_err().code(), ErrorCode::InvalidState);
    for (index, input) in [
        (0, floats(&[4], &[0.0; 4])),
        (0, Tensor::from_slice(&[2, 2], &[0; 4]).unwrap()),
        (2, square(0.0)),
    ] {
        assert_eq!(method.set_input(index, &input).unwrap_err().code(), ErrorCode::InvalidArgument);
    }
}

#[test]
fn methods_are_loaded_by_name() {
    let (program, registry) = (feature("methods"), Registry::portable());
    assert_eq!(program.method_names().collect::<Vec<_>>(), ["negate", "plus"]);
    assert_eq!(
        call(
            &mut program.load_method("negate", &registry).unwrap(),
            &[floats(&[3], &[1.0, 2.0, 3.0])]
        ),
        [-1.0, -2.0, -3.0]
    );
    let error = program.load_method("forward", &registry).unwrap_err();
    assert_eq!(
        (error.code(), error.message().contains("\"negate\", \"plus\"")),
        (ErrorCode::NotFound, true)
    );
}

#[test]
fn a_mutable_buffer_starts_from_its_stored_value_and_persists() {
    let (mut method, step) = (forward("counter"), [floats(&[2], &[1.0, 2.0])]);
    assert_eq!(call(&mut method, &step), [22.0, 44.0]);
    assert_eq!(call(&mut method, &step), [24.0, 48.0]);
    assert_eq!(call(&mut forward("counter"), &step), [22.0, 44.0]);
}

#[test]
fn an_in_place_call_may_return_its_argument_as_another_value() {
    let mut method = forward("returned");
    for _ in 0..2 {
        assert_eq!(call(&mut method, &[floats(&[2], &[5.0, 7.0])]), [30.0, 10.0, 14.0, 42.0]);
    }
}

#[test]
fn dynamic_sizes_and_numbers_flow_through_a_method() {
    let mut method = forward("numbers");
    for rows in [3, 8, 1] {
        assert_eq!(
            call(&mut method, &[floats(&[rows, 2], &vec![1.0; rows * 2])]),
            vec![1.5; rows * 2]
        );
        assert_eq!(method.scalar_output(1).unwrap(), Scalar::Int(rows as i64 * 3 + 1));
    }
    assert_eq!(
        method.set_input(0, &floats(&[9, 2], &[0.0; 18])).unwrap_err().code(),
        ErrorCode::InvalidArgument
    );
    method.set_scalar_input(1, Scalar::Double(0.5)).unwrap();
    for (index, other) in [(1, Scalar::Double(f64::NAN)), (2, Scalar::Bool(false))] {
        let refusal = method.set_scalar_input(index, other).unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
    }
    assert_eq!(
        method.set_scalar_input(1, Scalar::Bool(true)).unwrap_err().code(),
        ErrorCode::InvalidType
    );
}

#[test]
fn both_branches_of_a_cond_run_in_one_method() {
    let program = Program::open(
        repository("tests/programs/models/cond-true/program.pte"),
        Verification::Minimal,
    )
    .unwrap();
    let mut method = program.load_method("forward", &Registry::portable()).unwrap();
    let mut at = |value: f32| call(&mut method, &[floats(&[3, 4], &[value; 12])])[0];
    let (first, other, again) = (at(1.0), at(-1.0), at(1.0));
    assert_eq!(first, again);
    assert!(
        (first - 1f32.sin()).fract().abs() < 1e-6
            && (other / 1f32.cos() - (other / 1f32.cos()).round()).abs() < 1e-6
    );
}

struct Adder;

impl Delegate for Adder {
    fn execute(&mut self, context: &KernelContext) -> Result<()> {
        let (a, b) = (context.tensor(0)?.data::<f32>()?, context.tensor(1)?.data::<f32>()?);
        context
            .output(2)?
            .data_mut::<f32>()?
            .iter_mut()
            .enumerate()
            .for_each(|(at, sum)| *sum = a[at] + b[at]);
        Ok(())
    }
}

#[test]
fn a_delegate_runs_once_it_is_registered() {
    let (program, mut registry) = (feature("delegated"), Registry::portable());
    let error = program.load_method("forward", &registry).unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (ErrorCode::NotFound, "delegate \"XnnpackBackend\" is not registered")
    );
    let registered = registry.register_delegate("XnnpackBackend", |init| {
        assert_eq!(&init.payload()[4..8], b"XH00");
        Ok(Box::new(Adder))
    });
    registered.unwrap();
    assert_eq!(
        call(&mut program.load_method("forward", &registry).unwrap(), &[square(1.0), square(2.0)]),
        [3.0, 4.0, 6.0, 8.0]
    );
}

#[test]
fn weights_are_read_where_they_lie_in_the_file() {
    let program = Program::open(
        repository("tests/programs/models/convnet/program.pte"),
        Verification::Minimal,
    )
    .unwrap();
    let (mut registry, file) = (Registry::portable(), program.bytes().as_ptr_range());
    let file = file.start.addr()..file.end.addr();
    registry.take_fallback("aten::convolution.out");
    let kernel = move |context: &KernelContext| match file
        .contains(&context.tensor(1)?.bytes().as_ptr().addr())
    {
        true => context.fail(ErrorCode::NotImplemented, "in place"),
        false => context.fail(ErrorCode::Internal, "copied"),
    };
    registry.register("aten::convolution.out", kernel).unwrap();
    assert_eq!(
        run_on_zeros(&program, &registry, MethodOptions::new()).unwrap_err().code(),
        ErrorCode::NotImplemented
    );
}

#[test]
fn a_method_above_the_memory_limit_is_refused() {
    let error = feature("add")
        .load_method_with("forward", &Registry::portable(), MethodOptions::new().memory_limit(47))
        .unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (
            ErrorCode::MemoryAllocationFailed,
            "the method asks for 48 bytes of memory, above the limit of 47"
        )
    );
}

/// `add.pte` with another size for its arena.
pub fn with_arena(size: i64) -> Vec<u8> {
    let mut bytes = std::fs::read(feature_path("add")).unwrap();
    let sizes = [&2u32.to_le_bytes()[..], &0i64.to_le_bytes(), &48i64.to_le_bytes()].concat();
    let at = bytes.windows(sizes.len()).position(|window| window == sizes).unwrap() + 12;
    bytes[at..at + 8].copy_from_slice(&size.to_le_bytes());
    bytes
}

#[test]
fn an_allocation_that_fails_is_an_error() {
    let program =
        Program::from_bytes(with_arena(1 << 60), Verification::InternalConsistency).unwrap();
    let error = program
        .load_method_with(
            "forward",
            &Registry::portable(),
            MethodOptions::new().memory_limit(usize::MAX),
        )
        .unwrap_err();
    assert_eq!(error.code(), ErrorCode::MemoryAllocationFailed);
}

#[test]
fn minimal_verification_leaves_a_methods_faults_until_it_is_loaded() {
    let error = Program::from_bytes(with_arena(16), Verification::InternalConsistency).unwrap_err();
    assert!(error.message().contains("does not fit its arena"), "{error}");
    let program = Program::from_bytes(with_arena(16), Verification::Minimal).unwrap();
    assert_eq!(program.load_method("forward", &Registry::portable()).unwrap_err(), error);
}

fn run_on_zeros(program: &Program, registry: &Registry, options: MethodOptions) -> Result<()> {
    let (plan, mut method) =
        (program.plan("forward")?, program.load_method_with("forward", registry, options)?);
    for (index, &input) in plan.inputs.iter().enumerate() {
        if let Value::Tensor(tensor) = plan.values[input] {
            let meta = plan.tensors[tensor].meta.clone();
            method.set_input(
                index,
                &Tensor::from_bytes(meta.clone(), vec![0; meta.byte_len().min(1 << 22)])?,
            )?;
        }
    }
    method.execute()?;
    (0..method.output_count()).for_each(|index| drop(method.output(index)));
    Ok(())
}

/// A program, and its weights file if it has one.
type Sample = (Vec<u8>, Option<Vec<u8>>);

/// `map` is left out: a damaged loop runs to the instruction limit, which is slow.
static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let paths = glob::glob(repository("tests/programs/**/*.pte").to_str().unwrap())
        .unwrap()
        .map(|path| path.unwrap());
    let paths = paths.filter(|path| !path.to_string_lossy().contains("/map/"));
    paths
        .map(|path| (std::fs::read(&path).unwrap(), std::fs::read(path.with_extension("ptd")).ok()))
        .collect()
});

static PORTABLE: LazyLock<Registry> = LazyLock::new(Registry::portable);

fn damage() -> impl Strategy<Value = Vec<(prop::sample::Index, u8)>> {
    prop::collection::vec(
        (any::<prop::sample::Index>(), prop_oneof![any::<u8>(), 0..4u8, Just(0xff), Just(0x7f)]),
        1..4,
    )
}

proptest! {
    #![proptest_config(seeded(20_000))]

    #[test]
    fn a_damaged_program_gives_an_error_or_runs(sample: prop::sample::Index, edits in damage(), in_weights: bool) {
        let (mut program, mut weights) = sample.get(&SAMPLES).clone();
        let target = weights.as_mut().filter(|_| in_weights).unwrap_or(&mut program);
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(target) = byte);
        let strict = Program::from_bytes(program.clone(), Verification::InternalConsistency);
        let Ok(lenient) = Program::from_bytes(program, Verification::Minimal) else {
            prop_assert!(strict.is_err());
            return Ok(());
        };
        prop_assert!(strict.is_err() || lenient.method_names().all(|name| lenient.plan(name).is_ok()));
        let options = MethodOptions::new().memory_limit(1 << 22);
        let options = match weights.map(ExternalData::from_bytes) {
            Some(Ok(weights)) => options.external_data(weights),
            _ => options,
        };
        prop_assert!(run_on_zeros(&lenient, &PORTABLE, options).err().is_none_or(|error| !error.message().is_empty()));
    }
}

#[test]
fn every_cut_of_a_program_with_weights_is_refused() {
    let bytes = std::fs::read(repository("tests/programs/models/convnet/program.pte")).unwrap();
    for len in 0..bytes.len() {
        assert!(
            Program::from_bytes(bytes[..len].to_vec(), Verification::Minimal).is_err(),
            "{len} bytes loaded"
        );
    }
}
