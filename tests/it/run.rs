//! `opgauge run` on the built-in backends.

use opgauge_runtime::internal::faulty::BUGS;
use rstest::rstest;

use crate::support::{Sandbox, count, findings, text};

#[rstest]
fn each_planted_bug_is_exactly_one_finding(#[values(1, 2)] seed: u64) {
    let sandbox = Sandbox::new();
    sandbox
        .opgauge(&format!(
            "run --backend faulty --cases 100000 --seed {seed} --out out --json run.json"
        ))
        .exits(1);
    let report = sandbox.json("run.json");
    let mut found: Vec<_> = findings(&report)
        .iter()
        .map(|finding| (text(finding, "operator"), text(finding, "symptom")))
        .collect();
    let mut planted: Vec<_> = BUGS.iter().map(|bug| (bug.operator, bug.symptom)).collect();
    found.sort_unstable();
    planted.sort_unstable();
    assert_eq!(found, planted);
    assert_eq!(
        findings(&report).iter().map(|finding| finding["cases"].as_u64().unwrap()).sum::<u64>(),
        count(&report, "fail")
    );
    for finding in findings(&report) {
        assert!(
            finding["shrunk"] == true && text(finding, "fixture").lines().count() <= 16,
            "{}",
            text(finding, "fixture")
        );
    }

    // Each folder fails again on its own, and only on the faulty backend.
    sandbox.opgauge("check out --backend faulty --json again.json").exits(1);
    assert_eq!(count(&sandbox.json("again.json"), "fail"), BUGS.len() as u64);
    sandbox.opgauge("check out").exits(0);
}

#[rstest]
#[case::small(Sandbox::new(), 75_000)]
#[case::of_all_sizes(Sandbox::full_size(), 10_700)]
fn portable_is_clean_on_every_operator(#[case] sandbox: Sandbox, #[case] cases: u64) {
    sandbox.opgauge(&format!("run --cases {cases} --json run.json")).exits(0);
    let report = sandbox.json("run.json");
    assert_eq!((count(&report, "fail"), count(&report, "unsupported")), (0, 0));
    assert!(count(&report, "undecided") < cases / 200);
    let operators = report["operators"].as_object().unwrap();
    assert_eq!(operators.len(), 214);
    assert!(operators.values().all(|counts| counts["pass"].as_u64().unwrap() > cases / 250));
    assert_eq!(sandbox.list("."), ["run.json"]);
}

#[test]
fn portable_is_clean_on_the_primitives() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("run --ops primitives --json run.json").exits(0);
    let report = sandbox.json("run.json");
    assert_eq!(
        (report["operators"].as_object().unwrap().len(), count(&report, "pass")),
        (28, 56_000)
    );
}

#[rstest]
#[case::several_operators("--ops add.out,mul.out,cat,tanh,flip --cases 3000")]
#[case::full_buckets("--ops add.out --cases 15000")]
fn results_do_not_depend_on_the_number_of_workers(#[case] cases: &str) {
    let reports = [1, 3].map(|jobs| {
        let sandbox = Sandbox::new();
        sandbox
            .opgauge(&format!("run --backend faulty {cases} --jobs {jobs} --json run.json"))
            .exits(1);
        let mut report = sandbox.json("run.json");
        report["seconds"].take();
        report["backend_seconds"].take();
        report
    });
    assert_eq!(reports[0], reports[1]);
}

#[test]
fn the_summary_says_what_is_wrong_and_how_to_rerun_it() {
    let sandbox = Sandbox::new();
    let ran = sandbox
        .opgauge("run --backend faulty --ops flip,sqrt --cases 1000 --markdown page.md")
        .exits(1);
    assert_eq!(ran.stderr, "");
    let summary: Vec<_> =
        ran.stdout.lines().filter(|line| !line.contains(" operators in ")).collect();
    let note = sandbox.read("opgauge-out/flip-value-channels-last-input/note.md");
    let (platform, note): (Vec<_>, Vec<_>) =
        note.lines().partition(|line| line.starts_with("- Platform: "));
    assert!(platform[0].contains(std::env::consts::ARCH));
    let note = note.join("\n");
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path("../../snapshots");
    settings.set_prepend_module_to_snapshot(false);
    settings.bind(|| {
        insta::assert_snapshot!("summary", summary.join("\n"));
        insta::assert_snapshot!("note", note);
        insta::assert_snapshot!("page", sandbox.read("page.md"));
    });
    let rerun =
        summary.iter().find_map(|line| line.trim().strip_prefix("rerun  opgauge ")).unwrap();
    sandbox.opgauge(rerun).exits(1);
}

#[test]
fn a_fault_between_two_operators_is_shrunk_to_the_pair() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("run --backend faulty --ops tanh,exp,cos,sub.out,view_copy --cases 5000 --json run.json").exits(1);
    let report = sandbox.json("run.json");
    let [finding] = findings(&report) else { panic!("{report:#}") };
    assert_eq!(text(finding, "operator"), "aten::tanh.out");
    assert!(text(finding, "condition").ends_with("several operators"));
    assert_eq!(text(finding, "fixture").matches("out(").count(), 2);
}

#[test]
fn a_time_budget_ends_the_run() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("run --time 0.5 --ops aten::add.* --json run.json").exits(0);
    let report = sandbox.json("run.json");
    assert_eq!(
        report["operators"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["aten::add.Scalar_out", "aten::add.out"]
    );
    assert!(count(&report, "pass") > 0);
}

#[test]
fn ops_shows_dtypes_and_layouts() {
    let ran = Sandbox::new().opgauge("ops --ops gelu,mm").exits(0);
    let rows: Vec<Vec<_>> =
        ran.stdout.lines().take(3).map(|line| line.split_whitespace().take(6).collect()).collect();
    assert_eq!(rows[0], ["operator", "f32", "f64", "f16", "bf16", "i64"]);
    assert_eq!(rows[1], ["aten::gelu.out", "rcp", "rcp", "rcp", "rcp", "."]);
    assert_eq!(rows[2][..2], ["aten::mm.out", "r-p"]);
}
