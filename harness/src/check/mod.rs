//! Runs one case on a backend and says what came of it.

mod isolate;
#[cfg(test)]
mod oracle_tests;
mod stored;

pub use stored::{Checked, SEVERAL, Stored};

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use opgauge_runtime::Tensor;
use opgauge_runtime::internal::worker::{File, OwnKernels, Request};

use crate::backend::{Ending, Limits, Outcome, Session, Target};
use crate::case::{Case, Source};
use crate::expect::Expectations;
use crate::format::pte::{Lowerer, Poison};
use crate::oracle::judge::judge_under;
use crate::oracle::{Failure, Forecast, Skip, Symptom, Verdict, invalidity};
use crate::tensor::POISON;

/// One worker, and what it takes to put cases to it.
pub struct Checker {
    pub session: Session,
    pub limits: Limits,
    pub expectations: Arc<Expectations>,
    /// The program has just run on other values, and passed in its batch or else runs alone now.
    pub trusts_batch: bool,
    lowerer: Lowerer,
    /// Whether a program has run, which settles if the backend loads stored poison.
    pub has_finished: bool,
    /// The operators that have been seen to hang.
    hanging: HashSet<usize>,
}

/// Once an operator is known to hang, its cases wait only this share of the timeout.
const IMPATIENCE: u32 = 20;

impl Checker {
    pub fn start(backend: &Target, limits: Limits) -> Result<Self> {
        Ok(Self {
            session: backend.start()?,
            limits,
            expectations: backend.expectations.clone(),
            trusts_batch: false,
            lowerer: Lowerer::default(),
            has_finished: false,
            hanging: HashSet::new(),
        })
    }

    /// A graph runs twice: exposed, so that each node is judged alone, and then as it stands, so
    /// that fusion and the reuse of memory happen.
    pub fn try_case(&mut self, case: &Case, forecast: &Forecast) -> Result<Verdict> {
        if let Some(node) = case.nodes.iter().find(|node| !self.session.has(node.operator.name)) {
            return Ok(Verdict::Unsupported(
                Skip::Missing,
                format!("the backend lacks {}", node.operator.name),
            ));
        }
        if let Some(why) = self.expectations.scope.excludes(case) {
            return Ok(Verdict::Unsupported(Skip::OutOfScope, why));
        }
        if case.is_exposed() {
            return Ok(self.run(case, forecast)?.0);
        }
        match self.run(&case.exposed(), forecast)?.0 {
            // A partitioner may take a call only if some of its results are left unused.
            Verdict::Unsupported(..) if self.session.exporting().is_some() => {
                Ok(self.run(case, forecast)?.0)
            }
            exposed @ (Verdict::Fail(_) | Verdict::Unsupported(..)) => Ok(exposed),
            exposed => Ok(self.run(case, forecast)?.0.failure().map_or(exposed, Verdict::Fail)),
        }
    }

    /// Like `try_case`, in a fresh worker and with the whole timeout.
    pub fn confirm(&mut self, case: &Case, forecast: &Forecast) -> Result<Verdict> {
        self.session.retire();
        let hanging = std::mem::take(&mut self.hanging);
        let was_quick = self.session.exporting().is_some_and(|it| it.allow_shortcuts(false));
        let verdict = self.try_case(case, forecast);
        self.session.exporting().map(|it| it.allow_shortcuts(was_quick));
        self.hanging.extend(hanging);
        verdict
    }

    /// Whether the programs that it runs have their poison stored in them.
    pub fn poison(&self) -> Poison {
        self.lowerer.poison
    }

    /// Runs the case's program as it stands, and also gives the outputs of each step.
    fn run(&mut self, case: &Case, forecast: &Forecast) -> Result<(Verdict, Vec<Vec<Tensor>>)> {
        let first = self.run_as_it_loads(case, forecast)?;
        let is_in_doubt = matches!(first.0, Verdict::Fail(_)) && !self.trusts_batch;
        let exporting = self.session.exporting().filter(|_| is_in_doubt);
        // A case that failed in a batch may owe that to the others.
        match exporting.map(|it| it.isolate()).transpose()? {
            Some(true) => self.run_once(case, forecast),
            _ => Ok(first),
        }
    }

