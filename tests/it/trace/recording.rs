//! How a command records a trace: `--trace`, `HL_TRACE_FILE`, and the trace of a finding.

use std::process::Command;

use opgauge_runtime::trace::{Event, EventKind, Tracer};
use rstest::rstest;
use serde_json::Value;

use super::{ADD, events, exec, with_inputs};
use crate::support::{FORWARD, OPGAUGE, Sandbox, findings, repository, text};

#[test]
fn the_flag_replaces_a_file_and_the_variable_appends_to_it() {
    let sandbox = Sandbox::new();
    with_inputs(&sandbox, 0.0)
        .write("once", "old")
        .opgauge(&format!("{ADD} --trace once"))
        .exits(0);
    for _ in 0..2 {
        sandbox.opgauge_with(ADD, &[("HL_TRACE_FILE", "twice")]).exits(0);
    }
    let read = |name| std::fs::read(sandbox.path(name)).unwrap();
    assert_eq!(read("twice"), read("once").repeat(2));
    sandbox.opgauge_with(ADD, &[("HL_TRACE_FILE", "")]).exits(0);

    let variables = [("HL_TRACE_FILE", "checked"), ("OPGAUGE_TRACE_LEVEL", "operators")];
    sandbox
        .opgauge_with("check @fixtures/examples/grouped-dilated-convolution.case", &variables)
        .exits(0);
    let tags: Vec<_> =
        events(&sandbox, "checked").iter().map(|event| event["tag"].clone()).collect();
    assert_eq!(tags, ["", "aten::convolution.out", "aten::convolution.out", ""]);
}

#[test]
fn writers_that_share_a_file_use_different_ids() {
    let (sandbox, variable) = (Sandbox::new(), [("HL_TRACE_FILE", "shared")]);
    let first = Tracer::appending_to(sandbox.path("shared")).unwrap();
    let open = first.emit(&Event::new(EventKind::BeginPipeline, "first"));
    first.flush().unwrap();
    with_inputs(&sandbox, 0.0).opgauge_with(ADD, &variable).exits(0);
    sandbox.opgauge_with("check @fixtures/examples/chain.case", &variable).exits(0);
    first.emit(&Event::new(EventKind::EndPipeline, "first").under(open));
    first.shut_down().unwrap();
    let (events, mut names) = (events(&sandbox, "shared"), std::collections::HashMap::new());
    for event in &events {
        assert_eq!(names.insert(event["id"].as_i64(), &event["name"]), None, "{event}");
        if text(event, "event").starts_with("End") {
            assert_eq!(names[&event["parent"].as_i64()], &event["name"]);
        }
    }
    assert!(open == 1 && events.len() > 20);
}

#[test]
fn operators_are_chosen_by_glob() {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&format!("{} --trace trace --trace-ops conv*,relu", exec("convnet"))).exits(0);
    let calls = events(&sandbox, "trace").into_iter().filter(|event| event["event"] == "Produce");
    let mut operators: Vec<_> = calls.map(|event| event["tag"].clone()).collect();
    operators.sort_by_key(Value::to_string);
    operators.dedup();
    assert_eq!(operators, ["aten::convolution.out", "aten::relu.out"]);
    sandbox
        .opgauge(&format!("{} --trace trace --trace-ops sin", exec("convnet")))
        .complains(&["no operator like \"sin\""]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
fn a_trace_that_cannot_be_written_is_an_error() {
    let sandbox = Sandbox::new();
    with_inputs(&sandbox, 0.0)
        .opgauge(&format!("{ADD} --trace /dev/full"))
        .complains(&["/dev/full", "No space"]);
    sandbox.opgauge(&format!("{ADD} --trace in/trace")).complains(&["in/trace"]);
    sandbox.opgauge(&format!("{ADD} --trace in")).complains(&["would replace"]);
    sandbox
        .opgauge_with(ADD, &[("HL_TRACE_FILE", "/dev/full")])
        .complains(&["HL_TRACE_FILE", "No space"]);
    sandbox
        .opgauge_with(ADD, &[("HL_TRACE_FILE", "in/trace")])
        .complains(&["HL_TRACE_FILE", "in/trace"]);
    sandbox
        .opgauge_with("check @fixtures/examples", &[("HL_TRACE_FILE", "in/trace")])
        .complains(&["HL_TRACE_FILE"]);
}

#[test]
fn a_limit_on_file_sizes_is_an_error_and_tears_no_packet() {
    let sandbox = Sandbox::new();
    let (mut shell, model) = (Command::new("sh"), repository("tests/programs/models/convnet"));
    shell.args(["-c", "ulimit -f 8; exec \"$@\"", "sh", OPGAUGE, "check"]).arg(model);
    let ran = shell.current_dir(sandbox.path(".")).env("HL_TRACE_FILE", "trace").output().unwrap();
    let (code, said) =
        (ran.status.code(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap());
    assert!(
        code.is_some_and(|code| code > 0) && said.contains("file size limit"),
        "{code:?}: {said}"
    );
    sandbox.opgauge("trace dump trace").exits(0);
}

#[test]
fn a_backend_that_cannot_trace_says_so() {
    let sandbox = Sandbox::new();
    with_inputs(&sandbox, 0.0).script("run.sh", FORWARD);
    sandbox
        .opgauge(&format!("{ADD} --backend cmd:./run.sh --trace trace"))
        .complains(&["cmd:./run.sh cannot trace"]);
    assert!(!sandbox.path("trace").exists());
}

#[rstest]
#[case("cat.out", "crash", 60.0)]
#[case("roll.out", "hang", 0.25)]
fn the_finding_of_a_dead_worker_has_the_trace_up_to_its_operator(
    #[case] operator: &str,
    #[case] symptom: &str,
    #[case] timeout: f64,
) {
    let sandbox = Sandbox::new();
    sandbox
        .opgauge(&format!(
            "run --backend faulty --ops {operator} --cases 100 --jobs 1 --timeout {timeout} --json run.json"
        ))
        .exits(1);
    let report = sandbox.json("run.json");
    let finding = findings(&report).iter().find(|finding| finding["symptom"] == symptom).unwrap();
    let folder = text(finding, "folder");
    let events = events(&sandbox, &format!("{folder}/trace.bin"));
    let last_call = events.iter().rfind(|event| text(event, "tag").starts_with("aten::")).unwrap();
    assert_eq!((text(last_call, "event"), &last_call["tag"]), ("Produce", &finding["operator"]));
    assert!(sandbox.read(&format!("{folder}/note.md")).contains("trace.bin"));

    let rerun =
        format!("exec {folder}/program.pte --input {folder}/inputs.safetensors --output out");
    sandbox.opgauge(&format!("{rerun} --trace good")).exits(0);
    sandbox.opgauge(&format!("{rerun} --trace bad --backend faulty --timeout 1")).exits(1);
    assert!(
        sandbox.opgauge("trace diff good bad").exits(1).stdout.contains("bad has no such event")
    );
}
