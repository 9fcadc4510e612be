//! Runs one case on a backend and says what came of it.

mod advice;
mod execution;
mod exported;
mod intake;
mod isolate;
mod merged;
#[cfg(test)]
mod oracle_tests;
mod passes;
mod pipeline;
mod stored;
mod symptom;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
pub use execution::Execution;
pub use intake::Intake;
use merged::Merged;
use opgauge_runtime::Tensor;
use opgauge_runtime::internal::worker::{PTE, Stop};
pub use passes::NEEDS_PASS;
pub use stored::{Checked, SEVERAL, Stored};
pub use symptom::{model_failure, verdict_if_stopped};

use crate::backend::{Capabilities, Export, Limits, Runner, Target};
use crate::case::{Case, Placement, Poison};
use crate::expect::Expectations;
use crate::format::graph::Graph;
use crate::format::pte::{Pte, StoredPoison};
use crate::format::{self, Format};
use crate::oracle::judge::NEVER_WRITTEN;
use crate::oracle::{Failure, Forecast, Skip, Symptom, Verdict};

/// Once an operator is known to hang, its cases wait only this share of the timeout.
const IMPATIENCE: u32 = 20;
/// This many answers that come only at a second try are put down to the machine.
const FORGIVEN_STALLS: u32 = 1;
/// Whole pages of padding, which move a guard page away from an input and leave its alignment as it is.
const FAR: u32 = 1 << 20;

/// One runner, and what it takes to put cases to it.
pub struct Checker {
    pub runner: Box<dyn Runner>,
    pub capabilities: Capabilities,
    pub limits: Limits,
    pub expectations: Arc<Expectations>,
    pub intake: Intake,
    /// How long it has waited for the backend to start and to answer.
    pub waited: Duration,
    /// The program has just run on other values, and passed in its batch or else runs alone now.
    pub trusts_batch: bool,
    /// Whether the programs that it runs have their poison stored in them.
    pub poison: StoredPoison,
    /// Until a `.pte` program has run, it is open whether the backend loads stored poison.
    may_omit_poison: bool,
    format: Box<dyn Format>,
    /// For the cases that ask for the exporter.
    graph: Graph,
    export: Export,
    merged: Merged,
    /// The optimizer's passes that are turned off.
    without: String,
    /// Those that the last failure of a pass needed.
    suspects: Vec<String>,
    /// The operators of which a call has given a result.
    working: HashSet<usize>,
    /// The operators that have been seen to hang.
    hanging: HashSet<usize>,
    /// How often a first try got no answer.
    stalls: u32,
}

/// A verdict, and the outputs of each step that finished.
type Ran = (Verdict, Vec<Vec<Tensor>>);

/// The verdict on a case from that on its exposed form and, if that does not settle it, on its program as it stands.
fn of_both_forms<E>(
    capabilities: Capabilities,
    case: &Case,
    exposed: Verdict,
    as_it_stands: impl FnOnce() -> Result<Verdict, E>,
) -> Result<Verdict, E> {
    match exposed {
        // A partitioner or a runtime may take a call only if some of its results are left unused.
        Verdict::Unsupported(..)
            if capabilities.exports() || (capabilities.takes_onnx && case.nodes.len() == 1) =>
        {
            as_it_stands()
        }
        Verdict::Fail(_) | Verdict::Unsupported(..) => Ok(exposed),
        _ => Ok(as_it_stands()?.failure().map_or(exposed, Verdict::Fail)),
    }
}

impl Checker {
    pub fn start(backend: &Target, limits: Limits) -> Result<Self> {
        let start = Instant::now();
        let runner = backend.start()?;
        let known = |name| Some((name == PTE, format::named(name)?));
        let (is_pte, format) =
            (runner.description().formats().find_map(known)).with_context(|| {
                format!("backend {} takes no format that opgauge writes", backend.name)
            })?;
        Ok(Self {
            intake: Intake {
                description: runner.description().clone().into(),
                expectations: backend.expectations.clone(),
                has_exporter: backend.capabilities.has_exporter,
                takes_onnx: backend.capabilities.takes_onnx,
            },
            waited: start.elapsed(),
            runner,
            capabilities: backend.capabilities,
            limits,
            expectations: backend.expectations.clone(),
            trusts_batch: false,
            poison: StoredPoison::Included,
            may_omit_poison: is_pte,
            format,
            graph: Graph::default(),
            export: Export::Batched,
            merged: Merged::default(),
            without: String::new(),
            suspects: Vec::new(),
            working: HashSet::new(),
            hanging: HashSet::new(),
            stalls: 0,
        })
    }

