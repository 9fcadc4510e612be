//! Tells one build of a user's backend from another, so that their shards are not merged.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Empty if none of the files can be read.
pub fn of(files: &[PathBuf]) -> String {
    let mut hasher = Sha256::new();
    let readable = files.iter().filter(|path| path.is_file()).flat_map(File::open);
    let read = readable.filter_map(|mut file| std::io::copy(&mut file, &mut hasher).ok()).count();
    if read > 0 { format!("{:.16x}", hasher.finalize()) } else { String::new() }
}

/// A C source, and the files that it includes in quotes from beside itself.
pub fn with_headers(source: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut pending = vec![source.to_owned()];
    while let Some(path) = pending.pop() {
        let Some(path) = path.canonicalize().ok().filter(|it| it.is_file() && !files.contains(it))
        else {
            continue;
        };
        for line in fs::read_to_string(&path).unwrap_or_default().lines() {
            let directive = line
                .trim_start()
                .strip_prefix('#')
                .and_then(|rest| rest.trim_start().strip_prefix("include"));
            pending.extend(
                directive
                    .and_then(|rest| rest.split('"').nth(1))
                    .map(|name| path.with_file_name(name)),
            );
        }
        files.push(path);
    }
    files
}
