//! What came of one case.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::bound::Cell;
use crate::support::rng::Rng;
use crate::tensor::dtype::{self, DType};
use crate::tensor::{Number, Shape};

/// How a backend failed, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    Value,
    Unwritten,
    Shape,
    Dtype,
    Overrun,
    Overread,
    Crash,
    Hang,
    Flaky,
    Refused,
    ZeroSign,
}

impl Symptom {
    pub const NAMED: [(&str, Self); 11] = [
        ("value", Self::Value),
        ("unwritten", Self::Unwritten),
        ("shape", Self::Shape),
        ("dtype", Self::Dtype),
        ("overrun", Self::Overrun),
        ("overread", Self::Overread),
        ("crash", Self::Crash),
        ("hang", Self::Hang),
        ("flaky", Self::Flaky),
        ("refused", Self::Refused),
        ("zero_sign", Self::ZeroSign),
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
            Self::Overread => "reads outside its input",
            Self::ZeroSign => "gives a zero the wrong sign",
            Self::Crash => "crashes",
            Self::Hang => "hangs",
            Self::Flaky => "fails only sometimes",
            Self::Refused => "refuses a valid call",
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMED[*self as usize].0)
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
    /// It is a refusal by a delegate's exporter.
    pub fails_to_lower: bool,
    /// The line of a profile that would accept it, once that has been looked for.
    pub accepted_by: Option<String>,
    /// The optimizer's pass without which it does not happen.
    pub pass: Option<String>,
    pub evidence: Option<Box<Evidence>>,
    pub digest: WrongValues,
}

/// Digests of an output's wrong elements, by which two runs of a case are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WrongValues {
    /// Of those beyond the plain tolerances, each to a few percent, so that other machines agree.
    pub coarse: u64,
    pub exact: u64,
}

impl WrongValues {
    pub fn add(&mut self, position: usize, number: Number, is_plain: bool) {
        // The factor keeps round numbers away from the steps between one rounded value and the next.
        let (coarse, exact) = match number {
            Number::Int(value) => (value as u64, value as u64),
            Number::Real(value) if value.is_nan() || value == 0.0 => {
                [u64::from(value != 0.0); 2].into()
            }
            Number::Real(value) => ((value * 0.9863).to_bits() >> 48, value.to_bits()),
        };
        let mix = |digest: u64, word| Rng::new(digest ^ position as u64, "", word).next();
        self.exact = mix(self.exact, exact);
        if is_plain {
            self.coarse = mix(self.coarse, coarse);
        }
    }
}

impl Failure {
    /// Whether it has the other's kind of symptom, and its cause.
    pub fn is_like(&self, other: &Self) -> bool {
        self.symptom.family() == other.symptom.family() && cause(self) == cause(other)
    }

    /// A plain failure of the first step, with nothing printed.
    pub fn new(symptom: Symptom, node: usize, detail: String) -> Self {
        Self {
            symptom,
            node,
            step: 0,
            detail,
            stderr: String::new(),
            plain: true,
            fails_to_lower: false,
            accepted_by: None,
            pass: None,
            evidence: None,
            digest: WrongValues::default(),
        }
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

/// Why a case was not judged. Of several reasons for one operator, the greatest tells most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    OutOfScope,
    Undecided,
    Declined,
    /// The backend does not have the operator.
    Missing,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// Nothing was wrong, but the oracle accepts too much of the output for that to mean a lot.
    Undecided,
    Unsupported(Skip, String),
    Fail(Failure),
}

impl Verdict {
    pub fn is_judged(&self) -> bool {
        matches!(self, Self::Pass | Self::Fail(_))
    }

    pub fn failure(self) -> Option<Failure> {
        if let Self::Fail(failure) = self { Some(failure) } else { None }
    }
}

/// In a detail, what follows this is about the rest of the graph.
pub const LEFT_OUT: &str = "; the delegate left out";

/// What tells it from others of its symptom: its guilty pass, or the gist of a refusal's or a crash's message.
pub fn cause(failure: &Failure) -> String {
    match (&failure.pass, failure.symptom) {
        (Some(pass), _) => pass.clone(),
        (_, Symptom::Refused | Symptom::Crash) => gist(&failure.detail),
        _ => String::new(),
    }
}

/// A message without numbers, addresses or dtypes.
pub fn gist(message: &str) -> String {
    let is_dtype = |word: &str| {
        dtype::parse(word).is_some()
            || ["Byte", "Char", "ComplexFloat", "ComplexDouble"].contains(&word)
    };
    let words = message.split(|c: char| !c.is_alphanumeric());
    words
        .filter(|word| {
            !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()) && !is_dtype(word)
        })
        .collect::<Vec<_>>()
        .join(" ")
}
