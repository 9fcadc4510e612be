//! A working starter for each way of adding a backend. The files are in `harness/starters`.

mod vendor;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, context};

use crate::files;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Route {
    /// A crate that implements the backend trait
    Rust,
    /// Kernels in C
    #[value(alias = "c")]
    Plugin,
    /// One Python function
    Python,
    /// Any program that runs a .pte file
    Cmd,
    /// An ExecuTorch partitioner
    Delegate,
}

macro_rules! starter {
    ($name:literal) => {
        include_str!(concat!("../../starters/", $name))
    };
}

struct Starter {
    about: &'static str,
    sources: &'static [(&'static str, &'static str)],
    /// What must be run first.
    build: &'static str,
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
            build: "",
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
                ],
                build: "cargo build",
                backend: "worker:target/debug/my-backend",
                ..usual
            },
            Self::Plugin => Starter {
                about: "`kernels.c` has the kernels, and `opgauge.h` describes what they can call.",
                sources: &[
                    ("kernels.c", starter!("plugin/kernels.c")),
                    ("opgauge.h", opgauge_runtime::plugin::HEADER),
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
            Self::Cmd => Starter {
                about: "opgauge starts `run.sh` for each case, with the program, its inputs and where to put its outputs.",
                sources: &[("run.sh", starter!("cmd/run.sh"))],
                backend: "cmd:./run.sh",
                flawed: "maximum.out",
                cases: 200,
                ..usual
            },
            Self::Delegate => Starter {
                about: "opgauge exports each case with the partitioner that `partitioner.py` gives, and runs it on ExecuTorch.",
                sources: &[("partitioner.py", starter!("delegate/partitioner.py"))],
                build: "pip install executorch==1.6.0",
                backend: "delegate:partitioner.py",
                flawed: "exp.out",
                cases: 100,
            },
        }
    }
}

/// Writes the starter, unless one of its files exists. Gives the commands that lead to a first finding.
pub fn write(route: Route, folder: &Path) -> Result<Vec<String>> {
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
    let vendored = if route == Route::Rust { vendor::files()? } else { Vec::new() };
    let values = context! {
        about, build, flawed,
        find => find.as_str(),
        checks => checks.to_vec(),
        route => format!("{route:?}").to_lowercase(),
        vendors => !vendored.is_empty(),
        version => env!("CARGO_PKG_VERSION"),
    };
    let mut templates = vec![
        ("README.md", starter!("common/README.md")),
        ("expect.toml", starter!("common/expect.toml")),
        (".github/workflows/opgauge.yml", starter!("common/workflow.yml")),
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
    put(folder, &all)?;
    Ok([build.into(), find].into_iter().filter(|command| !command.is_empty()).collect())
}

fn render(template: &str, values: &minijinja::Value) -> Result<String> {
    let mut environment = Environment::new();
    environment
        .set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
    Ok(environment.render_str(template, values)?)
}

fn put(folder: &Path, all: &[(String, Vec<u8>)]) -> Result<()> {
    for path in all.iter().map(|(name, _)| folder.join(name)) {
        let is_free = fs::symlink_metadata(&path).is_err();
        ensure!(is_free, "{}: it exists already, so nothing was written", path.display());
        files::check_file(&path)?;
    }
    for (name, bytes) in all {
        let path = folder.join(name);
        files::write(&path, bytes)?;
        if bytes.starts_with(b"#!/") {
            let mode = fs::metadata(&path)?.permissions().mode();
            fs::set_permissions(&path, fs::Permissions::from_mode(mode | (mode & 0o444) >> 2))
                .with_context(|| path.display().to_string())?;
        }
    }
    Ok(())
}
