//! `trace snapshot`: the daily loop without Rust.

use crate::support::Sandbox;

const CHECK: &str = "trace snapshot fixtures";
const STORED: &str = "snapshots/fixtures/deep/a.b.snap";

fn accepted() -> Sandbox {
    let sandbox = Sandbox::with_plugin();
    sandbox.write(
        "fixtures/deep/a.b.case",
        "opgauge 1\ninput x f32[1] = [nan]\ny f32[1] = neg.out(x)\noutput y",
    );
    sandbox.write(
        "fixtures/other.case",
        "opgauge 1\ninput x f32[1] = [1]\ny f32[1] = exp.out(x)\noutput y",
    );
    let ran = sandbox.with_bugs("nan", CHECK).exits(1);
    assert!(
        ran.stdout.contains("1 new, 0 failed, 1 skipped") && !sandbox.path("snapshots").exists(),
        "{}",
        ran.stdout
    );
    sandbox.with_bugs("nan", &format!("{CHECK} --accept")).exits(0);
    sandbox
}

#[test]
fn a_change_shows_as_a_diff_until_it_is_accepted() {
    let sandbox = accepted();
    sandbox.with_bugs("nan", CHECK).exits(0);
    let (before, ran) = (sandbox.read(STORED), sandbox.with_bugs("", CHECK).exits(1));
    assert!(ran.stdout.contains("-    Store y = [0]\n+    Store y = [nan]\n"), "{}", ran.stdout);
    assert!(
        sandbox
            .with_bugs("", "trace snapshot fixtures/deep/a.b.case")
            .exits(1)
            .stdout
            .starts_with("Begin")
    );
    assert_eq!(sandbox.read(STORED), before);
    sandbox.with_bugs("", "trace snapshot ./fixtures/deep/a.b.case --accept").exits(0);
    sandbox.with_bugs("", CHECK).exits(0);
}

#[test]
fn a_snapshot_that_an_editor_has_saved_is_the_same() {
    let sandbox = accepted();
    let saved = format!("\u{feff}{}\r\n", sandbox.read(STORED).replace('\n', " \r\n"));
    sandbox.write(STORED, saved).with_bugs("nan", CHECK).exits(0);
}

#[rstest::rstest]
fn a_fixture_that_no_longer_runs_fails_and_keeps_its_snapshot(
    #[values("crash", "gone")] bug: &str,
) {
    let sandbox = accepted();
    let before = sandbox.read(STORED);
    assert!(
        sandbox.with_bugs(bug, &format!("{CHECK} --accept")).exits(1).stdout.contains("1 failed")
    );
    assert_eq!(sandbox.read(STORED), before);
}

#[test]
fn a_fixture_has_one_snapshot_however_it_is_named() {
    let sandbox = accepted();
    sandbox
        .write("ci/README", "")
        .with_bugs("", "trace snapshot fixtures/deep/a.b.case --snapshots ci/kept --accept")
        .exits(0);
    for folder in ["fixtures", "fixtures/deep"] {
        sandbox.with_bugs("", &format!("trace snapshot {folder} --snapshots ci/kept")).exits(0);
    }
}

#[test]
fn checking_nothing_is_an_error() {
    let ran = accepted()
        .with_bugs("", "trace snapshot fixtures/other.case --snapshots snapshots")
        .exits(2);
    assert!(ran.stderr.contains("nothing was checked"));
}

#[test]
fn the_snapshots_of_rust_tests_are_the_same_files() {
    let ran =
        Sandbox::new().opgauge("trace snapshot @fixtures/examples --snapshots @snapshots").exits(0);
    assert!(ran.stdout.starts_with("5 unchanged"), "{}", ran.stdout);
}

#[test]
fn a_snapshot_rounds_only_what_machines_may_round_differently() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "exp.case",
        "opgauge 1\ninput x f32[2] = [1.0000001, -inf]\ny f32[2] = exp.out(x)\noutput y\n",
    );
    let snapshot = sandbox.opgauge("trace snapshot exp.case").exits(0).stdout;
    assert!(snapshot.contains("Load x = [1.0000001, -inf]\n    Store y = [~2.718, "), "{snapshot}");
    sandbox.write("rand.case", "opgauge 1\ny f32[2] = rand.out(size=[2])\noutput y\n");
    sandbox.opgauge("trace snapshot rand.case").complains(&["rand.case", "not deterministic"]);
}
