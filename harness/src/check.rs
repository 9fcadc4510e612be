//! Checks stored cases: fixtures and case folders.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use opgauge_runtime::internal::worker::OwnKernels;

use crate::array::Array;
use crate::backend::{Backend, Ending};
use crate::case::{Case, Signature};
use crate::findings::{KnownFailures, Screened};
use crate::generate::{Generated, Suite};
use crate::judge::{Mismatch, compare_plainly};
use crate::model::Model;
use crate::run::Run;
use crate::shrink::Failing;
use crate::trial::{Bench, Limits};
use crate::verdict::{Failure, Skip, Symptom, Verdict};
use crate::{fixture, folder, tensor_file};

/// What a program with more than one operator is counted under.
pub const SEVERAL: &str = "(several operators)";

/// The most valid calls that are tried to see that a backend runs at all.
const CONTROLS: usize = 100;
/// The most cases that are generated to see that a known failure is still as it was.
const VERIFYING: u64 = 1000;

/// A stored case that has been read. A finding's folder has both parts.
pub struct Stored {
    program: Option<(Model, Option<tensor_file::Positioned>)>,
    fixture: Option<Generated>,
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
        let (mut model, expected) = folder::read(path, memory_limit)?;
        // A whole model has some calls that no backend makes its own.
        model.own_kernels = OwnKernels::Some;
        let fixture = Some(path.join(folder::FIXTURE)).filter(|path| path.exists());
        let fixture = fixture.map(|path| fixture::read(&path)).transpose()?;
        Ok(Self { program: Some((model, expected)), fixture })
    }

    pub fn fixture(&self) -> Option<&Generated> {
        self.fixture.as_ref()
    }

    /// Those of its fixture.
    pub fn operators(&self) -> impl Iterator<Item = &'static Signature> {
        self.fixture.iter().flat_map(|fixture| &fixture.case.nodes).map(|node| node.operator)
    }

    /// `program_timeout` is for a folder's program, which may be a whole model.
    pub fn check(&self, bench: &mut Bench, program_timeout: Duration) -> Result<Checked> {
        let mut checked = None;
        if let Some(Generated { case, forecast }) = &self.fixture {
            let mut verdict = bench.try_case(case, forecast)?;
            if verdict == Verdict::Pass && case.expects_error() && !runs_anything(bench, case)? {
                let why = "the backend refuses valid calls too, so this refusal shows nothing";
                verdict = Verdict::Unsupported(Skip::Declined, why.into());
            }
            let failing = verdict.clone().failure().map(|failure| Failing {
                case: case.clone(),
                forecast: forecast.clone(),
                failure,
            });
            let guilty = failing.as_ref().map_or(0, |failing| failing.failure.node);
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
            (Some((_, expected)), Some(checked)) if expected.is_none() || is_settled(&checked) => {
                Ok(checked)
            }
            (Some((model, expected)), _) => {
                let verdict = run_program(model, expected.as_ref(), bench, program_timeout)?;
                let operator = if let [only] = &model.plan.operators[..] { only } else { SEVERAL };
                Ok(Checked { operator: operator.into(), verdict, failing: None })
            }
            (None, checked) => checked.context("there is nothing to check"),
        }
    }
}

/// Whether the backend runs any valid call of an invalid case's operator. One that cannot even start refuses all.
fn runs_anything(bench: &mut Bench, invalid: &Case) -> Result<bool> {
    let suite = Suite { operators: vec![invalid.nodes[0].operator], seed: 1 };
    let scope = bench.expectations.scope.clone();
    let calls = (0..1000).map(|index| suite.first_call(index));
    for Generated { case, forecast } in
        calls.filter(|it| scope.excludes(&it.case).is_none()).take(CONTROLS)
    {
        if bench.has_finished {
            break;
        }
        bench.try_case(&case, &forecast)?;
    }
    Ok(bench.has_finished)
}

/// The known failures, as they apply to stored cases.
pub struct Excuses<'a> {
    backend: &'a Backend,
    pub known: KnownFailures<'a>,
    verified: Vec<&'static Signature>,
}

impl<'a> Excuses<'a> {
    pub fn start(
        backend: &'a Backend,
        operators: &[&Signature],
        bench: &mut Bench,
    ) -> Result<Self> {
        let known = KnownFailures::start(&backend.expectations, operators, bench)?;
        Ok(Self { backend, known, verified: Vec::new() })
    }

    /// Counts a stored case, and says whether it failed as the expectation file allows.
    pub fn allow(&mut self, bench: &mut Bench, stored: &Stored, checked: &Checked) -> Result<bool> {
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
            let suite = Suite { operators: vec![operator], seed: record.map_or(1, |it| it.seed) };
            let cases = record.map_or(VERIFYING, |it| it.judged.of.min(VERIFYING));
            let run = Run::plain(self.backend, &suite, cases, bench.limits);
            self.known.withdraw_changed(&run.verify(bench)?);
        }
        let screened = self.known.screen(bench, failing.clone())?;
        if let Screened::Known(failing) = &screened {
            self.known.count_failure(failing, None);
        }
        Ok(matches!(screened, Screened::Known(_)))
    }
}

fn run_program(
    model: &Model,
    expected: Option<&tensor_file::Positioned>,
    bench: &mut Bench,
    timeout: Duration,
) -> Result<Verdict> {
    let scope = &bench.expectations.scope;
    let mut operators = model.plan.operators.iter().filter_map(|name| Signature::named(name));
    let outside = operators.find_map(|operator| scope.excludes_operator(operator)).or_else(|| {
        let mut tensors = model.plan.tensors.iter();
        tensors.find_map(|spec| scope.excludes_tensor(spec.meta.dtype(), spec.meta.dim_order()))
    });
    if let Some(why) = outside {
        return Ok(Verdict::Unsupported(Skip::OutOfScope, why));
    }
    let mut outcome = model.run(&mut bench.session, Limits { timeout, ..bench.limits })?;
    let fail = |symptom, detail| Failure {
        stderr: outcome.stderr.clone(),
        ..Failure::new(symptom, 0, detail)
    };
    if !matches!(outcome.ending, Ending::Finished { .. }) {
        return Ok(outcome.ending.clone().symptom(&outcome.stderr).map_or_else(
            |why| Verdict::Unsupported(Skip::Declined, why),
            |(symptom, detail)| Verdict::Fail(fail(symptom, detail)),
        ));
    }
    let Some(expected) = expected.filter(|expected| !expected.is_empty()) else {
        return Ok(Verdict::Undecided);
    };
    let mut outputs: tensor_file::Positioned =
        model.positioned(outcome.executions.remove(0)).collect();
    for (position, expected) in expected {
        let Some(got) = outputs.remove(position) else {
            return Ok(Verdict::Fail(fail(
                Symptom::Shape,
                format!("there is no output {position}"),
            )));
        };
        let got = Array::from_tensor(&tensor_file::storable(got)?);
        if let Err(Mismatch { symptom, detail, evidence, .. }) =
            compare_plainly(|| format!("output {position}"), &Array::from_tensor(expected), &got)
        {
            return Ok(Verdict::Fail(Failure { evidence, ..fail(symptom, detail) }));
        }
    }
    Ok(Verdict::Pass)
}
