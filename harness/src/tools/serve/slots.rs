//! The count of sessions and of the clients that wait for one. An idle session gives way to those.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

const POISONED: &str = "no thread panics with the lock";

#[derive(Default)]
pub struct Slots {
    counts: Mutex<Counts>,
    freed: Condvar,
}

#[derive(Default)]
struct Counts {
    taken: usize,
    /// Of those taken, how many are idle, and how many are giving way already.
    idle: usize,
    leaving: usize,
    /// The limit of each who waits.
    waiting: Vec<usize>,
}

pub struct Slot<'a> {
    slots: &'a Slots,
    is_idle: bool,
    is_leaving: bool,
}

impl Slots {
    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().expect(POISONED)
    }

    pub fn taken(&self) -> usize {
        self.lock().taken
    }

    /// How many are taken and would not give way.
    pub fn in_use(&self) -> usize {
        let counts = self.lock();
        counts.taken - counts.idle
    }

    /// Waits a while for fewer than `limit` to be taken.
    pub fn take(&self, limit: usize, wait: Duration) -> Option<Slot<'_>> {
        let mut counts = self.lock();
        counts.waiting.push(limit);
        let waited = self.freed.wait_timeout_while(counts, wait, |counts| counts.taken >= limit);
        let mut counts = waited.expect(POISONED).0;
        let own = counts.waiting.iter().position(|&other| other == limit);
        counts.waiting.swap_remove(own.expect("it was added above"));
        (counts.taken < limit).then(|| {
            counts.taken += 1;
            Slot { slots: self, is_idle: false, is_leaving: false }
        })
    }

    pub fn wait_until_empty(&self) {
        drop(self.freed.wait_while(self.lock(), |counts| counts.taken > 0).expect(POISONED));
    }
}

impl Slot<'_> {
    pub fn set_idle(&mut self, is_idle: bool) {
        let mut counts = self.slots.lock();
        counts.idle = counts.idle + usize::from(is_idle) - usize::from(self.is_idle);
        self.is_idle = is_idle;
    }

    /// Whether it must be dropped now for someone who waits. One gives way for each of those.
    pub fn gives_way(&mut self) -> bool {
        if self.is_idle && !self.is_leaving {
            let mut counts = self.slots.lock();
            let wanted = counts.taken - counts.leaving + counts.waiting.len();
            self.is_leaving = counts.waiting.iter().any(|&limit| wanted > limit);
            counts.leaving += usize::from(self.is_leaving);
        }
        self.is_leaving
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut counts = self.slots.lock();
        counts.taken -= 1;
        counts.idle -= usize::from(self.is_idle);
        counts.leaving -= usize::from(self.is_leaving);
        self.slots.freed.notify_all();
    }
}
