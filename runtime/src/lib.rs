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

mod dtype;
mod error;
mod kernel;
mod kernels;
mod memory;
mod method;
mod program;
mod tensor;

pub use dtype::{Bool, DType, Element, Scalar};
pub use error::{Error, ErrorCode, Result};
pub use half::{bf16, f16};
pub use kernel::{Delegate, DelegateInit, Kernel, KernelContext, KernelKey, Registry, TensorList};
pub use memory::TempAllocator;
pub use method::{DEFAULT_MEMORY_LIMIT, Method, MethodOptions};
pub use program::{ExternalData, Program, Verification};
pub use tensor::{MAX_RANK, Tensor, TensorMeta, TensorMut, TensorView};

/// What the `opgauge` crate of the same version needs. It is not part of the stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::program::{field, plan};
}
