//! Names the optimizer's pass that is to blame for a failure, by turning passes off.

use anyhow::Result;
use opgauge_runtime::internal::worker::ALL_PASSES;

use super::Checker;
use crate::case::Case;
use crate::oracle::{Failure, Forecast, Symptom};

/// For a failure that needs optimization, but none of the passes that have a name.
const UNNAMED: &str = "optimization";
/// Comes before the name of the pass, in the detail of a failure.
pub const NEEDS_PASS: &str = "; it needs ";
const MOST_NEEDED: usize = 4;

/// The search for the fewest passes that a failure needs.
struct Search<'a> {
    checker: &'a mut Checker,
    case: &'a Case,
    forecast: &'a Forecast,
    symptom: Symptom,
    innocent: Vec<&'a str>,
    needed: Vec<&'a str>,
}

impl<'a> Search<'a> {
    fn fails_without(&mut self, passes: &[&str]) -> Result<bool> {
        self.checker.without = [&self.innocent, passes].concat().join(" ");
        let ran = self.checker.run_once(self.case, self.forecast);
        self.checker.without.clear();
        Ok(ran?.0.failure().is_some_and(|it| it.symptom.family() == self.symptom.family()))
    }

    /// The innocent ones stay off, since two passes may make the same mistake.
    fn sort(&mut self, passes: &[&'a str]) -> Result<()> {
        match passes {
            _ if self.fails_without(passes)? => self.innocent.extend(passes),
            [only] => self.needed.push(only),
            _ => passes.chunks(passes.len().div_ceil(2)).try_for_each(|half| self.sort(half))?,
        }
        Ok(())
    }
}

impl Checker {
    pub(super) fn blame_pass(
        &mut self,
        case: &Case,
        forecast: &Forecast,
        failure: &mut Failure,
    ) -> Result<()> {
        let (description, symptom) = (self.intake.description.clone(), failure.symptom);
        let mut search = Search {
            checker: self,
            case,
            forecast,
            symptom,
            innocent: Vec::new(),
            needed: Vec::new(),
        };
        if description.passes.is_empty()
            || symptom == Symptom::Hang
            || search.fails_without(&[ALL_PASSES])?
        {
            return Ok(());
        }
        let all: Vec<_> = description.passes.iter().map(String::as_str).collect();
        // While a failure is shrunk, it needs the same ones again and again.
        let (suspects, others): (Vec<_>, Vec<_>) = all
            .iter()
            .copied()
            .partition(|&pass| search.checker.suspects.iter().any(|it| it == pass));
        if !suspects.is_empty() && search.fails_without(&others)? {
            search.innocent = others;
            suspects.chunks(1).try_for_each(|pass| search.sort(pass))?;
        } else {
            search.sort(&all)?;
            // What comes and goes seems to need many.
            if !(search.fails_without(&[])? && search.needed.len() <= MOST_NEEDED) {
                return Ok(());
            }
        }
        search.checker.suspects = search.needed.iter().map(|&it| it.into()).collect();
        // The earlier ones mostly just clear the way for the last.
        let guilty = search.needed.pop().unwrap_or(UNNAMED);
        failure.detail += &format!("{NEEDS_PASS}{guilty}");
        failure.detail.extend(search.needed.iter().map(|other| format!(", after {other}")));
        failure.pass = Some(guilty.into());
        Ok(())
    }
}
