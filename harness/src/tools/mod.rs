//! The commands that are more than a run or a check. None imports another.

pub mod convert;
pub mod fuzz;
pub mod kernel;
pub mod locate;
pub mod profile;
pub mod scaffold;
pub mod serve;
pub mod subject;
