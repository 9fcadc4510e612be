//! No command writes over a file that another of its arguments names.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ArgMatches;

use crate::files;

/// Every other argument that is a path is taken to be read.
const WRITTEN: [&str; 7] = ["json", "junit", "html", "markdown", "perfetto", "output", "trace"];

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
    Ok(())
}
