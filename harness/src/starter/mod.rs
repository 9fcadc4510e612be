//! Starter kernels.
