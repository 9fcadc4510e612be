//! `opgauge profile`

use std::process::Command;

use rstest::rstest;
use serde_json::Value;

use crate::installed;
use crate::processes::{output_of, rendered};
use crate::rpc::Service;
use crate::support::{FORWARD, OPGAUGE, Sandbox, repository, text};

const CONVNET: &str = "profile @tests/programs/models/convnet/program.pte \
                       --input @tests/programs/models/convnet/inputs.safetensors";

fn list<'a>(report: &'a Value, field: &str) -> &'a [Value] {
    report[field].as_array().unwrap()
}

fn sum(rows: &[Value], field: &str) -> f64 {
    rows.iter().map(|row| row[field].as_f64().unwrap()).sum()
}

fn convolutions(report: &Value) -> &Value {
    let mut operators = list(report, "operators").iter();
    operators.find(|row| text(row, "operator").contains("convolution")).unwrap()
}

#[rstest]
fn the_table_the_report_and_the_timeline_agree(
    #[values("--source auto", "--source portable", "--backend cpu")] options: &str,
) {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&format!("{CONVNET} {options} --json once.json")).exits(0);
    let files = "--json report.json --perfetto timeline.json --html page.html";
    let ran =
        sandbox.opgauge(&format!("{CONVNET} {options} --warmup 2 --repeat 5 {files}")).exits(0);
    let (once, report) = (sandbox.json("once.json"), sandbox.json("report.json"));
    assert_eq!((&report["version"], &report["lost"]), (&1.into(), &0.into()));
    assert!(
        report["samples"].as_u64().unwrap() >= 2 && report["cpu_seconds"].as_f64().unwrap() > 0.0
    );
    let calls = |report| convolutions(report)["calls"].as_u64().unwrap();
    assert!(calls(&once) > 0 && calls(&report) == 5 * calls(&once));

    let (operators, seconds) = (list(&report, "operators"), report["seconds"].as_f64().unwrap());
    let between = report["between_operators"]["seconds"].as_f64().unwrap();
    assert!((sum(operators, "seconds") + between - seconds).abs() < 1e-9);
    assert_eq!(sum(list(&report, "sites"), "calls"), sum(operators, "calls"));
    let page = sandbox.read("page.html");
    for (row, line) in operators.iter().zip(ran.stdout.lines().skip(3)) {
        let words: Vec<_> = line.split_whitespace().collect();
        assert_eq!(words[..2], [text(row, "operator"), &row["calls"].to_string()]);
        assert!(page.contains(words[0]));
    }

    let timeline = sandbox.json("timeline.json");
    let events =
        |phase| list(&timeline, "traceEvents").iter().filter(move |event| event["ph"] == phase);
    assert_eq!(events("X").count() as f64, sum(operators, "calls"));
    for track in ["busy cores", "page-faults per ms"] {
        assert!(events("C").any(|event| event["name"] == track));
    }
}

#[test]
#[ignore = "needs perf_event_open, which containers deny; ci/peers runs it"]
fn the_threads_of_parallel_kernels_are_sampled_from_the_first_execution() {
    let sandbox = Sandbox::new();
    let product = "input x f32[256,256] = draw(normal)\ny f32[256,256] = mm.out(x, x)";
    sandbox.write("a.case", format!("opgauge 1\n{product}\noutput y\n"));
    sandbox.opgauge("convert a.case a").exits(0);
    let command = "profile a/program.pte --input a/inputs.safetensors --backend cpu --source perf";
    let ran = sandbox.opgauge_with(command, &[("RAYON_NUM_THREADS", "3")]).exits(0);
    assert!(!ran.stdout.contains("were not sampled"), "{}", ran.stdout);
}

#[test]
fn a_profile_comes_back_from_a_server() {
    let sandbox = Sandbox::new();
    let server = Service::serve(&sandbox, "--port 0");
    let backend = format!("rpc://127.0.0.1:{}/portable", server.port());
    sandbox.opgauge(&format!("{CONVNET} --backend {backend} --json report.json")).exits(0);
    let report = sandbox.json("report.json");
    assert!(convolutions(&report)["calls"] == 2 && report["samples"].as_u64().unwrap() >= 2);
}

