//! Loads and runs ExecuTorch programs (`.pte` files).
//!
//! ```no_run
//! use opgauge_runtime::{Program, Registry, Tensor, Verification};
//!
//! let program = Program::open("model.pte", Verification::InternalConsistency)?;
//! let mut method = program.load_method("forward", &Registry::portable())?;
//! method.set_input(0, &Tensor::from_slice(&[2], &[1.0f32, 2.0])?)?;
//! method.execute()?;
//! println!("{:?}", method.output(0)?.to_vec::<f32>()?);
//! # Ok::<(), opgauge_runtime::Error>(())
//! ```

mod backend;
mod backends;
#[cfg(feature = "process")]
pub mod compile;
#[cfg(feature = "process")]
pub mod counters;
mod dtype;
mod error;
#[doc(hidden)]
pub mod internal;
mod kernel;
mod memory;
mod method;
#[cfg(feature = "process")]
mod process;
mod program;
pub mod rpc;
mod sync;
mod tensor;
pub mod trace;
#[cfg(target_family = "wasm")]
mod wasm;
mod wire;
mod worker;

pub use backend::{Backend, Executable, OwnKernels};
#[cfg(feature = "cpu")]
pub use backends::cpu;
pub use dtype::{Bool, DType, Element, Scalar};
pub use error::{Error, ErrorCode, Result};
pub use half::{bf16, f16};
pub use kernel::{Delegate, DelegateInit, Kernel, KernelContext, KernelKey, Registry, TensorList};
pub use memory::TempAllocator;
pub use method::{Method, MethodOptions};
pub use program::{ExternalData, Program, Verification};
pub use tensor::{MAX_RANK, Tensor, TensorMeta, TensorMut, TensorView};
#[cfg(all(feature = "process", unix))]
pub use worker::serve;
