//! A source that follows a random script, and a model of what must come out of the stream.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use anyhow::{Result, ensure};
use opgauge_runtime::counters::{Batch, Buffer, Format, Source, Stream, StreamOptions, Wait};
use opgauge_runtime::{Error, ErrorCode};

use crate::support::rng::Rng;

const HEADER: usize = 32;

/// What the source does in one swap.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Some slices are filled in part, and some report a loss.
    Fill,
    /// The wait runs out with nothing to show.
    Timeout,
    /// As `Fill`, but one header gives an impossible size.
    Lie,
    Fail,
    Panic,
}

/// The script of one run, and what the two ends saw of it.
#[derive(Default)]
struct Model {
    streaming: VecDeque<Step>,
    draining: VecDeque<Step>,
    /// Dropped when the source has nothing to do but wait for the stop.
    busy: Option<mpsc::Sender<()>>,
    /// For each chiplet, the number of its next sample: at the source, and at the callback.
    produced: Vec<u64>,
    reached: Vec<u64>,
    lost_by_source: u64,
    gaps: u64,
    delivered: u64,
    calls: usize,
    source_failed: bool,
    finishes: usize,
    violation: Option<String>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Model>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Model> {
        self.0.lock().expect("nothing panics under the lock")
    }
}

fn segment(format: Format, chiplet: usize, number: u64) -> Vec<u8> {
    let mut rng = Rng::new(number, "", chiplet as u64);
    (0..format.segment_bytes).map(|_| rng.next() as u8).collect()
}

struct Scripted {
    rng: Rng,
    format: Format,
    /// Segments in a slice.
    capacity: usize,
    model: Shared,
    buffer: Option<Buffer>,
    halted: bool,
}

impl Scripted {
    fn fill(&mut self, lies: bool) {
        let (rng, format, mut model) = (&mut self.rng, self.format, self.model.lock());
        let buffer = self.buffer.as_mut().expect("it was started");
        let (size, room) = (format.segment_bytes, self.capacity * format.segment_bytes);
        let chosen = rng.below(format.chiplets);
        for chiplet in 0..format.chiplets {
            let start = chiplet * (HEADER + room);
            let claim = |buffer: &mut Buffer, bytes: usize| {
                buffer.bytes_mut()[start + 4..][..4].copy_from_slice(&(bytes as u32).to_le_bytes())
            };
            if chiplet == chosen && lies {
                let torn = if size > 1 { rng.size(1..=size - 1) } else { room + 1 };
                claim(buffer, rng.pick(&[torn, room + 1, room + size, u32::MAX as usize]));
                model.source_failed = true;
                continue;
            }
            // The others may be left alone, with an earlier swap's samples still in them.
            if chiplet != chosen && rng.flag() {
                continue;
            }
            if rng.percent(20) {
                let lost = rng.size(1..=1000) as u64;
                buffer.report_lost(chiplet, lost);
                model.produced[chiplet] += lost;
                model.lost_by_source += lost;
            }
            if rng.percent(10) {
                buffer.report_gap(chiplet);
                model.gaps += 1;
            }
            let count = rng.size(usize::from(chiplet == chosen)..=self.capacity) as u64;
            let numbers = model.produced[chiplet]..model.produced[chiplet] + count;
            let bytes: Vec<_> =
                numbers.flat_map(|number| segment(format, chiplet, number)).collect();
            model.produced[chiplet] += count;
            if rng.flag() {
                buffer.append(chiplet, &bytes);
            } else {
                buffer.bytes_mut()[start + HEADER..][..bytes.len()].copy_from_slice(&bytes);
                claim(buffer, bytes.len());
            }
        }
    }
}

fn scripted_error() -> Error {
    Error::new(ErrorCode::AccessFailed, "scripted")
}

impl Source for Scripted {
    fn format(&self) -> Format {
        self.format
    }

    fn start(&mut self, first: Buffer) -> opgauge_runtime::Result<()> {
        (self.buffer, self.halted) = (Some(first), false);
        Ok(())
    }

    fn swap(&mut self, next: Buffer, wait: &Wait) -> opgauge_runtime::Result<Buffer> {
        let mut model = self.model.lock();
        let step =
            if self.halted { model.draining.pop_front() } else { model.streaming.pop_front() };
        model.source_failed |= matches!(step, Some(Step::Fail | Step::Panic));
        model.busy.take_if(|_| step.is_none());
        drop(model);
        match step {
            Some(Step::Fail) => return Err(scripted_error()),
            // This way of panicking prints nothing.
            Some(Step::Panic) => resume_unwind(Box::new("scripted")),
            Some(Step::Timeout) => drop(wait.sleep(Duration::from_micros(20))),
            Some(step) => self.fill(step == Step::Lie),
            None => drop(wait.sleep(wait.timeout())),
        }
        Ok(self.buffer.replace(next).expect("it was started"))
    }

    fn halt(&mut self) -> opgauge_runtime::Result<()> {
        self.halted = true;
        Ok(())
    }

    fn finish(&mut self) -> opgauge_runtime::Result<Buffer> {
        if self.rng.flag() {
            self.fill(false);
        }
        let mut model = self.model.lock();
        (model.busy, model.finishes) = (None, model.finishes + 1);
        Ok(self.buffer.take().expect("it was started"))
    }
}

