//! `opgauge check`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;

use super::options::{BackendOptions, LimitOptions, PROGRAM_TIMEOUT, ReportOptions};
use super::{Status, conclude, progress_bar};
use crate::check::{Checked, Checker, Stored};
use crate::findings::Asking;
use crate::format::discover::discover;
use crate::oracle::{Skip, Verdict};
use crate::report::{Entry, Report, Required};
use crate::run::{Counts, Coverage, Excuses, Unjudged};
use crate::support::interrupt::{self, Interrupted};
use crate::support::text::to_stderr;

#[derive(Args)]
pub struct Arguments {
    /// Fixtures, case folders, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    backend: BackendOptions,
    /// The backend's expectation file: its scope, numeric profile and known failures
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let (start, paths, program_limits) =
        (Instant::now(), discover(&arguments.paths)?, arguments.limits.or_timeout(PROGRAM_TIMEOUT));
    crate::support::memory::keep_large_blocks();
    // Every file is read once before anything runs, so that a bad one costs no time and leaves no partial report.
    let mut operators = Vec::new();
    for path in &paths {
        operators.extend(Stored::preview(path, program_limits.memory)?);
    }
    operators.sort_by_key(|operator| operator.index);
    operators.dedup();

    arguments.report.files.check()?;
    let backend = arguments.backend.resolve_with(arguments.expect.as_deref())?;
    let limits = arguments.limits.or_timeout(backend.capabilities.timeout);
    let mut exporter = arguments.report.exporter(&backend, limits, Asking::None)?;
    let mut checker = Checker::start(&backend, limits)?;
    let mut excuses = Excuses::start(&backend, &operators, &mut checker)?;
    let mut report = Report::new(&backend, checker.runner.description().version.clone(), 0);
    let (mut coverage, progress) = (Coverage::default(), progress_bar(paths.len() as u64));
    let mut check = |path: &PathBuf| -> Result<()> {
        let stored = Stored::read(path, program_limits.memory)?;
        let checked = stored.check(&mut checker, program_limits.timeout)?;
        let is_known = excuses.allow(&mut checker, &stored, &checked)?;
        let Checked { operator, verdict, failing } = checked;
        let reason = Unjudged::of(&verdict);
        if let Some(Unjudged { why, .. }) = &reason {
            let word = if verdict == Verdict::Undecided { "undecided" } else { "unsupported" };
            progress.suspend(|| to_stderr(format_args!("{}: {word}: {why}\n", path.display())));
        }
        match stored.fixture() {
            Some(fixture) => {
                let guilty = failing
                    .as_ref()
                    .map_or(fixture.case.first_call(), |failing| failing.failure.node);
                coverage.add(&fixture.case, guilty, &verdict);
            }
            None => {
                let mut counts = Counts::default();
                counts.add(&verdict);
                report.count(&operator, counts);
                reason
                    .into_iter()
                    .for_each(|it| it.offer_to(&mut report.unjudged, operator.clone()));
            }
        }
        if let Some(failure) = verdict.failure().filter(|_| !is_known) {
            let reached = failing.as_ref().map(|failing| (failing, exporter.reach(failing, &[])));
            report.findings.push(Entry::stored(&backend, path, operator, failure, reached));
        }
        Ok(())
    };
    let paths = progress.wrap_iter(paths.iter());
    let ended = paths.take_while(|_| !interrupt::is_requested()).try_for_each(&mut check);
    progress.finish_and_clear();
    report.cover(&coverage);
    match ended {
        Err(error) if report.counts.total() == 0 => return Err(error),
        Err(error) if !error.is::<Interrupted>() => report.stopped = Some(format!("{error:#}")),
        _ => {}
    }
    // Stored cases are no sample, so only an operator whose own cases all went unjudged counts as lost.
    for (operator, _) in report.unjudged.iter().filter(|(_, it)| it.kind != Skip::OutOfScope) {
        let required = Required::of(&backend.expectations, operator, None).map(|required| {
            let is_missing = report.unjudged[operator].kind == Skip::Missing;
            Required { recorded: required.recorded.filter(|_| is_missing), ..required }
        });
        report.required.extend(required.map(|required| (operator.clone(), required)));
    }
    report.backend_seconds = checker.waited.as_secs_f64();
    report.known = excuses.known.entries();
    report.finish(start.elapsed().as_secs_f64());
    conclude(&report, &arguments.report.files, Ok(()))
}
