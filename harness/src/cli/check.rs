//! `opgauge check`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;

use super::options::{BackendOptions, LimitOptions, PROGRAM_TIMEOUT, ReportOptions};
use super::{Status, conclude, progress_bar};
use crate::check::{Checked, Stored, discover};
use crate::expect::Ledger;
use crate::interrupt::{self, Interrupted};
use crate::report::{Counts, Coverage, Entry, Report};
use crate::trial::Bench;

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
    // Every file is read once before anything runs, so that a bad one costs no time and leaves no partial report.
    paths.iter().try_for_each(|path| Stored::read(path, program_limits.memory).map(drop))?;
    interrupt::listen()?;
    let mut exporter = arguments.report.prepare(&arguments.backend)?;
    let backend = arguments.backend.resolve_with(arguments.expect.as_deref())?;
    let (ledger, mut coverage) = (Ledger::new(&backend.expectations.known), Coverage::default());
    let mut bench = Bench::start(&backend, arguments.limits.or_timeout(backend.timeout))?;
    let (mut report, progress) =
        (Report::new(&backend, bench.session.version.clone(), 0), progress_bar(paths.len() as u64));
    for path in progress.wrap_iter(paths.iter()).take_while(|_| !interrupt::is_requested()) {
        let stored = Stored::read(path, program_limits.memory)?;
        let Checked { operator, verdict, failing } =
            match stored.check(&mut bench, program_limits.timeout) {
                Err(error) if error.is::<Interrupted>() => break,
                checked => checked?,
            };
        let mut is_known = false;
        match stored.fixture().map(|fixture| &fixture.case) {
            Some(case) => {
                let guilty = failing.as_ref().map_or(0, |failing| failing.failure.node);
                coverage.add(case, guilty, &verdict);
                is_known = ledger.note(case, &verdict);
            }
            None => {
                let mut counts = Counts::default();
                counts.add(&verdict);
                report.count(&operator, counts);
            }
        }
        if let crate::verdict::Verdict::Unsupported(why) = &verdict {
            progress.suspend(|| eprintln!("{}: unsupported: {why}", path.display()));
        }
        if let Some(failure) = verdict.failure().filter(|_| !is_known) {
            report.findings.push(Entry::stored(
                &backend,
                path,
                operator,
                failure,
                failing.as_ref(),
                exporter.as_mut(),
            )?);
        }
    }
    progress.finish_and_clear();
    report.cover(&coverage);
    report.known = ledger.close(
        |known| report.operators.contains_key(known.operator.name),
        |example| bench.try_case(&example.case, &example.forecast).map(Some),
    )?;
    report.finish(start.elapsed().as_secs_f64());
    arguments.report.write(&report)?;
    conclude(&report)
}
