//! The layers of a quantized model. A delegate has integer kernels only for a call with its stages around it.

use std::collections::HashMap;

use anyhow::Result;

use super::Locate;
use super::expose::Observed;
use super::replay::{Draft, replay};
use super::survey::{Survey, seen};
use crate::case::{Case, Stage};
use crate::check::Checker;
use crate::oracle::Forecast;
use crate::support::interrupt;

/// A layer may have its activation or its padding with it.
const MOST_FLOAT_CALLS: usize = 2;

/// Whether its last call ends a layer: one that is quantized statically ends in integers.
fn is_whole(case: &Case) -> bool {
    let last = &case.nodes[case.nodes.len() - 1];
    let is_dynamic = case.nodes.iter().any(|node| node.operator.stage == Some(Stage::Choose));
    last.quantizes_statically() || (is_dynamic && last.operator.stage.is_none())
}

impl Locate<'_> {
    /// Judges each layer on the operands that it has in the `observed` run.
    pub(super) fn try_layers(
        &self,
        checker: &mut Checker,
        observed: &Observed,
        survey: &mut Survey,
    ) -> Result<()> {
        // The calls that lead to each tensor, from the last stages before it.
        let mut open: HashMap<usize, Draft> = HashMap::new();
        let mut layers = Vec::new();
        let _ = replay(self.model, |state, call| {
            let mut draft = Draft::default();
            for tensor in state.tensors_of(call) {
                open.get(&tensor)
                    .filter(|_| !draft.has(tensor))
                    .inspect(|&earlier| draft.append(earlier));
            }
            match state.extended(draft, call) {
                Some(Draft { case, .. }) if is_whole(&case) => {
                    layers.extend(case.is_quantized().then_some((call.number, case)))
                }
                Some(draft)
                    if (0..draft.case.nodes.len().min(MOST_FLOAT_CALLS + 1))
                        .contains(&draft.case.float_calls().count()) =>
                {
                    open.extend(
                        state
                            .tensors_in(&call.written)
                            .into_iter()
                            .map(|tensor| (tensor, draft.clone())),
                    )
                }
                _ => {}
            }
            Ok(seen(observed, call))
        })?;
        for batch in layers.chunks(checker.capabilities.batch_size) {
            checker.prepare(batch.iter().map(|(_, case)| case))?;
            for (call, case) in batch.iter().take_while(|_| !interrupt::is_requested()) {
                let Ok(forecast) = Forecast::of(case) else { continue };
                let verdict = checker.try_case(case, &forecast)?;
                survey.note(*call, case.clone(), forecast, verdict);
            }
        }
        Ok(())
    }
}
