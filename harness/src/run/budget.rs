//! How long a run goes on, and how much of its time is left for shrinking.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{CHUNK, Progress, Run, Shared};
use crate::support::interrupt;

/// The share of `--time` that is kept for shrinking, once something has failed.
const SHRINKING_SHARE: f64 = 0.25;
/// Where each change of shape or argument costs an export, this is kept for each operator and symptom, up to the share.
const SLOW_SHRINKING: Duration = Duration::from_secs(16);
const SLOW_SHRINKING_SHARE: f64 = 0.5;
/// However short `--time` is, shrinking gets this long.
const LEAST_SHRINKING: Duration = Duration::from_secs(10);

/// The cases for each operator under the usual budget, and the time for them and then for shrinking.
pub const USUAL_CASES: u64 = 2000;
pub const USUAL_TIME: Duration = Duration::from_secs(30);
const USUAL_SHRINKING: Duration = Duration::from_secs(25);
/// For a brief run: its time, the failures that are enough to shrink from, and the time for that.
const BRIEF_TIME: Duration = Duration::from_secs(10);
const BRIEF_FAILURES: u64 = 32;
const BRIEF_SHRINKING: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub enum Budget<'a> {
    /// A number of cases for each operator, unless that takes too long.
    Usual,
    /// Over all the operators that the backend has. Those out of its scope do not count.
    Cases(u64),
    Time(Duration),
    /// For a test that someone waits for: it ends soon after something has failed. If it is slow, it may end
    /// once it has had `least` cases.
    Brief {
        cases: u64,
        least: u64,
    },
    /// The cases with these indices, which are sorted.
    Listed(&'a [u64]),
}

impl Budget<'_> {
    /// How many of the allowed jobs would have anything to do.
    pub fn jobs(self, allowed: usize) -> usize {
        let cases = match self {
            Self::Cases(cases) | Self::Brief { cases, .. } => {
                usize::try_from(cases).unwrap_or(usize::MAX)
            }
            Self::Listed(indices) => indices.len(),
            Self::Time(_) | Self::Usual => usize::MAX,
        };
        allowed.min(cases.div_ceil(CHUNK as usize)).max(1)
    }
}

impl Run<'_> {
    pub(super) fn is_over(&self, index: u64, shared: &Shared) -> bool {
        interrupt::is_requested()
            || shared.lost.get().is_some()
            || index == u64::MAX
            || (index >= shared.end && !self.is_selective())
            || match self.budget {
                Budget::Cases(_) | Budget::Listed(_) => false,
                Budget::Brief { least, .. } => {
                    let (cases, failures) =
                        (shared.cases.load(Relaxed), shared.failures.load(Relaxed));
                    let may_end = failures > 0 || cases >= least;
                    failures >= BRIEF_FAILURES || (may_end && shared.start.elapsed() >= BRIEF_TIME)
                }
                Budget::Usual => {
                    let is_late = shared.start.elapsed() >= USUAL_TIME;
                    shared.is_thin.fetch_or(is_late, Relaxed) || is_late
                }
                Budget::Time(time) if shared.failures.load(Relaxed) == 0 => {
                    shared.start.elapsed() >= time
                }
                Budget::Time(time) => {
                    shared.start.elapsed() + self.kept_for_shrinking(time, shared) >= time
                }
            }
    }

    fn kept_for_shrinking(&self, time: Duration, shared: &Shared) -> Duration {
        if !self.backend.capabilities.exports() {
            return time.mul_f64(SHRINKING_SHARE);
        }
        let topics = shared.buckets.lock().expect("no thread panics with the lock").0.len();
        time.mul_f64(SLOW_SHRINKING_SHARE).min(SLOW_SHRINKING * topics.div_ceil(self.jobs) as u32)
    }

    pub(super) fn show_progress(&self, cases: u64, shared: &Shared) {
        let (done, total) = match self.budget {
            Budget::Cases(all) | Budget::Brief { cases: all, .. } => {
                (self.shard.index(cases).min(all), all)
            }
            Budget::Usual => {
                let all = USUAL_CASES * shared.roster.present.len() as u64;
                let by_time = all as f64 * shared.start.elapsed().div_duration_f64(USUAL_TIME);
                (self.shard.index(cases).max(by_time as u64).min(all), all)
            }
            Budget::Listed(indices) => (cases, indices.len() as u64),
            Budget::Time(time) => {
                (shared.start.elapsed().as_millis() as u64, time.as_millis() as u64)
            }
        };
        let failures = shared.failures.load(Relaxed);
        (self.on_progress)(Progress::Running { done, total, cases, failures });
    }

    pub(super) fn shrinking_deadline(&self, start: Instant) -> Option<Instant> {
        match self.budget {
            // An update keeps its findings, so they are worth their time.
            Budget::Usual if !self.keeps_log => {
                Some((start + USUAL_TIME).max(Instant::now()) + USUAL_SHRINKING)
            }
            Budget::Usual | Budget::Cases(_) | Budget::Listed(_) => None,
            Budget::Brief { .. } => Some(Instant::now() + BRIEF_SHRINKING),
            Budget::Time(time) => Some((start + time).max(Instant::now() + LEAST_SHRINKING)),
        }
    }
}
