//! A known failure excuses only the bug that it describes.

use rstest::rstest;

use crate::support::{Sandbox, findings, text};

const RUN: &str = "run --ops neg --cases 2000 --expect e.toml --json r.json";
const LOST_NAN: &str =
    "[[known]]\noperator = 'neg.out'\nsymptom = 'value'\ncondition = 'f32: NaN'\nreason = 'x'\n";
const EXAMPLE: &str =
    "example = \"opgauge 1\\ninput x f32[1] = [nan]\\ny f32[1] = neg.out(x)\\noutput y\"\n";

fn negating(values: &str) -> String {
    let count = values.split(',').count();
    format!("opgauge 1\ninput x f32[{count}] = [{values}]\ny f32[{count}] = neg.out(x)\noutput y\n")
}

/// 142 ordered pairs in all.
#[rstest]
fn a_second_bug_of_an_operator_turns_the_recorded_run_red(
    #[values("neg", "mul.out")] operator: &str,
) {
    const BUGS: [&str; 9] =
        ["tail", "six", "nan", "infinity", "large", "rank", "long", "digits", "layout"];
    let (sandbox, run) =
        (Sandbox::with_plugin(), RUN.replace("neg", operator).replace("2000", "250"));
    let mut hidden = Vec::new();
    for first in BUGS {
        sandbox
            .write("e.toml", "[scope]\ndtypes = ['f32']\n")
            .with_bugs(first, &format!("{run} --update"))
            .exits(0);
        assert!(sandbox.read("e.toml").contains("[[known]]"), "{first} was not found");
        sandbox.with_bugs(first, &run).exits(0);
        // Six elements are all tail, so that pair is the same kernel as the first bug alone.
        for second in BUGS.into_iter().filter(|&it| it != first && (first, it) != ("tail", "six")) {
            let code = sandbox.with_bugs(&format!("{first} {second}"), &run).code;
            if code != 1 || findings(&sandbox.json("r.json")).is_empty() {
                hidden.push((first, second));
            }
        }
    }
    assert_eq!(hidden, []);
}

#[test]
fn an_entry_whose_example_passes_excuses_nothing() {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", format!("{}{EXAMPLE}", LOST_NAN.replace(": NaN", "")));
    sandbox.with_bugs("nan", RUN).exits(0);
    assert!(sandbox.with_bugs("six", RUN).exits(1).stdout.contains("now passes"));
    assert_eq!(findings(&sandbox.json("r.json")).len(), 1);
}

#[test]
fn an_example_that_fails_in_another_way_fails_the_run() {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", format!("{LOST_NAN}{EXAMPLE}")).write("a.case", negating("1"));
    let ran = sandbox.with_bugs("nan crash", "check a.case --expect e.toml").exits(1);
    assert!(ran.stdout.contains("has changed: its example crashes"), "{}", ran.stdout);
}

#[test]
fn a_failure_that_does_not_need_the_entrys_trigger_is_new() {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", format!("{LOST_NAN}{EXAMPLE}")).write("a.case", negating("nan, inf"));
    sandbox.with_bugs("nan", "check a.case --expect e.toml").exits(0);
    sandbox.with_bugs("nan infinity", "check a.case --expect e.toml").exits(1);
}

#[test]
fn a_failure_is_not_known_for_what_it_shrinks_to() {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", LOST_NAN.replace("NaN", "size-1 dimension"));
    sandbox.with_bugs("always", RUN).exits(1);
    assert!(!findings(&sandbox.json("r.json")).is_empty());
}

#[rstest]
#[case::another_seed("run --ops neg --cases 2000 --seed 7")]
#[case::on_the_clock("run --ops neg --time 1")]
#[case::a_shard("run --ops neg --cases 4000 --seed 7 --shard 1/2")]
#[case::a_fixture("check a.case")]
fn a_narrow_bug_under_a_wide_condition_does_not_excuse_a_kernel_that_is_always_wrong(
    #[case] later: &str,
) {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("a.case", negating("1, 2, 3, 4, 5, 6"));
    sandbox.with_bugs("six", &format!("{RUN} --update")).exits(0);
    let later = format!("{later} --expect e.toml --json r.json");
    sandbox.with_bugs("six", &later).exits(0);
    assert!(sandbox.with_bugs("always", &later).exits(1).stdout.contains("has changed"));
    assert!(!findings(&sandbox.json("r.json")).is_empty());
}

