//! A run: generated cases on every worker, then the failures turned into findings.

mod budget;
mod coverage;
mod excuses;
mod job;
mod mix;
mod roster;
mod schedule;
mod shard;
pub mod update;

pub use budget::{Budget, USUAL_CASES, USUAL_TIME};
pub use coverage::{Counts, Coverage, Tile, Unjudged};
pub use excuses::Excuses;
pub use mix::{add_own_operators, fit_mix};
pub use shard::Shard;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use roster::Roster;
use schedule::{ByCoverage, ByNovelty, Delegated, Fixed, Schedule};

use crate::backend::{Limits, Target};
use crate::case::Signature;
use crate::check::{Checker, Intake};
use crate::expect::record::Mark;
use crate::findings::{Buckets, Finding, KnownEntry, KnownFailures, Screened, Tally, Triage};
use crate::format::pte::StoredPoison;
use crate::generate::Suite;
use crate::oracle::traits::CallTraits;
use crate::oracle::{Symptom, WrongValues};
use crate::support::interrupt::Interrupted;
use crate::support::threads::in_parallel;

/// Workers take cases in runs of at least this many.
const CHUNK: u64 = 32;
#[derive(Clone)]
pub struct Run<'a> {
    pub backend: &'a Target,
    pub suite: &'a Suite,
    pub budget: Budget<'a>,
    /// Whether to keep what came of each judged case.
    pub keeps_log: bool,
    pub shard: Shard,
    pub jobs: usize,
    pub limits: Limits,
    pub on_progress: &'a (dyn Fn(Progress) + Sync),
}

#[derive(Clone, Copy)]
pub enum Progress {
    /// How far it is, out of `total` in the same unit, and the cases so far.
    Running {
        done: u64,
        total: u64,
        cases: u64,
        failures: u64,
    },
    /// In operators and symptoms.
    Shrinking {
        done: u64,
        total: u64,
    },
    Finished,
}

pub struct Results {
    /// The backend's own name and version.
    pub version: String,
    pub coverage: Coverage,
    roster: Roster,
    /// The cases of the whole run, if their number was fixed and the time was enough.
    pub cases: Option<u64>,
    /// The usual budget's time ran out first.
    pub is_thin: bool,
    /// For the backend, over all workers.
    pub waited: Duration,
    pub findings: Vec<Finding>,
    /// The failures that met no known one's condition.
    pub failures: Tally,
    pub known: Vec<KnownEntry>,
    pub log: Vec<Logged>,
    /// Whether the backend's programs had their poison stored in them.
    pub poison: StoredPoison,
    /// Why the backend stopped before the end, after it had checked something.
    pub lost: Option<Error>,
}

/// A judged case.
#[derive(Clone, Copy)]
pub struct Logged {
    pub index: u64,
    /// Of the guilty call, if it failed.
    pub operator: &'static Signature,
    pub traits: CallTraits,
    pub failure: Option<(Symptom, Mark, WrongValues)>,
}

/// What the workers' threads share while cases run.
struct Shared<'a> {
    known: KnownFailures<'a>,
    log: Mutex<Vec<Logged>>,
    start: Instant,
    schedule: Box<dyn Schedule + 'a>,
    intake: Intake,
    roster: Roster,
    /// The index at which the cases end.
    end: u64,
    is_thin: AtomicBool,
    cases: AtomicU64,
    failures: AtomicU64,
    buckets: Mutex<Buckets>,
    /// For each job, an index below which it has no case still to run. Timed runs need no order.
    reached: Vec<AtomicU64>,
    lost: OnceLock<Error>,
}

impl<'a> Run<'a> {
    /// A number of cases on one worker, in silence.
    pub fn plain(backend: &'a Target, suite: &'a Suite, cases: u64, limits: Limits) -> Self {
        Self {
            backend,
            suite,
            budget: Budget::Cases(cases),
            keeps_log: false,
            shard: Shard::default(),
            jobs: 1,
            limits,
            on_progress: &|_| {},
        }
    }

