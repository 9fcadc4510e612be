//! A count of things in progress, with a limit.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

const POISONED: &str = "no thread panics with the lock";

#[derive(Default)]
pub struct Slots {
    taken: Mutex<usize>,
    freed: Condvar,
}

pub struct Slot<'a>(&'a Slots);

impl Slots {
    fn lock(&self) -> MutexGuard<'_, usize> {
        self.taken.lock().expect(POISONED)
    }

    pub fn taken(&self) -> usize {
        *self.lock()
    }

    /// Waits a while for fewer than `limit` to be taken.
    pub fn take(&self, limit: usize, wait: Duration) -> Option<Slot<'_>> {
        let waited = self.freed.wait_timeout_while(self.lock(), wait, |taken| *taken >= limit);
        let mut taken = waited.expect(POISONED).0;
        (*taken < limit).then(|| {
            *taken += 1;
            Slot(self)
        })
    }

    pub fn wait_until_empty(&self) {
        drop(self.freed.wait_while(self.lock(), |taken| *taken > 0).expect(POISONED));
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.lock() -= 1;
        self.0.freed.notify_all();
    }
}
