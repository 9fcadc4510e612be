//! The Python process that traces references. `harness/python/opgauge/_backends/tracer.py` is its other side.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use opgauge_runtime::internal::codec::Value;
use opgauge_runtime::internal::worker::{Reply, Stop};
use serde::Deserialize;
use serde_json::json;

use super::body::{Body, Trace};
use super::declaration::{Argument, Declaration};
use crate::backend::Local;
use crate::ops::Operators;
use crate::support::interrupt::Interrupted;
use crate::tensor::Number;

const DECLARATIONS: &str = "opgauge.declarations";
const TRACE: &str = "opgauge.trace";
const TIMEOUT: Duration = Duration::from_secs(60);
/// A trace of more work has more elements than a fixture may.
const MOST_WORK: usize = 1 << 29;
const MOST_CACHED: usize = 4096;
const NO_PANIC: &str = "no thread panics with the lock";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Untraced {
    /// The reference raised an error of its own, so the call is not one that it takes.
    Refused(String),
    Untraceable(String),
    TooLarge,
    Interrupted,
}

type Traced = Result<Arc<Body>, Untraced>;

pub struct Tracer {
    worker: Mutex<Local>,
    /// By the request. Shrinking and judging ask again and again for the same few.
    cache: Mutex<HashMap<String, Traced>>,
    /// The names of the operators that a trace may call.
    known: String,
}

impl Tracer {
    pub fn new(worker: Local) -> Self {
        let known =
            Operators::table().iter().filter(|it| it.name.starts_with("aten::") && !it.is_random);
        let known: Vec<_> = known.filter(|it| !it.is_primitive()).map(|it| it.name).collect();
        Self { worker: worker.into(), cache: Mutex::default(), known: known.join(" ") }
    }

    fn call<T: for<'a> Deserialize<'a>>(&self, function: &str, args: &[&str]) -> Result<T> {
        let args = args.iter().copied().map(Value::Text).collect();
        let Reply { blobs, stop, stderr, .. } =
            self.worker.lock().expect(NO_PANIC).call(function, args, TIMEOUT)?;
        match (blobs.first(), stop) {
            (Some(answer), _) => Ok(serde_json::from_slice(answer)?),
            (_, Some(Stop::Crashed(why) | Stop::Refused(why))) => {
                bail!("tracing the reference failed: {why}\n{stderr}")
            }
            _ => bail!("the reference did not finish in {} s", TIMEOUT.as_secs()),
        }
    }

    pub fn declarations(&self) -> Result<Vec<Declaration>> {
        self.call(DECLARATIONS, &[])
    }

    pub fn trace(&self, name: &str, arguments: &[Argument], work_limit: usize) -> Traced {
        let arguments = arguments.iter().map(|argument| match *argument {
            Argument::Tensor(dtype, ref shape) => json!([dtype as u8, shape[..]]),
            Argument::Number(Number::Int(value)) => json!(value),
            Argument::Number(Number::Real(value)) => json!(value),
        });
        let request = json!([name, arguments.collect::<Vec<_>>()]).to_string();
        if let Some(traced) = self.cache.lock().expect(NO_PANIC).get(&request) {
            return traced.clone();
        }
        let limit = work_limit.min(MOST_WORK).to_string();
        let traced = match self.call::<Result<Trace, _>>(TRACE, &[&request, &limit, &self.known]) {
            Ok(Ok(trace)) => Body::new(trace).map(Arc::new).map_err(Untraced::Untraceable),
            Ok(Err(Untraced::TooLarge)) => return Err(Untraced::TooLarge),
            Ok(Err(why)) => Err(why),
            Err(error) if error.is::<Interrupted>() => return Err(Untraced::Interrupted),
            Err(error) => Err(Untraced::Untraceable(format!("{error:#}"))),
        };
        let mut cache = self.cache.lock().expect(NO_PANIC);
        if cache.len() == MOST_CACHED {
            cache.clear();
        }
        cache.insert(request, traced.clone());
        traced
    }
}
