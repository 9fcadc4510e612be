//! The ONNX writer, and the backends that take its models.

use std::process::Command;

use rstest::rstest;
use serde_json::Value;

use crate::installed::python;
use crate::plugins::RELU;
use crate::support::{Ran, Sandbox, count, findings, repository, text};

fn with_runtimes(sandbox: &Sandbox, arguments: &str) -> Ran {
    sandbox.opgauge_with(arguments, &[("OPGAUGE_PYTHON", &python("onnx"))])
}

fn judged_operators(report: &Value) -> usize {
    let counts = report["operators"].as_object().unwrap().values();
    counts.filter(|it| it["pass"].as_u64() > Some(0)).count()
}

#[test]
fn a_fixture_becomes_a_model_or_is_told_why_not() {
    let sandbox = Sandbox::new();
    sandbox.write("relu.case", RELU).opgauge("convert relu.case relu.onnx").exits(0);
    assert!(std::fs::read(sandbox.path("relu.onnx")).unwrap().windows(4).any(|it| it == b"Relu"));
    sandbox.write("bytes.case", RELU.replace("f32", "u8").replace("-1", "1"));
    sandbox
        .opgauge("convert bytes.case no.onnx")
        .complains(&["bytes.case", "Relu has no form for u8"]);
    sandbox.write("angle.case", RELU.replace("relu.out(x)", "atan2.out(x, x)"));
    sandbox.opgauge("convert angle.case no.onnx").complains(&["no form of aten::atan2.out"]);
    sandbox.opgauge("convert relu.onnx no.case").complains(&["relu.onnx"]);
    assert!(!sandbox.path("no.onnx").exists());
}

#[test]
#[ignore = "needs ONNX; ci/peers runs it"]
fn every_model_passes_the_checker() {
    let sandbox = Sandbox::new();
    sandbox.write("checker.py", std::fs::read(repository("tests/peers/onnx_checker.py")).unwrap());
    with_runtimes(&sandbox, "run --backend onnx:checker.py --cases 20000 --json r.json").exits(2);
    let report = sandbox.json("r.json");
    assert_eq!((count(&report, "unsupported"), findings(&report).len()), (20000, 0));
}

/// A wrong recipe or rule would be a further finding.
#[rstest]
#[case::onnx_runtime("onnxruntime", 6000, 200)]
#[case::openvino("openvino", 420, 160)]
#[case::tvm("tvm", 100, 60)]
#[ignore = "needs the ONNX runtimes; ci/peers runs it"]
fn a_pinned_suite_has_only_the_known_failures(
    #[case] backend: &str,
    #[case] cases: u64,
    #[case] operators: usize,
) {
    let sandbox = Sandbox::new();
    let run = format!(
        "run --backend {backend} --cases {cases} --jobs 1 --expect @tests/onnx/{backend}.toml --json r.json"
    );
    with_runtimes(&sandbox, &run).exits(0);
    assert!(judged_operators(&sandbox.json("r.json")) >= operators);
}

#[rstest]
#[ignore = "needs the ONNX runtimes; ci/peers runs it"]
fn each_known_failure_fails_and_is_right_on_portable(
    #[values("onnxruntime", "openvino", "tvm")] backend: &str,
) {
    let (sandbox, folder) = (Sandbox::new(), format!("tests/onnx/{backend}"));
    sandbox.opgauge(&format!("check @{folder}")).exits(0);
    with_runtimes(&sandbox, &format!("check @{folder} --backend {backend} --json r.json")).exits(1);
    let report = sandbox.json("r.json");
    let fixtures = std::fs::read_dir(repository(&folder)).unwrap().count();
    assert_eq!(count(&report, "fail"), fixtures as u64);
    let of_passes = findings(&report).iter().filter(|it| text(it, "folder").contains("/pass-"));
    assert_eq!(of_passes.clone().count() > 0, backend == "onnxruntime");
    for finding in of_passes {
        let fixture = std::fs::read_to_string(text(finding, "folder")).unwrap();
        assert!(
            fixture.contains(&format!("needs {}", text(finding, "pass").trim_end_matches("L1"))),
            "{finding}"
        );
    }
}

