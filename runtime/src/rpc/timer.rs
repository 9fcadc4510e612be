//! The time evaluator.

#![allow(missing_docs)]

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::device::{Devices, Storage};
use super::{Clock, Device, Function, Functions, Value};
use crate::Result;
use crate::error::{ensure, error};

pub const EVALUATOR: &str = "runtime.RPCTimeEvaluator";

const MAX_REPEAT: u32 = 1 << 20;
/// A batch that was too short grows by at least this factor.
const GROWTH: f64 = 1.618;
/// The session's deadline is looked at once in this many calls, which keeps the clock out of the timing.
const CALLS_BETWEEN_CHECKS: u32 = 1024;
/// The cache is flushed by writing this much at a time.
const FLUSH_STEP: usize = 1 << 20;

/// How to time something: one call to warm up, then `repeat` batches of `number` calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub number: u32,
    pub repeat: u32,
    /// A batch that takes less is done again with more calls, and the new number is kept.
    pub min_repeat_ms: u32,
    /// How often a batch is done again because the clock did not move.
    pub zero_time_limit: u32,
    pub cooldown_ms: u32,
    pub repeats_to_cooldown: u32,
}

/// What is timed. The preparations are not counted.
trait Subject {
    async fn before_repeat(&mut self) -> Result<()> {
        Ok(())
    }

    async fn before_batch(&mut self) -> Result<()> {
        Ok(())
    }

    async fn batch(&mut self, number: u32) -> Result<()>;
}

impl<F: AsyncFnMut() -> Result<()>> Subject for F {
    async fn batch(&mut self, number: u32) -> Result<()> {
        for _ in 0..number {
            self().await?;
        }
        Ok(())
    }
}

impl Timing {
    /// With TVM's defaults for the rest.
    pub fn new(number: u32, repeat: u32, min_repeat_ms: u32) -> Self {
        Self {
            number,
            repeat,
            min_repeat_ms,
            zero_time_limit: 100,
            cooldown_ms: 0,
            repeats_to_cooldown: 1,
        }
    }

    /// The seconds that a call took in each repeat.
    pub fn measure(
        mut self,
        clock: &Clock,
        mut call: impl FnMut() -> Result<()>,
    ) -> Result<Vec<f64>> {
        let mut subject = async || call();
        let mut run = pin!(self.run(clock, &mut subject));
        // Only a cooldown can make it wait.
        loop {
            if let Poll::Ready(seconds) = run.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return seconds;
            }
        }
    }

    /// The same for a call that finishes later.
    pub async fn measure_async(
        mut self,
        clock: &Clock,
        mut call: impl AsyncFnMut() -> Result<()>,
    ) -> Result<Vec<f64>> {
        self.run(clock, &mut call).await
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.repeat <= MAX_REPEAT,
            InvalidArgument,
            "repeat is above its limit of {MAX_REPEAT}"
        );
        ensure!(
            self.cooldown_ms == 0 || self.repeats_to_cooldown > 0,
            InvalidArgument,
            "with a cooldown, repeats_to_cooldown must be at least 1"
        );
        Ok(())
    }

    async fn run(&mut self, clock: &Clock, subject: &mut impl Subject) -> Result<Vec<f64>> {
        self.check()?;
        subject.batch(1).await?;
        let mut seconds = Vec::new();
        for repeat in 0..self.repeat {
            subject.before_repeat().await?;
            seconds.push(self.one_repeat(clock, subject).await?);
            if self.cooldown_ms > 0 && repeat % self.repeats_to_cooldown == 0 {
                clock.sleep(Duration::from_millis(self.cooldown_ms.into())).await;
            }
        }
        Ok(seconds)
    }

    async fn one_repeat(&mut self, clock: &Clock, subject: &mut impl Subject) -> Result<f64> {
        let (least, mut zero_times) = (Duration::from_millis(self.min_repeat_ms.into()), 0);
        loop {
            subject.before_batch().await?;
            let start = clock.now();
            subject.batch(self.number).await?;
            let elapsed = clock.now().saturating_sub(start);
            let number = f64::from(self.number);
            let each =
                if self.number == 0 { f64::INFINITY } else { elapsed.as_secs_f64() / number };
            zero_times += u32::from(elapsed.is_zero());
            if elapsed >= least
                || zero_times >= self.zero_time_limit.max(1)
                || self.number == u32::MAX
            {
                return Ok(each);
            } else if each > 0.0 {
                self.number = (least.as_secs_f64() / each + 1.0).max(number * GROWTH) as u32;
            }
        }
    }
}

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
