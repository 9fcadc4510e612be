//! How many cases came to each verdict, by operator and dtype.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use crate::case::{Case, Signature};
use crate::dtypes::DType;
use crate::features::call_dtype;
use crate::verdict::{Symptom, Verdict};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub pass: u64,
    pub fail: u64,
    pub unsupported: u64,
    pub undecided: u64,
}

impl Counts {
    pub fn add(&mut self, verdict: &Verdict) {
        *match verdict {
            Verdict::Pass => &mut self.pass,
            Verdict::Fail(_) => &mut self.fail,
            Verdict::Unsupported(_) => &mut self.unsupported,
            Verdict::Undecided => &mut self.undecided,
        } += 1;
    }

    pub fn total(self) -> u64 {
        self.pass + self.fail + self.unsupported + self.undecided
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [pass, fail, unsupported, undecided] =
            [self.pass, self.fail, self.unsupported, self.undecided].map(HumanCount);
        write!(f, "{pass} passed, {fail} failed, {unsupported} unsupported, {undecided} undecided")
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.pass += other.pass;
        self.fail += other.fail;
        self.unsupported += other.unsupported;
        self.undecided += other.undecided;
    }
}

/// By the operator's index, and the dtype that stands for the call.
#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<(usize, DType), Tile>);

/// One square of the heat map.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tile {
    #[serde(flatten)]
    pub counts: Counts,
    /// How many of the failures are refusals.
    pub refused: u64,
}

impl AddAssign for Tile {
    fn add_assign(&mut self, other: Self) {
        self.counts += other.counts;
        self.refused += other.refused;
    }
}

impl Coverage {
    pub fn add(&mut self, case: &Case, node: usize, verdict: &Verdict) {
        let node = &case.nodes[node];
        let tile = self.0.entry((node.operator.index, call_dtype(case, node))).or_default();
        tile.counts.add(verdict);
        tile.refused +=
            u64::from(matches!(verdict, Verdict::Fail(it) if it.symptom == Symptom::Refused));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static Signature, DType, Tile)> {
        self.0.iter().map(|(&(index, dtype), &tile)| (&Signature::all()[index], dtype, tile))
    }
}

impl AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, tile)| *self.0.entry(key).or_default() += tile);
    }
}
