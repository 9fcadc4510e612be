//! `opgauge profile`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum, value_parser};
use opgauge_runtime::internal::worker::profile::{Profile, Sampling, SourceChoice};

use super::options::{BackendOptions, LimitOptions, PROGRAM_TIMEOUT};
use super::{Status, complain, print};
use crate::backend::{Ending, Outcome};
use crate::files;
use crate::model::Model;
use crate::profile::Report;

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    /// perf where it is allowed, and otherwise portable
    Auto,
    /// Linux's perf_event, for each thread
    Perf,
    /// The process's CPU clock and resource usage
    Portable,
}

#[derive(Args)]
pub struct Arguments {
    /// The program
    #[arg(value_name = "MODEL.pte")]
    program: PathBuf,
    /// Its inputs: safetensors keyed "0", "1", ...
    #[arg(long, value_name = "IN")]
    input: PathBuf,
    /// Its weights, if it keeps them outside
    #[arg(long, value_name = "W.ptd")]
    data: Option<PathBuf>,
    /// The method to run
    #[arg(long, default_value = "forward", value_name = "M")]
    method: String,
    #[command(flatten)]
    backend: BackendOptions,
    /// Write the report here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a page with a timeline and bars here
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a timeline for Perfetto here, with a track for each counter
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
    /// Samples a second
    #[arg(long, default_value_t = 1000, value_name = "HZ", value_parser = value_parser!(u64).range(1..=100_000))]
    rate: u64,
    /// Where the counters come from
    #[arg(long, default_value = "auto")]
    source: Source,
    /// Executions before the measured ones
    #[arg(long, default_value_t = 0, value_name = "N")]
    warmup: u32,
    /// Measured executions
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    repeat: u32,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let Arguments { json, html, perfetto, warmup, repeat, .. } = arguments;
    let limits = arguments.limits.or_timeout(PROGRAM_TIMEOUT);
    let mut model = Model::open(
        &arguments.program,
        &arguments.method,
        &arguments.input,
        arguments.data.as_deref(),
        limits.memory,
    )?;
    [&json, &html, &perfetto].into_iter().flatten().try_for_each(|path| files::check_file(path))?;
    let source = match arguments.source {
        Source::Auto => SourceChoice::Any,
        Source::Perf => SourceChoice::Perf,
        Source::Portable => SourceChoice::Portable,
    };
    let sampling =
        Sampling { source, period_nanoseconds: 1_000_000_000 / arguments.rate, warmup, repeat };
    model.sampling = Some(sampling);

    let Outcome { ending, stderr, profile, .. } =
        model.run(&mut arguments.backend.resolve()?.start()?, limits)?;
    let (path, backend) = (model.path.display(), &arguments.backend.backend);
    let bytes = match (ending, profile) {
        (Ending::Finished { .. }, Some(bytes)) => bytes,
        (Ending::Finished { .. }, None) => bail!(
            "backend {backend} cannot be profiled: that takes opgauge's own executor in a native worker \
             (`opgauge bench` times a whole model on any backend)"
        ),
        (Ending::NotLoaded(why), _) => {
            bail!("{path}: backend {backend} cannot load it: {why}\n{stderr}")
        }
        (Ending::Unsupported(why), _) => {
            bail!("{path}: backend {backend} cannot profile it: {why}\n{stderr}")
        }
        (failed, _) => {
            let (symptom, detail) =
                failed.symptom("").unwrap_or_else(|why| unreachable!("{why} is handled above"));
            complain(format_args!(
                "{path}: the execution failed on backend {backend} ({symptom}): {detail}\n{stderr}"
            ));
            return Ok(Status::SubjectFailed);
        }
    };
    eprint!("{stderr}");
    let profile =
        Profile::decode(&bytes).with_context(|| format!("backend {backend} sent a bad profile"))?;
    let report = Report::new(path.to_string(), backend.clone(), &model.plan, sampling, profile);
    print(&report)?;
    if let Some(path) = json {
        files::write(&path, (serde_json::to_string_pretty(&report)? + "\n").as_bytes())?;
    }
    if let Some(path) = html {
        files::write(&path, report.page()?.as_bytes())?;
    }
    if let Some(path) = perfetto {
        files::write(&path, &report.perfetto()?)?;
    }
    Ok(Status::Well)
}
