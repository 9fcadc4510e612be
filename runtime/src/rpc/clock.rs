//! The host's clock, and waits on it.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

struct Shared {
    now: Box<dyn Fn() -> Duration>,
    alarm: Cell<Option<Duration>>,
    deadline: Cell<Option<Duration>>,
}

/// A monotonic clock, with the end of the session and the time at which its pending call wants to go on.
#[derive(Clone)]
pub struct Clock(Rc<Shared>);

impl Clock {
    pub fn new(now: impl Fn() -> Duration + 'static) -> Self {
        Self(Rc::new(Shared { now: Box::new(now), alarm: None.into(), deadline: None.into() }))
    }

    pub fn now(&self) -> Duration {
        (self.0.now)()
    }

    pub(super) fn expire_in(&self, time: Duration) {
        self.0.deadline.set(self.now().checked_add(time));
    }

    pub(super) fn has_expired(&self) -> bool {
        self.0.deadline.get().is_some_and(|deadline| self.now() >= deadline)
    }

    /// How long until the alarm or the deadline.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let next = [self.0.alarm.get(), self.0.deadline.get()].into_iter().flatten().min();
        next.map(|time| time.saturating_sub(self.now()))
    }

    pub(super) async fn sleep(&self, time: Duration) {
        let end = self.now().saturating_add(time);
        std::future::poll_fn(|_| {
            let is_early = self.now() < end;
            self.0.alarm.set(is_early.then_some(end));
            if is_early { Poll::Pending } else { Poll::Ready(()) }
        })
        .await
    }
}
