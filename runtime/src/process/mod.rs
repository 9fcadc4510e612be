//! Child processes that cannot block us or outlive us, file locks, and shared libraries.
//! All that is specific to an operating system is in the modules below.

mod library;
#[cfg(unix)]
mod unix;
#[cfg(unix)]
mod unix_host;
#[cfg(windows)]
mod windows;

use std::fmt;
use std::time::Duration;

pub use library::{load_code, load_library};
#[cfg(windows)]
pub use windows::*;
#[cfg(unix)]
pub use {unix::*, unix_host::*};

/// How much of the end of a child's stderr is kept.
const STDERR_TAIL: usize = 8 << 10;
/// The longest that one wait on a child lasts.
const TICK: Duration = Duration::from_millis(50);
/// The most that one read takes: what a pipe usually holds.
const CHUNK: usize = 64 << 10;

/// How a child ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Exit {
    Code(i32),
    /// On Windows, an unhandled exception.
    Signal(i32),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(number) => write!(f, "killed by {}", fatal_event(number)),
        }
    }
}

/// What one wait on a child came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It still runs, whether or not bytes moved.
    Running,
    /// It has ended, and its stdout has been read.
    Ended,
    /// The deadline has passed.
    Late,
}

/// The end of a stream.
#[derive(Default)]
struct Tail(Vec<u8>);

impl Tail {
    fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(STDERR_TAIL));
    }

    fn take(&mut self) -> String {
        let text = String::from_utf8_lossy(&self.0).into_owned();
        self.0.clear();
        text
    }
}
