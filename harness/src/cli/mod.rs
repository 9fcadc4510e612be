//! The command line.

mod adopt;
mod bench;
mod check;
mod clashes;
mod compile;
mod convert;
mod exec;
mod fuzz;
mod generate;
mod init;
mod locate;
mod ops;
mod options;
mod profile;
mod python;
mod reports;
mod run;
mod serve;
mod snapshot;
mod starter;
mod trace;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};

use crate::backend::Tools;
use crate::report::Report;
use crate::support::interrupt::{self, Interrupted};
use crate::support::text::{printable_lines, to_stderr};
use options::ReportFiles;

/// Finds where a machine-learning backend disagrees with PyTorch.
#[derive(Parser)]
#[command(
    name = "opgauge",
    version,
    after_help = "Exit codes: 0 all is well; 1 the subject failed; 2 bad usage, a bad file, or nothing checked."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// A Python file that declares your own operators with `opgauge.define`. It may be repeated
    #[arg(long, global = true, value_name = "FILE.py")]
    define: Vec<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Generate cases, run them on a backend, and shrink each bug to a fixture
    Run(run::Arguments),
    /// Run fixtures and case folders on a backend
    Check(check::Arguments),
    /// Write generated cases as folders, for other tools
    Gen(generate::Arguments),
    /// List the operators, with the dtypes and layouts that their cases cover
    Ops(ops::Arguments),
    /// Run one program on a file of inputs
    Exec(exec::Arguments),
    /// Find the operators that a backend gets wrong in a model, exported without a partitioner
    Locate(locate::Arguments),
    /// Print, compare or export traces
    Trace(trace::Arguments),
    /// Compile a kernel in a helper process
    Compile(compile::Arguments),
    /// Show where a model's time goes, operator by operator
    Profile(profile::Arguments),
    /// Time a model on one or several backends
    Bench(bench::Arguments),
    /// Offer this machine's backends over TVM RPC
    Serve(serve::Arguments),
    /// Write a working starter for a new backend
    Init(init::Arguments),
    /// Write a starter C kernel for an operator, and the fixtures that it must pass
    Starter(starter::Arguments),
    /// Fuzz one of opgauge's own protocols
    Fuzz(fuzz::Arguments),
    /// Join the reports of a run's shards
    Merge(reports::Merge),
    /// List the findings that are new, mended or unchanged between two reports
    Compare(reports::Compare),
    /// Keep findings as fixtures
    Adopt(adopt::Arguments),
    /// Convert between fixtures, case folders and ExecuTorch's bundled programs, or to an ONNX model
    Convert(convert::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Do the work of `opgauge.check`
    #[command(hide = true)]
    PythonCheck(python::Kernel),
    /// List or run the tests of `opgauge.testing`
    #[command(hide = true)]
    PythonTest(python::Test),
    /// Serve a built-in backend on stdin and stdout
    #[command(hide = true)]
    Worker { backend: String, library: Option<PathBuf> },
    /// Follow a script of `fuzz subprocess`
    #[command(hide = true, name = crate::tools::fuzz::subprocess::COMMAND)]
    ScriptedHelper,
}

impl Command {
    /// How long it may go on after a signal. `None` if it has nothing to clean up, or sees to that itself.
    fn grace(&self) -> Option<Duration> {
        match self {
            Self::Run(_) | Self::Check(_) | Self::Locate(_) | Self::Fuzz(_) => {
                Some(interrupt::SHRINKING)
            }
            Self::Trace(arguments) if !arguments.starts_backend() => None,
            Self::Serve(_) | Self::Worker { .. } | Self::ScriptedHelper => None,
            Self::Merge(_) | Self::Compare(_) | Self::Completions { .. } => None,
            _ => Some(Duration::ZERO),
        }
    }
}

#[derive(Clone, Copy)]
enum Status {
    Success = 0,
    SubjectFailed = 1,
    Error = 2,
    /// As a shell reports a command that SIGINT ended.
    Interrupted = 130,
}

