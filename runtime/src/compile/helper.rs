//! The helper's side of the protocol.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, process};

use tempfile::TempDir;

use super::{Job, SIZE_LIMIT, Toolchain, cc, rtc, variable};
use crate::process::{die_with_reader, with_stdout_diverted};

/// `opgauge.h`, which plugins include.
pub const HEADER: &str = include_str!("../../include/opgauge.h");
/// The file that is looked for. A program that is run under this name is a helper.
pub const NAME: &str = "opgauge-compile-helper";
/// Set for a program that is started as its own helper.
pub const ROLE_VARIABLE: &str = "OPGAUGE_AS_COMPILE_HELPER";
/// Its value when the helper is to probe the compiler, and not to compile.
pub const PROBE: &str = "probe";
pub const TOOLCHAIN_VARIABLE: &str = "OPGAUGE_COMPILE_TOOLCHAIN";
/// Holds the job's options, one on each line.
pub const OPTIONS_VARIABLE: &str = "OPGAUGE_COMPILE_OPTIONS";
pub const PATH_VARIABLE: &str = "OPGAUGE_COMPILE_PATH";
pub const SCRATCH_VARIABLE: &str = "OPGAUGE_COMPILE_SCRATCH";
/// The exit code for a compiler that cannot run: `EX_UNAVAILABLE`.
pub const UNAVAILABLE: i32 = 69;
const SCRATCH_PREFIX: &str = "opgauge-compile-";

static CAN_SERVE: AtomicBool = AtomicBool::new(false);

pub enum Failure {
    /// The compiler's log.
    Rejected(String),
    Unavailable(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(format!("the compile helper failed: {error}"))
    }
}

/// Does a helper's work and exits, if this process was started as one. Call it first in `main`:
/// only a program that has done so is ever started as its own helper.
pub fn serve_if_helper() {
    let program = env::args_os().next().map(PathBuf::from).unwrap_or_default();
    if variable(ROLE_VARIABLE).is_none() && program.file_stem() != Some(NAME.as_ref()) {
        return CAN_SERVE.store(true, Ordering::Relaxed);
    }
    let (status, answer) = match serve() {
        Ok(code) => (0, code),
        Err(Failure::Rejected(log)) => (1, log.into_bytes()),
        Err(Failure::Unavailable(why)) => (UNAVAILABLE, why.into_bytes()),
    };
    let written = io::stdout().write_all(&answer).and_then(|()| io::stdout().flush());
    process::exit(if written.is_ok() { status } else { 1 });
}

pub fn can_serve() -> bool {
    CAN_SERVE.load(Ordering::Relaxed)
}

/// A private folder for one compile, with the plugin header in it.
pub fn scratch() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix(SCRATCH_PREFIX).tempdir()?;
    fs::write(folder.path().join("opgauge.h"), HEADER)?;
    Ok(folder)
}

fn serve() -> Result<Vec<u8>, Failure> {
    // It is removed with all that it holds, so no other folder is taken for one.
    let is_scratch = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(SCRATCH_PREFIX))
    };
    let own;
    let folder: &Path = &match variable(SCRATCH_VARIABLE).map(PathBuf::from).filter(is_scratch) {
        Some(given) => given,
        None => {
            own = scratch()?;
            own.path().into()
        }
    };
    let leftovers = folder.to_owned();
    die_with_reader(move || drop(fs::remove_dir_all(leftovers)))?;
    let job = read_job()?;
    match job.toolchain {
        Toolchain::Cc if variable(ROLE_VARIABLE) == Some(PROBE.into()) => cc::probe(&job, folder),
        Toolchain::Cc => cc::compile(&job, folder),
        _ => with_stdout_diverted(|| rtc::compile(&job))?,
    }
}

fn read_job() -> Result<Job, Failure> {
    let mut source = Vec::new();
    io::stdin().take(SIZE_LIMIT as u64 + 1).read_to_end(&mut source)?;
    if source.starts_with("\u{feff}".as_bytes()) {
        source.drain(..3);
    }
    let text = |name| env::var(name).unwrap_or_default();
    let architecture = env::args_os().nth(1).map(|word| word.to_string_lossy().into_owned());
    // Another program that speaks the protocol tells only the architecture.
    let implied = match architecture.as_deref().unwrap_or("") {
        name if name.starts_with("gfx") => Toolchain::Hiprtc,
        name if name.starts_with("sm_") || name.starts_with("compute_") => Toolchain::Nvrtc,
        _ => Toolchain::Cc,
    };
    let toolchain = Toolchain::from_name(&text(TOOLCHAIN_VARIABLE)).unwrap_or(implied);
    let job = Job::new(source)
        .toolchain(toolchain)
        .architecture(architecture.as_deref().unwrap_or(toolchain.default_architecture()))
        .options(text(OPTIONS_VARIABLE).lines())
        .path(variable(PATH_VARIABLE).unwrap_or_default());
    job.check().map_err(|error| Failure::Rejected(error.to_string()))?;
    Ok(job)
}
