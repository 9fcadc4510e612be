//! One session on one device, with a backend open in it.

use std::io::{BufWriter, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use opgauge_runtime::internal::codec::{Packet, Value};
use opgauge_runtime::internal::worker::{self, Reply};
use opgauge_runtime::rpc::client::{Client, Failure};
use opgauge_runtime::{Error, ErrorCode};

use super::socket::{self, Late, Timed};
use crate::backend::runner::{Description, Queued, fields};
use crate::support::interrupt::{self, Interrupted};

/// As long as a local worker gets to start, with the time to build an adapter.
const OPEN_TIMEOUT: Duration = Duration::from_secs(600);
/// For the network, where the deadline of a case is ours to keep.
const LATENCY: Duration = Duration::from_secs(1);
const SENT_TOGETHER: usize = 64 << 10;
/// How the text of an exception begins when the server has ended the session.
const EXPIRED: &str = "RPCSessionTimeoutError";

pub enum Trouble {
    /// All its sessions are taken, or it has taken ours back. No case is to blame.
    Busy(anyhow::Error),
    /// The device is gone, or was never there. Another may do.
    Lost(anyhow::Error),
    /// A device that nobody supervises did not answer in time.
    Hung,
    /// It answered with an exception.
    Raised(String),
    /// Trying again would not help.
    Fatal(anyhow::Error),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        let cause = if let Failure::Io(error) = &failure { error.get_ref() } else { None };
        let refusal = cause.and_then(|cause| cause.downcast_ref::<Error>()).map(Error::code);
        match failure {
            _ if interrupt::is_urgent() => Self::Fatal(Interrupted.into()),
            _ if refusal == Some(ErrorCode::AlreadyRegistered) => Self::Busy(failure.into()),
            _ if refusal == Some(ErrorCode::NotFound) => {
                Self::Lost(anyhow!("{failure} (a key goes before the host: rpc://KEY@HOST:PORT/B)"))
            }
            Failure::Raised(why) if !why.starts_with(EXPIRED) => Self::Raised(why),
            Failure::Garbled(why) => Self::Fatal(anyhow!(why)),
            failure => Self::Lost(failure.into()),
        }
    }
}

pub struct Link {
    client: Client<Timed>,
    run: u64,
    renew: Option<u64>,
    /// How long after a case's deadline a supervisor that is silent counts as gone.
    slack: Duration,
    /// Its worker has run something.
    is_used: bool,
    /// The device keeps the deadlines of its own workers, and tells of their crashes.
    pub is_supervised: bool,
    pub description: Description,
    /// How many sessions the device can serve at once, if it says.
    pub sessions: Option<usize>,
    pub place: String,
}

impl Link {
    pub fn open(
        place: &str,
        key: &str,
        backend: &str,
        patience: Duration,
    ) -> Result<Self, Trouble> {
        let stream = socket::connect(place).and_then(|stream| Timed::new(stream, patience));
        let mut client = Client::connect(stream.map_err(Failure::Io)?, key)?;
        let not_ours =
            || Trouble::Fatal(anyhow!("it speaks TVM RPC, but is not an opgauge server"));
        let (open, start) = (client.function(worker::OPEN)?.ok_or_else(not_ours)?, Instant::now());
        client.stream.allow(OPEN_TIMEOUT);
        client.call(open, &[Value::Text(backend)])?;
        let (describe, run) = (client.require(worker::DESCRIBE)?, client.require(worker::RUN)?);
        let Value::Text(text) = client.call(describe, &[])? else { return Err(not_ours()) };
        let is_supervised = fields(text, "supervised").next().is_some();
        let sessions = fields(text, "sessions").find_map(|count| count.parse().ok());
        let description = Description::parse(text).ok_or_else(|| {
            Trouble::Fatal(anyhow!("it does not speak protocol {}", worker::PROTOCOL))
        })?;
        Ok(Self {
            run,
            renew: client.function(worker::RENEW)?,
            client,
            // After a crash the next case waits for a worker to start again.
            slack: patience + 4 * start.elapsed(),
            is_used: false,
            is_supervised,
            // Only a supervisor can go on to the next request after a crash.
            description: Description {
                pipelines: description.pipelines && is_supervised,
                ..description
            },
            sessions,
            place: place.into(),
        })
    }

    /// Whether the next request will meet a worker that has run nothing. If not, the link is of no use.
    pub fn renew(&mut self) -> bool {
        self.client.stream.allow(self.slack);
        !std::mem::take(&mut self.is_used)
            || self.renew.is_some_and(|renew| self.client.call(renew, &[]).is_ok())
    }

