//! loom's primitives under the names of `runtime/src/sync.rs`.

#![allow(unused_imports)]

pub use loom::cell::UnsafeCell;
pub use loom::sync::{Arc, Condvar, Mutex, MutexGuard, atomic};
pub use loom::thread;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
