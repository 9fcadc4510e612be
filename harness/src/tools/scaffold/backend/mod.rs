//! A working starter for each way of adding a backend. The files are in `harness/templates`.

mod vendor;
mod workflow;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, context};

use crate::support::files;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Route {
    /// A crate that implements the backend trait
    Rust,
    /// Kernels in C
    #[value(alias = "c")]
    Plugin,
    /// One Python function
    Python,
    /// One Python function that runs an ONNX model
    Onnx,
    /// Any program that runs a .pte file
    Cmd,
    /// An ExecuTorch partitioner
    Delegate,
    /// A library of kernels for ExecuTorch's runtime
    Executorch,
}

macro_rules! starter {
    ($name:literal) => {
        include_str!(concat!("../../../../templates/", $name))
    };
}

const INSTALL_EXECUTORCH: &str = "pip install executorch==1.6.0";

struct Starter {
    about: &'static str,
    sources: &'static [(&'static str, &'static str)],
    /// What must be run first.
    build: &'static [&'static str],
    backend: &'static str,
    /// The operator that gives the first finding.
    flawed: &'static str,
    cases: u32,
}

impl Route {
    fn starter(self) -> Starter {
        let usual = Starter {
            about: "",
            sources: &[],
            build: &[],
            backend: "",
            flawed: "relu.out",
            cases: 1000,
        };
        match self {
            Self::Rust => Starter {
                about: "`src/lib.rs` implements the backend trait, and `tests/conformance.rs` makes tests of it.",
                sources: &[
                    ("src/lib.rs", starter!("rust/lib.rs")),
                    ("src/main.rs", starter!("rust/main.rs")),
                    ("tests/conformance.rs", starter!("rust/conformance.rs")),
                    ("snapshots/fixtures/neg.snap", starter!("rust/snapshots/neg.snap")),
                    ("snapshots/fixtures/relu.snap", starter!("rust/snapshots/relu.snap")),
                ],
                build: &["cargo build"],
                backend: "worker:target/debug/my-backend",
                ..usual
            },
            Self::Plugin => Starter {
                about: "`kernels.c` has the kernels, and `opgauge.h` describes what they can call.",
                sources: &[
                    ("kernels.c", starter!("plugin/kernels.c")),
                    ("opgauge.h", opgauge_runtime::internal::compile::HEADER),
                ],
                backend: "plugin:kernels.c",
                ..usual
            },
            Self::Python => Starter {
                about: "The function `run` in `backend.py` is the whole adapter.",
                sources: &[("backend.py", starter!("python/backend.py"))],
                backend: "python:backend.py",
                ..usual
            },
            Self::Onnx => Starter {
                about: "The function `run` in `backend.py` gets each case as an ONNX model.",
                sources: &[("backend.py", starter!("onnx/backend.py"))],
                build: &["pip install onnx"],
                backend: "onnx:backend.py",
                ..usual
            },
            Self::Cmd => Starter {
                about: "opgauge starts `run.sh` for each case, with the program, its inputs and where to put its outputs.",
                sources: &[("run.sh", starter!("cmd/run.sh"))],
                backend: "cmd:./run.sh",
                flawed: "maximum.out",
                cases: 200,
                ..usual
            },
            Self::Executorch => Starter {
                about: "`kernels.cpp` has kernels that take the place of ExecuTorch's own, and `build.sh` makes a library of them.",
                sources: &[
                    ("kernels.cpp", starter!("executorch/kernels.cpp")),
                    ("build.sh", starter!("executorch/build.sh")),
                ],
                build: &[INSTALL_EXECUTORCH, "./build.sh"],
                backend: "executorch --load libkernels.so",
                ..usual
            },
            Self::Delegate => Starter {
                about: "opgauge exports each case with the partitioner that `partitioner.py` gives, and runs it on ExecuTorch.",
                sources: &[("partitioner.py", starter!("delegate/partitioner.py"))],
                build: &[INSTALL_EXECUTORCH],
                backend: "delegate:partitioner.py",
                flawed: "exp.out",
                cases: 100,
            },
        }
    }
}

