//! The primitives of concurrent code. `tests/loom` mounts that code over loom's, of the same names.

#![allow(unused_imports)]

pub use std::sync::{Arc, Condvar, Mutex, MutexGuard, atomic};
pub use std::thread;

/// Locks, even after a holder has panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// `std`'s cell, with the interface of loom's.
#[derive(Debug)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
