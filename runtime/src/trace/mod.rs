//! Tracing, in Halide's format.
//!
//! A method is a pipeline, a tensor's lifetime a realization, and a kernel call a produce whose tag
//! is the operator. `opgauge trace` prints, compares and exports what is written.
//!
//! ```no_run
//! use opgauge_runtime::trace::{Level, Tracer};
//! use opgauge_runtime::{MethodOptions, Program, Registry, Verification};
//!
//! let tracer = Tracer::to_file("model.trace")?.level(Level::Elements);
//! let program = Program::open("model.pte", Verification::Minimal)?;
//! let options = MethodOptions::new().tracer(tracer);
//! program.load_method_with("forward", &Registry::portable(), options)?.execute()?;
//! # Ok::<(), opgauge_runtime::Error>(())
//! ```

mod buffer;
pub(crate) mod event;
pub(crate) mod file;
pub(crate) mod packet;
pub(crate) mod request;
pub(crate) mod text;
pub(crate) mod tracer;

pub use event::{Event, EventKind, TypeCode, ValueType};
pub use tracer::{Format, KernelTrace, Level, Tracer};
