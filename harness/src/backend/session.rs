//! The supervisor of one worker process: it owns the deadlines, and restarts a worker that dies.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use opgauge_runtime::internal::codec::{self, Packet, Value};
use opgauge_runtime::internal::worker::{self, Reply, Request, Stop};
use opgauge_runtime::internal::{Child, Progress};

use super::driver::Driver;
use super::{Ending, Limits, Outcome, Target};
use crate::format::pte::Model;
use crate::support::interrupt::{self, Interrupted};
use crate::support::memory::release;
use crate::support::text::printable;

/// Importing PyTorch on a busy machine with a cold disk takes a good part of this.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// After Ctrl-C, a request that takes longer than this is given up.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Session {
    backend: Target,
    /// It stands in for the worker.
    pub driver: Option<Box<dyn Driver>>,
    worker: Option<Worker>,
    /// The backend's own name and version.
    pub version: String,
    /// Empty if the backend cannot tell.
    operators: HashSet<String>,
    request: Vec<u8>,
}

impl Session {
    pub(super) fn start(backend: Target) -> Result<Self> {
        let (worker, driver, description) = match &backend.route {
            Some(route) => {
                route.start().map(|(driver, name)| (None, Some(driver), format!("name {name}")))?
            }
            None => Worker::start(&backend).map(|(worker, text)| (Some(worker), None, text))?,
        };
        let field = |name: &'static str| {
            description.lines().filter_map(move |line| line.strip_prefix(name)).map(str::to_owned)
        };
        let of_driver = driver.iter().flat_map(|driver| driver.operators());
        let version = printable(&field("name ").collect::<String>());
        let operators = field("operator ").chain(of_driver).collect();
        Ok(Self { backend, driver, worker, version, operators, request: Vec::new() })
    }

    pub fn has(&self, operator: &str) -> bool {
        self.operators.is_empty() || self.operators.contains(operator)
    }

    pub fn operators(&self) -> impl Iterator<Item = &str> {
        self.operators.iter().map(String::as_str)
    }

    pub fn is_pytorch(&self) -> bool {
        self.backend.inner_name() == "torch"
    }

    /// Makes sure that the next request meets a process which has run nothing.
    pub fn retire(&mut self) {
        if let Some(driver) = &mut self.driver {
            return driver.retire();
        }
        let renewed =
            self.worker.as_mut().filter(|worker| worker.renew != 0).is_some_and(|worker| {
                let function = worker.renew;
                worker.exchange(&Packet::Call { function, args: Vec::new() }, START_TIMEOUT).is_ok()
            });
        self.worker.take_if(|_| !renewed);
    }

    /// Like `retire`, but where it can, with a process that is no fork and so has other addresses.
    pub fn restart(&mut self) {
        self.worker = None;
        self.retire();
    }

    /// Fails only if no worker can be started, or on Ctrl-C.
    pub fn run(&mut self, request: &Request, timeout: Duration) -> Result<Outcome> {
        if let Some(driver) = &mut self.driver {
            return driver.run(request, timeout);
        }
        let worker = match &mut self.worker {
            Some(worker) => worker,
            none => none.insert(Worker::start(&self.backend)?.0),
        };
        request.encode(&mut self.request);
        let call = Packet::Call { function: worker.run, args: vec![Value::Bytes(&self.request)] };
        let reply = worker.exchange(&call, timeout).and_then(|values| match values[..] {
            [_, Value::Bytes(bytes)] => {
                Reply::decode(bytes).map_err(|error| Fault::Garbled(error.to_string()))
            }
            _ => Err(Fault::Garbled("the reply holds no bytes".into())),
        });
        [&mut self.request, &mut worker.sent, &mut worker.received].into_iter().for_each(release);
        let ending = match reply {
            Ok(reply) => {
                if let Some(Stop::Refused(why)) = &reply.stop
                    && let Some(why) = opgauge_runtime::trace::lost_file(why)
                    && request.trace.is_none()
                {
                    // That is no fault of the kernel's.
                    bail!("HL_TRACE_FILE: {why}");
                }
                let reply = Reply { stderr: worker.child.take_stderr(), ..reply };
                return Ok(Outcome::of(reply, request, timeout));
            }
            Err(Fault::Late) => Ending::Hung(timeout),
            Err(Fault::Ended) => Ending::Crashed(worker.child.stop().to_string()),
            Err(Fault::Garbled(why)) => {
                Ending::Crashed(format!("the worker broke the protocol: {why}"))
            }
            Err(Fault::Interrupted) => {
                self.worker = None;
                bail!(Interrupted);
            }
        };
        worker.child.stop();
        let stderr = worker.child.take_stderr();
        self.worker = None;
        Ok(Outcome { stderr, ..ending.into() })
    }
}

