//! The adapters for ExecuTorch and PyTorch. Their source is in the binary, and is unpacked and
//! built in the cache on first use.

use std::env::consts::DLL_SUFFIX;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use opgauge_runtime::internal::{Child, Exit, RunEnd, cache_folder};

use super::{Tools, native};
use crate::support::files;
use crate::support::interrupt::{self, Interrupted};

/// The Python package and the C++ adapter, by their paths in the cache. `harness/build.rs` lists them.
const SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/adapters.rs"));

const TOOL_TIMEOUT: Duration = Duration::from_secs(300);

/// The words that start a module of `opgauge._backends`.
pub fn launch(python: &Path, folder: &Path, module: &str) -> Vec<OsString> {
    vec![python.into(), folder.join("launch.py").into(), module.into()]
}

pub fn torch(python: &Path, device: Option<&str>) -> Result<Vec<OsString>> {
    let folder = unpack()?;
    locate(python, &folder, "torch", "torch")?;
    Ok(launch(python, &folder, "pytorch").into_iter().chain(device.map(Into::into)).collect())
}

pub fn tracer(python: &Path, files: &[PathBuf]) -> Result<Vec<OsString>> {
    for file in files {
        ensure!(file.is_file(), "--define: there is no file {file:?}");
    }
    let folder = unpack()?;
    locate(python, &folder, "torch", "torch").context("--define")?;
    Ok(launch(python, &folder, "tracer").into_iter().chain(files.iter().map(Into::into)).collect())
}

pub fn torch_version(python: &Path) -> Result<String> {
    Ok(locate(python, &unpack()?, "torch", "torch")?.version)
}

/// For a module that serves a Python file of the user's.
pub fn users_file(python: &Path, module: &str, name: &str, file: &Path) -> Result<Vec<OsString>> {
    ensure!(file.is_file(), "backend {name} cannot start: there is no file {file:?}");
    Ok([launch(python, &unpack()?, module), vec![file.into()]].concat())
}

pub fn export_check(python: &Path) -> Result<Vec<OsString>> {
    let folder = unpack()?;
    locate(python, &folder, "executorch", "executorch==1.6.0")?;
    Ok(launch(python, &folder, "export_check"))
}

/// The words that start a worker.
type Words = Vec<OsString>;

/// The C++ adapter where the wheel has a runtime library and there is a compiler, else the Python one.
/// With it comes one that loads the kernels of language models too, if the wheel has those.
pub fn executorch(tools: &Tools) -> Result<(Words, Option<Words>)> {
    let (folder, python) = (unpack()?, tools.interpreter());
    let mut loaded: Words = vec!["--".into()];
    for library in &tools.libraries {
        ensure!(library.is_file(), "--load: there is no file {library:?}");
        loaded.push(std::path::absolute(library)?.into());
    }
    let titled = |version: &str| {
        let names = tools.libraries.iter().flat_map(|path| path.file_name());
        OsString::from(
            names.fold(version.to_owned(), |all, name| format!("{all} + {}", name.display())),
        )
    };
    if let Some(root) = &tools.executorch {
        let adapter = native::build(&folder, root, false);
        let adapter = adapter.with_context(|| format!("--executorch {}", root.display()))?;
        return Ok(([vec![adapter.into(), titled("(own build)")], loaded].concat(), None));
    }
    let Package { version, folder: package, libpython } =
        locate(python, &folder, "executorch", "executorch==1.6.0")?;
    let llm =
        Some(package.join(format!("extension/llm/custom_ops/libcustom_ops_aot_lib{DLL_SUFFIX}")))
            .filter(|it| it.is_file());
    let bindings = [launch(python, &folder, "bindings"), vec![(&version).into()]].concat();
    let llm_bindings = llm.as_ref().map(|_| [&bindings[..], &["llm".into()]].concat());
    let may_use_bindings = tools.libraries.is_empty();
    if native::Libraries::of(&package).shared("executorch").is_some() {
        match native::build(&folder, &package, true) {
            Ok(adapter) => {
                let words: Words = vec![adapter.into(), titled(&version)];
                // That library refers to Python's symbols, though it never starts an interpreter.
                let with_llm = libpython.zip(llm).map(|(python, llm)| {
                    [&words[..], &[python.into(), llm.into()], &loaded].concat()
                });
                return Ok((
                    [words, loaded].concat(),
                    with_llm.or(llm_bindings.filter(|_| may_use_bindings)),
                ));
            }
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) if !may_use_bindings => {
                return Err(error.context("--load needs the C++ adapter"));
            }
            Err(error) => crate::support::text::note(format_args!(
                "using ExecuTorch's slower Python bindings, as the C++ adapter cannot be built: {error:#}"
            )),
        }
    }
    ensure!(
        may_use_bindings,
        "--load: the wheel of ExecuTorch {version} has no runtime library; use 1.6, or --executorch"
    );
    Ok((bindings, llm_bindings))
}

