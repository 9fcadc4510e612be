//! Times calls in batches that grow until they are long enough.

#![allow(missing_docs)]

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Clock;
use crate::Result;
use crate::error::ensure;

const MAX_REPEAT: u32 = 1 << 20;
/// A batch that was too short grows by at least this factor.
const GROWTH: f64 = 1.618;

/// How to time something: one call to warm up, then `repeat` batches of `number` calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub number: u32,
    pub repeat: u32,
    /// A batch that takes less is done again with more calls, and the new number is kept.
    pub min_repeat_ms: u32,
    /// How often a batch is done again because the clock did not move.
    pub zero_time_limit: u32,
    pub cooldown_ms: u32,
    pub repeats_to_cooldown: u32,
}

/// What is timed. The preparations are not counted.
pub(super) trait Subject {
    async fn before_repeat(&mut self) -> Result<()> {
        Ok(())
    }

    async fn before_batch(&mut self) -> Result<()> {
        Ok(())
    }

    async fn batch(&mut self, number: u32) -> Result<()>;
}

impl<F: AsyncFnMut() -> Result<()>> Subject for F {
    async fn batch(&mut self, number: u32) -> Result<()> {
        for _ in 0..number {
            self().await?;
        }
        Ok(())
    }
}

impl Timing {
    /// With TVM's defaults for the rest.
    pub fn new(number: u32, repeat: u32, min_repeat_ms: u32) -> Self {
        Self {
            number,
            repeat,
            min_repeat_ms,
            zero_time_limit: 100,
            cooldown_ms: 0,
            repeats_to_cooldown: 1,
        }
    }

    /// The seconds that a call took in each repeat.
    pub fn measure(
        mut self,
        clock: &Clock,
        mut call: impl FnMut() -> Result<()>,
    ) -> Result<Vec<f64>> {
        let mut subject = async || call();
        let mut run = pin!(self.run(clock, &mut subject));
        // Only a cooldown can make it wait.
        loop {
            if let Poll::Ready(seconds) = run.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return seconds;
            }
        }
    }

    /// The same for a call that finishes later.
    pub async fn measure_async(
        mut self,
        clock: &Clock,
        mut call: impl AsyncFnMut() -> Result<()>,
    ) -> Result<Vec<f64>> {
        self.run(clock, &mut call).await
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.repeat <= MAX_REPEAT,
            InvalidArgument,
            "repeat is above its limit of {MAX_REPEAT}"
        );
        ensure!(
            self.cooldown_ms == 0 || self.repeats_to_cooldown > 0,
            InvalidArgument,
            "with a cooldown, repeats_to_cooldown must be at least 1"
        );
        Ok(())
    }

    pub(super) async fn run(
        &mut self,
        clock: &Clock,
        subject: &mut impl Subject,
    ) -> Result<Vec<f64>> {
        self.check()?;
        subject.batch(1).await?;
        let mut seconds = Vec::new();
        for repeat in 0..self.repeat {
            subject.before_repeat().await?;
            seconds.push(self.one_repeat(clock, subject).await?);
            if self.cooldown_ms > 0 && repeat % self.repeats_to_cooldown == 0 {
                clock.sleep(Duration::from_millis(self.cooldown_ms.into())).await;
            }
        }
        Ok(seconds)
    }

    async fn one_repeat(&mut self, clock: &Clock, subject: &mut impl Subject) -> Result<f64> {
        let (least, mut zero_times) = (Duration::from_millis(self.min_repeat_ms.into()), 0);
        loop {
            subject.before_batch().await?;
            let start = clock.now();
            subject.batch(self.number).await?;
            let elapsed = clock.now().saturating_sub(start);
            let number = f64::from(self.number);
            let each =
                if self.number == 0 { f64::INFINITY } else { elapsed.as_secs_f64() / number };
            zero_times += u32::from(elapsed.is_zero());
            if elapsed >= least
                || zero_times >= self.zero_time_limit.max(1)
                || self.number == u32::MAX
            {
                return Ok(each);
            } else if each > 0.0 {
                self.number = (least.as_secs_f64() / each + 1.0).max(number * GROWTH) as u32;
            }
        }
    }
}
