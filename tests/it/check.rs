//! `opgauge check` on fixtures and case folders.

use rstest::rstest;

use crate::processes::output_of;
use crate::support::{OPGAUGE, Sandbox, count, findings, floats, repository, tensor_file, text};

pub const NEGATE: &str =
    "opgauge 1\ninput x f32[2] = [1, 2]\ny f32[2] = neg.out(x)\noutput y\nexpect y = [-1, -2]\n";

#[test]
fn exported_programs_give_pytorchs_answers() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("check @tests/programs --json check.json").exits(0);
    assert_eq!(count(&sandbox.json("check.json"), "pass"), 33);
}

#[test]
fn a_folder_whose_recorded_answer_differs_fails() {
    let sandbox = Sandbox::new();
    let ones = || floats(&[2, 2], &[1.0; 4]);
    sandbox.write(
        "case/program.pte",
        std::fs::read(repository("tests/programs/features/add.pte")).unwrap(),
    );
    sandbox.write("case/inputs.safetensors", tensor_file(&[("0", ones()), ("1", ones())]));
    assert!(sandbox.opgauge("check case").exits(2).stderr.contains("nothing was checked"));
    sandbox.write(
        "case/expected.safetensors",
        tensor_file(&[("0", floats(&[2, 2], &[2.0, 2.0001, 2.0, 2.0]))]),
    );
    sandbox.opgauge("check case").exits(0);
    sandbox.write(
        "case/expected.safetensors",
        tensor_file(&[("0", floats(&[2, 2], &[2.0, 2.0, 2.01, 2.0]))]),
    );
    sandbox.opgauge("check case --json check.json").exits(1);
    let report = sandbox.json("check.json");
    assert_eq!(text(&findings(&report)[0], "operator"), "aten::add.out");
    assert!(
        text(&findings(&report)[0], "detail").starts_with("output 0[1,0] is 2; expected: 2.01")
    );
}

#[rstest]
#[case::wrong_value(NEGATE.replace("-2]", "-3]"), "check the \"expect\" line")]
#[case::no_error(NEGATE.replace("y = [-1, -2]", "error"), "it gave a result where it must refuse")]
fn an_expectation_that_is_not_met_fails(#[case] fixture: String, #[case] message: &str) {
    let ran = Sandbox::new().write("a.case", fixture).opgauge("check a.case").exits(1);
    assert!(ran.stdout.contains(message), "{}", ran.stdout);
}

#[rstest]
#[case::crlf_and_mark(format!("\u{feff}{}", NEGATE.replace('\n', "\r\n")))]
#[case::tabs_and_blank_lines(NEGATE.replace(' ', "\t").replace('\n', "\n\n  "))]
#[case::trailing_commas(NEGATE.replace(']', ",]").replace(')', ",)"))]
#[case::pytorch_spellings(NEGATE.replace("f32", "float32").replace("neg", "aten::neg").replace("1, 2", "NaN, Infinity").replace("-1, -2", "nan, -inf"))]
#[case::no_last_newline(NEGATE.trim().into())]
fn a_fixture_may_be_written_as_people_write(#[case] fixture: String) {
    Sandbox::new().write("a.case", fixture).opgauge("check a.case").exits(0);
}

#[test]
fn a_link_back_up_the_tree_is_followed_once() {
    let sandbox = Sandbox::new();
    sandbox.write("cases/a.case", NEGATE);
    std::os::unix::fs::symlink("..", sandbox.path("cases/up")).unwrap();
    assert!(sandbox.opgauge("check cases").exits(0).stdout.contains("1 passed"));
}

#[test]
fn every_snapshot_has_a_fixture() {
    let repository = crate::support::repository;
    let pattern = repository("snapshots/fixtures/**/*.snap");
    let snapshots: Vec<_> = glob::glob(pattern.to_str().unwrap()).unwrap().flatten().collect();
    assert!(snapshots.len() > 100);
    for snapshot in snapshots {
        let name = snapshot.strip_prefix(repository("snapshots")).unwrap().with_extension("case");
        assert!(repository(name.to_str().unwrap()).exists(), "remove {}", snapshot.display());
    }
}

/// As tests, fixtures that turn out unsupported or undecided would only be skipped.
#[test]
fn every_fixture_is_decided_on_portable() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("check @fixtures --json check.json").exits(0);
    let fixtures = glob::glob(repository("fixtures/**/*.case").to_str().unwrap()).unwrap().count();
    assert_eq!(count(&sandbox.json("check.json"), "pass"), fixtures as u64);
}

/// A chain of `tensors - 1` calls.
fn chain(tensors: usize) -> String {
    let calls = (1..tensors).map(|at| format!("x{at} f32[1] = neg.out(x{})\n", at - 1));
    let (calls, last) = (calls.collect::<String>(), tensors - 1);
    format!("opgauge 1\ninput x0 f32[1] = [1]\n{calls}output x{last}\n")
}

#[test]
fn a_fixture_may_reach_its_limits_but_not_pass_them() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", chain(4096)).opgauge("check a.case").exits(0);
    sandbox.write("a.case", chain(4097)).opgauge("check a.case").complains(&["at most 4096"]);
    let large = "opgauge 1\ninput x f32[500000] = fill(1)\ny f32[500000] = neg.out(x)\noutput y";
    sandbox.write("a.case", format!("{large}{}", ", y".repeat(10)));
    sandbox.opgauge("check a.case").complains(&["a.case:4:", "at most 4194304 elements"]);
}

#[test]
fn a_report_sent_to_stdout_keeps_the_log_that_it_is_appended_to() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEGATE).write("log", "earlier\n");
    let line = format!("cd \"$here\" && '{OPGAUGE}' check a.case --json /dev/stdout >>log");
    output_of(&mut std::process::Command::new(sandbox.script("run", &line)));
    let log = sandbox.read("log");
    assert!(log.starts_with("earlier\n{") && log.contains("1 passed"), "{log}");
}

#[test]
fn a_tighter_profile_still_compares_expect_lines() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEGATE.replace("-2]", "-3]"));
    sandbox.write("e.toml", "[profile]\nfunction_ulps = 2\n");
    sandbox.opgauge("check a.case --expect e.toml").exits(1);
}
