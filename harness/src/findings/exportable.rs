//! Whether an ordinary `torch.export` produces a case's program. Users meet those bugs first.

use anyhow::Result;
use opgauge_runtime::internal::worker::{File, Request};
use serde::{Deserialize, Serialize};

use crate::backend::{Ending, Session, Target};
use crate::case::{Arg, Case};
use crate::format::pte::Lowerer;
use crate::ops::Operator;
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

/// The answer, and the reason for it.
pub type Reach = (Exportable, String);

/// The operators that ExecuTorch 1.6.0's exporter decomposes or replaces.
const REWRITTEN: [&str; 33] = [
    "_d2h_copy.out",
    "_h2d_copy.out",
    "_to_copy.out",
    "arange.out",
    "clone.out",
    "empty.out",
    "fill.Scalar_out",
    "fill.Tensor_out",
    "floor_divide.out",
    "glu.out",
    "index_put_",
    "lift_fresh_copy.out",
    "logit.out",
    "masked_fill.Scalar_out",
    "ones.out",
    "pixel_shuffle.out",
    "pixel_unshuffle.out",
    "reflection_pad1d.out",
    "reflection_pad2d.out",
    "reflection_pad3d.out",
    "replication_pad1d.out",
    "replication_pad2d.out",
    "replication_pad3d.out",
    "roll.out",
    "rsub.Scalar_out",
    "select_scatter.out",
    "squeeze_copy.dim_out",
    "stack.out",
    "t_copy.out",
    "transpose_copy.int_out",
    "tril.out",
    "var.out",
    "zeros.out",
];

/// What can be said without the exporter.
fn by_rule(case: &Case) -> Reach {
    if case.expects_error() {
        return (Exportable::No, "PyTorch refuses the call".into());
    }
    if let Some(node) =
        case.nodes.iter().find(|node| REWRITTEN.contains(&node.operator.short_name()))
    {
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
        && CallTraits::of(case, 0).set & unsettled == TraitSet::NONE
        && node.written().count() == node.results.len();
    // The exporter puts a conversion before an elementwise call whose result has another dtype.
    let keeps_dtype = node.operands().all(|id| {
        node.results.iter().any(|&result| case.tensors[result].dtype == case.tensors[id].dtype)
    });
    let operator = Operator::of(node.operator);
    if is_ordinary && operator.computes() && (keeps_dtype || !operator.broadcasts()) {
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
pub struct Exporter {
    backend: Target,
    session: Session,
}

impl Exporter {
    pub fn start(python: Option<std::path::PathBuf>) -> Result<Self> {
        let backend = Target::exporter(python)?;
        Ok(Self { session: backend.start()?, backend })
    }

    /// Exports the same calls from PyTorch, and compares what their kernels would see.
    fn ask(&mut self, case: &Case) -> Result<Reach> {
        if case.expects_error() {
            return Ok(by_rule(case));
        }
        if case.inputs().any(|id| case.tensors[id].dynamic) {
            return Ok((Exportable::Unknown, "dynamic shapes are not put to the exporter".into()));
        }
        let (mut lowerer, inputs) = (Lowerer::default(), [case.input_tensors(0)]);
        let request = Request::new(File::Bytes(lowerer.lower(case).0), &inputs);
        Ok(match self.session.run(&request, self.backend.timeout)?.ending {
            Ending::Finished { .. } => {
                (Exportable::Yes, "the exporter produced the same calls".into())
            }
            Ending::Refused(difference) => (Exportable::No, format!("{difference:.200}")),
            Ending::Unsupported(why) => (Exportable::Unknown, format!("{why:.200}")),
            _ => (Exportable::Unknown, "the exporter gave no answer".into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::Suite;

    #[test]
    #[ignore = "needs ExecuTorch; ci/peers runs it"]
    fn peers_the_rules_say_what_the_exporter_does() {
        let mut exporter =
            Exporter::start(std::env::var_os("OPGAUGE_PYTHON").map(Into::into)).unwrap();
        let suite = Suite::new(&[], 1).unwrap();
        let cases = (0..642)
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
