//! Writes starters: a whole backend, or one C kernel.

pub mod backend;
pub mod kernel;
