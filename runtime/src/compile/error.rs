//! The ways in which a compile fails.

use std::fmt;
use std::time::Duration;

use crate::process::Exit;

/// Why a compile gave no code. A `log` is the start of the helper's stdout, then the end of its stderr.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CompileError {
    /// The job cannot be passed to a helper.
    InvalidJob(String),
    /// The helper or the compiler is missing, or cannot run.
    Unavailable(String),
    /// The helper exited with a code other than 0, as it does for an error in the source.
    Failed { code: i32, log: String },
    /// A signal, or on Windows an exception, ended the helper.
    Crashed { signal: i32, log: String },
    /// The helper was killed at the deadline.
    TimedOut(Duration),
    /// The helper was killed for writing more than this many bytes.
    TooLarge(usize),
    /// The helper exited with 0 and wrote nothing.
    NoCode { log: String },
    /// The caller gave up.
    Cancelled,
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, log) = match self {
            Self::InvalidJob(why) | Self::Unavailable(why) => (why.clone(), ""),
            Self::Failed { code, log } => (format!("the compiler {}", Exit::Code(*code)), &**log),
            Self::Crashed { signal, log } => {
                (format!("the compiler crashed: {}", Exit::Signal(*signal)), &**log)
            }
            Self::TimedOut(after) => {
                (format!("the compiler timed out after {} s", after.as_secs_f64()), "")
            }
            Self::TooLarge(limit) => {
                (format!("the compiler's output is above the limit of {limit} bytes"), "")
            }
            Self::NoCode { log } => ("the compiler exited with 0 but gave no code".into(), &**log),
            Self::Cancelled => ("the compile was cancelled".into(), ""),
        };
        write!(f, "{what}{}{log}", if log.is_empty() { "" } else { "\n" })
    }
}

impl std::error::Error for CompileError {}
