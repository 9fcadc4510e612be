//! A run: generated cases on every worker, then the failures turned into findings.

mod coverage;
mod excuses;
mod mix;
mod roster;
mod schedule;
mod shard;
pub mod update;

pub use coverage::{Counts, Coverage, Tile, Unjudged};
pub use excuses::Excuses;
pub use mix::fit_mix;
pub use shard::Shard;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use roster::Roster;
use schedule::{ByCoverage, ByNovelty, Delegated, Fixed, Schedule};

use crate::backend::{Limits, Target};
use crate::case::Signature;
use crate::check::{Checker, Intake};
use crate::expect::record::Mark;
use crate::findings::{Buckets, Finding, KnownEntry, KnownFailures, Screened, Tally, Triage};
use crate::format::pte::StoredPoison;
use crate::generate::Suite;
use crate::ops::Scale;
use crate::oracle::traits::CallTraits;
use crate::oracle::{Failing, Problem, Symptom, Verdict, WrongValues};
use crate::support::interrupt::{self, Interrupted};
use crate::support::memory::Gate;
use crate::support::threads::{cores, in_parallel, prefetch};

/// Workers take cases in runs of this many.
const CHUNK: u64 = 32;
/// The share of `--time` that is kept for shrinking, once something has failed.
const SHRINKING_SHARE: f64 = 0.25;
/// Where each change of shape or argument costs an export, this is kept for each operator and symptom, up to the share.
const SLOW_SHRINKING: Duration = Duration::from_secs(16);
const SLOW_SHRINKING_SHARE: f64 = 0.5;
/// However short `--time` is, shrinking gets this long.
const LEAST_SHRINKING: Duration = Duration::from_secs(10);

/// The cases for each operator under the usual budget, and the time for them and then for shrinking.
pub const USUAL_CASES: u64 = 2000;
pub const USUAL_TIME: Duration = Duration::from_secs(30);
const USUAL_SHRINKING: Duration = Duration::from_secs(25);
/// For a brief run: its time, the failures that are enough to shrink from, and the time for that.
const BRIEF_TIME: Duration = Duration::from_secs(10);
const BRIEF_FAILURES: u64 = 32;
const BRIEF_SHRINKING: Duration = Duration::from_secs(15);

/// One may take a fifth of a gigabyte, however many workers there are.
static HUGE_CASES: Gate = Gate::new(3);

#[derive(Clone, Copy, Debug)]
pub enum Budget<'a> {
    /// A number of cases for each operator, unless that takes too long.
    Usual,
    /// Over all the operators that the backend has. Those out of its scope do not count.
    Cases(u64),
    Time(Duration),
    /// For a test that someone waits for: it ends soon after something has failed. If it is slow, it may end
    /// once it has had `least` cases.
    Brief {
        cases: u64,
        least: u64,
    },
    /// The cases with these indices, which are sorted.
    Listed(&'a [u64]),
}

