//! A backend as RPC functions.

use super::message::{Reply, Request, Stop};
use super::{load, run, stop};
use crate::rpc::{Clock, Timing, Value};
use crate::{Backend, Result};

/// The body of `opgauge.run`. The clock is for requests that ask to be timed.
pub fn carry_out(backend: &mut dyn Backend, args: &[Value], clock: &Clock) -> Result<Value> {
    // A remote client adds its deadline, which only a supervisor can keep.
    let request = Request::decode(args.first().unwrap_or(&Value::None).bytes()?)?;
    let reply = match request.timing {
        Some(timing) => time(backend, &request, timing, clock),
        None => run(backend, &request),
    };
    let mut bytes = Vec::with_capacity(4096);
    reply.encode(&mut bytes);
    Ok(bytes.into())
}

/// Loads the method once, and times its execution on the first inputs.
fn time(backend: &mut dyn Backend, request: &Request, timing: Timing, clock: &Clock) -> Reply {
    let mut outputs = Vec::new();
    let mut stage: fn(String) -> Stop = Stop::NotLoaded;
    let measured = load(backend, request).and_then(|mut executable| {
        stage = Stop::Refused;
        let inputs = request.first_inputs();
        timing.measure(clock, || executable.execute(inputs).map(|made| outputs = made))
    });
    match measured {
        Ok(seconds) => Reply { executions: vec![outputs], seconds, ..Reply::default() },
        Err(error) => Reply { stop: Some(stop(error, stage)), ..Reply::default() },
    }
}

/// Answers packets from `input` until it ends or asks for a shutdown.
#[cfg(all(feature = "process", unix))]
pub fn answer(
    name: &str,
    backend: &mut dyn Backend,
    input: impl std::io::Read,
    output: impl std::io::Write,
) -> std::io::Result<()> {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::{DESCRIBE, RUN, description};
    use crate::rpc::{self, Function, Functions, Limits, Session, codec};

    let description =
        description(name, backend.operators().unwrap_or_default()) + "pipelining yes\n";
    let mut functions = Functions::new();
    functions.set(DESCRIBE, Function::new(move |_| Ok(description.as_str().into())));
    // A function cannot borrow the backend, so it leaves each call for the loop, which can.
    let waiting = Rc::new(Cell::new(None));
    let posted = Rc::clone(&waiting);
    let post = move |args: Vec<Value>| {
        let (done, result) = rpc::completion();
        posted.set(Some((args, done)));
        result
    };
    functions.set(RUN, Function::future(post));

    let start = std::time::Instant::now();
    let clock = Clock::new(move || start.elapsed());
    let mut session = Session::new(functions, move || start.elapsed());
    session.set_limits(Limits { packet: codec::MAX_PACKET, ..Limits::default() });
    rpc::answer_with(session, input, output, || {
        if let Some((args, done)) = waiting.take() {
            done.finish(carry_out(backend, &args, &clock));
        }
    })
}
