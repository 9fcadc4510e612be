//! Quantized operators and graphs, the operators of language models, and what goes through the real exporter.

use rstest::rstest;

use crate::support::{Sandbox, count, findings, text};

#[rstest]
#[case("--ops quantized,llm,layers,optimized --cases 12000")]
#[case("--quantize --cases 1500")]
#[case("--models --cases 1000")]
fn portable_is_clean(#[case] options: &str) {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&format!("run {options} --json run.json")).exits(0);
    let report = sandbox.json("run.json");
    assert!(
        (count(&report, "unsupported") + count(&report, "undecided")) * 100
            < count(&report, "pass")
    );
}

#[test]
fn exported_programs_give_pytorchs_answer_and_have_no_call_to_blame() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("check @tests/programs/quantized --json check.json").exits(0);
    assert_eq!(
        count(&sandbox.json("check.json"), "pass"),
        sandbox
            .list(&crate::support::repository("tests/programs/quantized").to_string_lossy())
            .len() as u64
    );
    for name in ["pt2e-convnet", "llama-decode"] {
        let folder = format!("@tests/programs/quantized/{name}");
        sandbox
            .opgauge(&format!(
                "locate {folder}/program.pte --input {folder}/inputs.safetensors --json l.json"
            ))
            .exits(0);
        assert_eq!(count(&sandbox.json("l.json"), "undecided"), 0);
    }
}

#[rstest]
#[case("none", None)]
#[case("truncation", Some("quantize_per_tensor.out"))]
#[case("scale", Some("dequantize_per_tensor.out"))]
#[case("zero", Some("dequantize_per_tensor.out"))]
fn a_planted_bug_is_found_alone_and_in_a_model(#[case] bug: &str, #[case] guilty: Option<&str>) {
    let sandbox = Sandbox::new();
    sandbox.write("bugs.c", include_str!("../drivers/quantized_bugs.c"));
    let model = "@tests/programs/quantized/pt2e-convnet";
    for command in [
        "run --ops quantize_per_tensor.out,dequantize_per_tensor.out --cases 400".into(),
        format!("locate {model}/program.pte --input {model}/inputs.safetensors"),
    ] {
        sandbox
            .opgauge_with(
                &format!("{command} --backend plugin:bugs.c --json r.json"),
                &[("BUG", bug)],
            )
            .exits(guilty.is_some().into());
        let report = sandbox.json("r.json");
        let mut named: Vec<_> = findings(&report)
            .iter()
            .filter_map(|it| text(it, "operator").split("::").last())
            .collect();
        named.dedup();
        assert_eq!(named, Vec::from_iter(guilty));
    }
}

#[test]
fn a_float_kernels_bug_is_cut_out_of_a_quantized_model() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("run --backend faulty --quantize --models --ops convolution,relu --cases 200 --json r.json").exits(1);
    for finding in findings(&sandbox.json("r.json")) {
        assert!(!text(finding, "fixture").contains("quantize"), "{finding:#}");
    }
}

#[test]
fn a_run_of_graphs_says_at_once_if_it_can_have_none() {
    let sandbox = Sandbox::new();
    sandbox
        .opgauge("run --quantize --ops bitwise_not")
        .complains(&["--quantize", "quantized form"]);
    sandbox.opgauge("run --models --ops llm").complains(&["--models", "no model"]);
    let ran = sandbox
        .write("e.toml", "[scope]\nwithout = ['quantized']")
        .opgauge("run --quantize --ops add.out --expect e.toml");
    assert!(ran.exits(2).stdout.contains("quantized is outside the backend's scope"));
}

#[test]
fn an_update_from_graphs_keeps_the_record_of_single_calls() {
    let (sandbox, run) = (
        Sandbox::new(),
        "run --backend faulty --ops flip,relu --cases 200 --expect e.toml --update",
    );
    sandbox.opgauge(run).exits(0);
    let before = sandbox.read("e.toml");
    sandbox.opgauge(&format!("{run} --models")).exits(0);
    assert!(before.contains("failed = ") && sandbox.read("e.toml") == before);
}

#[test]
fn a_gross_bug_in_a_quantized_layer_gets_no_hint() {
    let ran =
        Sandbox::new().opgauge("run --backend faulty --quantize --ops tanh --cases 100 --seed 2");
    assert!(!ran.exits(1).stdout.contains("hint"));
}

#[rstest]
#[case("export method", "unknown setting of the export")]
#[case("export multiple_of(1)", "a whole number over 1")]
#[case("exprot", "\"export\"")]
fn a_mistyped_export_line_is_named(#[case] line: &str, #[case] complaint: &str) {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.case",
        format!(
            "opgauge 1\ninput export f32[1] = [1]\ny f32[1] = neg.out(export)\noutput y\n{line}\n"
        ),
    );
    sandbox.opgauge("check a.case").complains(&["a.case:5:", complaint]);
}

#[test]
#[ignore = "needs PyTorch; ci/peers runs it"]
fn pytorch_gives_no_finding_but_its_own_known_bugs() {
    let sandbox = Sandbox::new();
    sandbox
        .opgauge(
            "run --backend torch --ops quantized,layers,optimized --cases 10000 --json run.json",
        )
        .exits(1);
    let report = sandbox.json("run.json");
    assert!(
        findings(&report).iter().all(|finding| finding["pytorch_bug"].is_string()),
        "{report:#}"
    );
    assert!(count(&report, "pass") > 5000);
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn executorch_has_its_quantized_kernels_and_its_exporters_known_faults() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("check @tests/programs/quantized/llama-decode @fixtures/exporter --backend executorch --json check.json").exits(1);
    let report = sandbox.json("check.json");
    let mut failed: Vec<_> =
        findings(&report).iter().filter_map(|it| text(it, "folder").rsplit('/').next()).collect();
    failed.sort_unstable();
    assert_eq!(failed, ["constrained-size.case", "nonzero-matrix.case", "two-conds.case"]);
    assert_eq!(count(&report, "pass"), 2);
}

/// XNNPACK's quantizer with a range that XNNPACK ignores.
const NARROW: &str = r#"
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner as partitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

def quantizer():
    return xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(act_qmin=-64, act_qmax=63))
"#;

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn a_delegate_gets_the_graphs_of_its_own_quantizer() {
    let sandbox = Sandbox::new();
    sandbox
        .write("mine.py", NARROW)
        .write("e.toml", "[scope]\nwithout = ['narrow quantized range']");
    let run = "run --backend delegate:mine.py --quantize --ops linear --cases 4 --expect e.toml";
    // The built-in quantizer's graphs would be in scope, or others would stand in for them.
    assert!(sandbox.opgauge(run).exits(2).stdout.contains("narrow quantized range is outside"));
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn a_quantized_graph_on_xnnpack_is_judged_and_the_guilty_part_is_named() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("check @fixtures/xnnpack-graphs --backend xnnpack --json check.json").exits(1);
    let report = sandbox.json("check.json");
    let detail = |name: &str| {
        let found = findings(&report).iter().find(|it| text(it, "folder").contains(name));
        text(found.unwrap_or_else(|| panic!("{report:#}")), "detail")
    };
    assert!(detail("narrow-range").contains("is 127; accepted: 63"));
    assert!(detail("large-bias").contains("accepted: 72"));
    assert!(detail("fault-outside").contains("ExecuTorch itself is at fault"));
    assert!(detail("fault-inside").contains("the delegate or its passes are at fault"));
    assert_eq!((findings(&report).len(), count(&report, "pass")), (4, 1));
}
