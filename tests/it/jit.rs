//! The `jit` backend.

use crate::plugins::RELU;
use crate::support::{OPGAUGE, Ran, Sandbox, count, findings, text};

#[test]
fn jit_is_clean_on_each_kind_of_kernel() {
    let sandbox = Sandbox::new();
    let operators = "mul.out,exp,max.dim_max,addmm,flip";
    sandbox
        .opgauge(&format!("run --backend jit --ops {operators} --cases 500 --json r.json"))
        .exits(0);
    let report = sandbox.json("r.json");
    assert!(count(&report, "pass") > 350, "{report}");
    assert_eq!(report["operators"]["aten::flip.out"]["pass"], 0);
}

#[test]
#[ignore = "compiles every generated kernel; ci/peers runs it"]
fn jit_is_clean_on_every_operator() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("run --backend jit --cases 20000 --json r.json").exits(0);
    assert!(count(&sandbox.json("r.json"), "pass") > 9000);
}

#[test]
fn jit_runs_exported_models_with_portable_kernels_for_the_rest() {
    Sandbox::new()
        .opgauge("check @tests/programs/models/lstm @tests/programs/models/cond-true --backend jit")
        .exits(0);
}

/// A fixture's check on `jit`, with a helper that keeps each source, or runs `fault` for one with `sinf(a)`.
fn jit_through_helper(sandbox: &Sandbox, fault: &str) -> Ran {
    std::os::unix::fs::symlink(OPGAUGE, sandbox.path("opgauge-compile-helper")).unwrap();
    let body = format!(
        "cat >$here/source-$$.c; grep -q 'sinf(a)' $here/source-$$.c && {fault}\n\
         exec $here/opgauge-compile-helper $1 <$here/source-$$.c"
    );
    let (helper, cache) = (sandbox.script("helper", &body), sandbox.path("cache"));
    let environment = [
        ("OPGAUGE_COMPILE_HELPER", helper.to_str().unwrap()),
        ("OPGAUGE_CACHE", cache.to_str().unwrap()),
    ];
    sandbox.opgauge_with("check f --backend jit --json r.json", &environment)
}

#[test]
fn jit_fuses_a_chain_whose_output_takes_its_inputs_memory() {
    let sandbox = Sandbox::new();
    let chain = "opgauge 1\ninput x f32[2,2] order[1,0] = [1, 2, 3, 4]\nconst n i32[2] = [5, -7]\n\
        a f32[2,2] = neg.out(x)\nb f32[2,2] = mul.out(a, n)\nc f32[2,2] = sub.out(b, b, alpha=3)\n\
        y f32[2,2] = relu.out(c)\noutput y\nexpect y = [10, 0, 30, 0]\n";
    jit_through_helper(sandbox.write("f/chain.case", chain), "true").exits(0);
    let sources = sandbox.list("").into_iter().filter(|name| name.starts_with("source-"));
    let is_fused = |source: &String| {
        ["(-a)", "a * b", "a - c * b", "a < 0 ? 0 : a"].iter().all(|part| source.contains(part))
    };
    let fused: Vec<_> = sources.map(|name| sandbox.read(&name)).filter(is_fused).collect();
    assert!(fused.len() == 1 && !fused[0].contains("kernel1"));
}

#[test]
fn equal_chains_are_one_operator_in_a_profile() {
    let (sandbox, model) = (Sandbox::new(), "@tests/programs/models/lstm");
    let files = format!("{model}/program.pte --input {model}/inputs.safetensors");
    sandbox.opgauge(&format!("profile {files} --backend jit --json r.json")).exits(0);
    let report = sandbox.json("r.json");
    let operators = report["operators"].as_array().unwrap().iter();
    let chains = operators.filter(|row| text(row, "operator").starts_with("jit::chain"));
    // A cell's two chains, each run six times.
    assert_eq!(chains.map(|row| row["calls"].as_u64().unwrap()).collect::<Vec<_>>(), [6, 6]);
}

#[test]
fn a_compiler_that_crashes_costs_jit_one_case() {
    let sandbox = Sandbox::new();
    sandbox.write("f/a.case", RELU.replace("relu", "sin")).write("f/b.case", RELU);
    jit_through_helper(&sandbox, "kill -SEGV $$").exits(1);
    let report = sandbox.json("r.json");
    assert_eq!([count(&report, "pass"), count(&report, "fail")], [1, 1]);
    assert!(
        text(&findings(&report)[0], "detail").contains("the compiler crashed: killed by SIGSEGV")
    );
}

#[test]
fn jit_does_not_start_without_a_compiler() {
    Sandbox::new()
        .opgauge_with("run --backend jit", &[("CC", "no-such-cc")])
        .complains(&["no-such-cc"]);
}