#[test]
fn where_perf_is_denied_the_portable_sampler_stands_in() {
    let sandbox = Sandbox::new();
    let source = repository("tests/drivers/deny_perf.c");
    output_of(Command::new("cc").arg(source).arg("-o").arg(sandbox.path("deny")));
    sandbox.script("worker", &format!("exec ./deny '{OPGAUGE}' worker portable"));
    let command = format!("{CONVNET} --backend worker:./worker");
    let ran = sandbox.opgauge(&format!("{command} --json report.json")).exits(0);
    assert!(ran.stdout.contains("note: the portable sampler stood in for perf_event"));
    assert_eq!(sandbox.json("report.json")["source"], "portable");
    sandbox
        .opgauge(&format!("{command} --source perf"))
        .complains(&["perf_event", "not permitted"]);
}

#[test]
fn a_backend_without_our_executor_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.script("run", FORWARD);
    let ran = sandbox.opgauge(&format!("{CONVNET} --backend cmd:./run --json report.json"));
    ran.complains(&["backend cmd:./run cannot be profiled"]);
    assert_eq!(sandbox.list("."), ["run"]);
}

#[rstest]
#[case("--rate 0", "--rate")]
#[case("--rate 1000000", "--rate")]
#[case("--repeat 0", "--repeat")]
#[case("--method absent", "absent")]
#[case("--html .", "it is a folder")]
fn bad_usage_is_refused(#[case] options: &str, #[case] message: &str) {
    Sandbox::new().opgauge(&format!("{CONVNET} {options}")).complains(&[message]);
}

#[test]
fn an_execution_that_outlasts_its_timeout_exits_1() {
    let ran =
        Sandbox::new().opgauge(&format!("{CONVNET} --warmup 4000000000 --timeout 0.2")).exits(1);
    assert!(ran.stderr.contains("(hang)"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs ExecuTorch and a model hub; ci/peers runs it"]
fn resnet18_loses_nothing_and_spends_its_time_in_20_convolutions() {
    let sandbox = Sandbox::new();
    // `ci/models` keeps one here.
    let mut models = repository(".peers/models");
    if !models.join("resnet18/program.pte").exists() {
        models = sandbox.path("models");
        let mut export = Command::new(installed::executorch());
        output_of(
            export.arg(repository("tests/peers/export_models.py")).arg(&models).arg("resnet18"),
        );
    }
    std::os::unix::fs::symlink(models.join("resnet18"), sandbox.path("it")).unwrap();
    for options in ["--source auto", "--source portable"] {
        let command = "profile it/program.pte --input it/inputs.safetensors --json report.json";
        sandbox.opgauge(&format!("{command} {options}")).exits(0);
        let report = sandbox.json("report.json");
        let convolutions = convolutions(&report);
        assert_eq!((&report["lost"], &convolutions["calls"]), (&0.into(), &20.into()));
        let share =
            |field: &str| convolutions[field].as_f64().unwrap() / report[field].as_f64().unwrap();
        assert!(share("cpu_seconds") > 0.5 && share("samples") > 0.5, "{report:#}");
    }
}

#[test]
#[ignore = "needs Perfetto and Node.js; ci/peers runs it"]
fn perfetto_reads_the_counter_tracks() {
    installed::node();
    let sandbox = Sandbox::new();
    sandbox
        .opgauge(&format!("{CONVNET} --repeat 50 --json report.json --perfetto timeline.json"))
        .exits(0);
    let mut query = Command::new(installed::python("tracing"));
    query.arg(repository("tests/peers/perfetto_query.py")).arg(sandbox.path("timeline.json")).args([
        "select count(*) from slice",
        "select name from counter_track where id in (select track_id from counter where value > 0)",
    ]);
    let answers: Value = serde_json::from_str(&output_of(&mut query)).unwrap();
    assert_eq!(answers[0][0][0], sandbox.json("report.json")["calls"]);
    assert!(answers[1].to_string().contains("busy cores"), "{answers}");
}

#[test]
#[ignore = "needs Chromium; ci/peers runs it"]
fn the_page_opens_in_a_browser() {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&format!("{CONVNET} --json report.json --html page.html")).exits(0);
    let document = rendered(&sandbox, "page.html");
    let report = sandbox.json("report.json");
    let (operators, sites) = (list(&report, "operators").len(), list(&report, "sites").len());
    assert_eq!(document.matches("<td class=\"bar\">").count(), operators + 2 + sites);
    assert!(document.matches("</rect>").count() >= operators.min(10));
    assert!(!document.contains("src=") && !document.contains("href="));
}
