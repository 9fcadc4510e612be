//! The cases that go through an exporter: their batches, their quantizer, and which part is at fault.

use anyhow::Result;

use super::Checker;
use crate::backend::Export;
use crate::case::{Case, Signature};
use crate::oracle::{Forecast, LEFT_OUT, Problem, Verdict, fixture};

/// A case of more elements is exported alone.
const MOST_BATCHED: usize = 1 << 16;

impl Checker {
    pub fn exports(&self, case: &Case) -> bool {
        self.capabilities.exports() || (self.capabilities.has_exporter && case.export.is_some())
    }

    /// Has a backend that exports or compiles its programs do so for these cases together.
    pub fn prepare<'a>(&mut self, cases: impl Iterator<Item = &'a Case>) -> Result<()> {
        if self.pipelines() {
            return Ok(());
        } else if !self.capabilities.exports() {
            return self.merge(cases);
        }
        // Each case of a batch runs all of the others too.
        let cases = cases
            .filter(|case| case.elements() <= MOST_BATCHED && self.intake.skip(case).is_none());
        let (waiting, ready): (Vec<_>, Vec<_>) = cases.partition(|case| case.awaits_quantizer);
        let converted: Vec<_> = self.converted(&waiting)?.into_iter().flatten().collect();
        let mut programs = Vec::new();
        for case in ready.into_iter().chain(converted.iter().map(|it| &it.case)) {
            let exposed = (case.nodes.len() == 1 && !case.is_exposed()).then(|| case.exposed());
            programs
                .extend([case].into_iter().chain(&exposed).map(|it| self.graph.write(it).to_vec()));
        }
        self.runner.prepare(&programs)
    }

    /// What the backend's own quantizer makes of each case, or why that cannot be judged.
    pub(super) fn converted(&mut self, cases: &[&Case]) -> Result<Vec<Result<Problem, String>>> {
        let programs: Vec<_> = cases.iter().map(|case| self.graph.write(case).to_vec()).collect();
        let read = |text: String| match fixture::from_text(&text) {
            Ok(problem) if problem.case.is_quantized() => Ok(problem),
            Ok(_) => Err("the quantizer leaves it in floats".into()),
            Err(why) => Err(format!("the quantizer's graph cannot be judged: {why}")),
        };
        Ok(self.runner.quantize(&programs)?.into_iter().map(|text| text.and_then(read)).collect())
    }

    /// The call that a case which has just run counts for: one that reached the backend's own kernels, and
    /// if possible one of the `wanted` operator.
    pub fn tested_call(&self, case: &Case, wanted: &Signature) -> usize {
        let is_among = |names: &[String], node: usize| {
            names.iter().any(|it| it == case.nodes[node].operator.base_name())
        };
        let parts = self.runner.parts().filter(|_| self.exports(case));
        let doubt = |&node: &usize| match parts.filter(|parts| !parts.outside.is_empty()) {
            Some(parts) if is_among(&parts.outside, node) => 2,
            // The exporter has decomposed it, into calls on either side.
            Some(parts) if !is_among(&parts.inside, node) => 1,
            _ => 0,
        };
        let calls =
            case.float_calls().filter(|_| case.nodes[0].operator != wanted || parts.is_some());
        calls.min_by_key(|node| (doubt(node), case.nodes[*node].operator != wanted)).unwrap_or(0)
    }

    /// Like `try_case`, with every step of the exporter. For a graph that is delegated in part, a second
    /// export with no partitioner says which part is at fault.
    pub(super) fn try_as_a_user(&mut self, case: &Case, forecast: &Forecast) -> Result<Verdict> {
        let verdict = self.exporting(Export::Stock, |it| it.try_case(case, forecast))?;
        let outside = self.runner.parts().map(|parts| parts.outside.join(", ")).unwrap_or_default();
        let (Verdict::Fail(failure), false) = (&verdict, outside.is_empty()) else {
            return Ok(verdict);
        };
        let blame = match self.exporting(Export::Undelegated, |it| it.try_case(case, forecast))? {
            Verdict::Fail(other) if other.is_like(failure) => {
                "it fails with no partitioner too, so ExecuTorch itself is at fault"
            }
            Verdict::Pass => {
                "it passes with no partitioner, so the delegate or its passes are at fault"
            }
            _ => "it cannot be judged with no partitioner, so either part may be at fault",
        };
        let mut failure = failure.clone();
        failure.detail += &format!("{LEFT_OUT} {outside}; {blame}");
        Ok(Verdict::Fail(failure))
    }
}
