//! The sessions that a run has on its devices, and how one that is lost is replaced.
//!
//! Each thread of a run owns one link. A thread whose device has gone asks for another; while none
//! is free, it waits until a fellow thread has run out of work and takes over that one's link.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::address::Address;
use super::link::{Link, Trouble};
use super::socket::TICK;
use super::tracker::Tracker;
use crate::support::interrupt::{self, Interrupted};

/// A link that has lain this long is one whose owner has no more work.
const UNUSED: Duration = Duration::from_millis(250);
/// A new device is better than another thread's, so the tracker gets this long first.
const HEAD_START: Duration = Duration::from_millis(500);
/// The owner of a link that was opened only to ask how many more there can be.
const NOBODY: u64 = 0;

struct Parked {
    link: Link,
    owner: u64,
    since: Instant,
}

#[derive(Default)]
struct Links {
    parked: Vec<Parked>,
    /// How many are carrying a request.
    taken: usize,
}

pub struct Pool {
    is_tracker: bool,
    place: String,
    key: String,
    backend: String,
    /// How long to go without any device before giving up.
    patience: Duration,
    has_connected: AtomicBool,
    links: Mutex<Links>,
}

/// A link in use. Dropped, it is closed.
pub struct Lease<'a> {
    pub link: Link,
    count: Taken<'a>,
}

struct Taken<'a>(&'a Pool);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.links().taken -= 1;
    }
}

impl Lease<'_> {
    pub fn park(self, owner: u64) {
        self.count.0.links().parked.push(Parked { link: self.link, owner, since: Instant::now() });
    }
}

impl Pool {
    pub fn new(address: &Address, patience: Duration) -> Self {
        Self {
            is_tracker: address.is_tracker,
            place: address.place.clone(),
            key: address.key.clone(),
            backend: address.backend.clone(),
            patience,
            has_connected: false.into(),
            links: Mutex::default(),
        }
    }

    fn links(&self) -> MutexGuard<'_, Links> {
        self.links.lock().expect("no thread panics with the lock")
    }

    /// How many links can be open at once, as far as can be told now.
    pub fn capacity(&self) -> Result<usize> {
        if self.is_tracker {
            let free =
                Tracker::connect(&self.place).and_then(|mut tracker| tracker.free(&self.key));
            return Ok(free.with_context(|| format!("tracker {}", self.place))?.max(1));
        }
        let lease = self.take(NOBODY)?;
        let sessions = lease.link.sessions;
        lease.park(NOBODY);
        Ok(sessions.unwrap_or(1).max(1))
    }

    pub fn close(&self, owner: u64) {
        self.links().parked.retain(|parked| parked.owner != owner);
    }

    fn unpark(&self, fits: impl Fn(&Parked) -> bool) -> Option<Lease<'_>> {
        let mut links = self.links();
        let position = links.parked.iter().position(fits)?;
        links.taken += 1;
        Some(Lease { link: links.parked.swap_remove(position).link, count: Taken(self) })
    }

    /// The owner's link, or else one whose worker has run nothing.
    pub fn take(&self, owner: u64) -> Result<Lease<'_>> {
        let own = self.unpark(|parked| parked.owner == owner);
        own.or_else(|| self.unpark(|parked| parked.owner == NOBODY)).map_or_else(|| self.find(), Ok)
    }

    fn find(&self) -> Result<Lease<'_>> {
        let (start, mut queue) = (Instant::now(), None);
        let (mut last_hope, mut why) = (start, None);
        loop {
            match self.open(&mut queue) {
                Ok(Some(link)) => {
                    self.has_connected.store(true, Relaxed);
                    self.links().taken += 1;
                    return Ok(Lease { link, count: Taken(self) });
                }
                Ok(None) => {}
                Err(Trouble::Raised(why)) => bail!(why),
                Err(Trouble::Fatal(error)) => return Err(error),
                Err(Trouble::Lost(error)) if !self.has_connected.load(Relaxed) => {
                    return Err(error);
                }
                Err(trouble) => {
                    if let Trouble::Busy(error) | Trouble::Lost(error) = trouble {
                        why = Some(error);
                    }
                    std::thread::sleep(TICK);
                }
            }
            let may_take_over = start.elapsed() > HEAD_START;
            // What the last owner ran may have damaged the worker.
            if let Some(mut lease) =
                self.unpark(|other| may_take_over && other.since.elapsed() > UNUSED)
                && lease.link.renew()
            {
                return Ok(lease);
            }
            let links = self.links();
            if interrupt::is_requested() && start.elapsed() > 2 * HEAD_START {
                bail!(Interrupted);
            } else if links.taken > 0 || !links.parked.is_empty() {
                last_hope = Instant::now();
            } else if last_hope.elapsed() > self.patience {
                let why =
                    why.unwrap_or_else(|| anyhow!("none with the key {:?} is free", self.key));
                let seconds = self.patience.as_secs_f64();
                bail!("no device in {seconds} s (OPGAUGE_DEVICE_WAIT sets that time): {why:#}");
            }
        }
    }

    /// Gives `None` while a request stands in the tracker's queue.
    fn open(&self, queue: &mut Option<Tracker>) -> Result<Option<Link>, Trouble> {
        let open = |place: &str, key: &str| Link::open(place, key, &self.backend, self.patience);
        if !self.is_tracker {
            return open(&self.place, &self.key).map(Some);
        }
        let lost = |error: anyhow::Error| Trouble::Lost(error.context("the tracker"));
        let mut tracker = queue.take().map_or_else(|| self.join_queue(), Ok).map_err(lost)?;
        let Some((place, ticket)) = tracker.granted().map_err(lost)? else {
            *queue = Some(tracker);
            return Ok(None);
        };
        // An offer can outlive its device, and the next one may be good.
        open(&place, &ticket).map(Some).map_err(|trouble| match trouble {
            Trouble::Lost(error) => Trouble::Busy(error.context(format!("device {place}"))),
            Trouble::Raised(why) => Trouble::Raised(format!("device {place}: {why}")),
            other => other,
        })
    }

    fn join_queue(&self) -> Result<Tracker> {
        let mut tracker = Tracker::connect(&self.place)?;
        tracker.request(&self.key).map(|()| tracker)
    }
}
