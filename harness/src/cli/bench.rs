//! `opgauge bench`

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use opgauge_runtime::internal::Timing;
use serde::Serialize;
use serde_json::json;

use super::options::{LimitOptions, ModelOptions, PROGRAM_TIMEOUT};
use super::{Status, complain, print};
use crate::backend::{Limits, Target, Tools};
use crate::check::model_failure;
use crate::format::pte::Model;
use crate::support::files;
use crate::support::interrupt::Interrupted;
use crate::support::text::duration;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelOptions,
    /// Give it once for each backend. Ratios are against the first
    #[arg(long, default_value = "portable", value_name = "B")]
    backend: Vec<String>,
    /// The Python interpreter that has ExecuTorch or PyTorch [default: python3]
    #[arg(long, env = "OPGAUGE_PYTHON", value_name = "PATH")]
    python: Option<OsString>,
    /// How many batches to time
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    /// The executions in a batch, at first
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    number: u32,
    /// A batch that takes less is timed again with more executions
    #[arg(long, default_value_t = 50, value_name = "MS")]
    min_repeat_ms: u32,
    /// Write the timings here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    limits: LimitOptions,
}

/// Times are seconds for one execution.
#[derive(Serialize)]
struct Timed {
    backend: String,
    backend_version: String,
    median: f64,
    min: f64,
    max: f64,
    /// From the least to the most, as a share of the median.
    spread: f64,
    /// Above 1, it is faster than the first.
    ratio: f64,
    seconds: Vec<f64>,
}

impl Timed {
    fn new(
        backend: String,
        backend_version: String,
        seconds: Vec<f64>,
        first: Option<&Self>,
    ) -> Self {
        let mut sorted = seconds.clone();
        sorted.sort_by(f64::total_cmp);
        let (last, min) = (sorted.len() - 1, sorted[0]);
        let (median, max) = ((sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0, sorted[last]);
        let (spread, ratio) =
            ((max - min) / median, first.map_or(1.0, |first| first.median / median));
        Self { backend, backend_version, median, min, max, spread, ratio, seconds }
    }
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let limits = arguments.limits.or_timeout(PROGRAM_TIMEOUT);
    let Arguments { number, repeat, min_repeat_ms, .. } = &arguments;
    let mut model = arguments.model.open(limits)?;
    model.timing = Some(Timing::new(*number, *repeat, *min_repeat_ms));
    arguments.json.as_deref().map(files::check_file).transpose()?;
    let tools = Tools::of_command(arguments.python.clone());
    let backends = arguments.backend.iter().map(|name| Target::named(name, &tools));
    let (mut rows, mut failures, mut status) = (Vec::new(), Vec::new(), Status::Success);
    // One at a time, so that they do not compete. One that fails does not cost the others' timings.
    for backend in backends.collect::<Result<Vec<_>>>()? {
        let (why, failure) = match time(&model, &backend, limits) {
            Ok(Ok((version, seconds))) => {
                rows.push(Timed::new(backend.name, version, seconds, rows.first()));
                continue;
            }
            Ok(Err(why)) => (why, Status::SubjectFailed),
            Err(error) if error.is::<Interrupted>() => return print(table(&rows)).and(Err(error)),
            Err(error) => (format!("{error:#}"), Status::Error),
        };
        complain(format_args!("{}: {why}", model.path.display()));
        failures.push(json!({"backend": backend.name, "error": why.trim_end()}));
        status = std::cmp::max_by_key(status, failure, |status| *status as u8);
    }
    if let Some(path) = &arguments.json {
        let (method, model) = (&model.method, model.path.display().to_string());
        let report = json!({"version": 1, "model": model, "method": method, "backends": rows, "failures": failures});
        files::write_json(path, &report)?;
    }
    print(table(&rows)).map(|()| status)
}

/// The backend's version and its timings, or how its execution failed.
fn time(
    model: &Model,
    backend: &Target,
    limits: Limits,
) -> Result<Result<(String, Vec<f64>), String>> {
    let (name, mut runner) = (&backend.name, backend.start()?);
    let reply = model.run(&mut *runner, limits)?;
    if let Some(why) = model_failure(&reply, name)? {
        return Ok(Err(why));
    }
    ensure!(
        !reply.seconds.is_empty(),
        "backend {name} cannot time an execution apart from loading"
    );
    Ok(Ok((runner.description().version.clone(), reply.seconds)))
}

fn table(rows: &[Timed]) -> String {
    let Some(width) = rows.iter().map(|row| row.backend.chars().count().max("backend".len())).max()
    else {
        return String::new();
    };
    let line = |[backend, median, min, max, spread, ratio]: [String; 6]| {
        format!("{backend:width$}  {median:>10}  {min:>10}  {max:>10}  {spread:>6}  {ratio:>7}\n")
    };
    let cells = rows.iter().map(|row| {
        let [median, min, max] = [row.median, row.min, row.max].map(duration);
        let (spread, ratio) = (format!("{:.0}%", row.spread * 100.0), format!("{:.2}x", row.ratio));
        [row.backend.clone(), median, min, max, spread, ratio]
    });
    let heading = ["backend", "median", "min", "max", "spread", "speed"].map(String::from);
    [heading].into_iter().chain(cells).map(line).collect()
}
