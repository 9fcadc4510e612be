//! opgauge's own source, which no registry has, for a starter and its workflow to build.

use anyhow::Result;
use toml_edit::DocumentMut;

/// By their paths in the repository. `harness/build.rs` lists none if this crate came from a registry after all.
const SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// By their paths in the starter, which may be a crate itself.
pub fn files(is_crate: bool) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    for &(name, bytes) in SOURCES {
        let mut bytes = bytes.to_vec();
        if name.ends_with("Cargo.toml") {
            // Their files are not carried along. Their dependencies stay, as in the lock file.
            let mut manifest: DocumentMut = str::from_utf8(&bytes)?.parse()?;
            manifest.retain(|key, _| !["test", "bench", "example"].contains(&key));
            bytes = manifest.to_string().into_bytes();
        }
        // The starter begins with the versions that opgauge was built with.
        files.extend((is_crate && name == "Cargo.lock").then(|| (name.to_owned(), bytes.clone())));
        files.push((format!("vendor/opgauge/{name}"), bytes));
    }
    Ok(files)
}
