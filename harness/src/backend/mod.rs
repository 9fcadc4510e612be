//! Backends by name, and the worker processes that run them.

mod adapters;
pub mod built_in;
mod command;
mod delegate;
pub mod driver;
mod outcome;
pub mod remote;
mod session;

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use delegate::FAILS_TO_LOWER;
use opgauge_runtime::trace::request::SPOOL_VARIABLE;
pub use outcome::{Ending, Outcome};
pub use session::Session;
use sha2::{Digest, Sha256};

use crate::expect::Expectations;
use crate::support::text::suggestion;
use crate::support::threads::cores;

const NAMES: [&str; 15] = [
    "portable",
    "faulty",
    "cpu",
    "jit",
    "webgpu",
    "executorch",
    "xnnpack",
    "torch",
    "plugin:FILE",
    "delegate:FILE",
    "python:FILE",
    "cmd:PROGRAM",
    "worker:PROGRAM",
    "rpc://HOST:PORT/B",
    "tracker://HOST:PORT/KEY/B",
];

/// Set for a worker, so that a test program can tell that it was started as one.
pub const WORKER_VARIABLE: &str = "OPGAUGE_WORKER";

fn digest_of(files: &[PathBuf]) -> String {
    let (mut hasher, mut is_known) = (Sha256::new(), false);
    for mut file in files.iter().filter(|path| path.is_file()).flat_map(File::open) {
        is_known |= std::io::copy(&mut file, &mut hasher).is_ok();
    }
    if is_known { format!("{:.16x}", hasher.finalize()) } else { String::new() }
}

/// Limits on one request to a backend.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    pub memory: u64,
}

/// How to start a backend's workers.
#[derive(Clone, Debug)]
pub struct Target {
    /// As the user gave it.
    pub name: String,
    /// The interpreter, if the user chose one and the backend needs it.
    pub python: Option<PathBuf>,
    /// How long one generated case may take unless the user says otherwise.
    pub timeout: Duration,
    pub expectations: Arc<Expectations>,
    /// Where its workers on this machine write the traces that they are asked for.
    pub trace_spool: Option<PathBuf>,
    /// Of the user's files that it runs on this machine; empty if there are none.
    pub digest: String,
    command: Vec<OsString>,
    /// What starts its sessions, if `command` does not.
    route: Option<Arc<dyn driver::Route>>,
}

impl Target {
    /// Checks the name, and builds the backend's adapter if it has one.
    pub fn named(name: &str, python: Option<PathBuf>) -> Result<Self> {
        let interpreter = python.clone().unwrap_or_else(|| "python3".into());
        let mut route = None;
        let mut files = Vec::from_iter(name.split_once(':').map(|(_, file)| PathBuf::from(file)));
        let (command, python, seconds) = match name {
            "plugin:" | "delegate:" | "python:" | "worker:" => bail!("{name} names no file"),
            _ if built_in::timeout(name).is_some() => {
                let this =
                    std::env::current_exe().context("cannot find this program's own path")?;
                (
                    vec![this.into(), "worker".into(), name.into()],
                    None,
                    built_in::timeout(name).unwrap_or(1),
                )
            }
            _ if remote::address::is_remote(name) => {
                route = Some(Arc::new(remote::Remote::new(name)?) as _);
                (Vec::new(), None, remote::timeout(name))
            }
            _ if name.starts_with("worker:") => (vec![name["worker:".len()..].into()], None, 3),
            "executorch" => (adapters::executorch(&interpreter)?, python, 3),
            "torch" => (adapters::torch(&interpreter)?, python, 5),
            _ if name.starts_with("python:") => {
                (adapters::users_file(&interpreter, "opgauge_python.py", name)?, python, 10)
            }
            _ if name == "xnnpack" || name.starts_with("delegate:") => {
                route = Some(Arc::new(delegate::Delegate::new(name, &interpreter)?) as _);
                (Vec::new(), python, 10)
            }
            _ if name.starts_with("cmd:") => {
                let line = command::CommandLine::new(&name["cmd:".len()..])?;
                files = line.files();
                route = Some(Arc::new(line) as _);
                (Vec::new(), None, 30)
            }
            _ => bail!(
                "unknown backend {name:?}{} (the backends are {})",
                suggestion(name, NAMES),
                NAMES.join(", ")
            ),
        };
        Ok(Self {
            name: name.into(),
            python,
            timeout: Duration::from_secs(seconds),
            expectations: Expectations::of_backend(name).into(),
            trace_spool: None,
            digest: digest_of(&files),
            command,
            route,
        })
    }

    /// The worker that says whether the real exporter produces a program.
    pub fn exporter(python: Option<PathBuf>) -> Result<Self> {
        let command = adapters::exporter(python.as_deref().unwrap_or("python3".as_ref()))?;
        Ok(Self { python, ..Self::helper("exporter", command) })
    }

    /// A worker that serves the harness or another backend.
    fn helper(name: &str, command: Vec<OsString>) -> Self {
        let timeout = Duration::from_secs(120);
        Self {
            name: name.into(),
            python: None,
            timeout,
            expectations: Arc::default(),
            trace_spool: None,
            digest: String::new(),
            command,
            route: None,
        }
    }

    /// Whether its workers run on this machine and are built on our runtime.
    pub fn is_our_worker(&self) -> bool {
        built_in::timeout(&self.name).is_some() || self.name.starts_with("worker:")
    }

    /// Whether each program goes through ExecuTorch's exporter first.
    pub fn exports(&self) -> bool {
        self.name == "xnnpack" || self.name.starts_with("delegate:")
    }

    /// Its name on the device if it is remote, or else its name.
    pub fn inner_name(&self) -> &str {
        remote::inner_name(&self.name)
    }

    /// How many sessions a run should use, given how many the user allows.
    pub fn jobs(&self, allowed: Option<usize>) -> Result<usize> {
        Ok(match self.route.as_ref().map_or(Ok(None), |route| route.capacity())? {
            Some(capacity) => capacity.min(allowed.unwrap_or(capacity)),
            None => allowed.unwrap_or_else(cores),
        })
    }

    pub fn start(&self) -> Result<Session> {
        Session::start(self.clone())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        // There is a worker for each core already, and adapters fork, which threads do not survive.
        command.args(&self.command[1..]).env(WORKER_VARIABLE, "1").envs(
            ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"].map(|name| (name, "1")),
        );
        // Asking CUDA itself whether it has a device would keep every later fork from using it.
        command.env("PYTORCH_NVML_BASED_CUDA_CHECK", "1");
        command.envs(self.trace_spool.iter().map(|path| (SPOOL_VARIABLE, path)));
        command
    }
}
