//! `opgauge profile`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum, value_parser};
use opgauge_runtime::internal::worker::Stop;
use opgauge_runtime::internal::worker::profile::{Profile, Sampling, SourceChoice};

use super::options::{BackendOptions, LimitOptions, ModelOptions, PROGRAM_TIMEOUT};
use super::{Status, complain, print};
use crate::check::model_failure;
use crate::support::files;
use crate::tools::profile::Report;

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
    #[command(flatten)]
    model: ModelOptions,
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
    let mut model = arguments.model.open(limits)?;
    [&json, &html, &perfetto].into_iter().flatten().try_for_each(|path| files::check_file(path))?;
    let source = match arguments.source {
        Source::Auto => SourceChoice::Any,
        Source::Perf => SourceChoice::Perf,
        Source::Portable => SourceChoice::Portable,
    };
    let sampling =
        Sampling { source, period_nanoseconds: 1_000_000_000 / arguments.rate, warmup, repeat };
    model.sampling = Some(sampling);

    let reply = model.run(&mut *arguments.backend.resolve()?.start()?, limits)?;
    let (path, backend) = (model.path.display(), &arguments.backend.backend);
    if let Some(Stop::Unsupported(why)) = &reply.stop {
        bail!("{path}: backend {backend} cannot profile it: {why}\n{}", reply.stderr);
    }
    if let Some(why) = model_failure(&reply, backend).with_context(|| path.to_string())? {
        complain(format_args!("{path}: {why}"));
        return Ok(Status::SubjectFailed);
    }
    let Some(bytes) = reply.profile else {
        bail!(
            "backend {backend} cannot be profiled: that takes opgauge's own executor in a native worker \
             (`opgauge bench` times a whole model on any backend)"
        );
    };
    crate::support::text::to_stderr(&reply.stderr);
    let profile =
        Profile::decode(&bytes).with_context(|| format!("backend {backend} sent a bad profile"))?;
    let report = Report::new(path.to_string(), backend.clone(), &model.plan, sampling, profile);
    print(&report)?;
    if let Some(path) = json {
        files::write_json(&path, &report)?;
    }
    if let Some(path) = html {
        files::write(&path, report.page()?.as_bytes())?;
    }
    if let Some(path) = perfetto {
        files::write(&path, &report.perfetto()?)?;
    }
    Ok(Status::Success)
}
