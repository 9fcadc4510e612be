//! Whether an ordinary `torch.export` leads to a finding. Users meet those bugs first.

use std::time::{Duration, Instant};

use anyhow::Result;
use opgauge_runtime::internal::codec::Value;
use serde::{Deserialize, Serialize};

use super::enlarge::enlarged;
use super::{Finding, Harm, group};
use crate::backend::{Limits, Local, Spec, Target};
use crate::case::{Arg, Case, Export, Set};
use crate::check::Checker;
use crate::format::graph::Graph;
use crate::format::pte::Pte;
use crate::oracle::traits::*;
use crate::oracle::{Failing, Failure, Forecast, Problem, Symptom, Verdict};
use crate::support::interrupt;

/// The worker's function. `harness/python/opgauge/_backends/export_check.py` says what it takes and gives.
const CHECK_EXPORT: &str = "opgauge.check_export";
const TIMEOUT: Duration = Duration::from_secs(120);
/// Unless told otherwise, it asks about this many groups, and begins no case after this time.
const WORST_GROUPS: usize = 15;
const USUAL_TIME: Duration = Duration::from_secs(15);
/// The answer is "no" only once this many of a finding's cases have been tried.
const SEVERAL: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exportable {
    Yes,
    Unknown,
    No,
}

#[derive(Clone, Debug)]
pub struct Reach {
    pub answer: Exportable,
    pub because: String,
    /// A case that was exported, and then failed.
    pub proof: Option<Failing>,
}

impl Reach {
    pub fn new(answer: Exportable, because: impl Into<String>) -> Self {
        Self { answer, because: because.into(), proof: None }
    }

    /// What can be said without asking the exporter.
    pub fn by_rule(backend: &Target, case: &Case) -> Self {
        if let Some(settled) = Self::settled(backend, case) {
            settled
        } else if is_kept(case) {
            Self::new(
                Exportable::Yes,
                "the exporter keeps such a call on row-major tensors as it is",
            )
        } else {
            Self::new(Exportable::Unknown, "--export asks the exporter")
        }
    }

    fn settled(backend: &Target, case: &Case) -> Option<Self> {
        if backend.capabilities.takes_onnx {
            return Some(Self::new(Exportable::Unknown, "the backend takes ONNX models"));
        }
        if case.expects_error() && !case.breaks_constraint() {
            return Some(Self::new(Exportable::No, "PyTorch refuses the call"));
        }
        if case.nodes.iter().any(|node| node.operator.set == Set::Defined)
            && !backend.capabilities.exports()
        {
            return Some(Self::new(Exportable::Unknown, "the operator is your own"));
        }
        if case.export.is_some() || backend.capabilities.exports() {
            return Some(Self::new(Exportable::Yes, "the case goes through the exporter"));
        }
        let name = case.nodes.iter().find(|node| node.operator.is_rewritten)?.operator.name;
        Some(Self::new(Exportable::No, format!("the exporter rewrites {name} in other operators")))
    }
}

/// Whether the exporter is known to keep the call as it is.
fn is_kept(case: &Case) -> bool {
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

    is_ordinary
        && node.operator.computes
        && !node.operator.is_rewritten
        && (keeps_dtype || !node.operator.broadcasts)
}

/// Which findings are put to the exporter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    None,
    /// The wrong answers and crashes of the worst groups, if the exporter is installed.
    Worst,
    All,
}

/// ExecuTorch's real exporter. It starts when it is first needed.
pub struct Exporter<'a> {
    backend: &'a Target,
    limits: Limits,
    asking: Asking,
    checker: Option<Checker>,
    /// For a backend that cannot export a case itself.
    comparer: Option<Local>,
}

impl<'a> Exporter<'a> {
    /// Fails if all findings are to be asked about, and cannot be.
    pub fn new(backend: &'a Target, limits: Limits, asking: Asking) -> Result<Self> {
        let must_compare = asking == Asking::All
            && !(backend.capabilities.has_exporter || backend.capabilities.takes_onnx);
        let comparer = must_compare.then(|| backend.tools.start_export_check()).transpose()?;
        Ok(Self { backend, limits, asking, checker: None, comparer })
    }

