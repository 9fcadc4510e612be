//! The stream: a producer that swaps buffers with the source, and a consumer that calls back.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::buffer::{Batch, Buffer, Layout};
use super::exchange::Exchange;
use super::source::{Source, Wait};
use crate::error::{ensure, error};
use crate::sync::Arc;
use crate::sync::thread::{Builder, JoinHandle};
use crate::{Error, Result};

/// Choices for [`Stream::new`].
#[derive(Clone, Copy, Debug)]
pub struct StreamOptions {
    buffer_bytes: usize,
    interval: Duration,
    patience: Duration,
    drain_limit: u32,
}

impl StreamOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            buffer_bytes: 256 << 10,
            interval: Duration::from_millis(100),
            patience: Duration::from_secs(1),
            drain_limit: 64,
        }
    }

    /// The most that each of the three buffers takes: 256 KiB by default, and up to 1 GiB.
    #[must_use]
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// How long a buffer that is not full stays with the source: 100 ms by default.
    #[must_use]
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// How long the source is kept waiting for a buffer when the callback is behind: 1 s by default.
    /// After that, the oldest undelivered buffer is used again and its samples are counted as lost.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// How many more swaps a stop may take to empty the source: 64 by default.
    #[must_use]
    pub fn drain_limit(self, swaps: u32) -> Self {
        Self { drain_limit: swaps, ..self }
    }
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// What became of the samples of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Samples that the callback was given.
    pub delivered: u64,
    /// Samples that it was not given: lost by the source, skipped because the callback was behind,
    /// or left over after the callback failed.
    pub lost: u64,
    /// How often more may have been lost, uncounted. A failure of the source is such a time.
    pub gaps: u64,
    /// The source still had samples after the last swap that the stop may take.
    pub drain_limit_hit: bool,
}

/// A run in which the source or the callback failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong. If both failed it has the source's code and both messages.
    pub error: Error,
    /// What became of the samples all the same.
    pub summary: Summary,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// Carries a source's samples to a callback. It can be started again after a stop, and dropping it stops it.
pub struct Stream {
    layout: Layout,
    options: StreamOptions,
    /// The producer has it during a run.
    source: Option<Box<dyn Source>>,
    run: Option<Run>,
}

struct Run {
    exchange: Arc<Exchange>,
    producer: JoinHandle<Producer>,
    consumer: JoinHandle<(u64, Result<()>)>,
}

impl Stream {
    /// A stream that is not yet running. A buffer too small for one segment of each chiplet is refused.
    pub fn new(source: impl Source, options: StreamOptions) -> Result<Self> {
        ensure!(!options.interval.is_zero(), InvalidArgument, "the interval cannot be zero");
        let layout = Layout::fit(source.format(), options.buffer_bytes)?;
        Ok(Self { layout, options, source: Some(Box::new(source)), run: None })
    }

    /// Starts the source. Once this returns, it is taking samples.
    ///
    /// If the callback fails or panics, it is not called again and the source is stopped.
    /// [`stop`](Self::stop) then gives the error.
    pub fn start(
        &mut self,
        callback: impl FnMut(&Batch) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        ensure!(self.run.is_none(), InvalidState, "the stream is already running");
        let buffer = || Buffer::new(self.layout);
        let (first, exchange) = (buffer()?, Arc::new(Exchange::new([buffer()?, buffer()?])));
        let shared = exchange.clone();
        let consumer = spawn("counter consumer", move || consume(&shared, callback))?;
        match self.start_producer(first, &exchange) {
            Ok(producer) => {
                self.run = Some(Run { exchange, producer, consumer });
                Ok(())
            }
            Err(error) => {
                exchange.close();
                drop(consumer.join());
                Err(error)
            }
        }
    }

    fn start_producer(
        &mut self,
        first: Buffer,
        exchange: &Arc<Exchange>,
    ) -> Result<JoinHandle<Producer>> {
        let gone = || error!(InvalidState, "the source went with a thread that failed");
        let mut source = self.source.take().ok_or_else(gone)?;
        if let Err(error) = guarded("the source", || source.start(first)) {
            self.source = Some(source);
            return Err(error);
        }
        let producer = Producer {
            source,
            exchange: exchange.clone(),
            layout: self.layout,
            options: self.options,
            produced: 0,
            summary: Summary::default(),
            result: Ok(()),
        };
        spawn("counter producer", move || producer.run())
    }

