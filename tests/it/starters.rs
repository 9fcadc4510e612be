//! `opgauge init`. Each starter is the folder `mine` of a sandbox, and a test follows its README.

use std::path::Path;
use std::process::Command;

use crate::processes::output_of;
use crate::support::{OPGAUGE, Ran, Sandbox};

/// Runs a command line of a starter's README or workflow in its folder.
fn shell(sandbox: &Sandbox, line: &str) -> Ran {
    let folders = std::env::var("PATH").unwrap();
    let output = Command::new("sh")
        .args(["-c", line])
        .envs(
            line.contains("--backend onnx:")
                .then(|| ("OPGAUGE_PYTHON", crate::installed::python("onnx"))),
        )
        .current_dir(sandbox.path("mine"))
        .env("PATH", format!("{}:{folders}", Path::new(OPGAUGE).parent().unwrap().display()))
        .env("OPGAUGE_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"))
        // Those of this test run would steer the starter's.
        .env_remove("CARGO_TARGET_DIR")
        .env_remove("NEXTEST_PROFILE")
        .env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("starter"))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// The command lines of the README.
pub struct Starter<'a> {
    sandbox: &'a Sandbox,
    builds: Vec<String>,
    /// It gives the first finding.
    find: String,
    /// They pass, since that failure is known.
    pub checks: Vec<String>,
}

impl<'a> Starter<'a> {
    pub fn read(sandbox: &'a Sandbox) -> Self {
        let readme = sandbox.read("mine/README.md");
        let blocks: Vec<Vec<_>> = (readme.split("```sh\n").skip(1))
            .map(|block| block.lines().take_while(|&line| line != "```").map(Into::into).collect())
            .collect();
        let Ok([mut builds, checks]) = <[Vec<String>; 2]>::try_from(blocks) else {
            panic!("{readme}")
        };
        let find = builds.pop().unwrap();
        // The tests' interpreter has its packages already.
        builds.retain(|line| !line.starts_with("pip "));
        Self { sandbox, builds, find, checks }
    }

    fn build(&self) {
        for line in &self.builds {
            shell(self.sandbox, line).exits(0);
        }
    }

    pub fn check(&self) {
        for line in &self.checks {
            shell(self.sandbox, line).exits(0);
        }
    }

    pub fn follow(&self) {
        self.build();
        let found = shell(self.sandbox, &self.find).exits(1).stdout;
        // XNNPACK's `exp` fails on ordinary numbers too, and that finding takes in the lost NaN.
        let is_expected = found.contains("NaN")
            || found.contains("accepted: inf")
            || found.contains("aten::exp.out gives a wrong value");
        assert!(found.contains("gives a wrong value") && is_expected, "{found}");
        self.check();
    }
}

/// Does as the README says: a first finding, then green checks, which turn red when the bug is mended.
fn follow_the_starter(route: &str, mend: Option<[&str; 3]>) {
    let sandbox = Sandbox::new();
    let advice = sandbox.opgauge(&format!("init {route} mine")).exits(0).stdout;
    let starter = Starter::read(&sandbox);
    assert!(advice.contains(&starter.find), "{advice}");
    let workflow = sandbox.read("mine/.github/workflows/opgauge.yml");
    for check in &starter.checks {
        assert!(workflow.contains(&format!("\n      - run: {check}\n")), "{workflow}");
    }
    starter.follow();
    if route == "rust" {
        the_tests_run_in_parts_from_an_archive(&sandbox);
    }
    let Some([file, wrong, right]) = mend else { return };
    let source = sandbox.read(&format!("mine/{file}"));
    assert!(source.contains(wrong));
    sandbox.write(&format!("mine/{file}"), source.replace(wrong, right));
    starter.build();
    shell(&sandbox, &starter.find).exits(0);
    shell(&sandbox, starter.checks.last().unwrap()).exits(1);
}

