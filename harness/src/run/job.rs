//! One job of a run: it makes batches of cases, puts them to its worker, and counts what comes of them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use anyhow::{Result, bail};

use super::{Budget, CHUNK, Coverage, Logged, Run, Shared};
use crate::check::Checker;
use crate::expect::record::Mark;
use crate::findings::Screened;
use crate::ops::Scale;
use crate::oracle::traits::CallTraits;
use crate::oracle::{Failing, Problem, Verdict};
use crate::support::interrupt::{self, Interrupted};
use crate::support::memory::Gate;
use crate::support::threads::{cores, prefetch};

/// One may take a fifth of a gigabyte, however many workers there are.
static HUGE_CASES: Gate = Gate::new(3);
/// A batch is cut once its cases have this many elements, which bounds its memory.
const MOST_ELEMENTS: usize = 1 << 21;

struct Batch {
    /// Each turn, with its case and that one's index. A huge case is made only when there is room for it.
    cases: VecDeque<(u64, Option<(u64, Problem)>)>,
    start: Instant,
}

impl Run<'_> {
    pub(super) fn try_cases(
        &self,
        checker: &mut Checker,
        reached: &AtomicU64,
        shared: &Shared,
    ) -> Coverage {
        let (mut counts, mut turns) = (Coverage::default(), Vec::new().into_iter());
        let mut batches = std::iter::from_fn(|| {
            if turns.len() == 0 {
                turns = shared.schedule.next_batch(&|it| !self.is_over(it, shared)).into_iter();
            }
            Some(self.make_batch(&mut turns, shared)).filter(|batch| !batch.cases.is_empty())
        });
        let try_batch = |batch| self.try_batch(batch, checker, reached, shared, &mut counts);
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

    fn make_batch(&self, turns: &mut impl Iterator<Item = u64>, shared: &Shared) -> Batch {
        let (mut batch, mut elements) =
            (Batch { cases: VecDeque::new(), start: Instant::now() }, 0);
        while elements < MOST_ELEMENTS
            && let Some(turn) = turns.next()
        {
            let is_huge = self.suite.scale(turn) == Scale::Huge;
            let made = (!is_huge).then(|| shared.intake.case(self.suite, turn));
            elements += made.as_ref().map_or(0, |(_, problem)| problem.case.elements());
            batch.cases.push_back((turn, made));
        }
        batch
    }

    fn try_batch(
        &self,
        Batch { mut cases, mut start }: Batch,
        checker: &mut Checker,
        reached: &AtomicU64,
        shared: &Shared,
        counts: &mut Coverage,
    ) -> Result<()> {
        checker.prepare(cases.iter().filter_map(|(_, made)| Some(&made.as_ref()?.1.case)))?;
        let (mut ahead, mut overtime) = (Vec::new().into_iter(), CHUNK);
        while let Some(&(turn, _)) = cases.front() {
            // A batch whose export or compilation is paid for is run, whatever the time.
            let is_over = !checker.capabilities.is_slow() && self.is_over(turn, shared);
            if interrupt::is_requested() || (is_over && (ahead.len() == 0 || overtime == 0)) {
                bail!(Interrupted);
            }
            // What has run in flight counts too, unless there are too many failures to run again.
            match ahead.as_slice() {
                [None, ..] if is_over => {
                    cases.pop_front();
                    ahead.next();
                    continue;
                }
                [Some(Verdict::Fail(_)), ..] => overtime -= u64::from(is_over),
                _ => {}
            }
            reached.store(turn, Release);
            if ahead.len() == 0 {
                let problems: Vec<_> =
                    cases.iter().map(|(_, made)| Some(&made.as_ref()?.1)).collect();
                ahead = checker.run_ahead(&problems, &|| self.is_over(turn, shared))?.into_iter();
            }
            let made = cases.pop_front().and_then(|(_, made)| made);
            let _permit = made.is_none().then(|| HUGE_CASES.enter());
            let (index, mut problem) = made.unwrap_or_else(|| shared.intake.case(self.suite, turn));
            let in_flight = ahead.next().flatten();
            let verdict = match (checker.settle(&mut problem, in_flight.clone()), in_flight) {
                // The crash that took the backend down is the finding that matters most.
                (Err(lost), Some(failed)) => {
                    self.count([index, turn], problem, failed, checker, shared, counts)?;
                    return Err(lost);
                }
                (settled, _) => settled?,
            };
            let is_supported = !matches!(verdict, Verdict::Unsupported(..));
            let took = std::mem::replace(&mut start, Instant::now()).elapsed();
            let further = shared.schedule.learn(index, &problem.case, is_supported, took);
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
}
