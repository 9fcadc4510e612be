//! loom models of the shipped source in `runtime/src/counters`.
