//! Tests against real ExecuTorch and PyTorch. `ci/peers` installs them and runs these.

use std::collections::BTreeSet;
use std::process::Command;

use rstest::rstest;

use crate::installed;
use crate::processes::output_of;
use crate::support::{Sandbox, count, findings, repository, text};

/// Runs one of the scripts in `tests/peers`, which use the peers and nothing of opgauge's.
pub fn script(sandbox: &Sandbox, name: &str, arguments: &[&str]) -> String {
    let python = installed::executorch();
    let script = repository("tests/peers").join(name);
    output_of(Command::new(python).arg(script).args(arguments).current_dir(sandbox.path(".")))
}

fn fixtures_in(folder: &str) -> u64 {
    std::fs::read_dir(repository(folder)).unwrap().count() as u64
}

#[rstest]
#[case::small(Sandbox::new(), 150_000)]
#[case::of_all_sizes(Sandbox::full_size(), 30_000)]
#[ignore = "needs PyTorch; ci/peers runs it"]
fn pytorch_gives_no_finding_but_its_own_known_bugs(#[case] sandbox: Sandbox, #[case] cases: u64) {
    // PyTorch has other bugs with each instruction set, and the list is whole only for this one.
    let avx2 = [("ONEDNN_MAX_CPU_ISA", "AVX2"), ("ATEN_CPU_CAPABILITY", "avx2")];
    let run = format!("run --backend torch --cases {cases} --json run.json");
    sandbox.opgauge_with(&run, &avx2).exits(1);
    let report = sandbox.json("run.json");
    let listed = std::fs::read_to_string(repository("docs/pytorch-bugs.md")).unwrap();
    for finding in findings(&report) {
        let operator =
            text(finding, "operator").trim_start_matches("aten::").split('.').next().unwrap();
        assert!(finding["pytorch_bug"].is_string() && listed.contains(operator), "{finding:#}");
    }
    assert!(count(&report, "undecided") < cases / 200 && count(&report, "unsupported") == 0);
}

#[test]
#[ignore = "needs PyTorch; ci/peers runs it"]
fn the_primitives_follow_pythons_arithmetic() {
    Sandbox::new().opgauge("run --backend torch --ops primitives").exits(0);
}

#[test]
#[ignore = "needs PyTorch; ci/peers runs it"]
fn each_listed_bug_of_pytorch_is_still_there() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("check @fixtures/pytorch --backend torch --json check.json").exits(1);
    let report = sandbox.json("check.json");
    assert_eq!(count(&report, "fail"), fixtures_in("fixtures/pytorch"));
    assert!(findings(&report).iter().all(|finding| finding["pytorch_bug"].is_string()));
}

#[test]
#[ignore = "needs PyTorch; ci/peers runs it"]
fn pytorch_runs_exported_programs_and_agrees_with_every_executorch_fixture() {
    Sandbox::new()
        .opgauge("check @tests/programs @fixtures/executorch @fixtures/examples --backend torch")
        .exits(0);
}

