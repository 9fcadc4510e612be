//! Signals that ask the process to end. They are only noted, so that it stops its children and
//! removes its temporary files on the way out.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use signal_hook::iterator::Signals;

/// How long a command with findings may go on shrinking them after the first signal.
pub const SHRINKING: Duration = Duration::from_secs(3);

static DEADLINE: OnceLock<Instant> = OnceLock::new();
static AGAIN: AtomicBool = AtomicBool::new(false);

/// From now on a signal asks for an end, which is urgent after `grace` or at a second signal.
pub fn listen(grace: Duration) -> std::io::Result<()> {
    // `nohup` has a process ignore hangups, and it must go on doing so.
    let others = [SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU];
    let others = others.into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(others.chain([SIGINT, SIGTERM]))?;
    let note = move || {
        for _ in signals.forever() {
            AGAIN.store(DEADLINE.set(Instant::now() + grace).is_err(), Ordering::Relaxed);
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(note).map(drop)
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn is_requested() -> bool {
    DEADLINE.get().is_some()
}

pub fn is_urgent() -> bool {
    DEADLINE.get().is_some_and(|end| AGAIN.load(Ordering::Relaxed) || Instant::now() >= *end)
}

/// The error of a wait that was given up because of a signal.
#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}
