//! Users' C kernels.

use crate::error::error;
use crate::{Backend, Result};

/// Makes the backend, inside a worker.
pub fn backend(_file: &std::path::Path) -> Result<Box<dyn Backend>> {
    Err(error!(NotSupported, "UNBUILT: plugin"))
}
