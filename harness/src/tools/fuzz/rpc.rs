//! `fuzz rpc`: a conversation is held packet by packet and checked against a model. Its bytes are
//! then replayed split, run together and cut short, and must give the same replies.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use opgauge_runtime::internal::codec::{self, Packet, Tensor, Value, code};
use opgauge_runtime::internal::handshake;
use opgauge_runtime::rpc::client::Client;
use opgauge_runtime::rpc::{
    self, Completion, DataType, Device, Function, Functions, Limits, Progress, Session,
};

use crate::support::rng::Rng;

const PACKET_LIMIT: u64 = 512;
const MEMORY_LIMIT: usize = 600;
const HANDLE_LIMIT: usize = 8;
/// Each gives back its first argument; the second does so later.
const NAMES: [&str; 2] = ["echo", "later"];

type Waiting = Rc<RefCell<Vec<(Completion, rpc::Value)>>>;

/// A session, and the calls that it is waiting for.
struct Subject {
    session: Session,
    waiting: Waiting,
}

impl Subject {
    fn new() -> Self {
        let first = |args: &[rpc::Value]| args.first().cloned().unwrap_or(rpc::Value::None);
        let (waiting, mut functions) = (Waiting::default(), Functions::new());
        let queue = waiting.clone();
        functions.set("echo", Function::new(move |args| Ok(first(args))));
        let later = move |args: &[rpc::Value], done| {
            queue.borrow_mut().push((done, first(args)));
            Ok(())
        };
        functions.set("__async.later", Function::asynchronous(later));
        let (mut session, mut limits) =
            (Session::new(functions, || Duration::ZERO), Limits::default());
        (limits.packet, limits.memory, limits.handles) =
            (PACKET_LIMIT, MEMORY_LIMIT as u64, HANDLE_LIMIT);
        session.set_limits(limits);
        Self { session, waiting }
    }

    fn complete(&self) {
        self.waiting.take().into_iter().for_each(|(done, value)| done.finish(Ok(value)));
    }

    /// Polls until it needs bytes, or a completion that it is not to get.
    fn drain(&mut self, out: &mut Vec<u8>, completes: bool) -> Result<Progress> {
        loop {
            match self.session.poll(out) {
                Progress::Replied => {}
                Progress::Pending if completes => {
                    ensure!(self.waiting.borrow().len() == 1, "it waits, but not for one call");
                    self.complete();
                }
                progress => return Ok(progress),
            }
        }
    }
}

/// What the client believes that it holds. An allocation has its contents.
#[derive(Default)]
struct Model {
    is_initialised: bool,
    held: Vec<(u64, Option<Vec<u8>>)>,
    last_handle: u64,
}

enum Expected {
    Nothing,
    Exception,
    Exactly(Vec<u8>),
    /// A new handle, to a function or to an allocation of this size.
    Handle(Option<usize>),
    /// One reply of any kind.
    Anything,
}

fn encoded(packet: Packet) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.encode(&mut bytes);
    bytes
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u64).to_le_bytes(), body].concat()
}

fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.size(0..=most)).map(|_| rng.next() as u8).collect()
}

fn bytes_at(data: u64, offset: u64, len: usize) -> Tensor {
    Tensor { data, device: Device::CPU, dtype: DataType::U8, shape: vec![len as i64], offset }
}

