//! Link arguments, and the lists of embedded files: the adapters, and the source that `opgauge init` hands on.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// All that it takes to build the two crates and the wheel.
const SOURCES: [&str; 7] =
    ["Cargo.lock", "Cargo.toml", "LICENSE", "README.md", "harness", "pyproject.toml", "runtime"];

const ADAPTERS: [&str; 2] = ["harness/python", "harness/native"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=harness/build.rs");
    // Kernels that TVM compiled report errors through functions which the program that loads them must export.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        for symbol in ["TVMFFIErrorSetRaisedFromCStr", "TVMFFIErrorSetRaisedFromCStrParts"] {
            println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol={symbol}");
        }
    }
    let mut files = Vec::new();
    // A packaged crate has no runtime inside it, and gets it from a registry.
    if Path::new("runtime/Cargo.toml").is_file() {
        for source in SOURCES.into_iter().filter(|source| Path::new(source).exists()) {
            println!("cargo::rerun-if-changed={source}");
            collect(source.as_ref(), &mut files)?;
        }
    }
    write_list("sources.rs", files, &[])?;

    let mut adapters = Vec::new();
    for folder in ADAPTERS {
        println!("cargo::rerun-if-changed={folder}");
        collect(folder.as_ref(), &mut adapters)?;
    }
    adapters.retain(|file| !file.starts_with("harness/python/tests"));
    write_list("adapters.rs", adapters, &ADAPTERS)
}

/// Each file's contents under its path, less the first of `roots` that it starts with.
fn write_list(list: &str, mut files: Vec<PathBuf>, roots: &[&str]) -> io::Result<()> {
    files.sort();
    let entry = |file: &PathBuf| {
        let name = roots.iter().find_map(|root| file.strip_prefix(root).ok()).unwrap_or(file);
        format!(
            "({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {file:?}))),\n"
        )
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join(list), format!("&[{}]", files.iter().map(entry).collect::<String>()))
}

fn collect(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name.starts_with('.') || ["__pycache__", "node_modules", "target"].contains(&&*name) {
        return Ok(());
    }
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| collect(&entry?.path(), files));
    }
    files.push(path.into());
    Ok(())
}
