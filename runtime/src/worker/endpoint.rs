//! A backend as RPC functions.

use std::cell::RefCell;
use std::ops::DerefMut;
use std::time::Duration;

use super::message::{Reply, Request, Stop};
use super::{DESCRIBE, RUN, description, load, run, stop};
use crate::Backend;
use crate::rpc::{Clock, Function, Functions, Timing, Value};

/// Registers `opgauge.describe` and `opgauge.run`. The clock is for requests that ask to be timed.
pub fn offer(
    functions: &mut Functions,
    name: &str,
    backend: impl DerefMut<Target = dyn Backend> + 'static,
    now: impl Fn() -> Duration + 'static,
) {
    let description = description(name, backend.operators().unwrap_or_default());
    let clock = Clock::new(now);
    functions.set(DESCRIBE, Function::new(move |_| Ok(description.as_str().into())));
    let backend = RefCell::new(backend);
    let carry_out = move |args: &[Value]| {
        // A remote client adds its deadline, which only a supervisor can keep.
        let request = Request::decode(args.first().unwrap_or(&Value::None).bytes()?)?;
        let (backend, mut bytes) = (&mut **backend.borrow_mut(), Vec::with_capacity(4096));
        match request.timing {
            Some(timing) => time(backend, &request, timing, &clock),
            None => run(backend, &request),
        }
        .encode(&mut bytes);
        Ok(bytes.into())
    };
    functions.set(RUN, Function::new(carry_out));
}

/// Loads the method once, and times its execution on the first inputs.
fn time(backend: &mut dyn Backend, request: &Request, timing: Timing, clock: &Clock) -> Reply {
    let (mut outputs, mut stage) = (Vec::new(), Stop::NotLoaded as fn(String) -> Stop);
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
    use crate::rpc::{self, Limits, Session, codec};

    // SAFETY: only the session below holds the reference, and it is dropped before this returns.
    let backend =
        unsafe { std::mem::transmute::<&mut dyn Backend, &'static mut dyn Backend>(backend) };
    let (mut functions, start) = (Functions::new(), std::time::Instant::now());
    offer(&mut functions, name, backend, move || start.elapsed());
    let mut session = Session::new(functions, move || start.elapsed());
    session.set_limits(Limits { packet: codec::MAX_PACKET, ..Limits::default() });
    rpc::answer(session, input, output)
}
