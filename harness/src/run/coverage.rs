//! How many cases came to each verdict, by operator and dtype.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use crate::case::{Case, Signature};
use crate::ops::Operators;
use crate::oracle::traits::call_dtype;
use crate::oracle::{Skip, Symptom, Verdict};
use crate::support::share::Share;
use crate::tensor::dtype::DType;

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
            Verdict::Unsupported(..) => &mut self.unsupported,
            Verdict::Undecided => &mut self.undecided,
        } += 1;
    }

    pub fn judged(self) -> Share {
        Share { count: self.pass + self.fail, of: self.total() }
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

/// Why some of an operator's cases were not judged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unjudged {
    pub kind: Skip,
    pub why: String,
}

impl Unjudged {
    pub fn of(verdict: &Verdict) -> Option<Self> {
        match verdict {
            Verdict::Unsupported(kind, why) => {
                Some(Self { kind: *kind, why: format!("{why:.200}") })
            }
            Verdict::Undecided => Some(Self {
                kind: Skip::Undecided,
                why: "the right answer is not known closely enough".into(),
            }),
            Verdict::Pass | Verdict::Fail(_) => None,
        }
    }

    /// Keeps the reason that tells most, whatever the order in which they come.
    pub fn offer_to<K: Ord>(self, reasons: &mut BTreeMap<K, Self>, key: K) {
        let kept = reasons.remove(&key).map_or(self.clone(), |old| old.max(self));
        reasons.insert(key, kept);
    }
}

/// Operators are known by their indices.
#[derive(Debug, Default)]
pub struct Coverage {
    /// By the operator, and the dtype that stands for the call.
    tiles: BTreeMap<(usize, DType), Tile>,
    unjudged: BTreeMap<usize, Unjudged>,
}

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
        // A graph may be turned down for another of its operators.
        if let Some(reason) = Unjudged::of(verdict).filter(|_| {
            case.nodes.len() == 1 || case.float_calls().count() == 1 && case.is_quantized()
        }) {
            reason.offer_to(&mut self.unjudged, node.operator.index);
        }
        let tile = self.tiles.entry((node.operator.index, call_dtype(case, node))).or_default();
        tile.counts.add(verdict);
        tile.refused +=
            u64::from(matches!(verdict, Verdict::Fail(it) if it.symptom == Symptom::Refused));
    }

    /// Notes why an operator gets no cases.
    pub fn leave_out(&mut self, operator: &Signature, reason: Unjudged) {
        reason.offer_to(&mut self.unjudged, operator.index);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static Signature, DType, Tile)> {
        self.tiles
            .iter()
            .map(|(&(index, dtype), &tile)| (Operators::table().at(index), dtype, tile))
    }

    pub fn unjudged(&self) -> impl Iterator<Item = (&'static Signature, &Unjudged)> {
        self.unjudged.iter().map(|(&index, reason)| (Operators::table().at(index), reason))
    }

    pub fn judged(&self) -> BTreeMap<usize, Share> {
        let mut judged = BTreeMap::<_, Share>::new();
        for (&(index, _), tile) in &self.tiles {
            *judged.entry(index).or_default() += tile.counts.judged();
        }
        judged
    }
}

impl AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        other.tiles.into_iter().for_each(|(key, tile)| *self.tiles.entry(key).or_default() += tile);
        other.unjudged.into_iter().for_each(|(key, why)| why.offer_to(&mut self.unjudged, key));
    }
}
