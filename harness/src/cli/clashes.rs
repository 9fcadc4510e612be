//! No command writes over a file that another of its arguments names, or that it would take as input.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ArgMatches;

use crate::oracle::fixture::is_fixture;
use crate::support::files;

/// Every other argument that is a path is taken to be read.
const WRITTEN: [&str; 7] = ["json", "junit", "html", "markdown", "perfetto", "output", "trace"];

/// In `--json *.case`, the shell makes the first of the inputs the option's value.
const INPUT_EXTENSIONS: &str =
    "case pte ptd bpte toml safetensors npy npz snap so c cc cpp h hpp cu hip py rs sh";
/// What `exec` and `compile` write.
const OUTPUT_EXTENSIONS: [&str; 2] = ["safetensors", "so"];

pub fn check(mut matches: &ArgMatches) -> Result<()> {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let paths = |is_written: bool| {
        let ids = matches.ids().filter(move |id| WRITTEN.contains(&id.as_str()) == is_written);
        let paths = ids.filter_map(|id| matches.try_get_many::<PathBuf>(id.as_str()).ok()?);
        paths.flatten().map(PathBuf::as_path)
    };
    let backends = matches.try_get_many::<String>("backend").into_iter().flatten().flatten();
    let of_backends = backends.filter_map(|name| Some(Path::new(name.split_once(':')?.1)));
    let written: Vec<_> = paths(true).collect();
    let read: Vec<_> = paths(false).chain(of_backends).collect();
    for (position, output) in written.iter().enumerate() {
        let mut others = written[..position].iter().chain(&read);
        others.try_for_each(|other| files::check_distinct(output, other))?;
    }
    for option in WRITTEN {
        let Ok(Some(path)) = matches.try_get_one::<PathBuf>(option) else { continue };
        let is_own = |extension| option == "output" && OUTPUT_EXTENSIONS.contains(&extension);
        let is_input = |extension| files::has_extension(path, extension) && !is_own(extension);
        ensure!(
            !path.is_file() || !(INPUT_EXTENSIONS.split(' ').any(is_input) || is_fixture(path)),
            "{}: --{option} would replace it, and it is not a file of that kind",
            path.display()
        );
    }
    Ok(())
}
