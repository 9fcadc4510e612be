//! No command loses a file or a result, leaves anything behind, or lets a backend's text be more than text.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rstest::rstest;
use rustix::process::{Pid, Signal, kill_process};

use crate::check::NEGATE;
use crate::processes::{eventually, is_gone};
use crate::support::{OPGAUGE, Sandbox, findings};

#[rstest]
#[case::notes("note.md")]
#[case::weights("program.ptd")]
#[case::a_model("program.pte")]
#[case::fixtures("other.case")]
fn a_conversion_leaves_a_folder_with_other_files_alone(#[case] name: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEGATE).write(&format!("mine/{name}"), "mine");
    sandbox.opgauge("convert a.case a.bpte").exits(0);
    for from in ["a.case", "a.bpte"] {
        sandbox
            .opgauge(&format!("convert {from} mine"))
            .complains(&["mine: it has files of its own"]);
    }
    assert_eq!(sandbox.list("mine"), [name]);
    sandbox.opgauge("convert a.case ours").exits(0);
    sandbox.opgauge("convert a.case ours").exits(0);
    sandbox.opgauge("convert ours/fixture.case ours").complains(&["would replace"]);
}

#[test]
fn a_finding_does_not_take_over_a_folder_with_other_files() {
    let sandbox = Sandbox::new();
    let folder = "opgauge-out/flip-value-channels-last-input";
    sandbox.write(&format!("{folder}/note.md"), "mine");
    sandbox.opgauge("run --backend faulty --ops flip --cases 500 --json r.json").exits(1);
    assert_eq!(sandbox.read(&format!("{folder}/note.md")), "mine");
    assert_eq!(findings(&sandbox.json("r.json"))[0]["folder"], format!("{folder}-2"));
}

#[rstest]
fn a_report_replaces_no_input(
    #[values("json", "junit", "html", "markdown")] form: &str,
    #[values("a.case", "a.case.txt", "kernels.c", "expect.toml")] name: &str,
) {
    let sandbox = Sandbox::new();
    sandbox.write(name, NEGATE).write("b.case", NEGATE);
    sandbox.opgauge(&format!("check --{form} {name} b.case")).complains(&[name, "would replace"]);
    assert_eq!(sandbox.read(name), NEGATE);
}

#[rstest]
fn a_replaced_file_keeps_its_mode(#[values(0o600, 0o664)] mode: u32) {
    let sandbox = Sandbox::new();
    for name in ["e.toml", "r.json"] {
        fs::set_permissions(sandbox.write(name, "").path(name), PermissionsExt::from_mode(mode))
            .unwrap();
    }
    sandbox.opgauge("run --ops neg --cases 20 --expect e.toml --update --json r.json").exits(0);
    for name in ["e.toml", "r.json"] {
        assert_eq!(fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
fn what_cannot_be_written_costs_nothing_else() {
    let sandbox = Sandbox::new();
    // The backend puts a file where the findings' folders are to go.
    sandbox.script("backend", "touch \"$here/out\"; exit 1");
    let run =
        "run --backend cmd:./backend --ops neg --cases 3 --out out --json /dev/full --junit r.xml";
    let ran = sandbox.opgauge(run).exits(2);
    assert!(
        ran.stdout.contains("refuses a valid call") && ran.stderr.contains("out/neg"),
        "{}",
        ran.stderr
    );
    assert!(sandbox.read("r.xml").contains("<failure"));
}

#[rstest]
#[case("check a.case --backend cmd:./declines --json r.json")]
#[case("check a.case --json r.json")]
#[case("exec a/program.pte --input a/inputs.safetensors --output r.json --backend faulty")]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
fn full_streams_cause_no_panic_and_lose_no_file(#[case] command: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", "opgauge 1\ninput x f32[1] = [1]\ny f32[1] = sin.out(x)\noutput y");
    sandbox.opgauge("convert a.case a").exits(0);
    sandbox.script("declines", "exit 77");
    let full = || File::create("/dev/full").unwrap();
    let mut opgauge = Command::new(OPGAUGE);
    opgauge.args(command.split(' ')).current_dir(sandbox.path("")).stdout(full()).stderr(full());
    assert_eq!(opgauge.status().unwrap().code(), Some(2));
    assert!(sandbox.path("r.json").exists());
}

#[rstest]
#[case("exec a/program.pte --input a/inputs.safetensors --output o", Signal::INT)]
#[case("bench a/program.pte --input a/inputs.safetensors", Signal::TERM)]
#[case("profile a/program.pte --input a/inputs.safetensors", Signal::QUIT)]
#[case("trace snapshot a.case", Signal::USR1)]
#[case("check a.case", Signal::HUP)]
#[case("run", Signal::KILL)]
fn a_signal_leaves_no_child_and_no_temporary_folder(#[case] command: &str, #[case] signal: Signal) {
    let sandbox = Sandbox::new();
    sandbox.write("a.case", NEGATE).opgauge("convert a.case a").exits(0);
    sandbox.script(
        "slow",
        "sleep 600 &\necho $! >\"$here/new\"; mv \"$here/new\" \"$here/pid\"\nwait",
    );
    fs::create_dir(sandbox.path("tmp")).unwrap();
    // `env` undoes a `nohup` around the tests.
    let mut opgauge = Command::new("env");
    opgauge.args(["--default-signal", OPGAUGE]).args(command.split(' '));
    opgauge.args(["--backend", "cmd:./slow", "--timeout", "600"]);
    opgauge.env("TMPDIR", sandbox.path("tmp")).current_dir(sandbox.path(""));
    let mut child = opgauge.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the backend starts", || sandbox.path("pid").exists());
    kill_process(Pid::from_child(&child), signal).unwrap();
    assert!(!child.wait().unwrap().success());
    eventually("its child ends", || is_gone(&sandbox.read("pid")));
    eventually("its folder goes", || sandbox.list("tmp").is_empty());
}

#[test]
fn a_backends_text_stays_text_in_a_findings_folder_and_on_the_terminal() {
    let sandbox = Sandbox::new();
    let hostile = "printf '\\033[2J\\357\\277\\277 ``` <img src=x>\\rcoding=fp16\\n' >&2";
    sandbox.script("coding=fp16<b>", &format!("{hostile}; exit 3"));
    sandbox.script("declines", &format!("{hostile}; exit 77"));
    let ran = sandbox
        .opgauge("run --backend cmd:./coding=fp16<b> --ops neg --cases 3 --junit r.xml")
        .exits(1);
    let folder = format!("opgauge-out/{}", sandbox.list("opgauge-out")[0]);
    let declined = sandbox.opgauge(&format!("check {folder} --backend cmd:./declines")).exits(2);
    let files = ["note.md", "reproduce.py", "fixture.case"]
        .map(|name| sandbox.read(&format!("{folder}/{name}")));
    assert!(files[0].contains("- Backend: ./coding=fp16\\<b\\>"), "{}", files[0]);
    for text in files.iter().chain([
        &ran.stdout,
        &declined.stdout,
        &declined.stderr,
        &sandbox.read("r.xml"),
    ]) {
        assert!(!text.contains(['\u{1b}', '\r', '\u{ffff}']), "{text:?}");
    }
    let mut python = Command::new("python3");
    python.args(["-m", "py_compile"]).arg(sandbox.path(&format!("{folder}/reproduce.py")));
    assert!(python.status().unwrap().success());
}
