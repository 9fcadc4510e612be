//! This process on Unix: its streams, file locks and libraries.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{io, thread};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use rustix::process::Signal;

/// Takes this process's stdin and stdout for a protocol. From then on, whatever else the process
/// prints goes to stderr, and whatever else it reads finds nothing.
pub fn take_stdio() -> io::Result<(File, File)> {
    let (input, output) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok((input.into(), output.into()))
}

/// For a [`Child`](super::Child) with children of its own, which the parent-death signal would leave running:
/// once nobody reads its stdout, it calls `tidy` and kills its whole group.
pub fn die_with_reader(tidy: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if rustix::process::getpgrp() != rustix::process::getpid() {
        return Ok(());
    }
    let stdout = io::stdout().as_fd().try_clone_to_owned()?;
    thread::Builder::new().name("watch".into()).spawn(move || {
        // Asked for no event, `poll` tells only of an error or a hang-up.
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        while rustix::event::poll(&mut watched, None) == Err(Errno::INTR) {}
        tidy();
        let _ = rustix::process::kill_current_process_group(Signal::KILL);
    })?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(None)?;
    Ok(())
}

/// Runs foreign code, with whatever it prints sent to stderr.
pub fn with_stdout_diverted<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let stdout = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    let result = work();
    // SAFETY: a null stream stands for all the open ones.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    rustix::stdio::dup2_stdout(stdout)?;
    Ok(result)
}

/// Locks a file against other processes until it is closed, unless one of them has it locked.
pub fn try_lock(file: &File) -> io::Result<bool> {
    match rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK | Errno::INTR) => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

/// Binds every symbol at once, so that a missing one is an error here and not a crash later.
///
/// # Safety
/// The library's initialisers run.
pub(super) unsafe fn open_library(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: by the caller's promise.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

/// The shared library or executable that this code is linked into.
pub fn own_library() -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and a name that `dladdr` gives lasts as long as this code.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_library as *const libc::c_void, &mut info) != 0;
        let name = (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))?;
        // For an executable it is `argv[0]`, which need not be a path from here.
        Some(PathBuf::from(OsStr::from_bytes(name.to_bytes()))).filter(|path| path.is_absolute())
    }
}
