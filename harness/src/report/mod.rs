//! The report of a run or a check, which is also its JSON file.

mod combine;
mod compare;

mod blockers;
mod folders;
pub mod html;
pub mod junit;
pub mod markdown;
mod note;
mod onnx_script;
mod overview;
mod script;
mod script_check;

mod terminal;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
pub use compare::Comparison;
pub use folders::stem;

pub use blockers::{Kind, Required};
use serde::{Deserialize, Serialize};

use values::Values;

use crate::backend::{Target, Tools, digest};
use crate::bound::Numerics;
use crate::define;
use crate::expect::Expectations;
use crate::expect::record::RunKey;
use crate::findings::{Exportable, Finding, Group, KnownEntry, Reach, Sketch, group};
use crate::generate::GENERATORS;
use crate::ops::{Operator, Operators};
use crate::oracle::{Failing, Failure, Manner, Symptom, fixture};
use crate::run::{Counts, Coverage, Results, Run, Shard, Tile, USUAL_CASES, Unjudged};

/// The version of the JSON report.
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub backend: String,
    /// What the backend calls itself.
    pub backend_version: String,
    /// Zero for a check, whose cases are stored.
    pub seed: u64,
    pub seconds: f64,
    /// Spent waiting for the backend to start and to answer, over all workers.
    #[serde(default)]
    pub backend_seconds: f64,
    /// By the user, or by the loss of the backend.
    pub interrupted: bool,
    pub counts: Counts,
    pub operators: BTreeMap<String, Counts>,
    /// By operator, then by the dtype that stands for the call.
    #[serde(default)]
    pub dtypes: BTreeMap<String, BTreeMap<String, Tile>>,
    /// The failures that no expectation covers.
    pub findings: Vec<Entry>,
    /// The worst first. They are made afresh from the findings of a report that is read.
    #[serde(skip_deserializing)]
    pub groups: Vec<Group>,
    #[serde(default)]
    pub known: Vec<KnownEntry>,
    #[serde(default)]
    pub expectations: Option<String>,
    #[serde(default)]
    pub profile: Numerics,
    #[serde(default)]
    pub shard: Shard,
    /// The cases of the whole run, if their number was fixed.
    #[serde(default)]
    pub cases: Option<u64>,
    /// The cases that each operator was to get, if time ran out first.
    #[serde(default)]
    pub short_of: Option<u64>,
    /// Why the run ended early, unless that was a signal.
    #[serde(default)]
    pub stopped: Option<String>,
    /// For each operator with cases that were not judged, the most telling reason.
    #[serde(default)]
    pub unjudged: BTreeMap<String, Unjudged>,
    #[serde(default)]
    pub required: BTreeMap<String, Required>,
    #[serde(default)]
    pub digests: Digests,
    /// `--update` has removed the entries that are outdated, so they fail nothing.
    #[serde(skip)]
    pub is_updated: bool,
}

/// Of what a run's shards must have in common. Each is empty where it is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Digests {
    /// The files that the backend's name points to.
    pub backend: String,
    pub expectations: String,
    /// The version of opgauge, and its generators.
    pub harness: String,
    /// The limits that decide which of an operator's cases are run.
    #[serde(default)]
    pub scope: String,
}

/// A finding as it is reported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub operator: String,
    pub symptom: Symptom,
    pub condition: String,
    pub cases: u64,
    pub folder: String,
    pub detail: String,
    pub stderr: String,
    /// The error is beyond the plain tolerances of case folders.
    pub plain: bool,
    #[serde(default)]
    pub manner: Option<Manner>,
    /// PyTorch refuses the call, and the backend should too.
    pub invalid_call: bool,
    /// It is a refusal by a delegate's exporter.
    #[serde(default)]
    pub fails_to_lower: bool,
    /// The line of a profile that would accept it, if it is only a loss of accuracy.
    #[serde(default)]
    pub accepted_by: Option<String>,
    /// The optimizer's pass without which it does not happen.
    #[serde(default)]
    pub pass: Option<String>,
    /// How PyTorch itself gets such calls wrong, if it is known to. The oracle then speaks for the mathematics.
    pub pytorch_bug: Option<String>,
    pub exportable: Exportable,
    pub exportable_because: String,
    pub shrunk: bool,
    /// The id of the generated case that it came from.
    pub origin: String,
    pub fixture: String,
    pub rerun: String,
    #[serde(default)]
    pub values: Option<Values>,
}

