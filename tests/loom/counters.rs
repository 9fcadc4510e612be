//! loom models of the shipped source in `runtime/src/counters`.
//!
//! A timed wait never times out under loom. So any patience but zero is endless, and a source that
//! sleeps is woken only by a stop: a missing wake-up shows as a deadlock.

#![allow(dead_code)]

#[path = "../../runtime/src/counters/buffer.rs"]
mod buffer;
#[path = "../../runtime/src/error.rs"]
mod error;
#[path = "../../runtime/src/counters/exchange.rs"]
mod exchange;
#[path = "../../runtime/src/counters/source.rs"]
mod source;
#[path = "../../runtime/src/counters/stream.rs"]
mod stream;
mod sync;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use buffer::{Batch, Buffer, Format};
use error::{Error, ErrorCode, Result};
use loom::sync::mpsc;
use source::{Source, Wait};
use stream::{Stream, StreamOptions, Summary};

/// What happened, in primitives that loom does not schedule around.
#[derive(Default)]
struct Ledger {
    produced: AtomicU64,
    delivered: AtomicU64,
    told_lost: AtomicU64,
    finishes: AtomicU64,
}

type Shared = std::sync::Arc<Ledger>;

/// Gives one numbered sample in each swap while it has any, and then sleeps.
struct Counting {
    ledger: Shared,
    left: u64,
    fails_when_empty: bool,
    on_empty: Option<mpsc::Sender<()>>,
    buffer: Option<Buffer>,
}

impl Counting {
    fn new(ledger: &Shared, left: u64) -> Self {
        Self { ledger: ledger.clone(), left, fails_when_empty: false, on_empty: None, buffer: None }
    }
}

impl Source for Counting {
    fn format(&self) -> Format {
        Format::new(1, 1)
    }

    fn start(&mut self, first: Buffer) -> Result<()> {
        self.buffer = Some(first);
        Ok(())
    }

    fn swap(&mut self, next: Buffer, wait: &Wait) -> Result<Buffer> {
        if self.left > 0 {
            self.left -= 1;
            let number = self.ledger.produced.fetch_add(1, Relaxed);
            self.buffer.as_mut().unwrap().append(0, &[number as u8]);
        } else if self.fails_when_empty {
            return Err(Error::new(ErrorCode::AccessFailed, "unplugged"));
        } else {
            self.on_empty.take().inspect(|sender| sender.send(()).unwrap());
            wait.sleep(wait.timeout());
        }
        Ok(self.buffer.replace(next).unwrap())
    }

    fn finish(&mut self) -> Result<Buffer> {
        self.ledger.finishes.fetch_add(1, Relaxed);
        Ok(self.buffer.take().unwrap())
    }
}

impl Ledger {
    /// Each sample must be the one after those that were delivered or reported lost.
    fn receive(&self, batch: &Batch) -> Result<()> {
        let lost = self.told_lost.fetch_add(batch.lost_before, Relaxed) + batch.lost_before;
        for sample in batch.samples() {
            if u64::from(sample[0]) != lost + self.delivered.fetch_add(1, Relaxed) {
                return Err(Error::new(ErrorCode::Internal, "a sample is out of order"));
            }
        }
        Ok(())
    }

    fn check(&self, summary: Summary) {
        assert_eq!(summary.delivered, self.delivered.load(Relaxed));
        assert_eq!(summary.delivered + summary.lost, self.produced.load(Relaxed));
        assert_eq!(self.finishes.load(Relaxed), 1);
    }
}

fn options() -> StreamOptions {
    StreamOptions::new().buffer_bytes(33)
}

fn started(source: Counting, options: StreamOptions) -> Stream {
    let ledger = source.ledger.clone();
    let mut stream = Stream::new(source, options).unwrap();
    stream.start(move |batch| ledger.receive(batch)).unwrap();
    stream
}

fn model(run: impl Fn(Shared) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || run(Shared::default()));
}

#[test]
fn a_patient_rotation_loses_nothing_to_a_slow_consumer() {
    model(|ledger| {
        let (sender, emptied) = mpsc::channel();
        let source = Counting { on_empty: Some(sender), ..Counting::new(&ledger, 3) };
        let mut stream = started(source, options());
        emptied.recv().unwrap();
        let summary = stream.stop().unwrap();
        ledger.check(summary);
        assert_eq!((summary.delivered, summary.lost), (3, 0));
    });
}

#[test]
fn a_stalled_consumer_holds_up_no_swap_and_is_told_what_it_missed() {
    model(|ledger| {
        let ((sender, emptied), (resume, stall)) = (mpsc::channel(), mpsc::channel());
        let source = Counting { on_empty: Some(sender), ..Counting::new(&ledger, 3) };
        let mut stream = Stream::new(source, options().patience(Duration::ZERO)).unwrap();
        let (seen, mut stall) = (ledger.clone(), Some(stall));
        let callback = move |batch: &Batch| {
            stall.take().inspect(|stall| stall.recv().unwrap());
            seen.receive(batch)
        };
        stream.start(callback).unwrap();
        emptied.recv().unwrap();
        resume.send(()).unwrap();
        let summary = stream.stop().unwrap();
        ledger.check(summary);
        assert!(summary.lost > 0 && summary.lost == ledger.told_lost.load(Relaxed));
    });
}

#[test]
fn a_stop_that_races_a_swap_drains_everything() {
    model(|ledger| {
        let summary = started(Counting::new(&ledger, 2), options()).stop().unwrap();
        ledger.check(summary);
        assert_eq!((summary.delivered, summary.drain_limit_hit), (2, false));
    });
}

#[test]
fn a_stop_that_leaves_samples_behind_says_so() {
    model(|ledger| {
        let summary = started(Counting::new(&ledger, 2), options().drain_limit(1)).stop().unwrap();
        ledger.check(summary);
        assert!(summary.delivered == 2 || summary.drain_limit_hit);
    });
}

#[test]
fn a_source_error_reaches_stop_and_nothing_comes_twice() {
    model(|ledger| {
        let source = Counting { fails_when_empty: true, ..Counting::new(&ledger, 2) };
        let failure = started(source, options()).stop().unwrap_err();
        ledger.check(failure.summary);
        assert_eq!(failure.error.message(), "the source: unplugged");
        assert_eq!(failure.summary.delivered, 2);
    });
}

#[test]
fn a_callback_error_reaches_stop_and_ends_the_calls() {
    model(|ledger| {
        let mut stream = Stream::new(Counting::new(&ledger, 3), options()).unwrap();
        let seen = ledger.clone();
        let refusal = || Err(Error::new(ErrorCode::AccessFailed, "the disk is full"));
        stream.start(move |batch| seen.receive(batch).and(refusal())).unwrap();
        let failure = stream.stop().unwrap_err();
        ledger.check(failure.summary);
        assert_eq!(failure.error.message(), "the callback: the disk is full");
        assert_eq!((failure.summary.delivered, failure.summary.lost), (1, 2));
    });
}

#[test]
fn dropping_drains_and_releases_the_source() {
    model(|ledger| {
        drop(started(Counting::new(&ledger, 1), options()));
        assert_eq!((ledger.delivered.load(Relaxed), ledger.finishes.load(Relaxed)), (1, 1));
        assert_eq!(Shared::strong_count(&ledger), 1, "the source or the callback lives on");
    });
}
