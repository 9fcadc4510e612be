//! The source that samples with Linux's `perf_event`.

mod event;

use std::io;
use std::time::{Duration, Instant};

use event::{Access, Event, Group, Record};

use super::buffer::{Buffer, Format};
use super::clock::{self, CPU_TIME, PAGE_FAULTS, Segment, monotonic_nanoseconds};
use super::source::{Source, Wait};
use crate::error::{ensure, error};
use crate::{Error, Result};

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const TASK_CLOCK: Event = Event { name: CPU_TIME, kind: SOFTWARE, config: 1 };
const FAULTS: Event = Event { name: PAGE_FAULTS, kind: SOFTWARE, config: 2 };
const SWITCHES: Event = Event { name: "context-switches", kind: SOFTWARE, config: 3 };
const PROCESSOR_EVENTS: [Event; 4] = [
    Event { name: "cycles", kind: HARDWARE, config: 0 },
    Event { name: "instructions", kind: HARDWARE, config: 1 },
    Event { name: "cache-misses", kind: HARDWARE, config: 3 },
    Event { name: "branch-misses", kind: HARDWARE, config: 5 },
];
const MAX_RING_PAGES: usize = 1 << 16;

/// Choices for [`PerfSource::new`].
#[derive(Clone, Copy, Debug)]
pub struct PerfOptions {
    period: Duration,
    ring_pages: usize,
    all_threads: bool,
    user_only: bool,
}

impl PerfOptions {
    /// A sample of the calling thread for each `period` of its CPU time, which is from 10 µs to an hour.
    pub fn new(period: Duration) -> Self {
        Self { period, ring_pages: 64, all_threads: false, user_only: false }
    }

    /// Samples every thread that the process has when the source is made, each as a chiplet.
    #[must_use]
    pub fn all_threads(self) -> Self {
        Self { all_threads: true, ..self }
    }

    /// Leaves out the kernel's work even where it may be counted, as an ordinary user has to.
    #[must_use]
    pub fn user_only(self) -> Self {
        Self { user_only: true, ..self }
    }

    /// The size of the kernel's ring for each thread: a power of two, 64 by default.
    #[must_use]
    pub fn ring_pages(self, ring_pages: usize) -> Self {
        Self { ring_pages, ..self }
    }
}

/// Samples threads of this process: CPU time and page faults always, context switches where the
/// kernel's work may be counted, and the processor's events where it offers them.
///
/// A segment is little-endian `u64`s: the monotonic time in nanoseconds, and then each of
/// [`counters`](Self::counters) as a total since the start. There is also a sample at the start and
/// one at the stop.
pub struct PerfSource {
    options: PerfOptions,
    access: Access,
    threads: Vec<i32>,
    /// The leader, then the members.
    events: Vec<Event>,
    /// `None` for a thread that had ended by the start.
    lanes: Vec<Option<Lane>>,
    buffer: Option<Buffer>,
}

fn failed(cause: io::Error) -> Error {
    let hint = match cause.kind() {
        io::ErrorKind::PermissionDenied => " (see kernel.perf_event_paranoid)",
        _ => "",
    };
    error!(AccessFailed, "perf_event: {cause}{hint}")
}

pub(crate) fn threads_of_process() -> Result<Vec<i32>> {
    let entries = std::fs::read_dir("/proc/self/task")
        .map_err(|cause| error!(AccessFailed, "/proc/self/task: {cause}"))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

impl PerfSource {
    /// Finds out which events this user can have. It fails where `perf_event_open` is denied or absent.
    pub fn new(options: PerfOptions) -> Result<Self> {
        clock::check_period(options.period)?;
        let pages = options.ring_pages;
        ensure!(
            pages.is_power_of_two() && pages <= MAX_RING_PAGES,
            InvalidArgument,
            "a ring of {pages} pages is not a power of two up to {MAX_RING_PAGES}"
        );
        let this_thread = rustix::thread::gettid().as_raw_nonzero().get();
        let try_with = |in_kernel, counts_losses| {
            let access = Access { in_kernel, counts_losses };
            let period = options.period.as_nanos() as u64;
            Group::open(TASK_CLOCK, this_thread, access, period, 1).map(|group| (access, group))
        };
        let (access, mut probe) = try_with(!options.user_only, true)
            .or_else(|_| try_with(!options.user_only, false))
            .or_else(|_| try_with(false, true))
            .or_else(|_| try_with(false, false))
            .map_err(failed)?;
        probe.add(FAULTS, this_thread).map_err(failed)?;
        // A switch happens in the kernel, so without it the count stays at zero.
        let optional = access.in_kernel.then_some(SWITCHES).into_iter().chain(PROCESSOR_EVENTS);
        let offered = optional.filter(|&event| probe.add(event, this_thread).is_ok());
        let events = [TASK_CLOCK, FAULTS].into_iter().chain(offered).collect();
        let mut threads = if options.all_threads { threads_of_process()? } else { Vec::new() };
        threads.retain(|&thread| thread != this_thread);
        threads.insert(0, this_thread);
        Ok(Self { options, access, threads, events, lanes: Vec::new(), buffer: None })
    }

    /// The names of a sample's values.
    pub fn counters(&self) -> Vec<&'static str> {
        self.events.iter().map(|event| event.name).collect()
    }

    fn open(&self, thread: i32) -> io::Result<Group> {
        let (period, pages) = (self.options.period.as_nanos() as u64, self.options.ring_pages);
        let mut group = Group::open(self.events[0], thread, self.access, period, pages)?;
        self.events[1..].iter().try_for_each(|&event| group.add(event, thread))?;
        Ok(group)
    }
}

