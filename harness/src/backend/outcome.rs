//! What came of one request to a backend.

use std::time::Duration;

use opgauge_runtime::Tensor;
use opgauge_runtime::internal::Exit;
use opgauge_runtime::internal::worker::{Reply, Request, Stop};

use crate::oracle::Symptom;

/// How a request ended.
#[derive(Clone, Debug)]
pub enum Ending {
    Finished { memory: Option<Vec<u8>> },
    NotLoaded(String),
    Refused(String),
    Unsupported(String),
    Crashed(String),
    Hung(Duration),
}

impl Ending {
    /// The failure of a valid program that ended so, or why it is unsupported.
    pub fn symptom(self, stderr: &str) -> Result<(Symptom, String), String> {
        // ExecuTorch gives its reasons only on stderr, behind a time and a place in its source.
        let said = stderr.lines().map(str::trim).find(|line| !line.is_empty());
        let said = said.filter(|line| !line.starts_with("Traceback "));
        let said = said.map(|line| {
            line.split_once("] ")
                .filter(|(place, _)| place.contains(".cpp:") || place.contains(".h:"))
                .map_or(line, |(_, rest)| rest)
        });
        let with_reason = |what: String| {
            format!("{:.400}", said.map_or(what.clone(), |said| format!("{what}: {said}")))
        };
        match self {
            Self::NotLoaded(why) | Self::Refused(why) => {
                Ok((Symptom::Refused, with_reason(why.lines().next().unwrap_or("refused").into())))
            }
            Self::Crashed(how) => Ok((Symptom::Crash, with_reason(how))),
            Self::Hung(waited) => {
                Ok((Symptom::Hang, format!("no answer in {} s", waited.as_secs_f64())))
            }
            Self::Unsupported(why) => Err(why),
            Self::Finished { .. } => Err("it finished".into()),
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    /// The outputs of each execution that finished.
    pub executions: Vec<Vec<Tensor>>,
    pub ending: Ending,
    pub stderr: String,
    /// If it was timed: the seconds of an execution in each repeat.
    pub seconds: Vec<f64>,
    /// If it was profiled: the encoded profile.
    pub profile: Option<Vec<u8>>,
    /// If it was traced: the packets that are not in the worker's spool, or why some were lost.
    pub trace: Option<Result<Vec<u8>, String>>,
}

impl From<Ending> for Outcome {
    fn from(ending: Ending) -> Self {
        Self {
            executions: Vec::new(),
            ending,
            stderr: String::new(),
            profile: None,
            trace: None,
            seconds: Vec::new(),
        }
    }
}

impl Outcome {
    pub fn of(reply: Reply, request: &Request, timeout: Duration) -> Self {
        let Reply { executions, stop, memory, seconds, stderr, profile, trace } = reply;
        let ending = match stop {
            None if executions.len() == request.executions.len() => Ending::Finished { memory },
            None => Ending::Crashed("the worker skipped an execution".into()),
            Some(Stop::NotLoaded(why)) => Ending::NotLoaded(why),
            Some(Stop::Refused(why)) => Ending::Refused(why),
            Some(Stop::Unsupported(why)) => Ending::Unsupported(why),
            Some(Stop::Died(signal @ 1..)) => Ending::Crashed(Exit::Signal(signal).to_string()),
            Some(Stop::Died(code)) => {
                Ending::Crashed(Exit::Code(code.saturating_neg()).to_string())
            }
            Some(Stop::Crashed(how)) => Ending::Crashed(how),
            Some(Stop::Hung) => Ending::Hung(timeout),
        };
        Self { executions, ending, stderr, seconds, profile, trace }
    }

    /// How a user's program failed, if it did. One that the backend does not take is an error.
    pub fn failure(&self, backend: &str) -> anyhow::Result<Option<String>> {
        let stderr = &self.stderr;
        match &self.ending {
            Ending::Finished { .. } => Ok(None),
            Ending::NotLoaded(why) | Ending::Unsupported(why) => {
                anyhow::bail!("backend {backend} cannot load it: {why}\n{stderr}")
            }
            failed => Ok(failed.clone().symptom("").ok().map(|(symptom, detail)| {
                format!("the execution failed on backend {backend} ({symptom}): {detail}\n{stderr}")
            })),
        }
    }

    /// What a server sends, so that its client gets this same outcome.
    pub fn into_reply(self) -> Reply {
        let Self { executions, ending, stderr, seconds, profile, trace } = self;
        let (stop, memory) = match ending {
            Ending::Finished { memory } => (None, memory),
            Ending::NotLoaded(why) => (Some(Stop::NotLoaded(why)), None),
            Ending::Refused(why) => (Some(Stop::Refused(why)), None),
            Ending::Unsupported(why) => (Some(Stop::Unsupported(why)), None),
            Ending::Crashed(how) => (Some(Stop::Crashed(how)), None),
            Ending::Hung(_) => (Some(Stop::Hung), None),
        };
        Reply { executions, stop, memory, seconds, stderr, profile, trace }
    }
}