    pub fn execute(&self) -> Result<Results> {
        let jobs = self.budget.jobs(self.jobs);
        let mut checkers = in_parallel(&mut vec![(); jobs], |()| {
            let mut checker = Checker::start(self.backend, self.limits)?;
            // So that its start is not counted.
            if let Budget::Time(_) | Budget::Usual = self.budget {
                checker.runner.warm_up()?;
            }
            Ok(checker)
        })?;
        let (shared, coverage) = self.try_all(&mut checkers)?;
        let Shared { known, log, start, buckets, lost, roster, is_thin, .. } = shared;
        let is_thin = is_thin.into_inner();
        let mut buckets = buckets.into_inner().expect("no thread panics with the lock");
        let mut surprises = Vec::new();
        if lost.get().is_none() {
            match self.review(&known, &mut checkers[0], &mut buckets) {
                Ok(found) => surprises = found,
                Err(error) => drop(error.is::<Interrupted>() || lost.set(error).is_ok()),
            }
        }
        buckets.finish();
        let failures = buckets.tally();
        let mut findings = self.triage(&mut checkers, buckets, &known, start, &lost)?;
        for surprise in surprises {
            // A bug that also shows outside the known condition has been shrunk there.
            match findings.iter_mut().find(|finding| finding.operator() == surprise.operator()) {
                Some(finding) => finding.cases += surprise.cases,
                None => findings.push(surprise),
            }
        }
        (self.on_progress)(Progress::Finished);

        let mut lost = lost.into_inner();
        if let Some(error) = lost.take_if(|_| coverage.iter().next().is_none()) {
            return Err(error);
        }
        let mut log = log.into_inner().expect("no thread panics with the lock");
        log.sort_by_key(|logged| logged.index);
        let is_omitted = checkers.iter().any(|checker| checker.poison == StoredPoison::Omitted);
        Ok(Results {
            version: checkers[0].runner.description().version.clone(),
            coverage,
            // Some shards may finish where others do not.
            cases: self.cases(&roster).filter(|_| match self.budget {
                Budget::Cases(_) => true,
                Budget::Brief { .. } => false,
                _ => self.shard.of == 1 && !is_thin && !self.is_selective(),
            }),
            roster,
            is_thin,
            waited: checkers.iter().map(|checker| checker.waited).sum(),
            findings,
            failures,
            known: known.entries(),
            log,
            poison: if is_omitted { StoredPoison::Omitted } else { StoredPoison::Included },
            lost,
        })
    }

    /// Runs the cases only to see how the known failures stand.
    pub fn verify(&self, checker: &mut Checker) -> Result<Vec<KnownEntry>> {
        let (shared, _) = self.try_all(std::slice::from_mut(checker))?;
        shared.lost.into_inner().map_or(Ok(()), Err)?;
        shared.known.confirm_surprises(self.suite, checker)?;
        Ok(shared.known.entries())
    }

    /// Looks for new bugs among the excused failures. Those that can be shrunk go to the buckets.
    fn review(
        &self,
        known: &KnownFailures,
        checker: &mut Checker,
        buckets: &mut Buckets,
    ) -> Result<Vec<Finding>> {
        for index in known.withdraw_spread() {
            if let Some(failing) = checker.failing(self.suite.case(index))?
                && let Screened::New(failing) = known.screen(checker, failing)?
            {
                buckets.add(index, index, 0, failing);
            }
        }
        known.confirm_surprises(self.suite, checker)
    }

    fn try_all(&self, checkers: &mut [Checker]) -> Result<(Shared<'_>, Coverage)> {
        let known = KnownFailures::start(
            &self.backend.expectations,
            &self.suite.reach(),
            &mut checkers[0],
        )?;
        let intake = checkers[0].intake.clone();
        let roster = Roster::new(self.suite, &intake);
        let mut coverage = Coverage::default();
        for (position, reason) in &roster.absent {
            coverage.leave_out(self.suite.operators[*position], reason.clone());
        }
        let shared = Shared {
            schedule: self.schedule(&checkers[0], &roster),
            end: self.cases(&roster).map_or(u64::MAX, |cases| roster.index(cases)),
            is_thin: false.into(),
            intake,
            roster,
            known,
            log: Mutex::default(),
            start: Instant::now(),
            cases: 0.into(),
            failures: 0.into(),
            buckets: Mutex::default(),
            reached: checkers.iter().map(|_| 0.into()).collect(),
            lost: OnceLock::new(),
        };
        let mut crew: Vec<_> = checkers.iter_mut().zip(&shared.reached).collect();
        for own in in_parallel(&mut crew, |(checker, reached)| {
            Ok(self.try_cases(checker, reached, &shared))
        })? {
            coverage += own;
        }
        Ok((shared, coverage))
    }

