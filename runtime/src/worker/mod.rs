//! The worker's side of the harness protocol: two functions offered over TVM RPC.

#[cfg(any(all(feature = "process", unix), target_family = "wasm"))]
mod endpoint;
pub mod message;
pub mod profile;
#[cfg(all(feature = "process", unix))]
mod profiler;
mod recorder;
mod recycled;

#[cfg(target_family = "wasm")]
pub use endpoint::carry_out;
use message::{Cause, File, Reply, Request, Stop};
use recycled::Recycled;

use crate::{
    Backend, Error, ErrorCode, Executable, ExternalData, MethodOptions, Program, Result,
    Verification,
};

/// Takes nothing. Gives lines of text: `protocol 1`, `name ...`, and `operator ...` for each one it has.
pub const DESCRIBE: &str = "opgauge.describe";
/// Takes the bytes of a [`Request`] and gives those of a [`Reply`].
pub const RUN: &str = "opgauge.run";
/// Optional. Takes nothing, and makes sure that the next request meets a process which has run nothing.
pub const RENEW: &str = "opgauge.renew";
/// Offered by a remote device. Takes the name of the backend that the other functions are to use.
pub const OPEN: &str = "opgauge.open";
/// The version that `opgauge.describe` reports.
pub const PROTOCOL: &str = "1";

/// Makes this process a worker for `opgauge run --backend worker:PROGRAM`, until the harness is done.
///
/// It takes over stdin and stdout, so what kernels print goes to stderr, and makes a panic abort.
#[cfg(all(feature = "process", unix))]
pub fn serve(name: &str, backend: &mut dyn Backend) -> std::io::Result<()> {
    // A kernel that panics has crashed, and its message is the evidence.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{}", panic.to_string().replace('\n', " "));
        std::process::abort();
    }));
    // A bad path is the user's mistake. Found now, it is not taken for the backend's refusal of a case.
    crate::trace::Tracer::from_environment().map_err(std::io::Error::other)?;
    let (input, output) = crate::process::take_stdio()?;
    endpoint::answer(name, backend, input, output)
}

/// The result of `opgauge.describe`.
#[cfg(any(all(feature = "process", unix), target_family = "wasm"))]
pub fn description(name: &str, mut operators: Vec<String>) -> String {
    operators.sort();
    let operators: String =
        operators.iter().map(|operator| format!("operator {operator}\n")).collect();
    format!("protocol {PROTOCOL}\nname {name}\n{operators}")
}

/// Carries out a request in this process.
pub fn run(backend: &mut dyn Backend, request: &Request) -> Reply {
    if let Some(wanted) = &request.trace {
        return recorder::run(backend, request, wanted);
    }
    #[cfg(all(feature = "process", unix))]
    if let Some(sampling) = request.profile {
        return profiler::run(backend, request, sampling);
    }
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
            Err(error) => {
                let tracer = crate::trace::Tracer::from_environment().ok().flatten();
                let is_lost = error.code() == ErrorCode::AccessFailed
                    && tracer.is_some_and(|tracer| tracer.flush().is_err());
                let cause = is_lost.then_some(Cause::TraceFileLost);
                return Reply { stop: Some(stop(error, Stop::Refused)), cause, ..reply };
            }
        }
    }
    reply.memory = request.poison.and_then(|_| executable.planned_memory()).map(<[u8]>::to_vec);
    reply
}

/// How an error stops a request, unless it says that the program is out of scope.
pub(crate) fn stop(error: Error, otherwise: fn(String) -> Stop) -> Stop {
    match error.code() {
        ErrorCode::OperatorMissing | ErrorCode::NotSupported => {
            Stop::Unsupported(error.to_string())
        }
        code => otherwise(format!("{code:?}: {error}")),
    }
}

fn load(backend: &mut dyn Backend, request: &Request) -> Result<Box<dyn Executable>> {
    let (program, options) = open(request)?;
    backend.load(&program, request.method, options)
}

pub(crate) fn open(request: &Request) -> Result<(Program, MethodOptions)> {
    let program = match request.program {
        File::Bytes(bytes) => Program::from_bytes(Recycled::copy_of(bytes), Verification::Minimal)?,
        File::Path(path) => Program::open(path, Verification::Minimal)?,
    };
    let mut options = MethodOptions::new()
        .inherits_tracer(request.timing.is_none())
        .fence(request.fence)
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
    Ok((program, options))
}
