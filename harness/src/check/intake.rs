//! Which cases a backend takes, as far as that is known before they run.

use std::sync::Arc;

use crate::backend::Description;
use crate::case::{Case, Signature};
use crate::expect::Expectations;
use crate::format::onnx;
use crate::generate::{Admits, Suite};
use crate::oracle::{Problem, Skip, Verdict};

#[derive(Clone)]
pub struct Intake {
    pub description: Arc<Description>,
    pub expectations: Arc<Expectations>,
    pub has_exporter: bool,
    pub takes_onnx: bool,
}

impl Intake {
    fn lacks(&self, operator: &Signature) -> Option<Verdict> {
        if self.takes_onnx && !onnx::has(operator) {
            return Some(Verdict::Unsupported(
                Skip::Missing,
                format!("ONNX has no form of {}", operator.name),
            ));
        }
        let why = || format!("the backend lacks {}", operator.name);
        (!self.description.has(operator.name)).then(|| Verdict::Unsupported(Skip::Missing, why()))
    }

    /// Why the case is not put to the backend, if it is not.
    pub fn skip(&self, case: &Case) -> Option<Verdict> {
        let outside = || {
            Some(Verdict::Unsupported(Skip::OutOfScope, self.expectations.scope.excludes(case)?))
        };
        match case.export {
            // The exporter decides which kernels the program needs.
            Some(_) if self.has_exporter => outside(),
            Some(_) if case.breaks_constraint() => Some(Verdict::Unsupported(
                Skip::Declined,
                "only an exported program constrains its sizes".into(),
            )),
            _ => case
                .nodes
                .iter()
                .find_map(|node| self.lacks(node.operator))
                .or_else(outside)
                .or_else(|| {
                    let why = self.takes_onnx.then(|| onnx::obstacle(case))??;
                    Some(Verdict::Unsupported(Skip::Declined, why.into()))
                }),
        }
    }

    /// Why none of an operator's cases is, if that is so. The operator is known by its position.
    pub fn skip_operator(&self, suite: &Suite, position: usize) -> Option<Verdict> {
        let (operator, scope) = (suite.operators[position], &self.expectations.scope);
        let outside = || match scope.excludes_operator(operator) {
            Some(why) => Some(why),
            None if (scope.digest() == 0 && !suite.mix.has_only_graphs())
                || self.admitting(|admits| suite.has_admitted(position as u64, admits)) =>
            {
                None
            }
            None if suite.mix.has_only_graphs() => {
                match self.skip(&suite.case(position as u64).case) {
                    Some(Verdict::Unsupported(_, why)) => Some(why),
                    _ => Some("the backend takes none of its graphs".into()),
                }
            }
            None => Some("none of 1,000 of its calls is inside the backend's scope".into()),
        };
        self.lacks(operator).or_else(|| Some(Verdict::Unsupported(Skip::OutOfScope, outside()?)))
    }

    /// The case with this index or a stand-in, and the index of that. If it takes none, it is the case itself.
    pub fn case(&self, suite: &Suite, index: u64) -> (u64, Problem) {
        self.admitting(|admits| suite.admitted(index, admits))
            .unwrap_or_else(|| (index, suite.case(index)))
    }

    fn admitting<T>(&self, work: impl FnOnce(Admits) -> T) -> T {
        let max_elements = self.expectations.scope.max_elements.unwrap_or(usize::MAX);
        work(Admits { max_elements, test: &|case| self.skip(case).is_none() })
    }
}
