//! Expectation files: scope, numeric profile and known failures.

use rstest::rstest;

use crate::support::{Sandbox, count, findings, floats, tensor_file};

const RUN: &str =
    "run --backend faulty --ops flip,add.out,sum.IntList_out,mm,gelu,cat --cases 3000";

/// A backend that answers every program with one `f32`.
fn answering(sandbox: &Sandbox, value: f32) {
    sandbox.write("answer", tensor_file(&[("0", floats(&[1], &[value]))]));
    sandbox.script("backend", r#"cp "$here/answer" "$3""#);
}

#[test]
fn an_update_makes_the_run_green_and_each_entry_is_needed() {
    let sandbox = Sandbox::new();
    sandbox.opgauge(&format!("{RUN} --expect e.toml")).complains(&["e.toml"]);
    sandbox.opgauge(&format!("{RUN} --expect e.toml --update --json first.json")).exits(0);
    let written = sandbox.read("e.toml");
    let entries: Vec<_> = written.split("[[known]]").collect();
    assert_eq!(entries.len() - 1, findings(&sandbox.json("first.json")).len());
    assert!(entries.len() > 3, "{written}");

    sandbox.opgauge(&format!("{RUN} --expect e.toml --json again.json")).exits(0);
    let again = sandbox.json("again.json");
    let excused = again["known"].as_array().unwrap().iter().map(|it| it["cases"].as_u64().unwrap());
    assert_eq!(excused.sum::<u64>(), count(&again, "fail"));
    sandbox.opgauge(&format!("{RUN} --expect e.toml --seed 2")).exits(0);

    for left_out in 1..entries.len() {
        let mut fewer = entries.clone();
        fewer.remove(left_out);
        sandbox.write("fewer.toml", fewer.join("[[known]]"));
        sandbox.opgauge(&format!("{RUN} --expect fewer.toml --json red.json")).exits(1);
        assert_eq!(findings(&sandbox.json("red.json")).len(), 1);
    }

    let mended = sandbox.opgauge(&format!("{} --expect e.toml", RUN.replace("faulty", "portable")));
    assert_eq!(mended.exits(1).stdout.matches("now passes").count(), entries.len() - 1);
}

#[rstest]
#[case::unix("\n")]
#[case::windows("\r\n")]
fn an_update_keeps_what_a_person_wrote(#[case] newline: &str) {
    let kept = "# Ours.\nversion = 1\n\n[scope] # What we ship.\nmax_rank = 5\n\n# Ticket 12.\n[[known]]\noperator = \"sin.out\"\nsymptom = \"value\"\ncondition = \"f16\"\nreason = \"not in this run\" # Mend in May.\n";
    let gone = "\n[[known]]\noperator = \"flip.out\"\nsymptom = \"crash\"\ncondition = \"f32\"\nreason = \"long gone\"\n";
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", format!("{kept}{gone}").replace('\n', newline));
    let ran =
        sandbox.opgauge("run --backend faulty --ops flip --cases 1000 --expect e.toml --update");
    assert!(ran.exits(0).stdout.ends_with("e.toml: 1 added, 1 removed\n"));
    let written = sandbox.read("e.toml");
    assert!(written.starts_with(&kept.replace('\n', newline)), "{written}");
    assert!(!written.contains("long gone") && written.contains("channels-last"));
    sandbox.opgauge("run --backend faulty --ops flip --cases 1000 --expect e.toml").exits(0);
}

#[rstest]
#[case::layouts("layouts = ['row_major']")]
#[case::traits("without = ['channels-last input', 'channels_last output']")]
#[case::rank("max_rank = 1")]
fn cases_out_of_scope_are_replaced(#[case] limit: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", format!("[scope]\n{limit}\n"));
    sandbox
        .opgauge("run --backend faulty --ops flip --cases 1000 --expect e.toml --json r.json")
        .exits(0);
    let report = sandbox.json("r.json");
    assert_eq!(count(&report, "pass"), 1000);
}

#[test]
fn a_file_as_people_write_it_means_the_same_as_a_clean_one() {
    let clean = "[scope]\noperators = ['flip.out']\ndtypes = ['f32', 'f16']\n[[known]]\noperator = 'flip.out'\nsymptom = 'value'\ncondition = 'f32|f16: channels-last input'\nreason = 'x'\n";
    let messy = "\u{feff}\r\n[scope]\r\n\toperators\t= ['aten::flip.out',]\r\n\r\n\tdtypes = [\r\n'float32',\r\n'torch.half',\r\n]\r\n[[known]]\r\noperator = 'aten::flip.out'\r\nsymptom = 'Value'\r\ncondition = 'float32, float16 :\tchannels_last input,'\r\nreason = 'x'";
    let [clean, messy] = [clean, messy].map(|text| {
        let sandbox = Sandbox::new();
        sandbox.write("e.toml", text);
        sandbox.opgauge(
            "run --backend faulty --ops flip,neg --cases 600 --expect e.toml --json r.json",
        );
        let report = sandbox.json("r.json");
        (report["dtypes"].clone(), report["known"][0]["cases"].as_u64().unwrap())
    });
    assert_eq!(clean, messy);
    assert!(clean.1 > 0 && clean.0["aten::flip.out"]["i8"].is_null());
}

#[rstest]
#[case("[scope]\n\ndtyps = []", "e.toml:3: unknown key \"dtyps\"; did you mean \"dtypes\"?")]
#[case(
    "[scope]\noperators = [\n'add.out',\n'flp.out']",
    "e.toml:4: no operator matches \"flp.out\"; did you mean \"flip.out\"?"
)]
#[case("[scope]\nexcept = 'rellu'", "did you mean \"relu\"?")]
#[case("[scope]\ndtypes = ['f33']", "e.toml:2: unknown dtype \"f33\"; did you mean \"f32\"?")]
#[case("[profile]\nfunction_ulps = nan", "e.toml:2: function_ulps must be a number from 0")]
#[case(
    "[[known]]\noperator = 'aten::flp.out'",
    "e.toml:2: unknown operator \"aten::flp.out\"; did you mean \"flip.out\"?"
)]
#[case(
    "\n[[known]]\noperator = 'flip.out'\nsymptom = 'value'\ncondition = 'f32'",
    "e.toml:2: this known failure has no reason"
)]
#[case(
    "[[known]]\noperator = 'flip.out'\nsymptom = 'value'\ncondition = 'emty tensor'",
    "e.toml:4: unknown trait \"emty tensor\"; did you mean \"empty tensor\"?"
)]
#[case("[known]", "e.toml:1: known must be tables")]
#[case("version = 2\nnovelty = 1", "e.toml:1: this opgauge reads version 1")]
#[case("\n[scope", "e.toml:2: ")]
fn a_mistake_gets_its_line_and_the_nearest_name(#[case] text: &str, #[case] complaint: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", text);
    sandbox.opgauge("run --expect e.toml --update").complains(&[complaint]);
    assert_eq!(sandbox.read("e.toml"), text);
}

