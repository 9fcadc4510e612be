//! Bad files and bad usage: exit 2, a message with the file and the cause, and no output.

use rstest::rstest;
use safetensors::Dtype;

use crate::check::NEGATE;
use crate::programs::with_arena;
use crate::support::{Sandbox, feature_path, floats, repository, tensor_file};

fn add() -> Vec<u8> {
    std::fs::read(feature_path("add")).unwrap()
}

fn two_inputs() -> Vec<u8> {
    tensor_file(&[("0", floats(&[2, 2], &[1.0; 4])), ("1", floats(&[2, 2], &[1.0; 4]))])
}

fn renamed_operator() -> Vec<u8> {
    let mut bytes = add();
    let at = bytes.windows(9).position(|window| window == b"aten::add").unwrap();
    bytes[at + 6..at + 9].copy_from_slice(b"xyz");
    bytes
}

#[track_caller]
fn exec_refuses(program: Vec<u8>, inputs: Vec<u8>, parts: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.write("model.pte", program).write("in.safetensors", inputs);
    sandbox.opgauge("exec model.pte --input in.safetensors --output out").complains(parts);
    assert_eq!(sandbox.list("."), ["in.safetensors", "model.pte"]);
}

#[rstest]
#[case::empty(Vec::new(), "the file is empty")]
#[case::foreign(b"\x89PNG\r\n\x1a\n and more".to_vec(), "not an ExecuTorch program")]
#[case::cut(add()[..400].to_vec(), "cut short")]
#[case::damaged(with_arena(-1), "an arena has size -1")]
#[case::greedy(with_arena(1 << 40), "above the limit of 2147483648 (--memory-limit raises it)")]
#[case::missing_operator(renamed_operator(), "aten::xyz.out")]
#[case::missing_delegate(std::fs::read(feature_path("delegated")).unwrap(), "XnnpackBackend")]
#[case::missing_method(std::fs::read(feature_path("methods")).unwrap(), "there is no method \"forward\"")]
#[case::missing_weights(std::fs::read(repository("tests/programs/models/external-weights/program.pte")).unwrap(), ".ptd")]
fn a_bad_program(#[case] program: Vec<u8>, #[case] cause: &str) {
    exec_refuses(program, two_inputs(), &["model.pte", cause]);
}

#[rstest]
#[case::cut(two_inputs()[..150].to_vec(), "not a whole safetensors file")]
#[case::wrong_dtype(tensor_file(&[("0", (Dtype::I32, vec![2, 2], vec![0; 16]))]), "input 0: it is i32[2,2], and the program wants f32[2,2]")]
#[case::wrong_shape(tensor_file(&[("0", floats(&[4], &[0.0; 4]))]), "input 0: it is f32[4]")]
#[case::missing(tensor_file(&[("0", floats(&[2, 2], &[0.0; 4]))]), "input 1: it is missing")]
#[case::named(tensor_file(&[("x", floats(&[], &[0.0]))]), "the key \"x\" is not a position")]
#[case::extra(tensor_file(&["0", "1", "2"].map(|key| (key, floats(&[2, 2], &[0.0; 4])))), "no tensor as input 2")]
fn bad_inputs(#[case] inputs: Vec<u8>, #[case] cause: &str) {
    exec_refuses(add(), inputs, &["in.safetensors", cause]);
}

#[test]
fn the_memory_limit_can_be_raised_until_the_allocation_itself_fails() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in", two_inputs())
        .write("large.pte", with_arena(3 << 30))
        .write("huge.pte", with_arena(1 << 60));
    sandbox.opgauge("exec large.pte --input in --output out --memory-limit 4G").exits(0);
    sandbox
        .opgauge("exec huge.pte --input in --output out --memory-limit 2000000T")
        .complains(&["huge.pte", "could not allocate"]);
}

#[test]
fn weights_that_are_cut_or_foreign() {
    let (sandbox, case) = (Sandbox::new(), "tests/programs/models/external-weights");
    let weights = std::fs::read(repository(case).join("program.ptd")).unwrap();
    for (bytes, cause) in
        [(weights[..2000].to_vec(), "cut short"), (add(), "not an ExecuTorch weights file")]
    {
        sandbox.write("w.ptd", bytes).opgauge(&format!("exec @{case}/program.pte --input @{case}/inputs.safetensors --output out --data w.ptd")).complains(&["w.ptd", cause]);
    }
}

