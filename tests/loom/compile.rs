//! loom models of the shipped source in `runtime/src/compile`.

#[path = "../../runtime/src/compile/flight.rs"]
mod flight;
mod sync;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use flight::Flights;
use sync::{Arc, Condvar, Mutex, thread};

/// A compile that notes whether another for the same key runs beside it, and gives its own number.
#[derive(Default)]
struct Compiles {
    running: sync::atomic::AtomicUsize,
    started: AtomicUsize,
}

impl Compiles {
    fn run(&self) -> usize {
        assert_eq!(self.running.fetch_add(1, SeqCst), 0, "two compiles of one key ran at once");
        let number = self.started.fetch_add(1, SeqCst);
        self.running.fetch_sub(1, SeqCst);
        number
    }
}

#[test]
fn equal_requests_never_compile_side_by_side_and_all_get_a_result() {
    /// Across all the interleavings: a bit for each number of compiles that served the three threads.
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let shared = Arc::new((Flights::new(), Compiles::default()));
        let request = || {
            let shared = Arc::clone(&shared);
            move || shared.0.share("kernel", || shared.1.run())
        };
        let threads = [thread::spawn(request()), thread::spawn(request())];
        let mut results = vec![request()()];
        results.extend(threads.map(|thread| thread.join().unwrap()));
        results.sort_unstable();
        results.dedup();
        let started = shared.1.started.load(SeqCst);
        assert_eq!(results, (0..started).collect::<Vec<_>>());
        assert_eq!(shared.0.share("kernel", || 99), 99, "a finished compile is remembered");
        SEEN.fetch_or(1 << started, SeqCst);
    });
    assert_eq!(SEEN.load(SeqCst), 0b1110);
}

#[test]
fn a_slow_compile_does_not_hold_up_another_key() {
    loom::model(|| {
        let shared = Arc::new((Flights::new(), Mutex::new(false), Condvar::new()));
        let slow = thread::spawn({
            let shared = Arc::clone(&shared);
            move || {
                shared.0.share("slow", || {
                    let mut is_done = shared.1.lock().unwrap();
                    while !*is_done {
                        is_done = shared.2.wait(is_done).unwrap();
                    }
                    1
                })
            }
        });
        assert_eq!(shared.0.share("quick", || 2), 2);
        *shared.1.lock().unwrap() = true;
        shared.2.notify_all();
        assert_eq!(slow.join().unwrap(), 1);
    });
}
