//! Cases in flight together: each failure stays with its own case, and none is lost.

use rstest::rstest;

use crate::support::{Sandbox, count, findings, text};

const RUN: &str = "run --ops neg.out --cases 1500 --jobs 1 --json r.json";

#[test]
fn a_failure_that_does_not_come_again_is_reported() {
    let sandbox = Sandbox::with_plugin();
    sandbox.with_bugs("once", RUN).exits(1);
    let report = sandbox.json("r.json");
    assert_eq!((count(&report, "fail"), text(&findings(&report)[0], "symptom")), (1, "flaky"));
}

/// Each worker stops at its hundredth call, and so none does on a case alone.
#[rstest]
#[case::once(130, 0)]
#[case::again_and_again(400, 1)]
fn a_hang_that_does_not_come_again_is_forgiven_once(#[case] cases: u32, #[case] code: i32) {
    let (sandbox, scope) = (Sandbox::with_plugin(), "[scope]\ndtypes = ['f32']");
    sandbox.write("e.toml", scope);
    let run = format!("run --ops neg.out --cases {cases} --jobs 1 --expect e.toml --json r.json");
    sandbox.with_bugs("deadlock", &format!("{run} --timeout 2")).exits(code);
    let report = sandbox.json("r.json");
    assert!(count(&report, "pass") > 100);
    assert!(findings(&report).iter().all(|it| text(it, "symptom") == "flaky"), "{report}");
}

#[test]
fn a_hang_after_an_overrun_is_no_finding_of_its_own() {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("e.toml", "[scope]\ndtypes = ['f32']");
    let run = "run --ops neg.out --cases 150 --jobs 1 --expect e.toml --json r.json --timeout 1";
    sandbox.with_bugs("spoil", run).exits(1);
    let report = sandbox.json("r.json");
    assert!(count(&report, "fail") > 2);
    assert!(findings(&report).iter().all(|it| text(it, "symptom") == "overrun"), "{report}");
}

/// With `six` the same cases fail, and the worker goes on.
#[rstest]
#[case("abort", "crash", "a count of 6")]
#[case("stall", "hang", "")]
fn a_worker_that_stops_costs_only_the_guilty_case(
    #[case] bug: &str,
    #[case] symptom: &str,
    #[case] said: &str,
) {
    let sandbox = Sandbox::with_plugin();
    sandbox.with_bugs("six", RUN).exits(1);
    let wrong = sandbox.json("r.json");
    sandbox.with_bugs(bug, &format!("{RUN} --timeout 1")).exits(1);
    let stopped = sandbox.json("r.json");
    assert!(count(&wrong, "fail") > 3);
    assert_eq!(stopped["counts"], wrong["counts"]);
    let finding = &findings(&stopped)[0];
    assert_eq!((text(finding, "symptom"), text(finding, "stderr").trim()), (symptom, said));
}