impl Budget<'_> {
    /// How many of the allowed jobs would have anything to do.
    pub fn jobs(self, allowed: usize) -> usize {
        let cases = match self {
            Self::Cases(cases) | Self::Brief { cases, .. } => {
                usize::try_from(cases).unwrap_or(usize::MAX)
            }
            Self::Listed(indices) => indices.len(),
            Self::Time(_) | Self::Usual => usize::MAX,
        };
        allowed.min(cases.div_ceil(CHUNK as usize)).max(1)
    }
}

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
            schedule: self.schedule(&intake, &roster),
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

    fn schedule(&self, intake: &Intake, roster: &Roster) -> Box<dyn Schedule + '_> {
        let own = roster.clone();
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
                Box::new(ByCoverage::new(self.suite.operators.len(), roster.present.clone()))
            }
            _ if self.backend.capabilities.exports() => {
                Box::new(Fixed::new(batch_size as u64, index_at))
            }
            _ => Box::new(Fixed::new(CHUNK, index_at)),
        }
    }

    fn try_cases(&self, checker: &mut Checker, reached: &AtomicU64, shared: &Shared) -> Coverage {
        let mut counts = Coverage::default();
        let wanted = |index| !self.is_over(index, shared);
        let batches = std::iter::repeat_with(|| shared.schedule.next_batch(&wanted));
        let mut batches = batches.take_while(|batch| !batch.is_empty()).map(|batch| {
            let start = Instant::now();
            // A huge case is made only when there is room for it.
            let make = |turn| {
                (self.suite.scale(turn) < Scale::Huge).then(|| shared.intake.case(self.suite, turn))
            };
            (batch.into_iter().map(|turn| (turn, make(turn))).collect(), start)
        });
        let try_batch =
            |(batch, start)| self.try_batch(batch, start, checker, reached, shared, &mut counts);
        // A job's thread and its worker take turns on one core. With one to spare, cases are made meanwhile.
        let ended = match !shared.schedule.adapts() && 2 * self.jobs <= cores() {
            true => prefetch(batches, try_batch),
            false => batches.try_for_each(try_batch),
        };
        reached.store(u64::MAX, Release);
        if let Some(error) = ended.err().filter(|error| !error.is::<Interrupted>()) {
            shared.lost.get_or_init(|| error);
        }
        counts
    }

    fn try_batch(
        &self,
        batch: Vec<(u64, Option<(u64, Problem)>)>,
        start: Instant,
        checker: &mut Checker,
        reached: &AtomicU64,
        shared: &Shared,
        counts: &mut Coverage,
    ) -> Result<()> {
        checker.prepare(batch.iter().filter_map(|(_, made)| Some(&made.as_ref()?.1.case)))?;
        for (turn, made) in batch {
            // A batch whose export or compilation is paid for is run, whatever the time.
            if interrupt::is_requested()
                || (!checker.capabilities.is_slow() && self.is_over(turn, shared))
            {
                bail!(Interrupted);
            }
            reached.store(turn, Release);
            let _permit = made.is_none().then(|| HUGE_CASES.enter());
            let (index, mut problem) = made.unwrap_or_else(|| shared.intake.case(self.suite, turn));
            let verdict = checker.try_and_isolate(&mut problem)?;
            let is_supported = !matches!(verdict, Verdict::Unsupported(..));
            let further =
                shared.schedule.learn(index, &problem.case, is_supported, start.elapsed());
            self.count([index, turn], problem, verdict, checker, shared, counts)?;
            for (index, mut problem) in
                further.into_iter().filter(|(_, it)| shared.intake.skip(&it.case).is_none())
            {
                checker.trusts_batch = true;
                let verdict = checker.try_and_isolate(&mut problem);
                checker.trusts_batch = false;
                self.count([index, index], problem, verdict?, checker, shared, counts)?;
            }
        }
        Ok(())
    }

    /// `turn` is the index that the schedule gave, for which the case may stand in.
    fn count(
        &self,
        [index, turn]: [u64; 2],
        problem: Problem,
        verdict: Verdict,
        checker: &mut Checker,
        shared: &Shared,
        counts: &mut Coverage,
    ) -> Result<()> {
        let cases = shared.cases.fetch_add(1, Relaxed) + 1;
        if cases.is_multiple_of(CHUNK) || checker.capabilities.exports() {
            self.show_progress(cases, shared);
        }
        let guilty = if let Verdict::Fail(failure) = &verdict {
            failure.node
        } else {
            checker.tested_call(&problem.case, self.suite.place(index).0)
        };
        counts.add(&problem.case, guilty, &verdict);
        if self.keeps_log && verdict.is_judged() {
            let (operator, traits) =
                (problem.case.nodes[guilty].operator, CallTraits::of(&problem.case, guilty));
            let failure =
                verdict.clone().failure().map(|it| (it.symptom, Mark::of(&it, traits), it.digest));
            let logged = Logged { index, operator, traits, failure };
            shared.log.lock().expect("no thread panics with the lock").push(logged);
        }
        let Problem { case, forecast } = problem;
        let is_stable = self.suite.is_stable(index);
        let failure = match verdict {
            Verdict::Fail(failure) => failure,
            Verdict::Pass => {
                shared.known.count_pass(&case, is_stable);
                return Ok(());
            }
            _ => return Ok(()),
        };
        match shared.known.screen(checker, Failing { case, forecast, failure })? {
            Screened::Known(failing) => {
                shared.known.count_failure(&failing, is_stable.then_some((self.suite, index)))
            }
            Screened::New(failing) => {
                shared.failures.fetch_add(1, Relaxed);
                let least = shared.reached.iter().map(|reached| reached.load(Acquire)).min();
                let horizon = least.filter(|_| {
                    !shared.schedule.adapts() && !matches!(self.budget, Budget::Time(_))
                });
                let mut buckets = shared.buckets.lock().expect("no thread panics with the lock");
                buckets.add(index, turn, horizon.unwrap_or(u64::MAX), failing);
            }
        }
        Ok(())
    }

    fn is_over(&self, index: u64, shared: &Shared) -> bool {
        interrupt::is_requested()
            || shared.lost.get().is_some()
            || index == u64::MAX
            || (index >= shared.end && !self.is_selective())
            || match self.budget {
                Budget::Cases(_) | Budget::Listed(_) => false,
                Budget::Brief { least, .. } => {
                    let (cases, failures) =
                        (shared.cases.load(Relaxed), shared.failures.load(Relaxed));
                    let may_end = failures > 0 || cases >= least;
                    failures >= BRIEF_FAILURES || (may_end && shared.start.elapsed() >= BRIEF_TIME)
                }
                Budget::Usual => {
                    let is_late = shared.start.elapsed() >= USUAL_TIME;
                    shared.is_thin.fetch_or(is_late, Relaxed) || is_late
                }
                Budget::Time(time) if shared.failures.load(Relaxed) == 0 => {
                    shared.start.elapsed() >= time
                }
                Budget::Time(time) => {
                    shared.start.elapsed() + self.kept_for_shrinking(time, shared) >= time
                }
            }
    }

    fn kept_for_shrinking(&self, time: Duration, shared: &Shared) -> Duration {
        if !self.backend.capabilities.exports() {
            return time.mul_f64(SHRINKING_SHARE);
        }
        let topics = shared.buckets.lock().expect("no thread panics with the lock").0.len();
        time.mul_f64(SLOW_SHRINKING_SHARE).min(SLOW_SHRINKING * topics.div_ceil(self.jobs) as u32)
    }

    fn show_progress(&self, cases: u64, shared: &Shared) {
        let (done, total) = match self.budget {
            Budget::Cases(all) | Budget::Brief { cases: all, .. } => {
                (self.shard.index(cases).min(all), all)
            }
            Budget::Usual => {
                let all = USUAL_CASES * shared.roster.present.len() as u64;
                let by_time = all as f64 * shared.start.elapsed().div_duration_f64(USUAL_TIME);
                (self.shard.index(cases).max(by_time as u64).min(all), all)
            }
            Budget::Listed(indices) => (cases, indices.len() as u64),
            Budget::Time(time) => {
                (shared.start.elapsed().as_millis() as u64, time.as_millis() as u64)
            }
        };
        let failures = shared.failures.load(Relaxed);
        (self.on_progress)(Progress::Running { done, total, cases, failures });
    }

    fn triage(
        &self,
        checkers: &mut [Checker],
        buckets: Buckets,
        listed: &KnownFailures,
        start: Instant,
        lost: &OnceLock<Error>,
    ) -> Result<Vec<Finding>> {
        let by_key = buckets.0;
        let deadline = match self.budget {
            // An update keeps its findings, so they are worth their time.
            Budget::Usual if !self.keeps_log => {
                Some((start + USUAL_TIME).max(Instant::now()) + USUAL_SHRINKING)
            }
            Budget::Usual | Budget::Cases(_) | Budget::Listed(_) => None,
            Budget::Brief { .. } => Some(Instant::now() + BRIEF_SHRINKING),
            Budget::Time(time) => Some((start + time).max(Instant::now() + LEAST_SHRINKING)),
        };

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
