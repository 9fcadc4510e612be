//! Fixtures and generated suites as tests of your backend, for `cargo nextest` or `cargo test`.
//!
//! Give your crate a test with `harness = false`, and this as its source:
//!
//! ```no_run
//! use opgauge::testing::Tests;
//!
//! fn main() -> std::process::ExitCode {
//! #   let my_backend = opgauge_runtime::Registry::portable;
//!     Tests::new("mine", my_backend).fixtures("fixtures").snapshots("snapshots").main()
//! }
//! ```
//!
//! The test program starts itself again as the worker, so a kernel that crashes fails one test.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::{Arguments, Completion, Trial};
use opgauge_runtime::internal::DEFAULT_MEMORY_LIMIT;

use crate::backend::{Limits, Target, Tools, WORKER_VARIABLE, serve_built_in};
use crate::case::{Set, Signature};
use crate::check::{Checked, Checker, Stored};
use crate::findings::{Asking, Exporter};
use crate::format::discover::discover;
use crate::generate::Suite;
use crate::ops::Operators;
use crate::oracle::{Problem, Skip, Verdict};
use crate::report::{Kind, Report, Required};
use crate::run::{Budget, Excuses, Run, Unjudged, fit_mix};
use crate::support::interrupt::{self, Interrupted};
use crate::support::text::{printable, printable_lines, to_stderr};
use crate::trace;

type Make = Box<dyn FnOnce() -> Box<dyn opgauge_runtime::Backend>>;

/// The tests of one backend: `fixtures::NAME` for each fixture, and `operators::NAME` for each operator.
///
/// Paths are relative to the crate's folder. A test that would judge nothing is skipped, unless the
/// expectation file counts on its operator.
#[must_use]
pub struct Tests {
    name: String,
    make: Option<Make>,
    fixtures: Vec<PathBuf>,
    expect: Option<PathBuf>,
    settings: Settings,
}

#[derive(Clone)]
struct Settings {
    snapshots: Option<PathBuf>,
    cases: u64,
    seed: u64,
    timeout: Duration,
}

impl Tests {
    /// For a backend written in Rust. `make` runs only in the worker.
    pub fn new<B: opgauge_runtime::Backend + 'static>(
        name: &str,
        make: impl FnOnce() -> B + 'static,
    ) -> Self {
        Self { make: Some(Box::new(|| Box::new(make()))), ..Self::named(name) }
    }

    /// For any backend that `--backend` names, such as `plugin:kernels.c`.
    pub fn named(backend: &str) -> Self {
        // Test builds are slow, and tests run side by side.
        let timeout = Duration::from_secs(30);
        let settings = Settings { snapshots: None, cases: 200, seed: 1, timeout };
        Self { name: backend.into(), make: None, fixtures: Vec::new(), expect: None, settings }
    }

    /// Makes a test of each fixture and case folder at or below this path. A new one needs no rebuild.
    pub fn fixtures(mut self, path: impl Into<PathBuf>) -> Self {
        self.fixtures.push(path.into());
        self
    }

    /// Follows the backend's expectation file.
    pub fn expect(self, file: impl Into<PathBuf>) -> Self {
        Self { expect: Some(file.into()), ..self }
    }

    /// Also compares each deterministic fixture's trace with an insta snapshot in this folder.
    pub fn snapshots(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.snapshots = Some(folder.into());
        self
    }

    /// How many cases each operator's test generates; 200 by default. With 0 there are no such tests.
    pub fn cases(mut self, cases: u64) -> Self {
        self.settings.cases = cases;
        self
    }

    /// The seed of those cases; 1 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = seed;
        self
    }

    /// How long a small case may take before it counts as a hang; 30 seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Lists or runs the tests, as the program's arguments ask. Call it first in `main`.
    pub fn main(self) -> ExitCode {
        opgauge_runtime::compile::serve_if_helper();
        let outcome = match std::env::var_os(WORKER_VARIABLE) {
            Some(_) => self.serve().map(|()| ExitCode::SUCCESS),
            None => {
                let arguments = Arguments::from_args();
                let listening = interrupt::listen(Duration::ZERO).map_err(Into::into);
                let trials = listening.and_then(|()| self.trials(&arguments));
                trials.map(|trials| libtest_mimic::run(&arguments, trials).exit_code())
            }
        };
        outcome.unwrap_or_else(|error| {
            to_stderr(format_args!("error: {error:#}\n"));
            ExitCode::from(2)
        })
    }

    fn serve(self) -> Result<()> {
        match self.make {
            Some(make) => Ok(opgauge_runtime::serve(&self.name, &mut *make())?),
            None => serve_built_in(&self.name),
        }
    }

    fn backend(&self) -> Result<Target> {
        let name = match self.make {
            Some(_) => format!("worker:{}", std::env::current_exe()?.display()),
            None => self.name.clone(),
        };
        Target::expecting(&name, &Tools::from_environment(), self.expect.as_deref())
    }

    fn trials(self, arguments: &Arguments) -> Result<Vec<Trial>> {
        let subject =
            Arc::new(Subject { backend: self.backend()?, settings: self.settings.clone() });
        let mut tests = Vec::new();
        for root in &self.fixtures {
            let paths = discover(std::slice::from_ref(root))?.into_iter();
            tests.extend(paths.map(|path| (test_name(root, &path), Test::Stored(path))));
        }
        let operators = Operators::table()
            .iter()
            .filter(|it| it.set == Set::Portable && self.settings.cases > 0);
        tests.extend(
            operators.map(|it| (format!("operators::{}", it.short_name), Test::Operator(it))),
        );

        // nextest skips only what this listing names, and takes any other test that ends well for a pass.
        let skips = match arguments.list && arguments.ignored {
            true => subject.skips(tests.iter().map(|(_, test)| test))?,
            false => vec![false; tests.len()],
        };
        let trials = tests.into_iter().zip(skips).map(|((name, test), is_skipped)| {
            let subject = subject.clone();
            let trial = Trial::ignorable_test(name.clone(), move || {
                subject
                    .carry_out(&name, &test)
                    .map_err(|error| printable_lines(&format!("{error:#}")).into())
            });
            trial.with_ignored_flag(is_skipped)
        });
        Ok(trials.collect())
    }
}

