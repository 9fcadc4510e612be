//! Worker processes that crash, hang, outlive their welcome, or get a bad request.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use opgauge_runtime::internal::worker::{Fence, File, Request, Side};
use rstest::rstest;

use crate::processes::{bytes_written, children, eventually, is_gone, signal, wait_for};
use crate::support::{OPGAUGE, Sandbox, count, findings, text};

/// On `faulty`, as is the next.
pub const HANG: &str =
    "opgauge 1\ninput x f32[0] = []\ny f32[0] = roll.out(x, shifts=[1])\noutput y\n";
pub const CRASH: &str = "opgauge 1\ninput x f32[0] = []\ny f32[0] = cat.out([x])\noutput y\n";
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

/// The plugin, if it is the backend, stalls.
fn start(sandbox: &Sandbox, arguments: &str) -> Child {
    Command::new(OPGAUGE)
        .args(arguments.split(' '))
        .current_dir(sandbox.path("."))
        .env("OPGAUGE_CACHE", sandbox.path("cache"))
        .env("BUGS", "stall")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn a_hung_worker_does_not_outlive_a_killed_harness() {
    let sandbox = Sandbox::with_plugin();
    sandbox.write("a.case", "opgauge 1\ninput x f32[6] = fill(1)\ny f32[6] = neg.out(x)\noutput y");
    let mut harness = start(&sandbox, "check a.case --backend plugin:bugs.c --timeout 1000");
    eventually("the kernel hangs", || sandbox.path("stalled").exists());
    let [worker] = &children(harness.id())[..] else { panic!("there is not one worker") };
    harness.kill().unwrap();
    harness.wait().unwrap();
    eventually("the worker is gone", || is_gone(worker));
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
    signal("INT", &harness.id().to_string());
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

/// To run it without its fence would pass a kernel that reads past its input.
#[rstest]
#[case::at_the_limits(2, 4 << 20, true)]
#[case::too_much_padding(2, (4 << 20) + 1, false)]
#[case::no_such_side(3, 0, false)]
fn a_request_whose_fence_is_out_of_range_is_refused(
    #[case] side: u32,
    #[case] padding: u32,
    #[case] is_valid: bool,
) {
    let (fence, mut bytes) = (Some(Fence { side: Side::After, padding }), Vec::new());
    Request { fence, ..Request::new(File::Bytes(&[]), &[]) }.encode(&mut bytes);
    // With no inputs, the side and the padding come last.
    bytes.last_chunk_mut::<8>().unwrap()[..4].copy_from_slice(&side.to_le_bytes());
    let read = Request::decode(&bytes).map(|it| it.fence).map_err(|it| it.message().to_owned());
    assert_eq!(read, if is_valid { Ok(fence) } else { Err("the fence is out of range".into()) });
}
