//! A session's socket, which tells the server when the client has left the session idle.
//!
//! A client is idle once the session has waited too long for a whole request, or for a reply to be
//! taken. A few bytes do not count as work, or a trickle would hold a session for ever.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;

use crate::backend::remote::socket::{TICK, acknowledge};

/// A long packet that advances by this much is work.
const BULK: usize = 16 << 10;
const SPIN: Duration = Duration::from_micros(60);
const LONGEST_REST: u32 = 512;

pub struct Line {
    socket: TcpStream,
    /// It gets 1 when the client becomes idle, and 0 when that ends.
    server: File,
    patience: Duration,
    /// When the client last did some work, and the bytes that have passed since.
    since: Cell<(Instant, usize)>,
    is_idle: Cell<bool>,
    is_replying: Cell<bool>,
    rest: Cell<u32>,
    next_rest: Cell<u32>,
}

impl Line {
    pub fn new(socket: TcpStream, server: File, patience: Duration) -> io::Result<Self> {
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;
        let (since, rest, next_rest) = (Cell::new((Instant::now(), 0)), 0.into(), 1.into());
        let (is_idle, is_replying) = (false.into(), false.into());
        Ok(Self { socket, server, patience, since, is_idle, is_replying, rest, next_rest })
    }

    fn report(&self, is_idle: bool) {
        if self.is_idle.replace(is_idle) != is_idle {
            // If the server has gone, the session is about to end.
            let _ = (&self.server).write_all(&[is_idle.into()]);
        }
    }

    fn restart(&self) {
        self.since.set((Instant::now(), 0));
    }

    /// Waits on the client, for a tick at most.
    fn wait(&self, transfer: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
        let (since, passed) = self.since.get();
        self.report(since.elapsed() > self.patience);
        let len = transfer()?;
        // They may complete a request, however long that then takes. If not, the next wait says so.
        self.report(false);
        match passed + len {
            BULK.. => self.restart(),
            passed => self.since.set((since, passed)),
        }
        Ok(len)
    }

    /// Being woken costs more than a small call does, so a client that asks in quick succession is
    /// awaited without sleeping. Each time that this is in vain, it is left off for twice as many reads.
    fn receive(&self, bytes: &mut [u8]) -> io::Result<usize> {
        if let Some(rest) = self.rest.get().checked_sub(1) {
            self.rest.set(rest);
            return (&self.socket).read(bytes);
        }
        let (start, rest) = (Instant::now(), self.next_rest.get());
        while start.elapsed() < SPIN {
            match rustix::net::recv(&self.socket, &mut *bytes, RecvFlags::DONTWAIT) {
                // The client may be waiting for this very core.
                Err(rustix::io::Errno::AGAIN) => thread::yield_now(),
                result => {
                    self.next_rest.set((rest / 2).max(1));
                    return Ok(result?.0);
                }
            }
        }
        self.rest.set(rest);
        self.next_rest.set((rest * 2).min(LONGEST_REST));
        (&self.socket).read(bytes)
    }
}

impl Read for &Line {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.wait(|| self.receive(bytes)).map(|len| acknowledge(&self.socket, len))
    }
}

/// Each reply ends with a flush.
impl Write for &Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_replying.replace(true) {
            self.restart();
        }
        loop {
            match self.wait(|| (&self.socket).write(bytes)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return done,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.is_replying.set(false);
        self.restart();
        Ok(())
    }
}