fn the_tests_run_in_parts_from_an_archive(sandbox: &Sandbox) {
    let passed = |options: &str| {
        let ran = shell(sandbox, &format!("cargo nextest run --color never {options}")).exits(0);
        let summary = ran.stderr.lines().rfind(|line| line.contains(" run: ")).unwrap().to_owned();
        summary.split(" run: ").nth(1).unwrap().split(' ').next().unwrap().parse::<u32>().unwrap()
    };
    let whole = passed("");
    shell(sandbox, "cargo nextest archive --archive-file ../tests.tar.zst").exits(0);
    let archived = "--archive-file ../tests.tar.zst --workspace-remap .";
    let parts = [1, 2].map(|part| passed(&format!("{archived} --partition count:{part}/2")));
    assert!(parts[0] + parts[1] == whole && !parts.contains(&0), "{parts:?} of {whole}");
}

#[test]
fn the_plugin_starter_works() {
    follow_the_starter("plugin", Some(["kernels.c", "x > 0 ? x : 0", "x < 0 ? 0 : x"]));
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn the_executorch_starter_works() {
    follow_the_starter(
        "executorch",
        Some(["kernels.cpp", "value > 0 ? value : 0", "value < 0 ? 0 : value"]),
    );
}

#[test]
fn the_cmd_starter_works() {
    follow_the_starter("cmd", None);
}

#[test]
#[ignore = "needs Python; ci/peers runs it"]
fn the_python_starter_works() {
    let mend = ["backend.py", "value if value > 0 else 0.0", "0.0 if value < 0 else value"];
    follow_the_starter("python", Some(mend));
}

#[test]
#[ignore = "needs ONNX; ci/peers runs it"]
fn the_onnx_starter_works() {
    let mend = ["backend.py", "numpy.clip(x, 0, numpy.finfo(x.dtype).max)", "numpy.maximum(x, 0)"];
    follow_the_starter("onnx", Some(mend));
}

#[test]
#[ignore = "needs ExecuTorch; ci/peers runs it"]
fn the_delegate_starter_works() {
    follow_the_starter("delegate", None);
}

#[test]
#[ignore = "builds opgauge again, which takes minutes; ci/peers runs it"]
fn the_rust_starter_works() {
    follow_the_starter("rust", Some(["src/lib.rs", "x.max(0.0)", "if x < 0.0 { 0.0 } else { x }"]));
}

#[test]
fn a_workflow_goes_to_the_root_of_its_repository_and_installs_the_vendored_source() {
    let sandbox = Sandbox::new();
    sandbox.write(".git/HEAD", "").write(".github/workflows/opgauge.yml", "mine");
    let said = sandbox.opgauge("init cmd new/../boards/#1").exits(0).stdout;
    sandbox.opgauge("init plugin .").exits(0);
    assert!(said.contains(".github/workflows/opgauge-2.yml"), "{said}");
    assert_eq!(
        sandbox.list(".github/workflows"),
        ["opgauge-2.yml", "opgauge-3.yml", "opgauge.yml"]
    );
    let [first, below, at_root] =
        ["", "-2", "-3"].map(|end| sandbox.read(&format!(".github/workflows/opgauge{end}.yml")));
    assert!(first == "mine" && !at_root.contains("working-directory"));
    for line in [
        "working-directory: \"boards/#1\"\n",
        "path: \"boards/#1/opgauge-out\"\n",
        "run: pip install ./vendor/opgauge\n",
    ] {
        assert!(below.contains(line) && !below.contains("${{"), "{below}");
    }
    assert!(!sandbox.path("boards/#1/.github").exists());
    // `--locked` needs the lock file to agree with the manifests.
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--locked", "--edges", "normal"]);
    assert!(
        output_of(cargo.current_dir(sandbox.path("boards/#1/vendor/opgauge"))).contains("clap")
    );
}

#[test]
fn init_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("mine/expect.toml", "mine").write("other/README.md", "mine");
    sandbox.opgauge("init python mine").complains(&["mine/expect.toml", "exists already"]);
    assert_eq!(sandbox.list("mine"), ["expect.toml"]);
    sandbox.opgauge("init python other").exits(0);
    assert_eq!(sandbox.read("other/README.md"), "mine");
    sandbox.opgauge("init python other/README.md").complains(&["is not a folder"]);
}
