//! `fuzz subprocess`: compiles against a helper that follows a random script.
//!
//! The helper is this program. Both sides draw the script from the seed, so we know what must come
//! of it: the exact bytes, or the right error.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{self, Command};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use opgauge_runtime::compile::{CompileError, Compiled, Compiler, Job};
use opgauge_runtime::internal::compile::OPTIONS_VARIABLE;
use rustix::process::{Signal, WaitId, WaitIdOptions};
use signal_hook::consts::{SIGABRT, SIGBUS, SIGKILL, SIGPIPE, SIGSEGV, SIGTERM, SIGUSR1};

use crate::support::rng::Rng;

/// The hidden command that runs a script. A helper's one argument is the architecture, so it goes there.
pub const COMMAND: &str = "scripted-helper";
/// A few times what a pipe holds.
const OUTPUT_LIMIT: usize = 300_000;
/// For scripts that end, however slow the machine is.
const LONG_WAIT: Duration = Duration::from_secs(120);
/// The helper's exit code when the source that it got is not the one that was sent.
const WRONG_SOURCE: i32 = 200;
/// How much of each stream an error is documented to keep.
const KEPT: [usize; 2] = [64 << 10, 8 << 10];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    /// Up to this many bytes of the source, in reads of the second size.
    Read(usize, usize),
    /// This many more bytes to stdout, in writes of the second size.
    Write(usize, usize),
    Complain(usize),
    Sleep(u64),
    Close(i32),
    /// Interrupts the caller's wait with a harmless signal.
    Poke,
    /// Leaves a grandchild that holds the open pipes.
    Fork,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Exit(i32),
    Signal(i32),
    Hang,
    FloodStdout,
    FloodStderr,
}

#[derive(Debug)]
struct Script {
    source_len: usize,
    actions: Vec<Action>,
    ending: Ending,
}

/// Often at the edge of a page or of a pipe.
fn size(rng: &mut Rng) -> usize {
    match rng.below(10) {
        0 => 0,
        1..=4 => rng.size(1..=300),
        5..=7 => rng.pick(&[4096, 65_536, 131_072]) + rng.size(0..=2) - 1,
        _ => rng.size(0..=200_000),
    }
}

