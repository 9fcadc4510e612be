//! One program of a case: its request, and what the reply means.

use std::time::{Duration, Instant};

use anyhow::Result;
use opgauge_runtime::internal::worker::{Fence, Reply, Request, Side, Stop};
use opgauge_runtime::{OwnKernels, Tensor};

use super::{Checker, verdict_if_stopped};
use crate::backend::{Export, Runner};
use crate::bound::Numerics;
use crate::case::{Case, Placement, TensorId};
use crate::format::Format;
use crate::format::pte::MemoryPlan;
use crate::ops::Context;
use crate::oracle::judge::judge_under;
use crate::oracle::{Failure, Forecast, Skip, Symptom, Verdict, invalidity};

/// What a backend made of a case, before the oracle has seen it.
pub struct Execution {
    pub reply: Reply,
    /// A tensor near which it wrote where it should not, and how.
    pub stray: Option<(TensorId, String)>,
}

/// What a program must leave as it is: the guards in its memory, and its last inputs.
pub struct Guards(Option<(MemoryPlan, Vec<Tensor>)>);

impl Guards {
    pub fn inspect(&self, case: &Case, reply: Reply) -> Execution {
        let stray = match (&reply.stop, &reply.memory, &self.0) {
            (None, Some(arena), Some((plan, inputs))) => plan.stray_write(case, arena, inputs),
            _ => None,
        };
        Execution { reply, stray }
    }
}

impl Checker {
    /// Lowers the case, runs its steps, and looks at the guards around its tensors.
    pub fn execute(&mut self, case: &Case, timeout: Duration) -> Result<Execution> {
        self.execute_padded(case, timeout, 0)
    }

    pub(super) fn execute_padded(
        &mut self,
        case: &Case,
        timeout: Duration,
        further: u32,
    ) -> Result<Execution> {
        let export = self.export;
        let merged = (export == Export::Batched).then(|| self.merged.reply_for(case)).flatten();
        self.merged.was_used = merged.is_some();
        if let Some(reply) = merged {
            return Ok(Execution { reply, stray: None });
        }
        let run = |runner: &mut dyn Runner, request: &Request| {
            let start = Instant::now();
            (runner.run_as(export, request, timeout), start.elapsed())
        };
        let ((reply, took), guards) = match self.with_request(case, further, run) {
            Ok(ran) => ran,
            Err(why) => return Ok(Execution { reply: Stop::Unsupported(why).into(), stray: None }),
        };
        let reply = reply?;
        self.waited += took;
        if self.capabilities.takes_onnx {
            self.merged.learn(case, &reply, took);
        }
        Ok(guards.inspect(case, reply))
    }

    /// Hands the case's request to `send`, or says why the format cannot express it.
    /// Guard pages are `further` bytes away than the backend has declared.
    pub(super) fn with_request<T>(
        &mut self,
        case: &Case,
        further: u32,
        send: impl FnOnce(&mut dyn Runner, &Request) -> T,
    ) -> Result<(T, Guards), String> {
        let declared = self.expectations.scope.padding.unwrap_or(self.capabilities.padding);
        let fence = match case.memory_in_effect().placement {
            Placement::GuardAfter => Some(Fence { side: Side::After, padding: declared + further }),
            Placement::GuardBefore => Some(Fence { side: Side::Before, padding: further }),
            Placement::Unaligned => Some(Fence { side: Side::Neither, padding: 0 }),
            _ => None,
        };
        let format: &mut dyn Format =
            if self.exports(case) { &mut self.graph } else { &mut *self.format };
        let mut inputs: Vec<_> =
            (0..case.steps.len()).map(|step| format.inputs(case, step)).collect();
        let lowered = format.lower(case)?;
        let request = Request {
            poison: Some(case.memory.poison as u8),
            fence,
            own_kernels: OwnKernels::All,
            memory_limit: self.limits.memory,
            without: &self.without,
            ..lowered.request(&inputs)
        };
        let sent = send(&mut *self.runner, &request);
        Ok((sent, Guards(lowered.memory.zip(inputs.pop()))))
    }
}

impl Execution {
    pub fn verdict(&self, profile: Numerics, case: &Case, forecast: &Forecast) -> Verdict {
        let Self { reply, stray } = self;
        let step = reply.executions.len().min(case.steps.len() - 1);
        let last = case.nodes.len() - 1;
        let judged = judge_under(profile, case, forecast, &reply.executions);
        let failure = match (&reply.stop, stray, judged) {
            (_, Some((id, detail)), _) => {
                let near = case.nodes.iter().position(|node| {
                    node.written().chain(node.operands()).any(|other| other == *id)
                });
                Failure {
                    step,
                    ..Failure::new(Symptom::Overrun, near.unwrap_or(last), detail.clone())
                }
            }
            (stop, _, Verdict::Fail(failure))
                if failure.symptom != Symptom::ZeroSign
                    || !matches!(stop, Some(Stop::Crashed(_) | Stop::Hung(_))) =>
            {
                failure
            }
            (None, ..) if case.expects_error() => {
                let why =
                    invalidity(Context::STRICT, case).unwrap_or("the fixture expects an error");
                let detail = format!("it gave a result where it must refuse: {why}");
                Failure { step, ..Failure::new(Symptom::Value, last, detail) }
            }
            // The program is valid, and only its input must be refused.
            (Some(Stop::NotLoaded(why)), ..) if case.breaks_constraint() => {
                return Verdict::Unsupported(Skip::Declined, why.clone());
            }
            (Some(Stop::Refused(_) | Stop::NotLoaded(_)), _, judged)
                if case.steps[step].expects_error =>
            {
                return judged;
            }
            (.., judged) => match verdict_if_stopped(reply, last).unwrap_or(judged) {
                Verdict::Fail(failure) => Failure { step, ..failure },
                other => return other,
            },
        };
        Verdict::Fail(Failure {
            stderr: reply.stderr.clone(),
            node: case.principal(failure.node),
            ..failure
        })
    }
}
