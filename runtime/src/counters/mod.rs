//! Performance counters, streamed through three rotating buffers.
//!
//! A [`Stream`] takes full buffers from a [`Source`] on one thread and hands their samples to a
//! callback on another. Each sample is delivered once and in order, or is reported lost.
//!
//! ```
//! # #[cfg(unix)] {
//! use std::time::Duration;
//! use opgauge_runtime::counters::{Stream, StreamOptions, UsageSource};
//!
//! let source = UsageSource::new(Duration::from_millis(1))?;
//! let mut stream = Stream::new(source, StreamOptions::new())?;
//! stream.start(|batch| {
//!     println!("{} samples, {} lost before them", batch.samples().len(), batch.lost_before);
//!     Ok(())
//! })?;
//! let summary = stream.stop()?;
//! assert!(summary.delivered > 0);
//! # }
//! # Ok::<(), opgauge_runtime::Error>(())
//! ```

mod buffer;
#[cfg(unix)]
pub(crate) mod clock;
mod exchange;
#[cfg(target_os = "linux")]
mod perf;
mod source;
pub mod spm;
mod stream;
#[cfg(unix)]
mod usage;

pub use buffer::{Batch, Buffer, Format};
#[cfg(target_os = "linux")]
pub(crate) use perf::threads_of_process;
#[cfg(target_os = "linux")]
pub use perf::{PerfOptions, PerfSource};
pub use source::{Source, Wait};
pub use stream::{Failure, Stream, StreamOptions, Summary};
#[cfg(unix)]
pub use usage::UsageSource;
