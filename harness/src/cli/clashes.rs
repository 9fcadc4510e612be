//! No command writes over a file that another of its arguments names.

use std::path::Path;

use anyhow::Result;
use clap::ArgMatches;

use crate::files;

const WRITTEN: [&str; 7] = ["json", "junit", "html", "markdown", "perfetto", "output", "trace"];
const READ: [&str; 11] = [
    "program", "input", "data", "expect", "paths", "reports", "before", "after", "source", "file",
    "backend",
];

pub fn check(mut matches: &ArgMatches) -> Result<()> {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let paths = |ids: &[&str]| -> Vec<&Path> {
        let given = matches.ids().map(clap::Id::as_str).filter(|id| ids.contains(id));
        let values =
            given.flat_map(|id| matches.get_raw(id).into_iter().flatten().map(move |it| (id, it)));
        let paths = values.filter_map(|(id, value)| match id {
            "backend" => Some(Path::new(value.to_str()?.split_once(':')?.1)),
            _ => Some(Path::new(value)),
        });
        paths.collect()
    };
    let (written, read) = (paths(&WRITTEN), paths(&READ));
    for (position, output) in written.iter().enumerate() {
        let mut others = written[..position].iter().chain(&read);
        others.try_for_each(|other| files::check_distinct(output, other))?;
    }
    Ok(())
}
