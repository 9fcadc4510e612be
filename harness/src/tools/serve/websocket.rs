//! A WebSocket as a plain stream of bytes.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tungstenite::client::IntoClientRequest;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::backend::remote::socket;

/// Far below the size at which TVM's proxy drops the link.
const MESSAGE_SIZE: usize = 256 << 10;

/// One socket for two threads. Each write holds whole frames, and goes out unbroken.
#[derive(Clone)]
struct Shared(Arc<(TcpStream, Mutex<()>)>);

impl Read for Shared {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&self.0.0).read(bytes).map(|len| socket::acknowledge(&self.0.0, len))
    }
}

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _turn = self.0.1.lock();
        (&self.0.0).write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives one end of a local socket pair, whose other end two threads tie to the WebSocket.
pub fn connect(url: &str, timeout: Duration) -> Result<TcpStream> {
    let request = url.into_client_request()?;
    let host = request.uri().host().context("the address has no host")?;
    let stream = socket::connect(&format!("{host}:{}", request.uri().port_u16().unwrap_or(80)))?;
    stream.set_read_timeout(Some(timeout))?;
    let shared = Shared(Arc::new((stream, Mutex::new(()))));
    let (incoming, _) =
        tungstenite::client(request, shared.clone()).map_err(|error| anyhow!("{error}"))?;
    shared.0.0.set_read_timeout(None)?;
    let outgoing = WebSocket::from_raw_socket(shared, Role::Client, None);
    let (near, far) = UnixStream::pair()?;
    let near_too = near.try_clone()?;
    thread::Builder::new().spawn(move || send_all(near, outgoing))?;
    thread::Builder::new().spawn(move || receive_all(incoming, near_too))?;
    // A session uses only what every stream socket has.
    Ok(OwnedFd::from(far).into())
}

fn receive_all(mut from: WebSocket<Shared>, mut to: UnixStream) {
    while let Ok(message) = from.read() {
        match message {
            Message::Binary(bytes) if to.write_all(&bytes).is_err() => break,
            Message::Close(_) => break,
            _ => {}
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}

fn send_all(mut from: UnixStream, mut to: WebSocket<Shared>) {
    let mut chunk = vec![0; MESSAGE_SIZE];
    while let Ok(len @ 1..) = from.read(&mut chunk)
        && to.send(Message::binary(chunk[..len].to_vec())).is_ok()
    {}
    let _ = to.close(None);
    let _ = to.get_ref().0.0.shutdown(Shutdown::Both);
}
