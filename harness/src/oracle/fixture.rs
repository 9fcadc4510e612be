//! Fixture files, read and checked against the oracle.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, bail};

use super::{Forecast, Problem};
use crate::case::{Case, MAX_FIXTURE_BYTES, parse};
use crate::ops::Operators;
use crate::support::files;
use crate::tensor::MOST_LISTED;

pub const BUNDLE_ADVICE: &str =
    "this is a bundled program. `opgauge convert` makes case folders of it, which `check` takes";

/// Enough of a file to tell its kind; nothing if it cannot be read.
fn start_of(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() {
        let _ = file.take(4096).read_to_end(&mut start);
    }
    start
}

/// Whether a file starts as a fixture does, whatever its name.
pub fn is_fixture(path: &Path) -> bool {
    let start = start_of(path);
    let start = String::from_utf8_lossy(&start);
    let lines = start.trim_start_matches('\u{feff}').lines();
    let mut words =
        lines.flat_map(|line| line.split('#').next().unwrap_or(line).split_whitespace());
    words.next() == Some("opgauge") && words.next().is_some_and(|word| word.parse::<u32>().is_ok())
}

pub fn read(path: &Path) -> Result<Problem> {
    from_text(&text(path)?).map_err(|error| anyhow!("{}:{error}", path.display()))
}

/// Reads a fixture ahead of its turn. The oracle is asked only if that is quick.
pub fn preview(path: &Path) -> Result<Case> {
    const QUICK: usize = 1 << 16;
    let case = parse(&text(path)?, |name| Operators::table().find(name));
    match case.map_err(|error| anyhow!("{}:{error}", path.display()))? {
        (case, _) if case.elements() > QUICK => Ok(case),
        (case, _) if Forecast::of(&case).is_ok() => Ok(case),
        _ => read(path).map(|problem| problem.case),
    }
}

fn text(path: &Path) -> Result<String> {
    match start_of(path).get(4..8) {
        Some([b'E', b'T', b'0'..=b'9', _]) => bail!(
            "{}: this is a program, not a fixture. `opgauge locate` judges one on a file of inputs, and `check` takes a case folder",
            path.display()
        ),
        Some([b'B', b'P', b'0'..=b'9', _]) => bail!("{}: {BUNDLE_ADVICE}", path.display()),
        _ => {}
    }
    files::read_text(path, MAX_FIXTURE_BYTES)
}

/// An error starts with its line and column.
pub fn from_text(text: &str) -> Result<Problem> {
    let (case, calls) = parse(text, |name| Operators::table().find(name))?;
    let forecast =
        Forecast::of(&case).or_else(|unfit| calls[unfit.node].error(unfit.reason.to_string()))?;
    Ok(Problem { case, forecast })
}

/// The case as a fixture, with `expect` lines for the short outputs that have one right answer.
pub fn to_text(case: &Case, forecast: &Forecast, comment: &str) -> String {
    let mut pinned = case.clone();
    for (number, step) in
        pinned.steps.iter_mut().enumerate().filter(|(_, step)| step.expected.is_empty())
    {
        step.expected = forecast.expectations(case, number, MOST_LISTED);
    }
    pinned.fixture(comment)
}
