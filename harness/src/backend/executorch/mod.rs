//! `executorch`, `xnnpack` and `delegate:FILE`: programs run on ExecuTorch's runtime.
//!
//! For a delegate, each goes through the exporter with a partitioner first. For `executorch`, only a
//! case that asks for the exporter does, and with no partitioner.

mod cache;
mod disk;
mod exporters;

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cache::{Answer, Place};
use exporters::{Exporters, Way};
use opgauge_runtime::internal::plan::Plan;
use opgauge_runtime::internal::worker::{Cause, File, PTE, Reply, Request, Stop};
use opgauge_runtime::{OwnKernels, Program, Tensor};

use super::local::{Launch, Local};
use super::{Description, Export, Parts, Queued, Runner, Spec, Tools, adapters, command};
use crate::case::Set;
use crate::format::graph;
use crate::ops::Operators;

/// Few of the cases for `executorch` are exported, so this many exporters serve any number of runners.
const SHARED_EXPORTERS: usize = 2;

/// A batch that does not run within this time is split in this many.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);
const PARTS: usize = 4;

pub struct ExecuTorch {
    /// That of the delegate, if there is one.
    title: Option<String>,
    pub exporters: Exporters,
    runtime: Launch,
    /// With the kernels of language models, which bring in all of PyTorch.
    llm_runtime: Option<Launch>,
    /// With the user's file loaded, for a delegate whose runtime only that registers. It is the wheel's
    /// runtime, so there is none where the user has asked for another.
    users_runtime: Option<Launch>,
}

impl ExecuTorch {
    pub fn new(name: &str, spec: &Spec, tools: &Tools) -> Result<Self> {
        let python = tools.interpreter();
        let own = |file: &str| anyhow::Ok(adapters::unpack()?.join("opgauge/_backends").join(file));
        let (title, file, lasting) = match spec {
            Spec::Delegate(file) => {
                (file.file_name().map(|it| it.display().to_string()), file.clone(), None)
            }
            Spec::Xnnpack => (Some("XNNPACK".into()), own("xnnpack.py")?, Some(python)),
            _ => (None, own("undelegated.py")?, Some(python)),
        };
        let launch = |role: &str| {
            let words = adapters::users_file(python, "delegate", name, &file)?;
            anyhow::Ok(Launch::new(name, [words, vec![role.into()]].concat()))
        };
        let most = if title.is_some() { usize::MAX } else { SHARED_EXPORTERS };
        let exporters = Exporters::new(launch("lower")?, lasting, most);
        let (runtime, llm_runtime) = adapters::executorch(tools)?;
        Ok(Self {
            title,
            exporters,
            runtime: Launch::new(name, runtime),
            llm_runtime: llm_runtime.map(|words| Launch::new(name, words)),
            users_runtime: Some(launch("run")?)
                .filter(|_| tools.libraries.is_empty() && tools.executorch.is_none()),
        })
    }

    pub fn start(self: &Arc<Self>) -> Result<Session> {
        let runtime = self.runtime.start()?;
        let mut description = runtime.description().clone();
        if let Some(title) = &self.title {
            let version = format!("{} with {title}", description.version);
            description = Description {
                formats: vec![graph::NAME.into(), PTE.into()],
                ..Description::named(&version)
            };
        } else if self.llm_runtime.is_some() {
            let llm = Operators::table().iter().filter(|operator| operator.set == Set::Llm);
            description.operators.extend(llm.map(|operator| operator.name.into()));
        }
        Ok(Session {
            backend: self.clone(),
            description,
            runtime,
            has_llm_runtime: false,
            has_users_runtime: false,
            has_prepared: false,
            was_batched: false,
            parts: None,
        })
    }
}

pub struct Session {
    backend: Arc<ExecuTorch>,
    description: Description,
    runtime: Local,
    has_llm_runtime: bool,
    has_users_runtime: bool,
    has_prepared: bool,
    was_batched: bool,
    parts: Option<Parts>,
}

