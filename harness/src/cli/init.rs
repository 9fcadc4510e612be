//! `opgauge init`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Status, print};
use crate::tools::scaffold::backend::{self, Route, Written};

#[derive(Args)]
pub struct Arguments {
    /// How the backend is written
    route: Route,
    /// Where the starter goes. No file is overwritten
    #[arg(default_value = "my-backend", value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Arguments { route, folder }: Arguments) -> Result<Status> {
    let Written { commands, workflow } = backend::write(route, &folder)?;
    let folder = folder.to_string_lossy();
    let (dash, quoted) =
        (if folder.starts_with('-') { "./" } else { "" }, shlex::try_quote(&folder)?);
    let commands: String = commands.iter().map(|command| format!("    {command}\n")).collect();
    print(format_args!(
        "wrote a starter in {folder}, and its workflow as {}\nfor a first finding, run\n\n    cd {dash}{quoted}\n{commands}",
        workflow.display()
    ))?;
    Ok(Status::Success)
}
