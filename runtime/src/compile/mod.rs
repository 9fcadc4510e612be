//! Compiles kernels in a helper process, so that a compiler's crash or hang costs one compile.
//!
//! ```no_run
//! use opgauge_runtime::compile::{self, Compiler, Job};
//!
//! // First in `main`: it lets this program serve as its own helper.
//! compile::serve_if_helper();
//! let library = Compiler::from_environment().compile(&Job::new("int one(void) { return 1; }"))?;
//! std::fs::write("one.so", library.code())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod cc;
mod error;
mod exchange;
mod flight;
pub(crate) mod helper;
pub(crate) mod inputs;
pub(crate) mod job;
mod rtc;
mod search;
mod setup;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use cache::{Cache, Key};
pub use error::CompileError;
use exchange::Patience;
use flight::Flights;
pub use helper::serve_if_helper;
use inputs::Inputs;
use job::SIZE_LIMIT;
pub use job::{Job, Toolchain};
use setup::Setup;
use tempfile::TempDir;

use crate::process::{cache_folder, variable};

/// How long a compile may take unless [`Compiler::timeout`] says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_CACHE_LIMIT: u64 = 512 << 20;

type Result<T> = std::result::Result<T, CompileError>;

/// What a compiler made.
#[derive(Clone, Debug)]
pub struct Compiled {
    code: Arc<Vec<u8>>,
    log: String,
    cached: bool,
}

impl Compiled {
    /// A shared library, PTX, a cubin or a code object. It is never empty.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// The end of what the helper wrote to stderr: the compiler's warnings.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// Whether it was read from the disk cache.
    pub fn is_cached(&self) -> bool {
        self.cached
    }
}

/// Runs a helper process for each compile. Threads that share one also share equal compiles.
pub struct Compiler {
    helper: Option<PathBuf>,
    cache: Option<Cache>,
    timeout: Duration,
    output_limit: usize,
    cancelled: Box<dyn Fn() -> bool + Send + Sync>,
    flights: Flights<Key, Result<Compiled>>,
    /// The one probe that serves for all jobs, if they are alike.
    shared_probe: Option<OnceLock<Option<Inputs>>>,
}

impl Compiler {
    /// A compiler with no cache, which looks for its helper in the usual places.
    pub fn new() -> Self {
        Self {
            helper: None,
            cache: None,
            timeout: DEFAULT_TIMEOUT,
            output_limit: SIZE_LIMIT,
            cancelled: Box::new(|| false),
            flights: Flights::new(),
            shared_probe: None,
        }
    }

    /// The same, with a cache of 512 MiB under `OPGAUGE_CACHE`, or else in the user's cache folder.
    pub fn from_environment() -> Self {
        match cache_folder() {
            Some(folder) => Self::new().cache(folder.join("kernels"), DEFAULT_CACHE_LIMIT),
            None => Self::new(),
        }
    }

    /// Uses this helper, whatever the environment says.
    #[must_use]
    pub fn helper(self, program: impl Into<PathBuf>) -> Self {
        Self { helper: Some(program.into()), ..self }
    }

    /// Keeps up to `limit` bytes of results in a folder, which other processes may share. A folder
    /// that cannot be used only makes compiles slower.
    #[must_use]
    pub fn cache(self, folder: impl Into<PathBuf>, limit: u64) -> Self {
        Self { cache: Some(Cache { folder: folder.into(), limit }), ..self }
    }

    /// Kills the helper, with all that it started, after this long: 60 s by default.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Kills a helper that writes more than this many bytes to stdout.
    #[must_use]
    pub fn output_limit(self, bytes: usize) -> Self {
        Self { output_limit: bytes, ..self }
    }

    /// Gives up a compile once this returns true. It is asked at least 20 times a second.
    #[must_use]
    pub fn cancel_when(self, cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { cancelled: Box::new(cancelled), ..self }
    }

    /// For jobs that all have the same options and include nothing, so that one probe is enough.
    pub(crate) fn for_like_jobs(self) -> Self {
        Self { shared_probe: Some(OnceLock::new()), ..self }
    }

    /// Gives the code for a job: from the cache, from an equal compile that is under way, or from a
    /// new helper process. A failure is never cached, and the compiler never runs in this process.
    pub fn compile(&self, job: &Job) -> Result<Compiled> {
        job.check()?;
        let patience = Patience::new(self.timeout, &*self.cancelled);
        let setup = Setup::find(self.helper.as_deref(), job, &patience)?;
        let key = setup.key(job);
        self.flights.share(key, || {
            let Some(cache) = self.cache.as_ref().filter(|_| setup.sees_all_inputs(job)) else {
                return Ok(self.run(&setup, job, &patience)?.0);
            };
            let (start, probed) = (SystemTime::now(), OnceLock::new());
            let inputs = || probed.get_or_init(|| self.inputs(&setup, job, &patience)).as_ref();
            let cached = || cache.get(key, || Some(inputs()?.digest));
            if let Some(found) = cached() {
                return Ok(found);
            }
            let _claim = cache.claim(key, &patience)?;
            if let Some(found) = cached() {
                return Ok(found);
            }
            let (compiled, included) = thread::scope(|scope| {
                // Beside the compile it takes no time. Without a thread it is done afterwards.
                let _ = thread::Builder::new().spawn_scoped(scope, inputs);
                self.run(&setup, job, &patience)
            })?;
            // Otherwise the compile and the probe may have read different things.
            let is_settled = |files: &[PathBuf]| inputs::are_settled(files, start);
            if let Some(inputs) =
                inputs().filter(|it| is_settled(&it.files) && is_settled(&included))
            {
                // The code is good whether or not it can be kept.
                let _ = cache.put(key, &compiled, inputs.digest);
            }
            Ok(compiled)
        })
    }

    /// What else a compile would read now, unless that cannot be told.
    fn inputs(&self, setup: &Setup, job: &Job, patience: &Patience) -> Option<Inputs> {
        let probe = |source: &[u8]| {
            let (mut command, scratch) = prepare(setup, job).ok()?;
            command.env(helper::ROLE_VARIABLE, helper::PROBE);
            let (answer, _) = exchange::run(command, source, SIZE_LIMIT, patience).ok()?;
            Inputs::of(&answer, cc::included_files(scratch.path()), scratch.path())
        };
        match &self.shared_probe {
            _ if !setup.can_probe(job) => Some(Inputs { digest: Key::of([]), files: Vec::new() }),
            Some(shared) => shared.get_or_init(|| probe(&[])).clone(),
            None => probe(&job.source),
        }
    }

    /// Also gives the files that the source included, as far as the helper tells.
    fn run(
        &self,
        setup: &Setup,
        job: &Job,
        patience: &Patience,
    ) -> Result<(Compiled, Vec<PathBuf>)> {
        let (command, scratch) = prepare(setup, job)?;
        let (code, log) = exchange::run(command, &job.source, self.output_limit, patience)
            .map_err(|error| setup.explain(error))?;
        let compiled = Compiled { code: Arc::new(code), log, cached: false };
        Ok((compiled, cc::included_files(scratch.path())))
    }
}

/// The helper's command, and its folder, which is ours to remove because a helper that is killed cannot.
fn prepare(setup: &Setup, job: &Job) -> Result<(Command, TempDir)> {
    let scratch = helper::scratch().map_err(|error| {
        let folder = env::temp_dir();
        CompileError::Unavailable(format!("cannot write in {}: {error}", folder.display()))
    })?;
    Ok((setup.command(job, scratch.path()), scratch))
}

impl Default for Compiler {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Compiler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Compiler").field("helper", &self.helper).finish_non_exhaustive()
    }
}
