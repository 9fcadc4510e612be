//! The counter stream, its sources, and `opgauge profile`.

mod profile;
mod sources;
mod spm;
mod stream;
