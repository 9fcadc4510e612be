//! `opgauge locate`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, value_parser};

use super::options::{BackendOptions, LimitOptions, ModelOptions, PROGRAM_TIMEOUT, ReportOptions};
use super::{Status, conclude, print, progress_bar};
use crate::check::SEVERAL;
use crate::findings::Asking;
use crate::oracle::{Skip, Verdict};
use crate::report::{Entry, Report};
use crate::run::{Counts, Unjudged};
use crate::support::files;
use crate::support::text::note;
use crate::support::threads::cores;
use crate::tools::locate::{Locate, Located};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    backend: BackendOptions,
    /// The backend's expectation file, for its scope and numeric profile
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Threads that judge [default: one for each core, up to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Where each finding gets its folder
    #[arg(long, default_value = "opgauge-out", value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

/// Each thread holds one call's operands, at 40 bytes an element.
const MOST_DEFAULT_JOBS: usize = 8;

pub fn run(arguments: Arguments) -> Result<Status> {
    let (start, limits) = (Instant::now(), arguments.limits.or_timeout(PROGRAM_TIMEOUT));
    let model = arguments.model.open(limits)?;
    files::check_folder(&arguments.out)?;

    arguments.report.files.check()?;
    let backend = arguments.backend.resolve_with(arguments.expect.as_deref())?;
    let mut exporter = arguments.report.exporter(&backend, limits, Asking::None)?;
    let jobs = arguments.jobs.map_or(cores().min(MOST_DEFAULT_JOBS), usize::from);
    let locate =
        Locate { backend: &backend, model: &model, jobs, limits, progress: progress_bar(1) };
    let Located { version, survey, findings, whole, poison } = locate.execute()?;

    let mut report = Report::new(&backend, version, 0);
    report.cover(&survey.coverage);
    for (operator, &undecided) in &survey.unknown {
        let reason = Unjudged { kind: Skip::Undecided, why: "the operator has no oracle".into() };
        report.unjudged.insert(operator.clone(), reason);
        report.count(operator, Counts { undecided, ..Counts::default() });
    }
    if let Some(Verdict::Unsupported(kind, why)) = whole.clone() {
        let why =
            format!("the backend does not take the whole model, so fusion is untested: {why}");
        note(&why);
        report.unjudged.insert(SEVERAL.into(), Unjudged { kind, why });
        report.count(SEVERAL, Counts { unsupported: 1, ..Counts::default() });
    }
    // Before the findings are added, as it would put them in another order than the model's.
    report.finish(start.elapsed().as_secs_f64());
    report.stopped =
        survey.stopped.map(|why| format!("{}: not followed beyond {why}", model.path.display()));
    let written = report.add_findings(&backend, findings, poison, &arguments.out, &mut exporter);
    if let Some(Verdict::Fail(failure)) = whole {
        let entry = Entry::stored(&backend, &model.path, SEVERAL.into(), failure, None);
        let words: Vec<_> = std::env::args_os().skip(1).collect();
        let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        let rerun = format!("opgauge {}", shlex::try_join(words.iter().map(AsRef::as_ref))?);
        report.findings.push(Entry { rerun, ..entry });
    }

    report.group();

    let located = report.findings.iter().filter(|entry| !entry.origin.is_empty());
    let lines: String = located.map(|it| format!("{}: {}\n", it.origin, it.headline())).collect();
    let printed = print(if lines.is_empty() { lines } else { lines + "\n" });
    let status = conclude(&report, &arguments.report.files, written.and(printed))?;
    report.stopped.inspect(|why| note(why));
    Ok(status)
}
