//! The client's side of a connection, over any stream that blocks. Deadlines are the stream's.

#![allow(missing_docs)]

use std::fmt;
use std::io::{self, Read, Write};

use super::codec::{self, Packet, Tensor, Value, code};
use super::evaluator::EVALUATOR;
use super::{DataType, Device, Timing, handshake};

/// Copies go in pieces of this size. They stay in the cache, and under what TVM's proxy forwards.
const PIECE: usize = 512 << 10;
const READ_SIZE: usize = 64 << 10;
const MAX_PACKET_SIZE: &str = "tvm.rpc.server.GetCRTMaxPacketSize";
/// What a copy of one dimension adds to its bytes.
const COPY_OVERHEAD: i64 = 52;

#[derive(Debug)]
pub enum Failure {
    /// The server answered with an exception. The session goes on.
    Raised(String),
    Io(io::Error),
    /// What came back is not the reply to that request.
    Garbled(String),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Raised(why) | Self::Garbled(why) => f.write_str(why),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

fn garbled(why: impl fmt::Display) -> Failure {
    Failure::Garbled(why.to_string())
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

/// Reads the other side's hello, and nothing beyond it. A refusal is an error that wraps ours.
pub fn read_hello(stream: &mut impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    loop {
        if let Some((key, _)) = handshake::parse(&bytes).map_err(io::Error::other)? {
            return Ok(key.into());
        } else if stream.take(1).read_to_end(&mut bytes)? == 0 {
            return Err(closed());
        }
    }
}

pub struct Client<S> {
    pub stream: S,
    sent: Vec<u8>,
    /// All of it is initialised; `unread` is the part that has arrived and not been decoded.
    received: Vec<u8>,
    unread: std::ops::Range<usize>,
    piece: Option<usize>,
}

impl<S: Read + Write> Client<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, sent: Vec::new(), received: Vec::new(), unread: 0..0, piece: None }
    }

    /// Shakes hands on a socket, and initialises the session.
    pub fn connect(mut stream: S, key: &str) -> Result<Self> {
        stream.write_all(&handshake::hello(&format!("client:{key}")))?;
        read_hello(&mut stream)?;
        let mut client = Self::new(stream);
        client.initialise()?;
        Ok(client)
    }

    pub fn initialise(&mut self) -> Result<()> {
        self.exchange(&Packet::Init { version: codec::PROTOCOL_VERSION }).map(drop)
    }

    pub fn shut_down(&mut self) -> Result<()> {
        self.send(&Packet::Shutdown)
    }

    fn send(&mut self, packet: &Packet) -> Result<()> {
        self.sent.clear();
        packet.encode(&mut self.sent);
        self.stream.write_all(&self.sent)?;
        Ok(self.stream.flush()?)
    }

    /// Reads until `len` bytes are unread. The buffer grows only as bytes really arrive.
    fn take(&mut self, len: usize) -> Result<std::ops::Range<usize>> {
        while self.unread.len() < len {
            if self.unread.end == self.received.len() {
                self.received.resize((self.unread.end * 2).max(READ_SIZE), 0);
            }
            match self.stream.read(&mut self.received[self.unread.end..]) {
                Ok(0) => return Err(closed().into()),
                Ok(read) => self.unread.end += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.unread.start += len;
        Ok(self.unread.start - len..self.unread.start)
    }

    /// Sends a request and gives its reply, unless that is an exception.
    pub fn exchange(&mut self, request: &Packet) -> Result<Packet<'_>> {
        self.send(request)?;
        self.receive()
    }

    fn receive(&mut self) -> Result<Packet<'_>> {
        let mut len = 0;
        while len == 0 {
            // Moving what is unread for each of many replies would take time with their square.
            if self.unread.start >= self.unread.len() {
                self.received.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
            }
            let header = self.take(8)?;
            let header = bytemuck::pod_read_unaligned(&self.received[header]);
            len = codec::body_len(header).map_err(garbled)?;
        }
        let body = self.take(len)?;
        match Packet::decode(&self.received[body]).map_err(garbled)? {
            Packet::Exception(why) => Err(Failure::Raised(why.into())),
            reply => Ok(reply),
        }
    }

    fn values(&mut self, request: &Packet) -> Result<Vec<Value<'_>>> {
        match self.exchange(request)? {
            Packet::Return(values) => Ok(values),
            _ => Err(garbled("the reply is not a result")),
        }
    }

    fn handle(&mut self, request: &Packet) -> Result<u64> {
        match self.values(request)?[..] {
            [Value::Pointer(handle)] => Ok(handle),
            _ => Err(garbled("the reply holds no handle")),
        }
    }

    pub fn function(&mut self, name: &str) -> Result<Option<u64>> {
        self.handle(&Packet::GetGlobal { name }).map(|handle| Some(handle).filter(|_| handle != 0))
    }

    /// Like `function`, for one that the server must have.
    pub fn require(&mut self, name: &str) -> Result<u64> {
        self.function(name)?.ok_or_else(|| garbled(format_args!("it has no function {name}")))
    }

    /// A function or another object comes back as a `Pointer` to its handle.
    pub fn call(&mut self, function: u64, args: &[Value]) -> Result<Value<'_>> {
        self.send(&Packet::Call { function, args: args.into() })?;
        self.result()
    }

    /// That of the oldest call which has been written to the stream and has had no reply.
    pub fn result(&mut self) -> Result<Value<'_>> {
        let Packet::Return(values) = self.receive()? else {
            return Err(garbled("the reply is not a result"));
        };
        values.into_iter().nth(1).ok_or_else(|| garbled("the reply holds no value"))
    }

    fn control(&mut self, code: i32, args: &[Value]) -> Result<()> {
        self.values(&Packet::Control { code, args: args.into() }).map(drop)
    }

    pub fn free(&mut self, handle: u64) -> Result<()> {
        self.control(code::FREE_HANDLE, &[Value::Pointer(handle)])
    }

    pub fn allocate(&mut self, device: Device, dtype: DataType, shape: &[i64]) -> Result<Tensor> {
        let tensor = Tensor { data: 0, device, dtype, shape: shape.into(), offset: 0 };
        let args = vec![Value::Tensor(tensor.clone()), Value::None];
        let data = self.handle(&Packet::Control { code: code::ALLOCATE_TENSOR, args })?;
        Ok(Tensor { data, ..tensor })
    }

    pub fn free_data(&mut self, tensor: &Tensor) -> Result<()> {
        self.control(code::FREE_DATA, &[Value::Device(tensor.device), Value::Pointer(tensor.data)])
    }

    pub fn wait(&mut self, device: Device) -> Result<()> {
        self.control(code::STREAM_SYNC, &[Value::Device(device), Value::Pointer(0)])
    }

    /// How many bytes to copy at a time. A small server can ask for fewer.
    fn piece(&mut self) -> Result<usize> {
        if let Some(piece) = self.piece {
            return Ok(piece);
        }
        let piece = match self.function(MAX_PACKET_SIZE)? {
            None => PIECE,
            Some(function) => match self.call(function, &[])? {
                Value::Int(limit) if limit > COPY_OVERHEAD => {
                    (limit - COPY_OVERHEAD).min(PIECE as i64) as usize
                }
                _ => return Err(garbled("the server's packets have no room for a copy")),
            },
        };
        Ok(*self.piece.insert(piece))
    }

    /// Writes the tensor's first bytes, and waits for its device.
    pub fn copy_to(&mut self, tensor: &Tensor, bytes: &[u8]) -> Result<()> {
        let piece = self.piece()?;
        for (index, bytes) in bytes.chunks(piece).enumerate() {
            self.values(&Packet::CopyTo {
                tensor: part(tensor, index * piece, bytes.len()),
                bytes,
            })?;
        }
        self.wait(tensor.device)
    }

    /// Reads the tensor's first bytes.
    pub fn copy_from(&mut self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        let piece = self.piece()?;
        for (index, bytes) in bytes.chunks_mut(piece).enumerate() {
            let tensor = part(tensor, index * piece, bytes.len());
            match self.exchange(&Packet::CopyFrom { tensor, count: bytes.len() as u64 })? {
                Packet::CopyAck(copied) if copied.len() == bytes.len() => {
                    bytes.copy_from_slice(copied);
                }
                _ => return Err(garbled("the reply does not hold the bytes asked for")),
            }
        }
        Ok(())
    }

    /// Times a global function with the server's evaluator: the seconds of a call in each repeat.
    pub fn time(
        &mut self,
        name: &str,
        device: Device,
        timing: Timing,
        args: &[Value],
    ) -> Result<Vec<f64>> {
        let numbers = [
            device.kind.into(),
            device.id.into(),
            timing.number.into(),
            timing.repeat.into(),
            timing.min_repeat_ms.into(),
            timing.zero_time_limit.into(),
            timing.cooldown_ms.into(),
            timing.repeats_to_cooldown.into(),
            0,
        ];
        let parameters =
            [&[Value::None, Value::Text(name)][..], &numbers.map(Value::Int), &[Value::Text("")]];
        let factory = self.require(EVALUATOR)?;
        let made = self.call(factory, &parameters.concat()).and_then(|made| match made {
            Value::Pointer(evaluator) => Ok(evaluator),
            _ => Err(garbled("the evaluator is not a function")),
        });
        let evaluator = self.then_free(made, factory)?;
        let seconds = self.call(evaluator, args).and_then(|result| match result {
            Value::Bytes(bytes) => {
                Ok(bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect())
            }
            _ => Err(garbled("the evaluator gave no bytes")),
        });
        self.then_free(seconds, evaluator)
    }

    /// The first of two errors is the one that explains.
    fn then_free<T>(&mut self, result: Result<T>, handle: u64) -> Result<T> {
        let freed = self.free(handle);
        result.and_then(|value| freed.map(|()| value))
    }
}

/// Some of a tensor's bytes as a tensor of their own, since a server may go by the shape and not the count.
fn part(tensor: &Tensor, offset: usize, len: usize) -> Tensor {
    let offset = tensor.offset + offset as u64;
    Tensor { dtype: DataType::U8, shape: vec![len as i64], offset, ..*tensor }
}
