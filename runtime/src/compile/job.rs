//! What is to be compiled.

use std::path::{Path, PathBuf};

use super::{CompileError, Result};

/// The most bytes of source that are taken, and by default the most that a helper may answer.
pub const SIZE_LIMIT: usize = 256 << 20;

/// A compiler that opgauge's own helper can run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Toolchain {
    /// `$CC` or `cc`, which must take GCC's options. It makes a shared library from C.
    #[default]
    Cc,
    /// NVIDIA's NVRTC. It makes PTX for `compute_NN`, and a cubin for `sm_NN`.
    Nvrtc,
    /// AMD's hipRTC. It makes a code object.
    Hiprtc,
}

impl Toolchain {
    /// `cc`, `nvrtc` or `hiprtc`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cc => "cc",
            Self::Nvrtc => "nvrtc",
            Self::Hiprtc => "hiprtc",
        }
    }

    /// The toolchain of this name.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Cc, Self::Nvrtc, Self::Hiprtc].into_iter().find(|known| known.name() == name)
    }

    pub(super) fn default_architecture(self) -> &'static str {
        match self {
            Self::Cc => std::env::consts::ARCH,
            Self::Nvrtc => "compute_75",
            Self::Hiprtc => "gfx90a",
        }
    }
}

/// Source, and how to compile it.
#[derive(Clone, Debug)]
pub struct Job {
    pub(super) source: Vec<u8>,
    pub(super) toolchain: Toolchain,
    architecture: Option<String>,
    pub(super) options: Vec<String>,
    pub(super) path: PathBuf,
}

impl Job {
    /// C source for this machine.
    pub fn new(source: impl Into<Vec<u8>>) -> Self {
        Self {
            source: source.into(),
            toolchain: Toolchain::default(),
            architecture: None,
            options: Vec::new(),
            path: PathBuf::new(),
        }
    }

    /// Chooses the compiler.
    #[must_use]
    pub fn toolchain(self, toolchain: Toolchain) -> Self {
        Self { toolchain, ..self }
    }

    /// The helper's one argument. The defaults are this machine's, `compute_75` and `gfx90a`.
    #[must_use]
    pub fn architecture(self, architecture: impl Into<String>) -> Self {
        Self { architecture: Some(architecture.into()), ..self }
    }

    /// Adds options for the compiler.
    #[must_use]
    pub fn options(mut self, options: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.extend(options.into_iter().map(Into::into));
        self
    }

    /// The file that the source came from. Messages name it, and `#include "..."` looks beside it.
    #[must_use]
    pub fn path(self, path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..self }
    }

    pub(super) fn target(&self) -> &str {
        self.architecture.as_deref().unwrap_or(self.toolchain.default_architecture())
    }

    pub(super) fn check(&self) -> Result<()> {
        let mut words = self.options.iter().map(String::as_str).chain([self.target()]);
        let why = match words.find(|word| word.is_empty() || word.contains(['\n', '\r', '\0'])) {
            Some(word) => format!("{word:?} cannot be an option or an architecture"),
            None if self.source.len() > SIZE_LIMIT => {
                format!("the source is above the limit of {SIZE_LIMIT} bytes")
            }
            None => return Ok(()),
        };
        Err(CompileError::InvalidJob(why))
    }

    /// What messages call the source.
    pub(super) fn name(&self) -> String {
        let name = self.path.to_string_lossy();
        if name.is_empty() { "kernel".into() } else { name.into() }
    }

    /// Where `#include "..."` looks, if the source came from a file.
    pub(super) fn folder(&self) -> Option<&Path> {
        let parent = self.path.parent()?;
        Some(if parent.as_os_str().is_empty() { Path::new(".") } else { parent })
    }
}
