//! The places that environment variables name.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// An environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// `OPGAUGE_CACHE`, or else a folder in the user's cache. It may not exist yet.
pub fn cache_folder() -> Option<PathBuf> {
    let path = |name| variable(name).map(PathBuf::from);
    let user = path("XDG_CACHE_HOME")
        .or_else(|| path("LOCALAPPDATA"))
        .or_else(|| Some(path("HOME")?.join(".cache")));
    path("OPGAUGE_CACHE").or_else(|| Some(user?.join("opgauge")))
}

/// The files on the `PATH` that have a program's name, in order. A name with a folder stands for itself.
pub fn search_path(program: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let own = (program.components().count() > 1).then(|| program.to_owned());
    let folders = env::var_os("PATH").filter(|_| own.is_none());
    let mut name = OsString::from(program);
    name.push(if program.extension().is_none() { env::consts::EXE_SUFFIX } else { "" });
    let files: Vec<_> =
        folders.iter().flat_map(env::split_paths).map(|it| it.join(&name)).collect();
    own.into_iter().chain(files.into_iter().filter(|file| file.is_file()))
}
