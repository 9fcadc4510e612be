//! `opgauge adopt`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{Status, print};
use crate::case::MAX_FIXTURE_BYTES;
use crate::format::folder;
use crate::oracle::fixture;
use crate::support::files;

#[derive(Args)]
pub struct Arguments {
    /// Folders of findings, or their fixtures
    #[arg(required = true, value_name = "FINDING")]
    findings: Vec<PathBuf>,
    /// Where the fixtures go
    #[arg(long, default_value = "fixtures", value_name = "DIR")]
    into: PathBuf,
}

pub fn run(Arguments { findings, into }: Arguments) -> Result<Status> {
    let fixtures: Vec<_> = findings.iter().map(|path| read(path)).collect::<Result<_>>()?;
    files::check_folder(&into)?;
    for (stem, text) in fixtures {
        // Another fixture of the same name is somebody's test, and stays.
        let path = files::write_fixture(&into, &stem, &text)?;
        print(format_args!("{}\n", path.display()))?;
    }
    Ok(Status::Success)
}

/// The name and the text of a finding's fixture.
fn read(path: &Path) -> Result<(String, Vec<u8>)> {
    let path = path.canonicalize().with_context(|| path.display().to_string())?;
    let file = if path.is_dir() { path.join(folder::FIXTURE) } else { path.clone() };
    ensure!(file.exists(), "{}: it has no {}", path.display(), folder::FIXTURE);
    fixture::read(&file)?;
    let is_in_folder = file.ends_with(folder::FIXTURE);
    let name =
        if is_in_folder { file.parent().and_then(Path::file_name) } else { file.file_stem() };
    let name = name.unwrap_or("fixture".as_ref()).to_string_lossy().into();
    Ok((name, files::read(&file, MAX_FIXTURE_BYTES)?))
}