impl Entry {
    /// For a stored case, which stays where it is.
    pub fn stored(
        backend: &Target,
        path: &Path,
        operator: String,
        failure: Failure,
        reached: Option<(&Failing, Reach)>,
    ) -> Self {
        let (failing, reach) = reached.unzip();
        let reach = reach
            .unwrap_or_else(|| Reach::new(Exportable::Unknown, "the program was given as a file"));
        let condition = failing.map(|failing| {
            failing.traits().condition().text(failing.case.nodes[failure.node].operator)
        });
        Self {
            operator,
            symptom: failure.symptom,
            manner: failure.manner(),
            condition: condition.unwrap_or_else(|| "a stored program".into()),
            cases: 1,
            folder: path.display().to_string(),
            detail: failure.detail,
            stderr: failure.stderr,
            plain: failure.plain,
            fails_to_lower: failure.fails_to_lower,
            accepted_by: failure.accepted_by,
            pass: failure.pass,
            invalid_call: failing.is_some_and(|failing| failing.case.expects_error()),
            pytorch_bug: failing.and_then(|failing| failing.forecast.dispute).map(Into::into),
            exportable: reach.answer,
            exportable_because: reach.because,
            shrunk: false,
            origin: String::new(),
            fixture: failing
                .map(|failing| fixture::to_text(&failing.case, &failing.forecast, ""))
                .unwrap_or_default(),
            rerun: rerun_command(backend, path),
            values: failure.evidence.as_deref().map(Values::from),
        }
    }

    /// For a finding that is kept at `path`.
    pub fn found(backend: &Target, path: &Path, finding: &Finding, reach: Reach) -> Self {
        let (operator, failing) = (finding.operator(), &finding.failing);
        Self {
            condition: finding.condition.text(operator),
            cases: finding.cases,
            shrunk: finding.is_shrunk,
            manner: finding.manner,
            origin: finding.origin.clone(),
            ..Self::stored(
                backend,
                path,
                operator.name.into(),
                failing.failure.clone(),
                Some((failing, reach)),
            )
        }
    }

    fn is_by_chance(&self) -> bool {
        self.symptom == Symptom::Flaky
            || Operators::table().named(&self.operator).is_some_and(|it| it.is_random)
    }

    pub fn headline(&self) -> String {
        let phrase = match self.symptom {
            Symptom::Value if self.invalid_call => "runs an invalid call",
            Symptom::Refused if self.fails_to_lower => "fails to lower",
            symptom => symptom.phrase(),
        };
        format!("{} {phrase}", self.operator)
    }

    fn sketch(&self) -> Sketch<'_> {
        Sketch {
            operator: &self.operator,
            symptom: self.symptom,
            condition: self.parsed_condition().map(|(condition, _)| condition),
            detail: &self.detail,
            stderr: &self.stderr,
            dtype: self.values.as_ref().and_then(Values::dtype),
            manner: self.manner,
            is_plain: self.plain,
            is_invalid: self.invalid_call,
            is_disputed: self.pytorch_bug.is_some(),
            fails_to_lower: self.fails_to_lower,
            accepted_by: self.accepted_by.as_deref(),
            pass: self.pass.as_deref(),
            reach: self.exportable,
            cases: self.cases,
        }
    }

    /// Its operator without the namespace.
    fn short_name(&self) -> &str {
        self.operator.split_once("::").map_or(&self.operator, |(_, short)| short)
    }
}

fn rerun_command(backend: &Target, path: &Path) -> String {
    let quote = |text: &str| shlex::try_quote(text).map_or_else(|_| text.to_owned(), Into::into);
    let Expectations { path: file, profile, scope, .. } = &*backend.expectations;
    let Tools { python, libraries, executorch, .. } = &backend.tools;
    let uses_python = backend.capabilities.uses_python || !define::files().is_empty();
    let options = [
        ("python", python.as_slice(), uses_python),
        // The file's profile and padding are part of the verdict.
        (
            "expect",
            file.as_slice(),
            *profile != backend.capabilities.numerics || scope.padding.is_some(),
        ),
        ("define", define::files(), true),
        ("load", libraries, true),
        ("executorch", executorch.as_slice(), true),
    ];
    let options = options.into_iter().filter(|it| it.2).flat_map(|(option, paths, _)| {
        paths.iter().map(move |path| format!(" --{option} {}", quote(&path.to_string_lossy())))
    });
    let path = if path.as_os_str().as_encoded_bytes().starts_with(b"-") {
        Path::new(".").join(path)
    } else {
        path.into()
    };
    format!(
        "opgauge check {} --backend {}{}",
        quote(&path.to_string_lossy()),
        quote(&backend.name),
        options.collect::<String>()
    )
}

