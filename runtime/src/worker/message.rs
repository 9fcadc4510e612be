//! The argument and the result of `opgauge.run`.
//!
//! Each is a series of sections, which `docs/protocol.md` describes.

#![allow(missing_docs)]

use std::borrow::Cow;
use std::time::Duration;

use super::profile::Sampling;
use crate::backend::OwnKernels;
use crate::error::{ensure, error};
use crate::memory::{Fence, Side};
use crate::method::DEFAULT_MEMORY_LIMIT;
use crate::rpc::Timing;
use crate::tensor::Dims;
use crate::trace::request::Wanted;
use crate::wire::{Reader, put, put_blob, put_sized, text};
use crate::{DType, MAX_RANK, Result, Tensor, TensorMeta};

mod request_tag {
    pub const PROGRAM: u32 = 1;
    pub const PROGRAM_PATH: u32 = 2;
    pub const WEIGHTS: u32 = 3;
    pub const WEIGHTS_PATH: u32 = 4;
    pub const METHOD: u32 = 5;
    pub const INPUTS: u32 = 6;
    pub const POISON: u32 = 7;
    pub const MEMORY_LIMIT: u32 = 8;
    pub const FORMAT: u32 = 9;
    pub const FENCE: u32 = 10;
    pub const TRACE: u32 = 16;
    pub const OWN_KERNELS: u32 = 20;
    pub const WITHOUT: u32 = 21;
    pub const TIMING: u32 = 32;
    pub const PROFILE: u32 = 48;
}

mod reply_tag {
    pub const OUTPUTS: u32 = 1;
    pub const NOT_LOADED: u32 = 2;
    pub const REFUSED: u32 = 3;
    pub const UNSUPPORTED: u32 = 4;
    pub const MEMORY: u32 = 5;
    pub const DIED: u32 = 6;
    pub const CAUSE: u32 = 7;
    pub const BLOB: u32 = 8;
    pub const TRACE: u32 = 16;
    pub const TRACE_LOST: u32 = 17;
    pub const SECONDS: u32 = 32;
    pub const CRASHED: u32 = 33;
    pub const HUNG: u32 = 34;
    pub const STDERR: u32 = 35;
    pub const PROFILE: u32 = 48;
}

/// No harness asks for more, and it would not count towards the limit of memory.
const MOST_PADDING: u32 = 4 << 20;

/// The format that every worker takes, unless it lists others.
pub const PTE: &str = "pte";

/// Among the passes to turn off, it stands for all optimization.
pub const ALL_PASSES: &str = "*";

/// A program or weights file. A worker on the same machine maps a path instead of taking a copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum File<'a> {
    Bytes(&'a [u8]),
    Path(&'a str),
}

/// Load a method, execute it once for each set of inputs, and unload it.
#[derive(Clone, Debug, PartialEq)]
pub struct Request<'a> {
    pub program: File<'a>,
    /// That of the program. Only `pte` goes to a worker that has not listed it.
    pub format: &'a str,
    pub weights: Option<File<'a>>,
    pub method: &'a str,
    pub executions: Cow<'a, [Vec<Tensor>]>,
    /// Fill planned memory with this byte first, and send the first arena back.
    pub poison: Option<u8>,
    /// Place the inputs so. A worker that cannot leaves them where the program has them.
    pub fence: Option<Fence>,
    pub memory_limit: u64,
    /// An execution with less of the backend's own work than this stops as unsupported.
    pub own_kernels: OwnKernels,
    /// The optimizer's passes to turn off, with spaces between them. Only a worker that lists its passes gets any.
    pub without: &'a str,
    /// Time the one execution as the evaluator does. `number`, `repeat` and `min_repeat_ms` travel.
    pub timing: Option<Timing>,
    /// Profile the one execution. A worker that cannot just runs it.
    pub profile: Option<Sampling>,
    /// Trace the executions. A worker that cannot just runs them.
    pub trace: Option<Wanted>,
}