#[test]
fn a_case_that_passed_when_it_was_recorded_is_named() {
    let sandbox = Sandbox::with_plugin();
    sandbox.with_bugs("tail", &format!("{RUN} --update")).exits(0);
    sandbox.with_bugs("tail infinity", RUN).exits(1);
    let report = sandbox.json("r.json");
    let [finding] = findings(&report) else { panic!("{report:#}") };
    assert!(text(finding, "condition").contains("infinity"), "{finding:#}");
    sandbox.with_bugs("tail infinity", &format!("check {}", text(finding, "folder"))).exits(1);
    sandbox.with_bugs("tail infinity", &format!("{RUN} --update")).exits(0);
    sandbox.with_bugs("tail infinity", RUN).exits(0);
}

#[test]
fn an_update_of_some_operators_keeps_the_record_of_the_others() {
    let sandbox = Sandbox::with_plugin();
    sandbox.with_bugs("six", &format!("{RUN} --update")).exits(0);
    let first = sandbox.read("e.toml");
    sandbox.with_bugs("six", &format!("{RUN} --update")).exits(0);
    assert_eq!(sandbox.read("e.toml"), first);
    sandbox.with_bugs("six", &format!("{} --update", RUN.replace("neg", "mul.out"))).exits(0);
    let both = sandbox.read("e.toml");
    assert!(
        first.lines().all(|line| both.contains(line)) && both.contains("\"mul.out\" = {"),
        "{both}"
    );
}

#[rstest]
#[case::a_timed_update("six", "run --ops neg --time 1 --expect e.toml --update", "")]
#[case::a_shards_update(
    "six",
    "run --ops neg --cases 2000 --shard 1/2 --expect e.toml --update",
    ""
)]
#[case::another_profile("six", RUN, "[profile]\nfunction_ulps = 8\n")]
#[case::values_that_vary("six stray", RUN, "")]
fn a_rare_second_bug_is_still_seen_after(
    #[case] bugs: &str,
    #[case] between: &str,
    #[case] added: &str,
) {
    let sandbox = Sandbox::with_plugin();
    sandbox.with_bugs(bugs, &format!("{RUN} --update")).exits(0);
    sandbox.write("e.toml", sandbox.read("e.toml") + added);
    sandbox.with_bugs(bugs, between).exits(0);
    let ran = sandbox.with_bugs(&format!("{bugs} ten"), RUN).exits(1);
    assert!(ran.stdout.contains("did not fail when"), "{}", ran.stdout);
}

#[test]
fn a_comparison_of_the_same_cases_sees_a_few_more_failures_and_no_loss_in_a_fix() {
    let sandbox = Sandbox::with_plugin();
    for (bugs, name, code) in [("six", "a", 1), ("six ten", "b", 1), ("", "c", 0)] {
        sandbox
            .with_bugs(bugs, &format!("run --ops neg,mul.out --cases 4000 --json {name}.json"))
            .exits(code);
    }
    sandbox.opgauge("compare a.json a.json").exits(0);
    sandbox.opgauge("compare a.json b.json").exits(1);
    sandbox.opgauge("compare b.json c.json").exits(0);
}

#[test]
fn a_run_says_when_the_record_is_of_other_cases() {
    const NOTE: &str = "recorded on other cases";
    let sandbox = Sandbox::with_plugin();
    sandbox.with_bugs("nan", &format!("{RUN} --update")).exits(0);
    assert!(!sandbox.with_bugs("nan", RUN).exits(0).stderr.contains(NOTE));
    assert!(sandbox.with_bugs("nan", &format!("{RUN} --seed 2")).exits(0).stderr.contains(NOTE));
}
