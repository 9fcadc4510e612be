//! The exports of the WebAssembly build.
