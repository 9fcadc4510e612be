//! The caller's side of the protocol: source to stdin, and code or error text from stdout.

use std::process::Command;
use std::time::{Duration, Instant};

use super::{CompileError, Result};
use crate::process::{Child, Exit, RunEnd};

/// How much of the start of an error text is kept.
const LOG_LIMIT: usize = 64 << 10;

/// When to stop waiting.
pub struct Patience<'a> {
    timeout: Duration,
    deadline: Instant,
    cancelled: &'a (dyn Fn() -> bool + Sync),
}

impl<'a> Patience<'a> {
    pub fn new(timeout: Duration, cancelled: &'a (dyn Fn() -> bool + Sync)) -> Self {
        // A longer time could overflow the clock.
        const DECADE: Duration = Duration::from_secs(10 * 365 * 86_400);
        Self { timeout, deadline: Instant::now() + timeout.min(DECADE), cancelled }
    }

    pub fn check(&self) -> Result<()> {
        if (self.cancelled)() {
            Err(CompileError::Cancelled)
        } else if Instant::now() >= self.deadline {
            Err(CompileError::TimedOut(self.timeout))
        } else {
            Ok(())
        }
    }
}

/// Runs a command to its end, and gives its stdout and the end of its stderr. However this returns,
/// the command's process group is gone.
pub fn run(
    command: Command,
    input: &[u8],
    limit: usize,
    patience: &Patience,
) -> Result<(Vec<u8>, String)> {
    let program = command.get_program().display().to_string();
    let broken = |error| CompileError::Unavailable(format!("cannot run {program}: {error}"));
    let mut child = Child::spawn(command).map_err(broken)?;
    let mut output = Vec::new();
    let gives_up = |output: &mut Vec<u8>| output.len() > limit || (patience.cancelled)();
    let exit =
        match child.run_to_end(input, &mut output, patience.deadline, gives_up).map_err(broken)? {
            _ if output.len() > limit => return Err(CompileError::TooLarge(limit)),
            RunEnd::Abandoned => return Err(CompileError::Cancelled),
            RunEnd::Late => return Err(CompileError::TimedOut(patience.timeout)),
            RunEnd::Exited(exit) => exit,
        };
    let stderr = child.take_stderr();
    Err(match exit {
        Exit::Code(0) if !output.is_empty() => return Ok((output, stderr)),
        Exit::Code(0) => CompileError::NoCode { log: log(&[], &stderr) },
        Exit::Code(code) => CompileError::Failed { code, log: log(&output, &stderr) },
        Exit::Signal(signal) => CompileError::Crashed { signal, log: log(&output, &stderr) },
    })
}

fn log(stdout: &[u8], stderr: &str) -> String {
    let (kept, rest) = stdout.split_at(stdout.len().min(LOG_LIMIT));
    let text = String::from_utf8_lossy(kept);
    let more = if rest.is_empty() { String::new() } else { format!("({} more bytes)", rest.len()) };
    let parts = [text.trim_end(), &more, stderr.trim_end()];
    let log = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    // A helper that dies half-way leaves code here, which is not fit for a terminal.
    log.replace(|c: char| c.is_control() && !c.is_whitespace(), "\u{fffd}")
}