/// Runs the `opgauge` command with this process's arguments.
pub fn main() -> ExitCode {
    opgauge_runtime::compile::serve_if_helper();
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let listening = cli.command.grace().map_or(Ok(()), interrupt::listen).map_err(Into::into);
    let outcome = listening
        .and_then(|()| clashes::check(&matches))
        .and_then(|()| define(&cli.define, &matches))
        .and_then(|()| match cli.command {
            Command::Run(arguments) => run::run(arguments),
            Command::Check(arguments) => check::run(arguments),
            Command::Gen(arguments) => generate::run(arguments),
            Command::Ops(arguments) => ops::run(arguments),
            Command::Exec(arguments) => exec::run(arguments),
            Command::Locate(arguments) => locate::run(arguments),
            Command::Trace(arguments) => trace::run(arguments),
            Command::Compile(arguments) => compile::run(arguments),
            Command::Profile(arguments) => profile::run(arguments),
            Command::Bench(arguments) => bench::run(arguments),
            Command::Serve(arguments) => serve::run(arguments),
            Command::Init(arguments) => init::run(arguments),
            Command::Starter(arguments) => starter::run(arguments),
            Command::Fuzz(arguments) => fuzz::run(arguments),
            Command::Merge(arguments) => reports::merge(arguments),
            Command::Compare(arguments) => reports::compare(arguments),
            Command::Adopt(arguments) => adopt::run(arguments),
            Command::Convert(arguments) => convert::run(arguments),
            Command::Completions { shell } => completions(shell),
            Command::PythonCheck(arguments) => python::kernel(arguments),
            Command::PythonTest(arguments) => python::test(arguments),
            Command::ScriptedHelper => {
                crate::tools::fuzz::subprocess::play().map(|()| Status::Success)
            }
            Command::Worker { backend, library } => {
                crate::backend::serve_built_in(&backend, library).map(|()| Status::Success)
            }
        });
    let status = outcome.unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        if error.is::<Interrupted>() { Status::Interrupted } else { Status::Error }
    });
    ExitCode::from(status as u8)
}

/// It uses the interpreter that the command's `--python` names, if it has that option.
fn define(files: &[PathBuf], mut matches: &ArgMatches) -> Result<()> {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let named = matches.try_get_one::<OsString>("python").ok().flatten().cloned();
    crate::define::read(files, &Tools::of_command(named.or(std::env::var_os("OPGAUGE_PYTHON"))))
}

fn completions(shell: clap_complete::Shell) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "opgauge", &mut script);
    print(String::from_utf8_lossy(&script)).map(|()| Status::Success)
}

fn complain(message: impl Display) {
    to_stderr(format_args!("error: {}\n", message.to_string().trim_end()));
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: impl Display) -> Result<()> {
    let text = printable_lines(&text.to_string());
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write to stdout: {error}")
        }
        _ => Ok(()),
    }
}

/// It draws only on a terminal.
fn progress_bar(len: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed:>4} [{bar:32}] {msg}")
        .expect("the template is valid");
    ProgressBar::new(len)
        .with_style(style.progress_chars("=> "))
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// Prints a finished report, writes its files, and gives its exit status. `earlier` is how writing went so far.
///
/// Whatever cannot be written, all the rest still is.
fn conclude(report: &Report, files: &ReportFiles, earlier: Result<()>) -> Result<Status> {
    let written = files.write(report);
    let printed = print(report);
    earlier.and(written).and(printed)?;
    match report.incompleteness() {
        Some(blocker) if report.stopped.is_some() && report.interrupted => {
            bail!("{}", blocker.headline)
        }
        _ if report.has_failed() => Ok(Status::SubjectFailed),
        _ if report.interrupted => Ok(Status::Interrupted),
        Some(blocker) => bail!("{}", blocker.headline),
        None => Ok(Status::Success),
    }
}
