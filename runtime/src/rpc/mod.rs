//! TVM's RPC protocol: dynamically typed functions, and a session that offers them.
//!
//! A [`Session`] does no I/O and reads no clock of its own, so the same one serves a pipe, a socket
//! and a browser page.
//!
//! ```no_run
//! use opgauge_runtime::rpc::{self, Function, Functions, Session, Value};
//!
//! let mut functions = Functions::new();
//! functions.set("count", Function::new(|args| Ok(Value::Int(args.len() as i64))));
//! let start = std::time::Instant::now();
//! let session = Session::new(functions, move || start.elapsed());
//! rpc::answer(session, std::io::stdin(), std::io::stdout())?;
//! # Ok::<(), std::io::Error>(())
//! ```

#[cfg(not(target_family = "wasm"))]
mod blocking;
pub mod client;
mod clock;
pub(crate) mod codec;
mod device;
mod evaluator;
mod frames;
mod function;
mod handles;
pub(crate) mod handshake;
mod oneshot;
mod requests;
pub(crate) mod session;
pub(crate) mod timing;
mod value;

#[cfg(not(target_family = "wasm"))]
pub use blocking::answer;
#[cfg(all(feature = "process", unix))]
pub(crate) use blocking::answer_with;
pub(crate) use clock::Clock;
pub use device::{Buffer, DeviceTensor, Driver};
pub use function::{Completion, Function, Functions, Module, completion};
pub use session::{Limits, Progress, Session};
pub(crate) use timing::Timing;
pub use value::{DataType, Device, Value};
