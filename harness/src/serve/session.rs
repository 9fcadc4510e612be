//! The process of one session. Its stdout is the client's socket, and its stdin ends with the server.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use opgauge_runtime::internal::take_stdio;
use opgauge_runtime::rpc::{self, Functions, Limits, Session};
use rustix::net::RecvFlags;
use serde::{Deserialize, Serialize};

use super::files::Folder;
use super::{Terms, backends, module, testing};
use crate::backend::remote::socket::{TICK, acknowledge};

#[derive(Deserialize, Serialize)]
pub struct Orders {
    pub terms: Terms,
    pub folder: PathBuf,
    /// How many sessions the client could have, with this one.
    pub room: usize,
}

pub fn run(orders: &str) -> Result<()> {
    let Orders { terms, folder, room } =
        serde_json::from_str(orders).context("--session is for the server's own use")?;
    let (lifeline, socket) = take_stdio()?;
    let socket = TcpStream::from(OwnedFd::from(socket));
    socket.set_read_timeout(terms.timeout.map(|_| TICK))?;
    let files = folder.join("files");
    fs::create_dir(&files).with_context(|| files.display().to_string())?;
    let (watched, to_remove) = (socket.try_clone()?, folder.clone());
    thread::Builder::new().spawn(move || end_with_server(lifeline, &watched, to_remove))?;

    let (mut functions, files) = (Functions::new(), Folder::new(files, terms.memory_limit));
    files.offer(&mut functions);
    module::offer(&mut functions, files, terms.allow_code);
    backends::offer(&mut functions, &terms, room);
    if terms.test_functions {
        testing::offer(&mut functions);
    }
    let start = Instant::now();
    let (mut session, mut limits) =
        (Session::new(functions, move || start.elapsed()), Limits::default());
    (limits.packet, limits.memory) = (terms.packet_limit, terms.memory_limit);
    session.set_limits(limits);
    if let Some(timeout) = terms.timeout {
        session.set_timeout(timeout);
    }
    // However the connection broke, there is nobody to tell.
    let _ = rpc::answer(session, Eager { socket: &socket, rest: 0, next_rest: 1 }, &socket);
    // If the server has died, this thread can get to the end before the one that watches it.
    let _ = fs::remove_dir_all(folder);
    Ok(())
}

fn end_with_server(mut lifeline: File, socket: &TcpStream, folder: PathBuf) {
    let _ = io::copy(&mut lifeline, &mut io::sink());
    // First, so that the client cannot take the worker's death for the case's doing.
    let _ = socket.shutdown(Shutdown::Both);
    let _ = fs::remove_dir_all(folder);
    std::process::exit(0);
}

/// Being woken costs more than a small call does, so a client that asks in quick succession is
/// awaited without sleeping. Each time that this is in vain, it is left off for twice as many reads.
struct Eager<'a> {
    socket: &'a TcpStream,
    rest: u32,
    next_rest: u32,
}

const SPIN: Duration = Duration::from_micros(60);
const LONGEST_REST: u32 = 512;

impl Read for Eager<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.receive(bytes).map(|len| acknowledge(self.socket, len))
    }
}

impl Eager<'_> {
    fn receive(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.rest > 0 {
            self.rest -= 1;
            return self.socket.read(bytes);
        }
        let start = Instant::now();
        while start.elapsed() < SPIN {
            match rustix::net::recv(self.socket, &mut *bytes, RecvFlags::DONTWAIT) {
                // The client may be waiting for this very core.
                Err(rustix::io::Errno::AGAIN) => thread::yield_now(),
                result => {
                    self.next_rest = (self.next_rest / 2).max(1);
                    return Ok(result?.0);
                }
            }
        }
        (self.rest, self.next_rest) = (self.next_rest, (self.next_rest * 2).min(LONGEST_REST));
        self.socket.read(bytes)
    }
}
