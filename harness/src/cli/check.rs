//! `opgauge check`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;

use super::options::{BackendOptions, LimitOptions, PROGRAM_TIMEOUT, ReportOptions};
use super::{Status, conclude, progress_bar};
use crate::check::{Checked, Stored, discover};
use crate::interrupt::{self, Interrupted};
use crate::report::{Counts, Entry, Report};
use crate::trial::Bench;

#[derive(Args)]
pub struct Arguments {
    /// Fixtures, case folders, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    backend: BackendOptions,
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
    let backend = arguments.backend.resolve()?;
    let mut bench = Bench::start(&backend, arguments.limits.or_timeout(backend.timeout))?;
    let (mut report, progress) =
        (Report::new(&backend, bench.session.version.clone(), 0), progress_bar(paths.len() as u64));
    for path in progress.wrap_iter(paths.iter()).take_while(|_| !interrupt::is_requested()) {
        let Checked { operator, verdict, failing } =
            match Stored::read(path, program_limits.memory)?
                .check(&mut bench, program_limits.timeout)
            {
                Err(error) if error.is::<Interrupted>() => break,
                checked => checked?,
            };
        let mut counts = Counts::default();
        counts.add(&verdict);
        report.count(&operator, counts);
        if let crate::verdict::Verdict::Unsupported(why) = &verdict {
            progress.suspend(|| eprintln!("{}: unsupported: {why}", path.display()));
        }
        if let Some(failure) = verdict.failure() {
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
    report.finish(start.elapsed().as_secs_f64());
    arguments.report.write(&report)?;
    conclude(&report)
}
