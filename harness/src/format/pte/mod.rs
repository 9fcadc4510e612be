//! ExecuTorch's `.pte` programs and `.bpte` bundles.

pub mod bundle;
pub mod calls;
mod flat;
pub mod lift;
mod memory;
mod model;
pub mod patch;
mod write;

pub use memory::MemoryPlan;
pub use model::Model;
pub use write::{Pte, StoredPoison};
