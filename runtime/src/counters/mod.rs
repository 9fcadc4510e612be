//! Streams performance counters.
