//! The kernel's side of `perf_event_open`: a group of events on one thread, and its ring of records.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use crate::counters::clock::{MAX_COUNTERS, Segment};

const SAMPLE_TIME: u64 = 1 << 2;
const SAMPLE_READ: u64 = 1 << 4;
const FORMAT_TIMES: u64 = 0b11;
const FORMAT_GROUP: u64 = 1 << 3;
const FORMAT_LOST: u64 = 1 << 4;
const DISABLED: u64 = 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
const USE_CLOCK_ID: u64 = 1 << 25;
const CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;
const RECORD_LOST: u32 = 2;
const RECORD_SAMPLE: u32 = 9;
/// Offsets in the ring's first page.
const DATA_HEAD: usize = 1024;
const DATA_TAIL: usize = 1032;
/// A group's reading is a count, the time enabled, the time running, and then each member.
const READING_HEADER: usize = 3;
const MAX_WORDS: usize = 1 + READING_HEADER + 2 * MAX_COUNTERS;

/// `perf_event_attr`, as far as its third revision.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u32; 11],
    clock_id: i32,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub name: &'static str,
    pub kind: u32,
    pub config: u64,
}

/// What this kernel lets this user have.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub in_kernel: bool,
    /// Since Linux 6.0, a reading has the count of lost samples.
    pub counts_losses: bool,
}

impl Access {
    fn words_per_member(self) -> usize {
        1 + usize::from(self.counts_losses)
    }
}

pub enum Record {
    Sample(Segment),
    Lost(u64),
}

/// The state of a group, read directly.
pub struct Reading {
    pub segment: Segment,
    pub lost: Option<u64>,
    /// The group had to share the processor's counters, so it was off for part of the time.
    pub was_multiplexed: bool,
}

pub struct Group {
    leader: File,
    members: Vec<File>,
    access: Access,
    ring: MmapRaw,
    ring_bytes: usize,
}

fn open(
    event: Event,
    thread: i32,
    access: Access,
    period: u64,
    leader: Option<&File>,
) -> io::Result<File> {
    let only = |condition: bool, bits: u64| if condition { bits } else { 0 };
    let attributes = Attributes {
        kind: event.kind,
        size: size_of::<Attributes>() as u32,
        config: event.config,
        sample_period: period,
        sample_type: SAMPLE_TIME | SAMPLE_READ,
        read_format: FORMAT_GROUP | FORMAT_TIMES | only(access.counts_losses, FORMAT_LOST),
        flags: USE_CLOCK_ID
            | EXCLUDE_HYPERVISOR
            | only(leader.is_none(), DISABLED)
            | only(!access.in_kernel, EXCLUDE_KERNEL),
        clock_id: libc::CLOCK_MONOTONIC,
        ..Attributes::default()
    };
    let (any_cpu, leader): (libc::c_int, _) = (-1, leader.map_or(-1, File::as_raw_fd));
    // SAFETY: the attributes are as long as their `size` says, and the kernel only reads them or sets that size.
    let descriptor = unsafe {
        let mut attributes = attributes;
        let attributes = &raw mut attributes;
        libc::syscall(libc::SYS_perf_event_open, attributes, thread, any_cpu, leader, CLOSE_ON_EXEC)
    };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor as i32) })
}

impl Group {
    /// A disabled group whose leader takes a sample each `period` of its count. `pages` is a power of two.
    pub fn open(
        leader: Event,
        thread: i32,
        access: Access,
        period: u64,
        pages: usize,
    ) -> io::Result<Self> {
        let leader = open(leader, thread, access, period, None)?;
        let page = rustix::param::page_size();
        let ring = MmapOptions::new().len((1 + pages) * page).map_raw(&leader)?;
        Ok(Self { leader, members: Vec::new(), access, ring, ring_bytes: pages * page })
    }

    pub fn add(&mut self, event: Event, thread: i32) -> io::Result<()> {
        self.members.push(open(event, thread, self.access, 0, Some(&self.leader))?);
        Ok(())
    }

    /// Members count only while their leader is enabled.
    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = libc::_IO(u32::from(b'$'), if enabled { 0 } else { 1 });
        // SAFETY: these two requests take a plain number.
        match unsafe { libc::ioctl(self.leader.as_raw_fd(), request, 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn segment(&self, time: u64, reading: &[u64]) -> Segment {
        let totals = reading[READING_HEADER..].iter().step_by(self.access.words_per_member());
        Segment::new(time, totals.take(1 + self.members.len()).copied())
    }

    pub fn read(&self, time: u64) -> io::Result<Reading> {
        let mut words = [0u64; MAX_WORDS];
        let len = (&self.leader).read(bytemuck::cast_slice_mut(&mut words))?;
        if len != self.reading_bytes() {
            return Err(io::Error::other(format!("a reading of the counters has {len} bytes")));
        }
        Ok(Reading {
            segment: self.segment(time, &words),
            lost: self.access.counts_losses.then_some(words[READING_HEADER + 1]),
            was_multiplexed: words[2] < words[1],
        })
    }

    fn reading_bytes(&self) -> usize {
        8 * (READING_HEADER + (1 + self.members.len()) * self.access.words_per_member())
    }

    /// How many samples the ring holds.
    pub fn capacity(&self) -> usize {
        self.ring_bytes / (16 + self.reading_bytes())
    }

    fn cursor(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both cursors are aligned words of the first page, which stays mapped while `self` lives.
        unsafe { AtomicU64::from_ptr(self.ring.as_mut_ptr().add(offset).cast()) }
    }

    /// The word at a position between the tail and the head. Records are whole words, so none wraps.
    fn word(&self, position: u64) -> u64 {
        let offset =
            (self.ring.len() - self.ring_bytes) + ((position as usize % self.ring_bytes) & !7);
        // SAFETY: the offset is aligned and within the mapping, and the kernel leaves unread records alone.
        unsafe { self.ring.as_ptr().add(offset).cast::<u64>().read_volatile() }
    }

    /// The kernel may be dropping samples, which it will report only with the next one that fits.
    pub fn is_nearly_full(&self) -> bool {
        let head = self.cursor(DATA_HEAD).load(Ordering::Acquire);
        let unread = head.wrapping_sub(self.cursor(DATA_TAIL).load(Ordering::Relaxed));
        unread as usize + 2 * (16 + self.reading_bytes()) > self.ring_bytes
    }

    /// Takes the oldest sample or report of loss from the ring.
    pub fn next_record(&mut self) -> io::Result<Option<Record>> {
        let head = self.cursor(DATA_HEAD).load(Ordering::Acquire);
        loop {
            let tail = self.cursor(DATA_TAIL).load(Ordering::Relaxed);
            if tail == head {
                return Ok(None);
            }
            let [kind, rest]: [u32; 2] = bytemuck::cast(self.word(tail));
            let size = u64::from(bytemuck::cast::<u32, [u16; 2]>(rest)[1]);
            if size < 8 || size > head.wrapping_sub(tail) {
                return Err(io::Error::other(format!("a record in the ring claims {size} bytes")));
            }
            let mut body = [0; MAX_WORDS];
            for (word, offset) in body.iter_mut().zip((8..size).step_by(8)) {
                *word = self.word(tail.wrapping_add(offset));
            }
            self.cursor(DATA_TAIL).store(tail.wrapping_add(size), Ordering::Release);
            match kind {
                RECORD_SAMPLE => {
                    return Ok(Some(Record::Sample(self.segment(body[0], &body[1..]))));
                }
                RECORD_LOST => return Ok(Some(Record::Lost(body[1]))),
                _ => {}
            }
        }
    }
}
