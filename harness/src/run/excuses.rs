//! The known failures, as they apply to stored cases.

use anyhow::Result;

use super::Run;
use crate::backend::Target;
use crate::case::Signature;
use crate::check::{Checked, Checker, Stored};
use crate::findings::{KnownFailures, Screened};
use crate::generate::Suite;
use crate::oracle::Verdict;

/// The most cases that are generated to see that a known failure is still as it was.
const VERIFYING: u64 = 1000;

pub struct Excuses<'a> {
    backend: &'a Target,
    pub known: KnownFailures<'a>,
    verified: Vec<&'static Signature>,
}

impl<'a> Excuses<'a> {
    pub fn start(
        backend: &'a Target,
        operators: &[&Signature],
        checker: &mut Checker,
    ) -> Result<Self> {
        let known = KnownFailures::start(&backend.expectations, operators, checker)?;
        Ok(Self { backend, known, verified: Vec::new() })
    }

    /// Counts a stored case, and says whether it failed as the expectation file allows.
    pub fn allow(
        &mut self,
        checker: &mut Checker,
        stored: &Stored,
        checked: &Checked,
    ) -> Result<bool> {
        let Some(failing) = &checked.failing else {
            let passed = stored.fixture().filter(|_| checked.verdict == Verdict::Pass);
            passed.inspect(|fixture| self.known.count_pass(&fixture.case, false));
            return Ok(false);
        };
        // One fixture cannot show that a wide condition now holds another bug. Generated cases can.
        let operator = failing.operator();
        if self.known.covers_loosely(failing) && !self.verified.contains(&operator) {
            self.verified.push(operator);
            let record = self.backend.expectations.recorded.get(operator.name);
            let mut suite = Suite::of_one(operator, record.map_or(1, |it| it.seed));
            let cases = record.map_or(VERIFYING, |it| it.judged.of.min(VERIFYING));
            super::fit_mix(&mut suite, self.backend, super::Budget::Cases(cases), 1)?;
            let run = Run::plain(self.backend, &suite, cases, checker.limits);
            self.known.withdraw_changed(&run.verify(checker)?);
        }
        let screened = self.known.screen(checker, failing.clone())?;
        if let Screened::Known(failing) = &screened {
            self.known.count_failure(failing, None);
        }
        Ok(matches!(screened, Screened::Known(_)))
    }
}
