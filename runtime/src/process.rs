//! Child processes that cannot block us or outlive us. All that is specific to Unix is here.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

/// How much of the end of a child's stderr is kept.
const STDERR_TAIL: usize = 8 << 10;
/// How often a silent child is checked for having died while a grandchild holds its pipes.
const TICK: Duration = Duration::from_millis(50);
/// A pipe holds this much, so one read empties it.
const PIPE_CAPACITY: usize = 64 << 10;

/// How a child ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [(Signal, &str); 11] = [
            (Signal::ABORT, "SIGABRT"),
            (Signal::BUS, "SIGBUS"),
            (Signal::FPE, "SIGFPE"),
            (Signal::HUP, "SIGHUP"),
            (Signal::ILL, "SIGILL"),
            (Signal::INT, "SIGINT"),
            (Signal::KILL, "SIGKILL"),
            (Signal::PIPE, "SIGPIPE"),
            (Signal::SEGV, "SIGSEGV"),
            (Signal::TERM, "SIGTERM"),
            (Signal::TRAP, "SIGTRAP"),
        ];
        match *self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(number) => {
                match NAMES.iter().find(|(signal, _)| signal.as_raw() == number) {
                    Some((_, name)) => write!(f, "killed by {name}"),
                    None => write!(f, "killed by signal {number}"),
                }
            }
        }
    }
}

/// What one wait on a child came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It still runs, whether or not bytes moved.
    Running,
    /// It has ended, and its stdout has been read.
    Ended,
    /// The deadline has passed.
    Late,
}

/// A child in a process group of its own, with all three streams piped. Dropping it kills the group.
pub struct Child {
    inner: process::Child,
    stdin: Option<File>,
    stdout: Option<File>,
    stderr: Option<File>,
    chunk: Box<[u8]>,
    stderr_tail: Vec<u8>,
    exit: Option<Exit>,
}

impl Child {
    /// Starts a command.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let parent = rustix::process::getpid();
        // SAFETY: between fork and exec the closure only makes system calls.
        unsafe { command.pre_exec(move || bind_to_parent(parent)) };
        let mut inner = spawn_from_lasting_thread(command)?;
        let file = |pipe: Option<OwnedFd>| pipe.map(File::from);
        let child = Self {
            stdin: file(inner.stdin.take().map(Into::into)),
            stdout: file(inner.stdout.take().map(Into::into)),
            stderr: file(inner.stderr.take().map(Into::into)),
            chunk: vec![0; PIPE_CAPACITY].into(),
            stderr_tail: Vec::new(),
            exit: None,
            inner,
        };
        for pipe in [&child.stdin, &child.stdout, &child.stderr].into_iter().flatten() {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        Ok(child)
    }

    /// Writes as much of `input` as the pipe takes now, and advances past it. If the child has
    /// closed its stdin, the rest is dropped.
    pub fn offer(&mut self, input: &mut &[u8]) {
        match self.stdin.as_mut().map(|stdin| stdin.write(input)) {
            Some(Ok(written)) => *input = &input[written..],
            Some(Err(error)) if is_transient(&error) => {}
            _ => (self.stdin, *input) = (None, &[]),
        }
    }

    /// Tells the child that no more input will come.
    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Waits briefly for a stream to be ready, then moves what it can: from `input` to the child,
    /// from its stdout to `output`, and from its stderr to the tail.
    pub fn pump(
        &mut self,
        input: &mut &[u8],
        output: &mut Vec<u8>,
        deadline: Instant,
    ) -> io::Result<Progress> {
        let left = deadline.saturating_duration_since(Instant::now());
        // With stdout closed the child is about to exit, so look again soon.
        let wait = left.min(if self.stdout.is_some() { TICK } else { Duration::from_millis(1) });
        let [has_output, has_errors, has_room] = self.poll(!input.is_empty(), wait)?;
        if has_room {
            self.offer(input);
        }
        if has_errors {
            self.read_stderr();
        }
        if has_output {
            output.extend_from_slice(read_some(&mut self.stdout, &mut self.chunk));
        } else if self.has_exited()? {
            output.extend_from_slice(read_some(&mut self.stdout, &mut self.chunk));
            return Ok(Progress::Ended);
        }
        Ok(if left.is_zero() { Progress::Late } else { Progress::Running })
    }