    /// For each of the findings.
    pub fn reaches(&mut self, findings: &[Finding]) -> Vec<Reach> {
        let mut reaches: Vec<_> =
            findings.iter().map(|it| self.reach(&it.failing, &it.others)).collect();
        // No model is exported for opgauge's own backends, nor for PyTorch.
        if self.asking != Asking::Worst
            || matches!(self.backend.spec, Spec::BuiltIn(_) | Spec::Torch(_))
        {
            return reaches;
        }
        let (deadline, mut asked) = (Instant::now() + USUAL_TIME, vec![false; findings.len()]);
        while Instant::now() < deadline {
            // Each answer may move a group up or down.
            let sketches: Vec<_> =
                findings.iter().zip(&reaches).map(|(it, reach)| it.sketch(reach.answer)).collect();
            let worst =
                group(&sketches).into_iter().take(WORST_GROUPS).filter(|it| it.harm <= Harm::Rare);
            let mut examples = worst.map(|group| group.findings[0]);
            let Some(at) =
                examples.find(|&at| !asked[at] && reaches[at].answer == Exportable::Unknown)
            else {
                break;
            };
            let Ok(reach) = self.ask(&findings[at].failing, &findings[at].others, Some(deadline))
            else {
                break;
            };
            (asked[at], reaches[at]) = (true, reach);
        }
        reaches
    }

    /// It goes by rule unless all findings are to be asked about.
    pub fn reach(&mut self, failing: &Failing, others: &[Case]) -> Reach {
        if self.asking != Asking::All || interrupt::is_requested() {
            return Reach::by_rule(self.backend, &failing.case);
        }
        self.ask(failing, others, None).unwrap_or_else(|error| {
            Reach::new(Exportable::Unknown, format!("the exporter failed: {error:#}"))
        })
    }

    fn ask(
        &mut self,
        failing: &Failing,
        others: &[Case],
        deadline: Option<Instant>,
    ) -> Result<Reach> {
        if let Some(settled) = Reach::settled(self.backend, &failing.case) {
            return Ok(settled);
        }
        anyhow::ensure!(!interrupt::is_requested(), interrupt::Interrupted);
        // An exported program's memory is not ours to lay out or to guard.
        let needs_memory = failing.traits().set.meets(OF_MEMORY);
        let runs = self.backend.capabilities.has_exporter;
        if runs && needs_memory && !is_kept(&failing.case) {
            return Ok(Reach::new(
                Exportable::Unknown,
                "it needs memory that an exported program may not have",
            ));
        } else if runs && needs_memory {
            return Ok(Reach::by_rule(self.backend, &failing.case));
        }
        if !runs && self.comparer.is_none() {
            self.comparer = Some(self.backend.tools.start_export_check()?);
        }
        let checker = match &mut self.checker {
            Some(checker) => checker,
            none => none.insert(Checker::start(self.backend, self.limits)?),
        };
        let own = &failing.case;
        let mut cases = vec![own.clone()];
        // Another trigger or dtype might bring in another bug.
        let traits = failing.traits();
        let others = others.iter().filter(|case| {
            let other = CallTraits::of(case, 0);
            traits.set.kinds().contains(other.set.kinds().of_tensors())
                && other.dtype.is_float() == traits.dtype.is_float()
        });
        for case in enlarged(failing).into_iter().chain(others.cloned()) {
            if !cases.contains(&case) {
                cases.push(case);
            }
        }
        let (mut tried, mut first) = (0, None);
        for (position, mut case) in cases.into_iter().enumerate() {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Ok(Reach::by_rule(self.backend, own));
            }
            let Ok(forecast) = Forecast::fit(&mut case) else { continue };
            if position > 0
                && !checker
                    .try_case(&case, &forecast)?
                    .failure()
                    .is_some_and(|it| is_alike(&it, failing))
            {
                continue;
            }
            let reach = match &mut self.comparer {
                Some(comparer) => compare(comparer, &case)?,
                None => export_and_run(checker, Problem { case, forecast }, failing)?,
            };
            if reach.answer == Exportable::Yes {
                return Ok(reach);
            }
            tried += usize::from(reach.answer == Exportable::No);
            first.get_or_insert(reach.because);
        }
        let because = first.unwrap_or_default();
        let is_unseen = runs
            && matches!(
                failing.failure.symptom,
                Symptom::Overrun | Symptom::Unwritten | Symptom::Flaky
            );
        Ok(match tried {
            _ if is_unseen => Reach::new(
                Exportable::Unknown,
                "such a failure may go unseen in an exported program",
            ),
            0 => Reach::new(Exportable::Unknown, because),
            SEVERAL.. => {
                Reach::new(Exportable::No, format!("of {tried} cases none is reached; {because}"))
            }
            _ => {
                Reach::new(Exportable::Unknown, format!("too few cases could be tried; {because}"))
            }
        })
    }
}

