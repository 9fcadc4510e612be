//! What it means that a backend stopped short.

use anyhow::{Result, bail};
use opgauge_runtime::internal::worker::{Cause, Reply, Stop};

use crate::oracle::{Failure, Skip, Symptom, Verdict};

/// The verdict on a valid program that did not finish, with this node to blame.
pub fn verdict_if_stopped(reply: &Reply, node: usize) -> Option<Verdict> {
    let with_reason = |what: &str| match reason(&reply.stderr) {
        Some(said) => format!("{:.400}", format!("{what}: {said}")),
        None => format!("{what:.400}"),
    };
    let (symptom, detail) = match reply.stop.as_ref()? {
        Stop::Unsupported(why) => return Some(Verdict::Unsupported(Skip::Declined, why.clone())),
        // What it printed is a traceback, which ends in the same reason.
        Stop::NotLoaded(why) if reply.cause == Some(Cause::LoweringFailed) => {
            (Symptom::Refused, format!("{why:.400}"))
        }
        Stop::Refused(why) if reply.cause == Some(Cause::InputChanged) => {
            (Symptom::Overrun, format!("{why:.400}"))
        }
        Stop::Refused(why) if reply.cause == Some(Cause::Varied) => {
            (Symptom::Flaky, format!("{why:.400}"))
        }
        Stop::NotLoaded(why) | Stop::Refused(why) => {
            (Symptom::Refused, with_reason(why.lines().next().unwrap_or("refused")))
        }
        Stop::Crashed(how) => (Symptom::Crash, with_reason(how)),
        Stop::Died(_) => unreachable!("a runner says how its worker died"),
        Stop::Hung(waited) => (Symptom::Hang, format!("no answer in {} s", waited.as_secs_f64())),
    };
    Some(Verdict::Fail(Failure {
        stderr: reply.stderr.clone(),
        fails_to_lower: reply.cause == Some(Cause::LoweringFailed),
        ..Failure::new(symptom, node, detail)
    }))
}

/// ExecuTorch gives its reasons only on stderr, behind a time and a place in its source.
fn reason(stderr: &str) -> Option<&str> {
    let line = stderr
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.contains(": Warning: "))?;
    let is_place = |start: &str| start.contains(".cpp:") || start.contains(".h:");
    let said = line.split_once("] ").filter(|(start, _)| is_place(start)).map_or(line, |it| it.1);
    Some(said).filter(|_| !line.starts_with("Traceback "))
}

/// How a user's program failed, if it did. One that the backend does not take is an error.
pub fn model_failure(reply: &Reply, backend: &str) -> Result<Option<String>> {
    let stderr = &reply.stderr;
    if let Some(Stop::NotLoaded(why) | Stop::Unsupported(why)) = &reply.stop {
        bail!("backend {backend} cannot load it: {why}\n{stderr}")
    }
    let failure =
        reply.stop.clone().and_then(|stop| verdict_if_stopped(&stop.into(), 0)?.failure());
    Ok(failure.map(|Failure { symptom, detail, .. }| {
        format!("the execution failed on backend {backend} ({symptom}): {detail}\n{stderr}")
    }))
}
