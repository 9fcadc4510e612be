//! loom's primitives under the names of `runtime/src/sync.rs`.

#![allow(unused_imports)]

pub use loom::cell::UnsafeCell;
pub use loom::sync::{Arc, Condvar, Mutex, MutexGuard, atomic};
pub use loom::thread;
