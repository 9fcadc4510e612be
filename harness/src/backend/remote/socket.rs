//! Sockets that cannot block for ever.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, sockopt};

use crate::support::interrupt::{self, Interrupted};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a wait looks at its deadline and at Ctrl-C.
pub const TICK: Duration = Duration::from_millis(100);
/// A read of this much shows that a long reply is on its way, not that a peer is stalling.
const BULK: usize = 1024;

pub fn connect(address: &str) -> io::Result<TcpStream> {
    let mut last = io::Error::new(ErrorKind::NotFound, "the host has no address");
    for address in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
            Ok(stream) => return tune(&stream).map(|()| stream),
            Err(error) => last = error,
        }
    }
    Err(last)
}

/// Small packets go at once, and a peer that has lost power is noticed in about half a minute.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(10))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(5))?;
    Ok(sockopt::set_tcp_keepcnt(stream, 4)?)
}

/// Call it after reading `len` bytes, which it gives back. TVM's proxy forwards 4 KiB at a time and
/// holds each later piece until the last is acknowledged, which left alone takes 40 ms.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn acknowledge(stream: &TcpStream, len: usize) -> usize {
    if len >= 4096 {
        #[cfg(target_os = "linux")]
        let _ = sockopt::set_tcp_quickack(stream, true);
    }
    len
}

/// A socket whose peer has `patience` to answer, counted from our last write or its last bulk of data.
pub struct Timed {
    stream: TcpStream,
    patience: Duration,
    since: Instant,
}

impl Timed {
    pub fn new(stream: TcpStream, patience: Duration) -> io::Result<Self> {
        stream.set_read_timeout(Some(TICK))?;
        stream.set_write_timeout(Some(TICK))?;
        Ok(Self { stream, patience, since: Instant::now() })
    }

    pub fn allow(&mut self, patience: Duration) {
        (self.patience, self.since) = (patience, Instant::now());
    }

    /// Whether a read would return at once, after waiting a tick for that.
    pub fn is_readable(&self) -> bool {
        !self.stream.peek(&mut [0]).is_err_and(|error| is_transient(&error))
    }

    /// The same without waiting.
    pub fn is_readable_now(&self) -> bool {
        let peeked =
            rustix::net::recv(&self.stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        !peeked.is_err_and(|error| is_transient(&error.into()))
    }

    /// A second handle, for a thread that writes while this one reads. It waits for as long as this one is open.
    pub fn writer(&self) -> io::Result<Self> {
        Self::new(self.stream.try_clone()?, Duration::MAX)
    }

    pub fn close(&self) {
        // It fails only if the connection has ended already.
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    pub fn into_inner(self) -> io::Result<TcpStream> {
        self.stream.set_read_timeout(None)?;
        self.stream.set_write_timeout(None)?;
        Ok(self.stream)
    }

    fn retry(
        &self,
        mut transfer: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer(&self.stream) {
                Err(error) if is_transient(&error) => self.check()?,
                done => return done,
            }
        }
    }

    fn check(&self) -> io::Result<()> {
        if interrupt::is_urgent() {
            Err(io::Error::other(Interrupted))
        } else if self.since.elapsed() >= self.patience {
            Err(io::Error::other(Late(self.patience)))
        } else {
            Ok(())
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// The error of a peer that is there but has not answered.
#[derive(Debug)]
pub struct Late(Duration);

impl std::fmt::Display for Late {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no answer in {} s", self.0.as_secs_f64())
    }
}

impl std::error::Error for Late {}

impl Read for Timed {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.retry(|mut stream| stream.read(bytes))?;
        match acknowledge(&self.stream, len) {
            BULK.. => self.since = Instant::now(),
            // A hello is read byte by byte, and trickling it must not put off the deadline.
            1 => self.check()?,
            _ => {}
        }
        Ok(len)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.retry(|mut stream| stream.write(bytes))?;
        self.since = Instant::now();
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
