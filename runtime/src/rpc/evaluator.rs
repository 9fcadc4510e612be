//! TVM's time evaluator.

use std::cell::Cell;
use std::rc::Rc;

use super::device::{Devices, Storage};
use super::timing::{Subject, Timing};
use super::{Clock, Device, Function, Functions, Value};
use crate::Result;
use crate::error::{ensure, error};

pub const EVALUATOR: &str = "runtime.RPCTimeEvaluator";

/// The session's deadline is looked at once in this many calls, which keeps the clock out of the timing.
const CALLS_BETWEEN_CHECKS: u32 = 1024;
/// The cache is flushed by writing this much at a time.
const FLUSH_STEP: usize = 1 << 20;

/// What `runtime.RPCTimeEvaluator` makes.
struct Evaluator {
    target: Function,
    preparation: Option<Function>,
    device: Device,
    devices: Devices,
    /// Memory to write before each batch, and its size.
    flush: (Rc<Storage>, usize),
    clock: Clock,
    timing: Cell<Timing>,
}

/// One use of an evaluator, with the arguments for its target.
struct Evaluation<'a>(&'a Evaluator, &'a [Value]);

impl Subject for Evaluation<'_> {
    async fn before_repeat(&mut self) -> Result<()> {
        let Some(preparation) = &self.0.preparation else { return Ok(()) };
        preparation.call_async(self.1).await.map(drop)
    }

    async fn before_batch(&mut self) -> Result<()> {
        let (storage, len) = &self.0.flush;
        let filler = vec![1; FLUSH_STEP.min(*len)];
        for offset in (0..*len).step_by(FLUSH_STEP) {
            storage.write(offset, &filler[..FLUSH_STEP.min(len - offset)]).await?;
        }
        self.0.devices.wait(self.0.device).await
    }

    async fn batch(&mut self, number: u32) -> Result<()> {
        let Self(Evaluator { target, clock, .. }, args) = *self;
        for call in 0..number {
            let is_late = call % CALLS_BETWEEN_CHECKS == 0 && clock.has_expired();
            ensure!(!is_late, InvalidState, "the session has expired");
            target.call_async(args).await?;
        }
        self.0.devices.wait(self.0.device).await
    }
}

impl Evaluator {
    async fn evaluate(self: Rc<Self>, args: Vec<Value>) -> Result<Value> {
        let mut timing = self.timing.get();
        let seconds = timing.run(&self.clock, &mut Evaluation(&self, &args)).await?;
        self.timing.set(timing);
        Ok(Value::Bytes(seconds.into_iter().flat_map(f64::to_le_bytes).collect()))
    }
}

fn parameter<T: TryFrom<i64>>(value: &Value, name: &str) -> Result<T> {
    let number = value.int().map_err(|error| error.within(name))?;
    number.try_into().map_err(|_| error!(InvalidArgument, "{name} cannot be {number}"))
}

pub(super) fn factory(functions: Rc<Functions>, devices: Devices, clock: Clock) -> Function {
    Function::new(move |args| {
        let [module, name, kind, id, schedule @ .., flush, preparation] =
            Value::exactly::<12>(args)?;
        let [number, repeat, min_repeat, zero_times, cooldown, repeats_to_cooldown] = schedule;
        let missing = |name: &str| error!(NotFound, "there is no function {name:?} to time");
        let target = match (module, name.text()?) {
            (Value::None, name) => functions.get(name).ok_or_else(|| missing(name))?,
            (module, name) => module.module()?.get(name, true).ok_or_else(|| missing(name))?,
        };
        let preparation = match preparation.text()? {
            "" => None,
            name => Some(functions.get(name).ok_or_else(|| missing(name).within("f_preproc"))?),
        };
        let timing = Timing {
            number: parameter(number, "number")?,
            repeat: parameter(repeat, "repeat")?,
            min_repeat_ms: parameter(min_repeat, "min_repeat_ms")?,
            zero_time_limit: parameter(zero_times, "limit_zero_time_iterations")?,
            cooldown_ms: parameter(cooldown, "cooldown_interval_ms")?,
            repeats_to_cooldown: parameter(repeats_to_cooldown, "repeats_to_cooldown")?,
        };
        timing.check()?;
        let device = Device::new(parameter(kind, "device type")?, parameter(id, "device id")?);
        let flush: usize = parameter(flush, "cache_flush_bytes")?;
        let evaluator = Rc::new(Evaluator {
            target,
            preparation,
            device,
            flush: (devices.allocate(device, flush as u64)?, flush),
            devices: devices.clone(),
            clock: clock.clone(),
            timing: timing.into(),
        });
        Ok(Function::future(move |args| evaluator.clone().evaluate(args)).into())
    })
}
