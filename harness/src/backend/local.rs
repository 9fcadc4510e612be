//! The supervisor of one worker process: it owns the deadlines, and restarts a worker that dies.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use opgauge_runtime::internal::codec::{self, Packet, Value};
use opgauge_runtime::internal::trace::SPOOL_VARIABLE;
use opgauge_runtime::internal::worker::{self, Cause, Reply, Request, Stop};
use opgauge_runtime::internal::{Child, Progress, backends};

use super::runner::{Description, Queued, Runner, settled};
use crate::support::interrupt::{self, Interrupted};
use crate::support::memory::release;

/// Set for a worker, so that a test program can tell that it was started as one.
pub const WORKER_VARIABLE: &str = "OPGAUGE_WORKER";
/// Importing PyTorch on a busy machine with a cold disk takes a good part of this.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// After Ctrl-C, a request that takes longer than this is given up.
const PATIENCE: Duration = Duration::from_millis(500);

/// How to start a worker.
#[derive(Clone)]
pub struct Launch {
    /// The backend's, for messages.
    pub name: String,
    pub words: Vec<OsString>,
    pub spool: Option<PathBuf>,
}

impl Launch {
    pub fn new(name: &str, words: Vec<OsString>) -> Self {
        Self { name: name.into(), words, spool: None }
    }

    pub fn start(&self) -> Result<Local> {
        let (worker, description) = Worker::start(self)?;
        Ok(Local { launch: self.clone(), worker: Some(worker), description, encoded: Vec::new() })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).env(WORKER_VARIABLE, "1");
        // There is a worker for each core already, and adapters fork, which threads do not survive.
        command.envs(
            ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"].map(|name| (name, "1")),
        );
        // Asking CUDA itself whether it has a device would keep every later fork from using it.
        command.env("PYTORCH_NVML_BASED_CUDA_CHECK", "1");
        // ONNX Runtime reads it as it loads.
        command.env("ORT_DISABLE_TELEMETRY", "1");
        command.envs(self.spool.iter().map(|path| (SPOOL_VARIABLE, path)));
        command
    }
}

pub struct Local {
    launch: Launch,
    worker: Option<Worker>,
    description: Description,
    encoded: Vec<u8>,
}

impl Local {
    /// Calls one of the worker's functions that answer with a [`Reply`].
    pub fn call(&mut self, function: &str, args: Vec<Value>, timeout: Duration) -> Result<Reply> {
        self.reply_to(function, args, timeout).map(|reply| settled(reply, 0, timeout))
    }

    fn worker(&mut self) -> Result<&mut Worker> {
        Ok(match &mut self.worker {
            Some(worker) => worker,
            none => none.insert(Worker::start(&self.launch)?.0),
        })
    }

    fn reply_to(&mut self, function: &str, args: Vec<Value>, timeout: Duration) -> Result<Reply> {
        let worker = self.worker()?;
        let handle = if function == worker::RUN { Ok(worker.run) } else { worker.find(function) };
        let reply = handle.and_then(|function| {
            worker.exchange(&Packet::Call { function, args }, timeout).and_then(reply_in)
        });
        worker.release();
        match reply {
            Ok(reply) => Ok(Reply { stderr: worker.child.take_stderr(), ..reply }),
            Err(fault) => self.give_up(fault, timeout),
        }
    }

    /// Ends the worker, and answers in its place.
    fn give_up(&mut self, fault: Fault, timeout: Duration) -> Result<Reply> {
        let mut child = self.worker.take().expect("only a worker has faults").child;
        let exit = child.stop();
        let stop = match fault {
            Fault::Late => Stop::Hung(timeout),
            Fault::Ended => Stop::Crashed(exit.to_string()),
            Fault::Garbled(why) => Stop::Crashed(format!("the worker broke the protocol: {why}")),
            Fault::Interrupted => bail!(Interrupted),
        };
        Ok(Reply { stderr: child.take_stderr(), ..stop.into() })
    }
}

/// That is the user's mistake, and no refusal of the case.
fn check_trace_file(reply: &Reply) -> Result<()> {
    if let (Some(Stop::Refused(why)), Some(Cause::TraceFileLost)) = (&reply.stop, reply.cause) {
        bail!("HL_TRACE_FILE: {why}");
    }
    Ok(())
}

fn reply_in(values: Vec<Value>) -> Result<Reply, Fault> {
    match values[..] {
        [_, Value::Bytes(bytes)] => {
            Reply::decode(bytes).map_err(|error| Fault::Garbled(error.to_string()))
        }
        _ => Err(Fault::Garbled("the reply holds no bytes".into())),
    }
}

impl Runner for Local {
    fn description(&self) -> &Description {
        &self.description
    }

    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Reply> {
        let mut encoded = std::mem::take(&mut self.encoded);
        request.encode(&mut encoded);
        let reply = self.reply_to(worker::RUN, vec![Value::Bytes(&encoded)], timeout)?;
        release(&mut encoded);
        self.encoded = encoded;
        check_trace_file(&reply)?;
        Ok(settled(reply, request.executions.len(), timeout))
    }

