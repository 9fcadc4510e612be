//! From thousands of failures to a few findings.

mod ablate;
mod buckets;
mod enlarge;
mod exportable;
mod groups;
mod harm;
mod known;
mod merge;
pub mod shrink;
mod title;
mod triage;

pub use buckets::{Buckets, Tally};
pub use exportable::{Asking, Exportable, Exporter, Reach};
pub use groups::{Group, Sketch, group};
pub use harm::Harm;
pub use known::{KnownEntry, KnownFailures, Screened, Standing};
pub use triage::Triage;

use crate::case::{Case, Signature};
use crate::oracle::condition::Condition;
use crate::oracle::{Failing, Manner, Symptom};

/// One distinct bug.
#[derive(Clone, Debug)]
pub struct Finding {
    pub failing: Failing,
    pub condition: Condition,
    /// How many of the run's failures it explains.
    pub cases: u64,
    /// The case that it was shrunk from.
    pub origin: String,
    /// False if time ran out first, or the failure would not repeat.
    pub is_shrunk: bool,
    /// How its elements are wrong. It is small only if it was so before shrinking too.
    pub manner: Option<Manner>,
    /// A few more of its cases, as they were generated.
    pub others: Vec<Case>,
}

impl Finding {
    /// A failure as it came, which explains no case yet.
    pub fn new(failing: Failing, origin: String) -> Self {
        Self {
            condition: failing.traits().condition(),
            cases: 0,
            origin,
            is_shrunk: shrink::is_minimal(&failing.case),
            manner: failing.failure.manner(),
            others: Vec::new(),
            failing,
        }
    }

    /// Takes account of another of its failures.
    fn weigh_with(&mut self, other: Option<Manner>) {
        if self.manner.is_some_and(Manner::is_small) && other == Some(Manner::Gross) {
            self.manner = other;
        }
    }

    pub fn sketch(&self, reach: Exportable) -> Sketch<'_> {
        let Failing { case, forecast, failure } = &self.failing;
        Sketch {
            operator: self.operator().name,
            symptom: failure.symptom,
            condition: Some(self.condition.clone()),
            detail: &failure.detail,
            stderr: &failure.stderr,
            dtype: failure.evidence.as_ref().map(|it| it.dtype),
            manner: self.manner,
            is_plain: failure.plain,
            is_invalid: case.expects_error(),
            is_disputed: forecast.dispute.is_some(),
            fails_to_lower: failure.fails_to_lower,
            accepted_by: failure.accepted_by.as_deref(),
            pass: failure.pass.as_deref(),
            reach,
            cases: self.cases,
        }
    }

    pub fn operator(&self) -> &'static Signature {
        self.failing.operator()
    }

    pub fn symptom(&self) -> Symptom {
        self.failing.failure.symptom
    }
}
