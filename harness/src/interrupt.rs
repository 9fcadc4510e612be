//! Ctrl-C. The first one stops new cases and lets the findings so far be shrunk for a few seconds;
//! a second, or the end of those seconds, stops the shrinking too.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

const GRACE: Duration = Duration::from_secs(3);

static FIRST: OnceLock<Instant> = OnceLock::new();
static AGAIN: AtomicBool = AtomicBool::new(false);

/// From now on SIGINT and SIGTERM are only noted.
pub fn listen() -> std::io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let note = move || {
        signals
            .forever()
            .for_each(|_| AGAIN.store(FIRST.set(Instant::now()).is_err(), Ordering::Relaxed))
    };
    std::thread::Builder::new().name("signals".into()).spawn(note).map(drop)
}

pub fn is_requested() -> bool {
    FIRST.get().is_some()
}

pub fn is_urgent() -> bool {
    FIRST.get().is_some_and(|first| AGAIN.load(Ordering::Relaxed) || first.elapsed() > GRACE)
}

/// The error of a wait that was given up because of Ctrl-C.
#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}
