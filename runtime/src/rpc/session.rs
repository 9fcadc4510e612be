//! The server's side of one connection, after the handshake: bytes in, one reply to each request out.

use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::codec::{MAX_PACKET, Packet};
use super::frames::{Frame, Frames};
use super::function::Later;
use super::requests::{Answer, Endpoint};
use super::{Clock, Device, Driver, Functions};
use crate::error::error;

/// What one client may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of one packet: 1 GiB by default, and always under 4 GiB.
    pub packet: u64,
    /// The bytes of all its allocations: 2 GiB by default.
    pub memory: u64,
    /// The functions, modules and allocations that it holds: 65,536 by default.
    pub handles: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { packet: 1 << 30, memory: 2 << 30, handles: 1 << 16 }
    }
}

/// What one [`Session::poll`] came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// A reply was appended. Send it, and poll again.
    Replied,
    /// It needs more bytes.
    Idle,
    /// A request waits for a completion, which wakes the waker, or for [`Session::alarm`].
    Pending,
    /// It is over. Send whatever was appended, and close the connection.
    Closed,
}

/// Answers one client. Dropping it frees all that the client holds, and abandons a pending request.
pub struct Session {
    frames: Frames,
    endpoint: Endpoint,
    pending: Option<Later<Answer>>,
    waker: Waker,
    timeout: Duration,
    is_closed: bool,
}

/// The message by which TVM's client knows that its session has run out of time.
pub fn expiry(timeout: Duration) -> String {
    format!("RPCSessionTimeoutError: the session's {} s are over", timeout.as_secs_f64())
}

impl Session {
    /// A session that offers these functions and the time evaluator. `now` is a monotonic clock.
    pub fn new(functions: Functions, now: impl Fn() -> Duration + 'static) -> Self {
        let limits = Limits::default();
        Self {
            frames: Frames::new(limits.packet),
            endpoint: Endpoint::new(functions, Clock::new(now), limits),
            pending: None,
            waker: Waker::noop().clone(),
            timeout: Duration::MAX,
            is_closed: false,
        }
    }

    /// Replaces the default limits.
    pub fn set_limits(&mut self, limits: Limits) {
        let (endpoint, packet) = (&mut self.endpoint, limits.packet.min(MAX_PACKET));
        (endpoint.devices.limit, endpoint.handles.limit) = (limits.memory, limits.handles);
        (self.frames.limit, endpoint.limits) = (packet, Limits { packet, ..limits });
    }

    /// Ends the session after this long, with an exception, even in the middle of a call.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.endpoint.clock.expire_in(timeout);
    }

    /// Sets what a completion wakes. A host that polls after each completion needs none.
    pub fn set_waker(&mut self, waker: Waker) {
        self.waker = waker;
    }

    /// Offers a device beside the CPU.
    pub fn add_device(&mut self, device: Device, driver: Rc<dyn Driver>) {
        self.endpoint.devices.drivers.insert(device, driver);
    }

    /// Takes bytes from the client, split in any way. Nothing happens until the next poll.
    pub fn receive(&mut self, bytes: &[u8]) {
        if !self.is_closed {
            self.frames.push(bytes);
        }
    }

    /// How long until the session must be polled, even if nothing else happens.
    pub fn alarm(&self) -> Option<Duration> {
        self.endpoint.clock.time_left().filter(|_| !self.is_closed)
    }

    /// Works on the oldest request, and appends at most one reply to `out`.
    pub fn poll(&mut self, out: &mut Vec<u8>) -> Progress {
        if self.is_closed {
            return Progress::Closed;
        } else if self.endpoint.clock.has_expired() {
            return self.fail(&expiry(self.timeout), out);
        } else if self.frames.has_overflowed() {
            return self.fail("more was sent than the session can hold", out);
        }
        let limit = self.frames.limit;
        let started = match self.pending.take() {
            Some(pending) => Ok(Some(pending)),
            None => match self.frames.next() {
                None => return Progress::Idle,
                Some(Frame::Broken(why)) => return self.fail(&why, out),
                Some(Frame::TooLarge(len)) => Err(error!(
                    InvalidArgument,
                    "a packet of {len} bytes is above the limit of {limit}"
                )),
                Some(Frame::Body(body)) => match Packet::decode(body) {
                    Ok(Packet::Shutdown) => return self.close(),
                    packet => packet.and_then(|packet| self.endpoint.start(packet, out)),
                },
            },
        };
        let replied = match started {
            Ok(Some(mut work)) => match work.as_mut().poll(&mut Context::from_waker(&self.waker)) {
                Poll::Pending => {
                    self.pending = Some(work);
                    return Progress::Pending;
                }
                _ if self.endpoint.clock.has_expired() => {
                    return self.fail(&expiry(self.timeout), out);
                }
                Poll::Ready(answer) => answer.and_then(|answer| self.endpoint.reply(answer, out)),
            },
            other => other.map(drop),
        };
        if let Err(error) = replied {
            Packet::Exception(error.message()).encode(out);
        }
        Progress::Replied
    }

    fn fail(&mut self, why: &str, out: &mut Vec<u8>) -> Progress {
        Packet::Exception(why).encode(out);
        self.close()
    }

    fn close(&mut self) -> Progress {
        (self.is_closed, self.pending, self.frames) = (true, None, Frames::new(0));
        self.endpoint.handles.clear();
        Progress::Closed
    }
}
