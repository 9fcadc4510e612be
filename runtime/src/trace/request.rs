//! A trace that the harness asks a worker for.

#![allow(missing_docs)]

use super::Level;
use crate::Result;

/// Names a file for a worker's traces, which then outlive a crash. Without it they go in the reply.
/// Only whoever starts the worker can set it: a request, which may come from anywhere, names no file to write.
pub const SPOOL_VARIABLE: &str = "OPGAUGE_TRACE_SPOOL";

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub level: Level,
    /// The full names of those to trace. If there are none, all are traced.
    pub operators: Vec<String>,
}

impl Wanted {
    /// The level and then each operator, with a NUL between.
    pub(crate) fn to_text(&self) -> String {
        let operators = self.operators.iter().map(String::as_str);
        [self.level.name()].into_iter().chain(operators).collect::<Vec<_>>().join("\0")
    }

    pub(crate) fn from_text(text: &str) -> Result<Self> {
        let mut parts = text.split('\0');
        let level = parts.next().unwrap_or_default().parse()?;
        Ok(Self { level, operators: parts.map(Into::into).collect() })
    }
}
