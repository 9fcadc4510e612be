//! Starts a session's process, and sees that it ends and leaves nothing behind.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use opgauge_runtime::internal::codec::Packet;
use opgauge_runtime::internal::{Exit, expiry};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::session::Orders;
use super::slots::Slot;
use super::{Settings, Terms, note};
use crate::backend::remote::socket::TICK;
use crate::support::interrupt;

/// How long a session whose time is up, or whose client has left, has to end by itself.
const GRACE: Duration = Duration::from_secs(1);
/// By its start, a client knows that the server has ended its session.
const GAVE_WAY: &str = "RPCSessionTimeoutError: the session was idle while another client waited";
#[cfg(target_os = "linux")]
const CLIENT_LEFT: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const CLIENT_LEFT: PollFlags = PollFlags::HUP;

/// Returns when the session is over. `room` is how many sessions this client could have, with this one.
pub fn host(
    settings: &Settings,
    mut slot: Slot,
    mut client: TcpStream,
    timeout: Option<Duration>,
    room: usize,
) {
    let timeout = [timeout, settings.terms.timeout].into_iter().flatten().min();
    let terms = Terms { timeout, ..settings.terms.clone() };
    let last_words = supervise(terms, &mut slot, &client, room)
        .unwrap_or_else(|error| Some(format!("the server cannot host a session: {error:#}")));
    if let Some(why) = last_words {
        note(format_args!("{why}"));
        let mut packet = Vec::new();
        Packet::Exception(&why).encode(&mut packet);
        let _ = client.set_write_timeout(Some(GRACE)).and_then(|()| client.write_all(&packet));
    }
    // Something that the session started may still hold the socket.
    let _ = client.shutdown(Shutdown::Write);
}

/// Gives what the client has yet to be told.
fn supervise(
    terms: Terms,
    slot: &mut Slot,
    client: &TcpStream,
    room: usize,
) -> Result<Option<String>> {
    if interrupt::is_requested() {
        return Ok(None);
    }
    let folder = tempfile::Builder::new().prefix("opgauge-session-").tempdir()?;
    let (timeout, orders) = (terms.timeout, Orders { terms, folder: folder.path().into(), room });
    // Each side learns of the other's end when this closes.
    let (lifeline, theirs) = UnixStream::pair()?;
    let mut process = Command::new(std::env::current_exe()?)
        .args(["serve", "--session", &serde_json::to_string(&orders)?])
        .stdin(OwnedFd::from(theirs))
        .stdout(OwnedFd::from(client.try_clone()?))
        // What a killed worker leaves goes with the folder.
        .env("TMPDIR", folder.path())
        .process_group(0)
        .spawn()
        .context("its process does not start")?;
    let ending = watch(&lifeline, slot, client, timeout);
    if !matches!(ending, Ok(End::ByItself)) {
        let _ = process.kill();
    }
    let status = process.wait()?;
    Ok(match ending? {
        End::ByItself if !status.success() => {
            let exit =
                status.signal().map_or(Exit::Code(status.code().unwrap_or(-1)), Exit::Signal);
            Some(format!("the session has ended: {exit}"))
        }
        End::Expired => timeout.map(expiry),
        End::Idle => Some(GAVE_WAY.into()),
        End::ByItself | End::Unwanted => None,
    })
}

enum End {
    ByItself,
    Expired,
    /// Another client is waiting.
    Idle,
    /// The client has left, or the server is stopping.
    Unwanted,
}

fn watch(
    lifeline: &UnixStream,
    slot: &mut Slot,
    client: &TcpStream,
    timeout: Option<Duration>,
) -> Result<End> {
    let (start, tick, mut left) = (Instant::now(), Timespec::try_from(TICK)?, None::<Instant>);
    loop {
        let mut watched = [PollFd::new(lifeline, PollFlags::IN), PollFd::new(client, CLIENT_LEFT)];
        match poll(&mut watched[..if left.is_some() { 1 } else { 2 }], Some(&tick)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if !watched[0].revents().is_empty() {
            // The last byte tells whether the client is idle.
            let mut reports = [0; 256];
            match (&*lifeline).read(&mut reports) {
                Ok(len @ 1..) => slot.set_idle(reports[len - 1] != 0),
                _ => return Ok(End::ByItself),
            }
        }
        if slot.gives_way() {
            return Ok(End::Idle);
        } else if interrupt::is_requested() || left.is_some_and(|left| left.elapsed() > GRACE) {
            return Ok(End::Unwanted);
        } else if timeout.is_some_and(|timeout| start.elapsed() > timeout.saturating_add(GRACE)) {
            return Ok(End::Expired);
        } else if !watched[1].revents().is_empty() {
            left = Some(Instant::now());
        }
    }
}
