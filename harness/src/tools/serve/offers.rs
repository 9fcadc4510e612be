//! Keeps the server's free sessions on offer at TVM's tracker.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Server, announce, note};
use crate::backend::remote::tracker::Tracker;

const TICK: Duration = Duration::from_millis(20);
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// An offer that was handed to a client who has not come in this time is made again.
const NO_SHOW: Duration = Duration::from_secs(5);

struct Offer {
    /// `KEY:RANDOM`, with which the client that the tracker chose connects.
    ticket: String,
    last_unclaimed: Instant,
}

#[derive(Default)]
pub struct Offers(Mutex<Vec<Offer>>);

impl Offers {
    fn lock(&self) -> MutexGuard<'_, Vec<Offer>> {
        self.0.lock().expect("no thread panics with the lock")
    }

    pub fn has(&self, ticket: &str) -> bool {
        self.lock().iter().any(|offer| offer.ticket == ticket)
    }

    /// A ticket admits one client.
    pub fn redeem(&self, ticket: &str) -> bool {
        self.lock().extract_if(.., |offer| offer.ticket == ticket).count() > 0
    }

    /// Never returns. A tracker that is absent or restarts is dialled until it answers.
    pub fn keep_up(&self, server: &Server, tracker: &str, own: SocketAddr) {
        let mut has_complained = false;
        loop {
            let Err(error) = self.register(server, tracker, own, &mut has_complained);
            self.lock().clear();
            if !std::mem::replace(&mut has_complained, true) {
                note(format_args!("tracker {tracker}: {error:#}; trying again until it answers"));
            }
            thread::sleep(POLL_PERIOD);
        }
    }

    fn register(
        &self,
        server: &Server,
        address: &str,
        own: SocketAddr,
        has_complained: &mut bool,
    ) -> Result<std::convert::Infallible> {
        let (key, host) = (&server.settings.key, Some(own.ip()).filter(|ip| !ip.is_unspecified()));
        let mut tracker = Tracker::connect(address)?;
        tracker.introduce(key, host, own.port())?;
        let mut offer_free_sessions = |tracker: &mut Tracker| -> Result<()> {
            while self.lock().len() + server.slots.taken() < server.settings.offered {
                let ticket = format!("{key}:{:016x}", RandomState::new().hash_one(own));
                self.lock().push(Offer { ticket: ticket.clone(), last_unclaimed: Instant::now() });
                tracker.offer(key, host, own.port(), &ticket)?;
            }
            *has_complained = false;
            Ok(())
        };
        offer_free_sessions(&mut tracker)?;
        announce(format_args!("offered as {key} at tracker {address}"));
        let mut polled = Instant::now();
        loop {
            thread::sleep(TICK);
            if polled.elapsed() > POLL_PERIOD {
                let unclaimed = tracker.unclaimed()?;
                polled = Instant::now();
                self.lock().retain_mut(|offer| {
                    if unclaimed.contains(&offer.ticket) {
                        offer.last_unclaimed = polled;
                    }
                    polled - offer.last_unclaimed < NO_SHOW
                });
                let is_taken = server.slots.taken() >= server.settings.offered;
                if is_taken && tracker.waiting(key)? > 0 {
                    // In their stead, so that an idle session gives way.
                    server.slots.take(server.settings.offered, POLL_PERIOD / 4);
                }
            }
            offer_free_sessions(&mut tracker)?;
        }
    }
}
