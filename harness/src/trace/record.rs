//! Getting a trace out of a backend, even from a worker that dies.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use opgauge_runtime::internal::trace::{TraceFile, Wanted, packet};
use opgauge_runtime::internal::worker::{self, Reply, Request, Stop};
use opgauge_runtime::trace::Level;
use tempfile::NamedTempFile;

use super::Reader;
use crate::backend::{Runner, Target};
use crate::case::Case;
use crate::format::pte::Pte;
use crate::oracle::Symptom;
use crate::support::interrupt;

/// A file that a worker on this machine writes its trace to as it goes. Any other sends it in its reply.
pub struct Recording(NamedTempFile);

impl Recording {
    pub fn new() -> Result<Self> {
        let spool = tempfile::Builder::new().prefix("opgauge-trace-").tempfile();
        spool.map(Self).context("cannot make a temporary file for the trace")
    }

    pub fn start(&self, backend: &Target) -> Result<Box<dyn Runner>> {
        backend.start_spooling(Some(self.0.path().into()))
    }

    /// The trace of a request that asked for one, unless the backend gave none.
    pub fn finish(mut self, reply: &mut Reply) -> Result<Option<File>> {
        if let Some(sent) = reply.trace.take() {
            let sent = sent.map_err(|why| anyhow!(why))?;
            self.0.write_all(&sent).context("cannot keep the trace in a temporary file")?;
        }
        let mut file = self.0.into_file();
        file.rewind()?;
        Ok((file.metadata()?.len() > 0).then_some(file))
    }
}

/// Adds a trace to the end of a file, a whole number of packets at a time, as a worker would.
pub fn append(packets: File, path: &Path) -> Result<()> {
    let file = File::options().append(true).create(true).open(path);
    let mut file = TraceFile::new(file.with_context(|| path.display().to_string())?);
    let (mut reader, mut batch) = (Reader::new(packets, "the worker's trace"), Vec::new());
    let offset = file.claim_ids();
    // Ids go round from the greatest to 1, and 0 is "no parent".
    let shifted = |id: i32| match i64::from(id) {
        0 => 0,
        id => ((id - 1 + i64::from(offset)) % i64::from(i32::MAX) + 1) as i32,
    };
    loop {
        let next = reader.next()?;
        if let Some(packet::Packet { id, event, .. }) = &next {
            packet::encode(shifted(*id), &event.under(shifted(event.parent())), &mut batch);
        }
        if next.is_none() || batch.len() >= 1 << 20 {
            file.write_all(&batch).with_context(|| path.display().to_string())?;
            batch.clear();
        }
        if next.is_none() {
            return Ok(());
        }
    }
}

/// Runs every step of a case as it stands, and asks for its trace.
pub fn run_case(
    runner: &mut dyn Runner,
    case: &Case,
    level: Level,
    timeout: Duration,
) -> Result<Reply> {
    let executions: Vec<_> = (0..case.steps.len()).map(|step| case.input_tensors(step)).collect();
    let mut pte = Pte::default();
    let request = Request {
        poison: Some(case.memory.poison as u8),
        trace: Some(Wanted { level, operators: Vec::new() }),
        ..Request::new(worker::File::Bytes(pte.write(case).0), &executions)
    };
    runner.run(&request, timeout)
}

/// Runs a case that crashes or hangs once more, and gives its trace up to the operator that died.
pub fn of_death(backend: &Target, case: &Case, symptom: Symptom) -> Result<Option<Vec<u8>>> {
    let timeout = match symptom {
        _ if !backend.capabilities.traces || interrupt::is_urgent() => return Ok(None),
        Symptom::Crash => backend.capabilities.timeout,
        // The hang is established, so this has only to be long enough to reach it.
        Symptom::Hang => Duration::from_secs(1),
        _ => return Ok(None),
    };
    let exposed = (!case.is_exposed()).then(|| case.exposed());
    for case in [Some(case), exposed.as_ref()].into_iter().flatten() {
        let recording = Recording::new()?;
        // The finding matters more than its trace.
        let Ok(mut runner) = recording.start(backend) else { break };
        let mut reply = run_case(&mut *runner, case, Level::Values, timeout)?;
        drop(runner);
        if let Some(Stop::Crashed(_) | Stop::Hung(_)) = reply.stop
            && let Some(mut file) = recording.finish(&mut reply)?
        {
            let mut trace = Vec::new();
            file.read_to_end(&mut trace)?;
            return Ok(Some(trace));
        }
    }
    Ok(None)
}

/// What a finding's note says of its trace.
pub const DEATH_NOTE: &str = "\n`trace.bin` is the trace up to the operator that never returned; `opgauge trace dump` prints it.\n";