/// Each profile accepts the answer that it explains, which the strict one does not, and no worse one.
#[rstest]
#[case("function_ulps = 100", "f32[1] = [0]", "exp.out(x)", 1.00001, 1.001)]
#[case("division_ulps = 3", "f32[1] = [4]", "sqrt.out(x)", 2.0000005, 2.00001)]
#[case("precision = 'f16'", "f32[1] = [2049]", "neg.out(x)", -2048.0, -2044.0)]
#[case("precision = 'f16'", "f32[1] = [300]", "mul.out(x, x)", f32::INFINITY, 80000.0)]
#[case("flush_to_zero = true", "f32[1] = [1e-40]", "sign.out(x)", 0.0, 2.0)]
#[case(
    "inexact_sums = true",
    "f32[4] = fill(1)",
    "sum.IntList_out(x, [0], true)",
    4.0000005,
    4.001
)]
#[case(
    "narrow_sums = true\nprecision = 'f16'",
    "f32[99] = fill(0.1)",
    "sum.IntList_out(x, [0], true)",
    9.98,
    11.0
)]
fn a_profile_widens_only_as_far_as_it_says(
    #[case] setting: &str,
    #[case] input: &str,
    #[case] call: &str,
    #[case] explained: f32,
    #[case] wrong: f32,
) {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", format!("[profile]\n{setting}\n"));
    sandbox.write("a.case", format!("opgauge 1\ninput x {input}\ny f32[1] = {call}\noutput y\n"));
    answering(&sandbox, explained);
    sandbox.opgauge("check a.case --backend cmd:./backend").exits(1);
    let ran = sandbox.opgauge("check a.case --backend cmd:./backend --expect e.toml");
    assert!(ran.stdout.contains(" 0 failed") && ran.stdout.contains("profile: "), "{}", ran.stdout);
    answering(&sandbox, wrong);
    let ran = sandbox.opgauge("check a.case --backend cmd:./backend --expect e.toml").exits(1);
    assert!(ran.stdout.contains("--expect e.toml"));
}

