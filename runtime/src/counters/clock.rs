//! What the sources that sample this process have in common: their clock, and their segments.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Result;
use crate::error::ensure;

/// The most counters that such a source has.
pub(super) const MAX_COUNTERS: usize = 8;
/// The first two counters of each.
pub(super) const CPU_TIME: &str = "cpu-nanoseconds";
pub(super) const PAGE_FAULTS: &str = "page-faults";

/// The present, on the clock that stamps the samples of this process: `CLOCK_MONOTONIC`.
pub fn monotonic_nanoseconds() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

pub(super) fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(super) fn check_period(period: Duration) -> Result<()> {
    ensure!(
        (Duration::from_micros(10)..=Duration::from_secs(3600)).contains(&period),
        InvalidArgument,
        "a sampling period of {period:?} is not between 10 µs and an hour"
    );
    Ok(())
}

/// A time, and then each counter's total since the start, as little-endian `u64`.
pub(super) struct Segment(arrayvec::ArrayVec<u64, { 1 + MAX_COUNTERS }>);

impl Segment {
    pub fn len_for(counters: usize) -> usize {
        8 * (1 + counters)
    }

    pub fn new(time: u64, totals: impl Iterator<Item = u64>) -> Self {
        Self([time].into_iter().chain(totals).map(u64::to_le).collect())
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}
