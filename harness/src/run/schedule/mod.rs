//! Which cases a run takes, and in what order.

pub mod coverage;
pub mod delegated;
