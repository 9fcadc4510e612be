//! A run: generated cases on every worker, then the failures turned into findings.

mod coverage;
mod excuses;
pub mod schedule;
mod shard;
pub mod update;

pub use coverage::{Counts, Coverage, Tile, Unjudged};
pub use excuses::Excuses;
pub use shard::Shard;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use indicatif::ProgressBar;

use crate::backend::{Limits, Target};
use crate::case::Signature;
use crate::check::Checker;
use crate::expect::record::Mark;
use crate::findings::{Buckets, Finding, KnownEntry, KnownFailures, Screened, Tally, Triage};
use crate::format::pte::Poison;
use crate::generate::Suite;
use crate::oracle::traits::CallTraits;
use crate::oracle::{Failing, Problem, Symptom, Verdict, WrongValues};
use crate::support::interrupt::{self, Interrupted};
use crate::support::threads::{cores, in_parallel};
use schedule::coverage::Steering;
use schedule::delegated::{self, Odds};

/// Workers take cases in runs of this many.
const CHUNK: u64 = 32;
/// The share of `--time` that is kept for shrinking, once something has failed.
const SHRINKING_SHARE: f64 = 0.25;
/// The same where each change of shape or argument costs an export.
const SLOW_SHRINKING_SHARE: f64 = 0.5;
/// However short `--time` is, shrinking gets this long.
const LEAST_SHRINKING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub enum Budget<'a> {
    Cases(u64),
    Time(Duration),
    /// The cases with these indices, which are sorted.
    Listed(&'a [u64]),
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
    pub progress: ProgressBar,
}

pub struct Results {
    /// The backend's own name and version.
    pub version: String,
    pub coverage: Coverage,
    pub findings: Vec<Finding>,
    /// The failures that met no known one's condition.
    pub failures: Tally,
    pub known: Vec<KnownEntry>,
    pub log: Vec<Logged>,
    /// Whether the backend's programs had their poison stored in them.
    pub poison: Poison,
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
    next: AtomicU64,
    failures: AtomicU64,
    buckets: Mutex<Buckets>,
    /// For each job, an index below which it has no case still to run. Timed runs need no order.
    reached: Vec<AtomicU64>,
    odds: Odds,
    lost: OnceLock<Error>,
    shrinking_share: f64,
    /// Shards of a timed run go without, since they would choose the same cases.
    steering: Option<Mutex<Steering>>,
}

impl<'a> Run<'a> {
    /// A number of cases on one worker, in silence.
    pub fn plain(backend: &'a Target, suite: &'a Suite, cases: u64, limits: Limits) -> Self {
        let (budget, shard, progress) =
            (Budget::Cases(cases), Shard::default(), ProgressBar::hidden());
        Self { backend, suite, budget, keeps_log: false, shard, jobs: 1, limits, progress }
    }
    pub fn execute(&self) -> Result<Results> {
        let jobs = match self.budget {
            Budget::Cases(cases) => {
                self.jobs.min(usize::try_from(cases.div_ceil(CHUNK)).unwrap_or(usize::MAX)).max(1)
            }
            Budget::Listed(indices) => self.jobs.min(indices.len().div_ceil(CHUNK as usize)).max(1),
            Budget::Time(_) => self.jobs,
        };
        let mut checkers = in_parallel(&mut vec![(); jobs], |()| {
            let mut checker = Checker::start(self.backend, self.limits)?;
            // So that its start is not counted.
            if let (Some(exporting), Budget::Time(_)) = (checker.session.exporting(), self.budget) {
                exporting.warm_up()?;
            }
            Ok(checker)
        })?;
        let (shared, coverage) = self.try_all(&mut checkers)?;
        let Shared { known, log, start, buckets, lost, .. } = shared;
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
        self.progress.finish_and_clear();

        let mut lost = lost.into_inner();
        if let Some(error) = lost.take_if(|_| coverage.iter().next().is_none()) {
            return Err(error);
        }
        let mut log = log.into_inner().expect("no thread panics with the lock");
        log.sort_by_key(|logged| logged.index);
        let is_omitted = checkers.iter().any(|checker| checker.poison() == Poison::Omitted);
        Ok(Results {
            version: checkers[0].session.version.clone(),
            coverage,
            findings,
            failures,
            known: known.entries(),
            log,
            poison: if is_omitted { Poison::Omitted } else { Poison::Stored },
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

    /// Looks for new bugs among the excused failures. Those that can be shrunk go to the pile.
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
                buckets.add(index, 0, failing);
            }
        }
        known.confirm_surprises(self.suite, checker)
    }