impl Model {
    /// A well-formed request, which may name any handle, and what it should get.
    fn request(&mut self, rng: &mut Rng) -> (Vec<u8>, Expected) {
        let handle = match self.held.len() {
            len @ 1.. if rng.percent(85) => self.held[rng.below(len)].0,
            _ => rng.below(self.last_handle as usize + 2) as u64 + rng.pick(&[0, 1 << 32]),
        };
        let position = self.held.iter().position(|(held, _)| *held == handle);
        let used: usize = self.held.iter().flat_map(|(_, data)| data).map(Vec::len).sum();
        let has_room = self.held.len() < HANDLE_LIMIT;
        let (object, payload) =
            (position.map(|position| &mut self.held[position].1), noise(rng, 40));
        let is_data = object.as_ref().map(|object| object.is_some());
        let offset = rng.weighted(&[(4, 0), (5, payload.len() as u64), (1, u64::MAX - 7)]);
        let range = offset as usize..(offset as usize).saturating_add(payload.len());
        let window = object.and_then(|object| object.as_mut()?.get_mut(range));
        let done = || Expected::Exactly(encoded(Packet::Return(vec![Value::None])));
        let (packet, expected) = match rng.below(9) {
            0 => {
                let packet = encoded(Packet::Init { version: codec::PROTOCOL_VERSION });
                let was = std::mem::replace(&mut self.is_initialised, true);
                return (packet, if was { Expected::Exception } else { done() });
            }
            1 => (
                Packet::GetGlobal { name: rng.pick(&NAMES) },
                has_room.then_some(Expected::Handle(None)),
            ),
            2 | 3 => {
                let values =
                    [Value::Bytes(&payload), Value::Int(rng.next() as i64), Value::Text("é")];
                let value = rng.pick(&values);
                let echoed = Expected::Exactly(encoded(Packet::result(value.clone())));
                (
                    Packet::Call { function: handle, args: vec![value] },
                    (is_data == Some(false)).then_some(echoed),
                )
            }
            4 => {
                let len = rng.size(0..=300);
                let args = vec![Value::Tensor(bytes_at(0, 0, len)), Value::None];
                let fits = has_room && used + len <= MEMORY_LIMIT;
                (
                    Packet::Control { code: code::ALLOCATE_TENSOR, args },
                    fits.then_some(Expected::Handle(Some(len))),
                )
            }
            5 => {
                let written = window.map(|window| window.copy_from_slice(&payload));
                (
                    Packet::CopyTo { tensor: bytes_at(handle, offset, 1), bytes: &payload },
                    written.map(|()| done()),
                )
            }
            6 => {
                let read = window.map(|window| Expected::Exactly(encoded(Packet::CopyAck(window))));
                (
                    Packet::CopyFrom {
                        tensor: bytes_at(handle, offset, 1),
                        count: payload.len() as u64,
                    },
                    read,
                )
            }
            7 => {
                let as_data = rng.flag();
                let (code, args) = match as_data {
                    true => {
                        (code::FREE_DATA, vec![Value::Device(Device::CPU), Value::Pointer(handle)])
                    }
                    false => (code::FREE_HANDLE, vec![Value::Pointer(handle)]),
                };
                let freed =
                    position.filter(|_| is_data == Some(as_data)).map(|at| self.held.remove(at));
                (Packet::Control { code, args }, freed.map(|_| done()))
            }
            _ => (
                rng.pick(&[
                    Packet::Return(vec![]),
                    Packet::Exception("no"),
                    Packet::CopyAck(&payload),
                ]),
                None,
            ),
        };
        (encoded(packet), expected.filter(|_| self.is_initialised).unwrap_or(Expected::Exception))
    }

    /// A frame that changes nothing in the session.
    fn broken_frame(rng: &mut Rng) -> (Vec<u8>, Expected) {
        let call = encoded(Packet::Call { function: 1, args: vec![Value::Text("some text")] });
        let body = match rng.below(4) {
            0 => return (framed(&[]), Expected::Nothing),
            1 => call[8..rng.size(9..=call.len() - 1)].to_vec(),
            2 => [&call[8..], &[0]].concat(),
            // It is too large, and full of what would be requests if it were not skipped.
            _ => call.repeat(PACKET_LIMIT as usize / call.len() + rng.size(1..=9)),
        };
        (framed(&body), Expected::Exception)
    }

    fn check(&mut self, expected: Expected, reply: &[u8]) -> Result<()> {
        let Some((header, body)) = reply.split_first_chunk() else {
            ensure!(matches!(expected, Expected::Nothing), "a request got no reply");
            return Ok(());
        };
        ensure!(codec::body_len(*header)? == body.len(), "a request got more than one reply");
        match (expected, Packet::decode(body)?) {
            (Expected::Anything, _) | (Expected::Exception, Packet::Exception(_)) => {}
            (Expected::Exactly(bytes), _) if bytes == reply => {}
            (Expected::Handle(len), Packet::Return(values)) => {
                let [Value::Pointer(handle)] = values[..] else { bail!("{values:?} is no handle") };
                ensure!(handle > self.last_handle, "handle {handle} was given before");
                self.last_handle = handle;
                self.held.push((handle, len.map(|len| vec![0; len])));
            }
            (_, packet) => bail!("the model did not expect {packet:?}"),
        }
        Ok(())
    }
}

#[derive(Default)]
struct Conversation {
    sent: Vec<u8>,
    replies: Vec<u8>,
    /// How much had been replied when this much had been sent.
    marks: Vec<(usize, usize)>,
}