#[test]
fn a_loose_profile_still_passes_right_kernels_and_finds_planted_bugs() {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", "[profile]\nprecision = 'f16'\nnarrow_sums = true\nflush_to_zero = true\nfinite_only = true\nfunction_ulps = 3.5\n");
    sandbox.opgauge("run --cases 5000 --expect e.toml").exits(0);
    sandbox.opgauge("run --backend faulty --ops flip --cases 500 --expect e.toml").exits(1);
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn executorch_is_green_with_its_file_and_red_without_one_entry() {
    let sandbox = Sandbox::full_size();
    let run = "run --backend executorch --cases 20000 --json r.json --expect";
    sandbox.opgauge(&format!("{run} @tests/executorch.toml")).exits(0);
    let written =
        std::fs::read_to_string(crate::support::repository("tests/executorch.toml")).unwrap();
    // Its wrong values are listed before its refusals.
    sandbox.write("fewer.toml", written.replacen("\n\"flip.out\" = \"", "\n# \"", 1));
    sandbox.opgauge(&format!("{run} fewer.toml")).exits(1);
    assert!(findings(&sandbox.json("r.json")).iter().all(|it| it["operator"] == "aten::flip.out"));
}

const FLIP: &str = "[[known]]\noperator = 'flip.out'\nsymptom = 'value'\ncondition = 'channels-last input'\nreason = 'x'\n";

#[test]
fn an_entry_that_another_overlaps_is_not_called_mended() {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", format!("{FLIP}{}", FLIP.replace("'channels", "'f32: channels")));
    sandbox.opgauge("run --backend faulty --ops flip --cases 3000 --expect e.toml").exits(0);
}

#[test]
fn shards_together_show_a_failure_mended_and_an_update_keeps_the_files_heading() {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", format!("# Heading.\n\n# Its own.\n{FLIP}"));
    let run = "run --ops flip --cases 120 --expect e.toml";
    for number in 1..=3 {
        sandbox.opgauge(&format!("{run} --shard {number}/3 --json {number}.json")).exits(0);
    }
    assert!(sandbox.opgauge("merge 1.json 2.json 3.json").exits(1).stdout.contains("now passes"));
    sandbox.opgauge(&format!("{run} --update")).exits(0);
    let written = sandbox.read("e.toml");
    assert!(
        written.starts_with("# Heading.\n\n# What the last") && !written.contains("Its own"),
        "{written}"
    );
}

#[test]
fn a_file_that_changes_during_the_run_is_not_updated() {
    let sandbox = Sandbox::new();
    let edits = format!("echo '# mine' >>\"$here/e.toml\"\n{}", crate::support::FORWARD);
    sandbox.write("e.toml", "version = 1\n").script("backend", &edits);
    let ran =
        sandbox.opgauge("run --backend cmd:./backend --ops neg --cases 3 --expect e.toml --update");
    assert!(ran.exits(2).stderr.contains("e.toml: it changed during the run"));
    assert!(sandbox.read("e.toml").starts_with("version = 1\n# mine\n"));
}
