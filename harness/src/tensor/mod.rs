//! Dtypes, float formats, and tensors as plain arrays and as files.

mod array;
pub mod dtype;
pub mod file;
pub mod float;
pub mod tolerance;

pub use array::*;

/// The byte that results and guards start out full of. It makes a huge number in every float
/// dtype and an invalid `bool`, so an unwritten element is plain to see.
pub const POISON: u8 = 0x7b;
