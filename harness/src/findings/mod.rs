//! From thousands of failures to a few findings.

mod ablate;
mod export;
mod known;
mod pile;
mod triage;

pub use export::{Exportable, Exporter, reach};
pub use known::{KnownEntry, KnownFailures, Screened, Standing};
pub use pile::{Pile, Tally, cause};
pub use triage::Triage;

use crate::case::Signature;
use crate::condition::Condition;

use crate::shrink::Failing;
use crate::verdict::Symptom;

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
