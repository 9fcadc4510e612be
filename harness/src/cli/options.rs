//! Options that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;

use crate::backend::{Limits, Target, Tools};
use crate::findings::{Asking, Exporter};
use crate::format::pte::Model;
use crate::generate::Suite;
use crate::report::{Report, html, junit, markdown};
use crate::run::add_own_operators;
use crate::support::files;

/// How long a stored program, which may be a whole model, may take unless the user says otherwise.
pub const PROGRAM_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct BackendOptions {
    /// portable, faulty, cpu, jit, webgpu, executorch, xnnpack, torch, torch:DEVICE, onnxruntime, openvino, tvm,
    /// plugin:FILE, delegate:FILE, python:FILE, onnx:FILE, cmd:PROGRAM, worker:PROGRAM, rpc://HOST:PORT/B or tracker://HOST:PORT/KEY/B
    #[arg(long, default_value = "portable", value_name = "B")]
    pub backend: String,
    /// The Python interpreter that has ExecuTorch, PyTorch or the ONNX runtime [default: python3]
    #[arg(long, env = "OPGAUGE_PYTHON", value_name = "PATH")]
    python: Option<std::ffi::OsString>,
    /// A shared library of kernels for ExecuTorch, which win over its own. It may be repeated
    #[arg(long, value_name = "LIBRARY")]
    load: Vec<PathBuf>,
    /// Your own build of ExecuTorch, as `cmake --install` leaves it, in place of the wheel's runtime
    #[arg(long, value_name = "DIR")]
    executorch: Option<PathBuf>,
}

impl BackendOptions {
    pub fn resolve(&self) -> Result<Target> {
        Target::named(&self.backend, &self.tools())
    }

    /// With what its expectation file declares, if there is one.
    pub fn resolve_with(&self, expect: Option<&Path>) -> Result<Target> {
        Target::expecting(&self.backend, &self.tools(), expect)
    }

    fn tools(&self) -> Tools {
        Tools {
            libraries: self.load.clone(),
            executorch: self.executorch.clone(),
            ..Tools::of_command(self.python.clone())
        }
    }
}

#[derive(Args)]
pub struct ModelOptions {
    /// The program
    #[arg(value_name = "MODEL.pte")]
    program: PathBuf,
    /// Its inputs: safetensors keyed "0", "1", ..., or .npy or .npz
    #[arg(long, value_name = "IN")]
    input: PathBuf,
    /// Its weights, if it keeps them outside
    #[arg(long, value_name = "W.ptd")]
    data: Option<PathBuf>,
    /// The method to run
    #[arg(long, default_value = "forward", value_name = "M")]
    method: String,
}

impl ModelOptions {
    pub fn open(&self, limits: Limits) -> Result<Model> {
        Model::open(&self.program, &self.method, &self.input, self.data.as_deref(), limits.memory)
    }
}

#[derive(Args)]
pub struct ReportFiles {
    /// Write the report here as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write it here as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write it here as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the findings here as a Markdown page
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

type Render = fn(&Report) -> Result<String>;

impl ReportFiles {
    fn wanted(&self) -> impl Iterator<Item = (&PathBuf, Render)> {
        let formats: [(_, Render); 4] = [
            (&self.json, Report::json),
            (&self.junit, junit::document),
            (&self.html, html::page),
            (&self.markdown, |report| Ok(markdown::page(report))),
        ];
        formats.into_iter().filter_map(|(path, render)| Some((path.as_ref()?, render)))
    }

    /// Fails now if they could not be written later.
    pub fn check(&self) -> Result<()> {
        self.wanted().try_for_each(|(path, _)| files::check_file(path))
    }

    pub fn write(&self, report: &Report) -> Result<()> {
        let written =
            self.wanted().map(|(path, render)| files::write(path, render(report)?.as_bytes()));
        written.collect::<Vec<_>>().into_iter().collect()
    }
}

#[derive(Args)]
pub struct ReportOptions {
    #[command(flatten)]
    pub files: ReportFiles,
    /// Ask ExecuTorch's exporter whether a model can reach each finding (up to a second each)
    /// [default: for `run`, only the worst groups, and for up to 15 seconds]
    #[arg(long)]
    export: bool,
}

impl ReportOptions {
    /// `usual` holds without `--export`.
    pub fn exporter<'a>(
        &self,
        backend: &'a Target,
        limits: Limits,
        usual: Asking,
    ) -> Result<Exporter<'a>> {
        Exporter::new(backend, limits, if self.export { Asking::All } else { usual })
    }
}

#[derive(Args)]
pub struct LimitOptions {
    /// How long a small case may take before it counts as a hang; a large one gets more [default: 1
    /// to 30, by backend; 120 for a program file]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The most memory that a program may ask for, in bytes or with K, M or G
    #[arg(long, default_value = "2G", value_name = "SIZE", value_parser = bytes)]
    memory_limit: u64,
}

impl LimitOptions {
    pub fn or_timeout(&self, default: Duration) -> Limits {
        Limits { timeout: self.timeout.unwrap_or(default), memory: self.memory_limit }
    }
}

#[derive(Args)]
pub struct SuiteOptions {
    /// Operators to cover: globs with or without `aten::`, or the sets portable, optimized, layers,
    /// quantized, llm, primitives and defined [default: portable and defined]
    #[arg(long, value_delimiter = ',', value_name = "GLOB,...")]
    ops: Vec<String>,
    /// With the operators, it fixes every case
    #[arg(long, default_value_t = 1, value_name = "S")]
    seed: u64,
    /// Only the quantized forms of those operators
    #[arg(long)]
    quantize: bool,
    /// Only graphs of them as models have them
    #[arg(long)]
    models: bool,
}

#[derive(Args)]
pub struct SizeOptions {
    /// No tensor of a generated case is larger [default: about 2 million]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub max_elements: Option<usize>,
}

impl SuiteOptions {
    /// By default it has the backend's own operators too.
    pub fn suite_for(&self, backend: Option<&Target>) -> Result<Suite> {
        let mut suite = Suite::new(&self.ops, self.seed)?;
        if self.ops.is_empty() {
            backend.inspect(|backend| add_own_operators(&mut suite, backend));
            if self.quantize || self.models {
                suite.include_layers();
            }
        }
        if self.models {
            suite.only_models()?;
        }
        if self.quantize {
            suite.only_quantized()?;
        }
        Ok(suite)
    }

    pub fn suite(&self) -> Result<Suite> {
        self.suite_for(None)
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let seconds = text.parse().ok().filter(|&seconds: &f64| seconds > 0.0 && seconds <= YEAR);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "expected a positive number of seconds, up to a year's".into())
}

pub fn bytes(text: &str) -> Result<u64, String> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[digits.len()..].to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|prefix| unit.trim_end_matches('B').trim_end_matches('I') == *prefix);
    let size = power
        .zip(digits.trim().parse::<u64>().ok())
        .and_then(|(power, count)| count.checked_mul(1 << (10 * power)));
    size.ok_or_else(|| "expected a size such as 512M or 4G".into())
}
