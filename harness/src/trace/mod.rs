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
#[allow(unused_imports)]
pub use record::{Recording, append, of_death};
pub use snapshot::snapshot;
