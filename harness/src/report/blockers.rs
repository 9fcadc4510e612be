//! What keeps a run from being green, besides its findings. Every form of the report shows all of it.

use serde::{Deserialize, Serialize};

use super::Report;
use crate::case::Set;
use crate::expect::Expectations;
use crate::expect::record::RunKey;
use crate::findings::Standing;
use crate::ops::Operators;
use crate::oracle::Skip;
use crate::run::Counts;
use crate::support::share::Share;

/// One shard may have no judged case of an operator by chance, unless it has this many.
const TELLING_CASES: u64 = 200;
/// In a short run, the undecided cases may outnumber the judged ones by this many by chance.
const FEW_UNDECIDED: u64 = 8;

/// What the expectation file asks of an operator's coverage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Required {
    /// `[scope]` names it.
    pub named: bool,
    /// How many of its cases were judged at the last update.
    pub recorded: Option<Share>,
    /// That was a run of the very same cases.
    pub same_cases: bool,
}

impl Required {
    pub fn of(expectations: &Expectations, operator: &str, run: Option<RunKey>) -> Option<Self> {
        let signature = Operators::table().named(operator)?;
        let is_in_scope = expectations.scope.excludes_operator(signature).is_none();
        let record = expectations.recorded.get(operator).filter(|_| is_in_scope);
        let required = Self {
            named: expectations.scope.named.contains(&signature),
            recorded: record.map(|record| record.judged),
            same_cases: run.is_some() && record.is_some_and(|record| record.run == run),
        };
        Some(required).filter(|required| *required != Self::default())
    }
}

/// Whether markedly fewer cases are judged. Graphs, which depend on the other operators, account for a few.
pub fn has_dropped(now: Share, before: Share, is_same_cases: bool) -> bool {
    match is_same_cases {
        true => {
            // A graph that fails counts under its guilty operator, so a fix moves judged cases about.
            let unjudged = |share: Share| share.of.saturating_sub(share.count);
            unjudged(now).saturating_sub(unjudged(before)) > (before.count / 50).max(2)
                || (now.count == 0 && before.count > 0)
        }
        false => before.exceeds(now) && now.rate() < 0.9 * before.rate(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Mended,
    Changed,
    Coverage,
    /// The run was cut short, or checked nothing.
    Incomplete,
}

#[derive(Clone, Debug, Serialize)]
pub struct Blocker {
    pub kind: Kind,
    /// Empty if it is about the whole run.
    pub operator: String,
    pub headline: String,
    pub detail: String,
}

impl Report {
    pub fn blockers(&self) -> Vec<Blocker> {
        let file = self.expectations.as_deref().unwrap_or_default();
        let outdated = self.known.iter().filter(|_| !self.is_updated).filter_map(|known| {
            let (kind, news) = match known.standing {
                Standing::Mended => (Kind::Mended, "now passes; remove it, or use --update".into()),
                Standing::Changed => (
                    Kind::Changed,
                    format!("has changed: {}", known.change.as_deref().unwrap_or_default()),
                ),
                Standing::Unseen | Standing::Failing => return None,
            };
            Some(Blocker {
                kind,
                operator: known.operator.clone(),
                headline: format!("{file}:{}: {} {news}", known.line, known.operator),
                detail: format!("when   {}\nreason {}", known.condition, known.reason),
            })
        });
        outdated.chain(self.gaps()).chain(self.incompleteness()).collect()
    }

    /// The operators that got less of a check than the expectation file asks for.
    fn gaps(&self) -> impl Iterator<Item = Blocker> {
        self.required.iter().filter(|_| !self.interrupted).filter_map(|(operator, required)| {
            let now = self.operators.get(operator).copied().unwrap_or_default().judged();
            let is_missing = self.unjudged.get(operator).is_some_and(|it| it.kind == Skip::Missing || (it.kind == Skip::OutOfScope && now.of == 0 && required.named));
            let is_whole = self.shard.of == 1;
            let is_unjudged = now.count == 0 && (is_whole || is_missing || now.of >= TELLING_CASES);
            let headline = match required.recorded {
                _ if required.named && is_unjudged => {
                    format!("{operator} is in the scope, but no case of it was judged")
                }
                Some(before) if is_missing || has_dropped(now, before, required.same_cases && is_whole) => {
                    format!("{operator} has lost coverage: {now} cases were judged, and {before} at the last update")
                }
                _ => return None,
            };
            let detail = format!("why    {}", self.why_unjudged(operator));
            Some(Blocker { kind: Kind::Coverage, operator: operator.clone(), headline, detail })
        })
    }

    pub fn why_unjudged(&self, operator: &str) -> &str {
        self.unjudged.get(operator).map_or("the run had too few cases", |reason| &reason.why)
    }

    /// A user's reference may be so sensitive to rounding that its ranges hold nearly any answer.
    fn vagueness(&self) -> Option<String> {
        let is_defined =
            |name: &str| Operators::table().named(name).is_some_and(|it| it.set == Set::Defined);
        let mut rows = self.dtypes.iter().filter(|(operator, _)| is_defined(operator));
        rows.find_map(|(operator, row)| {
            let mut tiles = row.iter().map(|(dtype, tile)| (dtype, tile.counts.undecided, tile.counts.judged().count));
            let (dtype, undecided, judged) = tiles.find(|&(_, undecided, judged)| undecided > if judged == 0 { 0 } else { judged + FEW_UNDECIDED })?;
            Some(format!(
                "too little was decided: in {undecided} of {} cases of {operator} in {dtype}, the reference's own rounding \
                 allows nearly any answer. Have it compute in f32, or narrow the ranges of its inputs",
                undecided + judged
            ))
        })
    }

    pub fn incompleteness(&self) -> Option<Blocker> {
        let Counts { unsupported, undecided, .. } = self.counts;
        let vagueness = self.vagueness();
        let headline = match &self.stopped {
            Some(why) => format!("the run did not finish: {why}"),
            None if self.interrupted => "the run was interrupted".into(),
            None if self.counts.judged().count > 0 || vagueness.is_some() => vagueness?,
            None if self.counts.total() == 0 => {
                "nothing was checked: the backend has none of the operators, or none in its scope"
                    .into()
            }
            None => format!(
                "nothing was checked: {unsupported} cases were unsupported and {undecided} undecided"
            ),
        };
        Some(Blocker {
            kind: Kind::Incomplete,
            operator: String::new(),
            headline,
            detail: String::new(),
        })
    }

    /// Whether the backend is at fault, as against a run that could not tell.
    pub fn has_failed(&self) -> bool {
        let counts = |blocker: &Blocker| match blocker.kind {
            Kind::Mended | Kind::Changed => true,
            Kind::Coverage => self.counts.judged().count > 0,
            Kind::Incomplete => false,
        };
        !self.findings.is_empty() || self.blockers().iter().any(counts)
    }
}
