//! `opgauge trace snapshot`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use similar::TextDiff;

use super::options::{BackendOptions, LimitOptions, PROGRAM_TIMEOUT};
use super::{Status, print};
use crate::backend::Runner;
use crate::format::discover::discover;
use crate::format::folder::FIXTURE;
use crate::oracle::{Problem, fixture};
use crate::support::files;
use crate::support::interrupt::{self, Interrupted};
use crate::support::text::note;
use crate::trace::{self, Unsupported};

const STORE: &str = "snapshots";
const MAX_SNAPSHOT_BYTES: u64 = 64 << 20;
/// With it, insta reads the file too.
const HEADER: &str = "---\nsource: opgauge trace snapshot\n---\n";

#[derive(Args)]
pub struct Arguments {
    /// Fixtures, or folders of them. The snapshot of a single fixture is printed, unless an option below is given
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where the snapshots are stored [default: snapshots]
    #[arg(long, value_name = "DIR")]
    snapshots: Option<PathBuf>,
    /// Store each snapshot that is new or has changed
    #[arg(long)]
    accept: bool,
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Same,
    Changed,
    New,
    Failed,
    Skipped,
}

pub fn run(Arguments { paths, snapshots, accept, backend, limits }: Arguments) -> Result<Status> {
    let timeout = limits.or_timeout(PROGRAM_TIMEOUT).timeout;
    if let ([path], None, false) = (&paths[..], &snapshots, accept)
        && !path.is_dir()
    {
        let (fixture, backend) = (fixture::read(path)?, backend.resolve()?);
        let text = trace::snapshot(&mut *backend.start()?, &fixture, timeout)
            .with_context(|| format!("{} on backend {}", path.display(), backend.name))?;
        let why = || format!("{}: it is not deterministic, so it has no snapshot", path.display());
        let text = text.with_context(why)?;
        print(&text)?;
        // A pattern that is meant to check a folder may match only one file.
        for file in by_snapshot(&paths, STORE.as_ref())
            .into_iter()
            .flat_map(BTreeMap::into_keys)
            .filter(|it| it.exists())
        {
            if body(&files::read_text(&file, MAX_SNAPSHOT_BYTES)?) != body(&text) {
                note(format_args!("it differs from {}; --accept stores it", file.display()));
                return Ok(Status::SubjectFailed);
            }
        }
        return Ok(Status::Success);
    }
    let fixtures = by_snapshot(&paths, &snapshots.unwrap_or_else(|| STORE.into()))?;
    // A bad file is found before any snapshot is written.
    fixtures.values().try_for_each(|path| fixture::read(path).map(drop))?;
    let (mut runner, mut outcomes) = (backend.resolve()?.start()?, Vec::new());
    for (file, path) in &fixtures {
        ensure!(!interrupt::is_requested(), Interrupted);
        outcomes.push(review(&mut *runner, (path, &fixture::read(path)?), file, accept, timeout)?);
    }
    let [same, changed, new, failed, skipped] =
        [Outcome::Same, Outcome::Changed, Outcome::New, Outcome::Failed, Outcome::Skipped]
            .map(|kind| outcomes.iter().filter(|it| **it == kind).count());
    let then = match (changed + new, accept) {
        (0, _) => "",
        (_, true) => "; stored",
        (_, false) => "; --accept stores them",
    };
    print(format_args!(
        "{same} unchanged, {changed} changed, {new} new, {failed} failed, {skipped} skipped{then}\n"
    ))?;
    ensure!(skipped < outcomes.len(), "no fixture has a snapshot, so nothing was checked");
    let is_well = failed == 0 && (accept || changed + new == 0);
    Ok(if is_well { Status::Success } else { Status::SubjectFailed })
}

/// Each fixture, by the file of its snapshot. That has the fixture's path from beside the store, or else from here, or else from its root.
fn by_snapshot(roots: &[PathBuf], store: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let real = |path: &Path| path.canonicalize().with_context(|| path.display().to_string());
    let bases = store.parent().into_iter().chain([Path::new(".")]);
    let bases: Vec<_> = bases.filter_map(|base| base.canonicalize().ok()).collect();
    let mut fixtures = BTreeMap::new();
    for root in roots {
        let found = discover(std::slice::from_ref(root))?;
        let whole = real(root)?;
        let inside = bases.iter().find_map(|base| whole.strip_prefix(base).ok());
        let start = store.join(inside.or(whole.file_name().map(Path::new)).unwrap_or("".as_ref()));
        for path in found {
            let name: PathBuf = start.join(path.strip_prefix(root)?).components().collect();
            let mut file =
                if path.is_dir() { name } else { name.with_extension("") }.into_os_string();
            file.push(".snap");
            // A case folder without a fixture has no names to show.
            let path = if path.is_dir() { path.join(FIXTURE) } else { path };
            if path.exists()
                && let Some(other) = fixtures.insert(PathBuf::from(file), path.clone())
                && real(&other)? != real(&path)?
            {
                bail!("{} and {} would have the same snapshot", other.display(), path.display());
            }
        }
    }
    Ok(fixtures)
}

/// Prints what has become of one fixture's snapshot, unless nothing has.
fn review(
    runner: &mut dyn Runner,
    (path, fixture): (&Path, &Problem),
    file: &Path,
    accept: bool,
    timeout: Duration,
) -> Result<Outcome> {
    let stored = file.exists().then(|| files::read_text(file, MAX_SNAPSHOT_BYTES)).transpose()?;
    let now = match trace::snapshot(runner, fixture, timeout) {
        Ok(Some(now)) => now,
        Ok(None) if stored.is_none() => return Ok(Outcome::Skipped),
        Err(error) if error.is::<Unsupported>() && stored.is_none() => return Ok(Outcome::Skipped),
        Err(error) if error.is::<Interrupted>() => return Err(error),
        other => {
            let why =
                other.err().map_or("it is no longer deterministic".into(), |it| format!("{it:#}"));
            return print(format_args!("{}: {why}\n\n", path.display())).map(|()| Outcome::Failed);
        }
    };
    let before = stored.as_deref().map(body);
    if before.as_ref() == Some(&body(&now)) {
        return Ok(Outcome::Same);
    }
    let names = [file, path].map(|it| it.display().to_string());
    let diff = TextDiff::from_lines(before.as_deref().unwrap_or_default(), &now);
    print(format_args!("{}\n", diff.unified_diff().header(&names[0], &names[1])))?;
    if accept {
        files::write(file, format!("{HEADER}{now}").as_bytes())?;
    }
    Ok(if stored.is_some() { Outcome::Changed } else { Outcome::New })
}

/// A snapshot without its header, whatever an editor or git has done to its line ends.
fn body(text: &str) -> String {
    let mut lines =
        text.trim_start_matches('\u{feff}').trim_end().lines().map(str::trim_end).peekable();
    if lines.next_if_eq(&"---").is_some() {
        lines.find(|line| *line == "---");
    }
    lines.flat_map(|line| [line, "\n"]).collect()
}
