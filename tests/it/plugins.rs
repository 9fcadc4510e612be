//! Users' C kernels, and the `jit` backend.
