//! What a kernel is, how it is found, and what it sees when it is called.

mod context;
mod delegate;
mod registry;
pub(crate) mod values;

pub use context::{KernelContext, TensorList};
pub use delegate::{Delegate, DelegateInit};
pub use registry::{Kernel, KernelKey, Registry};
