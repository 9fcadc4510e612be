//! What any part may use, and what knows nothing of tensors.

pub mod files;
pub mod interrupt;
pub mod memory;
pub mod rng;
pub mod share;
pub mod text;
pub mod threads;
pub mod vector;
