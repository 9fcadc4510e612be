//! Follows the README of a starter, which is the folder `mine` of a sandbox.

use std::path::Path;
use std::process::Command;

use crate::support::{OPGAUGE, Ran, Sandbox};

/// Runs a command line of a starter's README or workflow in its folder.
pub fn shell(sandbox: &Sandbox, line: &str) -> Ran {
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
    pub find: String,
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

    pub fn build(&self) {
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
