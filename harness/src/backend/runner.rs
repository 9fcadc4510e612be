//! The one interface to a backend that has been started.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use opgauge_runtime::internal::Exit;
use opgauge_runtime::internal::worker::{PROTOCOL, PTE, Reply, Request, Stop};

use serde::{Deserialize, Serialize};

use crate::support::text::printable;

/// Carries out requests, in order.
pub trait Runner: Send {
    fn description(&self) -> &Description;

    /// A crash or a hang is a reply like any other. An error means that nothing more can run.
    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Reply>;

    /// Sends the requests without waiting, and gives `take` each reply until that returns false. It may end sooner,
    /// as when its worker is lost. Only for a runner whose description says that it pipelines.
    fn run_all(
        &mut self,
        _requests: &[Queued],
        _take: &mut dyn FnMut(Reply) -> bool,
    ) -> Result<()> {
        Ok(())
    }

    /// Makes sure that the next request meets a process which has run nothing.
    fn renew(&mut self) {}

    /// The same, but where it can, with a process that is no fork and so has other addresses.
    fn restart(&mut self) {
        self.renew();
    }

    // The rest is for backends that export their programs in batches.

    /// Starts now whatever would otherwise be started at its first use.
    fn warm_up(&mut self) -> Result<()> {
        Ok(())
    }

    /// Exports these graphs together, ahead of their requests.
    fn prepare(&mut self, _graphs: &[Vec<u8>]) -> Result<()> {
        Ok(())
    }

    /// Like `run`, which exports as [`Export::Stock`].
    fn run_as(&mut self, _export: Export, request: &Request, timeout: Duration) -> Result<Reply> {
        self.run(request, timeout)
    }

    /// Whether the last request ran as part of a batch, and so may owe a failure to the others.
    fn was_batched(&self) -> bool {
        false
    }

    /// How the last request's program was split, if a partitioner did that.
    fn parts(&self) -> Option<&Parts> {
        None
    }

    /// What the backend's own quantizer makes of each graph, as a fixture, or why it makes nothing.
    fn quantize(&mut self, graphs: &[Vec<u8>]) -> Result<Vec<Result<String, String>>> {
        Ok(vec![Err("the backend has no quantizer".into()); graphs.len()])
    }
}

/// A request that holds its own program.
pub struct Queued {
    pub encoded: Vec<u8>,
    executions: usize,
    /// It counts from the reply before.
    pub timeout: Duration,
}

impl Queued {
    pub fn new(request: &Request, timeout: Duration) -> Self {
        let mut encoded = Vec::with_capacity(4096);
        request.encode(&mut encoded);
        Self { encoded, executions: request.executions.len(), timeout }
    }

    pub fn settled(&self, reply: Reply) -> Reply {
        settled(reply, self.executions, self.timeout)
    }
}

/// The names of the operators that a delegate took, and of those that it left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parts {
    pub inside: Vec<String>,
    pub outside: Vec<String>,
}

/// How far the export of a program may differ from a user's, once some have been prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    /// It may be part of a batch, and steps that have nothing to do are skipped.
    Batched,
    /// It is exported alone, and those steps are skipped.
    Alone,
    Stock,
    /// As a user would with no partitioner.
    Undelegated,
}

/// What a backend says of itself.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// Its own name and version.
    pub version: String,
    /// Empty if it cannot tell.
    pub operators: BTreeSet<String>,
    /// Those that it takes, the one that it prefers first. Empty stands for `pte`.
    pub formats: Vec<String>,
    /// Its optimizer's passes that a request can turn off, in the order in which they run.
    pub passes: Vec<String>,
    /// It takes further requests before it has answered the first.
    pub pipelines: bool,
}

/// What follows `name` on each such line of the result of `opgauge.describe`.
pub fn fields<'a>(description: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    description.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '))
}

impl Description {
    pub fn named(version: &str) -> Self {
        Self { version: printable(version), ..Self::default() }
    }

    /// `None` if it is of another protocol.
    pub fn parse(text: &str) -> Option<Self> {
        fields(text, "protocol").any(|version| version == PROTOCOL).then(|| Self {
            operators: fields(text, "operator").map(Into::into).collect(),
            formats: fields(text, "format").map(Into::into).collect(),
            passes: fields(text, "pass").map(Into::into).collect(),
            pipelines: fields(text, "pipelining").any(|answer| answer == "yes"),
            ..Self::named(&fields(text, "name").collect::<String>())
        })
    }

    pub fn has(&self, operator: &str) -> bool {
        self.operators.is_empty() || self.operators.contains(operator)
    }

    pub fn formats(&self) -> impl Iterator<Item = &str> {
        self.formats.iter().map(String::as_str).chain(self.formats.is_empty().then_some(PTE))
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "protocol {PROTOCOL}\nname {}", self.version)?;
        if self.pipelines {
            writeln!(f, "pipelining yes")?;
        }
        self.formats.iter().try_for_each(|format| writeln!(f, "format {format}"))?;
        self.passes.iter().try_for_each(|pass| writeln!(f, "pass {pass}"))?;
        self.operators.iter().try_for_each(|operator| writeln!(f, "operator {operator}"))
    }
}

/// A worker's reply, with what only its supervisor knows. It has a stop, or else all its executions.
pub fn settled(reply: Reply, executions: usize, timeout: Duration) -> Reply {
    let crashed = |exit: Exit| Some(Stop::Crashed(exit.to_string()));
    let stop = match reply.stop {
        None if reply.executions.len() != executions => {
            Some(Stop::Crashed("the worker skipped an execution".into()))
        }
        Some(Stop::Died(signal @ 1..)) => crashed(Exit::Signal(signal)),
        Some(Stop::Died(code)) => crashed(Exit::Code(code.saturating_neg())),
        Some(Stop::Hung(_)) => Some(Stop::Hung(timeout)),
        other => other,
    };
    Reply { stop, ..reply }
}
