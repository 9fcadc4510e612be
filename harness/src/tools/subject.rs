//! A backend's fixtures and operators as separate tests, for nextest and for pytest.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use opgauge_runtime::internal::DEFAULT_MEMORY_LIMIT;

use crate::backend::{Limits, Target};
use crate::case::Signature;
use crate::check::{Checked, Checker, Stored};
use crate::findings::{Asking, Exporter};
use crate::format::discover::discover;
use crate::generate::Suite;
use crate::oracle::{Problem, Skip, Verdict};
use crate::report::{Kind, Report, Required};
use crate::run::{Budget, Excuses, Run, Unjudged, fit_mix};
use crate::support::interrupt::{self, Interrupted};
use crate::trace;

#[derive(Clone)]
pub struct Settings {
    pub snapshots: Option<PathBuf>,
    /// For each operator.
    pub cases: u64,
    pub seed: u64,
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        // Test builds are slow, and tests run side by side.
        Self { snapshots: None, cases: 200, seed: 1, timeout: Duration::from_secs(30) }
    }
}

/// How a test ends that has not failed.
pub enum Outcome {
    Passed,
    Known,
    Unjudged(String),
}

/// Each test with its name: one for each stored case under `roots`, and one for each operator.
pub fn tests(roots: &[PathBuf], operators: &[&'static Signature]) -> Result<Vec<(String, Test)>> {
    let mut tests = Vec::new();
    for root in roots {
        let paths = discover(std::slice::from_ref(root))?.into_iter();
        tests.extend(paths.map(|path| (test_name(root, &path), Test::Stored(path))));
    }
    tests.extend(
        operators.iter().map(|it| (format!("operators::{}", it.short_name), Test::Operator(it))),
    );
    Ok(tests)
}

pub enum Test {
    Stored(PathBuf),
    Operator(&'static Signature),
}

/// The root's own name, then the path below it.
fn test_name(root: &Path, path: &Path) -> String {
    let below = path.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(path);
    let parts: Vec<_> = below.iter().map(|part| part.to_string_lossy()).collect();
    parts.join("::").trim_end_matches(".case").into()
}

pub struct Subject {
    pub backend: Target,
    pub settings: Settings,
}

impl Subject {
    fn limits(&self) -> Limits {
        Limits { timeout: self.settings.timeout, memory: DEFAULT_MEMORY_LIMIT as u64 }
    }

    fn is_required(&self, operator: &Signature) -> bool {
        Required::of(&self.backend.expectations, operator.name, None).is_some()
    }

    /// For each test, why it can be skipped, if that is known without running a case.
    pub fn absences<'a>(
        &self,
        tests: impl Iterator<Item = &'a Test>,
    ) -> Result<Vec<Option<String>>> {
        let intake = Checker::start(&self.backend, self.limits())?.intake;
        let absences = tests.map(|test| match test {
            Test::Operator(operator) if !self.is_required(operator) => {
                let skipped = intake.skip_operator(&Suite::of_one(operator, self.settings.seed), 0);
                skipped.as_ref().and_then(Unjudged::of).map(|it| it.why)
            }
            _ => None,
        });
        Ok(absences.collect())
    }

    /// For each test, whether it would judge nothing and may be skipped.
    pub fn skips<'a>(&self, tests: impl Iterator<Item = &'a Test>) -> Result<Vec<bool>> {
        // A hang is a verdict, so there is no need to wait it out.
        let limits = Limits {
            timeout: self.settings.timeout.min(self.backend.capabilities.timeout),
            ..self.limits()
        };
        let checker = &mut Checker::start(&self.backend, limits)?;
        let skips = tests.map(|test| match test {
            // An error is for the test itself to report.
            Test::Stored(path) => Stored::read(path, limits.memory).is_ok_and(|stored| {
                let checked = stored.check(checker, limits.timeout);
                checked
                    .is_ok_and(|it| !it.verdict.is_judged() && !self.is_lost(&stored, &it.verdict))
            }),
            Test::Operator(operator) => {
                let suite = Suite::of_one(operator, self.settings.seed);
                let intake = checker.intake.clone();
                let is_unjudged = |index| {
                    let (_, Problem { case, forecast }) = intake.case(&suite, index);
                    checker.try_case(&case, &forecast).is_ok_and(|verdict| !verdict.is_judged())
                };
                !self.is_required(operator)
                    && (intake.skip_operator(&suite, 0).is_some()
                        || (0..self.settings.cases).all(is_unjudged))
            }
        });
        Ok(skips.collect())
    }

    /// Whether a fixture cannot run for want of an operator that the expectation file counts on.
    fn is_lost(&self, stored: &Stored, verdict: &Verdict) -> bool {
        matches!(verdict, Verdict::Unsupported(Skip::Missing, _))
            && stored.fixture().is_some()
            && stored.operators().all(|operator| self.is_required(operator))
    }

    pub fn carry_out(&self, name: &str, test: &Test) -> Result<Outcome> {
        ensure!(!interrupt::is_requested(), Interrupted);
        let outcome = match test {
            Test::Stored(path) => self.check(name, path),
            Test::Operator(operator) => self.run(operator),
        };
        ensure!(!interrupt::is_requested(), Interrupted);
        outcome
    }

    fn check(&self, name: &str, path: &Path) -> Result<Outcome> {
        let stored = Stored::read(path, self.limits().memory)?;
        let mut checker = Checker::start(&self.backend, self.limits())?;
        let operators: Vec<_> = stored.operators().collect();
        let mut excuses = Excuses::start(&self.backend, &operators, &mut checker)?;
        let checked = stored.check(&mut checker, self.settings.timeout)?;
        if excuses.allow(&mut checker, &stored, &checked)? {
            return Ok(Outcome::Known);
        }
        let Checked { operator, verdict, .. } = checked;
        if let Some(Unjudged { why, .. }) = Unjudged::of(&verdict) {
            ensure!(!self.is_lost(&stored, &verdict), "{}: {why}", path.display());
            return Ok(Outcome::Unjudged(why));
        }
        if let Verdict::Fail(failure) = verdict {
            let (phrase, detail) = (failure.symptom.phrase(), failure.detail);
            bail!("{}: {operator} {phrase}: {detail}\n{}", path.display(), failure.stderr)
        }
        if let Some((folder, fixture)) = self.settings.snapshots.as_ref().zip(stored.fixture())
            && let Some(trace) =
                trace::snapshot(&mut *checker.runner, fixture, self.settings.timeout)?
        {
            let mut file = std::path::absolute(folder).context("the folder of snapshots")?;
            file.extend(name.split("::"));
            let mut settings = insta::Settings::clone_current();
            settings.set_snapshot_path(file.parent().unwrap_or(folder));
            settings.set_prepend_module_to_snapshot(false);
            settings.set_omit_expression(true);
            settings
                .bind(|| insta::assert_snapshot!(name.rsplit("::").next().unwrap_or(name), trace));
        }
        Ok(Outcome::Passed)
    }

    fn run(&self, operator: &'static Signature) -> Result<Outcome> {
        let (start, backend) = (Instant::now(), &self.backend);
        let mut suite = Suite::of_one(operator, self.settings.seed);
        fit_mix(&mut suite, backend, Budget::Cases(self.settings.cases), 1)?;
        let run = Run::plain(backend, &suite, self.settings.cases, self.limits());
        let results = run.execute()?;
        let mut report = Report::of_run(&run, &results);
        let mut exporter = Exporter::new(backend, self.limits(), Asking::None)?;
        let written = report.add_findings(
            backend,
            results.findings,
            results.poison,
            "opgauge-out".as_ref(),
            &mut exporter,
        );
        report.finish(start.elapsed().as_secs_f64());
        written.with_context(|| format!("\n{report}"))?;
        results.lost.map_or(Ok(()), Err)?;
        let is_wrong = report.blockers().iter().any(|blocker| blocker.kind != Kind::Incomplete);
        match report.counts.judged().count {
            _ if report.has_failed() || is_wrong => bail!("\n{report}"),

            0 => Ok(Outcome::Unjudged(report.why_unjudged(operator.name).into())),
            _ => report
                .incompleteness()
                .map_or(Ok(Outcome::Passed), |it| Err(anyhow::anyhow!(it.headline))),
        }
    }
}
