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
//!
//! What these pages do not show serves the `opgauge` crate of the same version, and may change.

mod backend;
#[cfg(feature = "process")]
pub mod compile;
#[cfg(feature = "process")]
pub mod counters;
#[cfg(feature = "cpu")]
#[doc(hidden)]
pub mod cpu;
mod dtype;
mod error;
mod faulty;
#[cfg(feature = "process")]
#[doc(hidden)]
pub mod jit;
mod kernel;
mod kernels;
mod memory;
mod method;
#[cfg(feature = "process")]
#[doc(hidden)]
pub mod plugin;
#[cfg(feature = "process")]
mod process;
mod program;
pub mod rpc;
mod sync;
mod tensor;
pub mod trace;
#[cfg(target_family = "wasm")]
mod wasm;
#[cfg(any(feature = "cpu", feature = "process"))]
mod watch;
#[doc(hidden)]
pub mod webgpu;
mod wire;
mod worker;

pub use backend::{Backend, Executable, OwnKernels};
pub use dtype::{Bool, DType, Element, Scalar};
pub use error::{Error, ErrorCode, Result};
pub use half::{bf16, f16};
pub use kernel::{Delegate, DelegateInit, Kernel, KernelContext, KernelKey, Registry, TensorList};
pub use memory::TempAllocator;
pub use method::{DEFAULT_MEMORY_LIMIT, Method, MethodOptions};
pub use program::{ExternalData, Program, Verification};
pub use tensor::{MAX_RANK, Tensor, TensorMeta, TensorMut, TensorView};
#[cfg(all(feature = "process", unix))]
pub use worker::serve;

/// What the `opgauge` crate of the same version needs. It is not part of the stable interface.
#[doc(hidden)]
pub mod internal {
    #[cfg(all(feature = "process", unix))]
    pub use crate::process::{Child, Exit, Progress, take_stdio};
    pub use crate::program::{field, flat, plan};
    pub use crate::rpc::codec;

    pub mod faulty {
        pub use crate::faulty::{BUGS, Bug, registry};
    }

    pub mod worker {
        pub use crate::backend::OwnKernels;
        pub use crate::worker::message::{Cause, File, PTE, Reply, Request, Stop};
        pub use crate::worker::profile;
        pub use crate::worker::{DESCRIBE, OPEN, PROTOCOL, RENEW, RUN, run};
    }
}
