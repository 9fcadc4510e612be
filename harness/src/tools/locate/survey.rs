//! Judges every call of a model from the operands that the backend gave it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, mpsc};

use anyhow::{Result, bail};
use opgauge_runtime::Tensor;
use opgauge_runtime::internal::worker::Stop;

use super::Locate;
use super::expose::Observed;
use super::replay::{Call, State, replay};
use crate::case::Case;
use crate::check::{Checker, Execution};
use crate::oracle::judge::judge_under;
use crate::oracle::traits::CallTraits;
use crate::oracle::{Failing, Forecast, Skip, Symptom, Verdict, cause};
use crate::run::Coverage;
use crate::support::interrupt::{self, Interrupted};

const NO_PANIC: &str = "no thread panics with the lock";

/// The first of the calls that fail alike.
pub struct Suspect {
    pub call: usize,
    pub failing: Failing,
    pub count: u64,
}

#[derive(Default)]
pub struct Survey {
    pub coverage: Coverage,
    /// How many calls there were of each operator that the oracle lacks.
    pub unknown: BTreeMap<String, u64>,
    suspects: HashMap<(usize, Symptom, String, CallTraits), Suspect>,
    pub calls: usize,
    /// The method's outputs, if it was followed to its end.
    pub outputs: Option<Vec<Tensor>>,
    /// Where it was given up, if it was.
    pub stopped: Option<String>,
}

impl Survey {
    pub(super) fn note(&mut self, call: usize, case: Case, forecast: Forecast, verdict: Verdict) {
        let node =
            if let Verdict::Fail(failure) = &verdict { failure.node } else { case.first_call() };
        self.coverage.add(&case, node, &verdict);
        let Verdict::Fail(failure) = verdict else { return };
        let (traits, operator) = (CallTraits::of(&case, node), case.nodes[node].operator.index);
        let traits = CallTraits { set: traits.set.triggers(), ..traits };
        let key = (operator, failure.symptom.family(), cause(&failure), traits);
        let new = Suspect { call, failing: Failing { case, forecast, failure }, count: 1 };
        let kept = match self.suspects.remove(&key) {
            Some(old) if old.call < call => Suspect { count: old.count + 1, ..old },
            Some(old) => Suspect { count: old.count + 1, ..new },
            None => new,
        };
        self.suspects.insert(key, kept);
    }

    /// In the order of the calls.
    pub fn take_suspects(&mut self) -> Vec<Suspect> {
        let mut suspects: Vec<_> = self.suspects.drain().map(|(_, suspect)| suspect).collect();
        suspects.sort_by_key(|suspect| suspect.call);
        suspects
    }
}

/// What came of a case before the oracle has seen it.
pub enum Ran {
    Gave(Vec<Tensor>),
    Unsupported,
    /// It did not finish, or it wrote where it should not.
    Failed(Box<Execution>),
}

pub fn execute(checker: &mut Checker, case: &Case) -> Result<Ran> {
    if checker.intake.skip(case).is_some() {
        return Ok(Ran::Unsupported);
    }
    let mut execution = checker.execute(case, checker.limits.timeout)?;
    Ok(match &execution.reply.stop {
        None if execution.stray.is_none() => Ran::Gave(execution.reply.executions.remove(0)),
        Some(Stop::Unsupported(_)) => Ran::Unsupported,
        _ => Ran::Failed(execution.into()),
    })
}

/// The first try counts too, unless it had less time than the second or another form of the program.
fn try_again(
    checker: &mut Checker,
    first: &Execution,
    case: &Case,
    forecast: &Forecast,
) -> Result<Verdict> {
    let (poison, limits) = (checker.poison, checker.limits);
    let second = checker.try_case(case, forecast)?;
    let first = first.verdict(checker.expectations.profile, case, forecast).failure();
    let had_time = limits.timeout_for(case, forecast) == limits.timeout;
    Ok(
        match first
            .filter(|it| checker.poison == poison && (had_time || it.symptom != Symptom::Hang))
        {
            Some(first) => checker.of_both_tries(first, second),
            None => second,
        },
    )
}

/// A call's results in the run of the whole model, if that showed them all.
pub fn seen(observed: &Observed, call: &Call) -> Option<Vec<Tensor>> {
    call.written.iter().map(|value| observed.get(value).cloned()).collect()
}

impl Locate<'_> {
    /// Calls that were not `observed` are run alone, and their results fed to the next.
    pub(super) fn survey(&self, checker: &mut Checker, observed: &Observed) -> Result<Survey> {
        let (survey, profile) = (Mutex::new(Survey::default()), checker.expectations.profile);
        let note = |call, case, forecast, verdict| {
            survey.lock().expect(NO_PANIC).note(call, case, forecast, verdict);
            self.progress.inc(1);
        };
        self.progress.set_position(0);
        // The oracle takes far longer than the backend, so it gets every core.
        let (to_judges, waiting) = mpsc::sync_channel::<(usize, Case, Vec<Tensor>)>(0);
        let waiting = Mutex::new(waiting);
        let judge = || {
            let next = || waiting.lock().expect(NO_PANIC).recv().ok();
            while let Some((call, case, results)) = next() {
                match Forecast::of(&case) {
                    Ok(forecast) => {
                        let verdict = judge_under(profile, &case, &forecast, &[results]);
                        note(call, case, forecast, verdict);
                    }
                    Err(_) => note(call, case, Forecast::default(), Verdict::Undecided),
                }
            }
        };
        let mut calls = 0;
        let replayed = std::thread::scope(|scope| {
            let to_judges = to_judges;
            for _ in 0..self.jobs {
                std::thread::Builder::new().spawn_scoped(scope, judge)?;
            }
            replay(self.model, |state: &State, call: &Call| {
                if interrupt::is_requested() {
                    bail!(Interrupted);
                }
                calls = call.number;
                let Some(case) = state.case(call) else {
                    *survey.lock().expect(NO_PANIC).unknown.entry(call.name.into()).or_default() +=
                        1;
                    return Ok(seen(observed, call));
                };
                let is_in_scope = checker.expectations.scope.excludes(&case).is_none();
                let ran = match seen(observed, call) {
                    Some(results) => Ran::Gave(results),
                    None => execute(checker, &case)?,
                };
                let (forecast, verdict) = match &ran {
                    Ran::Gave(results) if is_in_scope => {
                        let _ = to_judges.send((call.number, case, results.clone()));
                        return Ok(Some(results.clone()));
                    }
                    Ran::Failed(first) => match Forecast::of(&case) {
                        Ok(forecast) => {
                            let verdict = try_again(checker, first, &case, &forecast)?;
                            (forecast, verdict)
                        }
                        Err(_) => (Forecast::default(), Verdict::Undecided),
                    },
                    _ => {
                        let why = "the backend does not take its calls";
                        let declined = || Verdict::Unsupported(Skip::Declined, why.into());
                        (Forecast::default(), checker.intake.skip(&case).unwrap_or_else(declined))
                    }
                };
                note(call.number, case, forecast, verdict);
                Ok(if let Ran::Gave(results) = ran { Some(results) } else { None })
            })
        });
        let mut survey = Survey { calls, ..survey.into_inner().expect(NO_PANIC) };
        match replayed {
            Ok(Ok(outputs)) => survey.outputs = Some(outputs),
            Ok(Err(why)) => survey.stopped = Some(why),
            Err(error) if error.is::<Interrupted>() => {}
            Err(error) => return Err(error),
        }
        Ok(survey)
    }
}
