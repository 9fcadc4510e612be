//! `opgauge exec`.

use safetensors::Dtype;

use crate::support::{Sandbox, floats, read_tensors, repository, tensor_file};

#[test]
fn files_are_row_major_whatever_order_the_program_declares() {
    let (sandbox, case) = (Sandbox::new(), "tests/programs/reported/flip-channels-last");
    sandbox
        .opgauge(&format!(
            "exec @{case}/program.pte --input @{case}/inputs.safetensors --output out.safetensors"
        ))
        .exits(0);
    assert_eq!(
        read_tensors(&sandbox.path("out.safetensors")),
        read_tensors(&repository(case).join("expected.safetensors"))
    );
}

#[test]
fn numbers_are_tensors_of_rank_zero_and_none_is_left_out() {
    let sandbox = Sandbox::new();
    sandbox.write("in", tensor_file(&[("0", floats(&[1, 2], &[1.0, 2.0]))]));
    sandbox.opgauge("exec @tests/programs/features/numbers.pte --input in --output out").exits(0);
    let outputs = read_tensors(&sandbox.path("out"));
    assert_eq!(outputs.keys().collect::<Vec<_>>(), ["0", "1", "3"]);
    assert_eq!(outputs["0"], floats(&[2], &[1.5, 2.5]));
    assert_eq!(outputs["1"], (Dtype::I64, vec![], 4i64.to_le_bytes().into()));
}

#[test]
fn a_method_is_chosen_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("in", tensor_file(&[("0", floats(&[3], &[1.0, 2.0, 3.0]))]));
    sandbox
        .opgauge(
            "exec @tests/programs/features/methods.pte --method negate --input in --output out",
        )
        .exits(0);
    assert_eq!(read_tensors(&sandbox.path("out"))["0"], floats(&[3], &[-1.0, -2.0, -3.0]));
}

#[test]
fn an_execution_that_fails_exits_with_one_and_keeps_the_old_output() {
    let (sandbox, case) = (Sandbox::new(), "@tests/programs/reported/pad-negative");
    sandbox.write("out", "old");
    let ran = sandbox.opgauge(&format!("exec {case}/program.pte --input {case}/inputs.safetensors --output out --backend faulty")).exits(1);
    assert!(
        ran.stderr.contains("program.pte") && ran.stderr.contains("padding must not be negative"),
        "{}",
        ran.stderr
    );
    assert_eq!(sandbox.read("out"), "old");
}
