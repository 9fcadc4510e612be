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
use opgauge_runtime::internal::codec::Value;
use opgauge_runtime::internal::plan::Plan;
use opgauge_runtime::internal::worker::{Cause, File, PTE, Reply, Request, Stop};
use opgauge_runtime::{OwnKernels, Program, Tensor, Verification};

use super::adapters::{self, digest};
use super::local::{Launch, Local};
use super::{Description, Export, Runner, command};
use crate::format::graph;

/// The exporter's function. `harness/python/opgauge/_backends/delegate.py` says what it takes and gives.
const LOWER: &str = "opgauge.lower";
/// For one call of it, which may be a whole model.
const LOWERING_TIMEOUT: Duration = Duration::from_secs(600);

/// The ways of lowering, as that function names them.
const QUICK: &str = "quick";
const STOCK: &str = "stock";
const MODEL: &str = "model";

pub struct Delegate {
    title: String,
    exporter: Launch,
    runtime: Launch,
    /// ExecuTorch with the user's file loaded, for a delegate whose runtime only that registers.
    users_runtime: Launch,
    cache: Cache,
}

impl Delegate {
    /// Without the user's file, it is XNNPACK.
    pub fn new(name: &str, users_file: Option<&Path>, python: &Path) -> Result<Self> {
        let folder = adapters::unpack()?;
        let xnnpack = folder.join("opgauge/_backends/xnnpack.py");
        let launch = |role: &str| {
            let mut words =
                adapters::users_file(python, "delegate", name, users_file.unwrap_or(&xnnpack))?;
            words.push(OsString::from(role));
            anyhow::Ok(Launch::new(name, words))
        };
        let mut exporter = launch("lower")?;
        let runtime = Launch::new(name, adapters::executorch(python)?);
        let (title, cache) = match users_file.and_then(Path::file_name) {
            Some(file) => (file.display().to_string(), Cache::ThisRun(Default::default())),
            None => {
                let version = adapters::xnnpack_version(python)?;
                let disk = Disk::open(folder.join(format!("lowered-{version}")))?;
                exporter.words.push(disk.sources().into());
                ("XNNPACK".into(), Cache::Lasting(disk))
            }
        };
        Ok(Self { title, exporter, runtime, users_runtime: launch("run")?, cache })
    }

    pub fn start(self: &Arc<Self>) -> Result<Lowering> {
        let runtime = self.runtime.start()?;
        let version = format!("{} with {}", runtime.description().version, self.title);
        let formats = vec![graph::NAME.into(), PTE.into()];
        Ok(Lowering {
            delegate: self.clone(),
            description: Description { formats, ..Description::named(&version) },
            exporter: None,
            runtime,
            has_users_runtime: false,
            has_prepared: false,
            was_batched: false,
        })
    }
}

pub struct Lowering {
    delegate: Arc<Delegate>,
    description: Description,
    /// It takes long to start, and a cached case does not need it.
    exporter: Option<Local>,
    runtime: Local,
    has_users_runtime: bool,
    has_prepared: bool,
    was_batched: bool,
}

fn entry(program: &[u8], how: &str) -> String {
    format!("{}.{how}", digest(program))
}

