//! The backends that run on this crate's executor.

mod common;
#[cfg(feature = "cpu")]
pub mod cpu;
#[cfg(any(feature = "cpu", feature = "process"))]
mod fallback;
pub mod faulty;
#[cfg(feature = "process")]
mod jit;
#[cfg(feature = "process")]
mod plugin;
mod portable;
pub mod webgpu;

use std::time::Duration;

use crate::error::error;
use crate::{Backend, Registry, Result};

struct BuiltIn {
    /// One that ends in a colon is followed by an argument.
    name: &'static str,
    /// How long one generated case may take. Some wait for a compiler.
    seconds: u64,
    make: fn(argument: &str) -> Result<Box<dyn Backend>>,
}

const BUILT_IN: &[BuiltIn] = &[
    BuiltIn { name: "portable", seconds: 1, make: |_| Ok(Box::new(Registry::portable())) },
    BuiltIn { name: "faulty", seconds: 1, make: |_| Ok(Box::new(faulty::registry())) },
    #[cfg(feature = "cpu")]
    BuiltIn { name: "cpu", seconds: 1, make: |_| cpu::backend() },
    #[cfg(feature = "process")]
    BuiltIn { name: "jit", seconds: 30, make: |_| jit::backend() },
    #[cfg(feature = "process")]
    BuiltIn { name: "plugin:", seconds: 3, make: |file| plugin::backend(file.as_ref()) },
    BuiltIn { name: "webgpu", seconds: 30, make: |_| webgpu::backend() },
];

fn find(name: &str) -> Option<(&'static BuiltIn, &str)> {
    let (head, argument) = name.split_at(name.find(':').map_or(name.len(), |colon| colon + 1));
    Some((BUILT_IN.iter().find(|backend| backend.name == head)?, argument))
}

/// Those that take no argument.
pub fn names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|backend| backend.name).filter(|name| !name.ends_with(':'))
}

/// How long one generated case may take, or `None` if no built-in backend has this name.
pub fn default_timeout(name: &str) -> Option<Duration> {
    find(name).map(|(backend, _)| Duration::from_secs(backend.seconds))
}

/// Makes a built-in backend, such as `cpu` or `plugin:FILE`. Call it in a worker: it may run users' code.
pub fn make(name: &str) -> Result<Box<dyn Backend>> {
    let (backend, argument) =
        find(name).ok_or_else(|| error!(NotFound, "{name:?} is not a built-in backend"))?;
    (backend.make)(argument)
}
