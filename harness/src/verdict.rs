//! What came of one case.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::array::{Number, Shape};
use crate::bound::Cell;
use crate::dtypes::DType;

/// How a backend failed, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Symptom {
    Value,
    Unwritten,
    Shape,
    Dtype,
    Overrun,
    Crash,
    Hang,
    Flaky,
    Refused,
}

impl Symptom {
    pub const NAMED: [(&str, Self); 9] = [
        ("value", Self::Value),
        ("unwritten", Self::Unwritten),
        ("shape", Self::Shape),
        ("dtype", Self::Dtype),
        ("overrun", Self::Overrun),
        ("crash", Self::Crash),
        ("hang", Self::Hang),
        ("flaky", Self::Flaky),
        ("refused", Self::Refused),
    ];

    /// One fault often leaves some elements unwritten and others wrong, so the two are grouped.
    pub fn family(self) -> Self {
        if self == Self::Unwritten { Self::Value } else { self }
    }

    pub fn phrase(self) -> &'static str {
        match self {
            Self::Value => "gives a wrong value",
            Self::Unwritten => "leaves output unwritten",
            Self::Shape => "gives a wrong shape",
            Self::Dtype => "gives a wrong dtype",
            Self::Overrun => "writes outside its output",
            Self::Crash => "crashes",
            Self::Hang => "hangs",
            Self::Flaky => "fails only sometimes",
            Self::Refused => "refuses a valid call",
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub symptom: Symptom,
    /// The guilty node, where the evidence names one; else the last.
    pub node: usize,
    pub step: usize,
    /// One line: the first bad element and its accepted range, the signal, or the refusal.
    pub detail: String,
    /// What the backend printed meanwhile.
    pub stderr: String,
    /// A tool with the plain tolerances would see it too.
    pub plain: bool,
    pub evidence: Option<Box<Evidence>>,
}

impl Failure {
    /// A plain failure of the first step, with nothing printed.
    pub fn new(symptom: Symptom, node: usize, detail: String) -> Self {
        Self { symptom, node, step: 0, detail, stderr: String::new(), plain: true, evidence: None }
    }
}

/// The elements of an output around the first wrong one.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub name: String,
    pub dtype: DType,
    pub shape: Shape,
    /// The row-major position of the first of `elements`.
    pub start: usize,
    /// What the backend gave, what is accepted, and whether it is wrong.
    pub elements: Vec<(Number, Cell, bool)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// Nothing was wrong, but the oracle accepts too much of the output for that to mean a lot.
    Undecided,
    Unsupported(String),
    Fail(Failure),
}

impl Verdict {
    pub fn failure(self) -> Option<Failure> {
        if let Self::Fail(failure) = self { Some(failure) } else { None }
    }
}
