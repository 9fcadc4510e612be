//! The argument and the result of `opgauge.run`.
//!
//! Each is a series of sections: a `u32` tag, a `u64` length and the contents. Unknown tags are
//! skipped. A tensor is its dtype and rank (a byte each), its sizes (`u32`), its dimension order
//! (a byte each) and its elements in that order.

#![allow(missing_docs)]

use std::borrow::Cow;

use super::profile::Sampling;
use crate::backend::OwnKernels;
use crate::error::{ensure, error};
use crate::rpc::Timing;
use crate::tensor::Dims;
use crate::trace::request::Wanted;
use crate::wire::{Reader, put, put_blob, put_sized, text};
use crate::{DEFAULT_MEMORY_LIMIT, DType, MAX_RANK, Result, Tensor, TensorMeta};

mod asks {
    pub const PROGRAM: u32 = 1;
    pub const PROGRAM_PATH: u32 = 2;
    pub const WEIGHTS: u32 = 3;
    pub const WEIGHTS_PATH: u32 = 4;
    pub const METHOD: u32 = 5;
    pub const INPUTS: u32 = 6;
    pub const POISON: u32 = 7;
    pub const MEMORY_LIMIT: u32 = 8;
    pub const TRACE: u32 = 16;
    pub const OWN_KERNELS: u32 = 20;
    pub const TIMING: u32 = 32;
    pub const PROFILE: u32 = 48;
}

mod tells {
    pub const OUTPUTS: u32 = 1;
    pub const NOT_LOADED: u32 = 2;
    pub const REFUSED: u32 = 3;
    pub const UNSUPPORTED: u32 = 4;
    pub const MEMORY: u32 = 5;
    pub const DIED: u32 = 6;
    pub const TRACE: u32 = 16;
    pub const TRACE_LOST: u32 = 17;
    pub const SECONDS: u32 = 32;
    pub const CRASHED: u32 = 33;
    pub const HUNG: u32 = 34;
    pub const STDERR: u32 = 35;
    pub const PROFILE: u32 = 48;
}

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
    pub weights: Option<File<'a>>,
    pub method: &'a str,
    pub executions: Cow<'a, [Vec<Tensor>]>,
    /// Fill planned memory with this byte first, and send the first arena back.
    pub poison: Option<u8>,
    pub memory_limit: u64,
    /// An execution with less of the backend's own work than this stops as unsupported.
    pub own_kernels: OwnKernels,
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
    /// From a server, about its worker.
    Crashed(String),
    Hung,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    /// The outputs of each execution that finished.
    pub executions: Vec<Vec<Tensor>>,
    pub stop: Option<Stop>,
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
            weights: None,
            method: "forward",
            executions,
            poison: None,
            own_kernels: OwnKernels::None,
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
        self.program.encode(out, asks::PROGRAM, asks::PROGRAM_PATH);
        if let Some(weights) = self.weights {
            weights.encode(out, asks::WEIGHTS, asks::WEIGHTS_PATH);
        }
        put_section(out, asks::METHOD, self.method.as_bytes());
        put_section(out, asks::MEMORY_LIMIT, &self.memory_limit.to_le_bytes());
        put_section(out, asks::OWN_KERNELS, &[self.own_kernels as u8]);
        if let Some(Timing { number, repeat, min_repeat_ms, .. }) = self.timing {
            put_section(out, asks::TIMING, bytemuck::bytes_of(&[number, repeat, min_repeat_ms]));
        }
        if let Some(sampling) = self.profile {
            put_section(out, asks::PROFILE, &sampling.encode());
        }
        if let Some(wanted) = &self.trace {
            put_section(out, asks::TRACE, wanted.to_text().as_bytes());
        }
        if let Some(byte) = self.poison {
            put_section(out, asks::POISON, &[byte]);
        }
        self.executions.iter().for_each(|inputs| put_tensors(out, asks::INPUTS, inputs));
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let (mut reader, mut request) = (Reader(bytes), Self::new(File::Bytes(&[]), &[]));
        while !reader.is_empty() {
            match (reader.number()?, reader.blob()?) {
                (asks::PROGRAM, contents) => request.program = File::Bytes(contents),
                (asks::PROGRAM_PATH, contents) => request.program = File::Path(text(contents)?),
                (asks::WEIGHTS, contents) => request.weights = Some(File::Bytes(contents)),
                (asks::WEIGHTS_PATH, contents) => {
                    request.weights = Some(File::Path(text(contents)?))
                }
                (asks::METHOD, contents) => request.method = text(contents)?,
                (asks::INPUTS, contents) => request.executions.to_mut().push(tensors(contents)?),
                (asks::OWN_KERNELS, [1]) => request.own_kernels = OwnKernels::Some,
                (asks::OWN_KERNELS, [2]) => request.own_kernels = OwnKernels::All,
                (asks::TIMING, contents) => {
                    let [number, repeat, min_repeat_ms] = Reader(contents).number::<[u32; 3]>()?;
                    request.timing = Some(Timing::new(number, repeat, min_repeat_ms));
                }
                (asks::PROFILE, contents) => request.profile = Some(Sampling::decode(contents)?),
                (asks::TRACE, contents) => {
                    request.trace = Some(Wanted::from_text(text(contents)?)?)
                }
                (asks::POISON, contents) => request.poison = Some(Reader(contents).number()?),
                (asks::MEMORY_LIMIT, contents) => {
                    request.memory_limit = Reader(contents).number()?
                }
                _ => {}
            }
        }
        Ok(request)
    }
}

