//! Backends: what a name means, how to start one, and how to supervise it.

mod adapters;

mod command;
pub mod digest;
mod executorch;
mod local;
mod native;
pub mod onnx;
pub mod remote;
mod runner;
mod spec;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use command::CommandLine;
use executorch::ExecuTorch;
pub use local::{Launch, Local, WORKER_VARIABLE, serve_built_in};
use opgauge_runtime::internal::worker::Reply;
use remote::Remote;
pub use runner::{Description, Export, Parts, Queued, Runner};
pub use spec::{Capabilities, Spec};

use crate::case::Case;
use crate::expect::Expectations;
use crate::format::pte::Model;
use crate::oracle::Forecast;
use crate::support::threads::cores;

/// What messages call the worker that traces references.
pub const TRACER: &str = "for tracing";

/// Limits on one request to a backend.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    pub memory: u64,
}

impl Limits {
    /// The timeout is for a small case. A larger one gets it once more for each half a million
    /// elements, or four million multiplications.
    pub fn timeout_for(self, case: &Case, forecast: &Forecast) -> Duration {
        let work =
            case.elements().saturating_mul(case.steps.len()).saturating_add(forecast.work / 8);
        self.timeout.saturating_mul(u32::try_from(1 + (work >> 19)).unwrap_or(u32::MAX))
    }
}

/// The programs on this machine that a backend may need.
#[derive(Clone, Debug, Default)]
pub struct Tools {
    /// The interpreter, if the user chose one.
    pub python: Option<PathBuf>,
    /// The `opgauge` command, if that is what this process is.
    pub opgauge: Option<PathBuf>,
    /// The libraries of kernels that ExecuTorch loads.
    pub libraries: Vec<PathBuf>,
    /// The user's own build of ExecuTorch.
    pub executorch: Option<PathBuf>,
}

impl Tools {
    /// For the `opgauge` command itself. An empty `python` counts as none.
    pub fn of_command(python: Option<impl Into<PathBuf>>) -> Self {
        let python = python.map(Into::into).filter(|path| !path.as_os_str().is_empty());
        Self { python, opgauge: std::env::current_exe().ok(), ..Self::default() }
    }

    /// For a test program.
    pub fn from_environment() -> Self {
        Self { opgauge: None, ..Self::of_command(std::env::var_os("OPGAUGE_PYTHON")) }
    }

    fn interpreter(&self) -> &Path {
        self.python.as_deref().unwrap_or("python3".as_ref())
    }

    /// The worker that says whether the real exporter produces a program.
    pub fn start_export_check(&self) -> Result<Local> {
        Launch::new("exporter", adapters::export_check(self.interpreter())?).start()
    }

    /// The worker that traces the operators which these files define.
    pub fn start_tracer(&self, files: &[PathBuf]) -> Result<Local> {
        Launch::new(TRACER, adapters::tracer(self.interpreter(), files)?).start()
    }
}

/// A backend that is ready to be started, any number of times.
#[derive(Clone)]
pub struct Target {
    /// As the user gave it.
    pub name: String,
    pub spec: Spec,
    pub capabilities: Capabilities,
    pub tools: Tools,
    pub expectations: Arc<Expectations>,
    /// Of the user's files that it runs on this machine; empty if there are none.
    pub digest: String,
    launcher: Launcher,
}

#[derive(Clone)]
enum Launcher {
    Local(Launch),
    Command(CommandLine),
    ExecuTorch(Arc<ExecuTorch>),
    Remote(Remote),
}

