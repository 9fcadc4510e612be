//! The backends `rpc://` and `tracker://`. A request whose device is lost is sent again to another,
//! so the rest of the harness sees exactly one outcome for it.

pub mod address;
mod link;
mod pool;
pub mod socket;
pub mod tracker;

use std::env;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use address::Address;
use anyhow::{Context, Result, bail};
use link::Trouble;
use opgauge_runtime::internal::codec::MAX_PACKET;
use opgauge_runtime::internal::worker::{File, Reply, Request, Stop};
use pool::Pool;

use super::runner::{Description, Queued, Runner, settled};
use crate::support::files;

const DEVICE_WAIT: Duration = Duration::from_secs(30);
/// A request that has taken this many devices down with it is to blame.
const MOST_LOSSES: u32 = 3;
/// After this many tries, the servers' sessions are too short for a request.
const MOST_TRIES: u32 = 8;

#[derive(Clone)]
pub struct Remote {
    name: String,
    pool: Arc<Pool>,
}

impl Remote {
    pub fn new(name: &str, address: &Address) -> Result<Self> {
        let patience = match env::var("OPGAUGE_DEVICE_WAIT") {
            Err(env::VarError::NotPresent) => DEVICE_WAIT,
            text => (text.ok().and_then(|text| text.parse().ok()))
                .filter(|seconds| (0.0..1e9).contains(seconds))
                .map(Duration::from_secs_f64)
                .context("OPGAUGE_DEVICE_WAIT is not a number of seconds")?,
        };
        Ok(Self { name: name.into(), pool: Pool::new(address, patience).into() })
    }

    fn cannot_start(&self) -> String {
        format!("backend {} cannot start", self.name)
    }

    pub fn start(&self) -> Result<User> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Relaxed) + 1;
        let lease = self.pool.take(id).with_context(|| self.cannot_start())?;
        let description = lease.link.description.clone();
        lease.park(id);
        Ok(User { remote: self.clone(), id, description, wants_fresh: false, encoded: Vec::new() })
    }

    /// How many users can work at once.
    pub fn capacity(&self) -> Result<usize> {
        self.pool.capacity().with_context(|| self.cannot_start())
    }
}

/// One thread's use of the pool.
pub struct User {
    remote: Remote,
    id: u64,
    description: Description,
    wants_fresh: bool,
    encoded: Vec<u8>,
}

impl Runner for User {
    fn description(&self) -> &Description {
        &self.description
    }

    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Reply> {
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
                    return Ok(settled(reply, request.executions.len(), timeout));
                }
                Err(trouble) => trouble,
            };
            let place = &lease.link.place;
            tries += 1;
            losses += u32::from(matches!(trouble, Trouble::Lost(_)));
            match trouble {
                Trouble::Hung => return Ok(Stop::Hung(timeout).into()),
                Trouble::Raised(why) if lease.link.is_supervised => bail!("device {place}: {why}"),
                Trouble::Raised(why) => return Ok(Stop::Crashed(why).into()),
                Trouble::Fatal(error) => return Err(error.context(format!("device {place}"))),
                Trouble::Busy(why) if tries >= MOST_TRIES => {
                    bail!("device {place}: no session lasts long enough for one case: {why:#}")
                }
                Trouble::Lost(why) | Trouble::Busy(why) => note_loss(place, &why),
            }
            if losses == MOST_LOSSES {
                return Ok(Stop::Crashed("the device is lost each time it runs this".into()).into());
            }
        }
    }

    fn run_all(&mut self, requests: &[Queued], take: &mut dyn FnMut(Reply) -> bool) -> Result<()> {
        let name = &self.remote.name;
        let mut lease =
            self.remote.pool.take(self.id).with_context(|| format!("backend {name}"))?;
        if std::mem::take(&mut self.wants_fresh) && !lease.link.renew() {
            return Ok(());
        }
        // A tracker's devices need not be alike.
        let most = if lease.link.description.pipelines { usize::MAX } else { 1 };
        let ran = lease.link.run_all(&requests[..most.min(requests.len())], take);
        let place = &lease.link.place;
        match ran {
            Ok(true) => lease.park(self.id),
            Err(Trouble::Fatal(error)) => return Err(error.context(format!("device {place}"))),
            Err(Trouble::Lost(why) | Trouble::Busy(why)) => note_loss(place, &why),
            // The request that had no answer goes to `run` next.
            Ok(false) | Err(Trouble::Hung | Trouble::Raised(_)) => {}
        }
        Ok(())
    }

    fn renew(&mut self) {
        self.wants_fresh = true;
    }
}

impl Drop for User {
    fn drop(&mut self) {
        self.remote.pool.close(self.id);
    }
}

fn note_loss(place: &str, why: &anyhow::Error) {
    crate::support::text::note(format_args!("lost device {place}: {why:#}"));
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