fn converse(rng: &mut Rng) -> Result<Conversation> {
    let (mut subject, mut model, mut talk) =
        (Subject::new(), Model::default(), Conversation::default());
    let (modelled, damaged) = (rng.size(0..=150), rng.size(0..=20));
    for step in 0..modelled + damaged {
        let (mut bytes, mut expected) =
            if rng.percent(15) { Model::broken_frame(rng) } else { model.request(rng) };
        // What a damaged request does is not modelled, so those come last.
        if step >= modelled && bytes.len() > 8 {
            for _ in 0..rng.size(1..=3) {
                let (at, any) = (rng.size(8..=bytes.len() - 1), rng.next() as u8);
                bytes[at] = rng.pick(&[any, any % 22, 0xff, 0x7f]);
            }
            expected = Expected::Anything;
        }
        let start = talk.replies.len();
        subject.session.receive(&bytes);
        let progress = subject.drain(&mut talk.replies, true)?;
        talk.sent.extend(&bytes);
        talk.marks.push((talk.sent.len(), talk.replies.len()));
        if progress == Progress::Closed {
            ensure!(bytes[8..] == code::SHUTDOWN.to_le_bytes(), "step {step} closed the session");
            return Ok(talk);
        }
        model
            .check(expected, &talk.replies[start..])
            .map_err(|error| error.context(format!("step {step}")))?;
    }
    subject.session.receive(&(codec::MAX_PACKET + 1).max(rng.next()).to_le_bytes());
    let mut last = Vec::new();
    ensure!(subject.drain(&mut last, true)? == Progress::Closed, "an impossible length was taken");
    model.check(Expected::Exception, &last).map(|()| talk)
}

fn replay(rng: &mut Rng, talk: &Conversation) -> Result<()> {
    let end = if rng.flag() { talk.sent.len() } else { rng.size(0..=talk.sent.len()) };
    let (mut subject, mut replies, mut left) = (Subject::new(), Vec::new(), &talk.sent[..end]);
    let largest = rng.pick(&[1, 7, 100, 5000]);
    while let Some(piece) = left.split_off(..rng.size(1..=largest).min(left.len().max(1))) {
        subject.session.receive(piece);
        if rng.percent(70) {
            subject.drain(&mut replies, rng.flag())?;
        }
    }
    let disconnects = rng.percent(30);
    subject.drain(&mut replies, !disconnects)?;
    ensure!(talk.replies.starts_with(&replies), "split otherwise, it gave other replies");
    let due = talk.marks.iter().rfind(|(sent, _)| *sent <= end).map_or(0, |mark| mark.1);
    ensure!(disconnects || replies.len() >= due, "a request that arrived whole got no reply");
    let Subject { session, waiting } = subject;
    drop(session);
    ensure!(Rc::strong_count(&waiting) == 1, "a function outlived its session");
    waiting.take().into_iter().for_each(|(done, value)| done.finish(Ok(value)));
    Ok(())
}

/// A server that says these bytes, a few at a time, whatever it is asked.
struct Recording<'a>(&'a [u8], usize);

impl Read for Recording<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1 as u64).read(bytes)
    }
}

impl Write for Recording<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The client must find each reply however the stream is split, and fail cleanly on a damaged one.
fn listen(rng: &mut Rng, talk: &Conversation) -> Result<()> {
    let mut client = Client::new(Recording(&talk.replies, rng.size(1..=300)));
    let mut heard = Vec::new();
    while heard.len() < talk.replies.len() {
        match client.exchange(&Packet::Shutdown) {
            Ok(reply) => reply.encode(&mut heard),
            Err(rpc::client::Failure::Raised(why)) => Packet::Exception(&why).encode(&mut heard),
            Err(failure) => bail!("the client lost its place: {failure}"),
        }
    }
    ensure!(heard == talk.replies, "the client heard other replies than were sent");

    let mut damaged = [&handshake::hello("server:k"), &talk.replies[..]].concat();
    let at = rng.below(damaged.len());
    damaged[at] = rng.next() as u8;
    damaged.truncate(rng.size(0..=damaged.len()));
    if let Ok(mut client) = Client::connect(Recording(&damaged, 64), "k") {
        let answered = (0..=damaged.len())
            .take_while(|_| !matches!(client.call(1, &[]), Err(rpc::client::Failure::Io(_))));
        ensure!(answered.count() <= damaged.len(), "the client never saw the end of the stream");
    }
    Ok(())
}

pub fn round(seed: u64) -> Result<()> {
    let rng = &mut Rng::new(seed, "rpc", 0);
    let talk = converse(rng)?;
    replay(rng, &talk)?;
    listen(rng, &talk)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded(1000))]
    #[test]
    fn split_cut_oversized_and_misplaced_frames_each_get_one_reply(seed: u64) {
        round(seed).unwrap();
    }
}
