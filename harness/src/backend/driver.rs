//! Backends that are more than one worker which takes each request as it is.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use opgauge_runtime::internal::worker::Request;

use super::Outcome;

/// How to start the drivers of one backend.
pub trait Route: Debug + Send + Sync {
    /// Gives a driver, and the backend's own name and version.
    fn start(&self) -> Result<(Box<dyn Driver>, String)>;

    /// How many drivers can work at once, if that does not depend on this machine's cores.
    fn capacity(&self) -> Result<Option<usize>> {
        Ok(None)
    }
}

/// Carries out a [`Session`](super::Session)'s requests in place of its worker.
pub trait Driver: Send {
    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Outcome>;

    /// Makes sure that the next request meets a process which has run nothing.
    fn retire(&mut self) {}

    /// Empty if the backend cannot tell.
    fn operators(&self) -> Vec<String> {
        Vec::new()
    }
}
