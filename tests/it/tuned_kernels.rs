//! The bugs of tuned kernels: those that need a large case, and those that need some state of memory.

use rstest::rstest;
use serde_json::Value;

use crate::support::{Ran, Sandbox, count, findings, text};

const SCOPE: &str =
    "[scope]\ndtypes = ['f32']\nlayouts = ['row_major']\nwithout = ['invalid call']\n";

/// `lines` follow the scope in the expectation file.
fn with_lines(lines: &str) -> Sandbox {
    let sandbox = Sandbox::full_size();
    sandbox.write("k.c", include_str!("../drivers/tuned_bugs.c"));
    sandbox.write("e.toml", format!("{SCOPE}{lines}\n"));
    sandbox
}

fn opgauge(sandbox: &Sandbox, bug: &str, command: &str) -> Ran {
    let options = "--backend plugin:k.c --expect e.toml --json r.json";
    sandbox.opgauge_with(&format!("{command} {options}"), &[("BUG", bug)])
}

/// The one finding of a run, once its folder has been seen to fail with the bug and to pass without it.
#[track_caller]
fn finding(bug: &str, options: &str) -> Value {
    let sandbox = with_lines("");
    opgauge(&sandbox, bug, &format!("run {options}")).exits(1);
    let report = sandbox.json("r.json");
    let [found] = findings(&report) else { panic!("{report:#}") };
    let check = format!("check {}/fixture.case", text(found, "folder"));
    opgauge(&sandbox, bug, &check).exits(1);
    opgauge(&sandbox, "", &check).exits(0);
    found.clone()
}

#[test]
fn without_a_bug_there_is_no_finding() {
    let sandbox = with_lines("");
    opgauge(&sandbox, "", "run --ops neg,sum.IntList_out,_softmax,mm --cases 1200").exits(0);
    assert!(count(&sandbox.json("r.json"), "pass") > 700);
}

#[rstest]
#[case("narrow_index", "neg", "f32: over 65,536 elements")]
#[case("dropped_term", "sum.IntList_out", "last dimension over 16,383")]
#[case("no_rescale", "_softmax", "last dimension over 4,096")]
#[case("half_percent", "mm", "last dimension over 8,192")]
#[case("corner_tile", "mm", "two dimensions over 64")]
fn a_bug_of_size_shrinks_to_its_threshold_and_a_few_lines(
    #[case] bug: &str,
    #[case] operator: &str,
    #[case] threshold: &str,
) {
    let found = finding(bug, &format!("--ops {operator} --cases 1000"));
    assert!(text(&found, "condition").contains(threshold), "{found:#}");
    assert!(text(&found, "fixture").len() < 500, "{found:#}");
}

#[rstest]
#[case("reads_after", "neg", "overread", "guard page after input")]
#[case("reads_before", "neg", "overread", "guard page before input")]
#[case("aligned", "neg", "crash", "unaligned input")]
#[case("spoils", "neg", "overrun", "unaligned input")]
#[case("scratch", "neg", "value", "NaN in fresh memory")]
#[case("clears_first", "neg", "value", "output on an input")]
#[case("kept_weights", "mm", "value", "reloaded weights")]
#[case("subtracts", "neg", "zero_sign", "zero")]
fn a_bug_of_memory_or_of_zero_is_named(
    #[case] bug: &str,
    #[case] operator: &str,
    #[case] symptom: &str,
    #[case] needed: &str,
) {
    let sandbox = with_lines("max_elements = 100");
    opgauge(&sandbox, bug, &format!("run --ops {operator} --cases 500")).exits(1);
    let report = sandbox.json("r.json");
    let is_meant = |it: &&Value| it["symptom"] == symptom && text(it, "condition").contains(needed);
    let found = findings(&report).iter().find(is_meant).unwrap_or_else(|| panic!("{report:#}"));
    let check = format!("check {}", text(found, "folder"));
    opgauge(&sandbox, bug, &check).exits(1);
    opgauge(&sandbox, "", &check).exits(0);
}

#[rstest]
#[case("uncleared", "value", "is computed from memory that was not cleared")]
#[case("forgets", "unwritten", "was never written")]
fn a_sum_that_starts_from_poison_is_told_from_a_result_that_is_never_written(
    #[case] bug: &str,
    #[case] symptom: &str,
    #[case] words: &str,
) {
    let sandbox = with_lines("");
    opgauge(&sandbox, bug, "run --ops neg --cases 100 --max-elements 100").exits(1);
    let found = &sandbox.json("r.json")["findings"][0];
    assert!(found["symptom"] == symptom && text(found, "detail").contains(words), "{found:#}");
}

