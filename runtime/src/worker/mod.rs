//! The worker's side of the harness protocol: two functions offered over TVM RPC.

pub mod message;

use std::io::{self, BufReader, Read, Write};

use message::{File, Reply, Request, Stop};

use crate::error::error;
use crate::rpc::codec::{self, Packet, Value};
use crate::{
    Backend, Error, ErrorCode, Executable, ExternalData, MethodOptions, Program, Result,
    Verification,
};

/// Takes nothing. Gives lines of text: `protocol 1`, `name ...`, and `operator ...` for each one it has.
pub const DESCRIBE: &str = "opgauge.describe";
/// Takes the bytes of a [`Request`] and gives those of a [`Reply`].
pub const RUN: &str = "opgauge.run";
/// The version that `opgauge.describe` reports.
pub const PROTOCOL: &str = "1";

/// Makes this process a worker for `opgauge run --backend worker:PROGRAM`, until the harness is done.
///
/// It takes over stdin and stdout, so what kernels print goes to stderr, and makes a panic abort.
#[cfg(all(feature = "process", unix))]
pub fn serve(name: &str, backend: &mut dyn Backend) -> io::Result<()> {
    // A kernel that panics has crashed, and its message is the evidence.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{}", panic.to_string().replace('\n', " "));
        std::process::abort();
    }));
    let (input, output) = crate::process::take_stdio()?;
    answer(name, backend, input, output)
}

/// Answers packets from `input` until it ends or asks for a shutdown.
pub fn answer(
    name: &str,
    backend: &mut dyn Backend,
    input: impl Read,
    mut output: impl Write,
) -> io::Result<()> {
    const DESCRIBE_HANDLE: u64 = 1;
    const RUN_HANDLE: u64 = 2;
    let mut input = BufReader::with_capacity(1 << 16, input);
    let (mut body, mut result, mut out) = (Vec::new(), Vec::new(), Vec::new());
    while read_packet(&mut input, &mut body)? {
        out.clear();
        match Packet::decode(&body) {
            Ok(Packet::Shutdown) => break,
            Ok(Packet::Init { .. }) => Packet::Return(vec![Value::None]).encode(&mut out),
            Ok(Packet::GetGlobal { name }) => {
                let handle = [(DESCRIBE, DESCRIBE_HANDLE), (RUN, RUN_HANDLE)]
                    .into_iter()
                    .find(|entry| entry.0 == name);
                Packet::Return(vec![Value::Pointer(handle.map_or(0, |entry| entry.1))])
                    .encode(&mut out);
            }
            Ok(Packet::Call { function: DESCRIBE_HANDLE, .. }) => {
                Packet::result(Value::Text(&describe(name, backend))).encode(&mut out);
            }
            Ok(Packet::Call { function: RUN_HANDLE, args }) => match request(&args) {
                Ok(request) => {
                    result.clear();
                    run(backend, &request).encode(&mut result);
                    Packet::result(Value::Bytes(&result)).encode(&mut out);
                }
                Err(error) => Packet::Exception(error.message()).encode(&mut out),
            },
            Ok(_) => Packet::Exception("a worker does not take this packet").encode(&mut out),
            Err(error) => Packet::Exception(error.message()).encode(&mut out),
        }
        output.write_all(&out)?;
        output.flush()?;
    }
    Ok(())
}

/// Reads one packet's body, or gives `false` at the end of the input.
fn read_packet(input: &mut impl Read, body: &mut Vec<u8>) -> io::Result<bool> {
    let mut header = [0; 8];
    match input.read_exact(&mut header) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
        other => other?,
    }
    let len = codec::body_len(header).map_err(io::Error::other)?;
    body.clear();
    Ok(input.take(len as u64).read_to_end(body)? == len)
}

fn request<'a>(args: &[Value<'a>]) -> Result<Request<'a>> {
    match args {
        [Value::Bytes(bytes)] => Request::decode(bytes),
        _ => Err(error!(InvalidArgument, "{RUN} takes one argument, of bytes")),
    }
}

/// The result of `opgauge.describe`.
pub fn describe(name: &str, backend: &dyn Backend) -> String {
    let mut operators = backend.operators().unwrap_or_default();
    operators.sort();
    let operators: String =
        operators.iter().map(|operator| format!("operator {operator}\n")).collect();
    format!("protocol {PROTOCOL}\nname {name}\n{operators}")
}

/// Carries out a request in this process.
pub fn run(backend: &mut dyn Backend, request: &Request) -> Reply {
    let stop = |error: Error, otherwise: fn(String) -> Stop| match error.code() {
        ErrorCode::OperatorMissing | ErrorCode::NotSupported => {
            Stop::Unsupported(error.to_string())
        }
        code => otherwise(format!("{code:?}: {error}")),
    };
    let mut reply = Reply::default();
    let mut executable = match load(backend, request) {
        Ok(executable) => executable,
        Err(error) => return Reply { stop: Some(stop(error, Stop::NotLoaded)), ..reply },
    };
    for inputs in request.executions.iter() {
        match executable.execute(inputs) {
            _ if executable.own_kernels() < request.own_kernels => {
                let why = "it fell back to the portable kernels".into();
                return Reply { stop: Some(Stop::Unsupported(why)), ..reply };
            }
            Ok(outputs) => reply.executions.push(outputs),
            Err(error) => return Reply { stop: Some(stop(error, Stop::Refused)), ..reply },
        }
    }
    reply.memory = request.poison.and_then(|_| executable.planned_memory()).map(<[u8]>::to_vec);
    reply
}

fn load(backend: &mut dyn Backend, request: &Request) -> Result<Box<dyn Executable>> {
    let program = match request.program {
        File::Bytes(bytes) => Program::from_bytes(bytes.to_vec(), Verification::Minimal)?,
        File::Path(path) => Program::open(path, Verification::Minimal)?,
    };
    let mut options = MethodOptions::new()
        .memory_limit(usize::try_from(request.memory_limit).unwrap_or(usize::MAX));
    match request.weights {
        Some(File::Bytes(bytes)) => {
            options = options.external_data(ExternalData::from_bytes(bytes.to_vec())?)
        }
        Some(File::Path(path)) => options = options.external_data(ExternalData::open(path)?),
        None => {}
    }
    if let Some(byte) = request.poison {
        options = options.arena_fill(byte);
    }
    backend.load(&program, request.method, options)
}
