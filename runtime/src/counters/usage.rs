//! The portable source: the process's CPU clock and resource usage, read on a timer.

use std::time::{Duration, Instant};

use rustix::time::ClockId;

use super::buffer::{Buffer, Format};
use super::clock::{self, CPU_TIME, PAGE_FAULTS, Segment, monotonic_nanoseconds};
use super::source::{Source, Wait};
use crate::Result;
use crate::error::{ensure, error};

const COUNTERS: [&str; 4] = [CPU_TIME, PAGE_FAULTS, "major-faults", "preemptions"];

/// Samples the whole process, the stream's own threads included. It needs no permission.
///
/// A segment is little-endian `u64`s: the monotonic time in nanoseconds, and then each of
/// [`counters`](Self::counters) as a total since the start. There is a sample at the start, one each
/// period, and one at the stop. If the producer is kept from running, the ticks that it missed are
/// never taken, and the next sample's totals cover them.
#[derive(Debug)]
pub struct UsageSource {
    period: Duration,
    run: Option<Run>,
}

#[derive(Debug)]
struct Run {
    buffer: Buffer,
    baseline: [u64; COUNTERS.len()],
    due: Instant,
    halted: bool,
    /// The sample of the stop has not found room yet.
    owes_last: bool,
}

impl UsageSource {
    /// Takes a sample each `period` of real time, which is from 10 µs to an hour.
    pub fn new(period: Duration) -> Result<Self> {
        clock::check_period(period)?;
        Ok(Self { period, run: None })
    }

    /// The names of a sample's values.
    pub fn counters(&self) -> &[&'static str] {
        &COUNTERS
    }

    fn running(&mut self) -> Result<&mut Run> {
        self.run.as_mut().ok_or_else(|| error!(InvalidState, "it has not been started"))
    }
}

fn totals() -> Result<[u64; COUNTERS.len()]> {
    // SAFETY: `rusage` is plain numbers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is to a `rusage` of ours.
    let status = unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut usage) };
    ensure!(status == 0, AccessFailed, "getrusage: {}", std::io::Error::last_os_error());
    let [minor, major, preempted] =
        [usage.ru_minflt, usage.ru_majflt, usage.ru_nivcsw].map(|count| count as u64);
    Ok([clock::nanoseconds(ClockId::ProcessCPUTime), minor + major, major, preempted])
}

impl Run {
    fn sample(&mut self) -> Result<()> {
        let since_start =
            totals()?.into_iter().zip(self.baseline).map(|(now, then)| now.saturating_sub(then));
        self.buffer.append(0, Segment::new(monotonic_nanoseconds(), since_start).bytes());
        Ok(())
    }

    fn sample_last(&mut self) -> Result<()> {
        if self.owes_last && self.buffer.room(0) > 0 {
            self.owes_last = false;
            self.sample()?;
        }
        Ok(())
    }
}

impl Source for UsageSource {
    fn format(&self) -> Format {
        Format::new(1, Segment::len_for(COUNTERS.len()))
    }

    fn start(&mut self, buffer: Buffer) -> Result<()> {
        let (baseline, due) = (totals()?, Instant::now() + self.period);
        self.run.insert(Run { buffer, baseline, due, halted: false, owes_last: false }).sample()
    }

    fn swap(&mut self, next: Buffer, wait: &Wait) -> Result<Buffer> {
        let (period, start) = (self.period, Instant::now());
        let run = self.running()?;
        run.sample_last()?;
        while !run.halted && run.buffer.room(0) > 0 {
            let now = Instant::now();
            if now >= run.due {
                run.sample()?;
                run.due = if now < run.due + period { run.due } else { now } + period;
            }
            let left = wait.timeout().saturating_sub(now - start);
            if left.is_zero() || !wait.sleep(left.min(run.due - now)) {
                break;
            }
        }
        Ok(std::mem::replace(&mut run.buffer, next))
    }

    fn halt(&mut self) -> Result<()> {
        let run = self.running()?;
        (run.halted, run.owes_last) = (true, true);
        run.sample_last()
    }

    fn finish(&mut self) -> Result<Buffer> {
        let mut run = self.run.take().ok_or_else(|| error!(InvalidState, "it is not running"))?;
        run.sample_last().map(|()| run.buffer)
    }
}