    /// Between requests a server says only that it has gone.
    fn begin(&mut self) -> Result<(), Trouble> {
        if self.client.stream.is_readable_now() {
            return Err(Trouble::Busy(anyhow!("the session ended while it was not in use")));
        }
        self.is_used = true;
        Ok(())
    }

    fn allow(&mut self, timeout: Duration) {
        self.client.stream.allow(timeout + if self.is_supervised { self.slack } else { LATENCY });
    }

    pub fn run(&mut self, request: &[u8], timeout: Duration) -> Result<Reply, Trouble> {
        self.begin()?;
        self.allow(timeout);
        reply_in(self.client.call(self.run, &arguments(request, timeout)), self.is_supervised)
    }

    /// As [`Runner::run_all`](crate::backend::Runner::run_all). Unless it gives true, the link is of no further use.
    pub fn run_all(
        &mut self,
        requests: &[Queued],
        take: &mut dyn FnMut(Reply) -> bool,
    ) -> Result<bool, Trouble> {
        self.begin()?;
        let (function, mut writer) = (self.run, self.client.stream.writer().map_err(Failure::Io)?);
        // A server that cannot send its replies reads no more, so these cannot all be written first.
        let send = move || {
            let mut writer = BufWriter::with_capacity(SENT_TOGETHER, &mut writer);
            let mut packet = Vec::new();
            for request in requests {
                packet.clear();
                let args = arguments(&request.encoded, request.timeout).into();
                Packet::Call { function, args }.encode(&mut packet);
                writer.write_all(&packet)?;
            }
            writer.flush()
        };
        thread::scope(|scope| {
            // If it fails, so does the reading.
            thread::Builder::new().spawn_scoped(scope, send).map_err(Failure::Io)?;
            // The scope waits for the writer, which only closing is sure to end.
            let is_whole = catch_unwind(AssertUnwindSafe(|| self.take_replies(requests, take)));
            if !matches!(is_whole, Ok(Ok(true))) {
                self.client.stream.close();
            }
            is_whole.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    fn take_replies(
        &mut self,
        requests: &[Queued],
        take: &mut dyn FnMut(Reply) -> bool,
    ) -> Result<bool, Trouble> {
        for (position, request) in requests.iter().enumerate() {
            self.allow(request.timeout);
            if !take(request.settled(reply_in(self.client.result(), self.is_supervised)?)) {
                return Ok(position + 1 == requests.len());
            }
        }
        Ok(true)
    }
}

fn arguments(request: &[u8], timeout: Duration) -> [Value<'_>; 2] {
    [Value::Bytes(request), Value::Float(timeout.as_secs_f64())]
}

fn reply_in(result: Result<Value, Failure>, is_supervised: bool) -> Result<Reply, Trouble> {
    match result {
        Ok(Value::Bytes(bytes)) => Reply::decode(bytes).map_err(|why| Trouble::Fatal(why.into())),
        Ok(_) => Err(Trouble::Fatal(anyhow!("the reply holds no bytes"))),
        Err(Failure::Io(error))
            if !is_supervised && error.get_ref().is_some_and(|cause| cause.is::<Late>()) =>
        {
            Err(Trouble::Hung)
        }
        Err(Failure::Raised(why)) if why.starts_with(EXPIRED) => Err(Trouble::Busy(anyhow!(why))),
        Err(failure) => Err(failure.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{TcpListener, TcpStream};
    use std::sync::mpsc;

    use opgauge_runtime::internal::worker::{File, Request};

    use super::*;

    /// Only to end a test that has failed.
    const LONG: Duration = Duration::from_secs(30);

    #[test]
    fn a_panic_over_a_reply_ends_a_writer_that_the_device_holds_up() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut link = Link {
            client: Client::new(Timed::new(stream, LONG).unwrap()),
            run: 1,
            renew: None,
            slack: LONG,
            is_used: false,
            is_supervised: true,
            description: Description::default(),
            sessions: None,
            place: String::new(),
        };
        let (ended, end) = mpsc::channel();
        thread::spawn(move || {
            // More than the sockets' buffers hold.
            let request = Queued::new(&Request::new(File::Bytes(&vec![0; 64 << 20]), &[]), LONG);
            let run = || link.run_all(&[request], &mut |_| panic!("in the judge"));
            ended.send(catch_unwind(AssertUnwindSafe(run)).is_err())
        });

        // The device answers at the first byte, and reads no more.
        let (mut device, mut reply) = (listener.accept().unwrap().0, Vec::new());
        device.read_exact(&mut [0]).unwrap();
        Packet::Return(vec![Value::None, Value::Bytes(&[])]).encode(&mut reply);
        device.write_all(&reply).unwrap();
        assert_eq!(end.recv_timeout(LONG), Ok(true));
    }
}
