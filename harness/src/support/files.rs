//! Reading users' files within limits, and writing ours whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::NamedTempFile;

fn named(path: &Path) -> impl Fn() -> String + '_ {
    || path.display().to_string()
}

/// A file's bytes, unless there are more than `limit`.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path).with_context(named(path))?;
    ensure!(metadata.is_file(), "{}: not a regular file", path.display());
    ensure!(
        metadata.len() <= limit,
        "{}: the file has {} bytes, above the limit of {limit}",
        path.display(),
        metadata.len()
    );
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(metadata.len() as usize).with_context(named(path))?;
    File::open(path)
        .and_then(|file| file.take(limit).read_to_end(&mut bytes))
        .with_context(named(path))?;
    Ok(bytes)
}

pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    String::from_utf8(read(path, limit)?).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("{}:{line}: the file is not UTF-8 text", path.display())
    })
}

/// Whether the path names one of this process's streams, which may be a log that a shell appends to.
fn is_own_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|it| path.starts_with(it))
}

/// Makes the folder that `path` is in.
fn prepare_parent(path: &Path) -> Result<&Path> {
    let parent =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(parent).with_context(named(path))?;
    Ok(parent)
}

/// A temporary name beside `path`, with the permissions that an ordinary new file or folder gets.
fn beside(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".opgauge-").permissions(Permissions::from_mode(mode));
    builder
}

/// Replaces a file in one step. A device or a pipe is written to as it is.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, |file| file.write_all(bytes))
}

/// Writes `STEM.case` in a folder, with a number after the stem if a file with other contents has that name.
pub fn write_fixture(folder: &Path, stem: &str, bytes: &[u8]) -> Result<PathBuf> {
    let names = [stem.into()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    let is_free = |path: &PathBuf| {
        !path.exists() || read(path, bytes.len() as u64).is_ok_and(|old| old == bytes)
    };
    let path =
        names.map(|name| folder.join(format!("{name}.case"))).find(is_free).unwrap_or_default();
    write(&path, bytes).map(|()| path)
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write(path, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

/// Like `write`, for contents that come as a stream.
pub fn write_with<T>(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
    survive_size_limit();
    if is_own_stream(path) || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        let file = File::options().append(true).open(path);
        return file.and_then(|mut file| fill(&mut file)).with_context(named(path));
    }
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mut file = successor(&target).with_context(named(path))?;
    let filled = fill(file.as_file_mut()).with_context(named(path))?;
    file.persist(target).map(|_| filled).with_context(named(path))
}

/// An empty file that is to take the place of `target`, with its owner and mode.
fn successor(target: &Path) -> Result<NamedTempFile> {
    let Ok(old) = fs::metadata(target) else {
        return Ok(beside(0o666).tempfile_in(prepare_parent(target)?)?);
    };
    let file = beside(0o600).tempfile_in(prepare_parent(target)?)?;
    // Only root may give a file away, but any member may set its group.
    let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(&file, None, Some(old.gid())));
    file.as_file().set_permissions(old.permissions())?;
    Ok(file)
}

/// Makes a write past the limit on file sizes an error, where it would end the process.
fn survive_size_limit() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        drop(signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default()))
    });
}

/// Writes a folder's files, all or none. If it has files of other names they are kept, apart from
/// those in `stale`.
pub fn write_folder(path: &Path, files: &[(&str, Vec<u8>)], stale: &[&str]) -> Result<()> {
    survive_size_limit();
    if !path.exists() {
        let folder = beside(0o777).tempdir_in(prepare_parent(path)?).with_context(named(path))?;
        for (name, bytes) in files {
            fs::write(folder.path().join(name), bytes).with_context(named(&path.join(name)))?;
        }
        return fs::rename(folder.path(), path).with_context(named(path));
    }
    let mut filled = Vec::new();
    for (name, bytes) in files {
        let target = path.join(name);
        let mut file = successor(&target).with_context(named(&target))?;
        file.write_all(bytes).with_context(named(&target))?;
        filled.push((file, target));
    }
    let is_stale =
        |name: &&&str| files.iter().all(|(new, _)| new != *name) && path.join(name).exists();
    for name in stale.iter().filter(is_stale) {
        fs::remove_file(path.join(name)).with_context(named(path))?;
    }
    for (file, target) in filled {
        file.persist(&target).with_context(named(&target))?;
    }
    Ok(())
}

/// The paths in a folder, sorted, without the hidden ones.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).with_context(named(folder))? {
        let entry = entry.with_context(named(folder))?;
        paths.extend(
            (!entry.file_name().as_encoded_bytes().starts_with(b".")).then(|| entry.path()),
        );
    }
    paths.sort();
    Ok(paths)
}

/// Whether a file's name ends so, in any case of letters.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// Fails now if nothing could be written in `folder` later, so that no run is wasted.
pub fn check_folder(folder: &Path) -> Result<()> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    ensure!(existing.is_dir(), "{}: {} is not a folder", folder.display(), existing.display());
    tempfile::tempfile_in(existing).map(drop).with_context(named(folder))
}

/// The same for a file.
pub fn check_file(path: &Path) -> Result<()> {
    match fs::metadata(path) {
        Ok(existing) if existing.is_dir() => bail!("{}: it is a folder", path.display()),
        Ok(existing) if !existing.is_file() || is_own_stream(path) => Ok(()),
        _ => check_folder(path.parent().unwrap_or(Path::new("."))).with_context(named(path)),
    }
}

/// Fails if writing `output` would replace `other`.
pub fn check_distinct(output: &Path, other: &Path) -> Result<()> {
    let place = |path| fs::canonicalize(path).or_else(|_| std::path::absolute(path)).ok();
    let is_same = place(output) == place(other) && (output.is_file() || !output.exists());
    ensure!(!is_same, "{}: writing it would replace {}", output.display(), other.display());
    Ok(())
}
