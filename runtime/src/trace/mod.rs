//! Tracing, in Halide's format.
