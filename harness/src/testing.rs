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

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::backend::{Target, Tools, WORKER_VARIABLE, serve_built_in};
use crate::define;
use crate::generate::Suite;
use crate::run::add_own_operators;
use crate::support::interrupt;
use crate::support::text::{printable, printable_lines, to_stderr};
use crate::tools::subject::{self, Outcome, Settings, Subject};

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
    definitions: Vec<PathBuf>,
    settings: Settings,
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
        Self {
            name: backend.into(),
            make: None,
            fixtures: Vec::new(),
            expect: None,
            definitions: Vec::new(),
            settings: Settings::default(),
        }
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

    /// Adds the operators that this Python file defines, as `--define` does.
    pub fn define(mut self, file: impl Into<PathBuf>) -> Self {
        self.definitions.push(file.into());
        self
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
            None => serve_built_in(&self.name, std::env::args_os().nth(3).map(Into::into)),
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
        define::read(&self.definitions, &Tools::from_environment())?;
        let subject =
            Arc::new(Subject { backend: self.backend()?, settings: self.settings.clone() });
        let mut suite = Suite::new(&[], 0)?;
        add_own_operators(&mut suite, &subject.backend);
        let operators = if self.settings.cases > 0 { &suite.operators[..] } else { &[] };
        let tests = subject::tests(&self.fixtures, operators)?;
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
                    .and_then(completion)
                    .map_err(|error| printable_lines(&format!("{error:#}")).into())
            });
            trial.with_ignored_flag(is_skipped)
        });
        Ok(trials.collect())
    }
}

fn completion(outcome: Outcome) -> Result<Completion> {
    match outcome {
        Outcome::Passed => Ok(Completion::Completed),
        Outcome::Known => Ok(Completion::ignored_with("a known failure")),
        Outcome::Unjudged(why) => checked_nothing(&why),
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

    #[test]
    fn an_operator_that_only_the_scope_asks_for_has_a_test() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let has_test = |tests: Tests| {
            let trials = tests.trials(&Arguments::default()).unwrap();
            trials.iter().any(|trial| trial.name() == "operators::linear.out")
        };
        std::fs::write(&file, "[scope]\noperators = ['neg', 'linear']").unwrap();
        assert!(has_test(Tests::named("portable").expect(file.path())));
        assert!(!has_test(Tests::named("portable")));
    }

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

        let neg = subject::Test::Operator(crate::ops::Operators::table().named("neg.out").unwrap());
        let ran = subject.carry_out("neg", &neg).and_then(completion);
        let may_skip = file.is_empty() && std::env::var_os("NEXTEST").is_none();
        assert_eq!(ran.is_ok(), may_skip);
    }
}
