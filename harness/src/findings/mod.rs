//! From thousands of failures to a few findings.

mod ablate;
mod buckets;
mod exportable;
mod known;
mod merge;
pub mod shrink;
mod triage;

pub use buckets::{Buckets, Tally};
pub use exportable::{Exportable, Exporter, reach};
pub use known::{KnownEntry, KnownFailures, Screened, Standing};
pub use triage::Triage;

use crate::case::Signature;
use crate::oracle::condition::Condition;

use crate::oracle::{Failing, Symptom};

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
}

impl Finding {
    pub fn operator(&self) -> &'static Signature {
        self.failing.operator()
    }

    pub fn symptom(&self) -> Symptom {
        self.failing.failure.symptom
    }
}
