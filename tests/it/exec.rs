//! `opgauge exec`.

use std::io::{Cursor, Write};

use rstest::rstest;
use safetensors::Dtype;

use crate::support::{Ran, Sandbox, floats, read_tensors, repository, tensor_file};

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

#[rstest]
#[case(0.5, 1, None)]
#[case(0.50001, 1, None)]
#[case(0.501, 1, Some("input 1: it is 0.501, but the program was exported for 0.5"))]
#[case(0.5, 0, Some("input 2: it is false, but the program was exported for true"))]
fn a_number_must_be_the_exported_one(
    #[case] step: f64,
    #[case] flag: u8,
    #[case] refusal: Option<&str>,
) {
    let (step, flag) =
        ((Dtype::F64, vec![], step.to_le_bytes().into()), (Dtype::BOOL, vec![], vec![flag]));
    let sandbox = Sandbox::new();
    sandbox
        .write("in", tensor_file(&[("0", floats(&[1, 2], &[1.0, 2.0])), ("1", step), ("2", flag)]));
    let ran = sandbox.opgauge("exec @tests/programs/features/numbers.pte --input in --output out");
    match refusal {
        Some(why) => ran.complains(&["in: it does not fit", why]),
        None => drop(ran.exits(0)),
    }
}

fn zipped(members: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn npz(numbers: &[(&str, f32)]) -> Vec<u8> {
    let header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1,)}\n";
    zipped(numbers.iter().map(|(name, number)| {
        let parts =
            [&b"\x93NUMPY\x01\0"[..], &[header.len() as u8, 0], header, &number.to_le_bytes()];
        (format!("{name}.npy"), parts.concat())
    }))
}

fn safetensors(numbers: &[(&str, f32)]) -> Vec<u8> {
    let tensors = numbers.iter().map(|&(name, number)| (name, floats(&[1], &[number])));
    tensor_file(&tensors.collect::<Vec<_>>())
}

const DIFFERENCE: &str = "input a f32[1] = [0]\ninput b f32[1] = [0]\ny f32[1] = sub.out(a, b)";
const NEGATIVE: &str = "input a f32[1] = [0]\ny f32[1] = neg.out(a)";

fn exec(sandbox: &Sandbox, program: &str, inputs: Vec<u8>) -> Ran {
    sandbox.write("a.case", format!("opgauge 1\n{program}\noutput y\n")).write("in", inputs);
    sandbox.opgauge("convert a.case a").exits(0);
    sandbox.opgauge("exec a/program.pte --input in --output out")
}

#[rstest]
#[case(DIFFERENCE, &[("1", 1.0), ("0", 5.0)], Ok(4.0))]
#[case(DIFFERENCE, &[("input_1", 1.0), ("input_0", 5.0)], Ok(4.0))]
#[case(DIFFERENCE, &[("input1", 1.0), ("arr_0", 5.0)], Ok(4.0))]
#[case(NEGATIVE, &[("image", 5.0)], Ok(-5.0))]
#[case(DIFFERENCE, &[("b", 1.0), ("a", 5.0)], Err("in: the key \"a\" is not a position"))]
#[case(DIFFERENCE, &[("output_1", 1.0), ("output_0", 5.0)], Err("is not a position"))]
#[case(DIFFERENCE, &[("input_1", 5.0), ("input_2", 1.0)], Err("input 0: it is missing"))]
#[case(DIFFERENCE, &[("0", 1.0), ("input_0", 5.0)], Err("both stand for input 0"))]
#[case(NEGATIVE, &[("image", 5.0), ("label", 1.0)], Err("is not a position"))]
fn names_place_inputs_alike_in_both_formats(
    #[case] program: &str,
    #[case] inputs: &[(&str, f32)],
    #[case] wanted: Result<f32, &str>,
    #[values(npz, safetensors)] encode: fn(&[(&str, f32)]) -> Vec<u8>,
) {
    let sandbox = Sandbox::new();
    let ran = exec(&sandbox, program, encode(inputs));
    match wanted {
        Err(why) => ran.complains(&[why]),
        Ok(result) => {
            ran.exits(0);
            assert_eq!(read_tensors(&sandbox.path("out"))["0"], floats(&[1], &[result]));
        }
    }
}

#[rstest]
#[case::zip(zipped([("in/data.pkl".into(), b"\x80\x02.".into())]))]
#[case::legacy(b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.".into())]
fn a_file_of_torch_save_is_called_that(#[case] file: Vec<u8>) {
    exec(&Sandbox::new(), NEGATIVE, file).complains(&["in: ", "torch.save", "save_file"]);
}
