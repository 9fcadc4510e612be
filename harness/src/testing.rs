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

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use libtest_mimic::{Arguments, Completion, Trial};
use opgauge_runtime::DEFAULT_MEMORY_LIMIT;

use crate::backend::{Backend, WORKER_VARIABLE, built_in};
use crate::case::Signature;
use crate::check::{Checked, Stored, discover};
use crate::expect::{Expectations, Ledger};
use crate::generate::Suite;
use crate::report::{Report, Shard};
use crate::run::{Budget, Run};
use crate::trace;
use crate::trial::{Bench, Limits};
use crate::verdict::Verdict;

type Make = Box<dyn FnOnce() -> Box<dyn opgauge_runtime::Backend>>;

/// The tests of one backend: `fixtures::NAME` for each fixture, and `operators::NAME` for each operator.
///
/// Paths are relative to the crate's folder. What the backend lacks, or has out of scope, is skipped.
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

    /// How long one case may take before it counts as a hang; 30 seconds by default.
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
                let trials = self.trials(&arguments);
                trials.map(|trials| libtest_mimic::run(&arguments, trials).exit_code())
            }
        };
        outcome.unwrap_or_else(|error| {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        })
    }

    fn serve(self) -> Result<()> {
        match self.make {
            Some(make) => Ok(opgauge_runtime::serve(&self.name, &mut *make())?),
            None => built_in::serve(&self.name),
        }
    }

    fn backend(&self) -> Result<Backend> {
        let name = match self.make {
            Some(_) => format!("worker:{}", std::env::current_exe()?.display()),
            None => self.name.clone(),
        };
        let python = std::env::var_os("OPGAUGE_PYTHON").filter(|python| !python.is_empty());
        let mut backend = Backend::named(&name, python.map(Into::into))?;
        if let Some(path) = &self.expect {
            backend.expectations = Expectations::read(path, &name)?.into();
        }
        Ok(backend)
    }

    fn trials(self, arguments: &Arguments) -> Result<Vec<Trial>> {
        let subject =
            Arc::new(Subject { backend: self.backend()?, settings: self.settings.clone() });
        // nextest starts the program once for each test that the listing did not skip.
        let session = (!arguments.exact).then(|| subject.backend.start()).transpose()?;
        let scope = &subject.backend.expectations.scope;
        let lacks = |operator: &Signature| {
            scope.excludes_operator(operator).is_some()
                || session.as_ref().is_some_and(|session| !session.has(operator.name))
        };
        let mut trials = Vec::new();
        for root in &self.fixtures {
            for path in discover(std::slice::from_ref(root))? {
                let is_skipped = session.is_some()
                    && Stored::read(&path, subject.limits().memory).is_ok_and(|stored| {
                        stored.fixture().is_some_and(|fixture| {
                            scope.excludes(&fixture.case).is_some()
                                || fixture.case.nodes.iter().any(|node| lacks(node.operator))
                        })
                    });
                let (name, subject) = (test_name(root, &path), subject.clone());
                let trial = trial(name.clone(), move || subject.check(&name, &path));
                trials.push(trial.with_ignored_flag(is_skipped));
            }
        }
        let operators = Signature::all().iter().filter(|operator| operator.is_standard());
        for operator in operators.filter(|_| self.settings.cases > 0) {
            let (name, subject) =
                (format!("operators::{}", operator.short_name()), subject.clone());
            trials.push(
                trial(name, move || subject.run(operator)).with_ignored_flag(lacks(operator)),
            );
        }
        Ok(trials)
    }
}

fn trial(name: String, test: impl FnOnce() -> Result<Completion> + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || test().map_err(|error| format!("{error:#}").into()))
}

/// The root's own name, then the path below it.
fn test_name(root: &Path, path: &Path) -> String {
    let below = path.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(path);
    let parts: Vec<_> = below.iter().map(|part| part.to_string_lossy()).collect();
    parts.join("::").trim_end_matches(".case").into()
}

struct Subject {
    backend: Backend,
    settings: Settings,
}

impl Subject {
    fn limits(&self) -> Limits {
        Limits { timeout: self.settings.timeout, memory: DEFAULT_MEMORY_LIMIT as u64 }
    }

    fn check(&self, name: &str, path: &Path) -> Result<Completion> {
        let stored = Stored::read(path, self.limits().memory)?;
        let mut bench = Bench::start(&self.backend, self.limits())?;
        let Checked { operator, verdict, .. } = stored.check(&mut bench, self.settings.timeout)?;
        let ledger = Ledger::new(&self.backend.expectations.known);
        match verdict {
            _ if stored.fixture().is_some_and(|it| ledger.note(&it.case, &verdict)) => {
                return Ok(Completion::ignored_with("a known failure"));
            }
            Verdict::Fail(failure) => {
                let (phrase, detail) = (failure.symptom.phrase(), failure.detail);
                bail!("{}: {operator} {phrase}: {detail}\n{}", path.display(), failure.stderr)
            }
            Verdict::Unsupported(why) => return Ok(Completion::ignored_with(why)),
            Verdict::Undecided => return Ok(Completion::ignored_with("the case is undecided")),
            Verdict::Pass => {}
        }
        if let Some((folder, fixture)) = self.settings.snapshots.as_ref().zip(stored.fixture())
            && let Some(trace) =
                trace::snapshot(&mut bench.session, fixture, self.settings.timeout)?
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
        let suite = Suite { operators: vec![operator], seed: self.settings.seed };
        let run = Run {
            backend,
            suite: &suite,
            budget: Budget::Cases(self.settings.cases),
            shard: Shard::default(),
            jobs: 1,
            limits: self.limits(),
            progress: ProgressBar::hidden(),
        };
        let results = run.execute()?;
        results.lost.map_or(Ok(()), Err)?;
        let mut report = Report::new(backend, results.version, suite.seed);
        report.cover(&results.coverage);
        report.known = results.known;
        report.add_findings(backend, results.findings, "opgauge-out".as_ref(), None)?;
        report.finish(start.elapsed().as_secs_f64());
        match report.counts {
            _ if report.has_failed() => bail!("\n{report}"),
            counts if counts.pass + counts.fail == 0 => Ok(Completion::ignored_with(counts)),
            _ => Ok(Completion::Completed),
        }
    }
}
