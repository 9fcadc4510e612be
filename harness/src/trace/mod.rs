//! Recording, reading, comparing and showing traces.

pub mod diff;
pub mod dump;
pub mod export;
mod identity;
mod reader;
mod record;
mod snapshot;
pub mod timeline;

pub use reader::Reader;
pub use record::{DEATH_NOTE, Recording, append, of_death};
pub use snapshot::{Unsupported, snapshot};
