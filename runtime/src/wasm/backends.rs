//! The backends of the WebAssembly build, of which each session uses one.

use std::cell::RefCell;
use std::rc::Rc;

use super::{host, webgpu};
use crate::error::error;
use crate::rpc::{Function, Functions, Value};
use crate::worker::{self, DESCRIBE, OPEN, RUN};
use crate::{Backend, Registry, Result, faulty};

pub fn title(backend: &str) -> String {
    format!("opgauge {backend} {} on wasm32", env!("CARGO_PKG_VERSION"))
}

fn on_cpu(name: &str, registry: Registry) -> Functions {
    let (mut functions, backend) = (Functions::new(), Box::new(registry) as Box<dyn Backend>);
    worker::offer(&mut functions, &title(name), backend, host::now);
    functions
}

async fn open(name: &str, host: &Functions) -> Result<Functions> {
    match name {
        "portable" => Ok(on_cpu(name, Registry::portable())),
        "faulty" => Ok(on_cpu(name, faulty::registry())),
        "webgpu" => webgpu::open(host).await,
        _ => Err(error!(NotFound, "this device has portable, faulty and webgpu, but not {name:?}")),
    }
}

/// Registers `opgauge.open`, and the worker's functions for whichever backend was opened last.
pub fn offer(functions: &mut Functions, host: Functions) {
    let chosen = Rc::new(RefCell::new(on_cpu("portable", Registry::portable())));
    for name in [DESCRIBE, RUN] {
        let chosen = Rc::clone(&chosen);
        let forward = move |args: Vec<Value>| {
            let function = chosen.borrow().get(name).expect("every backend has both");
            async move { function.call_async(&args).await }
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