impl Script {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::new(seed, "subprocess", 0);
        let (source_len, mut actions) = (size(rng) * rng.pick(&[1, 1, 1, 5]), Vec::new());
        for _ in 0..rng.size(0..=8) {
            let len = size(rng);
            let chunk = rng.pick(&[1, 7, 512, 4096, 70_000]).max(len / 200);
            let is_open = |stream| !actions.contains(&Action::Close(stream));
            let action = match rng.below(20) {
                0..=2 if is_open(0) => Action::Read(len, chunk),
                3..=5 if is_open(0) => Action::Read(usize::MAX, chunk.max(source_len / 200)),
                6..=11 if is_open(1) => Action::Write(len, chunk),
                12..=13 if is_open(2) => Action::Complain(len),
                14..=15 => Action::Close(rng.pick(&[0, 1, 2])),
                16 => Action::Poke,
                17 if (0..3).all(is_open) => Action::Fork,
                _ => Action::Sleep(rng.size(0..=2) as u64),
            };
            if !matches!(action, Action::Close(_)) || !actions.contains(&action) {
                actions.push(action);
            }
        }
        let ending = match rng.below(20) {
            0..=10 => Ending::Exit(0),
            11..=13 => Ending::Exit(rng.pick(&[1, 2, 69, 127, 255])),
            14..=16 => {
                Ending::Signal(rng.pick(&[SIGSEGV, SIGABRT, SIGBUS, SIGKILL, SIGPIPE, SIGTERM]))
            }
            17 if !actions.contains(&Action::Close(1)) => Ending::FloodStdout,
            18 if !actions.contains(&Action::Close(2)) => Ending::FloodStderr,
            _ => Ending::Hang,
        };
        Self { source_len, actions, ending }
    }

    /// What the helper writes to stdout and to stderr before it ends.
    fn streams(&self) -> [Vec<u8>; 2] {
        let mut lens = [0, 0];
        for action in &self.actions {
            match action {
                Action::Write(len, _) => lens[0] += len,
                Action::Complain(len) => lens[1] += len,
                _ => {}
            }
        }
        // Code may hold any byte; text is letters, so that an error can show it unchanged.
        let stdout = match self.ending {
            Ending::Exit(0) => noise("stdout", lens[0]),
            _ => letters("stdout", lens[0]),
        };
        [stdout, letters("stderr", lens[1])]
    }

    fn never_ends(&self) -> bool {
        matches!(self.ending, Ending::Hang | Ending::FloodStderr)
    }

    fn check(&self, outcome: Result<Compiled, CompileError>, timeout: Duration) -> Result<()> {
        let [stdout, stderr] = self.streams();
        let is_too_large = stdout.len() > OUTPUT_LIMIT || self.ending == Ending::FloodStdout;
        let tail = str::from_utf8(&stderr[stderr.len().saturating_sub(KEPT[1])..])?;
        let tells_all = |log: &str| {
            log.as_bytes().starts_with(&stdout[..stdout.len().min(KEPT[0])]) && log.ends_with(tail)
        };
        let is_right = match (&outcome, self.ending) {
            (Err(CompileError::TooLarge(limit)), _) => is_too_large && *limit == OUTPUT_LIMIT,
            // On a slow machine the deadline may come before the limit is passed.
            (Err(CompileError::TimedOut(after)), _) => self.never_ends() && *after == timeout,
            _ if is_too_large => false,
            (Ok(compiled), Ending::Exit(0)) => {
                !stdout.is_empty() && compiled.code() == stdout && compiled.log() == tail
            }
            (Err(CompileError::NoCode { log }), Ending::Exit(0)) => {
                stdout.is_empty() && log == tail
            }
            (Err(CompileError::Failed { code, log }), Ending::Exit(wanted @ 1..)) => {
                *code == wanted && tells_all(log)
            }
            (Err(CompileError::Crashed { signal, log }), Ending::Signal(wanted)) => {
                *signal == wanted && tells_all(log)
            }
            _ => false,
        };
        match outcome {
            _ if is_right => Ok(()),
            Ok(compiled) => bail!("the wrong outcome: {} bytes of code", compiled.code().len()),
            Err(error) => bail!("the wrong outcome: {:.200}", error.to_string()),
        }
    }
}

fn noise(name: &str, len: usize) -> Vec<u8> {
    let mut rng = Rng::new(len as u64, name, 0);
    let mut bytes: Vec<_> = (0..len.div_ceil(8)).flat_map(|_| rng.next().to_le_bytes()).collect();
    bytes.truncate(len);
    bytes
}

fn letters(name: &str, len: usize) -> Vec<u8> {
    noise(name, len).into_iter().map(|byte| b'a' + byte % 16).collect()
}

pub fn round(seed: u64) -> Result<()> {
    static POKES: OnceLock<bool> = OnceLock::new();
    let listen = || signal_hook::flag::register(SIGUSR1, Arc::default()).is_ok();
    ensure!(*POKES.get_or_init(listen), "cannot handle SIGUSR1");
    let script = Script::new(seed);
    exchange(seed, &script).with_context(|| format!("{script:?}"))
}

