//! `delegate:FILE` and `xnnpack`: each program goes through ExecuTorch's exporter with a partitioner,
//! and what comes out runs on ExecuTorch.

mod cache;
mod disk;

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cache::{Answer, Cache};
use disk::Disk;
use opgauge_runtime::internal::plan::Plan;
use opgauge_runtime::internal::worker::{File, OwnKernels, Request};
use opgauge_runtime::{Program, Tensor, Verification};

use super::adapters::{self, digest};
use super::driver::{Driver, Exporting, Route};
use super::{Ending, Outcome, Session, Target, command};

/// How the detail of a failure to lower starts.
pub const FAILS_TO_LOWER: &str = "lowering failed: ";
/// For one request to the exporter, which may be a whole model.
const LOWERING_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Delegate {
    name: String,
    title: String,
    exporter: Target,
    runner: Target,
    /// ExecuTorch with the user's file loaded, for a delegate whose runtime only that registers.
    users_runner: Target,
    cache: Arc<Cache>,
}

impl Delegate {
    /// `name` is `xnnpack` or `delegate:FILE`.
    pub fn new(name: &str, python: &Path) -> Result<Self> {
        let folder = adapters::unpack()?;
        let file = match name {
            "xnnpack" => folder.join("opgauge_xnnpack.py"),
            _ => adapters::named_file(name)?.into(),
        };
        let runner = adapters::executorch(python)?;
        let script = folder.join("opgauge_delegate.py");
        let command = |role: &str| {
            let words = [python, &script, &file, role.as_ref()];
            words.map(OsString::from).to_vec()
        };
        let (mut exporter, mut cache) = (command("lower"), Cache::ThisRun(Default::default()));
        if name == "xnnpack" {
            let version = adapters::xnnpack_version(python)?;
            let disk = Disk::open(folder.join(format!("lowered-{version}")))?;
            exporter.push(disk.sources().into());
            cache = Cache::Lasting(disk);
        }
        let title = match (name, file.file_name()) {
            ("xnnpack", _) | (_, None) => "XNNPACK".into(),
            (_, Some(file)) => file.display().to_string(),
        };
        Ok(Self {
            name: name.into(),
            title,
            exporter: Target::helper(name, exporter),
            runner: Target::helper(name, runner),
            users_runner: Target::helper(name, command("run")),
            cache: cache.into(),
        })
    }
}

impl Route for Delegate {
    fn start(&self) -> Result<(Box<dyn Driver>, String)> {
        let runner = self.runner.start()?;
        let version = format!("{} with {}", runner.version, self.title);
        let driver = Lowering {
            delegate: self.clone(),
            exporter: None,
            runner,
            has_users_runner: false,
            is_quick: false,
            batched: None,
        };
        Ok((Box::new(driver), version))
    }
}

/// The ways of lowering, as the exporter's worker names them.
const QUICK: &str = "quick";
const STOCK: &str = "stock";
const MODEL: &str = "model";

struct Lowering {
    delegate: Delegate,
    /// It takes long to start, and a cached case does not need it.
    exporter: Option<Session>,
    runner: Session,
    has_users_runner: bool,
    is_quick: bool,
    /// The last request's program, if it ran as part of a batch.
    batched: Option<Vec<u8>>,
}

fn entry(program: &[u8], how: &str) -> String {
    format!("{}.{how}", digest(program))
}

impl Lowering {
    fn exporter(&mut self) -> Result<&mut Session> {
        Ok(match &mut self.exporter {
            Some(session) => session,
            none => {
                if let Cache::Lasting(disk) = &*self.delegate.cache {
                    disk.limit_size();
                }
                none.insert(self.delegate.exporter.start()?)
            }
        })
    }

    fn cached(&self, program: &[u8], how: &str) -> Option<Answer> {
        self.delegate.cache.get(&entry(program, how))
    }

    /// Lowers the programs together, and gives and caches the answer for each.
    fn lower(&mut self, programs: &[&[u8]], how: &str) -> Result<Vec<Answer>> {
        let sources = programs.iter().map(|&bytes| Tensor::from_slice(&[bytes.len()], bytes));
        let sources = [sources.collect::<Result<_, _>>()?];
        let request = Request { method: how, ..Request::new(File::Bytes(&[]), &sources) };
        let Outcome { executions, ending, stderr, .. } =
            self.exporter()?.run(&request, LOWERING_TIMEOUT)?;
        let Some([answers, lowered @ ..]) = executions.first().map(Vec::as_slice) else {
            if let [_] = programs {
                // The exporter's process died or hung. That may be the machine's doing, so it is not cached.
                let why = ending.symptom("").map_or_else(|why| why, |(_, why)| why);
                return Ok(vec![Answer::Failed { why, traceback: stderr }]);
            }
            let alone = programs.iter().map(|&program| Ok(self.lower(&[program], how)?.remove(0)));
            return alone.collect();
        };
        let lowered = lowered
            .iter()
            .map(|it| Program::from_bytes(it.bytes().to_vec(), Verification::Minimal));
        let lowered: Vec<_> = lowered.collect::<Result<_, _>>()?;
        let answers: Vec<Answer<usize>> = serde_json::from_slice(answers.bytes())?;
        let answers: Vec<_> =
            programs.iter().map(|source| entry(source, how)).zip(answers).collect();
        self.delegate.cache.put(&answers, &lowered)?;
        answers
            .iter()
            .map(|(_, answer)| answer.with_program(|&at| Ok(lowered[at].clone())))
            .collect()
    }