enum Test {
    Stored(PathBuf),
    Operator(&'static Signature),
}

/// The root's own name, then the path below it.
fn test_name(root: &Path, path: &Path) -> String {
    let below = path.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(path);
    let parts: Vec<_> = below.iter().map(|part| part.to_string_lossy()).collect();
    parts.join("::").trim_end_matches(".case").into()
}

struct Subject {
    backend: Target,
    settings: Settings,
}

impl Subject {
    fn limits(&self) -> Limits {
        Limits { timeout: self.settings.timeout, memory: DEFAULT_MEMORY_LIMIT as u64 }
    }

    fn is_required(&self, operator: &Signature) -> bool {
        Required::of(&self.backend.expectations, operator.name, None).is_some()
    }

    /// For each test, whether it would judge nothing and may be skipped.
    fn skips<'a>(&self, tests: impl Iterator<Item = &'a Test>) -> Result<Vec<bool>> {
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

    fn carry_out(&self, name: &str, test: &Test) -> Result<Completion> {
        ensure!(!interrupt::is_requested(), Interrupted);
        let completion = match test {
            Test::Stored(path) => self.check(name, path),
            Test::Operator(operator) => self.run(operator),
        };
        ensure!(!interrupt::is_requested(), Interrupted);
        completion
    }

    fn check(&self, name: &str, path: &Path) -> Result<Completion> {
        let stored = Stored::read(path, self.limits().memory)?;
        let mut checker = Checker::start(&self.backend, self.limits())?;
        let operators: Vec<_> = stored.operators().collect();
        let mut excuses = Excuses::start(&self.backend, &operators, &mut checker)?;
        let checked = stored.check(&mut checker, self.settings.timeout)?;
        if excuses.allow(&mut checker, &stored, &checked)? {
            return Ok(Completion::ignored_with("a known failure"));
        }
        let Checked { operator, verdict, .. } = checked;
        if let Some(Unjudged { why, .. }) = Unjudged::of(&verdict) {
            ensure!(!self.is_lost(&stored, &verdict), "{}: {why}", path.display());
            return checked_nothing(&why);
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
        Ok(Completion::Completed)
    }

    fn run(&self, operator: &'static Signature) -> Result<Completion> {
        let (start, backend) = (Instant::now(), &self.backend);
        let mut suite = Suite::of_one(operator, self.settings.seed);
        fit_mix(&mut suite, backend, Budget::Cases(self.settings.cases), 1)?;
        let run = Run::plain(backend, &suite, self.settings.cases, self.limits());
        let results = run.execute()?;
        let mut report = Report::of_run(&run, &results);
        let mut exporter =
            Exporter::new(backend, Tools::from_environment(), self.limits(), Asking::None)?;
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
            0 => checked_nothing(report.why_unjudged(operator.name)),
            _ => Ok(Completion::Completed),
        }
    }
}

/// nextest would show a test that skips itself as passed.
fn checked_nothing(why: &str) -> Result<Completion> {
    ensure!(std::env::var_os("NEXTEST").is_none(), "the test checked nothing: {why}");
    Ok(Completion::ignored_with(printable(why)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// The names that nextest is told to skip, for a backend that declines every case.
    #[rstest::rstest]
    #[case::undeclared("", &["fixtures::neg", "operators::neg.out"])]
    #[case::in_scope("[scope]\noperators = ['neg']", &["fixtures::neg"])]
    #[case::recorded("[recorded]\n'neg.out' = { judged = '1 of 1' }", &[])]
    fn a_test_that_would_check_nothing_is_skipped_or_fails(
        #[case] file: &str,
        #[case] skipped: &[&str],
    ) {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            crate::support::files::write(&folder.path().join(name), text.as_bytes()).unwrap();
            folder.path().join(name)
        };
        let never = write("never", "#!/bin/sh\nexit 77\n");
        std::fs::set_permissions(&never, PermissionsExt::from_mode(0o755)).unwrap();
        write(
            "fixtures/neg.case",
            "opgauge 1\ninput x f32[1] = [1]\ny f32[1] = neg.out(x)\noutput y",
        );
        let tests = Tests::named(&format!("cmd:{}", never.display()))
            .fixtures(folder.path().join("fixtures"))
            .expect(write("e.toml", file))
            .cases(1);
        let subject =
            Subject { backend: tests.backend().unwrap(), settings: tests.settings.clone() };
        let trials = tests.trials(&Arguments { list: true, ignored: true, ..Arguments::default() });
        let trials = trials.unwrap().into_iter().filter(|trial| trial.has_ignored_flag());
        let names: Vec<_> = trials.map(|trial| trial.name().to_owned()).collect();
        assert_eq!(Vec::from_iter(names.iter().filter(|name| name.contains("::neg"))), skipped);
        assert_eq!(names.len(), 213 + skipped.len());

        let ran = subject.run(Operators::table().named("neg.out").unwrap());
        let may_skip = file.is_empty() && std::env::var_os("NEXTEST").is_none();
        assert_eq!(ran.is_ok(), may_skip);
    }
}
