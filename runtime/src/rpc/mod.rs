//! TVM's RPC protocol, which workers speak over their pipes.

pub mod codec;
