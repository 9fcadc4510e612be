//! Decides which failures the expectation file excuses, and how each of its entries stands.
//!
//! An entry excuses a failure only if its example still fails, the case meets its condition, and the
//! case without the entry's trigger shows nothing new. Over a run, it must also fail no more often
//! than it did, and on the recorded cases in the recorded way.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Finding;
use super::ablate::ablate;
use crate::case::{Case, Signature};
use crate::check::Checker;
use crate::expect::record::{Failures, Mark, RunKey};
use crate::expect::{Expectations, Known};
use crate::generate::Suite;
use crate::oracle::condition::Condition;
use crate::oracle::traits::CallTraits;
use crate::oracle::{Failing, Problem, Symptom, Verdict, WrongValues};
use crate::support::share::Share;

/// A case may have the triggers of several entries, which are taken out one after another.
const MOST_ABLATIONS: usize = 4;
/// How many of an entry's cases are kept to show that it has changed.
const SAMPLES: usize = 16;

/// A failure that the expectation file lists, as a report has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownEntry {
    pub operator: String,
    pub symptom: Symptom,
    pub condition: String,
    pub reason: String,
    pub line: usize,
    pub cases: u64,
    /// Of cases that meet its condition. They are counted only if it has no example.
    pub passes: u64,
    pub standing: Standing,
    /// How it differs from what the file describes, if its standing is `changed`.
    #[serde(default)]
    pub change: Option<String>,
    /// Of the generated calls that meet its condition.
    #[serde(default)]
    pub fails: Share,
    /// The same, as the file has it.
    #[serde(default)]
    pub recorded: Option<Share>,
}

/// Of two shards' views, the greater holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// The run gave no evidence either way.
    Unseen,
    Mended,
    Failing,
    /// It fails, but not as the file describes.
    Changed,
}

impl KnownEntry {
    /// Draws the conclusions that its counts allow.
    pub fn weigh(&mut self) {
        // A condition is needed for a failure but may not be enough, so one pass proves little.
        const CONVINCING: u64 = 20;
        if self.passes >= CONVINCING {
            self.standing = self.standing.max(Standing::Mended);
        }
        if let Some(recorded) = self.recorded.filter(|&recorded| self.fails.exceeds(recorded)) {
            self.set_changed(format!(
                "it fails in {} such cases, and did in {recorded}",
                self.fails
            ));
        }
    }

    fn set_changed(&mut self, how: String) {
        (self.standing, self.change) = (Standing::Changed, Some(how));
    }
}

pub enum Screened {
    Known(Failing),
    /// The failure itself, or what is left of it without an entry's trigger.
    New(Failing),
}

struct Tracked<'a> {
    known: &'a Known,
    state: Mutex<State>,
}

struct State {
    entry: KnownEntry,
    excuses: bool,
    /// The indices of the first generated cases that it excused.
    samples: BTreeSet<u64>,
    surprises: Surprises,
}

/// Excused failures that the record does not have.
#[derive(Default)]
struct Surprises {
    count: u64,
    /// The traits that they share, in all their dtypes.
    condition: Option<Condition>,
    /// The best to show: plain before small, then those that used to pass, then by size and index.
    best: BTreeMap<(bool, bool, usize, u64), (Symptom, WrongValues)>,
}

impl Tracked<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics with the lock")
    }
}

pub struct KnownFailures<'a> {
    expectations: &'a Expectations,
    /// By the operator's index.
    entries: HashMap<usize, Vec<Tracked<'a>>>,
}

impl<'a> KnownFailures<'a> {
    /// Runs the example of each entry for these operators.
    pub fn start(
        expectations: &'a Expectations,
        operators: &[&Signature],
        checker: &mut Checker,
    ) -> Result<Self> {
        let mut entries = HashMap::<_, Vec<_>>::new();
        for known in expectations.known.iter().filter(|it| operators.contains(&it.operator)) {
            let mut entry = KnownEntry {
                operator: known.operator.name.into(),
                symptom: known.symptom,
                condition: known.condition.text(known.operator),
                reason: known.reason.clone(),
                line: known.line,
                cases: 0,
                passes: 0,
                standing: Standing::Unseen,
                change: None,
                fails: Share::default(),
                recorded: known.fails,
            };
            let example = known.example.as_ref().filter(|_| !known.is_flaky);
            example.map(|example| try_example(known, example, checker, &mut entry)).transpose()?;
            let excuses = example.is_none() || entry.standing == Standing::Failing;
            let state =
                State { entry, excuses, samples: [].into(), surprises: Surprises::default() };
            let tracked = Tracked { known, state: state.into() };
            entries.entry(known.operator.index).or_default().push(tracked);
        }
        Ok(Self { expectations, entries })
    }

