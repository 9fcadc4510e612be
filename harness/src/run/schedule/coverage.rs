//! Spends a time budget on the operators whose coverage is still thin.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use super::Schedule;
use crate::case::Case;
use crate::generate::Suite;
use crate::oracle::Problem;
use crate::oracle::traits::CallTraits;

/// An operator with nothing new to show counts as having this many kinds of call seen once.
const FLOOR: f64 = 4.0;

/// An operator's next batch is at most this fraction of the cases that it has had.
const GROWTH: u64 = 8;

pub struct ByCoverage(Mutex<Steering>);

impl ByCoverage {
    /// For a suite of `count` operators, of which the backend has those at these positions.
    pub fn new(count: usize, present: Vec<usize>, batch_size: u64) -> Self {
        Self(Steering::new(count, present, batch_size).into())
    }
}

impl Schedule for ByCoverage {
    fn next_batch(&self, wanted: &dyn Fn(u64) -> bool) -> Vec<u64> {
        let next = self.0.lock().expect("no thread panics with the lock").next();
        next.into_iter().take_while(|&index| wanted(index)).collect()
    }

    fn learn(
        &self,
        index: u64,
        case: &Case,
        is_supported: bool,
        took: Duration,
    ) -> Vec<(u64, Problem)> {
        let call = is_supported.then(|| CallTraits::of(case, case.first_call()));
        // An export is no cost of the operator whose turn it took.
        let took = if case.export.is_some() { Duration::from_micros(100) } else { took };
        self.0.lock().expect("no thread panics with the lock").learn(index, call, took);
        Vec::new()
    }
}

#[derive(Default)]
struct Progress {
    taken: u64,
    seconds: f64,
    /// Each kind of call that the backend has run, and whether it did so more than once.
    kinds: HashMap<CallTraits, bool>,
    seen_once: usize,
}

impl Progress {
    /// The share of calls that were the only one of their kind estimates the chance that the next is
    /// new (Good and Turing). The root keeps operators with many arguments from taking all the time.
    fn promise(&self) -> f64 {
        (self.seen_once as f64 + FLOOR).sqrt() / self.seconds
    }
}

/// The operators are known by their positions in the suite.
struct Steering {
    operators: Vec<Progress>,
    /// Those that the backend has.
    present: Vec<usize>,
    batch_size: u64,
    taken: u64,
}

impl Steering {
    fn new(count: usize, present: Vec<usize>, batch_size: u64) -> Self {
        let operators = (0..count).map(|_| Progress::default()).collect();
        Self { operators, present, batch_size, taken: 0 }
    }

    /// The indices of the next cases. They are of one operator, whose cost their time then is. Each gets one first.
    fn next(&mut self) -> Vec<u64> {
        let count = self.operators.len() as u64;
        let promises = self.present.iter().map(|&it| (self.operators[it].promise(), it));
        let best = || Some(promises.max_by(|a, b| a.0.total_cmp(&b.0))?.1);
        let Some(position) = self.present.get(self.taken as usize).copied().or_else(best) else {
            return Vec::new();
        };
        self.taken += 1;
        let taken = &mut self.operators[position].taken;
        let first = std::mem::replace(taken, *taken + (*taken / GROWTH).clamp(1, self.batch_size));
        (first..*taken).map(|ordinal| ordinal * count + position as u64).collect()
    }

    /// `call` is `None` if the backend left it alone. Crashes and hangs take long, so an
    /// operator that has them gets fewer cases.
    fn learn(&mut self, index: u64, call: Option<CallTraits>, took: Duration) {
        let position = Suite::position(index, self.operators.len());
        let progress = &mut self.operators[position];
        progress.seconds += took.as_secs_f64();
        if let Some(call) = call {
            let kind = CallTraits { set: call.set.kinds(), ..call };
            match progress.kinds.insert(kind, progress.kinds.contains_key(&kind)) {
                None => progress.seen_once += 1,
                Some(false) => progress.seen_once -= 1,
                Some(true) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_to_what_is_new_and_cheap_and_no_case_runs_twice() {
        let names = ["abs", "neg", "relu", "sin", "convolution"].map(String::from);
        let suite = Suite::new(&names, 1).unwrap();
        let name = |index: u64| suite.place(index).0.short_name;
        let mut steering =
            Steering::new(5, (0..5).filter(|&at| name(at as u64) != "sin.out").collect(), 16);
        let (mut counts, mut seen) = (HashMap::<_, u32>::new(), std::collections::HashSet::new());
        while seen.len() < 4000 {
            for index in steering.next() {
                assert!(seen.insert(index));
                let took = Duration::from_micros(if name(index) == "neg.out" { 5000 } else { 100 });
                steering.learn(index, Some(CallTraits::of(&suite.case(index).case, 0)), took);
                *counts.entry(name(index)).or_default() += 1;
            }
        }
        assert!(!counts.contains_key("sin.out"));
        assert!(counts["neg.out"] * 20 < counts["abs.out"], "{counts:?}");
        assert!(counts["convolution.out"] > 2 * counts["relu.out"], "{counts:?}");
    }
}
