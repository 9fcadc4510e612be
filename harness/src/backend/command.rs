//! `cmd:PROGRAM`: a program that is started for each execution, with files for its inputs and outputs.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use opgauge_runtime::internal::plan::Plan;
use opgauge_runtime::internal::worker::{File, Reply, Request, Stop};
use opgauge_runtime::internal::{Child, Exit, RunEnd, search_path};
use opgauge_runtime::{OwnKernels, Program, Tensor, Verification};
use tempfile::TempDir;

use super::{Description, Runner, Tools};
use crate::case::Kind;
use crate::ops::Operators;

use crate::support::interrupt::{self, Interrupted};
use crate::tensor::file;

/// The exit code for a case that is out of scope, which test drivers such as Automake's take for "skip".
const UNSUPPORTED: i32 = 77;
/// How a shell says that it could not start a program: not executable, and not found.
const NOT_STARTED: [i32; 2] = [126, 127];
/// A shell gives a child's fatal signal as this plus its number.
const SIGNALLED: i32 = 128;
const LAST_SIGNAL: i32 = 64;
/// A Python script that exits with its child's status gives 256 less the signal. Only these count, as a
/// refusal may well be -1 or -2.
const FAULTS: [i32; 6] =
    [libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGKILL, libc::SIGSEGV];
/// How much of the end of the program's stdout is kept.
const STDOUT_TAIL: usize = 4 << 10;

#[derive(Clone, Debug)]
pub struct CommandLine {
    line: String,
    program: PathBuf,
    arguments: Vec<OsString>,
    /// For a script that calls back, as the starter's does, whether or not opgauge is on the PATH.
    opgauge: Option<PathBuf>,
}

impl CommandLine {
    /// `line` is a file, or else words as a shell splits them, of which the first is the program.
    pub fn new(line: &str, tools: &Tools) -> Result<Self> {
        let words = match Path::new(line).is_file() {
            true => vec![line.to_owned()],
            false => shlex::split(line).with_context(|| format!("cmd:{line}: a quote is open"))?,
        };
        let (name, arguments) = words.split_first().context("cmd: names no program")?;
        let program = find(name).with_context(|| format!("backend cmd:{line} cannot start"))?;
        Ok(Self {
            line: line.into(),
            program,
            arguments: arguments.iter().map(Into::into).collect(),
            opgauge: tools.opgauge.clone(),
        })
    }

    /// The program, and those of its arguments that are files.
    pub fn files(&self) -> Vec<PathBuf> {
        let arguments = self.arguments.iter().map(PathBuf::from).filter(|path| path.is_file());
        [self.program.clone()].into_iter().chain(arguments).collect()
    }
}

/// Runs one command line, each time in a new folder under `scratch`.
pub struct Invoker {
    line: CommandLine,
    description: Description,
    scratch: TempDir,
    /// It kills the running program's group and removes `scratch` if this process is itself killed.
    watchdog: process::Child,
}

const WATCHDOG: &str = r#"while read -r line; do group=$line; done
[ -z "$group" ] || kill -9 "-$group"; rm -rf "$0""#;

impl Drop for Invoker {
    fn drop(&mut self) {
        // Waiting closes its stdin, which ends it.
        let _ = self.watchdog.wait();
    }
}

impl CommandLine {
    pub fn start(&self) -> Result<Invoker> {
        let scratch = tempfile::Builder::new().prefix("opgauge-").tempdir();
        let scratch = scratch.context("cannot make a temporary folder")?;
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).arg(scratch.path()).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = watchdog.spawn().context("cannot run /bin/sh")?;
        Ok(Invoker {
            line: self.clone(),
            description: Description::named(&self.line),
            scratch,
            watchdog,
        })
    }
}

impl Invoker {
    /// Runs the program on the files in `folder`. Gives how it ended, unless it was late, and what it printed.
    fn call(
        &mut self,
        folder: &Path,
        request: &Request,
        timeout: Duration,
    ) -> Result<(Option<Exit>, String)> {
        let CommandLine { line, program, arguments, opgauge } = &self.line;
        let mut command = Command::new(program);
        command.env("OPGAUGE_FELL_BACK", folder.join(FELL_BACK));
        command.args(arguments).args([MODEL, INPUTS, OUTPUTS].map(|name| folder.join(name)));
        command.env("OPGAUGE_METHOD", request.method).env_remove("OPGAUGE_DATA");
        command.envs(opgauge.iter().map(|path| ("OPGAUGE", path)));
        if request.weights.is_some() {
            command.env("OPGAUGE_DATA", folder.join(WEIGHTS));
        }
        let mut child = Child::spawn(command).with_context(|| {
            format!("backend cmd:{line} cannot start: cannot run {}", program.display())
        })?;

        let mut watch = |group: &str| {
            self.watchdog.stdin.as_mut().map(|pipe| pipe.write_all(format!("{group}\n").as_bytes()))
        };
        watch(&child.id().to_string());
        let mut stdout = Vec::new();
        let end = child.run_to_end(&[], &mut stdout, Instant::now() + timeout, |stdout| {
            stdout.drain(..stdout.len().saturating_sub(STDOUT_TAIL));
            interrupt::is_urgent()
        });
        watch("");
        let exit = match end? {
            RunEnd::Exited(exit) => Some(exit),
            RunEnd::Late => None,
            RunEnd::Abandoned => bail!(Interrupted),
        };
        Ok((exit, child.take_stderr() + &String::from_utf8_lossy(&stdout)))
    }
}

