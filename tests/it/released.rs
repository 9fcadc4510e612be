//! What release 0.1.0 wrote still opens, and its starters run unchanged. See `tests/released/README.md`.

use std::process::Command;

use rstest::rstest;
use serde_json::{Value, json};

use crate::processes::output_of;
use crate::starters::Starter;
use crate::support::{Sandbox, count, findings, repository, text};

/// A sandbox with a copy of one of the release's folders as `name`.
fn sandbox_with(folder: &str, name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let source = repository("tests/released/0.1.0").join(folder).join(".");
    output_of(Command::new("cp").arg("-R").arg(source).arg(sandbox.path(name)));
    sandbox
}

fn released() -> Sandbox {
    sandbox_with(".", ".")
}

/// Everything that `old` says, `new` says too. It may have more fields.
#[track_caller]
fn assert_keeps(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, old) in old {
                let Some(new) = new.get(key) else { panic!("{place}.{key} is lost") };
                assert_keeps(old, new, &format!("{place}.{key}"));
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                assert_keeps(old, new, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

fn standings(report: &Value) -> Vec<&str> {
    report["known"].as_array().unwrap().iter().map(|known| text(known, "standing")).collect()
}

#[rstest]
#[case("fixtures", 5)]
#[case("folders", 2)]
#[case("finding", 1)]
fn stored_cases_pass(#[case] path: &str, #[case] cases: u64) {
    let sandbox = released();
    sandbox.opgauge(&format!("check {path} --json check.json")).exits(0);
    let counts = json!({"pass": cases, "fail": 0, "unsupported": 0, "undecided": 0});
    assert_keeps(&counts, &sandbox.json("check.json")["counts"], "counts");
}

#[test]
fn a_findings_folder_shows_its_bug_by_its_fixture_and_by_its_program() {
    let sandbox = released();
    let check = || sandbox.opgauge("check finding --backend faulty").exits(1).stdout;
    assert!(check().contains("y[0,0,0,1] is 3; accepted: 2"));
    std::fs::remove_file(sandbox.path("finding/fixture.case")).unwrap();
    assert!(check().contains("output 0[0,0,0,1] is 3; expected: 2"));
}

#[rstest]
#[case("chain")]
#[case("halide")]
fn a_trace_dumps_as_it_did(#[case] name: &str) {
    let sandbox = released();
    let dump = sandbox.opgauge(&format!("trace dump traces/{name}.bin")).exits(0).stdout;
    assert_eq!(dump, sandbox.read(&format!("traces/{name}.txt")));
}

#[test]
fn a_report_loses_nothing_on_its_way_through() {
    let sandbox = released();
    let mut whole = sandbox.json("reports/shard-1.json");
    whole["shard"] = json!({"number": 1, "of": 1});
    whole["cases"] = json!(500);
    sandbox.write("whole.json", whole.to_string());
    let forms = "--json again.json --junit again.xml --html again.html --markdown again.md";
    sandbox.opgauge(&format!("merge whole.json {forms}")).exits(1);
    assert_keeps(&whole, &sandbox.json("again.json"), "report");
}

#[test]
fn shards_merge_and_compare_with_a_run_of_today() {
    let sandbox = released();
    sandbox.opgauge("merge reports/shard-1.json reports/shard-2.json --json then.json").exits(1);
    let then = sandbox.json("then.json");
    assert_eq!((count(&then, "pass"), count(&then, "fail")), (271, 224));
    assert_eq!((findings(&then).len(), standings(&then)), (2, vec!["failing", "unseen"]));

    let run = "run --backend faulty --ops flip,sqrt,neg --cases 1000 --expect faulty.toml";
    sandbox.opgauge(&format!("{run} --json now.json")).exits(1);
    let compared = sandbox.opgauge("compare then.json now.json").exits(0).stdout;
    assert!(compared.contains("0 new, 0 mended, 2 unchanged, 0 unchecked"), "{compared}");
}

#[test]
fn an_expectation_file_keeps_its_scope_its_profile_and_its_known_failures() {
    let sandbox = released();
    let run = "run --backend faulty --ops sqrt --cases 300 --expect faulty.toml --json run.json";
    sandbox.opgauge(run).exits(0);
    let report = sandbox.json("run.json");
    assert_keeps(&sandbox.json("reports/shard-1.json")["profile"], &report["profile"], "profile");
    assert_eq!(standings(&report)[0], "failing");
    let passes = |dtype: &str| &report["dtypes"]["aten::sqrt.out"][dtype]["pass"];
    assert!(passes("f32").as_u64() > Some(0) && passes("f64").is_null(), "{report:#}");
}

#[test]
fn each_example_of_executorchs_file_runs_and_is_mended_on_portable() {
    let sandbox = released();
    let operators = "_adaptive_avg_pool2d,_conj_physical,_fft_r2c,flip,gather";
    let run = format!("run --ops {operators} --cases 100 --expect executorch.toml --json run.json");
    sandbox.opgauge(&run).exits(1);
    assert_eq!(standings(&sandbox.json("run.json")), ["mended"; 9]);
}

fn starter(route: &str) -> Sandbox {
    sandbox_with(&format!("starters/{route}"), "mine")
}

#[test]
fn the_plugin_starter_runs() {
    Starter::read(&starter("plugin")).follow();
}

#[test]
fn the_cmd_starter_runs() {
    Starter::read(&starter("cmd")).follow();
}

#[test]
#[ignore = "needs Python; ci/peers runs it"]
fn the_python_starter_runs() {
    Starter::read(&starter("python")).follow();
}

/// It needs two of the changelog's steps: XNNPACK's `neg` of 0 is 0, and its `exp` has a bug that is not listed.
#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn the_delegate_starter_runs() {
    let sandbox = starter("delegate");
    let declared = sandbox.read("mine/expect.toml");
    sandbox.write(
        "mine/expect.toml",
        declared.replace("[profile]\n", "[profile]\nany_zero_sign = true\n"),
    );
    let mut starter = Starter::read(&sandbox);
    starter.checks[1] += " --max-elements 256 --update";
    starter.check();
    assert!(sandbox.read("mine/expect.toml").contains("NaN is lost"));
}

#[test]
#[ignore = "builds opgauge again, which takes minutes; ci/peers runs it"]
fn the_rust_starter_runs() {
    let sandbox = starter("rust");
    let manifest = sandbox.read("mine/manifest.toml");
    sandbox
        .write("mine/Cargo.toml", manifest.replace("vendor/opgauge", env!("CARGO_MANIFEST_DIR")));
    // With the same versions, it shares the built dependencies of today's starter.
    std::fs::copy(repository("Cargo.lock"), sandbox.path("mine/Cargo.lock")).unwrap();
    Starter::read(&sandbox).follow();
}