    fn run_all(&mut self, requests: &[Queued], take: &mut dyn FnMut(Reply) -> bool) -> Result<()> {
        // A session may have changed its worker for one that waits.
        let most = if self.description.pipelines { usize::MAX } else { 1 };
        let (requests, worker) = (&requests[..most.min(requests.len())], self.worker()?);
        worker.release();
        for request in requests {
            let args = vec![Value::Bytes(&request.encoded)];
            Packet::Call { function: worker.run, args }.encode(&mut worker.sent);
        }
        let mut waiting = requests.iter();
        while let Some((worker, request)) = self.worker.as_mut().zip(waiting.next()) {
            let reply = match worker.receive(request.timeout).and_then(reply_in) {
                // What was printed may be of other requests too. A crash that does not come again has no more.
                Ok(reply) if matches!(reply.stop, Some(Stop::Died(_) | Stop::Crashed(_))) => {
                    Reply { stderr: worker.child.take_stderr(), ..reply }
                }
                Ok(reply) => reply,
                Err(fault) => self.give_up(fault, request.timeout)?,
            };
            check_trace_file(&reply).inspect_err(|_| self.worker = None)?;
            if !take(request.settled(reply)) && waiting.len() > 0 {
                self.worker = None;
            }
        }
        if let Some(worker) = &mut self.worker {
            worker.child.take_stderr();
            worker.release();
        }
        Ok(())
    }

    fn renew(&mut self) {
        let renewed =
            self.worker.as_mut().filter(|worker| worker.renew != 0).is_some_and(|worker| {
                let function = worker.renew;
                worker.exchange(&Packet::Call { function, args: Vec::new() }, START_TIMEOUT).is_ok()
            });
        self.worker.take_if(|_| !renewed);
    }

    fn restart(&mut self) {
        self.worker = None;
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
    /// The packets for it, and how much of them it has been given.
    sent: Vec<u8>,
    written: usize,
    /// What it has answered, and how much of that has been taken.
    received: Vec<u8>,
    taken: usize,
}

impl Worker {
    fn start(launch: &Launch) -> Result<(Self, Description)> {
        let cannot_start = || format!("backend {} cannot start", launch.name);
        let child = Child::spawn(launch.command())
            .with_context(|| format!("{}: cannot run {:?}", cannot_start(), launch.words[0]))?;
        let mut worker = Self {
            child,
            run: 0,
            renew: 0,
            sent: Vec::new(),
            written: 0,
            received: Vec::new(),
            taken: 0,
        };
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

    fn greet(&mut self) -> Result<Description, Fault> {
        self.exchange(&Packet::Init { version: codec::PROTOCOL_VERSION }, START_TIMEOUT)?;
        let function = self.find(worker::DESCRIBE)?;
        self.run = self.find(worker::RUN)?;
        self.renew = self.find(worker::RENEW)?;
        let description =
            match self.exchange(&Packet::Call { function, args: Vec::new() }, START_TIMEOUT)?[..] {
                [_, Value::Text(text)] => Description::parse(text),
                _ => None,
            };
        description.ok_or_else(|| {
            Fault::Garbled(format!("the worker does not speak protocol {}", worker::PROTOCOL))
        })
    }

    fn find(&mut self, name: &str) -> Result<u64, Fault> {
        match self.exchange(&Packet::GetGlobal { name }, START_TIMEOUT)?[..] {
            [Value::Pointer(handle)] => Ok(handle),
            _ => Err(Fault::Garbled(format!("the worker gave no handle for {name}"))),
        }
    }

    /// Sends a packet and waits for the values of its reply.
    fn exchange(&mut self, packet: &Packet, timeout: Duration) -> Result<Vec<Value<'_>>, Fault> {
        self.release();
        packet.encode(&mut self.sent);
        self.receive(timeout)
    }

    /// Forgets all packets. None may be in flight.
    fn release(&mut self) {
        [&mut self.sent, &mut self.received].into_iter().for_each(release);
        (self.written, self.taken) = (0, 0);
    }

    /// Waits for the values of the next reply, and meanwhile goes on sending.
    fn receive(&mut self, timeout: Duration) -> Result<Vec<Value<'_>>, Fault> {
        let garbled = |error: &dyn std::fmt::Display| Fault::Garbled(error.to_string());
        let (mut unsent, start, mut progress) =
            (&self.sent[self.written..], Instant::now(), Progress::Running);
        if !unsent.is_empty() {
            self.child.offer(&mut unsent);
        }
        let len = loop {
            if let Some((header, body)) = self.received[self.taken..].split_first_chunk()
                && let len = codec::body_len(*header).map_err(|error| garbled(&error))?
                && body.len() >= len
            {
                break len;
            }
            self.received.drain(..std::mem::take(&mut self.taken));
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
        };
        self.written = self.sent.len() - unsent.len();
        self.taken += 8 + len;
        let body = &self.received[self.taken - len..self.taken];
        match Packet::decode(body).map_err(|error| garbled(&error))? {
            Packet::Return(values) => Ok(values),
            Packet::Exception(message) => Err(garbled(&message)),
            _ => Err(garbled(&"the reply is not a result")),
        }
    }
}

/// Makes this process the worker of a built-in backend, or of the library of `onnxruntime`.
pub fn serve_built_in(name: &str, library: Option<PathBuf>) -> Result<()> {
    if let Some(library) = library {
        return super::onnx::serve(&library);
    }
    let title = format!("opgauge {name} {}", env!("CARGO_PKG_VERSION"));
    Ok(opgauge_runtime::serve(&title, &mut *backends::make(name)?)?)
}