impl Model {
    fn receive(&mut self, format: Format, batch: &Batch) {
        self.calls += 1;
        let number = &mut self.reached[batch.chiplet];
        *number += batch.lost_before;
        for sample in batch.segments.chunks(format.segment_bytes) {
            if sample != segment(format, batch.chiplet, *number) {
                self.violation
                    .get_or_insert(format!("chiplet {}: not sample {number}", batch.chiplet));
            }
            *number += 1;
            self.delivered += 1;
        }
    }
}

pub fn check(rng: &mut Rng) -> Result<()> {
    let format = Format::new(rng.pick(&[1, 1, 2, 3, 8]), rng.pick(&[1, 7, 8, 32, 40, 96]));
    let share = rng.size(0..=HEADER + 12 * format.segment_bytes);
    let buffer_bytes = share * format.chiplets + rng.below(format.chiplets);
    let capacity = share.saturating_sub(HEADER) / format.segment_bytes;
    let patience = rng.pick(&[Duration::ZERO, Duration::from_micros(30), Duration::MAX]);
    let drain_limit = rng.size(0..=6);
    let options = StreamOptions::new()
        .buffer_bytes(buffer_bytes)
        .patience(patience)
        .drain_limit(drain_limit as u32);
    let model = Shared::default();
    let source = Scripted {
        rng: Rng::new(rng.next(), "source", 0),
        format,
        capacity,
        model: model.clone(),
        buffer: None,
        halted: false,
    };
    let stream = Stream::new(source, options);
    ensure!(stream.is_ok() == (capacity > 0), "{buffer_bytes} bytes for {format:?}: {stream:?}");
    let Ok(mut stream) = stream else { return Ok(()) };
    let is_patient = patience == Duration::MAX;
    (0..rng.size(1..=2))
        .try_for_each(|_| run(rng, &mut stream, &model, format, is_patient, drain_limit))
}

fn run(
    rng: &mut Rng,
    stream: &mut Stream,
    shared: &Shared,
    format: Format,
    is_patient: bool,
    drain_limit: usize,
) -> Result<()> {
    let mut steps = |most, timeouts| -> VecDeque<_> {
        let faults = [Step::Lie, Step::Fail, Step::Panic].map(|fault| (1, fault));
        let weights = [&faults[..], &[(80, Step::Fill), (timeouts, Step::Timeout)]].concat();
        (0..rng.size(0..=most)).map(|_| rng.weighted(&weights)).collect()
    };
    let (streaming, draining, (busy, idle)) = (steps(20, 20), steps(5, 0), mpsc::channel());
    let must_hit_limit = draining.len() >= drain_limit;
    *shared.lock() = Model {
        streaming,
        draining,
        busy: Some(busy),
        produced: vec![0; format.chiplets],
        reached: vec![0; format.chiplets],
        ..Model::default()
    };
    let failing_call = if rng.percent(20) { rng.size(1..=10) } else { usize::MAX };
    let (panics, slow_percent) = (rng.flag(), rng.pick(&[0, 10, 50]));
    let (model, mut pace) = (shared.clone(), Rng::new(rng.next(), "callback", 0));
    stream.start(move |batch| {
        if pace.percent(slow_percent) {
            std::thread::sleep(Duration::from_micros(50));
        }
        model.lock().receive(format, batch);
        let fails = model.lock().calls >= failing_call;
        match (fails, panics) {
            (false, _) => Ok(()),
            (true, false) => Err(scripted_error()),
            (true, true) => resume_unwind(Box::new("scripted")),
        }
    })?;
    if rng.percent(80) {
        let _ = idle.recv();
    }
    let (summary, message) = match stream.stop() {
        Ok(summary) => (summary, String::new()),
        Err(failure) => (failure.summary, failure.to_string()),
    };

    let model = shared.lock();
    let (produced, callback_failed) =
        (model.produced.iter().sum::<u64>(), model.calls >= failing_call);
    ensure!(model.violation.is_none(), "{:?}", model.violation);
    ensure!(model.finishes == 1, "the source was finished {} times", model.finishes);
    ensure!(model.calls <= failing_call, "the callback was called after it had failed");
    ensure!(message.contains("the source") == model.source_failed, "stop said {message:?}");
    ensure!(message.contains("the callback") == callback_failed, "stop said {message:?}");
    ensure!(summary.delivered == model.delivered, "{summary:?}, and {} came", model.delivered);
    ensure!(summary.delivered + summary.lost == produced, "{summary:?} of {produced}");
    if model.source_failed {
        ensure!(summary.gaps > model.gaps, "{summary:?} after the source failed");
    } else {
        ensure!(summary.gaps == model.gaps, "{summary:?} after {} gaps", model.gaps);
        ensure!(summary.drain_limit_hit == must_hit_limit, "{summary:?}, limit {drain_limit}");
    }
    if !callback_failed {
        ensure!(model.reached == model.produced, "the callback was not told of every loss");
        ensure!(!is_patient || summary.lost == model.lost_by_source, "needless loss: {summary:?}");
    }
    Ok(())
}