#[rstest]
#[case::cpp("c++", "ExecuTorch 1.6.0")]
#[case::python("false", "ExecuTorch 1.6.0 (Python bindings)")]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn both_adapters_run_models_and_see_a_wrong_answer(#[case] compiler: &str, #[case] version: &str) {
    let sandbox = Sandbox::new();
    let arguments = "check @tests/programs/models @tests/programs/reported/flip-channels-last --backend executorch --json check.json";
    sandbox.opgauge_with(arguments, &[("CXX", compiler)]).exits(1);
    let report = sandbox.json("check.json");
    let failed: Vec<_> = findings(&report)
        .iter()
        .map(|finding| text(finding, "folder").rsplit('/').next().unwrap())
        .collect();
    assert_eq!(
        (text(&report, "backend_version"), failed),
        (version, vec!["flip-channels-last", "convnet-channels-last"])
    );
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn known_failures_of_executorch_are_found_and_reproduce_without_opgauge() {
    let sandbox = Sandbox::new();
    // The crashes need one pair of integers, which about one case in 200 has.
    let operators = "flip,_softmax,_log_softmax,floor_divide,remainder.Tensor_out";
    sandbox
        .opgauge_with(
            &format!(
                "run --backend executorch --ops {operators} --cases 20000 --out out --json run.json"
            ),
            &[("OPGAUGE_NO_EXPORT", "0")],
        )
        .exits(1);
    let report = sandbox.json("run.json");
    let wanted = [
        ("aten::flip.out", "value", "channels-last"),
        ("aten::_softmax.out", "unwritten", "channels-last"),
        ("aten::_log_softmax.out", "value", "channels-last"),
        ("aten::floor_divide.out", "crash", "huge value"),
        ("aten::remainder.Tensor_out", "crash", "huge value"),
    ];
    let folders = wanted.map(|(operator, symptom, condition)| {
        let is_it = |finding: &&serde_json::Value| {
            finding["operator"] == operator
                && finding["symptom"] == symptom
                && text(finding, "condition").contains(condition)
        };
        text(
            findings(&report)
                .iter()
                .find(is_it)
                .unwrap_or_else(|| panic!("{operator} {symptom} was not found")),
            "folder",
        )
    });
    let is_settled =
        |it: &serde_json::Value| text(it, "exportable_because").contains("after a plain export");
    assert!(findings(&report).iter().any(is_settled), "the exporter was not asked by default");
    let outcomes = script(&sandbox, "run_folders.py", &folders);
    assert_eq!(
        outcomes.lines().collect::<Vec<_>>(),
        ["differs", "differs", "differs", "crashes", "crashes"]
    );

    let python = installed::executorch();
    let script = sandbox.path(folders[0]).join("reproduce.py");
    let reproduced = Command::new(python).arg(script).output().unwrap();
    assert!(String::from_utf8_lossy(&reproduced.stderr).contains("Tensor-likes are not close"));
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn the_default_run_finds_grave_bugs_in_many_operators_of_executorch() {
    let sandbox = Sandbox::full_size();
    sandbox.opgauge("run --backend executorch --json run.json").exits(1);
    let report = sandbox.json("run.json");
    assert!(3 * report["groups"].as_array().unwrap().len() < findings(&report).len());
    let is_grave = |finding: &&serde_json::Value| {
        finding["symptom"] != "refused" && finding["invalid_call"] == false
    };
    let operators: BTreeSet<_> = findings(&report)
        .iter()
        .filter(is_grave)
        .map(|finding| text(finding, "operator"))
        .collect();
    assert!(
        operators.len() >= 25
            && findings(&report).iter().all(|finding| finding["symptom"] != "flaky")
    );
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn each_kept_fixture_still_fails_on_executorch() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("check @fixtures/executorch --backend executorch --json check.json").exits(1);
    assert_eq!(count(&sandbox.json("check.json"), "fail"), fixtures_in("fixtures/executorch"));
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn generated_folders_run_on_executorchs_own_tools() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("gen --out cases --ops sin,relu,tanh --cases 60").exits(0);
    let is_plain = |case: &String| {
        !["order[", "channels_last"]
            .iter()
            .any(|layout| sandbox.read(&format!("{case}/fixture.case")).contains(layout))
    };
    let folders: Vec<_> =
        sandbox.list("cases").iter().map(|case| format!("cases/{case}")).filter(is_plain).collect();
    let outcomes =
        script(&sandbox, "run_folders.py", &folders.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(outcomes.lines().filter(|line| *line == "agrees").count() > 25, "{outcomes}");
    assert!(outcomes.lines().all(|line| line == "agrees" || line == "ran"), "{outcomes}");
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn the_exporter_is_asked_whether_it_produces_a_findings_program() {
    let (sandbox, flip) = (
        Sandbox::new(),
        "opgauge 1\ninput x f32[1,2,1,2] channels_last = ramp(1)\ny f32[1,2,1,2] ORDER = flip.out(x, [1])\noutput y\n",
    );
    sandbox
        .write("1.case", flip.replace("ORDER", "channels_last"))
        .write("2.case", flip.replace("ORDER", ""));
    // Its dimensions of size 1 leave the exporter no layout to keep.
    let add = "input a f32[1,2,1,1] channels_last = [1, 1]\ninput b f32[1,1,1,2] channels_last = [1, 2]\n\
        y f32[1,2,1,2] channels_last = add.out(a, b)";
    sandbox.write("3.case", format!("opgauge 1\n{add}\noutput y"));
    sandbox.opgauge("check . --backend executorch --export --json check.json").exits(1);
    let report = sandbox.json("check.json");
    let answers = findings(&report).iter().map(|it| (text(it, "folder"), text(it, "exportable")));
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(answers).iter().map(|it| it.1)),
        ["yes", "no", "yes"]
    );
}

#[test]
#[ignore = "needs ExecuTorch and a model hub; ci/peers runs it"]
fn a_pretrained_resnet_gives_pytorchs_answer() {
    let sandbox = Sandbox::new();
    script(&sandbox, "export_models.py", &["models", "resnet18"]);
    assert!(sandbox.opgauge("check models").exits(0).stdout.contains("1 passed"));
}
