//! Where the producer and the consumer leave buffers for each other.
//!
//! Every change is made under the one lock and is followed by a wake-up. Neither the source nor the
//! callback ever runs under it.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::time::Duration;

use super::buffer::Buffer;
use crate::sync::{Condvar, Mutex, MutexGuard, lock};

pub(super) struct Exchange {
    state: Mutex<State>,
    /// The producer waits on these two, and the consumer on the last.
    freed: Condvar,
    stop_asked: Condvar,
    filled: Condvar,
}

struct State {
    free: Vec<Buffer>,
    /// Oldest first.
    ready: VecDeque<Buffer>,
    /// What each chiplet had in the buffers that were taken back since the consumer's last one.
    skipped: Vec<Skipped>,
    stopping: bool,
    closed: bool,
}

#[derive(Clone, Copy, Default)]
struct Skipped {
    samples: u64,
    gap: bool,
}

impl Exchange {
    pub fn new(free: [Buffer; 2]) -> Self {
        let state = State {
            skipped: vec![Skipped::default(); free[0].layout().format.chiplets],
            free: free.into(),
            ready: VecDeque::with_capacity(3),
            stopping: false,
            closed: false,
        };
        Self {
            state: Mutex::new(state),
            freed: Condvar::new(),
            stop_asked: Condvar::new(),
            filled: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits while the condition holds, but gives up after a sleep of `timeout`.
    fn wait_while(
        &self,
        signal: &Condvar,
        timeout: Duration,
        condition: impl Fn(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        let (mut state, mut is_late) = (self.lock(), timeout.is_zero());
        while !is_late && condition(&state) {
            let woken = signal.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner);
            (state, is_late) = (woken.0, woken.1.timed_out());
        }
        state
    }

    pub fn ask_to_stop(&self) {
        self.lock().stopping = true;
        self.stop_asked.notify_one();
    }

    pub fn is_stopping(&self) -> bool {
        self.lock().stopping
    }

    pub fn sleep(&self, duration: Duration) -> bool {
        !self.wait_while(&self.stop_asked, duration, |state| !state.stopping).stopping
    }

    /// A cleared buffer for the source. If none comes free in time, the oldest that waits for the
    /// consumer is taken back and its samples are lost.
    pub fn take_empty(&self, patience: Duration) -> Buffer {
        let mut state = self.wait_while(&self.freed, patience, |state| state.free.is_empty());
        let mut buffer = state.free.pop().unwrap_or_else(|| {
            let oldest = state.ready.pop_front().expect("the consumer holds one buffer at most");
            for batch in oldest.batches() {
                let skipped = &mut state.skipped[batch.chiplet];
                let samples = batch.lost_before.saturating_add(batch.samples().len() as u64);
                skipped.samples = skipped.samples.saturating_add(samples);
                skipped.gap |= batch.gap;
            }
            oldest
        });
        drop(state);
        buffer.clear();
        buffer
    }

    pub fn put_filled(&self, buffer: Buffer) {
        self.lock().ready.push_back(buffer);
        self.filled.notify_one();
    }

    /// No more buffers will be filled.
    pub fn close(&self) {
        self.lock().closed = true;
        self.filled.notify_one();
    }

    /// The oldest filled buffer, which also reports what was skipped before it. `None` is the end.
    pub fn take_filled(&self) -> Option<Buffer> {
        let mut state = self.lock();
        while state.ready.is_empty() && !state.closed {
            state = self.filled.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        let mut buffer = state.ready.pop_front()?;
        for (chiplet, skipped) in state.skipped.iter_mut().map(std::mem::take).enumerate() {
            buffer.report_lost(chiplet, skipped.samples);
            if skipped.gap {
                buffer.report_gap(chiplet);
            }
        }
        Some(buffer)
    }

    pub fn put_empty(&self, buffer: Buffer) {
        self.lock().free.push(buffer);
        self.freed.notify_one();
    }
}
