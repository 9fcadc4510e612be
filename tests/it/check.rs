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
    assert_eq!(count(&sandbox.json("check.json"), "pass"), 55);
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
    // Only an exported program can refuse `exporter/constrained-size.case`.
    let report = sandbox.json("check.json");
    assert_eq!([count(&report, "pass"), count(&report, "unsupported")], [fixtures as u64 - 1, 1]);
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
    sandbox.write("a.case", format!("{large}{}", ", y".repeat(40)));
    sandbox.opgauge("check a.case").complains(&["a.case:4:", "at most 16777216 elements"]);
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

#[rstest]
#[case("zz.CASE")]
#[case("zz.case.txt")]
#[case("folder/zz.case")]
#[case("folder/below/zz.case")]
fn a_fixture_is_run_under_any_usual_name_and_inside_a_case_folder(#[case] name: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEGATE).opgauge("convert a.case cases/folder").exits(0);
    sandbox.write(&format!("cases/{name}"), NEGATE.replace("-2]", "-3]"));
    assert!(sandbox.opgauge("check cases").exits(1).stdout.contains("1 passed, 1 failed"));
}

#[rstest]
#[case("fixture.case", "../zz.cas", "looks like a fixture")]
#[case("program.pte", "model.pte", "but no program.pte")]
#[case("expected.safetensors", "expected.safetensor", "must be named expected.safetensors")]
#[case("expected.safetensors", "outputs.safetensors", "must be named expected.safetensors")]
#[case("../a.bpte", "../zz.BPTE", "this is a bundled program")]
fn a_misnamed_case_is_an_error(#[case] from: &str, #[case] to: &str, #[case] complaint: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("cases/a.case", NEGATE).opgauge("convert cases/a.case cases/zz").exits(0);
    if from.ends_with("bpte") {
        sandbox.opgauge("convert cases/a.case cases/a.bpte").exits(0);
    }
    let [from, to] = [from, to].map(|name| sandbox.path(&format!("cases/zz/{name}")));
    std::fs::rename(from, to).unwrap();
    let _ = std::fs::remove_file(sandbox.path("cases/zz/fixture.case"));
    sandbox.opgauge("check cases").complains(&["zz", complaint]);
}

#[rstest]
#[case(&[("expected.safetensors", "expected.bin")])]
#[case(&[("program.pte", "model.pte"), ("inputs.safetensors", "in.safetensors"), ("expected.safetensors", "out.safetensors")])]
fn a_folder_whose_files_have_other_names_is_refused(#[case] renamed: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    sandbox.write("f/a.case", NEGATE).opgauge("convert f/a.case f/folder").exits(0);
    let path = |name| sandbox.path("f/folder").join(name);
    std::fs::remove_file(path("fixture.case")).unwrap();
    renamed.iter().for_each(|(old, new)| std::fs::rename(path(old), path(new)).unwrap());
    sandbox.opgauge("check f").complains(&["expected.safetensors"]);
}

#[test]
fn a_program_is_not_taken_for_a_damaged_fixture() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEGATE).opgauge("convert a.case a.bpte").exits(0);
    sandbox.opgauge("check a.bpte").complains(&["a.bpte: this is a bundled program"]);
    sandbox.opgauge("check @tests/programs/features/add.pte").complains(&["this is a program"]);
}

#[rstest]
#[case::integers("i32", "function_ulps = 5")]
#[case::untouched_floats("f32", "function_ulps = 5")]
#[case::not_the_strict_answer("f32", "precision = 'bf16'")]
fn a_profile_does_not_turn_off_an_expect_line(#[case] dtype: &str, #[case] setting: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", format!("[profile]\n{setting}\n"));
    let fixture = NEGATE.replace("f32", dtype).replace("[1, 2]", "[1, 259]");
    sandbox.write("a.case", &fixture).opgauge("check a.case --expect e.toml").exits(1);
    sandbox
        .write("a.case", fixture.replace("-2]", "-259]"))
        .opgauge("check a.case --expect e.toml")
        .exits(0);
}

#[test]
fn an_expect_line_yields_where_the_profile_accepts_more() {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEGATE.replace("[1, 2]", "[1, 2049]").replace("-2]", "-2049]"));
    sandbox.write("answer", tensor_file(&[("0", floats(&[2], &[-1.0, -2048.0]))]));
    sandbox
        .write("e.toml", "[profile]\nprecision = 'f16'")
        .script("backend", r#"cp "$here/answer" "$3""#);
    sandbox.opgauge("check a.case --backend cmd:./backend").exits(1);
    sandbox.opgauge("check a.case --backend cmd:./backend --expect e.toml").exits(0);
}

#[rstest]
#[case::refuses_it(crate::support::FORWARD, 0)]
#[case::crashes_under_a_shell("sh -c 'kill -SEGV $$'\nexit $?", 1)]
#[case::is_missing("./not-built", 2)]
#[case::refuses_everything("echo 'No module named runner' >&2; exit 1", 2)]
fn only_a_working_runner_passes_an_invalid_call(#[case] runner: &str, #[case] code: i32) {
    let sandbox = Sandbox::new();
    let call = "input x f32[3] = [1, 2, 3]\ninput i i64[1] = [3]\ny f32[1] = gather.out(x, 0, i)";
    sandbox
        .write("a.case", format!("opgauge 1\n{call}\noutput y\nexpect error\n"))
        .script("runner", runner);
    sandbox.opgauge("check a.case --backend cmd:./runner").exits(code);
}

/// The runner stands for one whose `DataLoader` has no `load_into`, and so cannot load stored poison.
#[test]
fn a_runner_that_loads_no_initial_data_gets_programs_without() {
    let sandbox = Sandbox::new();
    let refuse = "grep -q '{{{{{{{{' \"$1\" && echo 'not implemented' && exit 1";
    sandbox.script("runner", &format!("{refuse}\n{}", crate::support::FORWARD));
    sandbox.write("a.case", NEGATE).opgauge("convert a.case folder").exits(0);
    sandbox.opgauge("check a.case folder --backend cmd:./runner").exits(0);
}

#[test]
fn a_runner_that_loads_initial_data_shows_what_it_left_unwritten() {
    let sandbox = Sandbox::new();
    sandbox.script("runner", &format!("{} --backend faulty", crate::support::FORWARD));
    let call = "input a f32[1,0] = []\ninput b f32[0,1] = []\ny f32[1,1] = mm.out(a, b)";
    sandbox.write("a.case", format!("opgauge 1\n{call}\noutput y"));
    assert!(
        sandbox
            .opgauge("check a.case --backend cmd:./runner")
            .exits(1)
            .stdout
            .contains("never written")
    );
}
