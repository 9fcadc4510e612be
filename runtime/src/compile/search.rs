//! Finds the libraries of NVRTC and hipRTC.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::exchange::{self, Patience};
use super::{CompileError, Result, Toolchain, variable};

pub fn library_variable(toolchain: Toolchain) -> &'static str {
    if toolchain == Toolchain::Nvrtc { "OPGAUGE_NVRTC" } else { "OPGAUGE_HIPRTC" }
}

/// The library's file, found without loading it.
pub fn find_library(toolchain: Toolchain, patience: &Patience) -> Result<PathBuf> {
    let setting = library_variable(toolchain);
    if let Some(named) = variable(setting).map(PathBuf::from) {
        return library_in(&named, toolchain)
            .or(named.is_file().then(|| named.clone()))
            .ok_or_else(|| {
                CompileError::Unavailable(format!("{setting}: no library at {}", named.display()))
            });
    }
    let loader_path = variable(if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" });
    let chosen = ["CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "CONDA_PREFIX"].into_iter();
    let usual = ["/usr/local/cuda", "/opt/rocm", "/usr/local", "/usr"].map(PathBuf::from);
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let installed =
        chosen.filter_map(variable).map(PathBuf::from).chain(usual).flat_map(|prefix| {
            ["lib64", "lib", &multiarch, "bin"].map(|folder| prefix.join(folder))
        });
    let mut folders = loader_path.iter().flat_map(env::split_paths).chain(installed);
    let found = folders.find_map(|folder| library_in(&folder, toolchain));
    let from_pip = || (toolchain == Toolchain::Nvrtc).then(|| in_python_packages(patience))?;
    let found = found.or_else(from_pip);
    patience.check()?;
    found.ok_or_else(|| {
        let advice = match toolchain {
            Toolchain::Nvrtc => "`pip install nvidia-cuda-nvrtc`",
            _ => "ROCm or conda-forge's hip-runtime-amd",
        };
        CompileError::Unavailable(format!(
            "cannot find the {} library: get it with {advice}, or name its file in {setting}",
            toolchain.name()
        ))
    })
}

fn library_in(folder: &Path, toolchain: Toolchain) -> Option<PathBuf> {
    let stems: &[&str] = match toolchain {
        Toolchain::Nvrtc => &["libnvrtc.so", "nvrtc64_"],
        // Before ROCm 5.3 the calls were part of the runtime.
        _ => &["libhiprtc.so", "hiprtc0", "libamdhip64.so"],
    };
    let files = files_in(folder);
    let name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    stems.iter().find_map(|stem| files.iter().find(|file| name(file).starts_with(stem))).cloned()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.sort();
    files
}

fn in_python_packages(patience: &Patience) -> Option<PathBuf> {
    let mut command = Command::new(variable("OPGAUGE_PYTHON").unwrap_or_else(|| "python3".into()));
    command.args(["-c", "import sys; print(*sys.path, sep='\\n')"]);
    let (path, _) = exchange::run(command, &[], 1 << 20, patience).ok()?;
    let path = String::from_utf8_lossy(&path);
    let sites = path.lines().map(Path::new).filter(|site| site.is_absolute());
    let packages = sites.flat_map(|site| files_in(&site.join("nvidia")));
    let mut folders = packages.flat_map(|package| ["lib", "bin"].map(|name| package.join(name)));
    folders.find_map(|folder| library_in(&folder, Toolchain::Nvrtc))
}
