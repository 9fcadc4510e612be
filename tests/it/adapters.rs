//! The adapters: `cmd:`, `python:`, `delegate:` and the C++ worker for ExecuTorch.

use std::process::Command;

use rstest::rstest;

use crate::installed;
use crate::processes::output_of;
use crate::support::{FORWARD, Sandbox, count, findings, repository, text};

const NEG: &str = "opgauge 1\ninput x f32[2] = [1, -2]\ny f32[2] = neg.out(x)\noutput y\n";

#[test]
fn a_command_that_is_right_passes_in_every_dtype_and_layout() {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", FORWARD);
    let operators = "flip,_fft_r2c,max.dim_max,copy_";
    sandbox
        .opgauge(&format!("run --backend cmd:run.sh --ops {operators} --cases 100 --json run.json"))
        .exits(0);
    assert!(count(&sandbox.json("run.json"), "pass") > 80);
}

#[test]
fn a_wrong_side_result_is_an_output_of_its_finding() {
    let (sandbox, mut found) = (Sandbox::new(), 0);
    let spoils_the_second =
        r#"grep -qa '"1"' "$3" || exit 0; truncate -s -1 "$3"; printf O >>"$3""#;
    let forward = FORWARD.trim_start_matches("exec ");
    sandbox.script("run.sh", &format!("{forward} || exit\n{spoils_the_second}"));
    for seed in 1..=12 {
        let run = "run --backend cmd:run.sh --ops var_mean --cases 1 --json run.json";
        sandbox.opgauge(&format!("{run} --seed {seed}")).exits(1);
        for finding in
            findings(&sandbox.json("run.json")).iter().filter(|it| it["symptom"] == "value")
        {
            assert!(text(finding, "fixture").contains("\noutput y0, y1\n"), "{finding:#}");
            found += 1;
        }
    }
    assert!(found >= 6);
}

#[rstest]
#[case("echo no such kernel; exit 3", "refused", "exited with code 3: no such kernel")]
#[case("kill -SEGV $$", "crash", "killed by SIGSEGV")]
#[case("exit 0", "crash", "exited with code 0 but left no proper outputs: outputs.safetensors")]
#[case(r#"echo junk >"$3""#, "crash", "exited with code 0 but left no proper outputs")]
#[case(r#"cp "$2" "$3""#, "value", "y[0] is 1; accepted: -1")]
#[case("sleep 600", "hang", "no answer")]
fn each_way_for_a_command_to_end_has_its_symptom(
    #[case] body: &str,
    #[case] symptom: &str,
    #[case] detail: &str,
) {
    let sandbox = Sandbox::new();
    sandbox.write("neg.case", NEG).script("run.sh", body);
    let timeout = if symptom == "hang" { "0.2" } else { "60" };
    sandbox
        .opgauge(&format!(
            "check neg.case --backend cmd:./run.sh --timeout {timeout} --json check.json"
        ))
        .exits(1);
    let report = sandbox.json("check.json");
    let [finding] = findings(&report) else { panic!("{report:#}") };
    assert_eq!(text(finding, "symptom"), symptom);
    assert!(text(finding, "detail").starts_with(detail), "{finding:#}");
}