    /// Halts the source, delivers what remains, and waits for the callback's last return.
    pub fn stop(&mut self) -> std::result::Result<Summary, Failure> {
        let unaccounted = |error| Failure { error, summary: Summary::default() };
        let idle = || unaccounted(error!(InvalidState, "the stream is not running"));
        let run = self.run.take().ok_or_else(idle)?;
        run.exchange.ask_to_stop();
        let producer = run.producer.join();
        run.exchange.close();
        let consumer = run.consumer.join();
        let Producer { source, produced, summary, result, .. } =
            producer.map_err(|panic| unaccounted(panicked("the source", panic)))?;
        self.source = Some(source);
        let (delivered, consumed) =
            consumer.map_err(|panic| unaccounted(panicked("the callback", panic)))?;
        let summary = Summary { delivered, lost: produced - delivered, ..summary };
        both(result, consumed).map(|()| summary).map_err(|error| Failure { error, summary })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Whoever wants the errors calls `stop`.
        let _ = self.stop();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("running", &self.run.is_some()).finish_non_exhaustive()
    }
}

struct Producer {
    source: Box<dyn Source>,
    exchange: Arc<Exchange>,
    layout: Layout,
    options: StreamOptions,
    /// Samples that the source handed over or reported lost.
    produced: u64,
    summary: Summary,
    result: Result<()>,
}

impl Producer {
    fn run(mut self) -> Self {
        let streamed = guarded("the source", || self.stream());
        let finished = guarded("the source", || {
            let last = self.source.finish()?;
            self.hand_over(last).map(drop)
        });
        self.result = both(streamed, finished);
        self.summary.gaps += u64::from(self.result.is_err());
        self
    }

    fn stream(&mut self) -> Result<()> {
        while !self.exchange.is_stopping() {
            self.rotate(self.options.patience, self.options.interval)?;
        }
        self.source.halt()?;
        // Only a swap that began after the halt shows that nothing is left.
        for _ in 0..self.options.drain_limit {
            // Nothing new is wanted now, so there is no reason to skip a buffer.
            if !self.rotate(Duration::MAX, Duration::ZERO)? {
                return Ok(());
            }
        }
        self.summary.drain_limit_hit = true;
        Ok(())
    }

    /// One swap. Says whether it brought samples or a count of lost ones.
    fn rotate(&mut self, patience: Duration, timeout: Duration) -> Result<bool> {
        let next = self.exchange.take_empty(patience);
        let filled = self.source.swap(next, &Wait { exchange: &self.exchange, timeout })?;
        self.hand_over(filled)
    }

    fn hand_over(&mut self, mut buffer: Buffer) -> Result<bool> {
        ensure!(buffer.layout() == self.layout, InvalidState, "it gave another stream's buffer");
        let (checked, before) = (buffer.reject_false_headers(), self.produced);
        for batch in buffer.batches() {
            let samples = batch.lost_before.saturating_add(batch.samples().len() as u64);
            self.produced = self.produced.saturating_add(samples);
            self.summary.gaps += u64::from(batch.gap);
        }
        // An empty one goes too: it may have to carry the news of buffers that were skipped.
        self.exchange.put_filled(buffer);
        checked.map(|()| self.produced > before)
    }
}

/// Gives the number of samples delivered, and the callback's error.
fn consume(
    exchange: &Exchange,
    mut callback: impl FnMut(&Batch) -> Result<()>,
) -> (u64, Result<()>) {
    let (mut delivered, mut result) = (0, Ok(()));
    while let Some(buffer) = exchange.take_filled() {
        if result.is_ok() {
            result = buffer.batches().try_for_each(|batch| {
                delivered += batch.samples().len() as u64;
                guarded("the callback", || callback(&batch))
            });
            if result.is_err() {
                exchange.ask_to_stop();
            }
        }
        exchange.put_empty(buffer);
    }
    (delivered, result)
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let spawned = Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|cause| error!(Internal, "cannot start the {name}: {cause}"))
}

/// Runs the user's code, and makes an error of its panic.
fn guarded(who: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let result = catch_unwind(AssertUnwindSafe(work)).map_err(|panic| panicked(who, panic))?;
    result.map_err(|error| error.within(who))
}

fn panicked(who: &str, panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    error!(Internal, "{who} panicked: {}", text.unwrap_or("no message"))
}

fn both(first: Result<()>, second: Result<()>) -> Result<()> {
    match (first, second) {
        (Err(first), Err(second)) => Err(Error::new(first.code(), format!("{first}; {second}"))),
        (first, second) => first.and(second),
    }
}
