//! Builds the C++ adapter against an ExecuTorch: the wheel's, or one that `cmake --install` has left in a folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use opgauge_runtime::internal::compile::are_plain_options;

use super::adapters::{digest, output_of, stamps};
use crate::support::files;

const LIBRARY_FOLDERS: [&str; 2] = ["lib", "lib64"];
/// The libraries that register kernels or a delegate when they are loaded. Those in one row register the
/// same ones, so only the first that the build has is taken.
const REGISTERING: [&[&str]; 3] = [
    &[
        "executorch_kernels_optimized",
        "executorch_selected_kernels",
        "optimized_native_cpu_ops_lib",
        "executorch_kernels_portable",
        "portable_ops_lib",
    ],
    &["executorch_kernels_quantized", "quantized_ops_lib"],
    &["executorch_backend_xnnpack", "xnnpack_backend"],
];
/// The parts that a build may lack, by the macro that tells the adapter of each, its header and its libraries.
const OPTIONAL: [(&str, &str, &[&str]); 2] = [
    (
        "ET_USE_THREADPOOL",
        "extension/threadpool/threadpool_guard.h",
        &["executorch_threadpool", "extension_threadpool"],
    ),
    (
        "OPGAUGE_FLAT_TENSOR",
        "extension/flat_tensor/flat_tensor_data_map.h",
        &["extension_flat_tensor", "executorch_kernels_optimized"],
    ),
];

/// For the word after a launcher such as `ccache`.
fn is_compiler(name: &str) -> bool {
    name.contains("++") && !name.starts_with('-')
}

/// The program in `CXX`, then its first arguments.
fn cxx() -> Result<Vec<String>> {
    let line = env::var("CXX").unwrap_or_default();
    Ok(match line.trim() {
        "" => vec!["c++".into()],
        path if Path::new(path).is_file() => vec![path.into()],
        line => (shlex::split(line).filter(|words| !words.is_empty()))
            .with_context(|| format!("CXX is not a command: {line:?}"))?,
    })
}

/// The libraries of one ExecuTorch.
pub struct Libraries(Vec<PathBuf>);

impl Libraries {
    pub fn of(root: &Path) -> Self {
        let listed = LIBRARY_FOLDERS.iter().flat_map(|folder| files::list(&root.join(folder)));
        Self(listed.flatten().collect())
    }

    fn with_extension(&self, name: &str, extension: &str) -> Option<&PathBuf> {
        self.0.iter().find(|path| path.ends_with(format!("lib{name}.{extension}")))
    }

    pub fn shared(&self, name: &str) -> Option<&PathBuf> {
        self.with_extension(name, "so").or(self.with_extension(name, "dylib"))
    }

    /// The first of them that there is, shared if it can be.
    fn find(&self, names: &[&str]) -> Option<&PathBuf> {
        names.iter().find_map(|name| self.shared(name).or(self.with_extension(name, "a")))
    }

    /// What registers itself must be linked whole, though nothing refers to it. So must a static runtime, whose
    /// functions a library of `--load` takes from the adapter.
    fn link_arguments(&self, is_wheel: bool) -> Vec<OsString> {
        let is_static = self.shared("executorch").is_none();
        let runtime =
            [self.find(&["executorch"]), self.find(&["executorch_core"]).filter(|_| is_static)];
        let mut whole: Vec<_> =
            runtime.into_iter().chain(REGISTERING.map(|row| self.find(row))).flatten().collect();
        whole.extend(self.find(&["executorch_threadpool"]));
        let stem =
            |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        // The wheel's other delegates need their vendors' libraries.
        let delegates = self.0.iter().filter(|path| {
            let name = stem(path);
            let is_delegate =
                name.ends_with("_backend") || name.starts_with("libexecutorch_backend_");
            !is_wheel && is_delegate && !name.contains("xnnpack")
        });
        whole.extend(delegates);
        let others =
            self.0.iter().filter(|path| files::has_extension(path, "a") && !whole.contains(path));
        let mut arguments = Vec::<OsString>::new();
        // Apple's linker keeps every shared library, and searches archives until nothing is missing.
        if cfg!(target_os = "macos") || self.with_extension("executorch", "dylib").is_some() {
            for path in &whole {
                let forcing = ["-Xlinker", "-force_load", "-Xlinker"].into_iter();
                arguments
                    .extend(forcing.filter(|_| files::has_extension(path, "a")).map(Into::into));
                arguments.push(path.into());
            }
            arguments.extend(others.map(Into::into));
        } else {
            arguments.push("-Wl,--start-group,--no-as-needed,--whole-archive".into());
            arguments.extend(whole.iter().map(Into::into));
            arguments.push("-Wl,--no-whole-archive".into());
            arguments.extend(others.map(Into::into));
            arguments.extend(["-Wl,--end-group", "-ldl"].map(Into::into));
        }
        arguments.extend(["-rdynamic", "-pthread"].map(Into::into));
        arguments
    }
}

/// Gives the adapter's path. It is built again when any header or library under `root` has changed.
pub fn build(adapters: &Path, root: &Path, is_wheel: bool) -> Result<PathBuf> {
    let root = &std::path::absolute(root)?;
    let (include, libraries) = (root.join("include"), Libraries::of(root));
    ensure!(
        libraries.find(&["executorch"]).is_some() && include.join("executorch/runtime").is_dir(),
        "it lacks lib/libexecutorch or include/executorch; name the prefix that `cmake --install` was given"
    );
    let compiler = cxx()?;
    let key =
        digest((root, is_wheel, stamps(root, &["include/executorch", "lib", "lib64"]), &compiler));
    let adapter = adapters.join(format!("executorch-{key}"));
    // Other arguments may bring in code of the user's, whose changes would go unseen.
    let is_launched = |word: &&str| word.rsplit('/').next().is_some_and(is_compiler);
    let arguments = compiler[1..].iter().map(String::as_str).skip_while(is_launched);
    if adapter.is_file() && are_plain_options(arguments, false) {
        return Ok(adapter);
    }
    let scratch = tempfile::tempdir_in(adapters).with_context(|| adapters.display().to_string())?;
    let built = scratch.path().join("adapter");
    let mut command = Command::new(&compiler[0]);
    command.args(&compiler[1..]).args(["-std=c++17", "-O1", "-DC10_USING_CUSTOM_GENERATED_MACROS"]);
    command.args(is_wheel.then_some("-DET_EVENT_TRACER_ENABLED"));
    for (name, header, names) in OPTIONAL {
        let is_there =
            include.join("executorch").join(header).is_file() && libraries.find(names).is_some();
        command.args(is_there.then(|| format!("-D{name}")));
    }
    command.arg(adapters.join("executorch.cpp")).arg("-o").arg(&built);
    command
        .arg("-I")
        .arg(&include)
        .arg("-I")
        .arg(include.join("executorch/runtime/core/portable_type/c10"));
    for folder in LIBRARY_FOLDERS {
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(root.join(folder));
    }
    command.args(libraries.link_arguments(is_wheel));
    output_of(command)?;
    fs::rename(built, &adapter).with_context(|| adapter.display().to_string())?;
    Ok(adapter)
}
