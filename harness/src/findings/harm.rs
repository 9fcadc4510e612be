//! How much a finding matters to those who run models on the backend.

use serde::Serialize;

use super::{Exportable, Sketch};
use crate::case::Set;
use crate::oracle::condition::Alternative;
use crate::oracle::traits::*;
use crate::oracle::{Manner, Symptom};
use crate::tensor::dtype::{DType, INDICES, MODEL_FLOATS};

const RARE: TraitSet =
    TraitSet::any_of(&[NAN, INFINITY, HUGE, TINY, EMPTY, FOREIGN_SCALAR, LARGE_BIAS]);

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Harm {
    Memory,
    Ordinary,
    Rare,
    LastDigits,
    InvalidCall,
    Refusal,
}

impl Harm {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Memory => "Memory errors",
            Self::Ordinary => "Wrong answers and crashes on ordinary inputs",
            Self::Rare => "Wrong answers and crashes on rare inputs",
            Self::LastDigits => "Last digits and signs of zero",
            Self::InvalidCall => "Invalid calls not refused",
            Self::Refusal => "Refusals",
        }
    }
}

impl Sketch<'_> {
    /// A stored program's errors, and those in older reports, are known only by the plain tolerances.
    pub fn is_small(&self) -> bool {
        self.manner.map_or(!self.is_plain && self.symptom == Symptom::Value, Manner::is_small)
    }

    pub fn harm(&self) -> Harm {
        match self.symptom {
            _ if self.is_invalid => Harm::InvalidCall,
            Symptom::Refused => Harm::Refusal,
            Symptom::Overrun | Symptom::Overread => Harm::Memory,
            _ if self.symptom == Symptom::ZeroSign || self.is_small() => Harm::LastDigits,
            _ if self.is_disputed || self.reach == Exportable::No => Harm::Rare,
            _ if self
                .condition
                .as_ref()
                .is_none_or(|it| it.alternatives.iter().any(|it| self.is_ordinary(it))) =>
            {
                Harm::Ordinary
            }
            _ => Harm::Rare,
        }
    }

    fn is_ordinary(&self, &Alternative { set, dtypes }: &Alternative) -> bool {
        let usual = MODEL_FLOATS.union(INDICES).with(DType::Bool);
        let is_quantized = self.signature().is_some_and(|it| it.set == Set::Quantized);
        let is_made = self.reach == Exportable::Yes || !set.contains(UNUSUAL_ORDER);
        (is_quantized || dtypes.without(usual) != dtypes) && is_made && !set.meets(RARE)
    }

    /// The worst is least.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        let is_milder =
            matches!(self.symptom, Symptom::Overread | Symptom::Flaky | Symptom::ZeroSign);
        (self.harm(), is_milder, self.reach)
    }
}
