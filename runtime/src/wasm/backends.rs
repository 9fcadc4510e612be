//! The backends of the WebAssembly build, of which each session uses one.

use std::cell::RefCell;
use std::rc::Rc;

use super::{host, webgpu};
use crate::backends::make;
use crate::error::error;
use crate::rpc::{Clock, Function, Functions, Value};
use crate::worker::message::{File, Request};
use crate::worker::{self, DESCRIBE, OPEN, RUN};
use crate::{Backend, Registry, Result};

pub fn title(backend: &str) -> String {
    format!("opgauge {backend} {} on wasm32", env!("CARGO_PKG_VERSION"))
}

fn on_cpu(name: &str, backend: Box<dyn Backend>) -> Functions {
    let description = worker::description(&title(name), backend.operators().unwrap_or_default());
    let backend = RefCell::new(backend);
    let clock = Clock::new(host::now);
    let mut functions = Functions::new();
    functions.set(DESCRIBE, Function::new(move |_| Ok(description.as_str().into())));
    functions.set(
        RUN,
        Function::new(move |args| worker::carry_out(&mut **backend.borrow_mut(), args, &clock)),
    );
    functions
}

async fn open(name: &str, host: &Functions) -> Result<Functions> {
    match name {
        "portable" | "faulty" => Ok(on_cpu(name, make(name)?)),
        "webgpu" => webgpu::open(host).await,
        _ => Err(error!(NotFound, "this device has portable, faulty and webgpu, but not {name:?}")),
    }
}

/// A local worker is sent the paths of files, which only the host can read.
fn fetch_files(encoded: &mut Value, read: &Function) -> Result<()> {
    let request = Request::decode(encoded.bytes()?)?;
    let contents = |file| match file {
        Some(File::Path(path)) => read.call(&[path.into()]).map(Some),
        _ => Ok(None),
    };
    let fetched = [contents(Some(request.program))?, contents(request.weights)?];
    let [program, weights] = fetched.each_ref().map(|file| file.as_ref().map(Value::bytes));
    if program.is_some() || weights.is_some() {
        let program = program.transpose()?.map_or(request.program, File::Bytes);
        let weights = weights.transpose()?.map(File::Bytes).or(request.weights);
        let mut bytes = Vec::new();
        Request { program, weights, ..request }.encode(&mut bytes);
        *encoded = bytes.into();
    }
    Ok(())
}

/// Registers `opgauge.open`, and the worker's functions for whichever backend was opened last.
pub fn offer(functions: &mut Functions, host: Functions) {
    let chosen = Rc::new(RefCell::new(on_cpu("portable", Box::new(Registry::portable()))));
    for name in [DESCRIBE, RUN] {
        let (chosen, read) = (Rc::clone(&chosen), host.get("file.read").filter(|_| name == RUN));
        let forward = move |mut args: Vec<Value>| {
            let function = chosen.borrow().get(name).expect("every backend has both");
            let read = read.clone();
            async move {
                if let (Some(read), Some(request)) = (read, args.first_mut()) {
                    fetch_files(request, &read)?;
                }
                function.call_async(&args).await
            }
        };
        functions.set(name, Function::future(forward));
    }
    let choose = move |args: Vec<Value>| {
        let (chosen, host) = (Rc::clone(&chosen), host.clone());
        async move {
            let opened = open(args.first().unwrap_or(&Value::None).text()?, &host).await?;
            chosen.replace(opened);
            Ok(Value::None)
        }
    };
    functions.set(OPEN, Function::future(choose));
}
