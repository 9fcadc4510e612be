//! The sources that sample this process.

use std::sync::mpsc;
use std::time::Duration;

use opgauge_runtime::counters::{
    Batch, PerfOptions, PerfSource, Source, Stream, StreamOptions, Summary, UsageSource,
};
use opgauge_runtime::internal::monotonic_nanoseconds;
use rstest::rstest;

const PERIOD: Duration = Duration::from_micros(200);
const NEEDS_PERF: &str = "the kernel must allow perf_event_open";

/// Keeps this thread busy in user mode until it has had this much of a processor.
fn work(milliseconds: u64) {
    let used = || {
        let text = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        let user_ticks = text.rsplit_once(") ").unwrap().1.split(' ').nth(11).unwrap();
        10 * user_ticks.parse::<u64>().unwrap()
    };
    let end = used() + milliseconds + 10;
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
struct Sample {
    chiplet: usize,
    lost_before: u64,
    /// The time, the CPU time, the faults, and the rest.
    words: Vec<u64>,
}

/// Runs the stream. Its callback is stalled during the workload if `stalls`.
fn sample(stream: &mut Stream, stalls: bool, workload: impl FnOnce()) -> (Vec<Sample>, Summary) {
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

fn sees_work_and_faults_in_each_of_two_runs(source: impl Source) {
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
#[case::as_permitted(PerfOptions::new(PERIOD))]
#[case::as_an_ordinary_user(PerfOptions::new(PERIOD).user_only())]
#[ignore = "needs perf_event_open, which containers deny; ci/peers runs it"]
fn perf_sees_work_and_faults(#[case] options: PerfOptions) {
    let source = PerfSource::new(options).expect(NEEDS_PERF);
    assert_eq!(source.counters()[..2], ["cpu-nanoseconds", "page-faults"]);
    sees_work_and_faults_in_each_of_two_runs(source);
}

#[test]
#[ignore = "needs perf_event_open, which containers deny; ci/peers runs it"]
fn perf_counts_what_a_full_ring_loses() {
    let source = PerfSource::new(PerfOptions::new(PERIOD).ring_pages(1)).expect(NEEDS_PERF);
    let options = StreamOptions::new().interval(Duration::from_millis(1)).patience(Duration::MAX);
    let (samples, summary) = sample(&mut Stream::new(source, options).unwrap(), true, || work(150));
    // Before Linux 6.0 the last loss has no count.
    assert!(summary.lost > 0 || summary.gaps > 0, "{summary:?}");
    assert_eq!(samples.iter().map(|sample| sample.lost_before).sum::<u64>(), summary.lost);
    // One is due for each period of CPU time. A timer that fires late skips some.
    let due = samples[samples.len() - 1].words[1] / PERIOD.as_nanos() as u64;
    let least = if summary.gaps == 0 { due / 2 } else { 0 };
    assert!(
        (least..=due + 3).contains(&(summary.delivered + summary.lost)),
        "{summary:?} of {due}"
    );
}

#[test]
#[ignore = "needs perf_event_open, which containers deny; ci/peers runs it"]
fn perf_gives_each_thread_a_chiplet() {
    let ((go, wait), (end, linger)) = (mpsc::channel(), mpsc::channel::<()>());
    let busy = std::thread::spawn(move || wait.recv().map(|()| work(50)).unwrap());
    let brief = std::thread::spawn(move || linger.recv());
    let source = PerfSource::new(PerfOptions::new(PERIOD).all_threads()).expect(NEEDS_PERF);
    drop(end);
    brief.join().unwrap().unwrap_err();
    let mut stream = Stream::new(source, StreamOptions::new()).unwrap();
    let workload = || go.send(()).map(|()| busy.join().unwrap()).unwrap();
    let (samples, _) = sample(&mut stream, false, workload);
    let busiest = samples.iter().max_by_key(|sample| sample.words[1]).unwrap();
    assert!(busiest.chiplet != 0 && busiest.words[1] >= 30_000_000, "{busiest:?}");
}

#[rstest]
fn an_impossible_period_is_refused(#[values(Duration::ZERO, Duration::MAX)] period: Duration) {
    assert!(UsageSource::new(period).unwrap_err().message().contains("sampling period"));
    let error = PerfSource::new(PerfOptions::new(period)).unwrap_err();
    assert!(error.message().contains("sampling period"));
}
