//! The hidden commands that the Python package calls.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::options::{BackendOptions, ReportFiles, seconds};
use super::{Status, conclude, print};
use crate::generate::Suite;
use crate::run::add_own_operators;
use crate::support::files;
use crate::support::interrupt::Interrupted;
use crate::tools::kernel;
use crate::tools::subject::{self, Outcome, Settings, Subject};

#[derive(Args)]
pub struct Kernel {
    order: PathBuf,
    #[command(flatten)]
    files: ReportFiles,
}

#[derive(Args)]
pub struct Test {
    /// The test to run. Without one, the tests are listed
    name: Option<String>,
    #[command(flatten)]
    backend: BackendOptions,
    #[arg(long)]
    fixtures: Vec<PathBuf>,
    #[arg(long)]
    expect: Option<PathBuf>,
    #[arg(long)]
    ops: Vec<String>,
    #[arg(long)]
    cases: u64,
    #[arg(long)]
    seed: u64,
    #[arg(long, value_parser = seconds)]
    timeout: Duration,
}

pub fn kernel(Kernel { order, files }: Kernel) -> Result<Status> {
    let order = serde_json::from_slice(&files::read(&order, 1 << 20)?)?;
    conclude(&kernel::check(&order)?, &files, Ok(()))
}

/// It prints JSON: each test's name with why it is skipped, or for one test its outcome with a text.
pub fn test(
    Test { name, backend, fixtures, expect, ops, cases, seed, timeout }: Test,
) -> Result<Status> {
    let backend = backend.resolve_with(expect.as_deref())?;
    let mut suite = Suite::new(&ops, seed)?;
    if ops.is_empty() {
        add_own_operators(&mut suite, &backend);
    }
    let tests = subject::tests(&fixtures, if cases > 0 { &suite.operators } else { &[] })?;
    let subject = Subject { backend, settings: Settings { snapshots: None, cases, seed, timeout } };
    let Some(name) = name else {
        let absences = subject.absences(tests.iter().map(|(_, test)| test))?;
        let listed: Vec<_> = tests.iter().map(|(name, _)| name).zip(absences).collect();
        return print(json!(listed)).map(|()| Status::Success);
    };
    // Two folders of fixtures may give one name.
    let mut alike = tests.iter().filter(|(own, _)| *own == name).peekable();
    alike.peek().with_context(|| format!("there is no test {name}"))?;
    let outcomes: Result<Vec<_>> = alike.map(|(_, test)| subject.carry_out(&name, test)).collect();
    let answer = match outcomes.map(|mut all| all.remove(0)) {
        Ok(Outcome::Passed) => json!(["passed", ""]),
        Ok(Outcome::Known) => json!(["known", "a known failure"]),
        Ok(Outcome::Unjudged(why)) => json!(["skipped", why]),
        Err(error) if error.is::<Interrupted>() => return Err(error),
        Err(error) => {
            json!(["failed", crate::support::text::printable_lines(&format!("{error:#}"))])
        }
    };
    print(answer).map(|()| Status::Success)
}