/// Why a request was not carried out to its end.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    NotLoaded(String),
    Refused(String),
    Unsupported(String),
    /// From an adapter that forks: its child ended by this signal or, if not positive, minus this exit code.
    Died(i32),
    /// From whatever supervises the worker.
    Crashed(String),
    /// How long it was waited for does not travel.
    Hung(Duration),
}

/// What is behind a stop, where the harness acts on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The exporter raised an error once the partitioner had been asked.
    LoweringFailed = 1,
    /// The runtime lacks a delegate that the program needs.
    DelegateMissing = 2,
    /// `HL_TRACE_FILE` could not be written, which is no fault of a kernel's.
    TraceFileLost = 3,
    /// The kernel wrote to an input, or beside one.
    InputChanged = 4,
    /// The kernel gave two answers for the same inputs.
    Varied = 5,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    /// The outputs of each execution that finished.
    pub executions: Vec<Vec<Tensor>>,
    pub stop: Option<Stop>,
    pub cause: Option<Cause>,
    /// The results of a function other than `opgauge.run`.
    pub blobs: Vec<Vec<u8>>,
    pub memory: Option<Vec<u8>>,
    /// If it was timed: the seconds of an execution in each repeat.
    pub seconds: Vec<f64>,
    /// From a server: what its worker printed.
    pub stderr: String,
    /// If it was profiled: an encoded [`Profile`](super::profile::Profile).
    pub profile: Option<Vec<u8>>,
    /// If it was traced: the packets that are not in the worker's spool, or why some were lost.
    pub trace: Option<std::result::Result<Vec<u8>, String>>,
}

fn put_section(out: &mut Vec<u8>, tag: u32, contents: &[u8]) {
    put(out, tag);
    put_blob(out, contents);
}

fn put_tensors(out: &mut Vec<u8>, tag: u32, tensors: &[Tensor]) {
    put(out, tag);
    put_sized(out, |out| {
        for tensor in tensors {
            let meta = tensor.meta();
            out.extend([meta.dtype() as u8, meta.rank() as u8]);
            meta.sizes().iter().for_each(|&size| put(out, size as u32));
            out.extend_from_slice(meta.dim_order());
            out.extend_from_slice(tensor.bytes());
        }
    });
}

fn tensors(contents: &[u8]) -> Result<Vec<Tensor>> {
    let (mut reader, mut tensors) = (Reader(contents), Vec::new());
    while !reader.is_empty() {
        let [code, rank] = reader.number::<[u8; 2]>()?;
        let dtype = DType::from_code(code.into())
            .ok_or_else(|| error!(NotSupported, "dtype {code} is not supported"))?;
        ensure!(
            usize::from(rank) <= MAX_RANK,
            InvalidArgument,
            "rank {rank} is above the limit of {MAX_RANK}"
        );
        let sizes =
            (0..rank).map(|_| Ok(reader.number::<u32>()? as usize)).collect::<Result<Dims>>()?;
        let meta = TensorMeta::with_dim_order(dtype, &sizes, reader.take(rank.into())?)?;
        let bytes = reader.take(meta.byte_len())?.to_vec();
        tensors.push(Tensor::from_bytes(meta, bytes)?);
    }
    Ok(tensors)
}

impl File<'_> {
    fn encode(self, out: &mut Vec<u8>, bytes_tag: u32, path_tag: u32) {
        match self {
            Self::Bytes(bytes) => put_section(out, bytes_tag, bytes),
            Self::Path(path) => put_section(out, path_tag, path.as_bytes()),
        }
    }
}

impl<'a> Request<'a> {
    /// Runs `forward` with the default memory limit.
    pub fn new(program: File<'a>, executions: &'a [Vec<Tensor>]) -> Self {
        let (executions, memory_limit) = (executions.into(), DEFAULT_MEMORY_LIMIT as u64);
        Self {
            program,
            format: PTE,
            weights: None,
            method: "forward",
            executions,
            poison: None,
            fence: None,
            own_kernels: OwnKernels::None,
            without: "",
            timing: None,
            trace: None,
            profile: None,
            memory_limit,
        }
    }

