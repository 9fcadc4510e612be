//! Entries of an expectation file that hold several operators.

use rstest::rstest;

use crate::support::{Sandbox, findings};

const RUN: &str = "run --ops neg,mul.out --cases 3000 --expect e.toml --json r.json";
const START: &str = "[[known]]\nsymptom = 'value'\nreason = 'x'\n";

/// Both operators have the bug `layout`, and the file has recorded that.
fn recorded() -> Sandbox {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", "[scope]\ndtypes = ['f32']\n");
    sandbox.with_bugs("layout", &format!("{RUN} --update")).exits(0);
    sandbox
}

#[test]
fn an_update_writes_one_entry_for_a_group_and_the_next_leaves_it_as_it_is() {
    let sandbox = recorded();
    let file = sandbox.read("e.toml");
    assert!(
        file.matches("symptom = \"value\"").count() == 1 && file.contains("[known.operators]"),
        "{file}"
    );
    sandbox.with_bugs("layout", RUN).exits(0);
    sandbox.with_bugs("layout", &format!("{RUN} --update")).exits(0);
    assert_eq!(sandbox.read("e.toml"), file);
}

#[rstest]
fn a_group_hides_no_second_bug(#[values("six", "nan", "rank", "large")] second: &str) {
    let sandbox = recorded();
    sandbox.with_bugs(&format!("layout {second}"), RUN).exits(1);
    let report = sandbox.json("r.json");
    for operator in ["aten::neg.out", "aten::mul.out"] {
        assert!(findings(&report).iter().any(|it| it["operator"] == operator), "{report:#}");
    }
}

#[test]
fn an_operator_that_is_mended_fails_the_run_and_leaves_its_group() {
    let sandbox = recorded();
    let only_neg = RUN.replace("neg,mul.out", "neg");
    assert!(sandbox.with_bugs("", &only_neg).exits(1).stdout.contains("aten::neg.out now passes"));
    sandbox.with_bugs("", &format!("{only_neg} --update")).exits(0);
    let file = sandbox.read("e.toml");
    let entries = file.split("[recorded]").next().unwrap();
    assert!(!entries.contains("neg.out") && entries.contains("\"mul.out value"), "{file}");

    sandbox.with_bugs("", &format!("{RUN} --update")).exits(0);
    assert!(
        !sandbox.read("e.toml").contains("known") && !sandbox.read("e.toml").contains("example")
    );
}

#[rstest]
#[case("[known.operators]\n'neg.out' = 'f32: NaN'\n'mul.out' = ['f32: NaN', 'f32: infinity']", 0)]
#[case("operators = { 'aten::neg.out' = 'NaN', 'mul.out' = 'NaN' }", 0)]
#[case("[known.operators]\n'neg.out' = 'f32: NaN'", 1)]
fn a_typed_group_excuses_the_operators_that_it_lists(#[case] rest: &str, #[case] code: i32) {
    let fixture = |call| format!("opgauge 1\ninput x f32[1] = [nan]\ny f32[1] = {call}\noutput y");
    let sandbox = Sandbox::with_plugin();
    sandbox.write("a.case", fixture("neg.out(x)")).write("b.case", fixture("mul.out(x, x)"));
    sandbox
        .write("e.toml", format!("{START}{rest}"))
        .with_bugs("nan", "check a.case b.case --expect e.toml")
        .exits(code);
}

#[rstest]
#[case(
    "[known.operators]\nneg.out = 'NaN'",
    "e.toml:5: an operator's name that has a dot must be in quotes"
)]
#[case("[known.operators]\n'nge.out' = 'NaN'", "e.toml:5: unknown operator")]
#[case("[known.operators]\n'neg.out' = 'NaM'", "e.toml:5: unknown trait")]
#[case("operators = ['neg.out']", "e.toml:4: operators must be a table of conditions")]
#[case(
    "condition = 'NaN'\noperators = { 'neg.out' = 'NaN' }",
    "e.toml:4: condition must be left out"
)]
fn a_mistake_in_a_group_is_named_with_its_line(#[case] rest: &str, #[case] message: &str) {
    Sandbox::new().write("e.toml", format!("{START}{rest}")).opgauge(RUN).complains(&[message]);
}

#[test]
fn a_line_that_is_edited_keeps_its_example() {
    let sandbox = recorded();
    let file = sandbox.read("e.toml").replacen(
        "\"neg.out\" = \"",
        "\"aten::neg.out\" = \"f32: NaN; or ",
        1,
    );
    sandbox
        .write("e.toml", file)
        .write("a.case", "opgauge 1\ninput x f32[1] = [1]\ny f32[1] = neg.out(x)\noutput y");
    assert!(
        sandbox
            .with_bugs("", "check a.case --expect e.toml")
            .exits(1)
            .stdout
            .contains("now passes")
    );
}

#[test]
fn an_update_keeps_the_comments_of_what_stays() {
    let list = "'mul.out' = [\n  'f32: NaN', # stays\n  'f32: infinity', # goes\n]";
    let lines = format!("# about both\n\n# goes\n'neg.out' = 'f32: infinity'\n{list}");
    let empty = format!("{START}[known.operators]\n# 'exp.out' = 'NaN'\n");
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", format!("[scope]\ndtypes = ['f32']\nwithout = ['NaN, infinity', 'zero, infinity']\n{empty}{START}[known.operators]\n{lines}\n"));
    sandbox.with_bugs("nan", &format!("{} --update", RUN.replace("3000", "10000"))).exits(0);
    let file = sandbox.read("e.toml");
    assert!(file.contains("# about both") && file.contains("'f32: NaN', # stays\n]"), "{file}");
    assert!(file.contains(&empty) && !file.contains("goes"), "{file}");
}
