//! What a whole case may give, the verdict on what a backend gave, and the traits that describe a call.

pub mod condition;
pub mod fixture;
pub mod forecast;
pub mod judge;
mod liberties;
mod manner;
pub mod onnx;
mod problem;
pub mod traits;
mod verdict;

pub use forecast::{Forecast, Values};
pub use manner::Manner;
pub use problem::{Failing, Problem, invalidity};
pub use verdict::*;
