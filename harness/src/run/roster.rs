//! The operators that a run has cases for, and the order of those cases.

use super::Unjudged;
use crate::check::Intake;
use crate::generate::Suite;

#[derive(Clone, Debug)]
pub struct Roster {
    /// Of the suite.
    operators: u64,
    /// The positions in the suite of those that the backend has, with some call in its scope.
    pub present: Vec<usize>,
    /// The others, with the reason.
    pub absent: Vec<(usize, Unjudged)>,
}

impl Roster {
    pub fn new(suite: &Suite, intake: &Intake) -> Self {
        let mut roster = Self {
            operators: suite.operators.len() as u64,
            present: Vec::new(),
            absent: Vec::new(),
        };
        for position in 0..suite.operators.len() {
            match intake.skip_operator(suite, position).as_ref().and_then(Unjudged::of) {
                Some(reason) => roster.absent.push((position, reason)),
                None => roster.present.push(position),
            }
        }
        roster
    }

    /// The index of a case by its number in the run. The present operators take turns.
    pub fn index(&self, number: u64) -> u64 {
        match self.present.len() as u64 {
            0 => u64::MAX,
            count => (number / count)
                .saturating_mul(self.operators)
                .saturating_add(self.present[(number % count) as usize] as u64),
        }
    }

    /// How many of a run's cases the operator at this position in the suite gets.
    pub fn share(&self, position: usize, cases: u64) -> u64 {
        let turn = self.present.binary_search(&position);
        turn.map_or(0, |turn| cases.saturating_sub(turn as u64).div_ceil(self.present.len() as u64))
    }
}