impl Session {
    /// Runs a program that needs no exporter, on a runtime that has what it needs if there is one.
    fn execute(&mut self, request: &Request, timeout: Duration) -> Result<Reply> {
        let reply = self.runtime.run(request, timeout)?;
        let Some(Stop::Unsupported(why)) = &reply.stop else { return Ok(reply) };
        let fuller = match (&self.backend.llm_runtime, reply.cause) {
            (_, Some(Cause::DelegateMissing)) if self.backend.title.is_some() => {
                let (name, is_tried) = (
                    &self.backend.runtime.name,
                    std::mem::replace(&mut self.has_users_runtime, true),
                );
                match &self.backend.users_runtime {
                    Some(launch) if !is_tried => launch,
                    Some(_) => bail!(
                        "backend {name}: {why} with ExecuTorch's runtime; have the partitioner's file load the library that registers it"
                    ),
                    None => bail!(
                        "backend {name}: {why} with ExecuTorch's runtime; name its library with --load"
                    ),
                }
            }
            (Some(launch), _)
                if [why, &reply.stderr].iter().any(|it| it.contains("llama::"))
                    && !self.has_llm_runtime
                    && !self.has_users_runtime =>
            {
                self.has_llm_runtime = true;
                launch
            }
            _ => return Ok(reply),
        };
        self.runtime = fuller.start()?;
        self.execute(request, timeout)
    }

    /// Lowers the sources together. A batch that does not run is split, or each of its cases would be lowered alone.
    fn lower_batch(&mut self, sources: &[&[u8]]) -> Result<()> {
        let mut batches: Vec<(Program, Vec<&[u8]>)> = Vec::new();
        for (answer, &source) in
            self.backend.exporters.lower(graph::NAME, sources, Way::QUICK)?.into_iter().zip(sources)
        {
            let Answer::Lowered { program, .. } = answer else { continue };
            match batches.iter_mut().find(|(other, _)| other.bytes() == program.bytes()) {
                Some((_, members)) => members.push(source),
                None => batches.push((program, vec![source])),
            }
        }
        for (program, members) in batches.into_iter().filter(|(_, members)| members.len() > PARTS) {
            let zeros = [inputs_of(&*program.plan("forward")?, 0, &[])?];
            if self
                .execute(&Request::new(File::Bytes(program.bytes()), &zeros), TRIAL_TIMEOUT)?
                .stop
                .is_some()
            {
                members
                    .chunks(members.len().div_ceil(PARTS))
                    .try_for_each(|part| self.lower_batch(part))?;
            }
        }
        Ok(())
    }

    /// Runs what the exporter made of the request's program.
    fn follow(&mut self, answer: Answer, request: &Request, timeout: Duration) -> Result<Reply> {
        match answer {
            Answer::Unsupported(why) => Ok(Stop::Unsupported(why).into()),
            Answer::Converted(_) => unreachable!("only `quantize` asks for that"),
            Answer::Failed { why, traceback } => {
                let stop = Stop::NotLoaded(format!("lowering failed: {why}"));
                Ok(Reply { stderr: traceback, cause: Some(Cause::LoweringFailed), ..stop.into() })
            }
            Answer::Lowered { program, place, parts } => {
                (self.was_batched, self.parts) = (!place.alone, Some(parts));
                Ok(match self.execute_lowered(&program, place, request, timeout)? {
                    Reply { stop: Some(Stop::Unsupported(why)), stderr, .. }
                        if self.backend.title.is_none() =>
                    {
                        Reply {
                            stderr,
                            ..Stop::NotLoaded(format!("it exports, and then has no kernel: {why}"))
                                .into()
                        }
                    }
                    reply => reply,
                })
            }
        }
    }