    /// Runs a program that has its delegates in it.
    fn execute(&mut self, request: &Request, timeout: Duration) -> Result<Outcome> {
        let lacks_delegate = |outcome: &Outcome| match &outcome.ending {
            Ending::Unsupported(why) if why.ends_with("is not registered") => Some(why.clone()),
            _ => None,
        };
        let mut outcome = self.runner.run(request, timeout)?;
        if lacks_delegate(&outcome).is_some() && !self.has_users_runner {
            (self.runner, self.has_users_runner) = (self.delegate.users_runner.start()?, true);
            outcome = self.runner.run(request, timeout)?;
        }
        if let Some(why) = lacks_delegate(&outcome) {
            bail!(
                "backend {}: {why} with ExecuTorch's runtime; have the partitioner's file load the library that registers it",
                self.delegate.name
            );
        }
        Ok(outcome)
    }

    /// Runs what the exporter made of the request's program, which gives `count` outputs.
    fn follow(
        &mut self,
        answer: &Answer,
        request: &Request,
        count: usize,
        timeout: Duration,
    ) -> Result<Outcome> {
        let (program, first_input, first_output) = match answer.clone() {
            Answer::Unsupported(why) => return Ok(Ending::Unsupported(why).into()),
            Answer::Failed { why, traceback } => {
                let ending = Ending::NotLoaded(format!("{FAILS_TO_LOWER}{why}"));
                return Ok(Outcome { stderr: traceback, ..ending.into() });
            }
            Answer::Delegated { program, inputs, outputs, .. } => (program, inputs, outputs),
        };
        let plan = program.plan("forward")?;
        let executions = request.executions.iter().map(|own| inputs_of(&plan, first_input, own));
        let lowered = Request {
            program: File::Bytes(program.bytes()),
            executions: Cow::Owned(executions.collect::<Result<_>>()?),
            ..request.clone()
        };
        let mut outcome = self.execute(&lowered, timeout)?;
        let is_alone = matches!(answer, Answer::Delegated { alone: true, .. });
        for outputs in &mut outcome.executions {
            // The exporter puts the inputs that a program changes before its outputs.
            let first = if is_alone { outputs.len().saturating_sub(count) } else { first_output };
            *outputs = outputs.drain(..).skip(first).take(count).collect();
        }
        // The memory is not laid out as the case planned it.
        if let Ending::Finished { memory } = &mut outcome.ending {
            *memory = None;
        }
        Ok(outcome)
    }
}

/// A batch's inputs: one case's own, and zeros for the others.
fn inputs_of(plan: &Plan, first: usize, own: &[Tensor]) -> Result<Vec<Tensor>> {
    let inputs = plan.inputs.iter().enumerate().map(|(position, &value)| {
        let meta = &plan.tensor(value).context("a lowered program takes a number")?.meta;
        Ok(match position.checked_sub(first).and_then(|at| own.get(at)) {
            Some(tensor) => tensor.clone().into_dim_order(meta.dim_order())?,
            None => Tensor::from_bytes(meta.clone(), vec![0; meta.byte_len()])?,
        })
    });
    inputs.collect()
}

impl Driver for Lowering {
    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Outcome> {
        self.batched = None;
        let program = command::open(request.program)?;
        let (source, plan) = (program.bytes(), program.plan(request.method)?);
        if !plan.delegates.is_empty() {
            return self.execute(request, timeout);
        }
        if request.method != "forward" || request.weights.is_some() {
            let why = "only a method `forward` with its weights in the program is lowered";
            return Ok(Ending::Unsupported(why.into()).into());
        }
        let how = match () {
            _ if request.own_kernels != OwnKernels::All => MODEL,
            _ if self.is_quick => QUICK,
            _ => STOCK,
        };
        let answer = match self.cached(source, how) {
            Some(answer) => answer,
            None => self.lower(&[source], how)?.remove(0),
        };
        let outcome = self.follow(&answer, request, plan.outputs.len(), timeout)?;
        if !matches!(answer, Answer::Delegated { alone: false, .. }) {
            return Ok(outcome);
        }
        if matches!(outcome.ending, Ending::Finished { .. }) {
            self.batched = Some(source.to_vec());
            return Ok(outcome);
        }
        // Any case of the batch may have stopped it.
        let alone = self.lower(&[source], how)?.remove(0);
        self.follow(&alone, request, plan.outputs.len(), timeout)
    }

    fn retire(&mut self) {
        self.runner.retire();
    }

    fn exporting(&mut self) -> Option<&mut dyn Exporting> {
        Some(self)
    }
}

impl Exporting for Lowering {
    fn warm_up(&mut self) -> Result<()> {
        self.exporter().map(drop)
    }

    fn prepare(&mut self, programs: &[Vec<u8>]) -> Result<()> {
        self.is_quick = true;
        let mut wanted: Vec<&[u8]> = Vec::new();
        for program in programs {
            if !wanted.contains(&&program[..]) && self.cached(program, QUICK).is_none() {
                wanted.push(program);
            }
        }
        if wanted.is_empty() { Ok(()) } else { self.lower(&wanted, QUICK).map(drop) }
    }

    fn isolate(&mut self) -> Result<bool> {
        let Some(program) = self.batched.take() else { return Ok(false) };
        self.lower(&[&program], QUICK).map(|_| true)
    }

    fn allow_shortcuts(&mut self, allowed: bool) -> bool {
        std::mem::replace(&mut self.is_quick, allowed)
    }
}