#[test]
fn the_condition_of_a_race_names_no_rank_and_no_value() {
    let found = finding("races", "--ops neg --cases 300 --max-elements 3000");
    let condition = text(&found, "condition");
    assert!(
        ["rank", "zero", "fraction", "negative", "size-1"].iter().all(|it| !condition.contains(it)),
        "{condition}"
    );
}

#[rstest]
#[case("reads_after", "padding = 12", 0)]
#[case("reads_after", "padding = 8", 1)]
#[case("reads_before", "padding = 64", 1)]
#[case("clears_first", "", 1)]
#[case("subtracts", "[profile]\nany_zero_sign = true", 0)]
#[case("narrow_index", "max_elements = 65_536", 0)]
fn a_declaration_allows_just_what_it_says(
    #[case] bug: &str,
    #[case] line: &str,
    #[case] code: i32,
) {
    opgauge(&with_lines(line), bug, "run --ops neg --cases 500").exits(code);
}

#[rstest]
#[case("", false)]
#[case("padding = 8", true)]
fn a_rerun_names_the_file_if_that_declares_padding(#[case] line: &str, #[case] is_named: bool) {
    let sandbox = with_lines(line);
    opgauge(&sandbox, "reads_after", "run --ops neg --cases 100 --max-elements 100").exits(1);
    let found = &sandbox.json("r.json")["findings"][0];
    assert_eq!(text(found, "rerun").contains("--expect e.toml"), is_named, "{found:#}");
}

#[test]
fn max_elements_keeps_the_count_of_cases() {
    let sandbox = with_lines("");
    opgauge(&sandbox, "narrow_index", "run --ops neg --cases 1000 --max-elements 65536").exits(0);
    let report = sandbox.json("r.json");
    // The kernel declines a few layouts that the scope cannot tell from row-major.
    assert_eq!(count(&report, "pass") + count(&report, "unsupported"), 1000);
    assert!(count(&report, "pass") > 950);
}

#[test]
fn a_slow_kernel_gets_more_time_for_a_large_case() {
    let sandbox = with_lines("");
    let call = "input x f32[4000000] = draw(normal)\ny f32[4000000] = neg.out(x)";
    sandbox.write("a.case", format!("opgauge 1\n{call}\noutput y\n"));
    // The kernel sleeps for two seconds.
    opgauge(&sandbox, "slow", "check a.case --timeout 1").exits(0);
}

/// The kernel sleeps for a second in each call. There are two, as one stall would be forgiven anyway.
#[test]
fn locate_blames_no_large_call_that_only_needs_more_time() {
    let sandbox = with_lines("");
    let calls = "a f32[2000000] = neg.out(x)\ny f32[2000000] = neg.out(a)";
    sandbox
        .write("a.case", format!("opgauge 1\ninput x f32[2000000] = fill(1)\n{calls}\noutput y"));
    sandbox.opgauge("convert a.case a").exits(0);
    let locate = "locate a/program.pte --input a/inputs.safetensors --timeout 0.5";
    opgauge(&sandbox, "slow", locate).exits(0);
    let report = sandbox.json("r.json");
    assert_eq!((count(&report, "pass"), count(&report, "fail")), (2, 0));
}

#[test]
fn a_run_without_a_budget_gives_each_operator_that_the_backend_has_2000_cases() {
    let sandbox = with_lines("max_elements = 50");
    let ran = opgauge(&sandbox, "", "run").exits(0);
    let report = sandbox.json("r.json");
    assert_eq!(report["cases"], 8000, "{}", ran.stdout);
    assert!(report["operators"]["aten::neg.out"]["pass"].as_u64().unwrap() > 1800, "{report:#}");
}

#[test]
#[ignore = "waits for half a minute; ci/peers runs it"]
fn a_run_that_time_cuts_short_says_what_stayed_thin() {
    let sandbox = Sandbox::new();
    sandbox.script("slow.sh", &format!("sleep 1\n{}", crate::support::FORWARD));
    let ran = sandbox.opgauge("run --backend cmd:./slow.sh --ops neg,relu --json r.json").exits(0);
    let line = "thin: stopped at 30 s with 2 operators short of 2,000 cases";
    assert!(ran.stdout.contains(line) && ran.stdout.contains("--cases 4000"), "{}", ran.stdout);
    assert_eq!(sandbox.json("r.json")["short_of"], 2000);
}
