//! The RPC server and client.