    fn try_all(&self, checkers: &mut [Checker]) -> Result<(Shared<'_>, Coverage)> {
        let known = KnownFailures::start(
            &self.backend.expectations,
            &self.suite.operators,
            &mut checkers[0],
        )?;
        let is_present = self.suite.operators.iter().map(|operator| {
            checkers[0].session.has(operator.name)
                && self.backend.expectations.scope.excludes_operator(operator).is_none()
        });
        let is_steered = matches!(self.budget, Budget::Time(_)) && self.shard.of == 1;
        let shared = Shared {
            steering: is_steered.then(|| Steering::new(is_present).into()),
            known,
            log: Mutex::default(),
            start: Instant::now(),
            next: 0.into(),
            failures: 0.into(),
            buckets: Mutex::default(),
            reached: checkers.iter().map(|_| 0.into()).collect(),
            odds: Odds::default(),
            lost: OnceLock::new(),
            shrinking_share: match checkers[0].session.exporting() {
                Some(_) => SLOW_SHRINKING_SHARE,
                None => SHRINKING_SHARE,
            },
        };
        let mut coverage = Coverage::default();
        let mut crew: Vec<_> = checkers.iter_mut().zip(&shared.reached).collect();
        for own in in_parallel(&mut crew, |(checker, reached)| {
            Ok(self.try_cases(checker, reached, &shared))
        })? {
            coverage += own;
        }
        Ok((shared, coverage))
    }

    /// The index of the case at this position among those that the run takes.
    fn index(&self, position: u64) -> u64 {
        match self.budget {
            Budget::Listed(indices) => indices.get(position as usize).copied().unwrap_or(u64::MAX),
            _ => self.shard.index(position),
        }
    }

    fn try_cases(&self, checker: &mut Checker, reached: &AtomicU64, shared: &Shared) -> Coverage {
        let mut counts = Coverage::default();
        let ended = match (checker.session.exporting(), &shared.steering) {
            (Some(_), _) => self.try_batches(checker, reached, shared, &mut counts),
            (None, Some(steering)) => self.try_steered(steering, checker, shared, &mut counts),
            (None, None) => self.try_chunks(checker, reached, shared, &mut counts),
        };
        reached.store(u64::MAX, Release);
        if let Some(error) = ended.err().filter(|error| !error.is::<Interrupted>()) {
            shared.lost.get_or_init(|| error);
        }
        counts
    }