    fn of(&self, operator: &Signature) -> &[Tracked<'a>] {
        self.entries.get(&operator.index).map_or(&[], Vec::as_slice)
    }

    /// In the file's order.
    fn all(&self) -> Vec<&Tracked<'a>> {
        let mut all: Vec<_> = self.entries.values().flatten().collect();
        all.sort_by_key(|tracked| std::ptr::from_ref(tracked.known));
        all
    }

    /// The entries in force that describe a failure.
    fn covering(&self, failing: &Failing) -> Vec<&Tracked<'a>> {
        let (operator, symptom, mut traits) = (failing.operator(), failing.failure.symptom, None);
        let covering = self.of(operator).iter().filter(|tracked| {
            let traits = *traits.get_or_insert_with(|| failing.traits());
            tracked.known.covers(operator, symptom, traits) && tracked.state().excuses
        });
        covering.collect()
    }

    pub fn covers(&self, failing: &Failing) -> bool {
        !self.covering(failing).is_empty()
    }

    /// Whether an entry that describes a failure is known to take in cases that pass.
    pub fn covers_loosely(&self, failing: &Failing) -> bool {
        let is_loose = |known: &Known| known.fails.is_some_and(|fails| fails.count < fails.of);
        self.covering(failing).iter().any(|tracked| is_loose(tracked.known))
    }

    /// Says whether a failure is excused. It counts nothing.
    pub fn screen(&self, checker: &mut Checker, failing: Failing) -> Result<Screened> {
        let mut left = None;
        for _ in 0..MOST_ABLATIONS {
            let last = left.as_ref().unwrap_or(&failing);
            let Some(tracked) = self.covering(last).first().copied() else {
                return Ok(Screened::New(left.unwrap_or(failing)));
            };
            let alternative = tracked.known.alternative_for(last.traits());
            let Some(ablated) = alternative.and_then(|it| ablate(last, it)) else { break };
            left = checker.failing(ablated)?;
            if left.is_none() {
                break;
            }
        }
        Ok(Screened::Known(failing))
    }

    /// Counts a case that passed. `is_sampled` says that the generators' shares hold for it.
    pub fn count_pass(&self, case: &Case, is_sampled: bool) {
        let (mut traits, call) = (None, case.first_call());
        for tracked in self.of(case.nodes[call].operator) {
            let (known, traits) =
                (tracked.known, *traits.get_or_insert_with(|| CallTraits::of(case, call)));
            if known.alternative_for(traits).is_some() {
                let entry = &mut tracked.state().entry;
                entry.passes += u64::from(known.example.is_none() && !known.is_flaky);
                entry.fails.of += u64::from(is_sampled);
            }
        }
    }

    /// Counts an excused failure, for the first entry that covers it. It shows that all of those hold.
    pub fn count_failure(&self, failing: &Failing, sample: Option<(&Suite, u64)>) {
        let covering = self.covering(failing);
        for (position, tracked) in covering.iter().enumerate() {
            let state = &mut *tracked.state();
            state.entry.cases += u64::from(position == 0);
            state.entry.standing = state.entry.standing.max(Standing::Failing);
            if let Some((_, index)) = sample {
                state.entry.fails += Share::one(true);
                state.samples.insert(index);
                (state.samples.len() > SAMPLES).then(|| state.samples.pop_last());
            }
        }
        if let (Some((suite, index)), [first, ..]) = (sample, &covering[..])
            // A crash that comes and goes may well come twice, but the same wrong values will not.
&& (failing.failure.symptom == Symptom::Value || covering.iter().all(|it| !it.known.is_flaky))
&& let Some((record, has_same_profile)) = self.record(suite, failing.operator())
        {
            let (ordinal, traits) = (suite.place(index).1, failing.traits());
            let (now, then) = (Mark::of(&failing.failure, traits), record.marks.get(&ordinal));
            // Another profile finds other elements wrong.
            let is_recorded =
                then.is_some_and(|&then| [now, Mark::ANY].contains(&then) || !has_same_profile);
            if ordinal < record.cases && !is_recorded {
                let size = failing.case.elements();
                let rank = (now == Mark::SMALL, then.is_some(), size, index);
                first.state().surprises.add(rank, failing);
            }
        }
    }

    /// What the file has recorded of the suite's cases of an operator, and whether under this profile.
    fn record(&self, suite: &Suite, operator: &Signature) -> Option<(&'a Failures, bool)> {
        let record = self.expectations.recorded.get(operator.name)?;
        let key = RunKey::new(suite, self.expectations, 0);
        let run = record.run.filter(|run| run.calls == key.calls)?;
        Some((record.failed.as_ref()?, run.profile == key.profile))
    }

    /// Withdraws the entries that now fail more often than they did, and gives some of their cases.
    pub fn withdraw_spread(&self) -> BTreeSet<u64> {
        let mut indices = BTreeSet::new();
        for tracked in self.all() {
            let state = &mut *tracked.state();
            state.entry.weigh();
            if state.excuses && state.entry.standing == Standing::Changed {
                state.excuses = false;
                indices.append(&mut state.samples);
            }
        }
        indices
    }

    /// A finding for each entry with a case that fails otherwise than recorded, and again so in a new process.
    pub fn confirm_surprises(&self, suite: &Suite, checker: &mut Checker) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for tracked in self.all().into_iter().filter(|tracked| tracked.state().excuses) {
            let Surprises { count, condition, best } =
                std::mem::take(&mut tracked.state().surprises);
            // On another machine, some errors in the last digits fall on the other side of the bound.
            let marks = self
                .record(suite, tracked.known.operator)
                .into_iter()
                .flat_map(|(it, _)| it.marks.values());
            let allowed = marks.filter(|&&mark| mark == Mark::SMALL).count() as u64 / 4;
            for ((is_small, had_failed, _, index), seen) in best {
                if is_small && count <= allowed {
                    break;
                }
                checker.runner.restart();
                let again = checker.failing(suite.case(index))?;
                let Some(mut failing) =
                    again.filter(|it| (it.failure.symptom, it.failure.digest) == seen)
                else {
                    continue;
                };
                let then = if had_failed { "failed in another way" } else { "did not fail" };
                let origin = suite.id(index);
                tracked
                    .state()
                    .entry
                    .set_changed(format!("case {origin} {then} when it was recorded"));
                failing.failure.detail +=
                    &format!("; it {then} when the known failures were recorded");
                let condition = condition.unwrap_or_else(|| failing.traits().condition());
                findings.push(Finding { condition, cases: count, ..Finding::new(failing, origin) });
                break;
            }
        }
        Ok(findings)
    }

    /// Takes over what another run found out: the entries that have changed excuse nothing more.
    pub fn withdraw_changed(&self, verified: &[KnownEntry]) {
        for tracked in self.all() {
            let state = &mut *tracked.state();
            let is_own = |it: &&KnownEntry| {
                (it.line, &it.condition) == (state.entry.line, &state.entry.condition)
            };
            if let Some(change) = verified.iter().find(is_own).and_then(|it| it.change.clone()) {
                state.entry.set_changed(change);
                state.excuses = false;
            }
        }
    }

    /// How each entry stands, in the file's order.
    pub fn entries(&self) -> Vec<KnownEntry> {
        let mut entries: Vec<_> = self.all().iter().map(|it| it.state().entry.clone()).collect();
        entries.iter_mut().for_each(KnownEntry::weigh);
        entries
    }
}

