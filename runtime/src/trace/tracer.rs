//! Where events go, and which of them the executor emits.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::buffer::{Buffer, Destination, next_id};
use super::file::TraceFile;
use super::text::Lines;
use super::{Event, EventKind, packet};
use crate::error::error;
use crate::{Error, Result};

/// Threads beyond this many share lanes.
const LANES: usize = 32;
/// Large enough that threads seldom meet at the destination.
const LANE_BYTES: usize = 1 << 20;

/// How many elements of each tensor [`Level::Values`] shows.
pub const SAMPLED_ELEMENTS: usize = 4096;

/// How much the executor tells. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// The pipeline, and one produce for each kernel call.
    Operators,
    /// Realizations with their types, consumes, and the events that kernels emit.
    Tensors,
    /// Loads and stores of each tensor's first 4,096 elements, and a checksum of a longer one.
    #[default]
    Values,
    /// Loads and stores of every element.
    Elements,
}

impl Level {
    const ALL: [Self; 4] = [Self::Operators, Self::Tensors, Self::Values, Self::Elements];

    /// The name in lower case, which `parse` reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Operators => "operators",
            Self::Tensors => "tensors",
            Self::Values => "values",
            Self::Elements => "elements",
        }
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|level| level.name() == text).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            error!(InvalidArgument, "{text:?} is not a trace level (the levels are {names})")
        })
    }
}

/// How events are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Packets in Halide 21's layout.
    Binary,
    /// Halide's lines of text.
    Text,
}

type Handler = Box<dyn Fn(i32, &Event) + Send + Sync>;
type Filter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

enum Sink {
    Buffered { buffer: Buffer, name: String },
    Custom { handler: Handler, last_id: AtomicI32 },
}

/// A destination for events, which any number of threads and methods may share through clones.
///
/// Emitting never fails. A failure to write is kept, and reported by [`flush`](Self::flush),
/// [`shut_down`](Self::shut_down) and the `execute` of a traced method. Dropping the last clone flushes.
#[derive(Clone)]
pub struct Tracer {
    sink: Arc<Sink>,
    pub(crate) level: Level,
    filter: Option<Filter>,
}

impl Tracer {
    fn new(sink: Sink) -> Self {
        Self { sink: Arc::new(sink), level: Level::default(), filter: None }
    }

    fn open(path: &Path, options: &std::fs::OpenOptions) -> Result<Self> {
        let name = format!("the trace file {}", path.display());
        let file =
            options.open(path).map_err(|why| error!(AccessFailed, "cannot open {name}: {why}"))?;
        let file = TraceFile::new(file);
        let last_id = file.claim_ids();
        let buffer = Buffer::new(Box::new(file), LANES, LANE_BYTES);
        buffer.count_from(last_id);
        Ok(Self::new(Sink::Buffered { buffer, name }))
    }