    /// Those of the whole run, if it aims at a number.
    fn cases(&self, roster: &Roster) -> Option<u64> {
        match self.budget {
            Budget::Usual => Some(USUAL_CASES * roster.present.len() as u64),
            Budget::Cases(cases) | Budget::Brief { cases, .. } => Some(cases),
            Budget::Time(_) | Budget::Listed(_) => None,
        }
    }

    /// Whether it picks its cases, as a slow backend would use up the usual budget's time at once.
    fn is_selective(&self) -> bool {
        matches!(self.budget, Budget::Time(_) | Budget::Usual)
            && self.backend.capabilities.is_slow()
    }

    fn schedule(&self, checker: &Checker, roster: &Roster) -> Box<dyn Schedule + '_> {
        let (intake, own) = (&checker.intake, roster.clone());
        let in_flight = if checker.pipelines() { checker.capabilities.in_flight } else { 1 };
        let index_at = move |position: u64| match self.budget {
            Budget::Listed(indices) => indices.get(position as usize).copied().unwrap_or(u64::MAX),
            _ => own.index(self.shard.index(position)),
        };
        let batch_size = self.backend.capabilities.batch_size;
        match self.budget {
            _ if self.is_selective() => match self.backend.capabilities.choices {
                Some(choices) => Box::new(ByNovelty::new(
                    self.suite,
                    intake.clone(),
                    roster.present.len(),
                    choices,
                    index_at,
                )),
                None => Box::new(Delegated::new(self.suite, intake.clone(), batch_size, index_at)),
            },
            // Shards would all choose the same cases, and an ONNX model takes many at once.
            Budget::Time(_) if self.shard.of == 1 && !self.backend.capabilities.takes_onnx => {
                Box::new(ByCoverage::new(
                    self.suite.operators.len(),
                    roster.present.clone(),
                    in_flight,
                ))
            }
            _ if self.backend.capabilities.exports() => {
                Box::new(Fixed::new(batch_size as u64, index_at))
            }
            _ => {
                // Several batches for each job, so that they end at about the same time.
                let cases = match self.budget {
                    Budget::Listed(indices) => indices.len() as u64,
                    _ => self.cases(roster).unwrap_or(u64::MAX) / self.shard.of,
                };
                let share = cases / (4 * self.jobs as u64);
                Box::new(Fixed::new(in_flight.min(share).max(CHUNK), index_at))
            }
        }
    }

    fn triage(
        &self,
        checkers: &mut [Checker],
        buckets: Buckets,
        listed: &KnownFailures,
        start: Instant,
        lost: &OnceLock<Error>,
    ) -> Result<Vec<Finding>> {
        let (by_key, deadline) = (buckets.0, self.shrinking_deadline(start));

        // The gravest symptoms come first, in case time runs out.
        let (count, jobs) = (by_key.len(), checkers.len());
        let mut by_key = Vec::from_iter(by_key);
        by_key.sort_by_key(|((symptom, _), _)| *symptom == Symptom::Refused);
        let queue = Mutex::new(by_key.into_iter().map(|(_, buckets)| buckets).enumerate());
        let found = in_parallel(checkers, |checker| {
            let (mut triage, mut found) =
                (Triage { checker, suite: self.suite, listed, deadline, lost }, Vec::new());
            loop {
                let next = queue.lock().expect("no thread panics with the lock").next();
                let Some((order, buckets)) = next else {
                    return Ok(found);
                };
                (self.on_progress)(Progress::Shrinking { done: order as u64, total: count as u64 });
                // There is never time for all, so no operator may take much more than its share.
                if let Some(deadline) = deadline.filter(|_| self.backend.capabilities.is_slow()) {
                    let (now, share) = (Instant::now(), 1.5 * jobs as f64 / (count - order) as f64);
                    triage.deadline =
                        Some(now + deadline.saturating_duration_since(now).mul_f64(share.min(1.0)));
                }
                found.push((order, triage.explain(buckets)));
            }
        })?;
        let mut found: Vec<_> = found.into_iter().flatten().collect();
        found.sort_by_key(|(order, _)| *order);
        Ok(found.into_iter().flat_map(|(_, findings)| findings).collect())
    }
}
