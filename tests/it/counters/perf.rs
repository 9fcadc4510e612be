//! The source that reads Linux's performance counters.

use std::sync::mpsc;
use std::time::Duration;

use opgauge_runtime::counters::{PerfOptions, PerfSource, Stream, StreamOptions};
use rstest::rstest;

use super::sources::{PERIOD, sample, sees_work_and_faults_in_each_of_two_runs, work};

const NEEDS_PERF: &str = "the kernel must allow perf_event_open";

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
    let error = PerfSource::new(PerfOptions::new(period)).unwrap_err();
    assert!(error.message().contains("sampling period"));
}