    /// Whether stdout, stderr and stdin are ready. Stdout is looked at first, so whatever the child
    /// wrote to stderr before some output is seen together with that output.
    fn poll(&self, wants_to_write: bool, wait: Duration) -> io::Result<[bool; 3]> {
        let stdin = self.stdin.as_ref().filter(|_| wants_to_write);
        let pipes = [
            (self.stdout.as_ref(), PollFlags::IN),
            (self.stderr.as_ref(), PollFlags::IN),
            (stdin, PollFlags::OUT),
        ];
        let open = pipes.iter().filter_map(|&(pipe, flags)| Some(PollFd::new(pipe?, flags)));
        let mut open: arrayvec::ArrayVec<_, 3> = open.collect();
        match rustix::event::poll(
            &mut open,
            Some(&Timespec::try_from(wait).map_err(io::Error::other)?),
        ) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut results = open.iter();
        Ok(pipes.map(|(pipe, _)| {
            pipe.is_some() && results.next().is_some_and(|fd| !fd.revents().is_empty())
        }))
    }

    fn read_stderr(&mut self) {
        self.stderr_tail.extend_from_slice(read_some(&mut self.stderr, &mut self.chunk));
        self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL));
    }

    /// The end of what the child has written to stderr since this was last called.
    pub fn take_stderr(&mut self) -> String {
        let text = String::from_utf8_lossy(&self.stderr_tail).into_owned();
        self.stderr_tail.clear();
        text
    }

    /// It does not reap the child, so that the id of its group stays ours until `stop`.
    fn has_exited(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(self.exit.is_some()
            || rustix::process::waitid(WaitId::Pid(Pid::from_child(&self.inner)), options)?
                .is_some())
    }

    /// Kills whatever is left of the child's group, reaps the child, and tells how it ended.
    pub fn stop(&mut self) -> Exit {
        if let Some(exit) = self.exit {
            return exit;
        }
        // Either call fails only if there is nothing left to kill. The second is for a child that left its group.
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.inner), Signal::KILL);
        let _ = self.inner.kill();
        let status = self.inner.wait().ok();
        self.read_stderr();
        let exit = match status.and_then(|status| status.signal()) {
            Some(signal) => Exit::Signal(signal),
            None => Exit::Code(status.and_then(|status| status.code()).unwrap_or(-1)),
        };
        *self.exit.insert(exit)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Reads what is there, and closes the pipe at its end so that it is not polled again.
fn read_some<'a>(pipe: &mut Option<File>, chunk: &'a mut [u8]) -> &'a [u8] {
    match pipe.as_mut().map(|pipe| pipe.read(chunk)) {
        Some(Ok(len @ 1..)) => return &chunk[..len],
        Some(Err(error)) if is_transient(&error) => {}
        _ => *pipe = None,
    }
    &[]
}

/// Runs in the child before it starts: no core files, and on Linux no life after the parent's death.
fn bind_to_parent(parent: Pid) -> io::Result<()> {
    let maximum = rustix::process::getrlimit(Resource::Core).maximum;
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum })?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if rustix::process::getppid() == Some(parent) {
        Ok(())
    } else {
        Err(rustix::io::Errno::SRCH.into())
    }
}

/// Linux sends the parent-death signal when the spawning *thread* ends, so one thread that never
/// ends does all the spawning.
fn spawn_from_lasting_thread(command: Command) -> io::Result<process::Child> {
    type Order = (Command, mpsc::Sender<io::Result<process::Child>>);
    static SPAWNER: OnceLock<mpsc::Sender<Order>> = OnceLock::new();
    let spawner = SPAWNER.get_or_init(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        // If the thread cannot start, the channel closes and each spawn reports that.
        let _ = thread::Builder::new().name("spawner".into()).spawn(move || {
            for (mut command, answer) in orders {
                let _ = answer.send(command.spawn());
            }
        });
        sender
    });
    let (answer, answered) = mpsc::channel();
    let _ = spawner.send((command, answer));
    answered.recv().map_err(|_| io::Error::other("could not start a thread"))?
}

/// Takes this process's stdin and stdout for a protocol. From then on, whatever else the process
/// prints goes to stderr, and whatever else it reads finds nothing.
pub fn take_stdio() -> io::Result<(File, File)> {
    let (input, output) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok((input.into(), output.into()))
}