impl std::fmt::Debug for PerfSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PerfSource").field("counters", &self.counters()).finish_non_exhaustive()
    }
}

/// One thread's samples, on their way from the ring to the buffers.
struct Lane {
    group: Group,
    /// Taken from the ring, and waiting for the next buffer.
    held: Option<Record>,
    losses_seen: u64,
    /// What follows the ring's last record, last first.
    closing: Vec<Record>,
    has_gap: bool,
}

impl Lane {
    fn next(&mut self) -> io::Result<Option<Record>> {
        if self.held.is_some() {
            return Ok(self.held.take());
        }
        let record = self.group.next_record()?;
        if let Some(Record::Lost(samples)) = record {
            self.losses_seen += samples;
        }
        Ok(record.or_else(|| match self.closing.pop()? {
            // The kernel writes a loss into the ring only with a later sample, so the last is not there.
            Record::Lost(total) => Some(Record::Lost(total.saturating_sub(self.losses_seen))),
            sample => Some(sample),
        }))
    }

    /// Moves records into a chiplet's slice, and says whether that can take more.
    fn fill(&mut self, buffer: &mut Buffer, chiplet: usize) -> io::Result<bool> {
        if std::mem::take(&mut self.has_gap) {
            buffer.report_gap(chiplet);
        }
        while let Some(record) = self.next()? {
            match record {
                Record::Lost(0) => {}
                // A slice reports only what was lost before its first sample.
                Record::Lost(samples) if buffer.used(chiplet) == 0 => {
                    buffer.report_lost(chiplet, samples)
                }
                Record::Sample(segment) if buffer.room(chiplet) > 0 => {
                    buffer.append(chiplet, segment.bytes());
                }
                _ => {
                    self.held = Some(record);
                    return Ok(false);
                }
            }
        }
        Ok(buffer.room(chiplet) > 0)
    }

    fn halt(&mut self) -> io::Result<()> {
        self.group.set_enabled(false)?;
        let reading = self.group.read(monotonic_nanoseconds())?;
        self.has_gap =
            reading.was_multiplexed || (reading.lost.is_none() && self.group.is_nearly_full());
        self.closing = vec![Record::Sample(reading.segment)];
        self.closing.extend(reading.lost.map(Record::Lost));
        Ok(())
    }

    /// Counts what a stop that hit its limit left behind.
    fn abandon(&mut self) -> io::Result<u64> {
        self.group.set_enabled(false)?;
        let mut lost = 0;
        while let Some(record) = self.next()? {
            lost += if let Record::Lost(samples) = record { samples } else { 1 };
        }
        Ok(lost)
    }
}

fn each(lanes: &mut [Option<Lane>]) -> impl Iterator<Item = (usize, &mut Lane)> {
    lanes.iter_mut().enumerate().filter_map(|(chiplet, lane)| Some((chiplet, lane.as_mut()?)))
}

impl Source for PerfSource {
    fn format(&self) -> Format {
        Format::new(self.threads.len(), Segment::len_for(self.events.len()))
    }

    fn start(&mut self, first: Buffer) -> Result<()> {
        // New events and rings have nothing stale in them.
        let lanes = self.threads.iter().map(|&thread| match self.open(thread) {
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            opened => opened.map(|group| {
                Some(Lane {
                    group,
                    held: None,
                    losses_seen: 0,
                    closing: Vec::new(),
                    has_gap: false,
                })
            }),
        });
        let mut lanes = lanes.collect::<io::Result<Vec<_>>>().map_err(failed)?;
        for (_, lane) in each(&mut lanes) {
            let zeros = Segment::new(monotonic_nanoseconds(), self.events.iter().map(|_| 0));
            lane.held = Some(Record::Sample(zeros));
            lane.group.set_enabled(true).map_err(failed)?;
        }
        (self.lanes, self.buffer) = (lanes, Some(first));
        Ok(())
    }

    fn swap(&mut self, next: Buffer, wait: &Wait) -> Result<Buffer> {
        let buffer =
            self.buffer.as_mut().ok_or_else(|| error!(InvalidState, "it is not running"))?;
        let start = Instant::now();
        loop {
            // A thread cannot use CPU time faster than time passes, so this many fit whatever it does.
            let mut headroom = u32::MAX as usize;
            for (chiplet, lane) in each(&mut self.lanes) {
                let is_open = lane.fill(buffer, chiplet).map_err(failed)?;
                let room = if is_open { buffer.room(chiplet) } else { 0 };
                headroom = headroom.min(room).min(lane.group.capacity() / 4);
            }
            let left = wait.timeout().saturating_sub(start.elapsed());
            let nap = left.min(self.options.period.saturating_mul(headroom as u32));
            if nap.is_zero() || !wait.sleep(nap) {
                return Ok(std::mem::replace(buffer, next));
            }
        }
    }

    fn halt(&mut self) -> Result<()> {
        each(&mut self.lanes).try_for_each(|(_, lane)| lane.halt()).map_err(failed)
    }

    fn finish(&mut self) -> Result<Buffer> {
        let mut lanes = std::mem::take(&mut self.lanes);
        let mut buffer =
            self.buffer.take().ok_or_else(|| error!(InvalidState, "it is not running"))?;
        for (chiplet, lane) in each(&mut lanes) {
            buffer.report_lost(chiplet, lane.abandon().map_err(failed)?);
        }
        Ok(buffer)
    }
}
