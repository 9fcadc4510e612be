//! Faults that no call shows by itself, such as those of fusion and of memory that is reused.

use anyhow::Result;
use opgauge_runtime::Tensor;

use super::Locate;
use super::expose::Observed;
use super::replay::{Draft, replay};
use super::survey::{Ran, Suspect, execute, seen};
use crate::check::{Checker, verdict_if_stopped};
use crate::oracle::{Failing, Failure, Forecast, Symptom, Verdict};
use crate::tensor::Array;
use crate::tensor::Elements;
use crate::tensor::dtype::DType;

/// Operators whose results differ from one run to the next.
const UNREPEATABLE: [&str; 4] =
    ["aten::rand", "aten::native_dropout", "aten::empty", "dim_order_ops::_empty"];

/// How two runs of the same calls differ beyond what rounding at other points explains, if they do.
/// In a quantized model that moves some values by a whole step.
fn difference(ours: &[Tensor], theirs: &[Tensor], is_quantized: bool) -> Option<String> {
    if ours.len() != theirs.len() {
        return Some(format!("it has {} outputs, not {}", theirs.len(), ours.len()));
    }
    ours.iter().zip(theirs).enumerate().find_map(|(position, (ours, theirs))| {
        let (ours, theirs) = (Array::from_tensor(ours), Array::from_tensor(theirs));
        if (ours.dtype, &ours.shape) != (theirs.dtype, &theirs.shape) {
            return Some(format!("output {position} has another dtype or shape"));
        }
        let sizes = ours.data.iter().map(|number| number.to_f64().abs());
        let largest = sizes.filter(|size| size.is_finite()).fold(0.0, f64::max);
        let share =
            if is_quantized || matches!(ours.dtype, DType::F16 | DType::BF16) { 0.1 } else { 0.01 };
        let is_near = |at: &usize| {
            let (a, b) = (ours.data.get(*at), theirs.data.get(*at));
            a == b || (a.to_f64() - b.to_f64()).abs() <= share * largest
        };
        let at = (0..ours.data.len()).find(|at| !is_near(at))?;
        let [wanted, got] = [&ours, &theirs].map(|array| array.data.get(at).text(array.dtype));
        Some(format!("element {at} of output {position} is {got}, not {wanted}"))
    })
}

impl Locate<'_> {
    /// Runs the program as it is, and compares with `outputs`, which its calls gave one by one.
    pub(super) fn try_whole(&self, checker: &mut Checker, outputs: &[Tensor]) -> Result<Verdict> {
        let reply = self.model.run(&mut *checker.runner, checker.limits)?;
        let is_repeatable = (self.model.plan.operators.iter())
            .all(|name| !UNREPEATABLE.iter().any(|start| name.starts_with(start)));
        let failed = match verdict_if_stopped(&reply, 0) {
            None => difference(outputs, &reply.executions[0], self.is_quantized())
                .filter(|_| is_repeatable)
                .map(|how| (Symptom::Value, how)),
            Some(Verdict::Fail(failure)) => Some((failure.symptom, failure.detail)),
            Some(declined) => return Ok(declined),
        };
        Ok(failed.map_or(Verdict::Pass, |(symptom, detail)| {
            let detail = format!("no call fails alone, but in the whole model {detail}");
            Verdict::Fail(Failure { stderr: reply.stderr, ..Failure::new(symptom, 0, detail) })
        }))
    }

    /// The first call that fails when the one before it feeds it directly.
    pub(super) fn try_pairs(
        &self,
        checker: &mut Checker,
        observed: &Observed,
    ) -> Result<Option<Suspect>> {
        let (mut before, mut found) = (None::<Draft>, None);
        let _ = replay(self.model, |state, call| {
            let alone = state.extended(Draft::default(), call);
            let results = match (seen(observed, call), &alone) {
                (None, Some(alone)) => match execute(checker, &alone.case)? {
                    Ran::Gave(results) => Some(results),
                    _ => None,
                },
                (results, _) => results,
            };
            let pair = std::mem::replace(&mut before, alone)
                .filter(|_| found.is_none() && !crate::support::interrupt::is_requested())
                .and_then(|first| Some(state.extended(first, call)?.case))
                .filter(|case| {
                    case.nodes[1].operands().any(|id| case.nodes[0].results.contains(&id))
                });
            let (Some(case), Some(expected)) = (pair, &results) else { return Ok(results) };
            let is_suspect = match execute(checker, &case)? {
                Ran::Gave(together) => difference(expected, &together, false).is_some(),
                Ran::Unsupported => false,
                Ran::Failed(_) => true,
            };
            if let Some(forecast) = is_suspect.then(|| Forecast::of(&case).ok()).flatten()
                && let Some(failure) = checker.try_case(&case, &forecast)?.failure()
            {
                let failing = Failing { case, forecast, failure };
                found = Some(Suspect { call: call.number, failing, count: 1 });
            }
            Ok(results)
        })?;
        Ok(found)
    }
}
