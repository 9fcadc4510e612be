//! Child processes on Unix: process groups and `poll`.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

use super::{CHUNK, Exit, Progress, TICK, Tail};

pub(super) fn fatal_event(number: i32) -> String {
    const NAMES: [(Signal, &str); 18] = [
        (Signal::ABORT, "SIGABRT"),
        (Signal::ALARM, "SIGALRM"),
        (Signal::BUS, "SIGBUS"),
        (Signal::FPE, "SIGFPE"),
        (Signal::HUP, "SIGHUP"),
        (Signal::ILL, "SIGILL"),
        (Signal::INT, "SIGINT"),
        (Signal::KILL, "SIGKILL"),
        (Signal::PIPE, "SIGPIPE"),
        (Signal::QUIT, "SIGQUIT"),
        (Signal::SEGV, "SIGSEGV"),
        (Signal::SYS, "SIGSYS"),
        (Signal::TERM, "SIGTERM"),
        (Signal::TRAP, "SIGTRAP"),
        (Signal::USR1, "SIGUSR1"),
        (Signal::USR2, "SIGUSR2"),
        (Signal::XCPU, "SIGXCPU"),
        (Signal::XFSZ, "SIGXFSZ"),
    ];
    let known = NAMES.iter().find(|(signal, _)| signal.as_raw() == number);
    known.map_or_else(|| format!("signal {number}"), |&(_, name)| name.into())
}

/// A child in a process group of its own, with all three streams piped. Dropping it kills the group.
pub struct Child {
    inner: process::Child,
    stdin: Option<File>,
    /// The child's end of its stdin. While we hold it too, no write can raise SIGPIPE.
    _stdin_reader: PipeReader,
    stdout: Option<File>,
    stderr: Option<File>,
    /// Becomes readable when the child exits, where the system offers that.
    exit_notice: Option<File>,
    chunk: Box<[u8]>,
    stderr_tail: Tail,
    exit: Option<Exit>,
}

impl Child {
    /// Starts a command.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (stdin_reader, stdin) = io::pipe()?;
        command
            .stdin(stdin_reader.try_clone()?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let parent = rustix::process::getpid();
        // SAFETY: between fork and exec the closure only makes system calls.
        unsafe { command.pre_exec(move || bind_to_parent(parent)) };
        let mut inner = spawn_from_lasting_thread(command)?;
        let file = |pipe: Option<OwnedFd>| pipe.map(File::from);
        let child = Self {
            stdin: file(Some(stdin.into())),
            _stdin_reader: stdin_reader,
            stdout: file(inner.stdout.take().map(Into::into)),
            stderr: file(inner.stderr.take().map(Into::into)),
            exit_notice: file(exit_notice(Pid::from_child(&inner))),
            chunk: vec![0; CHUNK].into(),
            stderr_tail: Tail::default(),
            exit: None,
            inner,
        };
        for pipe in [&child.stdin, &child.stdout, &child.stderr].into_iter().flatten() {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        Ok(child)
    }

    /// The id of the child, and of its group.
    pub fn id(&self) -> u32 {
        self.inner.id()
    }

    /// Writes as much of `input` as the pipe takes now, and advances past it.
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
    /// from its stdout to `output`, and from its stderr to the tail. Input that an ended child
    /// left unread is dropped.
    pub fn pump(
        &mut self,
        input: &mut &[u8],
        output: &mut Vec<u8>,
        deadline: Instant,
    ) -> io::Result<Progress> {
        let left = deadline.saturating_duration_since(Instant::now());
        // With stdout closed the child is about to exit, so look again soon if it gives no notice.
        let is_due = self.stdout.is_none() && self.exit_notice.is_none();
        let wait = left.min(if is_due { TICK / 10 } else { TICK });
        let [has_output, has_errors, has_room, _] = self.poll(!input.is_empty(), wait)?;
        if has_room {
            self.offer(input);
        }
        if has_errors {
            self.stderr_tail.push(read_some(&mut self.stderr, &mut self.chunk));
        }
        if has_output {
            output.extend_from_slice(read_some(&mut self.stdout, &mut self.chunk));
        } else if self.has_exited()? {
            read_rest(&mut self.stdout, &mut self.chunk, |bytes| output.extend_from_slice(bytes));
            *input = &[];
            return Ok(Progress::Ended);
        }
        Ok(if left.is_zero() { Progress::Late } else { Progress::Running })
    }

    /// Whether stdout, stderr, stdin and the exit notice are ready. Stdout is looked at first, so
    /// whatever the child wrote to stderr before some output is seen together with that output.
    fn poll(&self, wants_to_write: bool, wait: Duration) -> io::Result<[bool; 4]> {
        let stdin = self.stdin.as_ref().filter(|_| wants_to_write);
        let pipes = [
            (self.stdout.as_ref(), PollFlags::IN),
            (self.stderr.as_ref(), PollFlags::IN),
            (stdin, PollFlags::OUT),
            (self.exit_notice.as_ref(), PollFlags::IN),
        ];
        let open = pipes.iter().filter_map(|&(pipe, flags)| Some(PollFd::new(pipe?, flags)));
        let mut open: arrayvec::ArrayVec<_, 4> = open.collect();
        match rustix::event::poll(
            &mut open,
            Some(&Timespec::try_from(wait).map_err(io::Error::other)?),
        ) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut results = open.iter();
        Ok(pipes.map(|(pipe, _)| {
            pipe.is_some() && results.next().is_some_and(|fd| !fd.revents().is_empty())
        }))
    }

    /// The end of what the child has written to stderr since this was last called.
    pub fn take_stderr(&mut self) -> String {
        self.stderr_tail.take()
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
        read_rest(&mut self.stderr, &mut self.chunk, |bytes| self.stderr_tail.push(bytes));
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

/// Reads what is there now, and nothing that a surviving grandchild adds.
fn read_rest(pipe: &mut Option<File>, chunk: &mut [u8], mut keep: impl FnMut(&[u8])) {
    let waiting = pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
    for _ in 0..waiting.unwrap_or(0).div_ceil(chunk.len() as u64) {
        keep(read_some(pipe, chunk));
    }
}

#[cfg(target_os = "linux")]
fn exit_notice(child: Pid) -> Option<OwnedFd> {
    rustix::process::pidfd_open(child, rustix::process::PidfdFlags::empty()).ok()
}

#[cfg(not(target_os = "linux"))]
fn exit_notice(_: Pid) -> Option<OwnedFd> {
    None
}

/// Runs in the child before it starts: no core files, and on Linux no life after the parent's death.
fn bind_to_parent(parent: Pid) -> io::Result<()> {
    let maximum = rustix::process::getrlimit(Resource::Core).maximum;
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum })?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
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
                let child = command.spawn();
                // It holds the child's ends of the pipes, which must be closed before the caller goes on.
                drop(command);
                let _ = answer.send(child);
            }
        });
        sender
    });
    let (answer, answered) = mpsc::channel();
    let _ = spawner.send((command, answer));
    answered.recv().map_err(|_| io::Error::other("could not start a thread"))?
}