#[rstest]
#[case("opgauge 1", "opgauge 2", "1:9: this is a fixture of version 2")]
#[case("input", "inptu", "2:1: unknown statement \"inptu\"; did you mean \"input\"?")]
#[case("x f32", "x f33", "2:9: unknown dtype \"f33\"")]
#[case("[1, 2]", "[1, 2, 3]", "2:18: f32[2] needs 2 values, not 3")]
#[case("[1, 2]", "[1, two]", "2:22: expected a number, found \"two\"")]
#[case("x f32[2] = [1, 2]", "x u8[2] = [1, 256]", "2:21: expected a whole number from 0 to 255")]
#[case("x f32[2]", "x f32[99999,99999]", "2:12: a tensor may have at most")]
#[case("neg.out", "ng.out", "3:12: unknown operator \"ng.out\"; did you mean \"neg.out\"?")]
#[case(
    "neg.out(x)",
    "add.out(x, x, alpah=2)",
    "3:26: add.out has no argument \"alpah\"; did you mean \"alpha\"?"
)]
#[case("neg.out(x)", "add.out(x)", "3:12: add.out needs the argument \"other\"")]
#[case("neg.out(x)", "neg.out(z)", "3:20: unknown tensor \"z\"")]
#[case("y f32[2]", "y f32[3]", "5:12: f32[3] needs 3 values, not 2")]
#[case("neg.out(x)", "isnan.out(x)", "3:12: y is declared as f32[2], but the call gives bool[2]")]
#[case("neg.out(x)", "flip.out(x, [3])", "3:12: the call is invalid: a dimension is out of range")]
#[case("output y\nexpect y = [-1, -2]\n", "", "4:1: the fixture has no \"output\" line")]
#[case("[1, 2]", "draw(normel)", "2:23: unknown class of values \"normel\"; did you mean")]
#[case("[1, 2]", "draw(ints(3, 1))", "2:27: a range is two numbers, the lesser first")]
#[case("[1, 2]", "draw(reals(0, inf))", "2:23: this range is too wide")]
#[case("[1, 2]", "draw(unit, seed=1, seed=2)", "2:37: argument \"seed\" is given twice")]
#[case("[1, 2]", "draw(peak, period=0)", "2:36: expected a whole number from 1 to")]
#[case("[1, 2]", "draw(unit, strides=[1,1])", "2:29: strides needs one number for each")]
#[case("output y", "output y\nmemory guard", "5:8: unknown setting of memory \"guard\"")]
#[case("output y", "output y\nmemory sliced, strided", "5:16: this contradicts an earlier")]
#[case("output y", "output y\nmemory reloaded", "5:8: reloaded needs a const")]
#[case("output y", "output y\nmemory in_place(y)", "5:8: in_place needs one valid")]
fn a_mistyped_fixture(#[case] right: &str, #[case] wrong: &str, #[case] message: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("good.case", NEGATE).write("typo.case", NEGATE.replacen(right, wrong, 1));
    sandbox.opgauge("check . --json report.json").complains(&[&format!("typo.case:{message}")]);
    assert!(!sandbox.path("report.json").exists());
}

#[rstest]
#[case("run --backend portabel", "did you mean \"portable\"?")]
#[case("run --ops addd.out", "did you mean \"add.out\"?")]
#[case("run --ops [", "is not a glob")]
#[case("run --cases 0", "--cases")]
#[case("run --time nan", "positive number of seconds")]
#[case("run --cases 5 --time 5", "cannot be used with")]
#[case("run --out file/below", "file is not a folder")]
#[case("run --json folder", "folder: it is a folder")]
#[case("run --backend executorch --python ./nowhere", "pip install executorch==1.6.0")]
#[case("run --backend torch --python true", "pip install torch")]
#[case("run --backend worker:false", "backend worker:false cannot start: exited with code 1")]
#[case("check absent.case", "absent.case: No such file")]
#[case("check folder", "folder: there is no .case file")]
#[case("exec folder --input file --output out", "folder: not a regular file")]
fn bad_usage(#[case] arguments: &str, #[case] message: &str) {
    Sandbox::new()
        .write("file", "")
        .write("folder/other", "")
        .opgauge(arguments)
        .complains(&[message]);
}

#[rstest]
#[case("run --expect mine --json mine")]
#[case("check mine --html ./mine")]
#[case("merge mine --junit mine")]
#[case("exec mine --input in --output mine")]
#[case("exec m.pte --input in --output out --backend plugin:mine --trace mine")]
#[case("locate m.pte --input mine --json mine")]
#[case("profile m.pte --input in --json mine --html mine")]
#[case("bench m.pte --input in --data mine --json mine")]
#[case("compile mine --output mine")]
#[case("trace export mine --output mine")]
fn no_command_writes_over_a_file_that_it_was_given(#[case] arguments: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("mine", "kept").opgauge(arguments).complains(&["writing it would replace"]);
    assert_eq!(sandbox.read("mine"), "kept");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
fn a_full_disk_under_the_trace_is_no_finding() {
    let full = [("HL_TRACE_FILE", "/dev/full")];
    Sandbox::new()
        .opgauge_with("run --ops neg --cases 20", &full)
        .complains(&["HL_TRACE_FILE", "/dev/full"]);
}

#[test]
fn a_folder_with_nothing_to_check_is_refused_wherever_it_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("empty/notes.txt", "");
    sandbox.opgauge("check @fixtures/examples empty").complains(&["empty: there is no .case"]);
}
