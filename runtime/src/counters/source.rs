//! What a stream asks of the thing that makes samples.

use std::time::Duration;

use super::buffer::{Buffer, Format};
use super::exchange::Exchange;
use crate::Result;

/// Something that fills buffers with samples.
///
/// Each run of a stream calls `start`, `swap` many times, `halt`, `swap` until nothing is left, and
/// `finish`. Once `start` has succeeded, `finish` is called whatever else fails, unless the
/// stream's thread cannot be started: then the source is dropped.
pub trait Source: Send + 'static {
    /// What its data looks like. It does not change.
    fn format(&self) -> Format;

    /// Throws away whatever is left from earlier, and begins to fill `first`.
    fn start(&mut self, first: Buffer) -> Result<()>;

    /// Waits until the present buffer is full or the wait is over. Then goes on in `next`, and hands
    /// back the present one.
    fn swap(&mut self, next: Buffer, wait: &Wait) -> Result<Buffer>;

    /// Takes no more samples, if the source can see to that. Those that it has are still wanted.
    fn halt(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives up what `start` claimed, and hands back the present buffer.
    fn finish(&mut self) -> Result<Buffer>;
}

/// How long a [`Source`] may wait for its buffer to fill.
pub struct Wait<'a> {
    pub(super) exchange: &'a Exchange,
    pub(super) timeout: Duration,
}

impl Wait<'_> {
    /// The longest wait. It is zero while the stream drains.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Sleeps. It ends early, and gives `false`, if the stream is stopping.
    pub fn sleep(&self, duration: Duration) -> bool {
        self.exchange.sleep(duration)
    }
}
