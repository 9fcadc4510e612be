//! `opgauge trace`

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};

use super::{Status, print, snapshot};
use crate::support::files;
use crate::trace::diff::{self, Comparison, Side};
use crate::trace::dump::Format;
use crate::trace::{Reader, export};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print every event of a trace in either of Halide's layouts
    Dump {
        file: PathBuf,
        #[arg(long, value_enum, default_value = "halide")]
        format: Format,
    },
    /// Show the first difference between two traces, apart from ids and the order of threads
    Diff { a: PathBuf, b: PathBuf },
    /// Write a trace as a timeline that Perfetto opens
    Export {
        file: PathBuf,
        /// Where the timeline goes, as Chrome's JSON
        #[arg(long, value_name = "OUT.json")]
        output: PathBuf,
    },
    /// Print a fixture's trace as a short text, or check folders of fixtures against their stored snapshots
    Snapshot(snapshot::Arguments),
}

impl Arguments {
    pub fn starts_backend(&self) -> bool {
        matches!(self.command, Command::Snapshot(_))
    }
}

pub fn run(arguments: Arguments) -> Result<Status> {
    match arguments.command {
        Command::Dump { file, format } => dump(&file, format),
        Command::Diff { a, b } => match diff::compare([Side::open(&a)?, Side::open(&b)?])? {
            Comparison::Same { events, is_reordered } => {
                let order = if is_reordered { ", in another order" } else { "" };
                print(format_args!("The traces have the same {events} events{order}.\n"))
                    .map(|()| Status::Success)
            }
            Comparison::Different(text) => print(text).map(|()| Status::SubjectFailed),
        },
        Command::Export { file, output } => export(&file, &output),
        Command::Snapshot(arguments) => snapshot::run(arguments),
    }
}

fn dump(file: &Path, format: Format) -> Result<Status> {
    let mut reader = Reader::open(file)?;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut print_all = || -> io::Result<Result<()>> {
        loop {
            match reader.next() {
                Ok(Some(packet)) => format.write(&packet, &mut out)?,
                end => return out.flush().map(|()| end.map(drop)),
            }
        }
    };
    match print_all() {
        Ok(read) => read.map(|()| Status::Success),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Status::Success),
        Err(error) => bail!("cannot write to stdout: {error}"),
    }
}

fn export(file: &Path, output: &Path) -> Result<Status> {
    files::check_file(output)?;
    // What is no trace at all must not replace an earlier timeline.
    if file.is_file() {
        Reader::open(file)?.next()?;
    }
    let (mut reader, title) = (Reader::open(file)?, file.display().to_string());
    let read =
        files::write_with(output, |out| export::export(&mut reader, &title, BufWriter::new(out)))?;
    read.map(|()| Status::Success)
}
