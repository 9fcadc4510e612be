//! Finds the operators of a real model that a backend gets wrong.

mod expose;
mod layers;
mod replay;
mod survey;
mod whole;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use expose::{Exposure, Observed, observe};
use indicatif::ProgressBar;
use replay::replay;
pub use survey::Survey;
use survey::{Suspect, seen};

use crate::backend::{Limits, Target, Tools};
use crate::case::Stage;
use crate::check::Checker;
use crate::findings::Finding;
use crate::findings::shrink::{Shrinker, Shrunk};
use crate::format::pte::{Model, StoredPoison};
use crate::ops::Operators;
use crate::oracle::{Failing, Failure, Symptom, Verdict, cause};
use crate::support::interrupt::Interrupted;

/// How long one call is shrunk. The oracle takes up to a second for each try at its first size.
const SHRINKING: Duration = Duration::from_secs(20);
/// Further calls of an operator that fail with one symptom are counted with the first of these findings.
const MOST_FINDINGS: usize = 3;

pub struct Locate<'a> {
    pub backend: &'a Target,
    pub model: &'a Model,
    pub jobs: usize,
    pub limits: Limits,
    pub progress: ProgressBar,
}

pub struct Located {
    /// The backend's own name and version.
    pub version: String,
    pub survey: Survey,
    /// In the order of their first calls.
    pub findings: Vec<Finding>,
    /// What came of the whole model, if no operator was found at fault.
    pub whole: Option<Verdict>,
    pub poison: StoredPoison,
}

impl Locate<'_> {
    pub fn execute(&self) -> Result<Located> {
        ensure!(
            self.model.plan.delegates.is_empty(),
            "{}: its operators are hidden in a delegate. Export it without a partitioner, and name that with --backend delegate:FILE",
            self.model.path.display()
        );
        let checker = &mut Checker::start(self.backend, self.limits)?;
        self.progress.set_length(self.model.plan.instructions.len() as u64);
        let (Exposure { mut observed, failure: of_exposed }, portably) =
            match checker.capabilities.exports() {
                true => (Exposure::default(), Some(self.lower_ahead(checker)?)),
                false => {
                    let start = Instant::now();
                    let exposure = observe(self.model, &mut *checker.runner, self.limits)?;
                    checker.waited += start.elapsed();
                    (exposure, None)
                }
            };
        let mut survey = self.survey(checker, &observed)?;
        if let Some(portably) = portably.filter(|_| self.is_quantized()) {
            self.try_layers(checker, &portably, &mut survey)?;
        }
        let mut findings = self.explain(checker, survey.take_suspects(), survey.calls)?;
        // A call that damages its neighbour's result makes the neighbour look guilty.
        if !observed.is_empty() && findings.iter().any(|it| it.symptom() == Symptom::Flaky) {
            observed.clear();
            let mut alone = self.survey(checker, &observed)?;
            let culprits = self.explain(checker, alone.take_suspects(), alone.calls)?;
            if !culprits.is_empty() {
                (survey, findings) = (alone, culprits);
            }
        }
        // Several calls may need as long as all of them did.
        let further = Duration::from_secs_f64((2 * checker.waited).as_secs_f64().ceil());
        checker.limits.timeout = self.limits.timeout.saturating_add(further);
        let mut whole = match survey.outputs.as_ref().filter(|_| findings.is_empty()) {
            Some(outputs) => Some(self.try_whole(checker, outputs)?),
            None => None,
        };
        if let Some(mut failure) = of_exposed
            && findings.is_empty()
            && !matches!(whole, Some(Verdict::Fail(_)))
        {
            failure.detail = format!(
                "no call fails alone, but with every result as an output: {}",
                failure.detail
            );
            whole = Some(Verdict::Fail(failure));
        }
        if matches!(whole, Some(Verdict::Fail(_)))
            && let Some(suspect) = self.try_pairs(checker, &observed)?
        {
            (findings, whole) = (self.explain(checker, vec![suspect], survey.calls)?, None);
        }
        self.progress.finish_and_clear();
        Ok(Located {
            version: checker.runner.description().version.clone(),
            survey,
            findings,
            whole,
            poison: checker.poison,
        })
    }

    /// Has the calls lowered in batches. Their programs hold no inputs, so any backend's run shows them.
    /// It gives what `portable` made of the model.
    fn lower_ahead(&self, checker: &mut Checker) -> Result<Observed> {
        let portable = &mut *Target::named("portable", &Tools::default())?.start()?;
        let observed = observe(self.model, portable, self.limits)?.observed;
        let mut cases = Vec::new();
        let _ = replay(self.model, |state, call| {
            cases.extend(state.case(call));
            if cases.len() == checker.capabilities.batch_size {
                checker.prepare(std::mem::take(&mut cases).iter())?;
            }
            Ok(seen(&observed, call))
        })?;
        checker.prepare(cases.iter())?;
        Ok(observed)
    }

    fn is_quantized(&self) -> bool {
        let operators =
            self.model.plan.operators.iter().filter_map(|name| Operators::table().named(name));
        operators.into_iter().any(|operator| operator.stage == Some(Stage::Quantize))
    }

    fn explain(
        &self,
        checker: &mut Checker,
        suspects: Vec<Suspect>,
        of: usize,
    ) -> Result<Vec<Finding>> {
        self.progress.set_message("shrinking");
        let mut findings: Vec<Finding> = Vec::new();
        for Suspect { call, failing, count } in suspects {
            let (traits, failure) = (failing.traits(), &failing.failure);
            let mut like: Vec<_> = (findings.iter_mut())
                .filter(|old| old.operator() == failing.case.nodes[failure.node].operator)
                .filter(|old| {
                    old.symptom() == Symptom::Flaky
                        || (old.symptom().family() == failure.symptom.family()
                            && cause(&old.failing.failure) == cause(failure))
                })
                .collect();
            let same = like.iter().position(|old| {
                let mut alternatives = old.condition.alternatives.iter();
                alternatives.any(|it| traits.set.contains(it.set.triggers()))
            });
            if let Some(position) = same.or((like.len() >= MOST_FINDINGS).then_some(0)) {
                like[position].cases += count;
                continue;
            }
            let mut finding =
                Finding { cases: count, ..Finding::new(failing, format!("call {call} of {of}")) };
            match shrink(checker, &mut finding) {
                Err(error) if !error.is::<Interrupted>() => return Err(error),
                _ => findings.push(finding),
            }
        }
        Ok(findings)
    }
}

fn shrink(checker: &mut Checker, finding: &mut Finding) -> Result<()> {
    let Failing { case, forecast, failure } = &mut finding.failing;
    match checker.confirm(case, forecast)?.failure() {
        Some(alone) => *failure = alone,
        None => {
            let Failure { detail, symptom, .. } = failure;
            *detail = format!("{detail} ({symptom}); the call passes when it is run alone");
            *symptom = Symptom::Flaky;
            return Ok(());
        }
    }
    let deadline = Instant::now() + SHRINKING;
    let Shrunk { failing: shrunk, condition, is_finished } =
        Shrinker::new(checker, finding.failing.clone(), &[], &|_| false, Some(deadline))
            .shrink()?;
    if let Some(failure) = checker.confirm(&shrunk.case, &shrunk.forecast)?.failure() {
        (finding.failing, finding.condition) = (Failing { failure, ..shrunk }, condition);
        finding.is_shrunk = is_finished;
    }
    Ok(())
}
