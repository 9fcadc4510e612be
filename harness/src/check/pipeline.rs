//! Keeps many cases in flight, so that the harness and the backend do not wait for each other.
//!
//! Only a case that passes is settled here. Any other runs again alone, where what the backend prints
//! and what it damages can belong to no other case.

use std::borrow::Cow;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use opgauge_runtime::internal::worker::{Reply, Stop};

use super::execution::Guards;
use super::{Checker, of_both_forms};
use crate::backend::Queued;
use crate::case::Case;
use crate::oracle::{Problem, Verdict};

#[derive(Clone, Copy)]
enum Form {
    /// It only gives the backend something to remember.
    OtherWeights,
    Exposed,
    AsItStands,
}

/// A program that is in flight.
struct Sent<'a> {
    /// That of its problem.
    position: usize,
    problem: &'a Problem,
    form: Form,
    case: Cow<'a, Case>,
    guards: Guards,
}

impl Checker {
    pub fn pipelines(&self) -> bool {
        self.intake.description.pipelines && !self.capabilities.is_slow()
    }

    /// Runs the problems without waiting for each answer. It gives an entry for one or more of the first,
    /// to be passed to [`Self::settle`]: it ends early at a hang, if the worker is lost, or once `is_over`.
    pub fn run_ahead(
        &mut self,
        problems: &[Option<&Problem>],
        is_over: &dyn Fn() -> bool,
    ) -> Result<Vec<Option<Verdict>>> {
        let mut verdicts = vec![None; problems.len()];
        if !self.pipelines() || problems.len() == 1 {
            return Ok(verdicts);
        } else if self.may_omit_poison {
            return Ok(vec![None]);
        }
        let (mut requests, mut sent) = (Vec::new(), Vec::new());
        for (position, problem) in problems.iter().enumerate() {
            let own = problem.and_then(|problem| self.programs(position, problem));
            own.into_iter().flatten().for_each(|(request, program)| {
                requests.push(request);
                sent.push(program);
            });
        }

        let (start, mut judging) = (Instant::now(), Duration::ZERO);
        let (mut waiting, mut exposed, mut damaged_from) = (sent.iter(), None, None);
        let mut hung = None;
        self.runner.run_all(&requests, &mut |reply: Reply| {
            if matches!(reply.stop, Some(Stop::Hung(_))) {
                hung = Some(reply);
                return false;
            }
            let (arrived, Some(it)) = (Instant::now(), waiting.next()) else { return false };
            if !reply.executions.is_empty() {
                self.working.extend(it.case.nodes.iter().map(|node| node.operator.index));
            }
            let execution = it.guards.inspect(&it.case, reply);
            let next = it.position + usize::from(!matches!(it.form, Form::OtherWeights));
            damaged_from = damaged_from.or(execution.stray.as_ref().map(|_| next));
            let judge =
                || execution.verdict(self.expectations.profile, &it.case, &it.problem.forecast);
            match (it.form, exposed.take()) {
                (Form::OtherWeights, kept) => exposed = kept,
                (Form::Exposed, _) => {
                    let verdict = exposed.insert(judge());
                    verdicts[it.position] = verdict.clone().failure().map(Verdict::Fail);
                }
                (Form::AsItStands, None) => verdicts[it.position] = Some(judge()),
                (Form::AsItStands, Some(first)) => {
                    let second = || Ok::<_, Infallible>(judge());
                    let Ok(verdict) = of_both_forms(self.capabilities, &it.case, first, second);
                    verdicts[it.position] = Some(verdict);
                }
            }
            judging += arrived.elapsed();
            !is_over()
        })?;
        self.waited += start.elapsed() - judging;

        if let Some(position) = damaged_from {
            self.runner.renew();
            // Of a damaged worker, only right outputs say anything.
            for (verdict, problem) in verdicts.iter_mut().zip(problems).skip(position) {
                let is_valid = problem.is_some_and(|it| !it.case.expects_error());
                verdict.take_if(|verdict| !(is_valid && *verdict == Verdict::Pass));
            }
        }
        if let Some(Sent { position, problem, case, guards, .. }) = waiting.next() {
            verdicts.truncate(position + 1);
            if let Some(reply) = hung.filter(|_| damaged_from.is_none()) {
                let (execution, profile) = (guards.inspect(case, reply), self.expectations.profile);
                verdicts[*position] = Some(execution.verdict(profile, case, &problem.forecast));
            }
        }
        Ok(verdicts)
    }

    /// What `try_case` would send, unless the case needs more care than a queue has.
    fn programs<'a>(
        &mut self,
        position: usize,
        problem: &'a Problem,
    ) -> Option<Vec<(Queued, Sent<'a>)>> {
        let Problem { case, forecast } = problem;
        if self.exports(case)
            || self.may_hang(case)
            || case.awaits_quantizer
            || (forecast.dispute.is_some() && self.capabilities.is_reference)
            || self.intake.skip(case).is_some()
        {
            return None;
        }
        let timeout = self.limits.timeout_for(case, forecast);
        let exposed = (!case.is_exposed()).then(|| (Form::Exposed, Cow::Owned(case.exposed())));
        let forms = exposed.into_iter().chain([(Form::AsItStands, Cow::Borrowed(case))]);
        let forms = forms.flat_map(|(form, case)| {
            let before = case.memory_in_effect().reloaded.then(|| case.with_other_weights());
            let before = before.map(|other| (Form::OtherWeights, Cow::Owned(other)));
            before.into_iter().chain([(form, case)])
        });
        let program = |(form, case): (Form, Cow<'a, Case>)| {
            let (request, guards) =
                self.with_request(&case, 0, |_, request| Queued::new(request, timeout)).ok()?;
            Some((request, Sent { position, problem, form, case, guards }))
        };
        forms.map(program).collect()
    }

    /// Like `try_and_isolate`, given what came of the case in flight.
    pub fn settle(&mut self, problem: &mut Problem, in_flight: Option<Verdict>) -> Result<Verdict> {
        match in_flight {
            Some(Verdict::Fail(first)) => {
                let alone = self.try_and_isolate(problem)?;
                Ok(self.of_both_tries(first, alone))
            }
            Some(verdict) => Ok(verdict),
            None => self.try_and_isolate(problem),
        }
    }
}