#[rstest]
#[case::alone("", "zero_sign")]
#[case::before_a_crash("step\ninput x = [1]\n", "crash")]
fn the_sign_of_a_zero_hides_no_crash(#[case] second_step: &str, #[case] symptom: &str) {
    let sandbox = Sandbox::new();
    let first_step = "opgauge 1\ninput x f32[1] = [0]\ny f32[1] = neg.out(x)\noutput y\n";
    sandbox.write("a.case", format!("{first_step}{second_step}"));
    // The last byte of 1.0 is a question mark.
    sandbox.script("run.sh", r#"grep -q '?' "$2" && kill -SEGV $$; cp "$2" "$3""#);
    sandbox.opgauge("check a.case --backend cmd:./run.sh --json r.json").exits(1);
    assert_eq!(text(&findings(&sandbox.json("r.json"))[0], "symptom"), symptom);
}

#[test]
fn exit_77_is_unsupported_and_so_is_state() {
    let sandbox = Sandbox::new();
    sandbox.write("neg.case", NEG).script("skip.sh", "echo only on Tuesdays >&2; exit 77");
    sandbox.script("run.sh", FORWARD);
    let ran = sandbox.opgauge("check neg.case --backend cmd:skip.sh").exits(2);
    assert!(ran.stderr.contains("unsupported: only on Tuesdays"), "{}", ran.stderr);
    let ran = sandbox.opgauge("check @fixtures/examples --backend cmd:run.sh").exits(0);
    assert!(ran.stderr.contains("cache-update.case: unsupported: a command cannot keep state"));
}

#[rstest]
#[case("cmd:absent", "there is no program absent")]
#[case("cmd:neg.case", "neg.case is not executable")]
#[case("cmd:", "names no program")]
#[case("python:absent.py", "there is no file \"absent.py\"")]
#[case("delegate:absent.py", "there is no file \"absent.py\"")]
fn a_backend_that_is_not_there_is_named(#[case] backend: &str, #[case] complaint: &str) {
    let sandbox = Sandbox::new();
    sandbox
        .write("neg.case", NEG)
        .opgauge(&format!("run --backend {backend}"))
        .complains(&[complaint]);
}

#[rstest]
#[case("import absent_module", "line 1, in <module>")]
#[case("def run(:", "SyntaxError")]
#[case("def walk(): pass", "does not define `run`")]
#[ignore = "needs Python; ci/peers runs it"]
fn a_broken_adapter_cannot_start(#[case] source: &str, #[case] complaint: &str) {
    let sandbox = Sandbox::new();
    sandbox
        .write("mine.py", source)
        .opgauge("run --backend python:mine.py")
        .complains(&["mine.py", complaint]);
}

#[rstest]
#[case("raise KeyError('neg')", "refused", "KeyError: 'neg'")]
#[case("import os; os.abort()", "crash", "killed by SIGABRT")]
#[case("return None", "refused", "an output must be a tensor")]
#[case("print('chatter'); return inputs", "value", "y[0] is 1")]
#[ignore = "needs Python; ci/peers runs it"]
fn each_way_for_an_adapter_to_end_has_its_symptom(
    #[case] body: &str,
    #[case] symptom: &str,
    #[case] detail: &str,
) {
    let sandbox = Sandbox::new();
    sandbox
        .write("neg.case", NEG)
        .write("mine.py", format!("def run(program, inputs):\n    {body}\n"));
    sandbox.opgauge("check neg.case --backend python:mine.py --json check.json").exits(1);
    let finding = &sandbox.json("check.json")["findings"][0];
    assert_eq!(text(finding, "symptom"), symptom);
    assert!(text(finding, "detail").starts_with(detail), "{finding:#}");
}

#[rstest]
#[case("Tensor.of(x.values(), x.dtype, x.shape)")]
#[case("x.numpy()")]
#[case("x.torch()")]
#[ignore = "needs NumPy and PyTorch; ci/peers runs it"]
fn tensors_cross_an_adapter_unchanged(#[case] conversion: &str) {
    let sandbox = Sandbox::new();
    let import = if conversion.contains("torch") { "import torch" } else { "" };
    let source = format!(
        "{import}\nfrom opgauge_adapter import Tensor\n\ndef run(program, inputs):\n    return program.interpret({{'aten::alias_copy.out': lambda x: {conversion}}}, inputs)\n"
    );
    sandbox.write("mine.py", source);
    sandbox
        .opgauge(
            "run --backend python:mine.py --ops alias_copy --cases 500 --jobs 1 --json run.json",
        )
        .exits(0);
    assert!(count(&sandbox.json("run.json"), "pass") > 400);
}

/// XNNPACK, but its compiler fails on `abs` and takes `floor` for `ceil`.
const FLAWED_PARTITIONER: &str = r#"
import os
from executorch.backends.xnnpack.operators import op_abs, op_ceiling, op_floor
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner as partitioner

def fail(**_):
    raise KeyError("no builder for abs")

op_abs.XNNAbs = fail
if "MENDED" not in os.environ:
    op_floor.XNNFloor = op_ceiling.XNNCeiling
"#;

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn a_delegate_is_told_what_fails_to_lower_and_what_is_wrong() {
    let sandbox = Sandbox::new();
    let scope = "version = 1\n[scope]\ndtypes = [\"f32\", \"i32\"]\nwithout = [\"empty tensor\", \"several operators\"]\n\
                 layouts = [\"row_major\"]\npadding = 16\n[profile]\nflush_to_zero = true\nany_zero_sign = true\n";
    sandbox.write("flawed.py", FLAWED_PARTITIONER).write("scope.toml", scope);
    let backend = "--backend delegate:flawed.py";
    let run = format!(
        "run {backend} --ops abs,floor,neg,erf --cases 80 --jobs 1 --expect scope.toml --json run.json"
    );
    assert!(sandbox.opgauge(&run).exits(1).stdout.contains("aten::abs.out fails to lower"));
    let report = sandbox.json("run.json");
    let [wrong, unlowered] = findings(&report) else { panic!("{report:#}") };
    assert_eq!((text(wrong, "operator"), text(wrong, "symptom")), ("aten::floor.out", "value"));
    assert_eq!(text(unlowered, "detail"), "lowering failed: KeyError: 'no builder for abs'");
    let counts =
        |operator: &str, outcome: &str| report["operators"][operator][outcome].as_u64().unwrap();
    assert!(counts("aten::neg.out", "pass") > 0 && counts("aten::neg.out", "fail") == 0);
    assert_eq!(counts("aten::erf.out", "unsupported"), 20);

    // It is lowered afresh, though no module has changed.
    let check = format!("check {}/fixture.case {backend}", text(wrong, "folder"));
    sandbox.opgauge(&check).exits(1);
    sandbox.opgauge_with(&check, &[("MENDED", "1")]).exits(0);
}

const FLAWED_PASS: &str = r#"
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner as partitioner

def transform_passes():
    def fail(module):
        if "neg" in str(module.graph):
            raise KeyError("no rule for neg")
    return [fail]
"#;

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn an_error_in_the_users_pass_is_a_failure_to_lower() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.py", FLAWED_PASS).write("neg.case", NEG);
    sandbox.write("abs.case", NEG.replace("neg", "abs"));
    sandbox.opgauge("check neg.case abs.case --backend delegate:mine.py --json r.json").exits(1);
    let report = sandbox.json("r.json");
    let [only] = findings(&report) else { panic!("{report:#}") };
    assert_eq!(text(only, "detail"), "lowering failed: KeyError: 'no rule for neg'");
    assert_eq!(report["counts"]["pass"], 1);
}

