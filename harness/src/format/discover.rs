//! Finds stored cases. What looks like one and cannot be run is an error, since passing over it would be a false pass.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::folder::{EXPECTED, FIXTURE, INPUTS, PROGRAM, is_of_onnx};
use crate::oracle::fixture::{BUNDLE_ADVICE, is_fixture};
use crate::support::files::{self, has_extension};
use crate::support::text::note;

const HIDING: &str = "a name that starts with a dot is passed over";
const TENSOR_EXTENSIONS: [&str; 4] = ["safetensors", "npz", "npy", "pt"];

/// The fixtures and case folders at or below the paths, in a fixed order.
pub fn discover(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (mut found, mut visited) = (Vec::new(), HashSet::new());
    for root in paths {
        let mut is_empty = true;
        let mut pending = vec![root.clone()];
        while let Some(path) = pending.pop() {
            let real = fs::canonicalize(&path).with_context(|| path.display().to_string())?;
            let is_case = !path.is_dir() || path.join(PROGRAM).exists() || is_of_onnx(&path);
            // A link may lead back up the tree.
            let is_new = visited.insert(real);
            is_empty &= is_new && !is_case;
            if is_new && path.is_dir() {
                pending.extend(cases_and_folders(&path, is_case)?.into_iter().rev());
            }
            found.extend((is_new && is_case).then_some(path));
        }
        ensure!(!is_empty, "{}: there is no .case file or case folder here", root.display());
    }
    Ok(found)
}

fn cases_and_folders(folder: &Path, is_case: bool) -> Result<Vec<PathBuf>> {
    let mut kept = Vec::new();
    let lacks = |name| !folder.join(name).exists();
    let paths = files::list(folder)?;
    let holds_tensors = |path: &Path| TENSOR_EXTENSIONS.iter().any(|it| has_extension(path, it));
    let has_tensors = paths.iter().any(|path| holds_tensors(path));
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let is_like = |usual: &str| strsim::damerau_levenshtein(&name, usual) <= 2;
        let is_tensors = holds_tensors(&path);
        let shown = path.display();
        match () {
            // An editor's backup, or the fixture that is read with its folder.
            () if name.ends_with('~') || (is_case && path.ends_with(FIXTURE)) => {}
            // A broken link gets its error when it is followed.
            () if path.is_dir() || !path.exists() => kept.push(path),
            // Editors on Windows add `.txt`.
            () if name.ends_with(".case") || name.ends_with(".case.txt") => kept.push(path),
            () if has_extension(&path, "bpte") => bail!("{shown}: {BUNDLE_ADVICE}; {HIDING}"),
            () if is_fixture(&path) => {
                bail!(
                    "{shown}: it looks like a fixture, but its name does not end in .case; {HIDING}"
                )
            }
            () if !is_case && [INPUTS, EXPECTED].into_iter().any(is_like) => {
                bail!("{}: it has {name}, but no {PROGRAM}; {HIDING}", folder.display())
            }
            () if is_case
                && lacks(EXPECTED)
                && (is_like(EXPECTED) || name.starts_with("expected")) =>
            {
                bail!("{shown}: a case folder's answers must be named {EXPECTED}")
            }
            () if is_case && lacks(EXPECTED) && lacks(FIXTURE) && is_tensors && name != INPUTS => {
                bail!("{shown}: if it holds the answers, it must be named {EXPECTED}; {HIDING}")
            }
            () if !is_case && has_tensors && has_extension(&path, "pte") => {
                bail!(
                    "{shown}: a case folder's files are {PROGRAM}, {INPUTS} and {EXPECTED}; {HIDING}"
                )
            }
            () if has_extension(&path, "pte") && !path.ends_with(PROGRAM) => note(format_args!(
                "{shown} is passed over: it is not the {PROGRAM} of a case folder"
            )),
            () => {}
        }
    }
    Ok(kept)
}
