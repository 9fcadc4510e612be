//! The sections that ask a worker for a profile, and that bring it back.

#![allow(missing_docs)]

use bytemuck::{Pod, Zeroable};

use crate::Result;
use crate::error::{ensure, error};
use crate::wire::{Reader, put, put_blob, text};

const VERSION: u32 = 1;
pub const MAX_CALLS: usize = 2_000_000;
pub const MAX_SAMPLES: usize = 1_000_000;
const MAX_THREADS: u64 = 1024;
const MAX_COUNTERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceChoice {
    /// `perf_event`, or the portable sampler where that is denied.
    Any,
    Perf,
    Portable,
}

/// Execute the method on the first inputs, with the counters streaming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub source: SourceChoice,
    pub period_nanoseconds: u64,
    /// Executions before the counters start, and then with them.
    pub warmup: u32,
    pub repeat: u32,
}

impl Sampling {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, [VERSION, self.source as u32, self.warmup, self.repeat]);
        put(&mut out, self.period_nanoseconds);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        check_version(reader.number()?)?;
        let [source, warmup, repeat] = reader.number::<[u32; 3]>()?;
        let choices = [SourceChoice::Any, SourceChoice::Perf, SourceChoice::Portable];
        let unknown = || error!(NotSupported, "counter source {source} is not known");
        let source = *choices.get(source as usize).ok_or_else(unknown)?;
        Ok(Self { source, period_nanoseconds: reader.number()?, warmup, repeat })
    }
}

fn check_version(version: u32) -> Result<()> {
    ensure!(version == VERSION, NotSupported, "version {version} of profiles is not known");
    Ok(())
}

/// A place in the method from which an operator is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub operator: String,
    /// The call's first result, as a trace names it: `v12`.
    pub result: String,
}

/// Times are nanoseconds on the worker's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    pub site: u64,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// 0 is the one that executes.
    pub thread: usize,
    /// Since the thread's previous sample.
    pub lost_before: u64,
    pub time: u64,
    /// Each counter, since the start.
    pub totals: &'a [u64],
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub source: String,
    /// The first two are the CPU time in nanoseconds and the page faults.
    pub counters: Vec<String>,
    /// What the reader should know before trusting the rest.
    pub notes: Vec<String>,
    pub sites: Vec<Site>,
    /// In order, and apart.
    pub calls: Vec<Call>,
    /// From before the first measured execution to after the last.
    pub start: u64,
    pub end: u64,
    pub lost: u64,
    /// The fields of each [`Sample`], in their order.
    pub sample_words: Vec<u64>,
}

fn put_texts<'a>(out: &mut Vec<u8>, texts: impl Iterator<Item = &'a String>) {
    let mut list = Vec::new();
    texts.for_each(|text| put_blob(&mut list, text.as_bytes()));
    put_blob(out, &list);
}

fn texts(reader: &mut Reader) -> Result<Vec<String>> {
    let (mut list, mut texts) = (Reader(reader.blob()?), Vec::new());
    while !list.is_empty() {
        texts.push(text(list.blob()?)?.to_owned());
    }
    Ok(texts)
}

fn numbers<T: Pod>(reader: &mut Reader) -> Result<Vec<T>> {
    let bytes = reader.blob()?;
    ensure!(bytes.len() % size_of::<T>() == 0, InvalidArgument, "a list is cut short");
    Ok(bytemuck::pod_collect_to_vec(bytes))
}

impl Profile {
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> {
        self.sample_words.chunks_exact(3 + self.counters.len()).map(|words| Sample {
            thread: words[0] as usize,
            lost_before: words[1],
            time: words[2],
            totals: &words[3..],
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, VERSION);
        put(&mut out, [self.start, self.end, self.lost]);
        put_blob(&mut out, self.source.as_bytes());
        put_texts(&mut out, self.counters.iter());
        put_texts(&mut out, self.notes.iter());
        put_texts(&mut out, self.sites.iter().flat_map(|site| [&site.operator, &site.result]));
        put_blob(&mut out, bytemuck::cast_slice(&self.calls));
        put_blob(&mut out, bytemuck::cast_slice(&self.sample_words));
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let reader = &mut Reader(bytes);
        check_version(reader.number()?)?;
        let [start, end, lost] = reader.number::<[u64; 3]>()?;
        let source = text(reader.blob()?)?.to_owned();
        let (counters, notes, names) = (texts(reader)?, texts(reader)?, texts(reader)?);
        let site = |pair: &[String]| Site { operator: pair[0].clone(), result: pair[1].clone() };
        let sites = names.chunks_exact(2).map(site).collect();
        let (calls, sample_words) = (numbers(reader)?, numbers(reader)?);
        let profile =
            Self { source, counters, notes, sites, calls, start, end, lost, sample_words };
        profile.check().map(|()| profile)
    }

    fn check(&self) -> Result<()> {
        let counters = self.counters.len();
        ensure!(
            (2..=MAX_COUNTERS).contains(&counters),
            InvalidArgument,
            "it has {counters} counters"
        );
        let times = self.calls.iter().flat_map(|call| [call.start, call.end]);
        let is_in_order = [self.start].into_iter().chain(times).chain([self.end]).is_sorted();
        ensure!(is_in_order, InvalidArgument, "its calls are out of order");
        let is_named = self.calls.iter().all(|call| call.site < self.sites.len() as u64);
        ensure!(is_named, InvalidArgument, "a call has no operator");
        let mut samples = self.sample_words.chunks(3 + counters);
        let is_whole = samples.all(|words| words.len() == 3 + counters && words[0] < MAX_THREADS);
        ensure!(is_whole, InvalidArgument, "a sample is damaged");
        Ok(())
    }
}
