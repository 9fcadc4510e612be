//! Finds the helper and the compiler for a job, and tells them apart from their other versions.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::cache::Key;
use super::exchange::{self, Patience};
use super::inputs::{are_plain_options, stands_alone};
use super::{CompileError, Job, Result, Toolchain, cc, helper, search, variable};
use crate::process::{own_library, search_path};

/// Variables that change what a C compiler makes of the same source.
const SEARCH_VARIABLES: [&str; 5] =
    ["CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"];

/// Variables that add options to hipRTC's.
const HIP_VARIABLES: [&str; 3] = [
    "HIPRTC_COMPILE_OPTIONS_APPEND",
    "HIPRTC_LINK_OPTIONS_APPEND",
    "AMD_COMGR_DRIVER_OPTIONS_APPEND",
];

pub struct Setup {
    helper: PathBuf,
    /// Whether the helper is opgauge's. Of another we know nothing but its file.
    is_ours: bool,
    /// NVRTC or hipRTC, for our helper to load.
    library: Option<PathBuf>,
    /// Changes whenever the helper or the compiler does.
    version: Vec<u8>,
}

impl Setup {
    pub fn find(chosen: Option<&Path>, job: &Job, patience: &Patience) -> Result<Self> {
        let this = env::current_exe().ok();
        let helper = find_helper(chosen, this.as_deref())?;
        let real = |path: &Path| fs::canonicalize(path).ok();
        let is_ours = chosen.is_none() && real(&helper) == this.as_deref().and_then(real);
        let mut setup = Self { version: stamp(&helper), helper, is_ours, library: None };
        match job.toolchain {
            Toolchain::Cc if is_ours => setup.version.extend(cc_version(patience)?),
            // Another helper may well run `cc`, but it need not.
            Toolchain::Cc => {
                setup.version.extend(search_path(cc::words()[0].as_ref()).take(1).flat_map(stamp));
            }
            toolchain if is_ours => {
                let library = search::find_library(toolchain, patience)?;
                setup.version.extend(stamp(&library));
                setup.library = Some(library);
            }
            _ => {}
        }
        Ok(setup)
    }

    pub fn key(&self, job: &Job) -> Key {
        let search = SEARCH_VARIABLES.map(|name| env::var_os(name).unwrap_or_default());
        let path = job.path.as_os_str().as_encoded_bytes();
        let (toolchain, target) = (job.toolchain.name().as_bytes(), job.target().as_bytes());
        let header = helper::HEADER.as_bytes();
        let fixed = [&self.version[..], toolchain, target, path, header, &job.source];
        let search = search.iter().map(|value| value.as_encoded_bytes());
        Key::of(fixed.into_iter().chain(search).chain(job.options.iter().map(String::as_bytes)))
    }

    /// Whether the compiler can be asked what a job has it read.
    pub fn can_probe(&self, job: &Job) -> bool {
        self.is_ours && job.toolchain == Toolchain::Cc
    }

    /// Whether the compile reads nothing but what the key covers and a probe finds.
    pub fn sees_all_inputs(&self, job: &Job) -> bool {
        let mut options = job.options.iter().map(String::as_str);
        if self.can_probe(job) {
            // What is before the first option is the compiler, behind any launcher.
            let words = cc::words();
            let first =
                words.iter().map(String::as_str).skip_while(|it| !it.starts_with(['-', '@']));
            return are_plain_options(first.chain(options), true);
        }
        let is_appended = |name| variable(name).is_some();
        stands_alone(&job.source)
            && match job.toolchain {
                // It has no linker, and no other way to name a file.
                Toolchain::Nvrtc if self.is_ours => {
                    !options.any(|option| option.contains("include") || option.contains("pch"))
                }
                Toolchain::Hiprtc if HIP_VARIABLES.into_iter().any(is_appended) => false,
                _ => are_plain_options(options, false),
            }
    }