    fn try_chunks(
        &self,
        checker: &mut Checker,
        reached: &AtomicU64,
        shared: &Shared,
        counts: &mut Coverage,
    ) -> Result<()> {
        let firsts = std::iter::repeat_with(|| shared.next.fetch_add(CHUNK, Relaxed));
        let mut cases = (firsts.inspect(|_| self.show_cases(shared)))
            .flat_map(|first| first..first + CHUNK)
            .map(|position| self.index(position))
            .take_while(|&index| !self.is_over(index, shared))
            .map(|index| (index, self.suite.case(index)))
            .fuse();
        let try_case = |(index, problem)| {
            if self.is_over(index, shared) {
                bail!(Interrupted);
            }
            reached.store(index, Release);
            self.try_one(index, problem, checker, shared, counts).map(drop)
        };
        // A job's thread and its worker take turns on one core. With one to spare, cases are made meanwhile.
        if 2 * self.jobs > cores() {
            return cases.try_for_each(try_case);
        }
        let chunks = std::iter::repeat_with(move || cases.by_ref().take(CHUNK as usize).collect());
        let mut chunks = chunks.take_while(|chunk: &Vec<_>| !chunk.is_empty());
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let make = move || chunks.try_for_each(|chunk| sender.send(chunk)).is_ok();
            std::thread::Builder::new().spawn_scoped(scope, make)?;
            receiver.into_iter().flatten().try_for_each(try_case)
        })
    }

    fn try_steered(
        &self,
        steering: &Mutex<Steering>,
        checker: &mut Checker,
        shared: &Shared,
        counts: &mut Coverage,
    ) -> Result<()> {
        let steering = || steering.lock().expect("no thread panics with the lock");
        while !self.is_over(0, shared) {
            let Some(index) = steering().next() else { break };
            let (start, problem) = (Instant::now(), self.suite.case(index));
            let kind = CallTraits::of(&problem.case, 0);
            let is_supported = self.try_one(index, problem, checker, shared, counts)?;
            steering().learn(index, is_supported.then_some(kind), start.elapsed());
            if shared.next.fetch_add(1, Relaxed).is_multiple_of(CHUNK) {
                self.show_cases(shared);
            }
        }
        Ok(())
    }

    /// For a backend that has its programs exported. A batch that is paid for is run, whatever the time.
    fn try_batches(
        &self,
        checker: &mut Checker,
        reached: &AtomicU64,
        shared: &Shared,
        counts: &mut Coverage,
    ) -> Result<()> {
        let adapts = matches!(self.budget, Budget::Time(_));
        loop {
            let batch: Vec<_> = std::iter::repeat_with(|| shared.next.fetch_add(1, Relaxed))
                .map(|position| self.index(position))
                .take_while(|&index| !self.is_over(index, shared))
                .map(|index| if adapts { self.suite.half_as_layers(index) } else { index })
                .filter(|&index| !adapts || shared.odds.favour(&self.suite.case(index).case, index))
                .take(delegated::BATCH)
                .collect();
            if batch.is_empty() {
                break;
            }
            delegated::prepare(checker, self.suite, &batch)?;
            for index in batch.into_iter().take_while(|_| !interrupt::is_requested()) {
                reached.store(index, Release);
                let is_delegated =
                    self.try_one(index, self.suite.case(index), checker, shared, counts)?;
                if adapts {
                    shared.odds.learn(&self.suite.case(index).case, is_delegated);
                }
                if adapts && is_delegated {
                    checker.trusts_batch = true;
                    let tried = self.suite.refills(index).try_for_each(|(index, refill)| {
                        self.try_one(index, refill, checker, shared, counts).map(drop)
                    });
                    checker.trusts_batch = false;
                    tried?;
                }
            }
            self.show_cases(shared);
        }
        Ok(())
    }

    /// Gives whether the backend supports the case.
    fn try_one(
        &self,
        index: u64,
        mut problem: Problem,
        checker: &mut Checker,
        shared: &Shared,
        counts: &mut Coverage,
    ) -> Result<bool> {
        let verdict = checker.try_and_isolate(&mut problem)?;
        let guilty = if let Verdict::Fail(failure) = &verdict { failure.node } else { 0 };
        counts.add(&problem.case, guilty, &verdict);
        let is_supported = !matches!(verdict, Verdict::Unsupported(..));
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
                return Ok(true);
            }
            _ => return Ok(is_supported),
        };
        match shared.known.screen(checker, Failing { case, forecast, failure })? {
            Screened::Known(failing) => {
                shared.known.count_failure(&failing, is_stable.then_some((self.suite, index)))
            }
            Screened::New(failing) => {
                shared.failures.fetch_add(1, Relaxed);
                let least = shared.reached.iter().map(|reached| reached.load(Acquire)).min();
                let horizon = least.filter(|_| !matches!(self.budget, Budget::Time(_)));
                let mut buckets = shared.buckets.lock().expect("no thread panics with the lock");
                buckets.add(index, horizon.unwrap_or(u64::MAX), failing);
            }
        }
        Ok(true)
    }

    fn is_over(&self, index: u64, shared: &Shared) -> bool {
        interrupt::is_requested()
            || shared.lost.get().is_some()
            || match self.budget {
                Budget::Cases(cases) => index >= cases,
                Budget::Listed(_) => index == u64::MAX,
                Budget::Time(time) if shared.failures.load(Relaxed) == 0 => {
                    shared.start.elapsed() >= time
                }
                Budget::Time(time) => {
                    shared.start.elapsed() >= time.mul_f64(1.0 - shared.shrinking_share)
                }
            }
    }

    fn show_cases(&self, shared: &Shared) {
        let (taken, failures) = (shared.next.load(Relaxed), shared.failures.load(Relaxed));
        let (done, total) = match self.budget {
            Budget::Cases(cases) => (self.shard.index(taken).min(cases), cases),
            Budget::Listed(indices) => (taken, indices.len() as u64),
            Budget::Time(time) => {
                (shared.start.elapsed().as_millis() as u64, time.as_millis() as u64)
            }
        };
        if !self.progress.is_hidden() {
            self.progress.set_length(total);
            self.progress.set_position(done);
            self.progress.set_message(format!("{taken} cases, {failures} failed"));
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
        let topics = buckets.0;
        let deadline = match self.budget {
            Budget::Cases(_) | Budget::Listed(_) => None,
            Budget::Time(time) => Some((start + time).max(Instant::now() + LEAST_SHRINKING)),
        };
        self.progress.set_length(topics.len() as u64);
        self.progress.set_position(0);
        self.progress.set_message("shrinking");
        // The gravest symptoms come first, in case time runs out.
        let (count, jobs) = (topics.len(), checkers.len());
        let queue = Mutex::new(topics.into_values().enumerate());
        let found = in_parallel(checkers, |checker| {
            let (mut triage, mut found) =
                (Triage { checker, suite: self.suite, listed, deadline, lost }, Vec::new());
            loop {
                let next = queue.lock().expect("no thread panics with the lock").next();
                let Some((order, buckets)) = next else {
                    return Ok(found);
                };
                // With exports there is never time for all, so no topic may take much more than its share.
                if let (Some(deadline), Some(_)) = (deadline, triage.checker.session.exporting()) {
                    let (now, share) = (Instant::now(), 1.5 * jobs as f64 / (count - order) as f64);
                    triage.deadline =
                        Some(now + deadline.saturating_duration_since(now).mul_f64(share.min(1.0)));
                }
                found.push((order, triage.explain(buckets)));
                self.progress.inc(1);
            }
        })?;
        let mut found: Vec<_> = found.into_iter().flatten().collect();
        found.sort_by_key(|(order, _)| *order);
        Ok(found.into_iter().flat_map(|(_, findings)| findings).collect())
    }
}
