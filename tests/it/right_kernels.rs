//! A right kernel raises no alarm, whichever of the usual algorithms it uses.

use rstest::rstest;
use serde_json::Value;

use crate::support::{Sandbox, count, findings, text};

const SCOPE: &str = "[scope]\ndtypes = ['f32']\nwithout = ['invalid call', 'several operators']\n";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("k.c", include_str!("../drivers/right_kernels.c"));
    sandbox.opgauge("compile k.c --output k.so").exits(0);
    sandbox
}

fn run(sandbox: &Sandbox, algorithm: &str, operator: &str, profile: &str) -> Value {
    run_cases(sandbox, algorithm, operator, profile, 300)
}

fn run_cases(
    sandbox: &Sandbox,
    algorithm: &str,
    operator: &str,
    profile: &str,
    cases: u64,
) -> Value {
    sandbox.write("e.toml", format!("{SCOPE}[profile]\n{profile}\n"));
    let options = format!(
        "--backend plugin:k.so --cases {cases} --max-elements 5000 --jobs 1 --expect e.toml --json r.json"
    );
    let ran = sandbox
        .opgauge_with(&format!("run --ops {operator} {options}"), &[("ALGORITHM", algorithm)]);
    assert!(ran.code < 2, "{algorithm}: {}", ran.stderr);
    sandbox.json("r.json")
}

#[test]
fn each_is_quiet_and_needs_any_line_that_it_declares() {
    let sandbox = sandbox();
    let lines: Vec<_> = include_str!("../drivers/right_kernels.txt").lines().skip(1).collect();
    assert!(lines.len() >= 40);
    let mut wrong = Vec::new();
    for line in lines {
        let mut words = line.splitn(3, ' ');
        let [algorithm, operator, profile] = [(); 3].map(|()| words.next().unwrap_or_default());
        let report = run(&sandbox, algorithm, operator, profile);
        wrong.extend(
            findings(&report).iter().map(|it| format!("{algorithm}: {}", text(it, "detail"))),
        );
        if count(&report, "pass") < 20 {
            wrong.push(format!("{algorithm}: too few cases were judged"));
        }
        if !profile.is_empty() && findings(&run(&sandbox, algorithm, operator, "")).is_empty() {
            wrong.push(format!("{algorithm} passes without its line"));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

/// Each is usual too, and really loses the answer on large inputs.
#[rstest]
#[case("softmax_exp2_fma", "_softmax.out")]
#[case("log_softmax_logsumexp", "_log_softmax.out")]
fn a_formula_that_cancels_is_a_finding_that_no_line_accepts(
    #[case] algorithm: &str,
    #[case] operator: &str,
) {
    let report = run_cases(&sandbox(), algorithm, operator, "", 2000);
    assert!(findings(&report).iter().any(|it| it["accepted_by"].is_null()), "{report:#}");
}

#[rstest]
#[case("sigmoid_tanh", "sigmoid.out", "function_absolute_error")]
#[case("pow_exp2", "pow.Tensor_Scalar_out", "function_ulps")]
#[case("winograd_2", "convolution.out", "transformed_convolution")]
#[case("avg_pool_separable", "avg_pool2d.out", "inexact_sums")]
fn a_loss_of_accuracy_names_the_line_that_accepts_it(
    #[case] algorithm: &str,
    #[case] operator: &str,
    #[case] key: &str,
) {
    let sandbox = sandbox();
    let report = run(&sandbox, algorithm, operator, "");
    let mut lines = findings(&report).iter().filter_map(|it| it["accepted_by"].as_str());
    let line = lines.find(|line| line.starts_with(key)).unwrap_or_else(|| panic!("{report:#}"));
    assert!(
        sandbox.opgauge("merge r.json").exits(1).stdout.contains(&format!("`{line}` in [profile]"))
    );
    assert!(
        count(&run(&sandbox, algorithm, operator, line), "fail") * 10 <= count(&report, "fail")
    );
}

#[test]
fn planted_bugs_are_still_found_under_both_liberties() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "e.toml",
        "[profile]\nfunction_absolute_error = 1e-6\ntransformed_convolution = true\n",
    );
    let run = "run --backend faulty --ops convolution,gelu,_softmax,sigmoid --cases 4000 --json";
    sandbox.opgauge(&format!("{run} strict.json")).exits(1);
    sandbox.opgauge(&format!("{run} loose.json --expect e.toml")).exits(1);
    let operators = |name| {
        let report = sandbox.json(name);
        findings(&report)
            .iter()
            .map(|it| text(it, "operator").to_owned())
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert!(operators("strict.json").contains("aten::convolution.out"));
    assert_eq!(operators("loose.json"), operators("strict.json"));
}
