//! `opgauge merge` and `opgauge compare`

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use super::options::ReportFiles;
use super::{Status, conclude, print};
use crate::report::{Comparison, Report};
use crate::support::files;

#[derive(Args)]
pub struct Merge {
    /// The JSON report of each shard of one run
    #[arg(required = true, value_name = "REPORT.json")]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    files: ReportFiles,
}

#[derive(Args)]
pub struct Compare {
    #[arg(value_name = "BEFORE.json")]
    before: PathBuf,
    #[arg(value_name = "AFTER.json")]
    after: PathBuf,
    /// Write the findings here, as the lists new, mended, unchanged and unchecked
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn merge(Merge { reports, files }: Merge) -> Result<Status> {
    files.check()?;
    let report = Report::merge(&reports)?;
    conclude(&report, &files, Ok(()))
}

pub fn compare(Compare { before, after, json }: Compare) -> Result<Status> {
    let later = Report::read(&after)?;
    let comparison = Comparison::of(&Report::read(&before)?, &later);
    let printed = print(&comparison);
    json.map_or(Ok(()), |path| files::write_json(&path, &comparison)).and(printed)?;
    match later.incompleteness() {
        Some(blocker) => bail!("{}: {}", after.display(), blocker.headline),
        None if comparison.is_worse() => Ok(Status::SubjectFailed),
        None => Ok(Status::Success),
    }
}
