//! Keeps count of the known failures during a run, and says afterwards which are gone.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::Result;

use super::Known;
use crate::case::Case;
use crate::features::Traits;
use crate::findings::Finding;
use crate::generate::Generated;
use crate::report::{KnownEntry, Standing};
use crate::verdict::{Failure, Verdict};

pub struct Ledger<'a> {
    known: &'a [Known],
    /// Positions in `known`, by the operator's index.
    by_operator: HashMap<usize, Vec<usize>>,
    /// A failure counts for the first entry that covers it, and shows that all of those still hold.
    failures: Vec<AtomicU64>,
    is_seen: Vec<AtomicBool>,
    passes: Vec<AtomicU64>,
}

impl<'a> Ledger<'a> {
    pub fn new(known: &'a [Known]) -> Self {
        let mut by_operator = HashMap::<_, Vec<_>>::new();
        for (position, entry) in known.iter().enumerate() {
            by_operator.entry(entry.operator.index).or_default().push(position);
        }
        let zeros = || known.iter().map(|_| 0.into()).collect();
        let is_seen = known.iter().map(|_| false.into()).collect();
        Self { known, by_operator, is_seen, failures: zeros(), passes: zeros() }
    }

    fn entries(&self, operator: usize) -> impl Iterator<Item = (usize, &'a Known)> {
        let positions = self.by_operator.get(&operator).into_iter().flatten();
        positions.map(|&position| (position, &self.known[position]))
    }

    /// Notes a verdict, and says whether it is a known failure.
    pub fn note(&self, case: &Case, verdict: &Verdict) -> bool {
        match verdict {
            Verdict::Fail(failure) => self.excuse(case, failure, 1, |_| true),
            Verdict::Pass => {
                let mut traits = None;
                for (position, known) in self.entries(case.nodes[0].operator.index) {
                    if known.example.is_none()
                        && known.holds_for(*traits.get_or_insert_with(|| Traits::of(case, 0)))
                    {
                        self.passes[position].fetch_add(1, Relaxed);
                    }
                }
                false
            }
            _ => false,
        }
    }

    /// Whether failures that met no condition have shrunk to a known one, in its dtypes.
    pub fn explains(&self, finding: &Finding) -> bool {
        let Finding { failing, condition, cases, .. } = finding;
        self.excuse(&failing.case, &failing.failure, *cases, |known| {
            known.condition.dtypes.covers(condition.dtypes)
        })
    }

    fn excuse(
        &self,
        case: &Case,
        failure: &Failure,
        count: u64,
        fits: impl Fn(&Known) -> bool,
    ) -> bool {
        let (operator, mut traits) = (case.nodes[failure.node].operator, None);
        let found = self.entries(operator.index).filter(|(_, known)| {
            let traits = *traits.get_or_insert_with(|| Traits::of(case, failure.node));
            known.covers(operator, failure.symptom, traits) && fits(known)
        });
        let found = found.inspect(|(position, _)| self.is_seen[*position].store(true, Relaxed));
        let first = found.map(|(position, _)| position).min();
        first.map(|position| self.failures[position].fetch_add(count, Relaxed)).is_some()
    }

    /// Where each known failure of the chosen operators stands. One that no case showed has its example
    /// given to `run`, which answers `None` if the backend is gone.
    pub fn close(
        &self,
        is_chosen: impl Fn(&Known) -> bool,
        mut run: impl FnMut(&Generated) -> Result<Option<Verdict>>,
    ) -> Result<Vec<KnownEntry>> {
        let mut entries = Vec::new();
        for (position, known) in self.known.iter().enumerate().filter(|(_, each)| is_chosen(each)) {
            let cases = self.failures[position].load(Relaxed);
            let passes = if known.is_flaky { 0 } else { self.passes[position].load(Relaxed) };
            let standing = match &known.example {
                _ if self.is_seen[position].load(Relaxed) => Standing::Failing,
                _ if known.is_flaky || crate::interrupt::is_requested() => Standing::Unseen,
                Some(example) => match run(example)? {
                    Some(Verdict::Pass) => Standing::Mended,
                    Some(Verdict::Fail(_)) => Standing::Failing,
                    _ => Standing::Unseen,
                },
                None => Standing::after(passes),
            };
            entries.push(KnownEntry {
                operator: known.operator.name.into(),
                symptom: known.symptom,
                condition: known.condition.text(known.operator),
                reason: known.reason.clone(),
                line: known.line,
                cases,
                passes,
                standing,
            });
        }
        Ok(entries)
    }
}