    /// What an execution that is timed or profiled gets.
    pub fn first_inputs(&self) -> &[Tensor] {
        self.executions.first().map_or(&[], Vec::as_slice)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.program.encode(out, request_tag::PROGRAM, request_tag::PROGRAM_PATH);
        if let Some(weights) = self.weights {
            weights.encode(out, request_tag::WEIGHTS, request_tag::WEIGHTS_PATH);
        }
        if self.format != PTE {
            put_section(out, request_tag::FORMAT, self.format.as_bytes());
        }
        if !self.without.is_empty() {
            put_section(out, request_tag::WITHOUT, self.without.as_bytes());
        }
        put_section(out, request_tag::METHOD, self.method.as_bytes());
        put_section(out, request_tag::MEMORY_LIMIT, &self.memory_limit.to_le_bytes());
        put_section(out, request_tag::OWN_KERNELS, &[self.own_kernels as u8]);
        if let Some(Timing { number, repeat, min_repeat_ms, .. }) = self.timing {
            put_section(
                out,
                request_tag::TIMING,
                bytemuck::bytes_of(&[number, repeat, min_repeat_ms]),
            );
        }
        if let Some(sampling) = self.profile {
            put_section(out, request_tag::PROFILE, &sampling.encode());
        }
        if let Some(wanted) = &self.trace {
            put_section(out, request_tag::TRACE, wanted.to_text().as_bytes());
        }
        if let Some(byte) = self.poison {
            put_section(out, request_tag::POISON, &[byte]);
        }
        if let Some(Fence { side, padding }) = self.fence {
            put_section(out, request_tag::FENCE, bytemuck::bytes_of(&[side as u32, padding]));
        }
        self.executions.iter().for_each(|inputs| put_tensors(out, request_tag::INPUTS, inputs));
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let (mut reader, mut request) = (Reader(bytes), Self::new(File::Bytes(&[]), &[]));
        while !reader.is_empty() {
            match (reader.number()?, reader.blob()?) {
                (request_tag::PROGRAM, contents) => request.program = File::Bytes(contents),
                (request_tag::PROGRAM_PATH, contents) => {
                    request.program = File::Path(text(contents)?)
                }
                (request_tag::WEIGHTS, contents) => request.weights = Some(File::Bytes(contents)),
                (request_tag::WEIGHTS_PATH, contents) => {
                    request.weights = Some(File::Path(text(contents)?))
                }
                (request_tag::FORMAT, contents) => request.format = text(contents)?,
                (request_tag::METHOD, contents) => request.method = text(contents)?,
                (request_tag::WITHOUT, contents) => request.without = text(contents)?,
                (request_tag::INPUTS, contents) => {
                    request.executions.to_mut().push(tensors(contents)?)
                }
                (request_tag::OWN_KERNELS, [1]) => request.own_kernels = OwnKernels::Some,
                (request_tag::OWN_KERNELS, [2]) => request.own_kernels = OwnKernels::All,
                (request_tag::TIMING, contents) => {
                    let [number, repeat, min_repeat_ms] = Reader(contents).number::<[u32; 3]>()?;
                    request.timing = Some(Timing::new(number, repeat, min_repeat_ms));
                }
                (request_tag::PROFILE, contents) => {
                    request.profile = Some(Sampling::decode(contents)?)
                }
                (request_tag::TRACE, contents) => {
                    request.trace = Some(Wanted::from_text(text(contents)?)?)
                }
                (request_tag::POISON, contents) => {
                    request.poison = Some(Reader(contents).number()?)
                }
                (request_tag::FENCE, contents) => {
                    let [side, padding] = Reader(contents).number::<[u32; 2]>()?;
                    let side = [Side::Neither, Side::Before, Side::After].get(side as usize);
                    let side = side.filter(|_| padding <= MOST_PADDING);
                    let side = *side
                        .ok_or_else(|| error!(InvalidArgument, "the fence is out of range"))?;
                    request.fence = Some(Fence { side, padding });
                }
                (request_tag::MEMORY_LIMIT, contents) => {
                    request.memory_limit = Reader(contents).number()?
                }
                _ => {}
            }
        }
        Ok(request)
    }
}

impl From<Stop> for Reply {
    fn from(stop: Stop) -> Self {
        Self { stop: Some(stop), ..Self::default() }
    }
}

