//! The backends that take ONNX models.

mod library;
mod worker;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use worker::serve;

use super::adapters;
use crate::support::files;

pub const ONNX_RUNTIME: &str = "onnxruntime";

#[derive(Clone, Debug, PartialEq)]
pub enum Runtime {
    Library,
    OpenVino,
    Tvm,
    /// The user's function.
    File(PathBuf),
}

impl Runtime {
    /// The words that start its worker.
    pub fn launch(&self, name: &str, python: &Path) -> Result<Vec<OsString>> {
        let (package, requirement) = match self {
            Self::File(file) => return adapters::users_file(python, "onnx_model", name, file),
            Self::OpenVino => ("openvino", "openvino ml_dtypes"),
            Self::Tvm => ("tvm", "apache-tvm onnx"),
            Self::Library => (ONNX_RUNTIME, ONNX_RUNTIME),
        };
        let adapters = adapters::unpack()?;
        let folder = adapters::locate(python, &adapters, package, requirement)?.folder;
        if *self != Self::Library {
            return Ok([
                adapters::launch(python, &adapters, "onnx_model"),
                vec!["--".into(), package.into()],
            ]
            .concat());
        }
        let is_library = |path: &PathBuf| {
            path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"libonnxruntime."))
        };
        let library = files::list(&folder.join("capi"))?.into_iter().find(is_library);
        let library = library.with_context(|| {
            format!("{} has no C library; install ONNX Runtime 1.20 or later", folder.display())
        })?;
        let this = std::env::current_exe().context("cannot find this program's own path")?;
        Ok(vec![this.into(), "worker".into(), ONNX_RUNTIME.into(), library.into()])
    }
}