/// XNNPACK with a device that, like CUDA, works only in the process that first opened it.
const DEVICE_PARTITIONER: &str = r#"
import os
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.xnnpack_preprocess import XnnpackBackend

owner, stock = os.getpid(), XnnpackBackend.preprocess

def preprocess(*arguments):
    assert os.getpid() == owner, "the device was opened before a fork"
    return stock(*arguments)

XnnpackBackend.preprocess = staticmethod(preprocess)
partitioner = XnnpackPartitioner
"#;

#[rstest]
#[case("executorch-1.6")]
#[case("executorch-1.0")]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn a_delegate_may_open_a_device_and_needs_no_activated_environment(#[case] peer: &str) {
    let (sandbox, python) = (Sandbox::new(), installed::python(peer));
    sandbox.write("mine.py", DEVICE_PARTITIONER).write("a.case", NEG.replace("neg", "abs"));
    let environment = [("OPGAUGE_PYTHON", &*python), ("PATH", "/usr/bin:/bin")];
    let ran = sandbox.opgauge_with("check a.case --backend delegate:mine.py", &environment);
    assert!(ran.exits(0).stdout.contains("1 passed"));
}

/// A delegate that lowers, and whose runtime nothing registers.
const WITHOUT_RUNTIME: &str = r#"
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult

class Absent(BackendDetails):
    preprocess = staticmethod(lambda *_: PreprocessResult(b"code"))

partitioner = XnnpackPartitioner()
partitioner.delegation_spec = partitioner.delegation_spec._replace(backend_id="Absent")
"#;

#[rstest]
#[case("other = 1", "mine.py does not define `partitioner`")]
#[case(
    "partitioner = None\ndef quantiser(): pass",
    "`quantiser` is no hook; did you mean `quantizer`?"
)]
#[case(WITHOUT_RUNTIME, "have the partitioner's file load the library")]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn what_a_delegates_file_lacks_is_named(#[case] source: &str, #[case] complaint: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("mine.py", source).write("a.case", NEG.replace("neg", "abs"));
    sandbox.opgauge("check a.case --backend delegate:mine.py").complains(&[complaint]);
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn cxx_may_have_arguments_and_what_they_bring_in_is_never_stale() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEG).write("own file.h", "");
    let check = || {
        let arguments = "check a.case --backend executorch --json check.json";
        sandbox.opgauge_with(arguments, &[("CXX", "env c++ -include 'own file.h'")]).exits(0);
        text(&sandbox.json("check.json"), "backend_version").to_owned()
    };
    assert_eq!(check(), "ExecuTorch 1.6.0");
    sandbox.write("own file.h", "#error changed");
    assert_eq!(check(), "ExecuTorch 1.6.0 (Python bindings)");
}

/// If the parent answered for its child then, the harness would take that for the rest of the reply.
#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn a_crash_in_the_middle_of_a_reply_is_a_crash() {
    let sandbox = Sandbox::new();
    let (source, library) = (repository("tests/drivers/torn_reply.c"), sandbox.path("torn.so"));
    output_of(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source));
    sandbox.write("a.case", NEG.replace("[1, -2]", "fill(1)").replace("[2]", "[50000]"));
    let check = "check a.case --backend executorch --timeout 20 --json r.json";
    sandbox.opgauge_with(check, &[("LD_PRELOAD", library.to_str().unwrap())]).exits(1);
    let report = sandbox.json("r.json");
    assert_eq!(text(&report, "backend_version"), "ExecuTorch 1.6.0");
    assert_eq!(text(&findings(&report)[0], "detail"), "killed by SIGSEGV");
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn xnnpack_is_given_a_product_with_weights_and_a_pooling_without_indices() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("check @fixtures/xnnpack --backend xnnpack --json check.json").exits(1);
    let report = sandbox.json("check.json");
    assert_eq!(report["findings"][0]["symptom"], "value");
    let operators = &report["operators"];
    assert_eq!(operators["aten::addmm.out"]["fail"], 1);
    assert_eq!(operators["aten::max_pool2d_with_indices.out"]["pass"], 1);
}
