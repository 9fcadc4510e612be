//! Waits for clients at TVM's proxy, for a device that cannot be dialled.

use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use opgauge_runtime::internal::handshake;
use opgauge_runtime::rpc::client::read_hello;

use super::{Server, announce, note, supervisor, websocket};
use crate::backend::remote::socket::{self, TICK, Timed};
use crate::support::interrupt;

const RETRY: Duration = Duration::from_secs(1);

pub fn attend(server: &Arc<Server>, address: String) -> Result<()> {
    let dialler = server.clone();
    thread::Builder::new().spawn(move || keep_one_waiting(&dialler, &address))?;
    while !interrupt::is_requested() {
        thread::sleep(TICK);
    }
    Ok(())
}

/// One connection is one session, and the proxy lets only one wait under a key.
fn keep_one_waiting(server: &Arc<Server>, address: &str) {
    let mut was_reachable = None;
    while !interrupt::is_requested() {
        // The proxy does not tell who waits there, so an idle session is offered again.
        if server.slots.in_use() >= server.settings.offered {
            thread::sleep(TICK / 10);
            continue;
        }
        let paired = dial(server, address).and_then(|mut stream| {
            if was_reachable.replace(true) != Some(true) {
                announce(format_args!("waiting as {} at proxy {address}", server.settings.key));
            }
            let timeout = handshake::split_key(&read_hello(&mut stream)?).1;
            start_session(server.clone(), stream.into_inner()?, timeout)
        });
        if let Err(error) = paired {
            if was_reachable.replace(false) != Some(false) {
                note(format_args!("proxy {address}: {error:#}; trying again until it answers"));
            }
            thread::sleep(RETRY);
        }
    }
}

fn dial(server: &Server, address: &str) -> Result<Timed> {
    let stream = if address.starts_with("ws://") {
        websocket::connect(address, server.settings.handshake_timeout)?
    } else {
        socket::connect(address)?
    };
    let mut stream = Timed::new(stream, Duration::MAX)?;
    stream.write_all(&handshake::hello(&format!("server:{}", server.settings.key)))?;
    Ok(stream)
}

/// Returns once the session is counted.
fn start_session(server: Arc<Server>, stream: TcpStream, timeout: Option<Duration>) -> Result<()> {
    let (counted, is_counted) = mpsc::channel::<()>();
    thread::Builder::new().spawn(move || {
        // A client that was idle may have gone on since.
        let mut tries = std::iter::repeat(()).take_while(|()| !interrupt::is_requested());
        let slot = tries.find_map(|()| server.slots.take(server.settings.offered, RETRY));
        let Some(slot) = slot else { return };
        drop(counted);
        let others = server.settings.offered.saturating_sub(server.slots.taken());
        supervisor::host(&server.settings, slot, stream, timeout, others + 1);
    })?;
    let _ = is_counted.recv();
    Ok(())
}
