//! Backends that are more than one worker which takes each request as it is.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use opgauge_runtime::internal::worker::Request;

use super::{Outcome, Session};

/// How to start the drivers of one backend.
pub trait Route: Debug + Send + Sync {
    /// Gives a driver, and the backend's own name and version.
    fn start(&self) -> Result<(Box<dyn Driver>, String)>;

    /// How many drivers can work at once, if that does not depend on this machine's cores.
    fn capacity(&self) -> Result<Option<usize>> {
        Ok(None)
    }
}

/// Carries out a [`Session`]'s requests in place of its worker.
pub trait Driver: Send {
    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Outcome>;

    /// Makes sure that the next request meets a process which has run nothing.
    fn retire(&mut self) {}

    fn exporting(&mut self) -> Option<&mut dyn Exporting> {
        None
    }

    /// Empty if the backend cannot tell.
    fn operators(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A driver that has each program exported before it runs it, which is slow.
pub trait Exporting {
    /// Starts the exporter now, and not at its first use.
    fn warm_up(&mut self) -> Result<()>;

    /// Exports these programs together, and allows shortcuts from now on.
    fn prepare(&mut self, programs: &[Vec<u8>]) -> Result<()>;

    /// If the last request ran as part of a batch, exports its program alone and gives `true`.
    fn isolate(&mut self) -> Result<bool>;

    /// Whether the exporter may skip steps that have nothing to do. Gives the setting before.
    fn allow_shortcuts(&mut self, allowed: bool) -> bool;
}

impl Session {
    pub fn exporting(&mut self) -> Option<&mut dyn Exporting> {
        self.driver.as_mut()?.exporting()
    }
}