/// Misplaced elements give a wrong value at one size, and an overrun or a crash at another.
fn is_alike(one: &Failure, finding: &Failing) -> bool {
    let is_mild = |it: &Failure| matches!(it.symptom, Symptom::Refused | Symptom::ZeroSign);
    let is_of_layout = finding.traits().set.meets(INPUT_ORDER | OUTPUT_ORDER);
    one.is_like(&finding.failure) || (is_of_layout && !is_mild(one) && !is_mild(&finding.failure))
}

fn export_and_run(checker: &mut Checker, problem: Problem, like: &Failing) -> Result<Reach> {
    let Problem { case, forecast } = problem;
    let case = Case { export: Some(Export::default()), memory: Default::default(), ..case };
    Ok(match checker.try_case(&case, &forecast)? {
        Verdict::Fail(failure) if is_alike(&failure, like) => Reach {
            proof: Some(Failing { case, forecast, failure }),
            ..Reach::new(Exportable::Yes, "such a call fails after a plain export too")
        },
        Verdict::Fail(other) => {
            let because =
                format!("the exported call {}: {:.150}", other.symptom.phrase(), other.detail);
            Reach::new(Exportable::No, because)
        }
        Verdict::Pass => Reach::new(Exportable::No, "the exported call passes"),
        Verdict::Unsupported(_, why) => Reach::new(Exportable::No, why),
        Verdict::Undecided => Reach::new(Exportable::Unknown, "the exported call is undecided"),
    })
}

/// Exports the same calls from PyTorch, and compares what their kernels would see.
fn compare(comparer: &mut Local, case: &Case) -> Result<Reach> {
    if case.inputs().any(|id| case.tensors[id].dynamic) {
        return Ok(Reach::new(Exportable::Unknown, "dynamic shapes are not put to the exporter"));
    }
    let mut graph = Graph::default();
    let mut pte = Pte::default();
    let inputs = case.input_tensors(0);
    let mut args = vec![Value::Bytes(graph.write(case)), Value::Bytes(pte.write(case).0)];
    args.extend(inputs.iter().map(|input| Value::Bytes(input.bytes())));
    let (answer, because): (_, String) =
        match comparer.call(CHECK_EXPORT, args, TIMEOUT)?.blobs.first() {
            Some(answer) => serde_json::from_slice(answer)?,
            None => (Exportable::Unknown, "the exporter gave no answer".into()),
        };
    Ok(Reach::new(answer, because))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::Suite;

    #[test]
    #[ignore = "needs ExecuTorch; ci/peers runs it"]
    fn the_rules_say_what_the_exporter_does() {
        let mut comparer = crate::backend::Tools::from_environment().start_export_check().unwrap();
        let suite = Suite::new(&[], 1).unwrap();
        let cases = suite.small_indices().take(642).map(|index| suite.first_call(index).case);
        let answers =
            cases.filter(is_kept).map(|case| (compare(&mut comparer, &case).unwrap(), case));
        let wrong: Vec<_> = answers
            .filter(|(reach, _)| reach.answer != Exportable::Yes)
            .map(|(reach, case)| format!("{}\n{}", reach.because, case.fixture("")))
            .collect();
        assert!(wrong.is_empty(), "{}", wrong.concat());
    }
}
