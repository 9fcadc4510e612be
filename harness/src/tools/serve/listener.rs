//! Admits the clients that dial our port.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use opgauge_runtime::internal::handshake;
use opgauge_runtime::rpc::client::read_hello;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::offers::Offers;
use super::{Server, announce, note, supervisor};
use crate::backend::remote::socket::{self, TICK, Timed};
use crate::support::interrupt;

/// Beyond this many connections that have no session yet, the one that has been mute for longest is
/// closed. If all have said hello, new ones wait in the kernel's queue.
const MOST_WAITING: usize = 64;

pub fn listen(server: &Arc<Server>, host: &str, port: u16, tracker: Option<String>) -> Result<()> {
    let listener = TcpListener::bind((host, port))
        .with_context(|| format!("cannot listen on {host}:{port}"))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    announce(format_args!("listening on {address}"));
    if !address.ip().is_loopback() {
        let may = if server.settings.terms.allow_code { "run any code" } else { "run programs" };
        note(format_args!("there is no authentication: whoever reaches this port can {may} here"));
    }
    let offers = Arc::new(Offers::default());
    if let Some(tracker) = tracker {
        let (offers, server) = (offers.clone(), server.clone());
        thread::Builder::new().spawn(move || offers.keep_up(&server, &tracker, address))?;
    }
    let (mut clients, tick) = (Vec::<thread::JoinHandle<()>>::new(), Timespec::try_from(TICK)?);
    // In the order of their arrival. Each is gone once its hello has been read.
    let mut mute = Vec::<(Instant, Weak<TcpStream>)>::new();
    while !interrupt::is_requested() {
        mute.retain(|(_, stream)| stream.strong_count() > 0);
        clients.retain(|client| !client.is_finished());
        if clients.len() >= server.slots.taken() + MOST_WAITING {
            // A hello comes right behind its connection.
            let overdue = mute.first().filter(|(arrival, _)| arrival.elapsed() > TICK);
            if let Some(stream) = overdue.and_then(|(_, stream)| stream.upgrade()) {
                let _ = stream.shutdown(Shutdown::Both);
            }
            thread::sleep(TICK / 100);
            continue;
        }
        let accepted = listener.accept().and_then(|(stream, _)| {
            let (offers, server) = (offers.clone(), server.clone());
            let while_mute = Arc::new(stream.try_clone()?);
            mute.push((Instant::now(), Arc::downgrade(&while_mute)));
            // A connection that fails before its session is its client's concern alone.
            thread::Builder::new().spawn(move || drop(admit(&server, &offers, stream, while_mute)))
        });
        match accepted {
            Ok(client) => clients.push(client),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&tick));
            }
            Err(error) => {
                note(format_args!("cannot accept a client: {error}"));
                thread::sleep(TICK);
            }
        }
    }
    Ok(())
}

fn admit(
    server: &Server,
    offers: &Offers,
    stream: TcpStream,
    while_mute: Arc<TcpStream>,
) -> io::Result<()> {
    let settings = &server.settings;
    stream.set_nonblocking(false)?;
    socket::tune(&stream)?;
    let mut stream = Timed::new(stream, settings.handshake_timeout)?;
    let hello = read_hello(&mut stream)?;
    drop(while_mute);
    let (key, timeout) = handshake::split_key(&hello);
    let key = key.strip_prefix("client:").filter(|key| *key == settings.key || offers.has(key));
    let Some(key) = key else { return stream.write_all(&handshake::WRONG_KEY) };
    let Some(slot) = server.slots.take(settings.sessions, settings.handshake_timeout) else {
        return stream.write_all(&handshake::BUSY);
    };
    // Only now, or the device would be offered again between the two steps.
    if key != settings.key && !offers.redeem(key) {
        return stream.write_all(&handshake::WRONG_KEY);
    }
    stream.write_all(&handshake::hello(&format!("server:{}", settings.key)))?;
    let others = settings.sessions.saturating_sub(server.slots.taken());
    supervisor::host(settings, slot, stream.into_inner()?, timeout, others + 1);
    Ok(())
}