impl Target {
    /// Checks the name, and builds the backend's adapter if it has one.
    pub fn named(name: &str, tools: &Tools) -> Result<Self> {
        let spec = Spec::parse(name)?;
        let python = tools.interpreter();
        ensure!(
            spec.runs_on_executorch() || (tools.libraries.is_empty() && tools.executorch.is_none()),
            "--load and --executorch are for the backends executorch, xnnpack and delegate:FILE, not {name}"
        );
        let local = |command| Launcher::Local(Launch::new(name, command));
        let launcher = match &spec {
            Spec::BuiltIn(_) | Spec::Plugin(_) => {
                let this =
                    std::env::current_exe().context("cannot find this program's own path")?;
                local(vec![this.into(), "worker".into(), name.into()])
            }
            Spec::Worker(program) => local(vec![program.into()]),

            Spec::Torch(device) => local(adapters::torch(python, device.as_deref())?),
            Spec::Python(file) => local(adapters::users_file(python, "function", name, file)?),
            Spec::Onnx(runtime) => local(runtime.launch(name, python)?),
            Spec::Command(line) => Launcher::Command(CommandLine::new(line, tools)?),
            Spec::ExecuTorch | Spec::Xnnpack | Spec::Delegate(_) => {
                Launcher::ExecuTorch(ExecuTorch::new(name, &spec, tools)?.into())
            }
            Spec::Remote(address, _) => Launcher::Remote(Remote::new(name, address)?),
        };
        let mut files = match (&spec, &launcher) {
            (Spec::Plugin(file), _) => digest::with_headers(file),
            (
                Spec::Worker(file)
                | Spec::Python(file)
                | Spec::Delegate(file)
                | Spec::Onnx(onnx::Runtime::File(file)),
                _,
            ) => {
                vec![file.clone()]
            }
            (_, Launcher::Command(line)) => line.files(),
            _ => Vec::new(),
        };

        files.extend_from_slice(&tools.libraries);
        Ok(Self {
            tools: tools.clone(),
            digest: digest::of(&files),
            ..Self::new(name, spec, launcher)
        })
    }

    /// A worker that these words start.
    pub fn of_worker(name: &str, words: Vec<OsString>) -> Self {
        Self::new(name, Spec::Worker(name.into()), Launcher::Local(Launch::new(name, words)))
    }

    fn new(name: &str, spec: Spec, launcher: Launcher) -> Self {
        let capabilities = spec.capabilities();
        Self {
            name: name.into(),
            tools: Tools::default(),
            expectations: Expectations::starting_from(capabilities.numerics).into(),
            digest: String::new(),
            spec,
            capabilities,
            launcher,
        }
    }

    /// The same with the expectation file at `expect`, if there is one. A bad file is found first.
    pub fn expecting(name: &str, tools: &Tools, expect: Option<&Path>) -> Result<Self> {
        let numerics = Spec::parse(name)?.capabilities().numerics;
        let declared = expect.map(|path| Expectations::read(path, numerics)).transpose()?;
        let target = Self::named(name, tools)?;
        Ok(Self { expectations: declared.map_or(target.expectations, Into::into), ..target })
    }

    /// That of the interpreter which it runs in, if it has one.
    pub fn pytorch_version(&self) -> Option<String> {
        (self.capabilities.uses_python && !self.capabilities.takes_onnx)
            .then(|| adapters::torch_version(self.tools.interpreter()).ok())?
    }

    /// How many runners a run should use, given how many the user allows.
    pub fn jobs(&self, allowed: Option<usize>) -> Result<usize> {
        Ok(match &self.launcher {
            Launcher::Remote(remote) => remote.capacity()?.min(allowed.unwrap_or(usize::MAX)),
            // Each worker would take its own share of the device's memory.
            _ if matches!(self.spec, Spec::Torch(Some(_))) => allowed.unwrap_or(1),
            _ => allowed.unwrap_or_else(cores),
        })
    }

    /// Whether it is a delegate whose file has `quantizer()`. To tell, the exporters of `jobs` runners are started.
    pub fn has_quantizer(&self, jobs: usize) -> Result<bool> {
        match (&self.spec, &self.launcher) {
            (Spec::Delegate(_), Launcher::ExecuTorch(executorch)) => {
                executorch.exporters.have_quantizer(jobs)
            }
            _ => Ok(false),
        }
    }

    pub fn start(&self) -> Result<Box<dyn Runner>> {
        self.start_spooling(None)
    }

    /// A worker on this machine then writes the traces that it is asked for to `spool`.
    pub fn start_spooling(&self, spool: Option<PathBuf>) -> Result<Box<dyn Runner>> {
        Ok(match &self.launcher {
            Launcher::Local(launch) => Box::new(Launch { spool, ..launch.clone() }.start()?),
            Launcher::Command(line) => Box::new(line.start()?),
            Launcher::ExecuTorch(executorch) => Box::new(executorch.start()?),
            Launcher::Remote(remote) => Box::new(remote.start()?),
        })
    }
}

impl Model {
    /// Runs the method once.
    pub fn run(&self, runner: &mut dyn Runner, limits: Limits) -> Result<Reply> {
        runner.run(&self.request(limits.memory), limits.timeout)
    }
}
