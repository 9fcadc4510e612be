//! Compares the reports of two runs.

use std::fmt;

use super::blockers::has_dropped;
use super::combine::Index;
use super::{Entry, Report, VERSION};
use crate::oracle::Skip;
use crate::run::{Counts, Tile};
use crate::support::share::Share;
use crate::support::text::printable;
use crate::tensor::dtype::DTypes;

/// Fewer cases of a dtype may be there in one run and not in another by chance.
const TELLING_CASES: u64 = 10;

/// The findings of two reports, sorted by what became of them.
#[derive(Debug, Default, serde::Serialize)]
pub struct Comparison {
    version: u32,
    /// Among them are those that have spread to other dtypes, or to markedly more cases.
    new: Vec<Entry>,
    mended: Vec<Entry>,
    unchanged: Vec<Entry>,
    /// The later run has no such finding, but ran less of the operator, or excused its failures.
    unchecked: Vec<Entry>,
    /// The operators of both runs of which the later one judged markedly fewer cases.
    dropped: Vec<String>,
}

impl Comparison {
    pub fn of(before: &Report, after: &Report) -> Self {
        let [earlier, later] = [before, after].map(|report| Index::of(&report.findings));
        let counts = |report: &Report, operator: &str| report.operators.get(operator).copied();
        // Reports that do not have it counted what was out of scope as unsupported.
        let has_same_scope =
            before.digests.scope == after.digests.scope || before.digests.scope.is_empty();
        let was_checked = |entry: &Entry| {
            let skipped = counts(before, &entry.operator).map_or(0, |it| it.unsupported);
            counts(after, &entry.operator)
                .is_some_and(|it| it.pass > 0 && it.unsupported <= skipped && has_same_scope)
                && !after.known.iter().any(|known| {
                    known.cases > 0
                        && known.operator == entry.operator
                        && known.symptom.family() == entry.symptom.family()
                })
        };
        let is_same_cases = before.cases.is_some()
            && (before.cases, before.seed, before.shard) == (after.cases, after.seed, after.shard)
            && before.digests.harness == after.digests.harness
            && has_same_scope
            && before.operators.keys().eq(after.operators.keys());
        let has_spread = |entry: &Entry| {
            let dtypes = |entry: &Entry| entry.parsed_condition().map(|(it, _)| it.dtypes());
            let akin = |it: &&Entry| {
                it.operator == entry.operator && it.symptom.family() == entry.symptom.family()
            };
            let share = |report: &Report| Share {
                count: report
                    .findings
                    .iter()
                    .filter(akin)
                    .map(|it| it.cases)
                    .fold(0, u64::saturating_add),
                of: counts(report, &entry.operator).unwrap_or_default().judged().count,
            };
            let alike = before.findings.iter().filter(akin).filter(|old| old.resembles(entry));
            let old_dtypes = alike.filter_map(dtypes).fold(DTypes::default(), DTypes::union);
            // On the same cases, only stray reads and random operators add a failure by chance.
            let (then, now) = (share(before).count, share(after).count);
            let has_grown = is_same_cases
                && now > then.saturating_add((then / 50).max(2))
                && !entry.is_by_chance();
            !entry.origin.is_empty()
                && (dtypes(entry).is_some_and(|new| !old_dtypes.covers(new))
                    || has_grown
                    || share(after).exceeds(share(before)))
        };
        let gone = before.findings.iter().filter(|entry| later.like(entry).is_none());
        let (mended, unchecked) = gone.cloned().partition(was_checked);
        let findings = after.findings.iter().cloned();
        let (unchanged, new) =
            findings.partition(|it| earlier.like(it).is_some() && !has_spread(it));

        let is_dropped = |(operator, now): &(&String, &Counts)| {
            let then = counts(before, operator).unwrap_or_default().judged();
            let reason = after.unjudged.get(*operator).map(|it| it.kind);
            let is_gone = then.count > 0 && now.judged().count == 0;
            let is_declined = reason >= Some(Skip::Declined) && now.total() >= then.of;
            // What the backend lacks, or leaves out of its scope, gets no cases at all.
            let is_left_out = reason.is_some() && now.total() == 0;
            let has_lost = |(dtype, tile): (&String, &Tile)| {
                let row = after.dtypes.get(*operator);
                tile.counts.judged().count >= TELLING_CASES
                    && row.is_none_or(|row| !row.contains_key(dtype))
            };
            let is_narrower =
                !has_same_scope && before.dtypes.get(*operator).into_iter().flatten().any(has_lost);
            has_dropped(now.judged(), then, is_same_cases)
                || (is_gone && (is_declined || is_left_out))
                || is_narrower
        };
        let dropped = after.operators.iter().filter(is_dropped).map(|(name, _)| name.clone());
        Self { version: VERSION, new, mended, unchanged, unchecked, dropped: dropped.collect() }
    }

    pub fn is_worse(&self) -> bool {
        !self.new.is_empty() || !self.dropped.is_empty()
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { new, mended, unchanged, unchecked, dropped, .. } = self;
        let lists =
            [("new", new), ("mended", mended), ("unchanged", unchanged), ("unchecked", unchecked)];
        for (word, entries) in lists.iter().rev() {
            for entry in *entries {
                let line = format!("{word:10} {} ({})", entry.headline(), entry.condition);
                writeln!(f, "{}", printable(&line))?;
            }
        }
        for operator in dropped {
            writeln!(
                f,
                "dropped    {}: markedly fewer of its cases were judged",
                printable(operator)
            )?;
        }
        let tally = lists.map(|(word, entries)| format!("{} {word}", entries.len()));
        writeln!(f, "{}", tally.join(", "))
    }
}
