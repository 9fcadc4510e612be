//! The `opgauge` command.

fn main() {}
