//! Where a starter's workflow goes. GitHub reads only those at the root of a repository.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

pub struct Place {
    /// The file, from the starter's folder.
    pub file: String,
    /// What the workflow is called.
    pub name: String,
    /// The starter's folder, from the repository's root. Empty if it is the root.
    pub directory: String,
}

/// A starter outside any repository is taken to be the root of a new one.
pub fn place(folder: &Path) -> Result<Place> {
    let real = resolved(folder).with_context(|| folder.display().to_string())?;
    let root = real.ancestors().find(|above| above.join(".git").exists()).unwrap_or(&real);
    let below = real.strip_prefix(root)?;
    // GitHub would evaluate the one, and take the other for a list of paths.
    let directory = below.to_str().filter(|text| !text.contains("${{") && !text.contains('\n'));
    let directory = directory
        .with_context(|| format!("{}: a workflow cannot name this folder", folder.display()))?;
    let file = |name: &str| format!(".github/workflows/{name}.yml");
    // Several backends may share a repository.
    let mut names = ["opgauge".into()].into_iter().chain((2..).map(|n| format!("opgauge-{n}")));
    let name = names.find(|name| root.join(file(name)).symlink_metadata().is_err());
    let name = name.expect("the names have no end");
    let file = "../".repeat(below.components().count()) + &file(&name);
    Ok(Place { file, name, directory: directory.into() })
}

/// The path without links or `..`, though its end may not exist yet.
pub fn resolved(path: &Path) -> std::io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            _ => real.push(part),
        }
        real = real.canonicalize().unwrap_or(real);
    }
    Ok(real)
}