pub struct Written {
    /// They lead to a first finding.
    pub commands: Vec<String>,
    pub workflow: PathBuf,
}

/// Writes the starter, unless one of its files exists.
pub fn write(route: Route, folder: &Path) -> Result<Written> {
    let Starter { about, sources, build, backend, flawed, cases } = route.starter();
    let find = format!("opgauge run --backend {backend} --ops {flawed} --cases {cases}");
    let expecting = format!("--backend {backend} --expect expect.toml");
    let operators =
        if flawed == "relu.out" { "neg,relu".into() } else { format!("neg,relu,{flawed}") };
    let checks = [
        match route {
            Route::Rust => "cargo nextest run".into(),
            _ => format!("opgauge check fixtures {expecting}"),
        },
        format!("opgauge run {expecting} --ops {operators} --cases {cases}"),
    ];
    let vendored = vendor::files(route == Route::Rust)?;
    let place = workflow::place(folder)?;
    // A JSON string is one in YAML too.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let findings = Path::new(&place.directory).join("opgauge-out");
    let values = context! {
        about, flawed, build => build.to_vec(),
        find => find.as_str(),
        checks => checks.to_vec(),
        route => format!("{route:?}").to_lowercase(),
        workflow => place.file.as_str(),
        workflow_name => place.name.as_str(),
        directory => (!place.directory.is_empty()).then(|| quoted(&place.directory)),
        findings => quoted(&findings.to_string_lossy()),
        vendors => !vendored.is_empty(),
        version => env!("CARGO_PKG_VERSION"),
    };
    let mut templates = vec![
        ("README.md", starter!("common/README.md")),
        ("expect.toml", starter!("common/expect.toml")),
        (&*place.file, starter!("common/workflow.yml")),
    ];
    templates
        .extend((route == Route::Rust).then_some(("Cargo.toml", starter!("rust/manifest.toml"))));
    let plain = [
        (".gitignore", starter!("common/gitignore")),
        ("fixtures/neg.case", starter!("common/fixtures/neg.case")),
        ("fixtures/relu.case", starter!("common/fixtures/relu.case")),
    ];
    let mut all = vendored;
    all.extend(plain.iter().chain(sources).map(|&(name, text)| (name.into(), text.into())));
    for (name, template) in templates {
        all.push((name.into(), render(template, &values)?.into_bytes()));
    }
    // A project that is there already keeps its own.
    all.retain(|(name, _)| {
        !([".gitignore", "README.md"].contains(&&**name) && folder.join(name).exists())
    });
    // The folder may not exist yet, so the system cannot follow a `..` from it.
    let workflow = workflow::resolved(&folder.join(&place.file))?;
    let path = |name: &str| if name == place.file { workflow.clone() } else { folder.join(name) };
    put(&all.into_iter().map(|(name, bytes)| (path(&name), bytes)).collect::<Vec<_>>())?;
    let commands = build.iter().map(|&command| command.into()).chain([find]);
    Ok(Written { commands: commands.collect(), workflow })
}

fn render(template: &str, values: &minijinja::Value) -> Result<String> {
    let mut environment = Environment::new();
    environment
        .set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
    Ok(environment.render_str(template, values)?)
}

fn put(all: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    for (path, _) in all {
        let is_free = fs::symlink_metadata(path).is_err();
        ensure!(is_free, "{}: it exists already, so nothing was written", path.display());
        files::check_file(path)?;
    }
    for (path, bytes) in all {
        files::write(path, bytes)?;
        if bytes.starts_with(b"#!/") {
            let mode = fs::metadata(path)?.permissions().mode();
            fs::set_permissions(path, fs::Permissions::from_mode(mode | (mode & 0o444) >> 2))
                .with_context(|| path.display().to_string())?;
        }
    }
    Ok(())
}
