//! Shards, and the forms that a report takes.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::processes::rendered;
use crate::support::{Sandbox, count, findings, text};

const RUN: &str = "run --backend faulty --ops flip,add.out,neg,mm --cases 3001";
const HOSTILE: &str = "</pre><script>document.title='taken'</script><img src=x> ]]> & \u{1b}[31m";

fn bugs(report: &Value) -> Vec<(String, u64)> {
    let bug = |it: &Value| (text(it, "operator").into(), it["cases"].as_u64().unwrap());
    findings(report).iter().map(bug).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn shards_merge_into_the_whole_run() {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&format!("{RUN} --json whole.json")).exits(1);
    for number in 1..=3 {
        sandbox.opgauge(&format!("{RUN} --shard {number}/3 --json {number}.json")).exits(1);
    }
    sandbox.opgauge("merge 3.json 1.json 2.json --json merged.json").exits(1);
    let (whole, merged) = (sandbox.json("whole.json"), sandbox.json("merged.json"));
    assert_eq!((&merged["counts"], &merged["dtypes"]), (&whole["counts"], &whole["dtypes"]));
    assert_eq!(bugs(&merged), bugs(&whole));

    sandbox.opgauge("merge 1.json 3.json").complains(&["shard 2/3 is missing"]);
    sandbox.opgauge("merge 1.json 2.json 2.json 3.json").complains(&["2.json is shard 2/3 too"]);
    sandbox.opgauge(&format!("{RUN} --shard 3/3 --seed 2 --json 3.json")).exits(1);
    sandbox.opgauge("merge 1.json 2.json 3.json").complains(&["3.json: its seed"]);
    sandbox.write("3.json", "{\"version\": 1}");
    sandbox.opgauge("merge 3.json").complains(&["3.json: not a report"]);
    sandbox.opgauge("run --shard 4/3").complains(&["K from 1 to N"]);
}

#[test]
fn a_comparison_sorts_findings_into_new_mended_and_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("run --backend faulty --ops flip,mm --cases 2000 --json before.json").exits(1);
    sandbox
        .opgauge("run --backend faulty --ops flip,add.out --seed 5 --cases 2000 --json after.json");
    sandbox.opgauge("run --ops flip,mm --cases 200 --json right.json").exits(0);
    let ran = sandbox.opgauge("compare before.json after.json --json both.json").exits(1);
    assert!(ran.stdout.ends_with("2 new, 0 mended, 1 unchanged, 1 unchecked\n"), "{}", ran.stdout);
    assert_eq!(sandbox.json("both.json")["new"][0]["operator"], "aten::add.out");
    let ran = sandbox.opgauge("compare before.json right.json").exits(0);
    assert!(ran.stdout.ends_with("0 new, 2 mended, 0 unchanged, 0 unchecked\n"));
}

/// Writes `many.json`: a real report, with 1,000 findings whose every text is markup.
fn hostile_report(sandbox: &Sandbox) {
    sandbox.opgauge("run --backend faulty --ops flip,acosh --cases 600 --json one.json").exits(1);
    let mut report = sandbox.json("one.json");
    for field in ["detail", "stderr", "fixture", "rerun", "condition", "folder"] {
        report["findings"][0][field] = HOSTILE.into();
    }
    report["backend_version"] = HOSTILE.into();
    report["findings"] = vec![report["findings"][0].clone(); 1000].into();
    sandbox.write("many.json", report.to_string());
    sandbox.opgauge("merge many.json --html page.html --junit junit.xml").exits(1);
}

#[test]
fn a_backends_messages_stay_text() {
    let sandbox = Sandbox::new();
    hostile_report(&sandbox);
    for file in ["page.html", "junit.xml"].map(|name| sandbox.read(name)) {
        assert!(
            file.contains("&lt;script&gt;")
                && !file.contains("<script>d")
                && !file.contains("<img")
        );
    }
    let junit = sandbox.read("junit.xml");
    assert!(junit.contains("tests=\"1001\"") && junit.contains("failures=\"1000\""));
    assert!(junit.contains("<testcase name=\"aten::acosh.out\"") && !junit.contains('\u{1b}'));
}

#[test]
#[ignore = "needs Chromium; ci/peers runs it"]
fn chromium_shows_1000_findings_with_their_wrong_elements() {
    let sandbox = Sandbox::new();
    hostile_report(&sandbox);
    let page = rendered(&sandbox, "page.html");
    assert_eq!(page.matches("<details class=\"finding\"").count(), 1000);
    assert!(page.contains("Shown: 1000 findings"), "the page's own script did not run");
    assert!(page.matches("<div class=\"wrong\">").count() >= 1000);
    assert!(page.contains("<a href=\"#finding-1\">") && page.contains("<td class=\"pass\""));
    assert!(!page.contains("<title>taken") && !page.contains("<img"));
}

