//! The backends `rpc://` and `tracker://`. A request whose device is lost is sent again to another,
//! so the rest of the harness sees exactly one outcome for it.

pub mod address;
mod link;
mod pool;
pub mod socket;
pub mod tracker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fmt};

use address::Address;
use anyhow::{Context, Result, bail};
use link::Trouble;
use opgauge_runtime::internal::codec::MAX_PACKET;
use opgauge_runtime::internal::worker::{File, Request};
use pool::Pool;

use super::driver::{Driver, Route};
use super::{Ending, Outcome, built_in};
use crate::support::files;

const DEVICE_WAIT: Duration = Duration::from_secs(30);
/// A request that has taken this many devices down with it is to blame.
const MOST_LOSSES: u32 = 3;
/// After this many tries, the servers' sessions are too short for a request.
const MOST_TRIES: u32 = 8;

/// The name of the backend on the device, or the name itself if it is local.
pub fn inner_name(name: &str) -> &str {
    let address = address::is_remote(name).then(|| Address::parse(name).ok()).flatten();
    address.map_or(name, |address| address.backend)
}

/// How many seconds one generated case may take. What is not built in gets the longest of the local defaults.
pub fn timeout(name: &str) -> u64 {
    built_in::timeout(inner_name(name)).unwrap_or(30)
}

#[derive(Clone)]
pub struct Remote {
    name: String,
    pool: Arc<Pool>,
}

impl Remote {
    pub fn new(name: &str) -> Result<Self> {
        let patience = match env::var("OPGAUGE_DEVICE_WAIT") {
            Err(env::VarError::NotPresent) => DEVICE_WAIT,
            text => (text.ok().and_then(|text| text.parse().ok()))
                .filter(|seconds| (0.0..1e9).contains(seconds))
                .map(Duration::from_secs_f64)
                .context("OPGAUGE_DEVICE_WAIT is not a number of seconds")?,
        };
        Ok(Self { name: name.into(), pool: Pool::new(&Address::parse(name)?, patience).into() })
    }

    fn cannot_start(&self) -> String {
        format!("backend {} cannot start", self.name)
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Route for Remote {
    fn start(&self) -> Result<(Box<dyn Driver>, String)> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Relaxed) + 1;
        let lease = self.pool.take(id).with_context(|| self.cannot_start())?;
        let version = lease.link.fields("name").collect();
        let operators = lease.link.fields("operator").map(str::to_owned).collect();
        lease.park(id);
        let user =
            User { remote: self.clone(), id, operators, wants_fresh: false, encoded: Vec::new() };
        Ok((Box::new(user), version))
    }

    fn capacity(&self) -> Result<Option<usize>> {
        self.pool.capacity().map(Some).with_context(|| self.cannot_start())
    }
}

/// One thread's use of the pool.
struct User {
    remote: Remote,
    id: u64,
    operators: Vec<String>,
    wants_fresh: bool,
    encoded: Vec<u8>,
}

impl Driver for User {
    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Outcome> {
        self.encoded.clear();
        encode_with_contents(request, &mut self.encoded)?;
        let (name, mut losses, mut tries) = (&self.remote.name, 0, 0);
        loop {
            let mut lease =
                self.remote.pool.take(self.id).with_context(|| format!("backend {name}"))?;
            if std::mem::take(&mut self.wants_fresh) && !lease.link.renew() {
                continue;
            }
            let trouble = match lease.link.run(&self.encoded, timeout) {
                Ok(reply) => {
                    lease.park(self.id);
                    return Ok(Outcome::of(reply, request, timeout));
                }
                Err(trouble) => trouble,
            };
            let place = &lease.link.place;
            tries += 1;
            losses += u32::from(matches!(trouble, Trouble::Lost(_)));
            match trouble {
                Trouble::Hung => return Ok(Ending::Hung(timeout).into()),
                Trouble::Raised(why) if lease.link.is_supervised => bail!("device {place}: {why}"),
                Trouble::Raised(why) => return Ok(Ending::Crashed(why).into()),
                Trouble::Fatal(error) => return Err(error.context(format!("device {place}"))),
                Trouble::Busy(why) if tries >= MOST_TRIES => {
                    bail!("device {place}: no session lasts long enough for one case: {why:#}")
                }
                Trouble::Lost(why) | Trouble::Busy(why) => {
                    crate::support::text::note(format_args!("lost device {place}: {why:#}"));
                }
            }
            if losses == MOST_LOSSES {
                return Ok(
                    Ending::Crashed("the device is lost each time it runs this".into()).into()
                );
            }
        }
    }

    fn retire(&mut self) {
        self.wants_fresh = true;
    }

    fn operators(&self) -> Vec<String> {
        self.operators.clone()
    }
}

impl Drop for User {
    fn drop(&mut self) {
        self.remote.pool.close(self.id);
    }
}

/// A path means nothing on another machine.
fn encode_with_contents(request: &Request, out: &mut Vec<u8>) -> Result<()> {
    let read = |file| match file {
        Some(File::Path(path)) => files::read(path.as_ref(), MAX_PACKET).map(Some),
        _ => Ok(None),
    };
    let (program, weights) = (read(Some(request.program))?, read(request.weights)?);
    let request = Request {
        program: program.as_deref().map_or(request.program, File::Bytes),
        weights: weights.as_deref().map(File::Bytes).or(request.weights),
        executions: request.executions[..].into(),
        ..request.clone()
    };
    request.encode(out);
    Ok(())
}
