//! Reads a trace in either of Halide's layouts, one packet at a time.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use opgauge_runtime::internal::trace::packet::{self, Layout, MAX_BYTES, MIN_BYTES, Packet};
use opgauge_runtime::trace::EventKind;

pub struct Reader<R> {
    input: BufReader<R>,
    name: String,
    /// Where the last packet began, and where the next begins.
    offsets: (u64, u64),
    layout: Option<Layout>,
    bytes: Vec<u8>,
    words: Vec<i32>,
}

pub fn open(path: &Path) -> Result<File> {
    ensure!(!path.is_dir(), "{}: it is a folder", path.display());
    File::open(path).with_context(|| path.display().to_string())
}

impl Reader<File> {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(open(path)?, path.display().to_string()))
    }
}

impl<R: Read> Reader<R> {
    /// Errors start with `name`.
    pub fn new(input: R, name: impl Into<String>) -> Self {
        let (input, name) = (BufReader::with_capacity(1 << 16, input), name.into());
        Self { input, name, offsets: (0, 0), layout: None, bytes: Vec::new(), words: Vec::new() }
    }

    /// Where the packet that was read last begins.
    pub fn offset(&self) -> u64 {
        self.offsets.0
    }

    /// Reads on until the packet has `len` bytes or the input ends. Memory grows only with what is there.
    fn fill(&mut self, len: usize) -> Result<()> {
        let mut wanted = (&mut self.input).take((len - self.bytes.len()) as u64);
        let read = wanted.read_to_end(&mut self.bytes);
        read.map(drop).with_context(|| format!("{}: at offset {}", self.name, self.offsets.0))
    }

    pub fn next(&mut self) -> Result<Option<Packet<'_>>> {
        let offset = self.offsets.1;
        self.offsets.0 = offset;
        self.bytes.clear();
        self.fill(4)?;
        let size = match *self.bytes {
            [] => return Ok(None),
            [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]) as usize,
            _ => MIN_BYTES,
        };
        let is_text = offset == 0 && self.bytes == b"Begi";
        ensure!(!is_text, "{}: at offset 0: this is a trace as text, not packets", self.name);
        ensure!(
            (MIN_BYTES..=MAX_BYTES).contains(&size) && size.is_multiple_of(4),
            "{}: damaged at offset {offset}: a packet cannot have {size} bytes \
             (sizes are multiples of 4 from {MIN_BYTES} to {MAX_BYTES})",
            self.name
        );
        self.fill(size)?;
        ensure!(
            self.bytes.len() == size,
            "{}: cut short at offset {offset}: the file ends {} bytes into a packet",
            self.name,
            self.bytes.len()
        );
        self.offsets.1 += size as u64;
        self.words.clear();
        self.words.extend(self.bytes.as_chunks().0.iter().copied().map(i32::from_ne_bytes));
        let decoded = decode(&self.words, &mut self.layout);
        let damaged = |why| anyhow!("{}: damaged at offset {offset}: bad packet: {why}", self.name);
        decoded.map(Some).map_err(damaged)
    }
}

/// The first packet settles the layout. Files are appended to, so a new pipeline may change it.
fn decode<'a>(words: &'a [i32], layout: &mut Option<Layout>) -> Result<Packet<'a>, &'static str> {
    let (likely, other) = match *layout {
        Some(Layout::Later) => (Layout::Later, Layout::Halide21),
        None if words[1..3] == [EventKind::BeginPipeline as i32, 0] => {
            (Layout::Later, Layout::Halide21)
        }
        _ => (Layout::Halide21, Layout::Later),
    };
    let is_first = layout.replace(likely).is_none();
    packet::decode(words, likely).or_else(|why| {
        let may_change =
            |packet: &Packet| is_first || packet.event.kind() == EventKind::BeginPipeline;
        let packet = packet::decode(words, other).ok().filter(may_change).ok_or(why)?;
        *layout = Some(other);
        Ok(packet)
    })
}
