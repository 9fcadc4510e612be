//! The buffer that many threads write packets to. `tests/loom/trace.rs` checks this very file.
//!
//! Loads and stores are nearly all of a trace, and no event refers to them. So each thread gathers
//! them in a lane of its own, and they get their ids on the way out. Any other event first collects
//! every lane. Ids therefore rise by one through the file, and a scope holds all that happened in it.
//!
//! The output's lock is taken before a lane, and no lane is held during a write to the destination.

use std::io::{self, BufWriter, Write};

use crate::sync::atomic::{AtomicU8, Ordering};
use crate::sync::{Mutex, MutexGuard, UnsafeCell, lock, thread};

const EMPTY: u8 = 0;
const FILLED: u8 = 1;
const HELD: u8 = 2;
const CLOSED: u8 = 3;

/// Aligned so that no two lanes share a cache line, or a pair that is fetched together.
#[repr(align(128))]
struct Lane {
    /// A lock that one atomic exchange takes and a plain store gives back: half a mutex's cost.
    state: AtomicU8,
    packets: UnsafeCell<Vec<u8>>,
}

// SAFETY: `packets` is reached only by the thread that has set `state` to `HELD`.
unsafe impl Sync for Lane {}

impl Lane {
    /// Runs `change` with the lane held, and leaves it in the state that `change` gives. It must
    /// neither block nor panic. Gives `false` if the lane is closed.
    #[inline]
    fn hold(&self, change: impl FnOnce(&mut Vec<u8>) -> u8) -> bool {
        loop {
            match self.state.load(Ordering::Relaxed) {
                CLOSED => return false,
                HELD => {}
                free => {
                    let (taken, missed) = (Ordering::Acquire, Ordering::Relaxed);
                    if self.state.compare_exchange(free, HELD, taken, missed).is_ok() {
                        break;
                    }
                }
            }
            thread::yield_now();
        }
        // SAFETY: this thread holds the lane, and acquired what its last holder released.
        let state = self.packets.with_mut(|packets| change(unsafe { &mut *packets }));
        self.state.store(state, Ordering::Release);
        true
    }
}

/// It is given whole packets in each write, so processes that append to one file tear none.
pub type Destination = Box<dyn Write + Send>;

struct Output {
    /// Absent after a failure or the shutdown.
    writer: Option<BufWriter<Destination>>,
    failure: Option<String>,
    /// Packets on their way out. It is empty between calls, and trades places with a lane's.
    leaving: Vec<u8>,
    last_id: i32,
}

/// The id after this one. Zero means "no parent", so the count starts again at 1.
#[inline]
pub fn next_id(id: i32) -> i32 {
    id.checked_add(1).unwrap_or(1)
}

impl Output {
    fn collect(&mut self, lane: &Lane, leave: u8) {
        lane.hold(|packets| {
            std::mem::swap(packets, &mut self.leaving);
            leave
        });
        self.send();
    }

    /// Gives a lane the memory that was just collected from it, which its thread's core has cached.
    fn give_back(&mut self, lane: &Lane) {
        lane.hold(|packets| {
            if !packets.is_empty() {
                return FILLED;
            }
            std::mem::swap(packets, &mut self.leaving);
            EMPTY
        });
    }

    /// Numbers the leaving packets, whose first two words are their size and their id, and writes them.
    fn send(&mut self) {
        let (mut packets, mut id) = (std::mem::take(&mut self.leaving), self.last_id);
        let mut rest = &mut packets[..];
        while let Some(&size) = rest.first_chunk() {
            id = next_id(id);
            rest[4..8].copy_from_slice(&id.to_ne_bytes());
            rest = &mut rest[u32::from_ne_bytes(size) as usize..];
        }
        self.last_id = id;
        self.attempt(|writer| writer.write_all(&packets));
        packets.clear();
        self.leaving = packets;
    }

    fn attempt(&mut self, action: impl FnOnce(&mut BufWriter<Destination>) -> io::Result<()>) {
        if let Some(Err(error)) = self.writer.as_mut().map(action) {
            // What it still holds is given up: the rest of a torn packet would be of no use.
            drop(self.writer.take().map(BufWriter::into_parts));
            self.failure.get_or_insert(error.to_string());
        }
    }

    fn flush(&mut self) -> Result<(), String> {
        self.attempt(Write::flush);
        self.failure.clone().map_or(Ok(()), Err)
    }
}

/// Each `encode` appends one packet. The first failure lasts, and every later flush reports it.
pub struct Buffer {
    lanes: Box<[Lane]>,
    capacity: usize,
    output: Mutex<Output>,
}

const TOO_LATE: &str = "an event came after the trace was shut down";

impl Buffer {
    /// A lane is written out when it reaches `capacity` bytes. It grows to take a larger packet.
    pub fn new(destination: Destination, lanes: usize, capacity: usize) -> Self {
        let lane = |_| Lane { state: AtomicU8::new(EMPTY), packets: UnsafeCell::new(Vec::new()) };
        let writer = Some(BufWriter::with_capacity(capacity, destination));
        let output = Output { writer, failure: None, leaving: Vec::new(), last_id: 0 };
        let lanes = (0..lanes.next_power_of_two()).map(lane).collect();
        Self { lanes, capacity, output: Mutex::new(output) }
    }

    /// Makes the next id the one after this.
    pub fn count_from(&self, last_id: i32) {
        self.output().last_id = last_id;
    }

    fn output(&self) -> MutexGuard<'_, Output> {
        lock(&self.output)
    }

    /// The output, once it has every packet whose writing happened before this call.
    fn collected(&self) -> MutexGuard<'_, Output> {
        let mut output = self.output();
        // Relaxed is enough to see a push that happened before; one that races may be left for later.
        for lane in self.lanes.iter().filter(|lane| lane.state.load(Ordering::Relaxed) != EMPTY) {
            output.collect(lane, EMPTY);
        }
        output
    }

    /// Adds a packet that needs no id yet. Those of one `thread` stay in order.
    #[inline]
    pub fn push(&self, thread: usize, encode: impl FnOnce(&mut Vec<u8>)) {
        let (lane, mut is_full) = (&self.lanes[thread & (self.lanes.len() - 1)], false);
        let is_open = lane.hold(|packets| {
            encode(packets);
            is_full = packets.len() >= self.capacity;
            FILLED
        });
        if !is_open {
            self.fail(TOO_LATE);
        } else if is_full {
            let mut output = self.output();
            output.collect(lane, EMPTY);
            output.give_back(lane);
        }
    }

    /// Adds a packet after all that came before it on any thread, and gives its id.
    pub fn push_in_order(&self, encode: impl FnOnce(&mut Vec<u8>)) -> i32 {
        let mut output = self.collected();
        if output.writer.is_none() {
            output.failure.get_or_insert_with(|| TOO_LATE.into());
        }
        encode(&mut output.leaving);
        output.send();
        output.last_id
    }

    /// Notes that an event was lost.
    #[cold]
    pub fn fail(&self, why: &str) {
        self.output().failure.get_or_insert_with(|| why.into());
    }

    pub fn flush(&self) -> Result<(), String> {
        self.collected().flush()
    }

    /// Writes everything and closes the destination. A push that races with this is written, or is a failure.
    pub fn shut_down(&self) -> Result<(), String> {
        let mut output = self.output();
        self.lanes.iter().for_each(|lane| output.collect(lane, CLOSED));
        let flushed = output.flush();
        output.writer = None;
        flushed
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // Nobody is left to tell. Whoever wants to know shuts down first.
        let _ = self.shut_down();
    }
}
