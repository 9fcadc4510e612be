//! What a backend declares of itself: its scope, its numeric profile, and its known failures.

mod ledger;
mod read;
mod scope;
mod write;

use std::path::PathBuf;

pub use ledger::Ledger;
pub use scope::Scope;

use crate::backend::remote;
use crate::bound::Profile;
use crate::case::Signature;
use crate::condition::Condition;
use crate::features::{INVALID, Traits};
use crate::generate::Generated;
use crate::verdict::Symptom;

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
    pub profile: Profile,
    pub known: Vec<Known>,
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
    pub example: Option<Generated>,
    pub line: usize,
}

impl Expectations {
    /// Those of a backend that has no file.
    pub fn of_backend(name: &str) -> Self {
        let is_wgsl = remote::inner_name(name) == "webgpu";
        Self { profile: if is_wgsl { Profile::WGSL } else { Profile::STRICT }, ..Self::default() }
    }
}

impl Known {
    pub fn covers(&self, operator: &Signature, symptom: Symptom, traits: Traits) -> bool {
        // How an invalid call goes wrong is left to chance.
        let is_invalid = traits.features.contains(INVALID);
        self.operator == operator
            && (self.is_flaky || is_invalid || self.symptom.family() == symptom.family())
            && self.holds_for(traits)
    }

    /// A condition speaks of invalid calls only if it names them.
    fn holds_for(&self, traits: Traits) -> bool {
        let is_invalid = traits.features.contains(INVALID);
        self.condition.dtypes.contains(traits.dtype)
            && self.condition.alternatives.iter().any(|&needed| {
                traits.features.contains(needed) && needed.contains(INVALID) == is_invalid
            })
    }
}
