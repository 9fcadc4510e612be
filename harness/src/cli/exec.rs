//! `opgauge exec`

use std::path::PathBuf;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use opgauge_runtime::internal::plan::Plan;
use opgauge_runtime::internal::trace::Wanted;
use opgauge_runtime::internal::worker::{Reply, Stop};
use opgauge_runtime::trace::Level;

use super::options::{BackendOptions, LimitOptions, ModelOptions, PROGRAM_TIMEOUT};
use super::{Status, complain, print};
use crate::backend::{Limits, Target};
use crate::check::model_failure;
use crate::format::pte::Model;
use crate::support::files;
use crate::support::text::{note, to_stderr};
use crate::tensor::{Typed, file};
use crate::trace::{self, Recording};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelOptions,
    /// Where its outputs go: safetensors keyed "0", "1", ...
    #[arg(long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    trace: TraceOptions,
}

#[derive(Args)]
struct TraceOptions {
    /// Write the execution's trace here [default: append it to HL_TRACE_FILE, if that is set]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// How much to trace: operators, tensors, values or elements [default: OPGAUGE_TRACE_LEVEL, or values]
    #[arg(long, value_name = "LEVEL")]
    trace_level: Option<Level>,
    /// Trace only these operators and delegates, as globs with or without `aten::` [default: all]
    #[arg(long, value_delimiter = ',', value_name = "GLOB,...")]
    trace_ops: Vec<glob::Pattern>,
}

enum Destination {
    Replaced(PathBuf),
    Appended(PathBuf),
}

impl TraceOptions {
    fn resolve(&self, plan: &Plan) -> Result<Option<(Destination, Wanted)>> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let destination = match (&self.trace, variable("HL_TRACE_FILE")) {
            (Some(path), _) => {
                files::check_file(path).map(|()| Destination::Replaced(path.clone()))?
            }
            (None, Some(path)) => Destination::Appended(path.into()),
            (None, None) if self.trace_level.is_none() && self.trace_ops.is_empty() => {
                return Ok(None);
            }
            (None, None) => bail!("--trace-level and --trace-ops need --trace or HL_TRACE_FILE"),
        };
        let level = match (self.trace_level, variable("OPGAUGE_TRACE_LEVEL")) {
            (None, Some(name)) => name.to_string_lossy().parse().context("OPGAUGE_TRACE_LEVEL")?,
            (level, _) => level.unwrap_or_default(),
        };
        let mut operators = Vec::new();
        for pattern in &self.trace_ops {
            let delegates = plan.delegates.iter().map(|delegate| &delegate.id);
            let before = operators.len();
            operators.extend(
                plan.operators
                    .iter()
                    .chain(delegates)
                    .filter(|name| matches(pattern, name))
                    .cloned(),
            );
            ensure!(
                operators.len() > before,
                "--trace-ops: the method calls no operator like {:?}",
                pattern.as_str()
            );
        }
        Ok(Some((destination, Wanted { level, operators })))
    }
}

/// As for `--ops`, the namespace and the overload may be left out.
fn matches(pattern: &glob::Pattern, operator: &str) -> bool {
    let short = operator.rsplit("::").next().unwrap_or(operator);
    let bases = [operator, short].map(|name| name.split('.').next().unwrap_or(name));
    [operator, short].iter().any(|name| pattern.matches(name)) || bases.contains(&pattern.as_str())
}

/// Runs the model and keeps its trace, also of an execution that fails or dies.
fn run_traced(
    model: &Model,
    backend: &Target,
    limits: Limits,
    destination: Destination,
) -> Result<Reply> {
    let recording = Recording::new()?;
    let mut reply = model.run(&mut *recording.start(backend)?, limits)?;
    let cannot = format!(
        "backend {} cannot trace: it does not run programs on opgauge's executor",
        backend.name
    );
    match (recording.finish(&mut reply)?, destination, &reply.stop) {
        (Some(mut packets), Destination::Replaced(path), _) => {
            files::write_with(&path, |file| io::copy(&mut packets, file).map(drop))?
        }
        (Some(packets), Destination::Appended(path), _) => {
            trace::append(packets, &path).context("HL_TRACE_FILE")?
        }
        (None, _, Some(Stop::NotLoaded(_) | Stop::Unsupported(_))) => {}
        (None, Destination::Replaced(_), None) => bail!("--trace: {cannot}"),
        // The variable may be meant for a Halide pipeline inside the backend.
        (None, Destination::Appended(_), None) => note(format_args!("HL_TRACE_FILE: {cannot}")),
        (None, ..) => note(format_args!("backend {} gave no trace", backend.name)),
    }
    Ok(reply)
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let limits = arguments.limits.or_timeout(PROGRAM_TIMEOUT);
    let mut model = arguments.model.open(limits)?;
    files::check_file(&arguments.output)?;
    ensure!(
        arguments.output.extension().is_none_or(|it| it != "npy" && it != "npz"),
        "{}: outputs are written as safetensors, which NumPy does not read",
        arguments.output.display()
    );
    let (trace, backend) = (arguments.trace.resolve(&model.plan)?, arguments.backend.resolve()?);
    let mut reply = match trace {
        Some((destination, wanted)) => {
            model.trace = Some(wanted);
            run_traced(&model, &backend, limits, destination)?
        }
        None => model.run(&mut *backend.start()?, limits)?,
    };
    let path = model.path.display();
    if let Some(why) = model_failure(&reply, &backend.name).with_context(|| path.to_string())? {
        complain(format_args!("{path}: {why}"));
        return Ok(Status::SubjectFailed);
    }
    to_stderr(&reply.stderr);
    let outputs: Vec<_> = model.positioned(reply.executions.remove(0)).collect();
    let listing: String = outputs
        .iter()
        .map(|(position, tensor)| {
            format!("{position}: {}\n", Typed(tensor.meta().dtype(), tensor.meta().sizes()))
        })
        .collect();
    files::write(&arguments.output, &file::encode(outputs)?)?;
    print(listing).map(|()| Status::Success)
}
