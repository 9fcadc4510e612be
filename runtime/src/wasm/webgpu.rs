//! The `webgpu` backend on the host's WebGPU, whose answers come later. `web/webgpu.js` is the other side.

use std::rc::Rc;

use super::{backends, host};
use crate::backends::webgpu::plan::{CALL_BYTES, Job, Planned, Planner};
use crate::error::{ensure, error};
use crate::rpc::{Clock, Function, Functions, Value};
use crate::worker::message::{Reply, Request, Stop};
use crate::worker::{self, DESCRIBE, RUN};
use crate::{ErrorCode, MethodOptions, Program, Result, Tensor};

struct Device {
    planner: Planner,
    run: Function,
}

/// Gives `opgauge.describe` and `opgauge.run`.
pub async fn open(host: &Functions) -> Result<Functions> {
    let find = |name| host.get(name).ok_or_else(|| error!(NotFound, "this host has no WebGPU"));
    let adapter = find("webgpu.open")?.call_async(&[]).await?;
    let planner = Planner::new(find("webgpu.buffer_limit")?.call(&[])?.float()? as u64);
    let title = format!("{} with {}", backends::title("webgpu"), adapter.text()?);
    let description = worker::description(&title, planner.operators());
    let device = Rc::new(Device { planner, run: find("webgpu.run")? });
    let mut functions = Functions::new();
    functions.set(DESCRIBE, Function::new(move |_| Ok(description.as_str().into())));
    functions.set(RUN, Function::future(move |args| Rc::clone(&device).answer(args)));
    Ok(functions)
}

fn open_program(request: &Request) -> Result<(Program, MethodOptions)> {
    ensure!(request.trace.is_none(), NotSupported, "webgpu cannot be traced");
    worker::open(request)
}

fn arguments(job: Job) -> Vec<Value> {
    let count = |count: usize| Value::Float(count as f64);
    let mut args = vec![job.memory.into(), count(job.kept), job.calls.into(), count(CALL_BYTES)];
    for dispatch in &job.dispatches {
        args.push(dispatch.shader.as_ref().into());
        args.extend(dispatch.workgroups.map(|groups| count(groups as usize)));
    }
    args
}

impl Device {
    async fn answer(self: Rc<Self>, args: Vec<Value>) -> Result<Value> {
        let request = Request::decode(args.first().unwrap_or(&Value::None).bytes()?)?;
        let loaded = open_program(&request)
            .and_then(|(program, options)| self.planner.load(&program, request.method, options));
        let mut reply = Reply::default();
        reply.stop = match loaded {
            Err(error) => Some(worker::stop(error, Stop::NotLoaded)),
            Ok(mut method) => match self.carry_out(&mut method, &request, &mut reply).await {
                // The device may be lost. An exception makes the client come back for a new one.
                Err(error) if error.code() == ErrorCode::Internal => return Err(error),
                outcome => outcome.err().map(|error| worker::stop(error, Stop::Refused)),
            },
        };
        let mut bytes = Vec::new();
        reply.encode(&mut bytes);
        Ok(bytes.into())
    }

    async fn carry_out(
        &self,
        method: &mut Planned,
        request: &Request<'_>,
        reply: &mut Reply,
    ) -> Result<()> {
        if let Some(timing) = request.timing {
            let (inputs, mut outputs) = (request.first_inputs(), Vec::new());
            let execute = async || self.execute(method, inputs).await.map(|made| outputs = made);
            reply.seconds = timing.measure_async(&Clock::new(host::now), execute).await?;
            reply.executions.push(outputs);
            return Ok(());
        }
        for inputs in request.executions.iter() {
            reply.executions.push(self.execute(method, inputs).await?);
        }
        reply.memory = request.poison.and(method.planned_memory()).map(<[u8]>::to_vec);
        Ok(())
    }

    async fn execute(&self, method: &mut Planned, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let job = method.start(inputs)?;
        if job.dispatches.is_empty() {
            return method.finish(&job.memory);
        }
        method.finish(self.run.call_async(&arguments(job)).await?.bytes()?)
    }
}