impl Reply {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.executions.iter().for_each(|outputs| put_tensors(out, tells::OUTPUTS, outputs));
        match &self.stop {
            Some(Stop::NotLoaded(why)) => put_section(out, tells::NOT_LOADED, why.as_bytes()),
            Some(Stop::Refused(why)) => put_section(out, tells::REFUSED, why.as_bytes()),
            Some(Stop::Unsupported(why)) => put_section(out, tells::UNSUPPORTED, why.as_bytes()),
            Some(Stop::Died(status)) => put_section(out, tells::DIED, &status.to_le_bytes()),
            Some(Stop::Crashed(how)) => put_section(out, tells::CRASHED, how.as_bytes()),
            Some(Stop::Hung) => put_section(out, tells::HUNG, &[]),
            None => {}
        }
        if !self.seconds.is_empty() {
            put_section(out, tells::SECONDS, bytemuck::cast_slice(&self.seconds));
        }
        if !self.stderr.is_empty() {
            put_section(out, tells::STDERR, self.stderr.as_bytes());
        }
        if let Some(profile) = &self.profile {
            put_section(out, tells::PROFILE, profile);
        }
        match &self.trace {
            Some(Ok(packets)) => put_section(out, tells::TRACE, packets),
            Some(Err(why)) => put_section(out, tells::TRACE_LOST, why.as_bytes()),
            None => {}
        }
        if let Some(memory) = &self.memory {
            put_section(out, tells::MEMORY, memory);
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut reply) = (Reader(bytes), Self::default());
        let why = |contents| String::from_utf8_lossy(contents).into_owned();
        while !reader.is_empty() {
            match (reader.number()?, reader.blob()?) {
                (tells::OUTPUTS, contents) => reply.executions.push(tensors(contents)?),
                (tells::NOT_LOADED, contents) => reply.stop = Some(Stop::NotLoaded(why(contents))),
                (tells::REFUSED, contents) => reply.stop = Some(Stop::Refused(why(contents))),
                (tells::UNSUPPORTED, contents) => {
                    reply.stop = Some(Stop::Unsupported(why(contents)))
                }
                (tells::DIED, contents) => {
                    reply.stop = Some(Stop::Died(Reader(contents).number()?))
                }
                (tells::CRASHED, contents) => reply.stop = Some(Stop::Crashed(why(contents))),
                (tells::HUNG, _) => reply.stop = Some(Stop::Hung),
                (tells::STDERR, contents) => reply.stderr = why(contents),
                (tells::SECONDS, contents) => {
                    reply.seconds =
                        contents.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect()
                }
                (tells::PROFILE, contents) => reply.profile = Some(contents.to_vec()),
                (tells::TRACE, contents) => reply.trace = Some(Ok(contents.to_vec())),
                (tells::TRACE_LOST, contents) => reply.trace = Some(Err(why(contents))),
                (tells::MEMORY, contents) => reply.memory = Some(contents.to_vec()),
                _ => {}
            }
        }
        Ok(reply)
    }
}
