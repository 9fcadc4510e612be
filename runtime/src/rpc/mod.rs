//! TVM's RPC protocol, which workers speak over their pipes.

#[doc(hidden)]
pub mod codec;