fn exchange(seed: u64, script: &Script) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("alive");
    let listener = UnixListener::bind(&socket)?;
    let timeout =
        if script.never_ends() { Duration::from_millis(5 + seed % 40) } else { LONG_WAIT };
    let compiler =
        Compiler::new().helper(env::current_exe()?).timeout(timeout).output_limit(OUTPUT_LIMIT);
    let job = Job::new(noise("source", script.source_len))
        .architecture(COMMAND)
        .options([seed.to_string(), socket.display().to_string()]);

    let descriptors = || fs::read_dir("/dev/fd").map(Iterator::count);
    let before = descriptors()?;
    script.check(compiler.compile(&job), timeout)?;
    ensure!(descriptors()? == before, "a descriptor was leaked");
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let child = rustix::process::waitid(WaitId::All, options);
    ensure!(matches!(child, Err(rustix::io::Errno::CHILD)), "the helper was not reaped");

    // The helper and its descendants each hold a connection, which ends when they do.
    listener.set_nonblocking(true)?;
    while let Ok((mut connection, _)) = listener.accept() {
        connection.set_nonblocking(false)?;
        connection.set_read_timeout(Some(LONG_WAIT / 4))?;
        connection.read_to_end(&mut Vec::new()).context("a grandchild is still alive")?;
    }
    Ok(())
}

/// The helper's side. It never returns, unless the script cannot be followed.
pub fn play() -> Result<()> {
    let options = env::var(OPTIONS_VARIABLE).context("this is for `opgauge fuzz subprocess`")?;
    let (seed, socket) = options.split_once('\n').context("there is no script")?;
    let (script, _alive) = (Script::new(seed.parse()?), UnixStream::connect(socket)?);
    let ([stdout, stderr], source) = (script.streams(), noise("source", script.source_len));
    let (mut unread, mut unwritten, mut unsaid) = (&source[..], &stdout[..], &stderr[..]);
    // SAFETY: nothing else in this process uses the standard streams from here on.
    let mut streams = [0, 1, 2].map(|descriptor| Some(unsafe { File::from_raw_fd(descriptor) }));
    for &action in &script.actions {
        let [input, output, errors] =
            streams.each_ref().map(|file| file.as_ref().context("closed"));
        match action {
            Action::Read(len, chunk) => read(input?, &mut unread, len, chunk)?,
            Action::Write(len, chunk) => {
                let (mut output, bytes) = (output?, unwritten.split_off(..len).unwrap_or_default());
                bytes.chunks(chunk).try_for_each(|piece| output.write_all(piece))?;
            }
            Action::Complain(len) => {
                errors?.write_all(unsaid.split_off(..len).unwrap_or_default())?
            }
            Action::Sleep(milliseconds) => thread::sleep(Duration::from_millis(milliseconds)),
            Action::Close(stream) => streams[stream as usize] = None,
            Action::Poke => {
                let parent = rustix::process::getppid().context("there is no parent")?;
                rustix::process::kill_process(parent, Signal::USR1)?;
            }
            // It waits on its connection, so it ends with the fuzzer even if it is wrongly spared.
            Action::Fork => {
                let connection = OwnedFd::from(UnixStream::connect(socket)?);
                Command::new("cat").stdin(connection).spawn()?;
            }
        }
    }
    let mut flood = |stream: usize| {
        io::copy(&mut io::repeat(b'x'), streams[stream].as_mut().expect("the script keeps it open"))
    };
    match script.ending {
        Ending::Exit(code) => process::exit(code),
        Ending::Signal(signal) => signal_hook::low_level::emulate_default_handler(signal)?,
        Ending::Hang => thread::sleep(LONG_WAIT),
        Ending::FloodStdout => drop(flood(1)?),
        Ending::FloodStderr => drop(flood(2)?),
    }
    bail!("the script did not end the helper")
}

/// Reads up to `len` bytes, and exits if they are not the next of the source.
fn read(mut input: &File, unread: &mut &[u8], mut len: usize, chunk: usize) -> io::Result<()> {
    let mut buffer = vec![0; chunk];
    while len > 0 {
        let got = input.read(&mut buffer[..chunk.min(len)])?;
        match unread.strip_prefix(&buffer[..got]) {
            Some([]) if got == 0 => break,
            Some(rest) if got > 0 => (*unread, len) = (rest, len - got),
            _ => process::exit(WRONG_SOURCE),
        }
    }
    Ok(())
}
