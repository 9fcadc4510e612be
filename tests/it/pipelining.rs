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

const SINGLE_CALLS: &str =
    "[scope]\ndtypes = ['f32']\nwithout = ['several operators', 'invalid call', 'empty tensor']";

/// `neg` overruns, and with `spoil` the `mul` that follows it hangs.
#[test]
fn a_hang_after_an_overrun_is_no_finding_of_its_own() {
    let run = "run --ops neg.out,mul.out --cases 300 --jobs 1 --expect e.toml --json r.json";
    let [sound, spoilt] = ["overrun", "overrun spoil"].map(|bugs| {
        let sandbox = Sandbox::with_plugin();
        sandbox
            .write("e.toml", SINGLE_CALLS)
            .with_bugs(bugs, &format!("{run} --timeout 1"))
            .exits(1);
        sandbox.json("r.json")
    });
    // One hang would be forgiven anyway.
    assert!(count(&sound, "fail") > 2);
    assert_eq!(spoilt["operators"], sound["operators"]);
    assert!(findings(&spoilt).iter().all(|it| text(it, "symptom") == "overrun"), "{spoilt}");
}

/// Every case fails, and the fiftieth call sleeps until the time is over. A shard's first batch is a full one.
#[test]
fn up_to_32_failures_in_flight_count_when_the_time_is_over() {
    let sandbox = Sandbox::with_plugin();
    let run = "run --ops neg.out --time 2 --shard 1/2 --jobs 1 --timeout 60 --expect e.toml --json r.json";
    sandbox.write("e.toml", SINGLE_CALLS).with_bugs("always doze", run).exits(1);
    // The first case runs alone, and the second is counted before the clock is read again.
    assert_eq!(count(&sandbox.json("r.json"), "fail"), 2 + 32);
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