/// Why a request got no proper reply. The worker is of no further use.
enum Fault {
    Late,
    Ended,
    Garbled(String),
    Interrupted,
}

struct Worker {
    child: Child,
    run: u64,
    /// Zero if the worker lacks it.
    renew: u64,
    sent: Vec<u8>,
    received: Vec<u8>,
}

impl Worker {
    fn start(backend: &Target) -> Result<(Self, String)> {
        let cannot_start = || format!("backend {} cannot start", backend.name);
        let child = Child::spawn(backend.command())
            .with_context(|| format!("{}: cannot run {:?}", cannot_start(), backend.command[0]))?;
        let mut worker = Self { child, run: 0, renew: 0, sent: Vec::new(), received: Vec::new() };
        let why = match worker.greet() {
            Ok(description) => {
                worker.child.take_stderr();
                return Ok((worker, description));
            }
            Err(Fault::Interrupted) => bail!(Interrupted),
            Err(Fault::Late) => format!("no answer in {} s", START_TIMEOUT.as_secs()),
            Err(Fault::Ended) => worker.child.stop().to_string(),
            Err(Fault::Garbled(why)) => why,
        };
        worker.child.stop();
        Err(anyhow!("{}: {why}\n{}", cannot_start(), worker.child.take_stderr().trim()))
    }

    fn greet(&mut self) -> Result<String, Fault> {
        self.exchange(&Packet::Init { version: codec::PROTOCOL_VERSION }, START_TIMEOUT)?;
        let mut find = |name| match self.exchange(&Packet::GetGlobal { name }, START_TIMEOUT)?[..] {
            [Value::Pointer(handle)] => Ok(handle),
            _ => Err(Fault::Garbled(format!("the worker gave no handle for {name}"))),
        };
        let describe = find(worker::DESCRIBE)?;
        (self.run, self.renew) = (find(worker::RUN)?, find(worker::RENEW)?);
        match self
            .exchange(&Packet::Call { function: describe, args: Vec::new() }, START_TIMEOUT)?[..]
        {
            [_, Value::Text(text)]
                if text
                    .lines()
                    .any(|line| line.strip_prefix("protocol ") == Some(worker::PROTOCOL)) =>
            {
                Ok(text.into())
            }
            _ => Err(Fault::Garbled(format!(
                "the worker does not speak protocol {}",
                worker::PROTOCOL
            ))),
        }
    }

    /// Sends a packet and waits for the values of its reply.
    fn exchange(&mut self, packet: &Packet, timeout: Duration) -> Result<Vec<Value<'_>>, Fault> {
        let garbled = |error: &dyn std::fmt::Display| Fault::Garbled(error.to_string());
        self.sent.clear();
        self.received.clear();
        packet.encode(&mut self.sent);
        let (mut unsent, start, mut progress) = (&self.sent[..], Instant::now(), Progress::Running);
        self.child.offer(&mut unsent);
        loop {
            if let Some((header, body)) = self.received.split_first_chunk()
                && body.len() >= codec::body_len(*header).map_err(|error| garbled(&error))?
            {
                break;
            }
            match progress {
                Progress::Late => return Err(Fault::Late),
                Progress::Ended => return Err(Fault::Ended),
                Progress::Running if interrupt::is_urgent() && start.elapsed() > PATIENCE => {
                    return Err(Fault::Interrupted);
                }
                Progress::Running => {
                    progress = self
                        .child
                        .pump(&mut unsent, &mut self.received, start + timeout)
                        .map_err(|error| garbled(&error))?
                }
            }
        }
        match Packet::decode(&self.received[8..]).map_err(|error| garbled(&error))? {
            Packet::Return(values) => Ok(values),
            Packet::Exception(message) => Err(garbled(&message)),
            _ => Err(garbled(&"the reply is not a result")),
        }
    }
}

impl Model {
    /// Runs the method once.
    pub fn run(&self, session: &mut Session, limits: Limits) -> Result<Outcome> {
        session.run(&self.request(limits.memory), limits.timeout)
    }
}
