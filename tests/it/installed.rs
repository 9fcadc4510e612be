//! Finds what the scripts in `ci/setup` install. A test never installs: it names the script to run.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::support::repository;

#[track_caller]
fn required<T>(found: Option<T>, installer: &str) -> T {
    let Some(found) = found else { panic!("a peer is missing or out of date: run {installer}") };
    found
}

fn existing(path: &str) -> Option<String> {
    let path = repository(path);
    path.exists().then(|| path.display().to_string())
}

fn on_path(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// The interpreter of one of the environments in `ci/setup/requirements`.
#[track_caller]
pub fn python(environment: &str) -> String {
    let wanted = std::fs::read(repository(&format!("ci/setup/requirements/{environment}.txt")));
    let installed = std::fs::read(repository(&format!(".peers/{environment}/requirements.txt")));
    let is_current = installed.ok() == Some(wanted.unwrap());
    let found = existing(&format!(".peers/{environment}/bin/python")).filter(|_| is_current);
    required(found, &format!("ci/setup/python-env {environment}"))
}

/// The interpreter with ExecuTorch and PyTorch, which the command under test uses too.
#[track_caller]
pub fn executorch() -> OsString {
    let installer = "export OPGAUGE_PYTHON=$(ci/setup/python-env executorch-1.6)";
    required(std::env::var_os("OPGAUGE_PYTHON"), installer)
}

#[track_caller]
pub fn chromium() -> PathBuf {
    required(on_path("chromium").or_else(|| on_path("chromium-browser")), "ci/setup/chromium")
}

#[track_caller]
pub fn node() -> PathBuf {
    required(on_path("node"), "ci/setup/node")
}

#[track_caller]
pub fn hiprtc() -> String {
    required(existing(".peers/hiprtc-6.3.3/lib/libhiprtc.so.6"), "ci/setup/hiprtc")
}

#[track_caller]
#[cfg(target_os = "linux")]
pub fn rocr_runtime() -> String {
    required(existing(".peers/rocr-runtime/lib/libhsa-runtime64.so.1"), "ci/setup/rocr-runtime")
}

/// The WebAssembly build, beside its JavaScript host.
#[track_caller]
pub fn web_folder() -> PathBuf {
    required(existing("target/web/opgauge.wasm"), "ci/wasm-build dev");
    repository("target/web")
}
