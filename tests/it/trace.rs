//! Tracing, and the `trace` command.