    /// Writes packets to a new file, or over an old one.
    pub fn to_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::open(path.as_ref(), File::options().write(true).create(true).truncate(true))
    }

    /// Writes packets at the end of a file, as Halide does. Tracers that share a file use different ids.
    pub fn appending_to(path: impl AsRef<Path>) -> Result<Self> {
        Self::open(path.as_ref(), File::options().append(true).create(true))
    }

    /// Writes packets to an open file or descriptor.
    pub fn to_descriptor(file: impl Into<File>) -> Self {
        Self::to_writer(TraceFile::new(file.into()), Format::Binary)
    }

    /// Writes to anything else, such as stdout.
    pub fn to_writer(writer: impl Write + Send + 'static, format: Format) -> Self {
        tracer_with_lanes(writer, format, LANES, LANE_BYTES)
    }

    /// Writes nothing, and calls `handler` with each event's id and the event, at once and on the
    /// thread that emits it.
    pub fn with_handler(handler: impl Fn(i32, &Event) + Send + Sync + 'static) -> Self {
        Self::new(Sink::Custom { handler: Box::new(handler), last_id: AtomicI32::new(0) })
    }

    /// The process's tracer that appends to `HL_TRACE_FILE` at `OPGAUGE_TRACE_LEVEL`, unless the
    /// first is unset or empty. They are read once. A method that is given no tracer uses this one.
    pub fn from_environment() -> Result<Option<Self>> {
        static TRACER: OnceLock<Result<Option<Tracer>>> = OnceLock::new();
        let open = || {
            let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
            let Some(path) = variable("HL_TRACE_FILE") else { return Ok(None) };
            let level = variable("OPGAUGE_TRACE_LEVEL")
                .map_or(Ok(Level::default()), |level| level.to_string_lossy().parse())
                .map_err(|error| error.within("OPGAUGE_TRACE_LEVEL"))?;
            let tracer = Self::appending_to(path).map_err(|error| error.within("HL_TRACE_FILE"))?;
            Ok(Some(tracer.level(level)))
        };
        TRACER.get_or_init(open).clone()
    }

    /// Sets how much the executor tells.
    #[must_use]
    pub fn level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Traces only the calls of those operators (`aten::add.out`) and delegates that `filter` accepts.
    #[must_use]
    pub fn only(self, filter: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Some(Arc::new(filter)), ..self }
    }

    pub(crate) fn wants(&self, operator: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter(operator))
    }

    /// Emits an event, whatever the level, and gives the id for its children and its end.
    ///
    /// A load or store has no children and gives 0. It is written in its thread's order, and between
    /// the other kinds of event that came before and after it on any thread.
    #[inline]
    pub fn emit(&self, event: &Event) -> i32 {
        match &*self.sink {
            Sink::Buffered { buffer, .. }
                if event.kind.is_access() && packet::encoded_len(event) <= packet::MAX_BYTES =>
            {
                buffer.push(thread_number(), |out| packet::encode(0, event, out));
                0
            }
            _ => self.emit_in_order(event),
        }
    }

    fn emit_in_order(&self, event: &Event) -> i32 {
        match &*self.sink {
            Sink::Buffered { buffer, .. } if packet::encoded_len(event) > packet::MAX_BYTES => {
                buffer.fail(&format!("an event is above the limit of {} bytes", packet::MAX_BYTES));
                0
            }
            Sink::Buffered { buffer, .. } => {
                let id = buffer.push_in_order(|out| packet::encode(0, event, out));
                if event.kind == EventKind::EndPipeline {
                    self.write_out();
                }
                id
            }
            Sink::Custom { handler, last_id } => {
                // Relaxed, because ids only have to differ.
                let count = |id| Some(next_id(id));
                let (Ok(last) | Err(last)) =
                    last_id.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count);
                handler(next_id(last), event);
                if event.kind.is_access() { 0 } else { next_id(last) }
            }
        }
    }

    /// Flushes, and leaves a failure for the next caller that can report it.
    pub(crate) fn write_out(&self) {
        let _ = self.flush();
    }

    fn finish(&self, action: fn(&Buffer) -> std::result::Result<(), String>) -> Result<()> {
        match &*self.sink {
            Sink::Buffered { buffer, name } => {
                action(buffer).map_err(|why| error!(AccessFailed, "cannot write {name}: {why}"))
            }
            Sink::Custom { .. } => Ok(()),
        }
    }

    /// Writes out every event so far. Fails if any event has been lost.
    pub fn flush(&self) -> Result<()> {
        self.finish(Buffer::flush)
    }

    /// Flushes and closes the destination, for every clone. A later event is lost, which `flush` reports.
    pub fn shut_down(&self) -> Result<()> {
        self.finish(Buffer::shut_down)
    }
}

/// As [`Tracer::to_writer`], for tests, which want lanes that are shared and soon full.
pub fn tracer_with_lanes(
    writer: impl Write + Send + 'static,
    format: Format,
    lanes: usize,
    lane_bytes: usize,
) -> Tracer {
    let destination: Destination = match format {
        Format::Binary => Box::new(writer),
        Format::Text => Box::new(Lines(writer)),
    };
    let buffer = Buffer::new(destination, lanes, lane_bytes);
    Tracer::new(Sink::Buffered { buffer, name: "the trace".into() })
}

impl fmt::Debug for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracer").field("level", &self.level).finish_non_exhaustive()
    }
}

#[inline]
fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|&number| number)
}

/// A kernel's way into the trace. It may be copied to the kernel's threads.
#[derive(Clone, Copy, Debug)]
pub struct KernelTrace<'a> {
    pub(crate) tracer: &'a Tracer,
    pub(crate) produce: i32,
}

impl KernelTrace<'_> {
    /// How much the user asked for.
    pub fn level(&self) -> Level {
        self.tracer.level
    }

    /// Like [`Tracer::emit`]. An event without a parent becomes a child of the call's produce.
    #[inline]
    pub fn emit(&self, event: &Event) -> i32 {
        self.tracer.emit(&event.under(if event.parent == 0 { self.produce } else { event.parent }))
    }
}
