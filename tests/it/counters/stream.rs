//! The stream, on a source that numbers its samples.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use opgauge_runtime::counters::{
    Batch, Buffer, Format, Source, Stream, StreamOptions, UsageSource, Wait,
};
use opgauge_runtime::{Error, ErrorCode, Result};
use rstest::rstest;

use crate::support::Sandbox;

/// Gives four samples in each swap until it has given `total` in this run.
struct Numbered {
    total: u64,
    produced: Arc<AtomicU64>,
    exhausted: mpsc::Sender<()>,
    buffer: Option<Buffer>,
}

impl Source for Numbered {
    fn format(&self) -> Format {
        Format::new(1, 8)
    }

    fn start(&mut self, first: Buffer) -> Result<()> {
        self.produced.store(0, SeqCst);
        self.buffer = Some(first);
        Ok(())
    }

    fn swap(&mut self, next: Buffer, wait: &Wait) -> Result<Buffer> {
        let buffer = self.buffer.as_mut().unwrap();
        if self.produced.load(SeqCst) == self.total {
            let _ = self.exhausted.send(());
            wait.sleep(wait.timeout());
        }
        while buffer.room(0) > 0 && self.produced.load(SeqCst) < self.total {
            buffer.append(0, &self.produced.fetch_add(1, SeqCst).to_le_bytes());
        }
        Ok(std::mem::replace(buffer, next))
    }

    fn finish(&mut self) -> Result<Buffer> {
        Ok(self.buffer.take().unwrap())
    }
}

/// Only a wake-up ends a wait in the time that a test has.
fn options() -> StreamOptions {
    let day = Duration::from_secs(86_400);
    StreamOptions::new().buffer_bytes(32 + 4 * 8).interval(day).patience(day)
}

fn numbered(total: u64, options: StreamOptions) -> (Stream, Arc<AtomicU64>, mpsc::Receiver<()>) {
    let (produced, (exhausted, receiver)) = (Arc::<AtomicU64>::default(), mpsc::channel());
    let source = Numbered { total, produced: produced.clone(), exhausted, buffer: None };
    (Stream::new(source, options).unwrap(), produced, receiver)
}

/// A callback that fails on a sample out of its place, and the number of the one that it wants next.
fn in_order() -> (impl FnMut(&Batch) -> Result<()> + Send + 'static, Arc<AtomicU64>) {
    let next = Arc::<AtomicU64>::default();
    let shared = next.clone();
    let callback = move |batch: &Batch| {
        next.fetch_add(batch.lost_before, SeqCst);
        for sample in batch.samples() {
            assert_eq!(sample, next.fetch_add(1, SeqCst).to_le_bytes());
        }
        Ok(())
    };
    (callback, shared)
}

#[test]
fn ten_thousand_starts_and_stops_under_load_never_hang() {
    let (mut stream, _, exhausted) = numbered(10, options());
    let done = Arc::new(AtomicBool::new(false));
    let load = |done: Arc<AtomicBool>| {
        // Bursts keep a busy thread from holding its core for a whole time slice at each wake-up.
        while !done.load(SeqCst) {
            (0..20_000).for_each(|step| _ = std::hint::black_box(step));
            std::thread::yield_now();
        }
    };
    for done in [done.clone(), done.clone()] {
        std::thread::spawn(move || load(done));
    }
    for cycle in 0..10_000 {
        stream.start(in_order().0).unwrap();
        // The stop meets a producer that is starting, or one that is going to sleep.
        if cycle % 2 == 1 {
            exhausted.recv().unwrap();
        }
        let summary = stream.stop().unwrap();
        assert_eq!((summary.delivered, summary.lost, summary.drain_limit_hit), (10, 0, false));
        exhausted.try_iter().for_each(drop);
    }
    done.store(true, SeqCst);
}