    fn execute_lowered(
        &mut self,
        program: &Program,
        place: Place,
        request: &Request,
        timeout: Duration,
    ) -> Result<Reply> {
        let plan = program.plan("forward")?;
        let executions =
            request.executions.iter().map(|own| inputs_of(&plan, place.first_input, own));
        // Users map their programs from files, which cannot be written to and have another alignment.
        let file = place.alone.then(|| {
            let mut file = tempfile::Builder::new().suffix(".pte").tempfile()?;
            file.write_all(program.bytes()).map(|()| file)
        });
        let file =
            file.transpose().context("cannot write a lowered program to a temporary file")?;
        let lowered = Request {
            program: file
                .as_ref()
                .and_then(|it| it.path().to_str())
                .map_or(File::Bytes(program.bytes()), File::Path),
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

impl Runner for Session {
    fn description(&self) -> &Description {
        &self.description
    }

    fn run(&mut self, request: &Request, timeout: Duration) -> Result<Reply> {
        self.run_as(Export::Stock, request, timeout)
    }

    fn run_as(&mut self, export: Export, request: &Request, timeout: Duration) -> Result<Reply> {
        (self.was_batched, self.parts) = (false, None);
        let opened;
        let source = match request.program {
            File::Bytes(bytes) if request.format != PTE => bytes,
            _ if self.backend.title.is_none() => return self.execute(request, timeout),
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
        let way = match export {
            Export::Batched | Export::Alone if self.backend.title.is_none() => {
                Way::QUICK_UNDELEGATED
            }
            _ if export == Export::Undelegated || self.backend.title.is_none() => Way::UNDELEGATED,
            _ if request.own_kernels != OwnKernels::All => Way::MODEL,
            Export::Batched | Export::Alone if self.has_prepared => Way::QUICK,
            _ => Way::STOCK,
        };
        let is_batch =
            |answer: &Answer| matches!(answer, Answer::Lowered { place, .. } if !place.alone);
        let exporters = &self.backend.exporters;
        let answer = match exporters
            .cached(source, way)?
            .filter(|it| export == Export::Batched || !is_batch(it))
        {
            Some(answer) => answer,
            None => exporters.lower(request.format, &[source], way)?.remove(0),
        };
        match self.follow(answer, request, timeout)? {
            // Any case of the batch may have stopped it.
            Reply { stop: Some(_), .. } if self.was_batched => {
                self.run_as(Export::Alone, request, timeout)
            }
            reply => Ok(reply),
        }
    }

    fn run_all(&mut self, requests: &[Queued], take: &mut dyn FnMut(Reply) -> bool) -> Result<()> {
        // `execute` may find a fuller runtime for such a program.
        let is_fullest = self.has_llm_runtime || self.backend.llm_runtime.is_none();
        let is_last_word =
            |reply: &Reply| is_fullest || !matches!(reply.stop, Some(Stop::Unsupported(_)));
        self.runtime.run_all(requests, &mut |reply| is_last_word(&reply) && take(reply))
    }

    fn was_batched(&self) -> bool {
        self.was_batched
    }

    fn parts(&self) -> Option<&Parts> {
        self.parts.as_ref()
    }

    fn renew(&mut self) {
        self.runtime.renew();
    }

    fn restart(&mut self) {
        self.runtime.restart();
    }

    fn warm_up(&mut self) -> Result<()> {
        // Those of a user's delegate were started to ask for its quantizer.
        if self.backend.title.is_some() && self.backend.exporters.are_lasting() {
            self.backend.exporters.add()
        } else {
            Ok(())
        }
    }

    fn prepare(&mut self, programs: &[Vec<u8>]) -> Result<()> {
        self.has_prepared = true;
        self.lower_batch(&self.backend.exporters.uncached(programs, Way::QUICK)?)
    }

    fn quantize(&mut self, graphs: &[Vec<u8>]) -> Result<Vec<Result<String, String>>> {
        let exporters = &self.backend.exporters;
        exporters.lower(
            graph::NAME,
            &exporters.uncached(graphs, Way::CONVERTED)?,
            Way::CONVERTED,
        )?;
        let fixture = |graph: &Vec<u8>| {
            Ok(match exporters.cached(graph, Way::CONVERTED)? {
                Some(Answer::Converted(fixture)) => Ok(fixture),
                Some(Answer::Unsupported(why)) => Err(why),
                _ => Err("the quantizer gave no answer".into()),
            })
        };
        graphs.iter().map(fixture).collect()
    }
}
