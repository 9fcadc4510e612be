//! What the tests share.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use opgauge_runtime::{Program, Verification};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;

pub const OPGAUGE: &str = env!("CARGO_BIN_EXE_opgauge");

/// The body of a `cmd:` backend that hands each program back to opgauge.
pub const FORWARD: &str = r#"exec "$OPGAUGE" exec "$1" --input "$2" --output "$3""#;

/// A path inside the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn feature_path(name: &str) -> PathBuf {
    repository(&format!("tests/programs/features/{name}.pte"))
}

pub fn feature(name: &str) -> Program {
    Program::open(feature_path(name), Verification::InternalConsistency).unwrap()
}

/// Settings for a property test that tries the same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

/// An empty folder in which to run the command.
pub struct Sandbox {
    folder: TempDir,
    /// What `run` and `gen` get as `--max-elements`, unless the test gives that itself.
    max_elements: Option<usize>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Exit 2 with nothing on stdout, and all of these on stderr.
    #[track_caller]
    pub fn complains(self, parts: &[&str]) {
        let ran = self.exits(2);
        assert_eq!(ran.stdout, "");
        for part in parts {
            assert!(ran.stderr.contains(part), "{part:?} is not in:\n{}", ran.stderr);
        }
    }
}

impl Sandbox {
    /// Its generated cases are small, which makes them ten times as quick.
    pub fn new() -> Self {
        Self { max_elements: Some(256), ..Self::full_size() }
    }

    /// Its generated cases have all the sizes that users get.
    pub fn full_size() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), max_elements: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Writes a shell script that can be run. `$here` in it is the sandbox.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        let text = format!("#!/bin/sh\nhere='{}'\n{body}\n", self.path("").display());
        let path = self.write(name, text).path(name);
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    /// Puts `bugs.c` there, the plugin that [`Sandbox::with_bugs`] runs.
    pub fn with_plugin() -> Self {
        let sandbox = Self::new();
        sandbox.write("bugs.c", include_str!("../drivers/switched_bugs.c"));
        sandbox
    }

    /// Runs a command on that plugin, with these of its bugs.
    pub fn with_bugs(&self, bugs: &str, arguments: &str) -> Ran {
        self.opgauge_with(&format!("{arguments} --backend plugin:bugs.c"), &[("BUGS", bugs)])
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Runs `opgauge` with these space-separated arguments. `@` at the start of one stands for the repository.
    pub fn opgauge(&self, arguments: &str) -> Ran {
        self.opgauge_with(arguments, &[])
    }

    pub fn opgauge_with(&self, arguments: &str, environment: &[(&str, &str)]) -> Ran {
        let generates = arguments.starts_with("run ") || arguments.starts_with("gen ");
        let limit =
            self.max_elements.filter(|_| generates && !arguments.contains("--max-elements"));
        let arguments = arguments
            .split(' ')
            .map(|word| word.strip_prefix('@').map_or_else(|| word.into(), repository));
        let mut command = Command::new(OPGAUGE);
        command
            .args(arguments)
            .args(limit.map(|most| format!("--max-elements={most}")))
            .current_dir(&self.folder)
            // The exporter takes ten seconds to start.
            .env("OPGAUGE_NO_EXPORT", "1")
            .env("OPGAUGE_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
        let output = command.envs(environment.iter().copied()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().expect("no signal ends it"),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

pub type Stored = (Dtype, Vec<usize>, Vec<u8>);

pub fn floats(shape: &[usize], values: &[f32]) -> Stored {
    (Dtype::F32, shape.into(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

pub fn tensor_file(tensors: &[(&str, Stored)]) -> Vec<u8> {
    let views = tensors.iter().map(|(key, (dtype, shape, bytes))| {
        (*key, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

pub fn read_tensors(path: &Path) -> BTreeMap<String, Stored> {
    let bytes = std::fs::read(path).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    file.iter()
        .map(|(key, view)| (key.into(), (view.dtype(), view.shape().into(), view.data().into())))
        .collect()
}

pub fn findings(report: &Value) -> &[Value] {
    report["findings"].as_array().unwrap()
}

pub fn count(report: &Value, outcome: &str) -> u64 {
    report["counts"][outcome].as_u64().unwrap()
}

pub fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap()
}