/// Changes with the installed ExecuTorch's exporter and XNNPACK's: their data files and tools too, which
/// the exporter does not list among what it has loaded.
pub fn exporter_version(python: &Path) -> Result<String> {
    let Package { version, folder: package, .. } =
        locate(python, &unpack()?, "executorch", "executorch==1.6.0")?;
    let files = stamps(&package, &["backends/xnnpack", "data/bin", "exir"]);
    let variables = ["FLATC_EXECUTABLE", "PYTHONPATH"].map(env::var_os);
    Ok(digest((python, version, files, variables)))
}

/// The path, size and time of last change of each file under these folders of a package.
pub fn stamps(package: &Path, folders: &[&str]) -> Vec<(PathBuf, u64, i64, i64)> {
    let package = glob::Pattern::escape(&package.to_string_lossy());
    let found = folders.iter().flat_map(|folder| glob::glob(&format!("{package}/{folder}/**/*")));
    let stamp = |path: PathBuf| {
        let is_bytecode = path.parent()?.ends_with("__pycache__");
        let file = fs::metadata(&path).ok().filter(|file| file.is_file() && !is_bytecode)?;
        Some((path, file.len(), file.mtime(), file.mtime_nsec()))
    };
    found.flatten().flatten().filter_map(stamp).collect()
}

pub fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

pub fn unpack() -> Result<PathBuf> {
    let cache = cache_folder()
        .context("there is no home folder for the cache; name one in OPGAUGE_CACHE")?;
    let folder = cache.join(format!("adapters-{}", digest(SOURCES)));
    for &(name, source) in SOURCES {
        let path = folder.join(name);
        if fs::read(&path).ok().as_deref() != Some(source) {
            files::write(&path, source)
                .context("cannot fill the cache; name another folder in OPGAUGE_CACHE")?;
        }
    }
    Ok(folder)
}

/// Runs a tool to its end and gives its stdout.
pub fn output_of(command: Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let mut child = Child::spawn(command).with_context(|| format!("cannot run {name}"))?;
    let mut output = Vec::new();
    match child.run_to_end(&[], &mut output, Instant::now() + TOOL_TIMEOUT, |_| {
        interrupt::is_requested()
    })? {
        RunEnd::Exited(Exit::Code(0)) => Ok(String::from_utf8_lossy(&output).into_owned()),
        RunEnd::Exited(exit) => bail!("{name} {exit}\n{}", child.take_stderr().trim()),
        RunEnd::Late => bail!("{name} did not finish in {} s", TOOL_TIMEOUT.as_secs()),
        RunEnd::Abandoned => bail!(Interrupted),
    }
}

pub struct Package {
    version: String,
    pub folder: PathBuf,
    /// The interpreter's shared library, if it has one.
    libpython: Option<PathBuf>,
}

/// Finds a package without importing it.
pub fn locate(python: &Path, adapters: &Path, package: &str, requirement: &str) -> Result<Package> {
    let advice = format!(
        "Install it with\n    pip install {requirement}\nor name an interpreter that has it with --python or OPGAUGE_PYTHON."
    );
    let mut command = Command::new(python);
    command.arg(adapters.join("opgauge/_worker/find_package.py")).arg(package);
    let output = match output_of(command) {
        Err(error) if !error.is::<Interrupted>() => {
            bail!("{error:#}\nThis backend needs Python with {package}. {advice}")
        }
        other => other?,
    };
    let found = output.lines().find_map(|line| line.strip_prefix("found ")?.split_once(' '));
    let (version, folder) =
        found.with_context(|| format!("{} has no {package}. {advice}", python.display()))?;
    let libpython = output.lines().find_map(|line| line.strip_prefix("libpython ")).map(Into::into);
    Ok(Package { version: version.into(), folder: folder.into(), libpython })
}