    /// The protocol has only the argument and the streams. The variables are for helpers that care.
    pub fn command(&self, job: &Job, scratch: &Path) -> Command {
        let mut command = Command::new(&self.helper);
        command.arg(job.target());
        command.env(helper::TOOLCHAIN_VARIABLE, job.toolchain.name());
        command.env(helper::OPTIONS_VARIABLE, job.options.join("\n"));
        command.env(helper::PATH_VARIABLE, &job.path);
        command.env(helper::SCRATCH_VARIABLE, scratch);
        command.envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, scratch)));
        if let Some(library) = &self.library {
            command.env(search::library_variable(job.toolchain), library);
        }
        // So that a helper which runs a C compiler finds the plugin header, whoever wrote it.
        let inherited = variable("CPATH");
        let folders = inherited.iter().flat_map(env::split_paths).chain([scratch.into()]);
        command.envs(env::join_paths(folders).map(|joined| ("CPATH", joined)));
        if self.is_ours {
            command.env(helper::ROLE_VARIABLE, "1");
        }
        command
    }

    /// Our helper has an exit code for a compiler that it cannot run.
    pub fn explain(&self, error: CompileError) -> CompileError {
        match error {
            CompileError::Failed { code: helper::UNAVAILABLE, log } if self.is_ours => {
                CompileError::Unavailable(log)
            }
            other => other,
        }
    }
}

fn find_helper(chosen: Option<&Path>, this: Option<&Path>) -> Result<PathBuf> {
    let named = chosen.map(Path::to_owned);
    if let Some(named) = named.or_else(|| variable("OPGAUGE_COMPILE_HELPER").map(PathBuf::from)) {
        // What is wrong with a path is for the system to say, when it is run.
        let found = search_path(&named)
            .next()
            .or_else(|| named.is_file().then(|| Path::new(".").join(&named)));
        return Ok(found.unwrap_or(named));
    }
    let (library, name) = (own_library(), format!("{}{}", helper::NAME, env::consts::EXE_SUFFIX));
    let mut places: Vec<_> = [library.as_deref(), this]
        .into_iter()
        .filter_map(|file| file?.parent())
        .flat_map(|folder| [folder.join(&name), folder.join("../bin").join(&name)])
        .collect();
    let own = this.filter(|_| helper::can_serve()).map(Path::to_owned);
    places.iter().find(|place| place.is_file()).cloned().or(own).ok_or_else(|| {
        places.sort();
        places.dedup();
        CompileError::Unavailable(format!(
            "there is no compile helper: OPGAUGE_COMPILE_HELPER is not set, this program does not \
             call serve_if_helper, and none of {places:?} exists"
        ))
    })
}

/// A file's real path, size and time. Installing another version changes one of them.
pub fn stamp(path: impl AsRef<Path>) -> Vec<u8> {
    let real = fs::canonicalize(&path).unwrap_or_else(|_| path.as_ref().into());
    let state = fs::metadata(&real).ok().map(|file| (file.len(), file.modified().ok()));
    format!("{real:?} {state:?}\n").into()
}

/// Asking a compiler for its version would double the cost of a cache hit, so only a wrapper is
/// asked: a real compiler's file says as much.
fn cc_version(patience: &Patience) -> Result<Vec<u8>> {
    let words = cc::words();
    let program = search_path(words[0].as_ref()).next().ok_or_else(|| {
        CompileError::Unavailable(format!(
            "there is no C compiler: {:?} is not on the PATH; install one, or name it in CC",
            words[0]
        ))
    })?;
    let mut version = stamp(&program);
    let real = fs::canonicalize(&program).unwrap_or_default();
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let is_script = fs::File::open(&real).is_ok_and(|mut file| {
        let mut start = [0; 2];
        std::io::Read::read_exact(&mut file, &mut start).is_ok() && start == *b"#!"
    });
    if words.len() > 1 || is_script || !(name.contains("gcc") || name.contains("clang")) {
        let mut command = Command::new(program);
        command.args(&words[1..]).arg("--version");
        version.extend(words.join(" ").bytes());
        match exchange::run(command, &[], 1 << 20, patience) {
            Ok((text, _)) => version.extend(text),
            Err(error @ (CompileError::Cancelled | CompileError::TimedOut(_))) => {
                return Err(error);
            }
            // If it is broken, the compile will say how.
            Err(_) => {}
        }
    }
    Ok(version)
}
