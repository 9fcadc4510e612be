//! Worker processes that crash, hang, or outlive their welcome.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::processes::{children, is_gone, wait_for};
use crate::support::{OPGAUGE, Sandbox, count, findings, text};

const HANG: &str = "opgauge 1\ninput x f32[0] = []\ny f32[0] = roll.out(x, shifts=[1])\noutput y\n";
const CRASH: &str = "opgauge 1\ninput x f32[0] = []\ny f32[0] = cat.out([x])\noutput y\n";
const PRINT: &str = "opgauge 1\ninput x f32[1] = [0]\ny f32[1] = sin.out(x)\noutput y\n";

#[test]
fn a_crash_or_a_hang_costs_one_case_and_printing_none() {
    let sandbox = Sandbox::new();
    sandbox
        .write("1.case", CRASH)
        .write("2.case", PRINT)
        .write("3.case", HANG)
        .write("4.case", PRINT);
    sandbox.opgauge("check . --backend faulty --json check.json").exits(1);
    let report = sandbox.json("check.json");
    assert_eq!((count(&report, "pass"), count(&report, "fail")), (2, 2));
    let [crash, hang] = findings(&report) else { panic!("{report:#}") };
    assert!(
        text(crash, "detail").starts_with("killed by SIGABRT")
            && text(crash, "stderr").contains("index out of bounds")
    );
    assert_eq!((text(hang, "symptom"), text(hang, "stderr")), ("hang", ""));
}

fn start(sandbox: &Sandbox, arguments: &str) -> Child {
    Command::new(OPGAUGE)
        .args(arguments.split(' '))
        .current_dir(sandbox.path("."))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

fn bytes_written(process: &str) -> u64 {
    let io = std::fs::read_to_string(format!("/proc/{process}/io")).unwrap_or_default();
    io.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap_or(0)
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn a_hung_worker_does_not_outlive_a_killed_harness() {
    let sandbox = Sandbox::new();
    let mut harness =
        start(sandbox.write("a.case", HANG), "check a.case --backend faulty --timeout 1000");
    // Its list of operators is the last thing that it writes before the case.
    let worker = wait_for("the worker has described itself", || {
        children(harness.id()).into_iter().find(|worker| bytes_written(worker) > 1000)
    });
    std::thread::sleep(Duration::from_millis(100));
    harness.kill().unwrap();
    harness.wait().unwrap();
    wait_for("the worker is gone", || is_gone(&worker).then_some(()));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn ctrl_c_keeps_the_findings_so_far() {
    let sandbox = Sandbox::new();
    let mut harness = start(
        &sandbox,
        "run --backend faulty --ops gelu --time 1000 --jobs 1 --out out --json run.json",
    );
    let worker = wait_for("many cases have run", || {
        children(harness.id()).into_iter().find(|worker| bytes_written(worker) > 1_000_000)
    });
    assert!(
        Command::new("kill").args(["-INT", &harness.id().to_string()]).status().unwrap().success()
    );
    let mut summary = String::new();
    harness.stdout.take().unwrap().read_to_string(&mut summary).unwrap();
    assert_eq!(harness.wait().unwrap().code(), Some(1));
    assert!(summary.contains("interrupted") && is_gone(&worker), "{summary}");
    let report = sandbox.json("run.json");
    assert_eq!((&report["interrupted"], findings(&report).len()), (&true.into(), 1));
    sandbox.opgauge("check out --backend faulty").exits(1);
}

#[test]
fn a_backend_that_is_lost_midway_leaves_its_findings_so_far() {
    let sandbox = Sandbox::new();
    sandbox.script("once", &format!("mkdir \"$here/used\" && exec '{OPGAUGE}' worker faulty"));
    let ran = sandbox.opgauge(
        "run --backend worker:./once --ops flip,cat --jobs 1 --json run.json --junit run.xml",
    );
    assert!(sandbox.read("run.xml").contains("<error"));
    assert!(ran.exits(2).stderr.contains("backend worker:./once cannot start"));
    let report = sandbox.json("run.json");
    assert!(count(&report, "pass") > 0 && report["interrupted"] == true);
    assert!(findings(&report).iter().any(|finding| finding["symptom"] == "crash"), "{report:#}");
}
