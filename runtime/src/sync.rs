//! The primitives of concurrent code. `tests/loom` mounts that code over loom's, of the same names.

#![allow(unused_imports)]

pub use std::sync::{Arc, Condvar, Mutex, MutexGuard, RwLock, atomic};
pub use std::{hint, thread};