    /// Until a program has run, one that is refused is tried again without its stored poison.
    fn run_as_it_loads(
        &mut self,
        case: &Case,
        forecast: &Forecast,
    ) -> Result<(Verdict, Vec<Vec<Tensor>>)> {
        let mut ran = self.run_once(case, forecast)?;
        let is_refusal = |(verdict, outputs): &(Verdict, Vec<_>)| match verdict {
            Verdict::Fail(failure) => failure.symptom == Symptom::Refused && outputs.is_empty(),
            _ => false,
        };
        let may_be_unloaded = is_refusal(&ran) || (case.expects_error() && ran.0 == Verdict::Pass);
        if !self.has_finished && may_be_unloaded && self.session.exporting().is_none() {
            self.lowerer.poison = Poison::Omitted;
            let plain = self.run_once(case, forecast)?;
            match !plain.1.is_empty()
                || (matches!(plain.0, Verdict::Fail(_)) && !is_refusal(&plain))
            {
                true => (ran, self.has_finished) = (plain, true),
                false => self.lowerer.poison = Poison::Stored,
            }
        }
        self.has_finished |= !ran.1.is_empty();
        let has_state = || case.tensors.iter().any(|it| matches!(it.source, Source::State(_)));
        if self.lowerer.poison == Poison::Omitted && is_refusal(&ran) && has_state() {
            let why = "the backend loads no program whose buffers have initial data";
            ran.0 = Verdict::Unsupported(Skip::Declined, why.into());
        }
        Ok(ran)
    }

    fn run_once(
        &mut self,
        case: &Case,
        forecast: &Forecast,
    ) -> Result<(Verdict, Vec<Vec<Tensor>>)> {
        let executions: Vec<_> =
            (0..case.steps.len()).map(|step| case.input_tensors(step)).collect();
        let (program, plan) = self.lowerer.lower(case);
        let request = Request {
            poison: Some(POISON),
            own_kernels: OwnKernels::All,
            memory_limit: self.limits.memory,
            ..Request::new(File::Bytes(program), &executions)
        };
        let may_hang = case.nodes.iter().any(|node| self.hanging.contains(&node.operator.index));
        let mut outcome = self
            .session
            .run(&request, self.limits.timeout / if may_hang { IMPATIENCE } else { 1 })?;
        // The machine may only have stalled.
        if matches!(outcome.ending, Ending::Hung(_)) && !may_hang {
            outcome = self.session.run(&request, self.limits.timeout)?;
            if let (Ending::Hung(_), [node]) = (&outcome.ending, &case.nodes[..]) {
                self.hanging.insert(node.operator.index);
            }
        }
        let Outcome { executions: outputs, ending, stderr, .. } = outcome;
        // One of PyTorch's known bugs damages its heap, which would be blamed on a later case.
        if forecast.dispute.is_some() && self.session.is_pytorch() {
            self.session.retire();
        }

        let step = outputs.len().min(case.steps.len() - 1);
        let fail = |symptom, node, detail| {
            Verdict::Fail(Failure { step, ..Failure::new(symptom, node, detail) })
        };
        let judged = judge_under(self.expectations.profile, case, forecast, &outputs);
        let last = case.nodes.len() - 1;
        let stray = match &ending {
            Ending::Finished { memory: Some(arena) } => {
                plan.stray_write(case, arena, &executions[step])
            }
            _ => None,
        };
        let mut verdict = match (ending, stray) {
            (_, Some((id, detail))) => {
                // What else it has damaged is unknown.
                self.session.retire();
                let near = case.nodes.iter().position(|node| {
                    node.written().chain(node.operands()).any(|other| other == id)
                });
                fail(Symptom::Overrun, near.unwrap_or(last), detail)
            }
            _ if matches!(judged, Verdict::Fail(_)) => judged,
            (Ending::Finished { .. }, _) if case.expects_error() => {
                let why = invalidity(case).unwrap_or("the fixture expects an error");
                fail(Symptom::Value, last, format!("it gave a result where it must refuse: {why}"))
            }
            (Ending::Finished { .. }, _) => judged,
            (Ending::Refused(_) | Ending::NotLoaded(_), _) if case.steps[step].expects_error => {
                judged
            }
            (other, _) => match other.symptom(&stderr) {
                Ok((symptom, detail)) => fail(symptom, last, detail),
                Err(unsupported) => Verdict::Unsupported(Skip::Declined, unsupported),
            },
        };
        if let Verdict::Fail(failure) = &mut verdict {
            failure.stderr = stderr;
        }
        Ok((verdict, outputs))
    }
}