impl Lowering {
    fn exporter(&mut self) -> Result<&mut Local> {
        Ok(match &mut self.exporter {
            Some(exporter) => exporter,
            none => {
                if let Cache::Lasting(disk) = &self.delegate.cache {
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
    fn lower(&mut self, format: &str, programs: &[&[u8]], how: &str) -> Result<Vec<Answer>> {
        let sources = programs.iter().map(|program| Value::Bytes(program));
        let args = [Value::Text(how), Value::Text(format)].into_iter().chain(sources).collect();
        let Reply { blobs, stop, stderr, .. } =
            self.exporter()?.call(LOWER, args, LOWERING_TIMEOUT)?;
        let mut blobs = blobs.into_iter();
        let Some(answers) = blobs.next() else {
            if let [_] = programs {
                // The exporter's process died or hung. That may be the machine's doing, so it is not cached.
                let why = match stop {
                    Some(Stop::Crashed(why) | Stop::Refused(why)) => why,
                    _ => format!("no answer in {} s", LOWERING_TIMEOUT.as_secs()),
                };
                return Ok(vec![Answer::Failed { why, traceback: stderr }]);
            }
            return programs
                .iter()
                .map(|&program| Ok(self.lower(format, &[program], how)?.remove(0)))
                .collect();
        };
        let lowered = blobs.map(|bytes| Program::from_bytes(bytes, Verification::Minimal));
        let lowered: Vec<_> = lowered.collect::<Result<_, _>>()?;
        let answers: Vec<Answer<usize>> = serde_json::from_slice(&answers)?;
        let answers: Vec<_> =
            programs.iter().map(|source| entry(source, how)).zip(answers).collect();
        self.delegate.cache.put(&answers, &lowered)?;
        answers
            .iter()
            .map(|(_, answer)| answer.with_program(|&at| Ok(lowered[at].clone())))
            .collect()
    }

    /// Runs a program that has its delegates in it.
    fn execute(&mut self, request: &Request, timeout: Duration) -> Result<Reply> {
        let mut reply = self.runtime.run(request, timeout)?;
        if reply.cause == Some(Cause::DelegateMissing) && !self.has_users_runtime {
            self.runtime = self.delegate.users_runtime.start()?;
            self.has_users_runtime = true;
            reply = self.runtime.run(request, timeout)?;
        }
        if let (Some(Stop::Unsupported(why)), Some(Cause::DelegateMissing)) =
            (&reply.stop, reply.cause)
        {
            bail!(
                "backend {}: {why} with ExecuTorch's runtime; have the partitioner's file load the library that registers it",
                self.delegate.runtime.name
            );
        }
        Ok(reply)
    }

    /// Runs what the exporter made of the request's program.
    fn follow(&mut self, answer: Answer, request: &Request, timeout: Duration) -> Result<Reply> {
        let (program, place) = match answer {
            Answer::Unsupported(why) => return Ok(Stop::Unsupported(why).into()),
            Answer::Failed { why, traceback } => {
                let stop = Stop::NotLoaded(format!("lowering failed: {why}"));
                return Ok(Reply {
                    stderr: traceback,
                    cause: Some(Cause::LoweringFailed),
                    ..stop.into()
                });
            }
            Answer::Delegated { program, place } => (program, place),
        };
        let plan = program.plan("forward")?;
        let executions =
            request.executions.iter().map(|own| inputs_of(&plan, place.first_input, own));
        let lowered = Request {
            program: File::Bytes(program.bytes()),
            format: PTE,
            executions: Cow::Owned(executions.collect::<Result<_>>()?),
            ..request.clone()
        };
        let mut reply = self.execute(&lowered, timeout)?;
        for outputs in &mut reply.executions {
            // The exporter puts the inputs that a program changes before its outputs.
            let first = if place.alone {
                outputs.len().saturating_sub(place.outputs)
            } else {
                place.first_output
            };
            *outputs = outputs.drain(..).skip(first).take(place.outputs).collect();
        }
        self.was_batched = !place.alone;
        // The memory is not laid out as the case planned it.
        Ok(Reply { memory: None, ..reply })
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

impl Runner for Lowering {
    fn description(&self) -> &Description {
        &self.description
    }

    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Reply> {
        self.run_as(Export::Stock, request, timeout)
    }

    fn run_as(&mut self, export: Export, request: &Request, timeout: Duration) -> Result<Reply> {
        self.was_batched = false;
        let opened;
        let source = match request.program {
            File::Bytes(bytes) if request.format != PTE => bytes,
            file => {
                opened = command::open(file)?;
                if !opened.plan(request.method)?.delegates.is_empty() {
                    return self.execute(request, timeout);
                }
                opened.bytes()
            }
        };
        if request.method != "forward" || request.weights.is_some() {
            let why = "only a method `forward` with its weights in the program is lowered";
            return Ok(Stop::Unsupported(why.into()).into());
        }
        let how = match export {
            _ if request.own_kernels != OwnKernels::All => MODEL,
            Export::Batched | Export::Alone if self.has_prepared => QUICK,
            _ => STOCK,
        };
        let is_batch =
            |answer: &Answer| matches!(answer, Answer::Delegated { place, .. } if !place.alone);
        let answer = match self
            .cached(source, how)
            .filter(|answer| export == Export::Batched || !is_batch(answer))
        {
            Some(answer) => answer,
            None => self.lower(request.format, &[source], how)?.remove(0),
        };
        match self.follow(answer, request, timeout)? {
            // Any case of the batch may have stopped it.
            Reply { stop: Some(_), .. } if self.was_batched => {
                self.run_as(Export::Alone, request, timeout)
            }
            reply => Ok(reply),
        }
    }

    fn was_batched(&self) -> bool {
        self.was_batched
    }

    fn renew(&mut self) {
        self.runtime.renew();
    }

    fn warm_up(&mut self) -> Result<()> {
        self.exporter().map(drop)
    }

    fn prepare(&mut self, format: &str, programs: &[Vec<u8>]) -> Result<()> {
        self.has_prepared = true;
        let mut wanted: Vec<&[u8]> = Vec::new();
        for program in programs {
            if !wanted.contains(&&program[..]) && self.cached(program, QUICK).is_none() {
                wanted.push(program);
            }
        }
        if wanted.is_empty() { Ok(()) } else { self.lower(format, &wanted, QUICK).map(drop) }
    }
}