#[test]
#[ignore = "needs Chromium; ci/peers runs it"]
fn each_filter_of_the_page_hides_what_it_says() {
    let sandbox = Sandbox::new();
    sandbox
        .opgauge("run --backend faulty --ops flip,sqrt,cat --cases 1500 --html page.html")
        .exits(1);
    let page = sandbox.read("page.html");
    for (from, into, shown) in [
        ("<option>crash", "<option selected>crash", ["cat"].as_slice()),
        ("<option>yes", "<option selected>yes", &["sqrt"]),
        ("<option>f32", "<option selected>f32", &["cat", "flip"]),
        ("type=\"search\"", "value=\" FLIP\"", &["flip"]),
        ("type=\"checkbox\"", "type=\"checkbox\" checked", &["cat", "flip"]),
    ] {
        let filtered =
            rendered(sandbox.write("chosen.html", page.replace(from, into)), "chosen.html");
        let tags = filtered.split("<details class=\"finding\" data-operator=\"aten::").skip(1);
        let visible = tags.filter(|tag| !tag[..tag.find('>').unwrap()].contains("hidden"));
        let operators: BTreeSet<_> = visible.map(|tag| tag.split('.').next().unwrap()).collect();
        assert_eq!(Vec::from_iter(operators), shown, "{into}");
    }
}

#[test]
fn each_finding_is_in_one_group_and_the_worst_come_first() {
    let sandbox = Sandbox::new();
    let ran = sandbox.opgauge("run --backend faulty --cases 30000 --json run.json").exits(1);
    let report = sandbox.json("run.json");
    let groups = report["groups"].as_array().unwrap();
    let members =
        |group: &Value| serde_json::from_value::<Vec<usize>>(group["findings"].clone()).unwrap();
    assert!(groups.iter().flat_map(members).eq(0..findings(&report).len()));
    let mut harms: Vec<_> = groups.iter().map(|group| text(group, "harm")).collect();
    harms.dedup();
    assert_eq!(harms, ["memory", "ordinary", "rare", "last_digits", "invalid_call", "refusal"]);

    let overview: Vec<_> = ran.stdout.lines().take_while(|line| !line.is_empty()).collect();
    assert!(overview.len() < 24 && overview.iter().all(|line| line.len() <= 100), "{overview:#?}");
    assert!(overview[2].contains(text(&groups[0], "title")));
}

#[rstest::rstest]
#[case("square", "mul.out", "f32: the same tensor twice")]
#[case("nan", "neg", "f32: NaN")]
#[case("always", "mul.out", "f32")]
fn a_condition_names_what_the_failure_needs_and_nothing_else(
    #[case] bug: &str,
    #[case] operator: &str,
    #[case] condition: &str,
) {
    let sandbox = Sandbox::with_plugin();
    for seed in 1..=3 {
        sandbox
            .with_bugs(
                bug,
                &format!("run --ops {operator} --cases 1500 --seed {seed} --json r.json"),
            )
            .exits(1);
        let report = sandbox.json("r.json");
        assert_eq!(
            Vec::from_iter(findings(&report).iter().map(|it| text(it, "condition"))),
            [condition]
        );
    }
}

#[test]
fn a_note_names_no_folder_of_this_machine() {
    let sandbox = Sandbox::new();
    let script =
        sandbox.script("tools/run.sh", r#"echo "cannot read $1 from '$here'" >&2; exit 1"#);
    let (backend, out) = (script.display(), sandbox.path("out"));
    sandbox
        .opgauge(&format!(
            "run --backend cmd:{backend} --ops neg --cases 3 --out {}",
            out.display()
        ))
        .exits(1);
    let note = sandbox.read(&format!("out/{}/note.md", sandbox.list("out")[0]));
    assert!(
        note.contains("cannot read model.pte") && note.contains("torch.ops.aten.neg("),
        "{note}"
    );
    assert!(!note.contains(std::env::temp_dir().to_str().unwrap()), "{note}");
}

#[test]
fn an_adopted_finding_is_a_fixture_and_replaces_no_other() {
    let sandbox = Sandbox::new();
    sandbox.opgauge("run --backend faulty --ops flip --cases 500 --json run.json").exits(1);
    let report = sandbox.json("run.json");
    let folder = text(&findings(&report)[0], "folder");
    assert!(sandbox.read(&format!("{folder}/reproduce.py")).contains("torch.ops.aten.flip("));
    let adopt = || sandbox.opgauge(&format!("adopt {folder}/")).exits(0).stdout.trim().to_owned();
    let first = adopt();
    assert_eq!(adopt(), first);
    sandbox.opgauge("check fixtures --backend faulty --json check.json").exits(1);
    assert_eq!(count(&sandbox.json("check.json"), "fail"), 1);
    sandbox.write(&first, "mine");
    assert_eq!(adopt(), first.replace(".case", "-2.case"));
    assert_eq!(sandbox.read(&first), "mine");
    sandbox.opgauge("adopt fixtures").complains(&["fixtures", "it has no fixture.case"]);
}

#[test]
fn completions_name_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Sandbox::new().opgauge(&format!("completions {shell}")).exits(0).stdout;
        assert!(script.contains("locate") && script.contains("shard"));
    }
}