#[rstest]
#[case("onnxruntime", "sum,prod --cases 1000")]
#[case("openvino", "fmod.Scalar_out --cases 100")]
#[case("tvm", "_upsample_bilinear2d_aa --cases 10")]
#[ignore = "needs the ONNX runtimes; ci/peers runs it"]
fn a_findings_folder_stands_alone(#[case] backend: &str, #[case] cases: &str) {
    let sandbox = Sandbox::new();
    with_runtimes(
        &sandbox,
        &format!("run --backend {backend} --ops {cases} --jobs 1 --json r.json"),
    )
    .exits(1);
    let report = sandbox.json("r.json");
    let folder =
        text(findings(&report).iter().find(|it| it["symptom"] == "value").unwrap(), "folder");
    let files = sandbox.list(folder);
    assert!(
        files.contains(&"model.onnx".into()) && !files.contains(&"program.pte".into()),
        "{files:?}"
    );
    let script = Command::new(python("onnx"))
        .arg(sandbox.path(folder).join("reproduce.py"))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&script.stderr);
    assert!(said.contains("AssertionError: element"), "{said}");
    with_runtimes(&sandbox, &format!("check {folder} --backend {backend}")).exits(1);
    sandbox.opgauge(&format!("check {folder}")).exits(0);
    sandbox.opgauge(&format!("convert {folder} kept.case")).exits(0);
}

#[test]
#[ignore = "needs ONNX; ci/peers runs it"]
fn a_slow_function_gets_many_cases_in_a_model_and_no_telemetry() {
    const SLOW: &str = "
import os, sys, time
import onnx, onnx.reference
assert os.environ['ORT_DISABLE_TELEMETRY'] == '1' and sys.modules['openvino_telemetry'] is None
def run(model, inputs):
    time.sleep(0.005)
    with open('models', 'a') as log:
        log.write('.')
    evaluator = onnx.reference.ReferenceEvaluator(model)
    outputs = evaluator.run(None, dict(zip(evaluator.input_names, inputs)))
    return [-y if y.shape == (7,) else y for y in outputs]
";
    let sandbox = Sandbox::new();
    sandbox.write("slow.py", SLOW).write("e.toml", "[scope]\ndtypes = [\"f32\"]\n");
    with_runtimes(
        &sandbox,
        "run --backend onnx:slow.py --ops neg --cases 1000 --jobs 1 --expect e.toml --json r.json",
    )
    .exits(1);
    assert!(text(&findings(&sandbox.json("r.json"))[0], "fixture").contains("f32[7]"));
    assert!(sandbox.read("models").len() < 800, "{}", sandbox.read("models").len());
}

#[rstest]
#[case::wrong_answer("return [y + 1 for y in outputs]", 3)]
#[case::crash("os.abort()", 7)]
#[ignore = "needs ONNX; ci/peers runs it"]
fn a_failure_that_needs_a_merged_model_is_a_finding(#[case] fault: &str, #[case] outputs: usize) {
    let adapter = format!(
        "
import os, time
import onnx.reference
def run(model, inputs):
    time.sleep(0.005)
    evaluator = onnx.reference.ReferenceEvaluator(model)
    outputs = evaluator.run(None, dict(zip(evaluator.input_names, inputs)))
    if len(outputs) >= {outputs} and len(inputs) >= {outputs}:
        {fault}
    return outputs
"
    );
    let sandbox = Sandbox::new();
    sandbox.write("many.py", adapter).write("e.toml", "[scope]\ndtypes = [\"f32\"]\n");
    let run =
        "run --backend onnx:many.py --ops neg --cases 500 --jobs 1 --expect e.toml --json r.json";
    with_runtimes(&sandbox, run).exits(1);
    let report = sandbox.json("r.json");
    assert!(text(&findings(&report)[0], "detail").contains("in one model with other programs"));
}

#[test]
#[ignore = "needs ONNX; ci/peers runs it"]
fn a_function_with_other_parameters_is_a_usage_error() {
    let sandbox = Sandbox::new();
    sandbox.write("one.py", "def run(model): ...\n");
    with_runtimes(&sandbox, "run --backend onnx:one.py --cases 10")
        .complains(&["one.py", "def run(model, inputs)"]);
}