#[test]
fn with_a_stalled_consumer_delivered_plus_lost_is_produced() {
    let (mut stream, _, exhausted) = numbered(10_000, options().patience(Duration::ZERO));
    let ((mut check, reached), (resume, stall)) = (in_order(), mpsc::channel::<()>());
    let callback = move |batch: &Batch| {
        let _ = stall.recv();
        check(batch)
    };
    stream.start(callback).unwrap();
    // The swaps go on, so the callback is under no lock.
    exhausted.recv().unwrap();
    drop(resume);
    let summary = stream.stop().unwrap();
    assert!(summary.delivered <= 8, "{summary:?}");
    assert_eq!((summary.delivered + summary.lost, reached.load(SeqCst)), (10_000, 10_000));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn a_producer_that_waits_for_the_consumer_uses_no_processor() {
    let cpu_ticks = || -> Vec<u64> {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let stats = tasks.flat_map(|task| std::fs::read_to_string(task?.path().join("stat")));
        let ticks = |stat: String| {
            let fields = stat.split_once("(counter ")?.1.split(' ');
            Some(fields.skip(12).take(2).map(|field| field.parse::<u64>().unwrap()).sum())
        };
        stats.filter_map(ticks).collect()
    };
    let (mut stream, produced, _exhausted) = numbered(100, options());
    let ((resume, stall), (entered, stalled)) = (mpsc::channel::<()>(), mpsc::channel());
    let callback = move |_: &Batch| {
        let _ = (entered.send(()), stall.recv());
        Ok(())
    };
    stream.start(callback).unwrap();
    stalled.recv().unwrap();
    std::thread::sleep(Duration::from_millis(500));
    let (ticks, taken) = (cpu_ticks(), produced.load(SeqCst));
    drop(resume);
    assert!(ticks.iter().filter(|&&ticks| ticks <= 1).count() >= 2, "{ticks:?}");
    assert!(taken <= 8);
    assert_eq!(stream.stop().unwrap().delivered, 100);
}

#[rstest]
#[case::error(|| Err(Error::new(ErrorCode::AccessFailed, "disk full")), "the callback: disk full")]
#[case::panic(|| panic!("at {}", 7), "the callback panicked: at 7")]
fn a_failure_of_the_callback_reaches_stop(#[case] fail: fn() -> Result<()>, #[case] message: &str) {
    let (mut stream, ..) = numbered(20, options());
    stream.start(move |_| fail()).unwrap();
    let failure = stream.stop().unwrap_err();
    assert_eq!(failure.to_string(), message);
    assert_eq!((failure.summary.delivered, failure.summary.lost), (4, 16));

    stream.start(in_order().0).unwrap();
    assert_eq!(stream.stop().unwrap().delivered, 20);
}

#[test]
fn streams_run_side_by_side_and_none_starts_or_stops_twice() {
    let mut streams = [100, 200, 300].map(|total| numbered(total, options()));
    for (stream, ..) in &mut streams {
        stream.start(in_order().0).unwrap();
        assert_eq!(stream.start(in_order().0).unwrap_err().code(), ErrorCode::InvalidState);
    }
    let delivered = streams.each_mut().map(|(stream, _, exhausted)| {
        exhausted.recv().unwrap();
        stream.stop().unwrap().delivered
    });
    assert_eq!(delivered, [100, 200, 300]);
    assert_eq!(streams[0].0.stop().unwrap_err().error.code(), ErrorCode::InvalidState);
}

#[test]
fn dropping_a_stream_drains_and_stops_it() {
    let ((mut stream, produced, _), (callback, reached)) = (numbered(30, options()), in_order());
    stream.start(callback).unwrap();
    drop(stream);
    assert_eq!(reached.load(SeqCst), 30);
    assert_eq!((Arc::strong_count(&produced), Arc::strong_count(&reached)), (1, 1));
}

#[test]
fn stop_gives_up_on_a_source_that_never_runs_dry_and_says_so() {
    let (mut stream, produced, _) = numbered(u64::MAX, options().drain_limit(5));
    stream.start(in_order().0).unwrap();
    let summary = stream.stop().unwrap();
    assert!(summary.drain_limit_hit);
    assert_eq!(summary.delivered, produced.load(SeqCst));
}

#[rstest]
#[case(StreamOptions::new().buffer_bytes(0), "too small: one segment for each chiplet takes 72")]
#[case(StreamOptions::new().buffer_bytes(20), "too small")]
#[case(StreamOptions::new().buffer_bytes(71), "too small")]
#[case(StreamOptions::new().buffer_bytes(usize::MAX), "above the limit")]
#[case(StreamOptions::new().interval(Duration::ZERO), "cannot be zero")]
fn impossible_options_are_refused(#[case] options: StreamOptions, #[case] message: &str) {
    let source = UsageSource::new(Duration::from_millis(1)).unwrap();
    let error = Stream::new(source, options).unwrap_err();
    assert!(error.message().contains(message), "{error}");
}

#[test]
fn the_fuzz_target_passes() {
    let ran = Sandbox::new().opgauge("fuzz buffer --rounds 200").exits(0);
    assert!(ran.stdout.starts_with("buffer: 200 rounds passed"));
}
