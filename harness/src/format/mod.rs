//! From a case to a program and back, and cases as files.

pub mod discover;
pub mod folder;
pub mod pte;
