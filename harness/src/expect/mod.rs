//! What a backend declares of itself: its scope, its numeric profile, and its known failures.

mod fields;
mod groups;
mod read;
pub mod record;
mod scope;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;

use groups::example_key;
use record::{Record, RunKey};
pub use scope::Scope;
pub use write::{Addition, Revision};

use crate::bound::Numerics;
use crate::case::Signature;
use crate::generate::Suite;
use crate::oracle::condition::{Alternative, Condition};
use crate::oracle::traits::{CallTraits, INVALID};
use crate::oracle::{Problem, Symptom};
use crate::support::rng::Rng;
use crate::support::share::Share;

/// The version of the file format.
const VERSION: i64 = 1;
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Expectations {
    /// The file that they came from.
    pub path: Option<PathBuf>,
    /// Its text when it was read.
    text: String,
    pub scope: Scope,
    pub profile: Numerics,
    pub known: Vec<Known>,
    /// By the operator's full name.
    pub recorded: BTreeMap<&'static str, Record>,
}

/// A failure that does not fail the run, for as long as it lasts.
#[derive(Clone, Debug)]
pub struct Known {
    pub operator: &'static Signature,
    pub symptom: Symptom,
    pub condition: Condition,
    pub reason: String,
    /// It comes and goes, or changes its symptom, as reading stray memory does.
    pub is_flaky: bool,
    /// A case that shows it. Once this passes, the failure is mended.
    pub example: Option<Problem>,
    /// How many of the cases that meet its condition failed when it was written.
    pub fails: Option<Share>,
    /// For one of a group, the key in `[examples]` that has its example and its share, or would have.
    pub key: Option<String>,
    /// Zero until it is in the file.
    pub line: usize,
}

impl Expectations {
    /// The same for a file with other line endings, and empty if there is none.
    pub fn digest(&self) -> String {
        let digest = || format!("{:016x}", Rng::new(0, &self.text.replace("\r\n", "\n"), 0).next());
        self.path.as_ref().map_or_else(String::new, |_| digest())
    }

    /// Whether the file has known failures, and no record of how they fail on this suite's cases.
    pub fn records_other_cases(&self, suite: &Suite) -> bool {
        let calls = RunKey::new(suite, self, 0).calls;
        let mut runs = self.recorded.values().filter_map(|record| record.run);
        self.known.iter().any(|known| known.fails.is_some()) && !runs.any(|run| run.calls == calls)
    }

    /// Those of a backend that has no file.
    pub fn starting_from(profile: Numerics) -> Self {
        Self { profile, ..Self::default() }
    }
}

impl Known {
    pub fn covers(&self, operator: &Signature, symptom: Symptom, traits: CallTraits) -> bool {
        // How an invalid call goes wrong is left to chance.
        let is_invalid = traits.set.contains(INVALID);
        self.operator == operator
            && (self.is_flaky || is_invalid || self.symptom.family() == symptom.family())
            && self.alternative_for(traits).is_some()
    }

    /// A condition speaks of invalid calls only if it names them.
    pub fn alternative_for(&self, traits: CallTraits) -> Option<Alternative> {
        self.condition.alternatives.iter().copied().find(|it| {
            it.holds_for(traits) && it.set.contains(INVALID) == traits.set.contains(INVALID)
        })
    }
}
