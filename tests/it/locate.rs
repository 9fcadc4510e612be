//! `opgauge locate`

use rstest::rstest;

use crate::support::{FORWARD, Sandbox, count, findings, text};

fn locate(model: &str, options: &str) -> String {
    let folder = format!("@tests/programs/models/{model}");
    let data = if model == "external-weights" {
        format!(" --data {folder}/program.ptd")
    } else {
        String::new()
    };
    format!(
        "locate {folder}/program.pte --input {folder}/inputs.safetensors{data} --json found.json {options}"
    )
}

#[rstest]
#[case("cond-true", 5)]
#[case("convnet", 6)]
#[case("convnet-channels-last", 6)]
#[case("dynamic-batch", 6)]
#[case("external-weights", 6)]
#[case("gpt2", 132)]
#[case("kv-cache", 8)]
#[case("lstm", 118)]
#[case("map", 12)]
fn every_call_of_a_model_passes_on_portable(#[case] model: &str, #[case] calls: u64) {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&locate(model, "--backend portable")).exits(0);
    assert_eq!(count(&sandbox.json("found.json"), "pass"), calls);
}

/// Writes a fixture's program and inputs to files, and gives the command that searches them.
fn model_of(sandbox: &Sandbox, fixture: &str) -> &'static str {
    sandbox.script("keep.sh", &format!(r#"cp "$1" "$2" .; {FORWARD}"#));
    sandbox.write("model.case", fixture).opgauge("check model.case --backend cmd:keep.sh").exits(0);
    "locate model.pte --input inputs.safetensors --json found.json --backend faulty"
}

fn located(sandbox: &Sandbox) -> Vec<String> {
    let report = sandbox.json("found.json");
    let line = |finding| {
        let [origin, operator, symptom] =
            ["origin", "operator", "symptom"].map(|it| text(finding, it));
        format!("{origin}: {operator} {symptom} x{}", finding["cases"])
    };
    findings(&report).iter().map(line).collect()
}

#[test]
fn the_guilty_are_listed_in_the_order_of_their_calls_and_their_readers_are_not() {
    let sandbox = Sandbox::new();
    let fixture = "opgauge 1
input x f32[2,3] = [1.5, -2.5, 3, -4.25, 5, -6]
a f32[2,3] = cos.out(x)
b f32[3,4] = constant_pad_nd.out(a, pad=[0, 1, 0, 1])
c f32[3,3] = constant_pad_nd.out(b, pad=[0, -1])
d f32[3,3] = floor.out(c)
e f32[3,3] = add.out(d, c, alpha=2)
f f32[3,3] = exp.out(e)
g f32[3,3] = add.out(f, c, alpha=3)
output g
";
    let printed = sandbox.opgauge(model_of(&sandbox, fixture)).exits(1).stdout;
    assert!(printed.starts_with("call 3 of 7: aten::constant_pad_nd.out refuses a valid call\n"));
    let expected = [
        "call 3 of 7: aten::constant_pad_nd.out refused x1",
        "call 4 of 7: aten::floor.out value x1",
        "call 5 of 7: aten::add.out value x2",
    ];
    assert_eq!(located(&sandbox), expected);
    let floor = &sandbox.json("found.json")["findings"][1];
    assert!(text(floor, "fixture").contains("f32[1]"), "{floor:#}");
    sandbox.opgauge("check opgauge-out --backend faulty").exits(1);
    sandbox.opgauge("check opgauge-out").exits(0);
}

#[rstest]
#[case::spoils_its_operand("neg.out", "aten::neg.out overrun")]
#[case::writes_past_its_result("relu.out", "aten::relu.out overrun")]
#[case::fails_only_when_fused("tanh.out", "aten::tanh.out ")]
fn a_fault_between_two_calls_is_laid_on_the_right_one(#[case] operator: &str, #[case] blame: &str) {
    let sandbox = Sandbox::new();
    let fixture = format!(
        "opgauge 1\ninput x f32[3] = [1, 2, 3]\na f32[3] = exp.out(x)\nb f32[3] = {operator}(a)\nc f32[3] = cos.out(b)\noutput c\n"
    );
    sandbox.opgauge(model_of(&sandbox, &fixture)).exits(1);
    let [only] = &located(&sandbox)[..] else { panic!("{:?}", located(&sandbox)) };
    assert!(only.starts_with(&format!("call 2 of 3: {blame}")), "{only}");
}

#[test]
fn a_sound_model_costs_a_slow_backend_two_runs() {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", &format!(r#"echo >>runs; {FORWARD}"#));
    sandbox.opgauge(&locate("gpt2", "--backend cmd:run.sh")).exits(0);
    assert_eq!((count(&sandbox.json("found.json"), "pass"), sandbox.read("runs").len()), (132, 2));
}

#[test]
fn a_model_that_fails_only_as_a_whole_is_not_passed() {
    let sandbox = Sandbox::new();
    // Only the user's own file reaches a command as a link.
    sandbox.script("run.sh", &format!(r#"[ -L "$1" ] && exit 5; {FORWARD}"#));
    sandbox.opgauge(&locate("convnet", "--backend cmd:run.sh")).exits(1);
    assert_eq!(located(&sandbox), [": (several operators) refused x1"]);
}

#[test]
fn a_crash_with_every_result_as_an_output_is_not_passed() {
    let sandbox = Sandbox::new();
    sandbox
        .script("run.sh", &format!("[ -e once ] || {{ touch once; kill -SEGV $$; }}\n{FORWARD}"));
    sandbox.opgauge(&locate("convnet", "--backend cmd:run.sh")).exits(1);
    assert_eq!(located(&sandbox), [": (several operators) crash x1"]);
}

#[test]
fn a_model_that_is_declined_as_a_whole_is_counted_as_unsupported() {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", &format!(r#"[ -L "$1" ] && exit 77; {FORWARD}"#));
    let said = sandbox.opgauge(&locate("convnet", "--backend cmd:run.sh")).exits(0).stderr;
    assert!(said.contains("does not take the whole model"), "{said}");
    let report = sandbox.json("found.json");
    assert_eq!((count(&report, "pass"), count(&report, "unsupported")), (6, 1));
}

/// It needs more than the timeout and the one second that any run adds.
#[test]
fn the_whole_model_may_take_longer_than_its_first_run() {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", &format!(r#"sleep 1; [ -L "$1" ] && sleep 2.2; {FORWARD}"#));
    sandbox.opgauge(&locate("convnet", "--backend cmd:run.sh --timeout 2")).exits(0);
}

#[test]
fn a_delegated_program_is_refused_with_advice() {
    let sandbox = Sandbox::new();
    let arguments = locate("convnet", "")
        .replace("programs/models/convnet/program", "programs/features/delegated");
    let plan = crate::support::feature("delegated").plan("forward").unwrap();
    let inputs = plan.inputs.iter().map(|&value| {
        let meta = &plan.tensor(value).unwrap().meta;
        crate::support::floats(meta.sizes(), &vec![1.0; meta.len()])
    });
    sandbox.write(
        "in",
        crate::support::tensor_file(&["0", "1", "2"].into_iter().zip(inputs).collect::<Vec<_>>()),
    );
    let arguments = arguments.replace("@tests/programs/models/convnet/inputs.safetensors", "in");
    sandbox.opgauge(arguments.trim()).complains(&["delegated.pte", "without a partitioner"]);
}

/// The calls of a model with a branch run alone.
#[rstest]
#[case::a_crash("[ -e once ] || { touch once; kill -SEGV $$; }", &["flaky"])]
#[case::no_initial_data("grep -q '{{{{{{{{' \"$1\" && echo 'not implemented' && exit 1", &[])]
fn a_first_try_that_fails_counts_unless_its_program_was_another(
    #[case] line: &str,
    #[case] symptoms: &[&str],
) {
    let sandbox = Sandbox::new();
    sandbox.script("runner", &format!("{line}\n{FORWARD}"));
    sandbox.opgauge(&locate("cond-true", "--backend cmd:./runner")).exits(symptoms.len() as i32);
    let found = sandbox.json("found.json");
    assert_eq!(Vec::from_iter(findings(&found).iter().map(|it| text(it, "symptom"))), symptoms);
}

#[rstest]
#[case("executorch")]
#[case("torch")]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn the_exposed_program_runs_on_the_real_thing(#[case] backend: &str) {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&locate("gpt2", &format!("--backend {backend}"))).exits(0);
    assert_eq!(count(&sandbox.json("found.json"), "pass"), 132);
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn a_delegate_is_searched_through_its_partitioner() {
    let sandbox = Sandbox::new();
    let flawed = "from executorch.backends.xnnpack.operators import op_sigmoid, op_tanh
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner as partitioner
op_tanh.XNNTanh = op_sigmoid.XNNSigmoid
";
    sandbox
        .write("flawed.py", flawed)
        .opgauge(&locate("lstm", "--backend delegate:flawed.py"))
        .exits(1);
    let [only] = &located(&sandbox)[..] else { panic!("{:?}", located(&sandbox)) };
    assert!(only.ends_with("aten::tanh.out value x12"), "{only}");
}
