//! The exporter's answers, kept on disk for as long as no source of it changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use opgauge_runtime::{Program, Verification};

use super::cache::Answer;
use crate::backend::adapters::digest;
use crate::support::files;

/// A cache above this size is emptied when the exporter next starts.
const MOST_BYTES: u64 = 2 << 30;
const BLOCK: u64 = 4096;

/// The folder's name covers the adapters' source, and so the format of what is in it.
#[derive(Debug)]
pub struct Disk(PathBuf);

impl Disk {
    /// Empties the folder unless all that the exporter had loaded is as it was.
    pub fn open(folder: PathBuf) -> Result<Self> {
        let cache = Self(folder);
        let is_unchanged = |line: &str| {
            let (then, path) = line.split_once(' ')?;
            let now = fs::metadata(path).ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
            (then.parse() == Ok(now.as_nanos())).then_some(())
        };
        let sources = fs::read_to_string(cache.sources()).unwrap_or_default();
        if sources.is_empty() || sources.lines().any(|line| is_unchanged(line).is_none()) {
            cache.clear();
        } else {
            // Each start of the exporter lists them all again.
            let mut lines: Vec<_> = sources.split_inclusive('\n').collect();
            let count = lines.len();
            lines.sort_unstable();
            lines.dedup();
            if count > 8 * lines.len() {
                files::write(&cache.sources(), lines.concat().as_bytes())?;
            }
        }
        Ok(cache)
    }

    /// The exporter adds a line to it for each file that it loads: the time of its last change, and its path.
    pub fn sources(&self) -> PathBuf {
        self.0.join("sources")
    }

    /// Another run may be adding files meanwhile, and those are fresh.
    fn clear(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    pub fn limit_size(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let sizes = entries.filter_map(|entry| Some(entry.metadata().ok()?.len()));
        if sizes.map(|size| size.next_multiple_of(BLOCK)).sum::<u64>() > MOST_BYTES {
            self.clear();
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A damaged entry, or one whose program is gone, counts as none.
    pub fn get(&self, name: &str) -> Option<Answer> {
        let answer: Answer<String> =
            serde_json::from_slice(&fs::read(self.path(name)).ok()?).ok()?;
        answer.with_program(|name| Ok(Program::open(self.path(name), Verification::Minimal)?)).ok()
    }

    pub fn put(&self, answers: &[(String, Answer<usize>)], programs: &[Program]) -> Result<()> {
        let files = programs.iter().map(|program| {
            let name = format!("{}.pte", digest(program.bytes()));
            write(&self.path(&name), program.bytes()).map(|()| name)
        });
        let files: Vec<_> = files.collect::<Result<_>>()?;
        answers.iter().try_for_each(|(name, answer)| {
            write(
                &self.path(name),
                &serde_json::to_vec(&answer.with_program(|&at| Ok(&files[at]))?)?,
            )
        })
    }
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    files::write(path, bytes).context("cannot fill the cache; name another folder in OPGAUGE_CACHE")
}
