//! A case together with what the oracle knows of it.

use super::traits::CallTraits;
use super::{Failure, Forecast};
use crate::case::{Case, Signature, Source};
use crate::ops::{Context, Rejection};

/// A case that is ready to run and be judged.
#[derive(Clone, Debug)]
pub struct Problem {
    pub case: Case,
    pub forecast: Forecast,
}

/// A case together with the way in which it fails.
#[derive(Clone, Debug)]
pub struct Failing {
    pub case: Case,
    pub forecast: Forecast,
    pub failure: Failure,
}

impl Failing {
    pub fn traits(&self) -> CallTraits {
        CallTraits::of(&self.case, self.failure.node)
    }

    pub fn operator(&self) -> &'static Signature {
        self.case.nodes[self.failure.node].operator
    }

    /// Whether the program's outputs can be written down for a tool with plain tolerances.
    pub fn is_pinned(&self) -> bool {
        self.case.outputs.iter().all(|&id| self.forecast.pinned(self.failure.step, id).is_some())
    }
}

/// Why every backend must refuse the case, if it must. PyTorch skips many checks on empty tensors.
pub fn invalidity(context: Context, case: &Case) -> Option<&'static str> {
    if case.breaks_constraint() {
        return Some("a size is not the multiple that the program declares");
    }
    let has_empty = case
        .tensors
        .iter()
        .any(|tensor| tensor.shape.contains(&0) && !matches!(tensor.source, Source::Result));
    match Forecast::fit_under(context, &mut case.clone()) {
        Err(Rejection::Invalid(why)) if !has_empty => Some(why),
        _ => None,
    }
}
