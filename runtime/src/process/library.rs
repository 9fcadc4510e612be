//! Loads shared libraries.

use std::error::Error;
use std::io::Write;
use std::path::Path;

use libloading::Library;

use super::open_library;
use crate::error::error;

/// Loads a shared library from a file, never from the search path. The error is the loader's text.
///
/// # Safety
/// The library's initialisers run.
pub unsafe fn load_library(path: &Path) -> Result<Library, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    // SAFETY: by the caller's promise.
    unsafe { open_library(&path) }.map_err(|error| {
        let text = error.source().unwrap_or(&error).to_string();
        text.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&text).to_owned()
    })
}

/// Loads a shared library from its bytes, through a private file that is gone afterwards.
///
/// # Safety
/// The library's initialisers run.
pub unsafe fn load_code(code: &[u8]) -> crate::Result<Library> {
    let folder = std::env::temp_dir();
    let unwritable = |error| error!(AccessFailed, "cannot write in {}: {error}", folder.display());
    let mut file = tempfile::Builder::new()
        .prefix("opgauge-")
        .suffix(std::env::consts::DLL_SUFFIX)
        .tempfile_in(&folder)
        .map_err(unwritable)?;
    file.write_all(code).map_err(unwritable)?;
    // SAFETY: by the caller's promise.
    unsafe { load_library(&file.into_temp_path()) }
        .map_err(|why| error!(InvalidArgument, "the compiled library does not load: {why}"))
}