impl Report {
    pub fn new(backend: &Target, backend_version: String, seed: u64) -> Self {
        Self {
            version: VERSION,
            backend: backend.name.clone(),
            backend_version,
            seed,
            seconds: 0.0,
            backend_seconds: 0.0,
            short_of: None,
            interrupted: false,
            counts: Counts::default(),
            operators: BTreeMap::new(),
            dtypes: BTreeMap::new(),
            known: Vec::new(),
            expectations: backend.expectations.path.as_ref().map(|path| path.display().to_string()),
            profile: backend.expectations.profile,
            shard: Shard::default(),
            cases: None,
            stopped: None,
            is_updated: false,
            unjudged: BTreeMap::new(),
            required: BTreeMap::new(),
            digests: Digests {
                backend: backend.digest.clone() + &digest::of(define::files()),
                scope: format!("{:016x}", backend.expectations.scope.digest()),
                expectations: backend.expectations.digest(),
                harness: format!("{}-{GENERATORS:016x}", env!("CARGO_PKG_VERSION")),
            },
            findings: Vec::new(),
            groups: Vec::new(),
        }
    }

    pub fn count(&mut self, operator: &str, counts: Counts) {
        self.counts += counts;
        *self.operators.entry(operator.into()).or_default() += counts;
    }

    pub fn cover(&mut self, coverage: &Coverage) {
        for (operator, dtype, tile) in coverage.iter() {
            self.count(operator.name, tile.counts);
            let row = self.dtypes.entry(operator.name.into()).or_default();
            *row.entry(dtype.to_string()).or_default() += tile;
        }
        for (operator, reason) in coverage.unjudged() {
            reason.clone().offer_to(&mut self.unjudged, operator.name.into());
        }
    }

    /// All but its findings.
    pub fn of_run(run: &Run, results: &Results) -> Self {
        let (suite, expectations) = (run.suite, &run.backend.expectations);
        let mut report = Self::new(run.backend, results.version.clone(), suite.seed);
        report.cover(&results.coverage);
        report.shard = run.shard;
        report.cases = results.cases;
        report.short_of = results.is_thin.then_some(USUAL_CASES);
        report.backend_seconds = results.waited.as_secs_f64();
        report.known = results.known.clone();
        let fault = || suite.operators.iter().find_map(|it| Operator::of(it).definition.fault());
        report.stopped = results.lost.as_ref().map(|error| format!("{error:#}")).or_else(fault);
        let key = report.cases.map(|cases| RunKey::new(suite, expectations, cases));
        for operator in &suite.operators {
            report.count(operator.name, Counts::default());
            let required = Required::of(expectations, operator.name, key);
            report.required.extend(required.map(|required| (operator.name.into(), required)));
        }
        report
    }

    /// Puts the findings in order.
    pub fn finish(&mut self, seconds: f64) {
        self.seconds = seconds;
        self.interrupted = crate::support::interrupt::is_requested() || self.stopped.is_some();
        self.rank();
    }

    /// Makes the groups, and leaves the findings where they are.
    pub fn group(&mut self) {
        self.groups = group(&self.findings.iter().map(Entry::sketch).collect::<Vec<_>>());
    }

    /// Makes the groups, and puts the findings in their order.
    fn rank(&mut self) {
        self.group();
        let mut unplaced: Vec<_> =
            std::mem::take(&mut self.findings).into_iter().map(Some).collect();
        for position in self.groups.iter_mut().flat_map(|group| &mut group.findings) {
            self.findings.extend(unplaced[*position].take());
            *position = self.findings.len() - 1;
        }
    }

    /// The findings of a group, its best example first.
    fn members(&self, group: &Group) -> Vec<&Entry> {
        group.findings.iter().map(|&position| &self.findings[position]).collect()
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}
