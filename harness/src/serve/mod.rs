//! The RPC server.
