//! loom models of the shipped source in `runtime/src/rpc`: a completion on one thread, and on
//! another the session that polls for it or goes away.

#[path = "../../runtime/src/rpc/oneshot.rs"]
mod oneshot;
mod sync;

use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};

use loom::sync::{Arc, Notify};
use loom::thread;

struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: std::sync::Arc<Self>) {
        self.0.notify();
    }
}

/// Sleeps between polls as a session's host does, so a lost wake-up is a deadlock.
fn wait<T>(mut receiver: oneshot::Receiver<T>) -> Option<T> {
    let wakeup = std::sync::Arc::new(Wakeup(Notify::new()));
    let waker = Waker::from(wakeup.clone());
    loop {
        match Pin::new(&mut receiver).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => wakeup.0.wait(),
        }
    }
}

#[test]
fn a_completion_always_wakes_its_session() {
    loom::model(|| {
        let (sender, receiver) = oneshot::channel();
        thread::spawn(move || sender.send(7));
        assert_eq!(wait(receiver), Some(7));
    });
}

#[test]
fn an_abandoned_completion_always_wakes_its_session() {
    loom::model(|| {
        let (sender, receiver) = oneshot::channel::<u8>();
        thread::spawn(move || drop(sender));
        assert_eq!(wait(receiver), None);
    });
}

#[test]
fn a_completion_that_races_a_disconnect_is_delivered_or_freed() {
    loom::model(|| {
        let ((sender, mut receiver), result) = (oneshot::channel(), Arc::new(()));
        let wakeup = std::sync::Arc::new(Wakeup(Notify::new()));
        let completer = {
            let result = result.clone();
            thread::spawn(move || sender.send(result))
        };
        let polled = Pin::new(&mut receiver).poll(&mut Context::from_waker(&wakeup.clone().into()));
        assert!(!matches!(polled, Poll::Ready(None)), "a result that was sent got lost");
        drop((polled, receiver));
        completer.join().unwrap();
        assert_eq!((Arc::strong_count(&result), std::sync::Arc::strong_count(&wakeup)), (1, 1));
    });
}

/// A result can hold another completion.
#[test]
fn a_result_that_nobody_takes_releases_what_waits_on_it() {
    loom::model(|| {
        let ((outer, disconnected), (inner, waiting)) =
            (oneshot::channel(), oneshot::channel::<u8>());
        thread::spawn(move || outer.send(inner));
        thread::spawn(move || drop(disconnected));
        assert_eq!(wait(waiting), None);
    });
}