impl Reply {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.executions.iter().for_each(|outputs| put_tensors(out, reply_tag::OUTPUTS, outputs));
        match &self.stop {
            Some(Stop::NotLoaded(why)) => put_section(out, reply_tag::NOT_LOADED, why.as_bytes()),
            Some(Stop::Refused(why)) => put_section(out, reply_tag::REFUSED, why.as_bytes()),
            Some(Stop::Unsupported(why)) => {
                put_section(out, reply_tag::UNSUPPORTED, why.as_bytes())
            }
            Some(Stop::Died(status)) => put_section(out, reply_tag::DIED, &status.to_le_bytes()),
            Some(Stop::Crashed(how)) => put_section(out, reply_tag::CRASHED, how.as_bytes()),
            Some(Stop::Hung(_)) => put_section(out, reply_tag::HUNG, &[]),
            None => {}
        }
        self.cause.inspect(|&cause| put_section(out, reply_tag::CAUSE, &[cause as u8]));
        self.blobs.iter().for_each(|blob| put_section(out, reply_tag::BLOB, blob));
        if !self.seconds.is_empty() {
            put_section(out, reply_tag::SECONDS, bytemuck::cast_slice(&self.seconds));
        }
        if !self.stderr.is_empty() {
            put_section(out, reply_tag::STDERR, self.stderr.as_bytes());
        }
        if let Some(profile) = &self.profile {
            put_section(out, reply_tag::PROFILE, profile);
        }
        match &self.trace {
            Some(Ok(packets)) => put_section(out, reply_tag::TRACE, packets),
            Some(Err(why)) => put_section(out, reply_tag::TRACE_LOST, why.as_bytes()),
            None => {}
        }
        if let Some(memory) = &self.memory {
            put_section(out, reply_tag::MEMORY, memory);
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut reply) = (Reader(bytes), Self::default());
        let why = |contents| String::from_utf8_lossy(contents).into_owned();
        while !reader.is_empty() {
            match (reader.number()?, reader.blob()?) {
                (reply_tag::OUTPUTS, contents) => reply.executions.push(tensors(contents)?),
                (reply_tag::NOT_LOADED, contents) => {
                    reply.stop = Some(Stop::NotLoaded(why(contents)))
                }
                (reply_tag::REFUSED, contents) => reply.stop = Some(Stop::Refused(why(contents))),
                (reply_tag::UNSUPPORTED, contents) => {
                    reply.stop = Some(Stop::Unsupported(why(contents)))
                }
                (reply_tag::DIED, contents) => {
                    reply.stop = Some(Stop::Died(Reader(contents).number()?))
                }
                (reply_tag::CRASHED, contents) => reply.stop = Some(Stop::Crashed(why(contents))),
                (reply_tag::HUNG, _) => reply.stop = Some(Stop::Hung(Duration::ZERO)),
                (reply_tag::CAUSE, [1]) => reply.cause = Some(Cause::LoweringFailed),
                (reply_tag::CAUSE, [2]) => reply.cause = Some(Cause::DelegateMissing),
                (reply_tag::CAUSE, [3]) => reply.cause = Some(Cause::TraceFileLost),
                (reply_tag::CAUSE, [4]) => reply.cause = Some(Cause::InputChanged),
                (reply_tag::CAUSE, [5]) => reply.cause = Some(Cause::Varied),
                (reply_tag::BLOB, contents) => reply.blobs.push(contents.to_vec()),
                (reply_tag::STDERR, contents) => reply.stderr = why(contents),
                (reply_tag::SECONDS, contents) => {
                    reply.seconds =
                        contents.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect()
                }
                (reply_tag::PROFILE, contents) => reply.profile = Some(contents.to_vec()),
                (reply_tag::TRACE, contents) => reply.trace = Some(Ok(contents.to_vec())),
                (reply_tag::TRACE_LOST, contents) => reply.trace = Some(Err(why(contents))),
                (reply_tag::MEMORY, contents) => reply.memory = Some(contents.to_vec()),
                _ => {}
            }
        }
        Ok(reply)
    }
}
