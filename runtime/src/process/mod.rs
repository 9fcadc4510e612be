//! Child processes that cannot block us or outlive us, file locks, shared libraries, and the
//! places that the environment names.
//! All that is specific to an operating system is in the modules below.

mod environment;
mod library;
#[cfg(unix)]
mod unix;
#[cfg(unix)]
mod unix_host;
#[cfg(windows)]
mod windows;

use std::time::{Duration, Instant};
use std::{fmt, io};

pub use environment::{cache_folder, search_path, variable};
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

/// Why [`Child::run_to_end`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunEnd {
    /// The child ended by itself.
    Exited(Exit),
    /// The deadline passed.
    Late,
    /// The caller gave up.
    Abandoned,
}

impl Child {
    /// Gives the child all of `input`, gathers its stdout in `output`, and then kills its group.
    ///
    /// `gives_up` is asked at least 20 times a second, and after the last output. It may trim that.
    pub fn run_to_end(
        &mut self,
        mut input: &[u8],
        output: &mut Vec<u8>,
        deadline: Instant,
        mut gives_up: impl FnMut(&mut Vec<u8>) -> bool,
    ) -> io::Result<RunEnd> {
        let end = loop {
            if input.is_empty() {
                self.close_stdin();
            }
            let progress = self.pump(&mut input, output, deadline);
            match (progress, gives_up(output)) {
                (Err(error), _) => break Err(error),
                (Ok(Progress::Ended), _) => break Ok(RunEnd::Exited(self.stop())),
                (_, true) => break Ok(RunEnd::Abandoned),
                (Ok(Progress::Late), _) => break Ok(RunEnd::Late),
                (Ok(Progress::Running), _) => {}
            }
        };
        self.stop();
        end
    }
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
