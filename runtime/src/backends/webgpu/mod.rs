//! Kernels generated as WGSL.
//!
//! Nothing but `native` touches a GPU. The rest turns one execution of a method into a `Job`,
//! which wgpu or a browser's page carries out.

#[cfg(any(feature = "webgpu", target_family = "wasm"))]
pub(crate) mod plan;

#[cfg(feature = "webgpu")]
mod native;

use crate::{Backend, Result};

/// Makes the backend, inside a worker.
pub fn backend() -> Result<Box<dyn Backend>> {
    #[cfg(feature = "webgpu")]
    return Ok(Box::new(native::WebGpu::open()?));
    #[cfg(not(feature = "webgpu"))]
    Err(crate::error::error!(
        NotSupported,
        "this build has no wgpu: install opgauge again with `--features webgpu`"
    ))
}
