//! The process of one session. Its stdout is the client's socket, and its stdin is one to the server.

use std::fs::{self, File};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Instant;
use std::{io, thread};

use anyhow::{Context, Result};
use opgauge_runtime::internal::take_stdio;
use opgauge_runtime::rpc::{self, Functions, Limits, Session};
use serde::{Deserialize, Serialize};

use super::files::Folder;
use super::line::Line;
use super::{Terms, backends, module, testing};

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
    let files = folder.join("files");
    fs::create_dir(&files).with_context(|| files.display().to_string())?;
    let (watched, to_remove) = (socket.try_clone()?, folder.clone());
    let line = Line::new(socket, lifeline.try_clone()?, terms.idle_timeout)?;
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
    let _ = rpc::answer(session, &line, &line);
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
