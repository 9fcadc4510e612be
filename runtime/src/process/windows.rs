//! The Windows side: a job object for the process group, and a thread for each pipe, as anonymous
//! pipes cannot be polled.

use std::ffi::{OsString, c_void};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle, RawHandle};
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::Instant;
use std::{ptr, thread};

use super::{CHUNK, Exit, Progress, TICK, Tail};

#[link(name = "kernel32")]
unsafe extern "system" {
    fn CreateJobObjectW(attributes: *const c_void, name: *const u16) -> RawHandle;
    fn SetInformationJobObject(job: RawHandle, class: i32, info: *const c_void, len: u32) -> i32;
    fn AssignProcessToJobObject(job: RawHandle, process: RawHandle) -> i32;
    fn TerminateJobObject(job: RawHandle, code: u32) -> i32;
    fn LockFile(file: RawHandle, start: u32, start_high: u32, len: u32, len_high: u32) -> i32;
    fn GetModuleHandleExW(flags: u32, address: *const c_void, module: *mut RawHandle) -> i32;
    fn GetModuleFileNameW(module: RawHandle, name: *mut u16, capacity: u32) -> u32;
}

/// `JOBOBJECT_EXTENDED_LIMIT_INFORMATION`, with only the field that we set named.
#[repr(C)]
#[derive(Default)]
struct JobLimits {
    basic: BasicLimits,
    io_counters: [u64; 6],
    memory: [usize; 4],
}

#[repr(C)]
#[derive(Default)]
struct BasicLimits {
    times: [i64; 2],
    flags: u32,
    working_set: [usize; 2],
    processes: u32,
    affinity: usize,
    classes: [u32; 2],
}

fn checked(status: i32) -> io::Result<()> {
    if status == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A job whose processes are killed when its handle closes, as it does when we die.
fn job() -> io::Result<OwnedHandle> {
    const EXTENDED_LIMITS: i32 = 9;
    const KILL_ON_CLOSE: u32 = 0x2000;
    let basic = BasicLimits { flags: KILL_ON_CLOSE, ..Default::default() };
    let limits = JobLimits { basic, ..Default::default() };
    // SAFETY: the handle is checked before it is owned, and `limits` has the size that is given.
    unsafe {
        let raw = CreateJobObjectW(ptr::null(), ptr::null());
        checked((!raw.is_null()).into())?;
        let (job, len) = (OwnedHandle::from_raw_handle(raw), size_of::<JobLimits>() as u32);
        checked(SetInformationJobObject(raw, EXTENDED_LIMITS, (&raw const limits).cast(), len))?;
        Ok(job)
    }
}

pub(super) fn fatal_event(status: i32) -> String {
    format!("exception {status:#010x}")
}

enum Event {
    Output(Vec<u8>),
    Errors(Vec<u8>),
}

/// A child in a job of its own, with all three streams piped. Dropping it kills the job.
pub struct Child {
    inner: process::Child,
    job: OwnedHandle,
    stdin: Option<Sender<Vec<u8>>>,
    /// It closes when both pipes have ended.
    events: Receiver<Event>,
    stderr_tail: Tail,
    exit: Option<Exit>,
}

impl Child {
    /// Starts a command.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let job = job()?;
        let inner =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let ((stdin, inputs), (sender, events)) = (mpsc::channel(), mpsc::sync_channel(4));
        let stderr_tail = Tail::default();
        let mut child = Self { inner, job, stdin: Some(stdin), events, stderr_tail, exit: None };
        let handles = (child.job.as_raw_handle(), child.inner.as_raw_handle());
        // SAFETY: both handles are open.
        let assigned = checked(unsafe { AssignProcessToJobObject(handles.0, handles.1) });
        if child.inner.try_wait()?.is_none() {
            assigned?;
        }
        let mut pipe = child.inner.stdin.take().expect("it is piped");
        thread::Builder::new()
            .spawn(move || inputs.iter().try_for_each(|bytes| pipe.write_all(&bytes)))?;
        relay(child.inner.stdout.take().expect("it is piped"), Event::Output, sender.clone())?;
        relay(child.inner.stderr.take().expect("it is piped"), Event::Errors, sender)?;
        Ok(child)
    }

    /// Queues all of `input` for the child, and advances past it.
    pub fn offer(&mut self, input: &mut &[u8]) {
        if let Some(stdin) = self.stdin.as_ref().filter(|_| !input.is_empty()) {
            // It fails if the child has closed its stdin, and then nobody wants the bytes.
            let _ = stdin.send(input.to_vec());
        }
        *input = &[];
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
        self.offer(input);
        let left = deadline.saturating_duration_since(Instant::now());
        let has_exited = self.inner.try_wait()?.is_some();
        if has_exited {
            // Grandchildren would keep the pipes from ending.
            self.kill_job();
        }
        match self.events.recv_timeout(left.min(TICK)) {
            Ok(Event::Output(bytes)) => output.extend(bytes),
            Ok(Event::Errors(bytes)) => self.stderr_tail.push(&bytes),
            Err(RecvTimeoutError::Disconnected) if has_exited => return Ok(Progress::Ended),
            Err(RecvTimeoutError::Disconnected) => thread::sleep(left.min(TICK / 10)),
            Err(RecvTimeoutError::Timeout) => {}
        }
        Ok(if left.is_zero() { Progress::Late } else { Progress::Running })
    }

    /// The end of what the child has written to stderr since this was last called.
    pub fn take_stderr(&mut self) -> String {
        self.stderr_tail.take()
    }

    fn kill_job(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) };
    }

    /// Kills whatever is left of the child's job, and tells how the child ended.
    pub fn stop(&mut self) -> Exit {
        if let Some(exit) = self.exit {
            return exit;
        }
        self.kill_job();
        let _ = self.inner.kill();
        let code = self.inner.wait().ok().and_then(|status| status.code()).unwrap_or(-1);
        // An unhandled exception ends a process with an error status of the system's.
        let is_exception = code as u32 >> 28 == 0xc;
        *self.exit.insert(if is_exception { Exit::Signal(code) } else { Exit::Code(code) })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}

