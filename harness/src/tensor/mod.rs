//! Dtypes, float formats, and tensors as arrays and as files.

mod array;
mod drawn;
pub mod dtype;
pub mod file;
pub mod float;
mod number;
mod packed;
mod shape;
pub mod tolerance;

pub use array::*;
pub use drawn::{Class, Drawn, Edge};
pub use number::Number;
pub use packed::Packed;
pub use shape::*;
