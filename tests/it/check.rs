//! `opgauge check` on fixtures and case folders.

use rstest::rstest;

use crate::support::{Sandbox, count, findings, floats, repository, tensor_file, text};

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
