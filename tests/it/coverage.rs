//! A run that judged less than it should is not green, in any form of its report.

use rstest::rstest;

use crate::check::NEGATE;
use crate::support::{FORWARD, Sandbox, count};

const RUN: &str = "run --ops neg,mul.out --cases 2000";
const FORMS: &str = "--json r.json --junit r.xml --markdown r.md --html r.html";

fn assert_every_form_says(sandbox: &Sandbox, words: &str) {
    for form in ["r.xml", "r.md", "r.html"] {
        assert!(sandbox.read(form).contains(words), "{}", sandbox.read(form));
    }
}

#[rstest]
#[case::run(RUN)]
#[case::update("run --ops neg,mul.out --cases 200 --update")]
#[case::shard("run --ops neg,mul.out --cases 200 --shard 1/3")]
#[case::check("check cases")]
fn an_operator_that_the_scope_names_must_be_judged(#[case] command: &str) {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", "[scope]\noperators = ['neg', 'mul.out']\ndtypes = ['f32']\n");
    sandbox.write("cases/neg.case", NEGATE);
    sandbox.write(
        "cases/mul.case",
        "opgauge 1\ninput x f32[1] = [3]\ny f32[1] = mul.out(x, x)\noutput y",
    );
    let command = format!("{command} --expect e.toml {FORMS}");
    sandbox.with_bugs("", &command).exits(0);
    let ran = sandbox.with_bugs("gone", &command).exits(1);
    assert!(
        ran.stdout.contains("not judged: neg.out (the backend lacks the operator)"),
        "{}",
        ran.stdout
    );
    assert_every_form_says(&sandbox, "neg.out is in the scope, but no case of it was judged");
    sandbox.opgauge("merge r.json").exits(if command.contains("shard") { 2 } else { 1 });
}

#[test]
fn a_wildcard_does_not_name_operators_that_lack_the_scopes_dtypes() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "e.toml",
        "[scope]\noperators = ['b*']\ndtypes = ['f32', 'i64']\nexcept = ['bitwise_or']",
    );
    sandbox.opgauge("run --ops b* --cases 3000 --expect e.toml").exits(0);
    sandbox.write("e.toml", "[scope]\noperators = ['bitwise_n*', 'neg']\ndtypes = ['f32']");
    sandbox.opgauge("run --ops bitwise_not,neg --cases 300 --expect e.toml").exits(0);
    sandbox.write("e.toml", "[scope]\noperators = ['bitwise_not', 'neg']\ndtypes = ['f32']");
    sandbox.opgauge("run --ops bitwise_not,neg --cases 300 --expect e.toml").exits(1);
}

#[rstest]
#[case("declines", "")]
#[case("declines", " --seed 9")]
#[case("gone", " --seed 9")]
#[case("shy", "")]
fn a_drop_from_the_recorded_coverage_fails(#[case] bug: &str, #[case] more: &str) {
    let sandbox = Sandbox::with_plugin();
    sandbox.with_bugs("", &format!("{RUN} --expect e.toml --update")).exits(0);
    let later = format!("{RUN} --expect e.toml {FORMS}{more}");
    sandbox.with_bugs("", &later).exits(0);
    sandbox.with_bugs(bug, &later).exits(1);
    assert_every_form_says(&sandbox, "neg.out has lost coverage");
}

#[test]
fn every_form_shows_a_run_that_checked_nothing() {
    let sandbox = Sandbox::with_plugin();
    sandbox.with_bugs("gone", &format!("run --ops neg --cases 50 {FORMS}")).exits(2);
    assert_every_form_says(&sandbox, "nothing was checked");
    assert!(sandbox.read("r.xml").contains("<error"));
}

#[rstest]
#[case::run("run --ops neg --cases 30 --jobs 1")]
#[case::check("check cases")]
fn every_form_shows_a_run_that_was_cut_short(#[case] command: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("cases/a.case", NEGATE).write("cases/b.case", NEGATE);
    sandbox.script(
        "once",
        &format!("[ -e \"$here/ran\" ] && exit 127\ntouch \"$here/ran\"\n{FORWARD}"),
    );
    sandbox.opgauge(&format!("{command} --backend cmd:./once {FORMS}")).exits(2);
    assert_every_form_says(&sandbox, "the run did not finish");
}

#[test]
fn a_comparison_fails_on_a_bug_that_has_spread_and_on_lost_coverage() {
    let sandbox = Sandbox::with_plugin();
    for bugs in ["six", "always", "declines", "gone"] {
        sandbox.with_bugs(bugs, &format!("run --ops neg --cases 2000 --json {bugs}.json"));
    }
    sandbox.opgauge("compare six.json six.json").exits(0);
    assert!(sandbox.opgauge("compare six.json always.json").exits(1).stdout.contains("1 new"));
    assert!(sandbox.opgauge("compare six.json declines.json").exits(1).stdout.contains("dropped "));
    assert!(
        sandbox
            .opgauge("compare six.json gone.json")
            .exits(2)
            .stderr
            .contains("nothing was checked")
    );

    sandbox.write("f32.toml", "[scope]\ndtypes = ['f32']");
    sandbox
        .opgauge("run --backend faulty --ops flip --cases 900 --expect f32.toml --json one.json")
        .exits(1);
    sandbox.opgauge("run --backend faulty --ops flip --cases 900 --json all.json").exits(1);
    assert!(sandbox.opgauge("compare one.json all.json").exits(1).stdout.contains("1 new"));
}