fn relay(
    mut pipe: impl Read + Send + 'static,
    event: fn(Vec<u8>) -> Event,
    events: SyncSender<Event>,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK];
    let work = move || {
        while let Ok(len @ 1..) = pipe.read(&mut chunk)
            && events.send(event(chunk[..len].to_vec())).is_ok()
        {}
    };
    thread::Builder::new().spawn(work).map(drop)
}

/// The job already ends a [`Child`] and its children with their parent.
pub fn die_with_reader(_tidy: impl FnOnce() + Send + 'static) -> io::Result<()> {
    Ok(())
}

/// Runs foreign code. Each library has its own C streams here, so they are left as they are.
pub fn with_stdout_diverted<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    Ok(work())
}

/// Locks a file against other processes until it is closed, unless one of them has it locked.
pub fn try_lock(file: &File) -> io::Result<bool> {
    const LOCK_VIOLATION: i32 = 33;
    // SAFETY: the handle is open.
    match checked(unsafe { LockFile(file.as_raw_handle(), 0, 0, u32::MAX, 0) }) {
        Err(error) if error.raw_os_error() == Some(LOCK_VIOLATION) => Ok(false),
        other => other.map(|()| true),
    }
}

/// # Safety
/// The library's initialisers run.
pub(super) unsafe fn open_library(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: by the caller's promise.
    unsafe { libloading::Library::new(path) }
}

/// The shared library or executable that this code is linked into.
pub fn own_library() -> Option<PathBuf> {
    const FROM_ADDRESS: u32 = 4;
    const UNCHANGED_COUNT: u32 = 2;
    let (mut module, mut name) = (ptr::null_mut(), vec![0; 1 << 15]);
    // SAFETY: the address is inside this module, and `name` has the capacity that is given.
    let len = unsafe {
        let address = own_library as *const c_void;
        checked(GetModuleHandleExW(FROM_ADDRESS | UNCHANGED_COUNT, address, &mut module)).ok()?;
        GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32)
    };
    (len > 0).then(|| OsString::from_wide(&name[..len as usize]).into())
}
