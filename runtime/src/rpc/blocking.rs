//! Runs a session over streams that block.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::task::Wake;
use std::thread::{self, Thread};

use super::frames::KEPT_CAPACITY;
use super::{Progress, Session};

const READ_SIZE: usize = 256 << 10;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Answers requests from `input` until it ends or the session does.
///
/// While it waits for input, it sees the session's timeout only if the read times out too.
pub fn answer(session: Session, input: impl Read, output: impl Write) -> io::Result<()> {
    answer_with(session, input, output, || {})
}

/// The same, but it calls `work` before it waits for a completion, which `work` may finish.
pub fn answer_with(
    mut session: Session,
    mut input: impl Read,
    mut output: impl Write,
    mut work: impl FnMut(),
) -> io::Result<()> {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    session.set_waker(Arc::new(Unpark(thread::current())).into());
    let mut chunk = vec![0; READ_SIZE];
    let mut out = Vec::new();
    loop {
        match session.poll(&mut out) {
            Progress::Idle => match input.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(len) => session.receive(&chunk[..len]),
                Err(error) if matches!(error.kind(), Interrupted | TimedOut | WouldBlock) => {}
                Err(error) => return Err(error),
            },
            Progress::Pending => {
                work();
                session.alarm().map_or_else(thread::park, thread::park_timeout);
            }
            progress @ (Progress::Replied | Progress::Closed) => {
                output.write_all(&out)?;
                output.flush()?;
                if progress == Progress::Closed {
                    return Ok(());
                }
                out.clear();
                out.shrink_to(KEPT_CAPACITY);
            }
        }
    }
}
