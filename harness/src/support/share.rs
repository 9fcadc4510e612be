//! Counts out of a total, and whether one is markedly above another.

use std::fmt;
use std::ops::AddAssign;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Two samples of one share give a G statistic above this once in three million times.
const SIGNIFICANT: f64 = 25.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub count: u64,
    pub of: u64,
}

impl Share {
    /// One case, which counts or does not.
    pub fn one(counts: bool) -> Self {
        Self { count: counts.into(), of: 1 }
    }

    pub fn rate(self) -> f64 {
        self.count as f64 / self.of.max(1) as f64
    }

    /// Whether it is above the other by more than the choice of cases explains.
    pub fn exceeds(self, other: Self) -> bool {
        let log_likelihood = |Self { count, of }| {
            let parts = [count, of.saturating_sub(count)].into_iter().filter(|&part| part > 0);
            parts.map(|part| part as f64 * (part as f64 / of as f64).ln()).sum::<f64>()
        };
        let mut pooled = self;
        pooled += other;
        let g = 2.0 * (log_likelihood(self) + log_likelihood(other) - log_likelihood(pooled));
        self.rate() > other.rate() && g > SIGNIFICANT
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.of = self.of.saturating_add(other.of);
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.count, self.of)
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = text.split_once("of").and_then(|(count, of)| {
            Some(Self { count: count.trim().parse().ok()?, of: of.trim().parse().ok()? })
        });
        let why = || format!("expected a count such as \"3 of 40\", not {text:.40?}");
        share.filter(|share| share.count <= share.of).ok_or_else(why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case("400 of 400", "20 of 400", true)]
    #[case("30 of 400", "20 of 400", false)]
    #[case("2 of 2", "20 of 400", false)]
    #[case("20 of 400", "400 of 400", false)]
    #[case("47 of 47", "0 of 0", false)]
    fn only_a_marked_rise_exceeds(
        #[case] now: Share,
        #[case] before: Share,
        #[case] exceeds: bool,
    ) {
        assert_eq!(now.exceeds(before), exceeds);
    }
}
