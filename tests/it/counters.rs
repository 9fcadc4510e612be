//! The counter stream, its sources, and `opgauge profile`.

#[cfg(target_os = "linux")]
mod perf;
mod profile;
mod sources;
#[cfg(target_os = "linux")]
mod spm;
mod stream;
