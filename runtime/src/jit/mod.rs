//! Kernels generated as C.

use crate::error::error;
use crate::{Backend, Result};

/// Makes the backend, inside a worker.
pub fn backend() -> Result<Box<dyn Backend>> {
    Err(error!(NotSupported, "UNBUILT: jit"))
}
