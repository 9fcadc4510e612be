//! Checks stored cases: fixtures and case folders.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use opgauge_runtime::OwnKernels;

use super::{Checker, verdict_if_stopped};
use crate::backend::Limits;
use crate::case::{Poison, Signature};
use crate::format::folder;
use crate::format::pte::Model;
use crate::generate::Suite;
use crate::ops::Operators;
use crate::oracle::judge::{Mismatch, compare_plainly};
use crate::oracle::{Failing, Failure, Problem, Skip, Symptom, Verdict, fixture};
use crate::tensor::{Array, file};

/// What a program with more than one operator is counted under.
pub const SEVERAL: &str = "(several operators)";

/// The most valid calls that are tried to see that a backend runs at all.
const CONTROLS: usize = 100;

/// A stored case that has been read. A finding's folder has both parts.
pub struct Stored {
    program: Option<(Model, Option<file::Positioned>)>,
    fixture: Option<Problem>,
}

/// What came of a stored case.
pub struct Checked {
    pub operator: String,
    pub verdict: Verdict,
    /// The fixture, if that is what failed.
    pub failing: Option<Failing>,
}

impl Stored {
    pub fn read(path: &Path, memory_limit: u64) -> Result<Self> {
        if !path.is_dir() {
            return Ok(Self { program: None, fixture: Some(fixture::read(path)?) });
        }
        if folder::is_of_onnx(path) {
            return Self::read(&path.join(folder::FIXTURE), memory_limit);
        }
        let (mut model, expected) = folder::read(path, memory_limit)?;
        // A whole model has some calls that no backend makes its own.
        model.own_kernels = OwnKernels::Some;
        let fixture = Some(path.join(folder::FIXTURE)).filter(|path| path.exists());
        let fixture = fixture.map(|path| fixture::read(&path)).transpose()?;
        Ok(Self { program: Some((model, expected)), fixture })
    }

    /// Finds what is wrong with its files, and gives the operators of its fixture.
    pub fn preview(path: &Path, memory_limit: u64) -> Result<Vec<&'static Signature>> {
        if path.is_dir() {
            return Ok(Self::read(path, memory_limit)?.operators().collect());
        }
        Ok(fixture::preview(path)?.nodes.iter().map(|node| node.operator).collect())
    }

    pub fn fixture(&self) -> Option<&Problem> {
        self.fixture.as_ref()
    }

    /// Those of its fixture.
    pub fn operators(&self) -> impl Iterator<Item = &'static Signature> {
        self.fixture.iter().flat_map(|fixture| &fixture.case.nodes).map(|node| node.operator)
    }

    /// `program_timeout` is for a folder's program, which may be a whole model.
    pub fn check(&self, checker: &mut Checker, program_timeout: Duration) -> Result<Checked> {
        let mut checked = None;
        if let Some(Problem { case, forecast }) = &self.fixture {
            let mut verdict = checker.try_as_a_user(case, forecast)?;
            let operator = case.nodes[case.first_call()].operator;
            let is_recorded = checker.expectations.recorded.contains_key(operator.name);
            match verdict {
                Verdict::Pass if case.expects_error() && !runs_anything(checker, operator)? => {
                    let why = "the backend refuses valid calls too, so this refusal shows nothing";
                    let skip = if is_recorded { Skip::Missing } else { Skip::Declined };
                    verdict = Verdict::Unsupported(skip, why.into());
                }
                Verdict::Unsupported(Skip::Declined, why)
                    if is_recorded && !runs_anything(checker, operator)? =>
                {
                    verdict = Verdict::Unsupported(Skip::Missing, why);
                }
                _ => {}
            }
            let failing = verdict.clone().failure().map(|failure| Failing {
                case: case.clone(),
                forecast: forecast.clone(),
                failure,
            });
            let guilty = failing.as_ref().map_or(case.first_call(), |failing| failing.failure.node);
            checked = Some(Checked {
                operator: case.nodes[guilty].operator.name.into(),
                verdict,
                failing,
            });
        }
        let is_settled = |checked: &Checked| {
            matches!(checked.verdict, Verdict::Fail(_) | Verdict::Unsupported(..))
        };
        match (&self.program, checked) {
            (_, Some(checked)) if checker.capabilities.takes_onnx => Ok(checked),
            (Some((_, expected)), Some(checked)) if expected.is_none() || is_settled(&checked) => {
                Ok(checked)
            }
            (Some((model, expected)), _) => {
                let verdict = run_program(model, expected.as_ref(), checker, program_timeout)?;
                let operator = if let [only] = &model.plan.operators[..] { only } else { SEVERAL };
                Ok(Checked { operator: operator.into(), verdict, failing: None })
            }
            (None, checked) => checked.context("there is nothing to check"),
        }
    }
}

/// Whether the backend runs any valid call of an operator. One that cannot even start refuses all.
fn runs_anything(checker: &mut Checker, operator: &'static Signature) -> Result<bool> {
    let suite = Suite::of_one(operator, 1);
    let scope = checker.expectations.scope.clone();
    let calls = suite.small_indices().take(1000).map(|index| suite.first_call(index));
    for Problem { case, forecast } in
        calls.filter(|it| scope.excludes(&it.case).is_none()).take(CONTROLS)
    {
        if checker.working.contains(&operator.index) {
            break;
        }
        checker.try_case(&case, &forecast)?;
    }
    Ok(checker.working.contains(&operator.index))
}

fn run_program(
    model: &Model,
    expected: Option<&file::Positioned>,
    checker: &mut Checker,
    timeout: Duration,
) -> Result<Verdict> {
    let scope = &checker.expectations.scope;
    let mut operators =
        model.plan.operators.iter().filter_map(|name| Operators::table().named(name));
    let outside = operators.find_map(|operator| scope.excludes_operator(operator)).or_else(|| {
        let mut tensors = model.plan.tensors.iter();
        tensors.find_map(|spec| scope.excludes_tensor(spec.meta.dtype(), spec.meta.dim_order()))
    });
    if let Some(why) = outside {
        return Ok(Verdict::Unsupported(Skip::OutOfScope, why));
    }
    let mut reply = model.run(&mut *checker.runner, Limits { timeout, ..checker.limits })?;
    if let Some(verdict) = verdict_if_stopped(&reply, 0) {
        return Ok(verdict);
    }
    let fail = |symptom, detail| Failure {
        stderr: reply.stderr.clone(),
        ..Failure::new(symptom, 0, detail)
    };
    let Some(expected) = expected.filter(|expected| !expected.is_empty()) else {
        return Ok(Verdict::Undecided);
    };
    let mut outputs: file::Positioned = model.positioned(reply.executions.remove(0)).collect();
    for (position, expected) in expected {
        let Some(got) = outputs.remove(position) else {
            return Ok(Verdict::Fail(fail(
                Symptom::Shape,
                format!("there is no output {position}"),
            )));
        };
        let got = Array::from_tensor(&file::storable(got)?);
        if let Err(Mismatch { symptom, detail, evidence, .. }) = compare_plainly(
            || format!("output {position}"),
            &Array::from_tensor(expected),
            &got,
            Poison::default(),
        ) {
            return Ok(Verdict::Fail(Failure { evidence, ..fail(symptom, detail) }));
        }
    }
    Ok(Verdict::Pass)
}
