//! Checks stored cases: fixtures and case folders.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opgauge_runtime::internal::worker::OwnKernels;

use crate::array::Array;
use crate::backend::Ending;
use crate::case::Signature;
use crate::generate::Generated;
use crate::judge::{Mismatch, compare_plainly};
use crate::model::Model;
use crate::shrink::Failing;
use crate::trial::{Bench, Limits};
use crate::verdict::{Failure, Symptom, Verdict};
use crate::{fixture, folder, tensor_file};

/// What a program with more than one operator is counted under.
pub const SEVERAL: &str = "(several operators)";

/// The fixtures and case folders at or below the paths, in a fixed order.
pub fn discover(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (mut found, mut visited) = (Vec::new(), HashSet::new());
    for path in paths {
        let mut is_empty = true;
        fs::metadata(path).with_context(|| path.display().to_string())?;
        let mut pending = vec![path.clone()];
        while let Some(path) = pending.pop() {
            // A link may lead back up the tree.
            if !visited.insert(fs::canonicalize(&path).with_context(|| path.display().to_string())?)
            {
                is_empty = false;
                continue;
            }
            if !path.is_dir() || path.join(folder::PROGRAM).exists() {
                is_empty = false;
                found.push(path);
                continue;
            }
            let entries = fs::read_dir(&path).and_then(|entries| {
                entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
            });
            let mut entries = entries.with_context(|| path.display().to_string())?;
            entries.retain(|entry| {
                !entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            });
            entries.retain(|entry| {
                entry.is_dir() || entry.extension().is_some_and(|extension| extension == "case")
            });
            entries.sort_by(|a, b| b.cmp(a));
            pending.extend(entries);
        }
        ensure!(!is_empty, "{}: there is no .case file or case folder here", path.display());
    }
    Ok(found)
}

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

    /// `program_timeout` is for a folder's program, which may be a whole model.
    pub fn check(&self, bench: &mut Bench, program_timeout: Duration) -> Result<Checked> {
        let mut checked = None;
        if let Some(Generated { case, forecast }) = &self.fixture {
            let verdict = bench.try_case(case, forecast)?;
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
            matches!(checked.verdict, Verdict::Fail(_) | Verdict::Unsupported(_))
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
        return Ok(Verdict::Unsupported(why));
    }
    let mut outcome = model.run(&mut bench.session, Limits { timeout, ..bench.limits })?;
    let fail = |symptom, detail| Failure {
        stderr: outcome.stderr.clone(),
        ..Failure::new(symptom, 0, detail)
    };
    if !matches!(outcome.ending, Ending::Finished { .. }) {
        return Ok(outcome
            .ending
            .clone()
            .symptom(&outcome.stderr)
            .map_or_else(Verdict::Unsupported, |(symptom, detail)| {
                Verdict::Fail(fail(symptom, detail))
            }));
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
