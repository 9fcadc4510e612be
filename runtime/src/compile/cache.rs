//! Compiled code on disk, shared between processes.
//!
//! An entry is a file named by its key: [`MAGIC`], a digest of the key and the rest, then the code,
//! the log, and a digest of what else the compile read.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use super::exchange::Patience;
use super::{Compiled, Result};
use crate::process::try_lock;
use crate::wire::{self, Reader};

const MAGIC: &[u8] = b"opgauge compiled 2\n";
/// The file that holds the entries' total size, so that a write need not list the folder.
const LEDGER: &str = "size";
const TEMPORARY_PREFIX: &str = ".writing-";
/// A temporary file or lock this old was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(86_400);
const LOCK_RETRY: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key([u8; 32]);

impl Key {
    /// Each part's length counts, so no two lists give the same bytes.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    fn hex(self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

pub struct Cache {
    pub folder: PathBuf,
    pub limit: u64,
}

/// The right to compile one key while other processes wait.
pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Cache {
    /// An entry that is damaged or out of date is a miss, and the next write replaces it. `inputs`
    /// is asked for their present digest only if there is an entry.
    pub fn get(&self, key: Key, inputs: impl FnOnce() -> Option<Key>) -> Option<Compiled> {
        let (file, mut bytes) = (File::open(self.folder.join(key.hex())).ok()?, Vec::new());
        (&file).take(self.limit).read_to_end(&mut bytes).ok()?;
        let (digest, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        if Key::of([&key.0[..], body]) != Key(*digest) {
            return None;
        }
        let mut reader = Reader(body);
        let (code, log) = (reader.blob().ok()?, reader.blob().and_then(wire::text).ok()?);
        if reader.blob().ok()? != inputs()?.0 {
            return None;
        }
        // Eviction goes by this time.
        let _ = file.set_modified(SystemTime::now());
        Some(Compiled { code: Arc::new(code.to_vec()), log: log.into(), cached: true })
    }

    /// Claims a key, or else waits until the process that has claimed it is done. If that one fails,
    /// its waiters all compile at once rather than in turn.
    pub fn claim(&self, key: Key, patience: &Patience) -> Result<Option<Claim>> {
        let path = self.folder.join(key.hex() + ".lock");
        let Ok(lock) = self.open(&path) else { return Ok(None) };
        let waited = wait_for_lock(&lock, patience)?;
        Ok((!waited).then(|| Claim { path, _lock: lock }))
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        File::options().read(true).write(true).create(true).truncate(false).open(path)
    }

    pub fn put(&self, key: Key, compiled: &Compiled, inputs: Key) -> io::Result<()> {
        let mut body = Vec::new();
        wire::put_blob(&mut body, compiled.code());
        wire::put_blob(&mut body, compiled.log.as_bytes());
        wire::put_blob(&mut body, &inputs.0);
        let head = [MAGIC, &Key::of([&key.0[..], &body]).0].concat();
        let len = (head.len() + body.len()) as u64;
        if len > self.limit {
            return Ok(());
        }
        let mut ledger = self.open(&self.folder.join(LEDGER))?;
        let mut file =
            tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(&self.folder)?;
        file.write_all(&head).and_then(|()| file.write_all(&body))?;

        wait_for_lock(&ledger, &Patience::new(Duration::from_secs(2), &|| false))
            .map_err(io::Error::other)?;
        let mut recorded = [0; 8];
        let known = ledger.read_exact(&mut recorded).ok().map(|()| u64::from_le_bytes(recorded));
        let total = match known.filter(|&total| total <= self.limit - len) {
            Some(total) => total,
            // With room to spare, so that the next writes need no listing.
            None => self.shrink_to((self.limit - len).min(self.limit / 4 * 3))?,
        };
        // Recorded first: a total that is too high only brings the next listing sooner.
        ledger.rewind().and_then(|()| ledger.write_all(&(total + len).to_le_bytes()))?;
        Ok(file.persist(self.folder.join(key.hex())).map(drop)?)
    }

    /// Removes the entries that were used longest ago, and gives the size of the rest.
    fn shrink_to(&self, target: u64) -> io::Result<u64> {
        let is_key = |name: &str| name.len() == 64 && name.bytes().all(|c| c.is_ascii_hexdigit());
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.folder)?.flatten() {
            let (Ok(name), Ok(metadata)) = (file.file_name().into_string(), file.metadata()) else {
                continue;
            };
            let used = metadata.modified()?;
            let is_passing = name.starts_with(TEMPORARY_PREFIX)
                || name.strip_suffix(".lock").is_some_and(is_key);
            if is_key(&name) {
                entries.push((used, metadata.len(), file.path()));
            } else if is_passing && used.elapsed().is_ok_and(|age| age > ABANDONED) {
                let _ = fs::remove_file(file.path());
            }
        }
        entries.sort();
        let mut total: u64 = entries.iter().map(|(_, len, _)| len).sum();
        for (_, len, path) in entries {
            if total > target && fs::remove_file(path).is_ok() {
                total -= len;
            }
        }
        Ok(total)
    }
}

/// Tells whether it had to wait. Where files cannot be locked it goes on without.
fn wait_for_lock(file: &File, patience: &Patience) -> Result<bool> {
    let mut waited = false;
    while !try_lock(file).unwrap_or(true) {
        patience.check()?;
        std::thread::sleep(LOCK_RETRY);
        waited = true;
    }
    Ok(waited)
}
