//! The sources that sample this process.

use std::sync::mpsc;
use std::time::Duration;

use opgauge_runtime::counters::{Batch, Source, Stream, StreamOptions, Summary, UsageSource};
use opgauge_runtime::internal::monotonic_nanoseconds;
use rstest::rstest;
use rustix::time::{ClockId, clock_gettime};

pub const PERIOD: Duration = Duration::from_micros(200);

/// Keeps this thread busy, mostly in user mode, until it has had this much of a processor.
pub fn work(milliseconds: u64) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let end = used() + Duration::from_millis(milliseconds + 10);
    while used() < end {
        (0..500_000).for_each(|step| _ = std::hint::black_box(step));
    }
}

/// Faults in at least 20 pages, however large they are.
fn touch_memory() {
    let mut fresh = std::hint::black_box(vec![0u8; 48 << 20]);
    fresh.iter_mut().step_by(2 << 20).for_each(|byte| *byte = 1);
    std::hint::black_box(fresh);
}

#[derive(Debug)]
pub struct Sample {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub chiplet: usize,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub lost_before: u64,
    /// The time, the CPU time, the faults, and the rest.
    pub words: Vec<u64>,
}

/// Runs the stream. Its callback is stalled during the workload if `stalls`.
pub fn sample(
    stream: &mut Stream,
    stalls: bool,
    workload: impl FnOnce(),
) -> (Vec<Sample>, Summary) {
    let ((sender, receiver), (resume, stall)) = (mpsc::channel(), mpsc::channel::<()>());
    let mut lost = [0; 64];
    let callback = move |batch: &Batch| {
        let _ = stalls.then(|| stall.recv());
        lost[batch.chiplet] += batch.lost_before;
        for segment in batch.samples() {
            let words = segment.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            let lost_before = std::mem::take(&mut lost[batch.chiplet]);
            sender.send(Sample { chiplet: batch.chiplet, lost_before, words }).unwrap();
        }
        Ok(())
    };
    stream.start(callback).unwrap();
    workload();
    drop(resume);
    let summary = stream.stop().unwrap();
    (receiver.iter().collect(), summary)
}

pub fn sees_work_and_faults_in_each_of_two_runs(source: impl Source) {
    let mut stream = Stream::new(source, StreamOptions::new()).unwrap();
    for _ in 0..2 {
        let start = monotonic_nanoseconds();
        let (samples, summary) = sample(&mut stream, false, || (work(50), touch_memory()).0);
        let end = monotonic_nanoseconds();
        assert_eq!((summary.delivered, summary.lost), (samples.len() as u64, 0));
        assert!(samples.len() > 2 && !summary.drain_limit_hit);
        assert!(samples.iter().all(|sample| (start..=end).contains(&sample.words[0])));
        for pair in samples.windows(2) {
            assert!(pair[0].words.iter().zip(&pair[1].words).all(|(a, b)| a <= b), "{pair:?}");
        }
        let (first, last) = (&samples[0].words, &samples[samples.len() - 1].words);
        assert!(first[1] < 20_000_000, "it began with an earlier run's totals: {first:?}");
        assert!(last[1] >= 30_000_000 && last[2] >= 20, "{last:?}");
    }
}

#[test]
fn the_portable_source_sees_work_and_faults() {
    let source = UsageSource::new(PERIOD).unwrap();
    assert_eq!(source.counters()[..2], ["cpu-nanoseconds", "page-faults"]);
    sees_work_and_faults_in_each_of_two_runs(source);
}

#[rstest]
fn an_impossible_period_is_refused(#[values(Duration::ZERO, Duration::MAX)] period: Duration) {
    assert!(UsageSource::new(period).unwrap_err().message().contains("sampling period"));
}
