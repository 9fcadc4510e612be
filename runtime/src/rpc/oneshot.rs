//! Hands one value from whoever completes a request, on any thread, to a session that may be gone.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::sync::{Arc, Mutex, lock};

enum State<T> {
    Waiting(Option<Waker>),
    Sent(T),
    /// One side has left, or the value has been taken.
    Over,
}

struct Shared<T>(Arc<Mutex<State<T>>>);

impl<T> Shared<T> {
    /// What `change` takes out is dropped or woken only after the lock is released, as either can
    /// run code that comes back here.
    fn with<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        change(&mut lock(&self.0))
    }

    /// Ends the wait with this state, unless it has ended.
    fn settle(&self, end: State<T>) {
        let left_over = self.with(|state| match state {
            State::Waiting(_) => std::mem::replace(state, end),
            _ => end,
        });
        if let State::Waiting(Some(waker)) = left_over {
            waker.wake();
        }
    }
}

pub struct Sender<T>(Shared<T>);

/// Gives `None` if the sender is dropped unused.
pub struct Receiver<T>(Shared<T>);

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = Arc::new(Mutex::new(State::Waiting(None)));
    (Sender(Shared(state.clone())), Receiver(Shared(state)))
}

impl<T> Sender<T> {
    pub fn send(self, value: T) {
        self.0.settle(State::Sent(value));
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.settle(State::Over);
    }
}

impl<T> Future for Receiver<T> {
    type Output = Option<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let before = self.0.with(|state| {
            let next = match state {
                State::Waiting(_) => State::Waiting(Some(context.waker().clone())),
                _ => State::Over,
            };
            std::mem::replace(state, next)
        });
        match before {
            State::Waiting(_) => Poll::Pending,
            State::Sent(value) => Poll::Ready(Some(value)),
            State::Over => Poll::Ready(None),
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        drop(self.0.with(|state| std::mem::replace(state, State::Over)));
    }
}
