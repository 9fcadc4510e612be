//! Counters joined to operators.
