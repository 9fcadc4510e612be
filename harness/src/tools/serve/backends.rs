//! This machine's backends as a session's functions. The session supervises its worker as a local run does.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opgauge_runtime::internal::worker::{self, File, Request};
use opgauge_runtime::rpc::{Function, Functions, Value};
use opgauge_runtime::{Error, ErrorCode};

use super::Terms;
use crate::backend::{Description, Runner, Target, Tools};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_TIMEOUT: f64 = 366.0 * 86_400.0;

pub fn function(body: impl Fn(&[Value]) -> Result<Value> + 'static) -> Function {
    Function::new(move |args| {
        body(args).map_err(|error| Error::new(ErrorCode::Internal, format!("{error:#}")))
    })
}

struct Desk {
    terms: Terms,
    room: usize,
    runner: Option<Box<dyn Runner>>,
}

impl Desk {
    fn runner(&mut self) -> Result<&mut Box<dyn Runner>> {
        self.runner.as_mut().with_context(|| format!("no backend is open; call {}", worker::OPEN))
    }

    fn open(&mut self, args: &[Value]) -> Result<Value> {
        let [name] = Value::exactly(args)?;
        let name = name.text()?;
        // These start nothing but this program's own code, and read no file of the client's choice.
        let harmless: Vec<_> = opgauge_runtime::internal::backends::names().collect();
        ensure!(
            self.terms.allow_code || harmless.contains(&name),
            "the server has no backend {name:?}: without --allow-code it has only {}",
            harmless.join(", ")
        );
        self.runner = None;
        self.runner =
            Some(Target::named(name, &Tools::of_command(self.terms.python.clone()))?.start()?);
        Ok(Value::None)
    }

    fn describe(&mut self, _: &[Value]) -> Result<Value> {
        let sessions = crate::support::threads::cores().min(self.room);
        // Requests wait in the socket, and the worker gets them one at a time.
        let description = Description { pipelines: true, ..self.runner()?.description().clone() };
        Ok(format!("{description}supervised yes\nsessions {sessions}\n").into())
    }

    fn run(&mut self, args: &[Value]) -> Result<Value> {
        let mut request = Request::decode(args.first().unwrap_or(&Value::None).bytes()?)?;
        ensure!(
            self.terms.allow_code || !names_a_path(&request),
            "a request may name a path on the server only with --allow-code"
        );
        request.memory_limit = request.memory_limit.min(self.terms.memory_limit);
        let seconds = args.get(1).map_or(Ok(DEFAULT_TIMEOUT.as_secs_f64()), Value::float)?;
        let timeout = Duration::try_from_secs_f64(seconds.min(LONGEST_TIMEOUT))?;
        // The worker gets the request encoded afresh, so no section reaches it that was not looked at.
        let mut bytes = Vec::with_capacity(4096);
        self.runner()?.run(&request, timeout)?.encode(&mut bytes);
        Ok(bytes.into())
    }

    fn renew(&mut self, _: &[Value]) -> Result<Value> {
        self.runner()?.renew();
        Ok(Value::None)
    }
}

fn names_a_path(request: &Request) -> bool {
    // Every field is listed, so that a new one cannot pass without a decision here.
    let Request {
        program,
        weights,
        format: _,
        method: _,
        executions: _,
        poison: _,
        fence: _,
        memory_limit: _,
        own_kernels: _,
        without: _,
        timing: _,
        profile: _,
        trace: _,
    } = request;
    [Some(*program), *weights].into_iter().flatten().any(|file| !matches!(file, File::Bytes(_)))
}

pub fn offer(functions: &mut Functions, terms: &Terms, room: usize) {
    type Operation = fn(&mut Desk, &[Value]) -> Result<Value>;
    let operations: [(&str, Operation); 4] = [
        (worker::OPEN, Desk::open),
        (worker::DESCRIBE, Desk::describe),
        (worker::RUN, Desk::run),
        (worker::RENEW, Desk::renew),
    ];
    let desk = Rc::new(RefCell::new(Desk { terms: terms.clone(), room, runner: None }));
    for (name, operation) in operations {
        let desk = desk.clone();
        functions.set(name, function(move |args| operation(&mut desk.borrow_mut(), args)));
    }
}