    /// A graph runs twice: exposed, so that each node is judged alone, and then as it stands, so
    /// that fusion and the reuse of memory happen. One that must be exported or compiled runs only as it stands.
    pub fn try_case(&mut self, case: &Case, forecast: &Forecast) -> Result<Verdict> {
        if let Some(skipped) = self.intake.skip(case) {
            return Ok(skipped);
        }
        if case.is_exposed()
            || (case.nodes.len() > 1 && (self.exports(case) || self.capabilities.is_slow()))
        {
            return Ok(self.run(case, forecast)?.0);
        }
        let exposed = self.run(&case.exposed(), forecast)?.0;
        of_both_forms(self.capabilities, case, exposed, || Ok(self.run(case, forecast)?.0))
    }

    /// Like `try_case`, in a fresh worker, with the whole timeout, and exported as a user would.
    pub fn confirm(&mut self, case: &Case, forecast: &Forecast) -> Result<Verdict> {
        self.runner.renew();
        let hanging = std::mem::take(&mut self.hanging);
        let verdict = self.try_as_a_user(case, forecast);
        self.hanging.extend(hanging);
        verdict
    }

    fn exporting<T>(&mut self, export: Export, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.export, export);
        let result = work(self);
        self.export = before;
        result
    }

    /// Runs the case's program as it stands.
    fn run(&mut self, case: &Case, forecast: &Forecast) -> Result<Ran> {
        let mut ran = self.run_as_it_loads(case, forecast)?;
        let was_merged = self.merged.was_used;
        let was_batched = self.runner.was_batched() || was_merged;
        if matches!(ran.0, Verdict::Fail(_)) && was_batched && !self.trusts_batch {
            let alone =
                self.exporting(Export::Alone, |checker| checker.run_once(case, forecast))?;
            // The merged model is a valid one too.
            if let (Verdict::Fail(failure), Verdict::Pass, true) =
                (&mut ran.0, &alone.0, was_merged)
            {
                failure.detail += ", in one model with other programs";
                return Ok(ran);
            }
            ran = alone;
        }
        if let Verdict::Fail(failure) = &mut ran.0 {
            self.blame_pass(case, forecast, failure)?;
        }
        Ok(ran)
    }

    /// Until a program has run, one that is refused is tried again without its stored poison.
    fn run_as_it_loads(&mut self, case: &Case, forecast: &Forecast) -> Result<Ran> {
        let mut ran = self.run_once(case, forecast)?;
        if self.exports(case) {
            return Ok(ran);
        }
        let is_refusal = |(verdict, outputs): &Ran| match verdict {
            Verdict::Fail(failure) => failure.symptom == Symptom::Refused && outputs.is_empty(),
            _ => false,
        };
        let may_be_unloaded = is_refusal(&ran) || (case.expects_error() && ran.0 == Verdict::Pass);
        if self.may_omit_poison && may_be_unloaded {
            let stored =
                std::mem::replace(&mut self.format, Box::new(Pte::new(StoredPoison::Omitted)));
            let plain = self.run_once(case, forecast)?;
            if !plain.1.is_empty() || (matches!(plain.0, Verdict::Fail(_)) && !is_refusal(&plain)) {
                ran = plain;
                self.poison = StoredPoison::Omitted;
            } else {
                self.format = stored;
            }
        }
        self.may_omit_poison &= ran.1.is_empty() && self.poison == StoredPoison::Included;
        if !ran.1.is_empty() {
            self.working.extend(case.nodes.iter().map(|node| node.operator.index));
        }
        if self.poison == StoredPoison::Omitted && is_refusal(&ran) && case.has_state() {
            let why = "the backend loads no program whose buffers have initial data";
            ran.0 = Verdict::Unsupported(Skip::Declined, why.into());
        }
        Ok(ran)
    }

    fn run_once(&mut self, case: &Case, forecast: &Forecast) -> Result<Ran> {
        let timeout = self.limits.timeout_for(case, forecast);
        // Another export would give the weights another address.
        if case.memory_in_effect().reloaded && !self.exports(case) {
            let before = self.execute_patiently(&case.with_other_weights(), timeout)?;
            before.stray.inspect(|_| self.runner.renew());
        }
        let execution = self.execute_patiently(case, timeout)?;
        // One of PyTorch's known bugs damages its heap, which would be blamed on a later case.
        if execution.stray.is_some()
            || (forecast.dispute.is_some() && self.capabilities.is_reference)
        {
            self.runner.renew();
        }
        let mut verdict = execution.verdict(self.expectations.profile, case, forecast);
        if let Verdict::Fail(failure @ Failure { symptom: Symptom::Crash, .. }) = &mut verdict
            && let Some(detail) = self.overread(case, timeout)?
        {
            (failure.symptom, failure.detail) = (Symptom::Overread, detail.into());
        }
        if let Verdict::Fail(failure @ Failure { symptom: Symptom::Unwritten, .. }) = &mut verdict
            && !self.exports(case)
        {
            self.tell_unwritten(case, forecast, timeout, failure)?;
        }
        Ok((verdict, execution.reply.executions))
    }

    /// A sum that starts from the poison ends as the poison, and so looks as if it was never written.
    fn tell_unwritten(
        &mut self,
        case: &Case,
        forecast: &Forecast,
        timeout: Duration,
        failure: &mut Failure,
    ) -> Result<()> {
        let mut probe = case.clone();
        probe.memory.poison = Poison::Modest;
        let execution = self.execute(&probe, timeout)?;
        match execution.verdict(self.expectations.profile, &probe, forecast).failure() {
            Some(other) if other.symptom != Symptom::Value => {}
            // It looked like the poison by chance.
            Some(other) if other.digest == failure.digest => *failure = other,
            _ => {
                failure.symptom = Symptom::Value;
                failure.detail = failure.detail.replacen(
                    NEVER_WRITTEN,
                    "is computed from memory that was not cleared",
                    1,
                );
            }
        }
        Ok(())
    }

    /// Describes a crash that does not happen when the guard pages are far from the inputs.
    fn overread(&mut self, case: &Case, timeout: Duration) -> Result<Option<&'static str>> {
        let detail = match case.memory_in_effect().placement {
            Placement::GuardAfter => {
                "it touched the guard page after an input; `padding` in [scope] declares bytes that may be read there"
            }
            Placement::GuardBefore => "it touched the guard page before an input",
            _ => return Ok(None),
        };
        let stop = self.execute_padded(case, timeout, FAR)?.reply.stop;
        Ok((!matches!(stop, Some(Stop::Crashed(_)))).then_some(detail))
    }

    fn may_hang(&self, case: &Case) -> bool {
        case.nodes.iter().any(|node| self.hanging.contains(&node.operator.index))
    }

    /// Counts a try that got no answer, and tells whether the machine may only have stalled.
    fn forgives_stall(&mut self) -> bool {
        self.stalls = self.stalls.saturating_add(1);
        self.stalls <= FORGIVEN_STALLS
    }

    /// What fails only now and then has failed all the same.
    pub fn of_both_tries(&mut self, first: Failure, second: Verdict) -> Verdict {
        let has_passed = matches!(second, Verdict::Pass | Verdict::Undecided);
        let stands = has_passed && !(first.symptom == Symptom::Hang && self.forgives_stall());
        if stands { Verdict::Fail(first) } else { second }
    }

    /// A hang is tried again, to tell one that comes and goes.
    fn execute_patiently(&mut self, case: &Case, timeout: Duration) -> Result<Execution> {
        if self.may_hang(case) {
            return self.execute(case, timeout / IMPATIENCE);
        }
        let hangs = |execution: &Execution| matches!(execution.reply.stop, Some(Stop::Hung(_)));
        let first = self.execute(case, timeout)?;
        if !hangs(&first) {
            return Ok(first);
        }
        let execution = self.execute(case, timeout)?;
        if !hangs(&execution) && !self.forgives_stall() {
            return Ok(first);
        }
        if let (true, [node]) = (hangs(&execution), &case.nodes[..]) {
            self.hanging.insert(node.operator.index);
        }
        Ok(execution)
    }
}
