//! The work of Python's `opgauge.check`: one kernel against its reference, on the kept fixtures and then on new cases.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use opgauge_runtime::internal::DEFAULT_MEMORY_LIMIT;
use serde::Deserialize;

use crate::backend::{Launch, Limits, TRACER, Target};
use crate::case::{MAX_FIXTURE_BYTES, Results, Signature, parse};
use crate::check::Checker;
use crate::define;
use crate::expect::Expectations;
use crate::findings::{Finding, Reach};
use crate::format::discover::discover;
use crate::generate::Suite;
use crate::ops::{Operator, Operators, Scale};
use crate::oracle::{Failing, Forecast};
use crate::report::{Entry, Report, stem};
use crate::run::{Budget, Coverage, Run};
use crate::support::files;
use crate::support::text::note;

/// `harness/python/opgauge/_check.py` writes it.
#[derive(Deserialize)]
pub struct Order {
    /// The kernel's own.
    name: String,
    /// The words that start the two workers.
    tracer: Vec<String>,
    worker: Vec<String>,
    expect: PathBuf,
    /// Where its fixtures are kept, but for the number of results at the end of the name.
    fixtures: Option<String>,
    /// What runs the check again.
    rerun: String,
    cases: Option<u64>,
    seed: u64,
    jobs: usize,
    timeout: f64,
}

pub fn check(order: &Order) -> Result<Report> {
    let start = Instant::now();
    let words = |words: &[String]| words.iter().map(Into::into).collect();
    define::load(Launch::new(TRACER, words(&order.tracer)).start()?)?;
    let operator = Operators::table().at(Operators::table().len() - 1);
    let mut backend = Target::of_worker(&order.name, words(&order.worker));
    backend.expectations = Expectations::read(&order.expect, backend.capabilities.numerics)?.into();
    let limits = Limits {
        timeout: Duration::try_from_secs_f64(order.timeout)?,
        memory: DEFAULT_MEMORY_LIMIT as u64,
    };
    let Results::Fixed(results) = operator.results else {
        unreachable!("a reference gives tensors")
    };
    let folder = order.fixtures.as_ref().map(|start| PathBuf::from(format!("{start}{results}")));

    let mut report = Report::new(&backend, order.name.clone(), order.seed);
    let kept = match folder.as_deref().filter(|it| files::list(it).is_ok_and(|all| !all.is_empty()))
    {
        Some(folder) => try_kept(&backend, limits, folder, &mut report.findings)?,
        None => Coverage::default(),
    };
    if report.findings.is_empty() {
        let suite = Suite::of_one(operator, order.seed);
        let run = Run {
            budget: budget(operator, order.cases),
            jobs: order.jobs,
            ..Run::plain(&backend, &suite, 0, limits)
        };
        let results = run.execute()?;
        report = Report::of_run(&run, &results);
        if results.findings.is_empty() {
            Operator::of(operator).definition.remarks().iter().for_each(note);
        }
        for finding in &results.findings {
            let path = folder.as_deref().and_then(|folder| {
                keep(finding, folder)
                    .map_err(|error| note(format_args!("a fixture is not kept: {error:#}")))
                    .ok()
            });
            let reach = Reach::by_rule(&backend, &finding.failing.case);
            report.findings.push(Entry::found(&backend, &path.unwrap_or_default(), finding, reach));
        }
    }
    report.cover(&kept);
    report.expectations = None;
    report.findings.iter_mut().for_each(|entry| entry.rerun.clone_from(&order.rerun));
    report.finish(start.elapsed().as_secs_f64());
    Ok(report)
}

fn budget(operator: &Signature, cases: Option<u64>) -> Budget<'static> {
    let (usual, least) = match Operator::of(operator).least_scale {
        Scale::Small | Scale::Tiled => (2000, 300),
        Scale::Large => (600, 100),
        Scale::Huge => (100, 30),
    };
    Budget::Brief { cases: cases.unwrap_or(usual), least: cases.unwrap_or(least) }
}

fn try_kept(
    backend: &Target,
    limits: Limits,
    folder: &Path,
    findings: &mut Vec<Entry>,
) -> Result<Coverage> {
    let (mut checker, mut coverage) = (Checker::start(backend, limits)?, Coverage::default());
    for path in discover(&[folder.into()])? {
        let parsed = parse(&files::read_text(&path, MAX_FIXTURE_BYTES)?, |name| {
            Operators::table().find(name)
        });
        let mut case = parsed.map_err(|error| anyhow!("{}:{error}", path.display()))?.0;
        // The check may have been given other ranges or another reference since.
        let forecast = match Forecast::fit(&mut case) {
            Ok(forecast) => forecast,
            Err(why) => {
                note(format_args!("{} is passed over: {why}", path.display()));
                continue;
            }
        };
        let verdict = checker.confirm(&case, &forecast)?;
        coverage.add(&case, 0, &verdict);
        if let Some(failure) = verdict.failure() {
            let (name, reach) =
                (case.nodes[0].operator.name.into(), Reach::by_rule(backend, &case));
            let failing = Failing { case, forecast, failure: failure.clone() };
            findings.push(Entry::stored(backend, &path, name, failure, Some((&failing, reach))));
        }
    }
    Ok(coverage)
}

/// It has no `expect` lines, since the reference says what is right.
fn keep(finding: &Finding, folder: &Path) -> Result<PathBuf> {
    let comment = format!(
        "The kernel {}\nWhen: {}",
        finding.symptom().phrase(),
        finding.condition.text(finding.operator())
    );
    files::write_fixture(folder, &stem(finding), finding.failing.case.fixture(&comment).as_bytes())
}
