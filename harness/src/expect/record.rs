//! What `--update` saw of each operator: how many cases were judged, and which of them failed how.
//!
//! A condition is often wider than its bug. The record tells a case that has always failed from one
//! that a new bug has broken.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::Expectations;
use crate::generate::{GENERATORS, Suite};
use crate::oracle::Failure;
use crate::oracle::traits::{CallTraits, INVALID};
use crate::support::rng::Rng;
use crate::support::share::Share;

/// Failures are recorded among this many of an operator's cases.
pub const MOST_CASES: u64 = 10_000;
const LETTERS: &[u8; 52] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub judged: Share,
    pub seed: u64,
    /// `None` unless it was one whole run with a fixed number of cases.
    pub run: Option<RunKey>,
    /// `None` if none failed, or if the operator draws at random.
    pub failed: Option<Failures>,
}

/// Tells whether two runs had the same cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunKey {
    /// Of what fixes a single call: the generators, the seed and the scope.
    pub calls: u32,
    pub profile: u16,
    /// Of the operators and the number of cases.
    extent: u16,
}

impl RunKey {
    pub fn new(
        suite: &Suite,
        Expectations { scope, profile, .. }: &Expectations,
        cases: u64,
    ) -> Self {
        let operators: String = suite.operators.iter().map(|operator| operator.name).collect();
        Self {
            calls: Rng::new(suite.seed, "", GENERATORS ^ scope.digest()).next() as u32,
            profile: Rng::new(0, &profile.to_string(), 0).next() as u16,
            extent: Rng::new(0, &operators, cases).next() as u16,
        }
    }
}

impl fmt::Display for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}{:04x}{:04x}", self.calls, self.profile, self.extent)
    }
}

impl FromStr for RunKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let key = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).ok_or(DAMAGED)?;
        Ok(Self { calls: (key >> 32) as u32, profile: (key >> 16) as u16, extent: key as u16 })
    }
}

const DAMAGED: &str = "this is not what --update wrote; remove the line, and update again";

/// One character for the way in which a case fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u8);

impl Mark {
    /// An error within the plain tolerances, whose digits may depend on the machine.
    pub const SMALL: Self = Self(b'.');
    /// It fails in one way or another.
    pub const ANY: Self = Self(b'!');

    pub fn of(failure: &Failure, traits: CallTraits) -> Self {
        match failure.symptom.family() as u64 {
            // How an invalid call goes wrong is left to chance.
            _ if traits.set.contains(INVALID) => Self::ANY,
            _ if !failure.plain => Self::SMALL,
            symptom => Self(LETTERS[Rng::new(symptom, "", failure.digest.coarse).below(52)]),
        }
    }
}

/// The failures among an operator's first cases. As text, a number stands for that many cases that did not fail.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failures {
    pub cases: u64,
    /// By the case's number among its operator's.
    pub marks: BTreeMap<u64, Mark>,
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut next = 0;
        for (&ordinal, mark) in &self.marks {
            if ordinal > next {
                write!(f, "{}", ordinal - next)?;
            }
            write!(f, "{}", char::from(mark.0))?;
            next = ordinal + 1;
        }
        if self.cases > next { write!(f, "{}", self.cases - next) } else { Ok(()) }
    }
}

impl FromStr for Failures {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut failures, mut gap) = (Self::default(), 0);
        for byte in text.bytes() {
            match byte {
                _ if failures.cases + gap > MOST_CASES => return Err(DAMAGED.into()),
                b'0'..=b'9' => gap = gap * 10 + u64::from(byte - b'0'),
                b'a'..=b'z' | b'A'..=b'Z' | b'.' | b'!' => {
                    failures.cases += std::mem::take(&mut gap) + 1;
                    failures.marks.insert(failures.cases - 1, Mark(byte));
                }
                _ => return Err(DAMAGED.into()),
            }
        }
        failures.cases += gap;
        Ok(failures)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_read_back_as_they_are_written() {
        let failures: Failures = "a12.Z!30".parse().unwrap();
        assert_eq!(failures.cases, 46);
        assert_eq!(Vec::from_iter(failures.marks.keys().copied()), [0, 13, 14, 15]);
        assert_eq!(failures.to_string(), "a12.Z!30");
        assert!("9".repeat(30).parse::<Failures>().is_err() && "a-b".parse::<Failures>().is_err());
    }
}
