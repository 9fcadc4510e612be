//! `opgauge run`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};

use super::options::{
    BackendOptions, LimitOptions, ReportOptions, SizeOptions, SuiteOptions, seconds,
};
use super::{Status, conclude, print, progress_bar};
use crate::findings::Asking;
use crate::generate::MOST_CASES;
use crate::report::{Kind, Report};
use crate::run::{Budget, Progress, Run, Shard, fit_mix, update};
use crate::support::text::note;
use crate::support::{files, interrupt, memory};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    suite: SuiteOptions,
    #[command(flatten)]
    size: SizeOptions,
    /// How many cases to run, in the backend's scope and over all its operators [default: 2000 for
    /// each, or as many as 30 seconds allow]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MOST_CASES))]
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
    /// Do not ask the exporter about the worst groups
    #[arg(long, env = "OPGAUGE_NO_EXPORT", value_parser = clap::builder::FalseyValueParser::new())]
    no_export: bool,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let start = Instant::now();
    // A mistake in the options is found before a backend is started.
    arguments.suite.suite()?;
    files::check_folder(&arguments.out)?;

    memory::return_large_blocks();
    arguments.report.files.check()?;
    let to_update = arguments.expect.as_deref().filter(|_| arguments.update);
    to_update.map(files::check_file).transpose()?;
    let to_read = arguments.expect.as_deref().filter(|path| !arguments.update || path.exists());
    let mut backend = arguments.backend.resolve_with(to_read)?;
    let mut suite = arguments.suite.suite_for(Some(&backend))?;
    if let Some(most) = arguments.size.max_elements {
        Arc::make_mut(&mut backend.expectations).scope.limit_elements(most);
    }
    let before = backend.expectations.clone();
    if suite.mix.has_only_graphs() {
        // The record is of single calls.
        Arc::make_mut(&mut backend.expectations).recorded.clear();
    } else if !arguments.update && before.records_other_cases(&suite) {
        note(
            "the known failures were recorded on other cases, so a new bug under a known condition shows only if it is common; --update records these",
        );
    }
    if arguments.update {
        backend.expectations = update::without_counts(&backend.expectations).into();
    }
    let budget = arguments
        .time
        .map(Budget::Time)
        .or(arguments.cases.map(Budget::Cases))
        .unwrap_or(Budget::Usual);
    let limits = arguments.limits.or_timeout(backend.capabilities.timeout);
    let asking = if arguments.no_export { Asking::None } else { Asking::Worst };
    let mut exporter = arguments.report.exporter(&backend, limits, asking)?;
    let jobs = backend.jobs(arguments.jobs.map(usize::from))?;
    fit_mix(&mut suite, &backend, budget, budget.jobs(jobs))?;
    let bar = progress_bar(1);
    let run = Run {
        backend: &backend,
        suite: &suite,
        budget,
        keeps_log: arguments.update,
        shard: arguments.shard.unwrap_or_default(),
        jobs,
        limits,
        on_progress: &|progress| show(&bar, progress),
    };
    let mut results = run.execute()?;
    let mut report = Report::of_run(&run, &results);
    // A run that was cut short or checked nothing is no ground for an update.
    let is_whole = !interrupt::is_requested() && report.incompleteness().is_none();
    let revised = to_update.filter(|_| is_whole).map(|path| {
        let revision = update::revise(&run, &mut results, &before)?;
        backend.expectations.revise(path, &revision)?;
        let removed = revision.kept.iter().filter(|kept| kept.is_none()).count();
        anyhow::Ok(format!(
            "{}: {} added, {removed} removed\n",
            path.display(),
            revision.added.iter().map(|it| it.members.len()).sum::<usize>()
        ))
    });
    let written = report.add_findings(
        &backend,
        results.findings,
        results.poison,
        &arguments.out,
        &mut exporter,
    );
    report.is_updated = matches!(revised, Some(Ok(_)));
    report.finish(start.elapsed().as_secs_f64());
    let status = conclude(&report, &arguments.report.files, written)?;
    let Some(changes) = revised.transpose()? else { return Ok(status) };
    print(changes)?;
    // No update can make up for an operator that the scope names and the backend does not run.
    let has_gap = report.blockers().iter().any(|blocker| blocker.kind == Kind::Coverage);
    Ok(if has_gap { Status::SubjectFailed } else { Status::Success })
}

fn show(bar: &indicatif::ProgressBar, progress: Progress) {
    let (done, total, message) = match progress {
        _ if bar.is_hidden() => return,
        Progress::Running { done, total, cases, failures } => {
            (done, total, format!("{cases} cases, {failures} failed"))
        }
        Progress::Shrinking { done, total } => (done, total, "shrinking".into()),
        Progress::Finished => return bar.finish_and_clear(),
    };
    bar.set_length(total);
    bar.set_position(done);
    bar.set_message(message);
}
