//! Compiles kernels in a helper process.

/// UNBUILT: does the helper's work and exits, if this process was started as one.
pub fn serve_if_helper() {}