const MODEL: &str = "model.pte";
const WEIGHTS: &str = "model.ptd";
const INPUTS: &str = "inputs.safetensors";
const OUTPUTS: &str = "outputs.safetensors";
const FELL_BACK: &str = "fell-back";

/// Looks on the `PATH` as a shell does, and then in the current folder.
fn find(name: &str) -> Result<PathBuf> {
    let is_executable = |path: &PathBuf| {
        fs::metadata(path)
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };

    let here = Path::new(".").join(name);
    let candidates = search_path(name.as_ref()).filter(|path| path.is_absolute());
    match candidates.chain([here.clone()]).find(is_executable) {
        Some(program) => Ok(program),
        None if here.is_file() => bail!("{name} is not executable (chmod +x fixes that)"),
        None => bail!("there is no program {name}"),
    }
}

impl Runner for Invoker {
    fn description(&self) -> &Description {
        &self.description
    }

    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Reply> {
        let folder =
            tempfile::tempdir_in(&self.scratch).context("cannot make a temporary folder")?;
        let path = |name| folder.path().join(name);
        place(request.program, &path(MODEL))?;
        request.weights.map(|weights| place(weights, &path(WEIGHTS))).transpose()?;
        let plan = open(request.program)?.plan(request.method)?;
        if request.executions.len() > 1 && keeps_state(&plan) {
            let why = "a command cannot keep state from one execution to the next";
            return Ok(Stop::Unsupported(why.into()).into());
        }
        let mut reply = Reply::default();
        for inputs in request.executions.iter() {
            let positions = plan.passed(&plan.inputs).map(|(position, _)| position);
            fs::write(path(INPUTS), file::encode(positions.zip(inputs.iter().cloned()))?)
                .with_context(|| path(INPUTS).display().to_string())?;
            let (exit, printed) = self.call(folder.path(), request, timeout)?;
            reply.stderr += &printed;
            // It cannot say how many calls fell back, so a model gets no credit either.
            let fell_back = request.own_kernels != OwnKernels::None && path(FELL_BACK).exists();
            let stop = match exit.map(as_its_child_ended) {
                Some(Exit::Code(_)) if fell_back => {
                    Stop::Unsupported("it fell back to other kernels".into())
                }
                Some(Exit::Code(0)) => match take_outputs(&path(OUTPUTS), &plan, request) {
                    Ok(outputs) => {
                        reply.executions.push(outputs);
                        continue;
                    }
                    Err(error) => Stop::Crashed(
                        format!("exited with code 0 but left no proper outputs: {error:#}")
                            .replace(&format!("{}/", folder.path().display()), ""),
                    ),
                },
                Some(Exit::Code(UNSUPPORTED)) => Stop::Unsupported(
                    printed.trim().lines().last().unwrap_or("exited with code 77").into(),
                ),
                Some(exit @ Exit::Code(code)) if NOT_STARTED.contains(&code) => {
                    bail!(
                        "backend cmd:{} cannot start: it {exit}\n{}",
                        self.line.line,
                        printed.trim()
                    )
                }

                Some(exit @ Exit::Code(_)) => Stop::Refused(exit.to_string()),
                Some(exit @ Exit::Signal(_)) => Stop::Crashed(exit.to_string()),
                None => Stop::Hung(timeout),
            };
            reply.stop = Some(stop);
            break;
        }
        // The folder's name differs each time, and would make each refusal a bug of its own.
        reply.stderr = reply.stderr.replace(&format!("{}/", folder.path().display()), "");
        Ok(reply)
    }
}

/// The signal that a wrapper's exit code stands for, if it does.
fn as_its_child_ended(exit: Exit) -> Exit {
    match exit {
        Exit::Code(code) if (1..=LAST_SIGNAL).contains(&(code - SIGNALLED)) => {
            Exit::Signal(code - SIGNALLED)
        }
        Exit::Code(code) if FAULTS.contains(&(256 - code)) => Exit::Signal(256 - code),
        other => other,
    }
}

pub fn open(file: File) -> Result<Program> {
    Ok(match file {
        File::Bytes(bytes) => Program::from_bytes(bytes.to_vec(), Verification::Minimal)?,
        File::Path(path) => Program::open(path, Verification::Minimal)?,
    })
}

fn place(file: File, path: &Path) -> Result<()> {
    match file {
        File::Bytes(bytes) => fs::write(path, bytes),
        File::Path(source) => std::path::absolute(source).and_then(|source| symlink(source, path)),
    }
    .with_context(|| path.display().to_string())
}

fn keeps_state(plan: &Plan) -> bool {
    let operators = plan.operators.iter().filter_map(|name| Operators::table().named(name));
    operators.flat_map(|operator| &operator.parameters).any(|one| one.kind == Kind::Buffer)
}

/// Reads the file and removes it, so that a later execution cannot pass on it.
fn take_outputs(path: &Path, plan: &Plan, request: &Request) -> Result<Vec<Tensor>> {
    let mut given = file::read(path, request.memory_limit)?;
    fs::remove_file(path)?;
    let outputs = plan.passed(&plan.outputs).map(|(position, _)| {
        let tensor = given
            .remove(&position)
            .with_context(|| format!("the key \"{position}\" is missing"))?;
        match plan.tensor(plan.outputs[position]) {
            Some(spec) => file::restored(tensor, spec.meta.dtype()),
            None => Ok(tensor),
        }
    });
    let outputs = outputs.collect::<Result<_>>()?;
    ensure!(given.is_empty(), "there are more than the method's {}", plan.outputs.len());
    Ok(outputs)
}
