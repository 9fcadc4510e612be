//! `opgauge run`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};

use super::options::{
    BackendOptions, DEFAULT_CASES, LimitOptions, ReportOptions, SuiteOptions, seconds,
};
use super::{Status, conclude, print, progress_bar};
use crate::report::{Counts, Report, Shard};
use crate::run::{Budget, Run};
use crate::{files, interrupt, memory};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    suite: SuiteOptions,
    /// How many cases to run, over all the operators [default: 10000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 62))]
    cases: Option<u64>,
    /// Run for this long instead, shrinking included
    #[arg(long, conflicts_with = "cases", value_name = "SECONDS", value_parser = seconds)]
    time: Option<Duration>,
    /// Worker processes [default: one for each core, or for each free device]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Where each finding gets its folder
    #[arg(long, default_value = "opgauge-out", value_name = "DIR")]
    out: PathBuf,
    /// The backend's expectation file: its scope, numeric profile and known failures
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Write or update that file from this run, so that the same run passes
    #[arg(long, requires = "expect")]
    update: bool,
    /// Run only part K of N. `opgauge merge` joins the parts' reports
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let (start, suite) = (Instant::now(), arguments.suite.suite()?);
    files::check_folder(&arguments.out)?;
    interrupt::listen()?;
    memory::return_large_blocks();
    let exporter = arguments.report.prepare(&arguments.backend)?;
    let to_update = arguments.expect.as_deref().filter(|_| arguments.update);
    to_update.map(files::check_file).transpose()?;
    let to_read = arguments.expect.as_deref().filter(|path| !arguments.update || path.exists());
    let backend = arguments.backend.resolve_with(to_read)?;
    let run = Run {
        backend: &backend,
        suite: &suite,
        budget: arguments
            .time
            .map_or(Budget::Cases(arguments.cases.unwrap_or(DEFAULT_CASES)), Budget::Time),
        shard: arguments.shard.unwrap_or_default(),
        jobs: backend.jobs(arguments.jobs.map(usize::from))?,
        limits: arguments.limits.or_timeout(backend.timeout),
        progress: progress_bar(1),
    };
    let results = run.execute()?;
    let mut report = Report::new(&backend, results.version, suite.seed);
    suite.operators.iter().for_each(|operator| report.count(operator.name, Counts::default()));
    report.cover(&results.coverage);
    report.shard = run.shard;
    report.cases = if let Budget::Cases(cases) = run.budget { Some(cases) } else { None };
    // A run that was cut short or checked nothing is no ground for an update.
    let is_whole = !interrupt::is_requested()
        && results.lost.is_none()
        && report.counts.pass + report.counts.fail > 0;
    let changes = to_update.filter(|_| is_whole).map(|path| {
        let changes =
            backend.expectations.update(path, &results.known, &results.findings, &results.failures);
        changes.map(|changes| (path.display(), changes))
    });
    report.known = results.known;
    report.add_findings(&backend, results.findings, &arguments.out, exporter)?;
    report.finish(start.elapsed().as_secs_f64());
    report.interrupted |= results.lost.is_some();
    arguments.report.write(&report)?;
    if let Some(error) = results.lost {
        return print(&report).and(Err(error));
    }
    let status = conclude(&report)?;
    let Some((path, changes)) = changes.transpose()? else { return Ok(status) };
    print(format_args!("{path}: {} added, {} removed\n", changes.added, changes.removed))?;
    Ok(Status::Well)
}
