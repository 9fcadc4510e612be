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

/// Writes `many.json`: a real report, with 500 findings whose every text is markup.
fn hostile_report(sandbox: &Sandbox) {
    sandbox.opgauge("run --backend faulty --ops flip,acosh --cases 600 --json one.json").exits(1);
    let mut report = sandbox.json("one.json");
    for field in ["detail", "stderr", "fixture", "rerun", "condition", "folder"] {
        report["findings"][0][field] = HOSTILE.into();
    }
    report["backend_version"] = HOSTILE.into();
    report["findings"] = vec![report["findings"][0].clone(); 500].into();
    sandbox.write("many.json", report.to_string());
    sandbox.opgauge("merge many.json --html page.html --junit junit.xml").exits(1);
}

#[test]
fn a_backends_messages_stay_text() {
    let sandbox = Sandbox::new();
    hostile_report(&sandbox);
    for file in ["page.html", "junit.xml"].map(|name| sandbox.read(name)) {
        assert!(
            file.contains("&lt;script&gt;") && !file.contains("<script") && !file.contains("<img")
        );
    }
    let junit = sandbox.read("junit.xml");
    assert!(junit.contains("tests=\"501\"") && junit.contains("failures=\"500\""));
    assert!(junit.contains("<testcase name=\"aten::acosh.out\"") && !junit.contains('\u{1b}'));
}

#[test]
#[ignore = "needs Chromium; ci/peers runs it"]
fn chromium_shows_500_findings_with_their_wrong_elements() {
    let sandbox = Sandbox::new();
    hostile_report(&sandbox);
    let page = rendered(&sandbox, "page.html");
    assert_eq!(page.matches("<details").count(), 500);
    assert!(page.matches("<div class=\"wrong\">").count() >= 500);
    assert!(page.contains("<a href=\"#finding-1\">") && page.contains("<td class=\"pass\""));
    assert!(!page.contains("<title>taken") && !page.contains("<img"));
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