impl Surprises {
    fn add(&mut self, rank: (bool, bool, usize, u64), failing: &Failing) {
        let own = failing.traits().condition();
        let shared = &mut self.condition.get_or_insert_with(|| own.clone()).alternatives[0];
        shared.set = shared.set & own.alternatives[0].set;
        shared.dtypes = shared.dtypes.union(own.dtypes());
        self.count += 1;
        self.best.insert(rank, (failing.failure.symptom, failing.failure.digest));
        (self.best.len() > SAMPLES).then(|| self.best.pop_last());
    }
}

fn try_example(
    known: &Known,
    Problem { case, forecast }: &Problem,
    checker: &mut Checker,
    entry: &mut KnownEntry,
) -> Result<()> {
    let is_as_listed =
        |symptom: Symptom| case.expects_error() || symptom.family() == known.symptom.family();
    let verdict = match checker.try_case(case, forecast)? {
        Verdict::Fail(failure) if is_as_listed(failure.symptom) => Verdict::Fail(failure),
        // An earlier example may have damaged the worker.
        _ => checker.confirm(case, forecast)?,
    };
    match verdict {
        Verdict::Pass => entry.standing = Standing::Mended,
        Verdict::Fail(failure) if is_as_listed(failure.symptom) => {
            entry.standing = Standing::Failing
        }
        Verdict::Fail(failure) => entry.set_changed(format!(
            "its example {}: {}",
            failure.symptom.phrase(),
            failure.detail
        )),
        Verdict::Unsupported(..) | Verdict::Undecided => {}
    }
    Ok(())
}
