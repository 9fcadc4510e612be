//! Whether an ordinary `torch.export` produces a case's program. Users meet those bugs first.

use std::time::Duration;

use anyhow::Result;
use opgauge_runtime::internal::codec::Value;
use serde::{Deserialize, Serialize};

use crate::backend::{Local, Tools};
use crate::case::{Arg, Case};
use crate::format::graph::Graph;
use crate::format::pte::Pte;
use crate::oracle::traits::{
    CallTraits, DYNAMIC, EMPTY, FOREIGN_SCALAR, GRAPH, INPUT_ORDER, MIXED_DTYPES, OUTPUT_ORDER,
    RANK_ZERO, TraitSet,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exportable {
    Yes,
    Unknown,
    No,
}

/// The worker's function. `harness/python/opgauge/_backends/export_check.py` says what it takes and gives.
const CHECK_EXPORT: &str = "opgauge.check_export";
const TIMEOUT: Duration = Duration::from_secs(120);

/// The answer, and the reason for it.
pub type Reach = (Exportable, String);

/// What can be said without the exporter.
fn by_rule(case: &Case) -> Reach {
    if case.expects_error() {
        return (Exportable::No, "PyTorch refuses the call".into());
    }
    if case.export.is_some() {
        return (Exportable::Yes, "the case goes through the exporter".into());
    }
    if let Some(node) = case.nodes.iter().find(|node| node.operator.is_rewritten) {
        return (
            Exportable::No,
            format!("the exporter rewrites {} in other operators", node.operator.name),
        );
    }
    let node = &case.nodes[0];
    let unsettled = DYNAMIC
        | EMPTY
        | FOREIGN_SCALAR
        | GRAPH
        | INPUT_ORDER
        | MIXED_DTYPES
        | OUTPUT_ORDER
        | RANK_ZERO;
    // The exporter gives a result that a mask leaves out another shape.
    let masks =
        node.args.iter().any(|arg| matches!(arg, Arg::Bools(mask) if mask.contains(&false)));
    let is_ordinary = !masks
        && node.operator.name.starts_with("aten::")
        && CallTraits::of(case, 0).set & unsettled == TraitSet::NONE
        && node.written().count() == node.results.len();
    // The exporter puts a conversion before an elementwise call whose result has another dtype.
    let keeps_dtype = node.operands().all(|id| {
        node.results.iter().any(|&result| case.tensors[result].dtype == case.tensors[id].dtype)
    });

    if is_ordinary && node.operator.computes && (keeps_dtype || !node.operator.broadcasts) {
        return (
            Exportable::Yes,
            "the exporter keeps such a call on row-major tensors as it is".into(),
        );
    }
    (Exportable::Unknown, "--export asks the exporter".into())
}

/// Asks the exporter if there is one, and goes by rule if not.
pub fn reach(case: &Case, exporter: Option<&mut Exporter>) -> Reach {
    match exporter.filter(|_| !crate::support::interrupt::is_requested()).map(|it| it.ask(case)) {
        Some(Ok(reach)) => reach,
        Some(Err(error)) => (Exportable::Unknown, format!("the exporter failed: {error:#}")),
        None => by_rule(case),
    }
}

/// ExecuTorch's real exporter, in a worker.
pub struct Exporter(Local);

impl Exporter {
    pub fn start(tools: &Tools) -> Result<Self> {
        tools.start_export_check().map(Self)
    }

    /// Exports the same calls from PyTorch, and compares what their kernels would see.
    fn ask(&mut self, case: &Case) -> Result<Reach> {
        if case.expects_error() || case.export.is_some() {
            return Ok(by_rule(case));
        }
        if case.inputs().any(|id| case.tensors[id].dynamic) {
            return Ok((Exportable::Unknown, "dynamic shapes are not put to the exporter".into()));
        }
        let mut graph = Graph::default();
        let mut pte = Pte::default();
        let inputs = case.input_tensors(0);
        let mut args = vec![Value::Bytes(graph.write(case)), Value::Bytes(pte.write(case).0)];
        args.extend(inputs.iter().map(|input| Value::Bytes(input.bytes())));
        Ok(match self.0.call(CHECK_EXPORT, args, TIMEOUT)?.blobs.first() {
            Some(answer) => serde_json::from_slice(answer)?,
            None => (Exportable::Unknown, "the exporter gave no answer".into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::Suite;

    #[test]
    #[ignore = "needs ExecuTorch; ci/peers runs it"]
    fn the_rules_say_what_the_exporter_does() {
        let mut exporter = Exporter::start(&Tools::from_environment()).unwrap();
        let suite = Suite::new(&[], 1).unwrap();
        let cases = suite
            .small_indices()
            .take(642)
            .map(|index| suite.first_call(index).case)
            .filter(|case| by_rule(case).0 == Exportable::Yes);
        let answers = cases.map(|case| (exporter.ask(&case).unwrap(), case));
        let wrong: Vec<_> = answers
            .filter(|((asked, _), case)| {
                (*asked == Exportable::Yes) != (by_rule(case).0 == Exportable::Yes)
            })
            .collect();
        let wrong: Vec<_> =
            wrong.iter().map(|((_, why), case)| format!("{why}\n{}", case.fixture(""))).collect();
        assert!(wrong.is_empty(), "{}", wrong.concat());
    }
}