#[test]
fn shards_of_different_builds_or_expectations_are_not_joined() {
    let sandbox = Sandbox::with_plugin();
    let shard = |number| {
        sandbox.with_bugs(
            "",
            &format!(
                "run --ops neg --cases 200 --expect e.toml --shard {number}/2 --json {number}.json"
            ),
        )
    };
    sandbox.write("e.toml", "");
    shard(1).exits(0);
    sandbox.write("e.toml", "[scope]\nmax_rank = 3");
    shard(2).exits(0);
    sandbox.opgauge("merge 1.json 2.json").complains(&["2.json: its expectation file"]);
    sandbox.write("e.toml", "").write("bugs.c", sandbox.read("bugs.c") + "int another_build;\n");
    shard(2).exits(0);
    sandbox.opgauge("merge 1.json 2.json").complains(&["2.json: its build of the backend"]);
}

#[rstest]
#[case::command("cmd:./lazy")]
#[ignore = "needs Python; ci/peers runs it"]
#[case::python("python:lazy.py")]
fn a_backend_that_says_it_fell_back_gets_no_credit(#[case] backend: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEGATE).opgauge("convert a.case a").exits(0);
    sandbox.script("lazy", &format!("touch \"$OPGAUGE_FELL_BACK\"\n{FORWARD}"));
    sandbox.write(
        "lazy.py",
        "from opgauge_adapter import Tensor\ndef run(program, inputs):\n    program.fell_back = True\n    return [Tensor.of([-1, -2], 'float32', (2,))]\n",
    );
    let ran = sandbox.opgauge(&format!("check a.case --backend {backend}")).exits(2);
    assert!(ran.stderr.contains("it fell back"), "{}", ran.stderr);
    let model = format!("a/program.pte --input a/inputs.safetensors --backend {backend}");
    sandbox.opgauge(&format!("locate {model}")).exits(2);
    sandbox.opgauge(&format!("exec {model} --output o")).exits(0);
}

#[test]
fn locate_credits_a_plugin_with_its_own_calls_only() {
    let sandbox = Sandbox::with_plugin();
    let calls = "a f32[2] = neg.out(x)\nb f32[2] = abs.out(a)\ny f32[2] = exp.out(b)";
    sandbox.write("a.case", format!("opgauge 1\ninput x f32[2] = [1, 2]\n{calls}\noutput y"));
    sandbox.opgauge("convert a.case a").exits(0);
    sandbox
        .with_bugs("", "locate a/program.pte --input a/inputs.safetensors --json r.json")
        .exits(0);
    let report = sandbox.json("r.json");
    assert_eq!((count(&report, "pass"), count(&report, "unsupported")), (1, 2));
}

const INVALID_MM: &str =
    "opgauge 1\ninput a f32[1,2] = fill(1)\ny f32[1,2] = mm.out(a, a)\noutput y\nexpect error\n";
const VALID_NEG: &str = "opgauge 1\ninput x f32[1] = [1]\ny f32[1] = neg.out(x)\noutput y\n";

#[rstest]
#[case::lacks_the_operator("exit 1", 0, "unsupported")]
#[case::crashes_under_python("exit 245", 1, "fail")]
fn an_invalid_call_is_no_pass_on_a_backend_that(
    #[case] on_mm: &str,
    #[case] code: i32,
    #[case] counted: &str,
) {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", &format!("grep -q aten::mm $1 && {on_mm}\n{FORWARD}"));
    sandbox.write("f/a.case", VALID_NEG).write("f/b.case", INVALID_MM);
    sandbox.opgauge("check f --backend cmd:./run.sh --json r.json").exits(code);
    assert_eq!(sandbox.json("r.json")["operators"]["aten::mm.out"][counted], 1);
}

#[test]
fn a_program_that_fell_back_gets_no_credit_without_its_fixture_either() {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", &format!("touch $OPGAUGE_FELL_BACK\n{FORWARD}"));
    sandbox.write("a.case", VALID_NEG).opgauge("convert a.case folder").exits(0);
    std::fs::remove_file(sandbox.path("folder/fixture.case")).unwrap();
    assert!(
        sandbox
            .opgauge("check folder --backend cmd:./run.sh")
            .exits(2)
            .stdout
            .contains("fell back")
    );
}

#[test]
fn a_check_fails_once_a_recorded_operator_is_wholly_declined() {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", &format!("grep -q aten::abs $1 && exit 77\n{FORWARD}"));
    sandbox.write("f/a.case", VALID_NEG).write("f/b.case", VALID_NEG.replace("neg", "abs"));
    sandbox.opgauge("check f --backend cmd:./run.sh").exits(0);
    sandbox.write("e.toml", "[recorded]\n'abs.out' = { judged = '9 of 9' }");
    sandbox.opgauge("check f --backend cmd:./run.sh --expect e.toml").exits(1);
}

#[test]
fn a_default_run_takes_in_an_operator_that_only_the_scope_names() {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", "[scope]\noperators = ['neg', 'linear']");
    let ran = sandbox.with_bugs("", "run --cases 5000 --expect e.toml").exits(1);
    assert!(ran.stdout.contains("aten::linear.out is in the scope"), "{}", ran.stdout);
}

#[test]
fn shards_of_plugins_whose_headers_differ_are_not_merged() {
    let sandbox = Sandbox::new();
    let source = include_str!("../drivers/switched_bugs.c");
    sandbox.write("k.c", format!("#include \"tuning.h\"\n{source}"));
    for shard in [1, 2] {
        sandbox.write("tuning.h", format!("#define TILE {shard}\n"));
        sandbox.opgauge(&format!("run --backend plugin:k.c --ops neg --cases 99 --shard {shard}/2 --json {shard}.json")).exits(0);
    }
    sandbox.opgauge("merge 1.json 2.json").complains(&["build of the backend"]);
}
