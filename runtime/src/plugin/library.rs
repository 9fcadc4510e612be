//! Loads code that was just compiled.

use std::io::Write;

use libloading::Library;

use crate::Result;
use crate::error::error;
use crate::process::load_library;

/// Loads a shared library from its bytes, through a private file that is gone afterwards.
///
/// # Safety
/// The library's initialisers run.
pub unsafe fn load_code(code: &[u8]) -> Result<Library> {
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
