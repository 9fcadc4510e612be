//! Program files (`.pte`) and weights files (`.ptd`).

pub(crate) mod analysis;
mod decode;
mod external;
pub mod field;
mod file;
pub mod flat;
pub mod plan;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

pub use external::{ExternalData, external_tensor};
use file::FileBytes;
use flat::Buffer;
use plan::Plan;

use crate::Result;
use crate::error::{ensure, error};

/// How much of a program is checked when it is loaded. Both levels are safe on any bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verification {
    /// The header and the segment table. Each method is checked when it is first loaded.
    Minimal,
    /// Also every method: each index, tensor, constant and memory offset in it.
    InternalConsistency,
}

/// A loaded `.pte` file. Clones share the bytes, and weights are never copied out of them.
#[derive(Clone)]
pub struct Program(Arc<Contents>);

struct Contents {
    bytes: FileBytes,
    /// The FlatBuffer ends here, and segments follow.
    flat_len: usize,
    segments: Vec<Range<usize>>,
    named_data: Vec<(String, Range<usize>)>,
    methods: Vec<(String, OnceLock<Arc<Plan>>)>,
}

impl Program {
    /// Maps a program file into memory. The file must not change while the program is in use.
    pub fn open(path: impl AsRef<Path>, verification: Verification) -> Result<Self> {
        let path = path.as_ref();
        let loaded = FileBytes::map(path).and_then(|bytes| Self::load(bytes, verification));
        loaded.map_err(|error| error.within(path.display()))
    }

    /// Loads a program from memory. The bytes are used in place if they are aligned to 16.
    pub fn from_bytes(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        verification: Verification,
    ) -> Result<Self> {
        Self::load(FileBytes::new(bytes)?, verification)
    }

    fn load(bytes: FileBytes, verification: Verification) -> Result<Self> {
        let all = bytes.get();
        file::expect_identifier(all, "ET12", "an ExecuTorch program")?;
        let (flat_len, segment_base) = match all.get(8..12) {
            Some(b"eh00") => (Buffer::new(all).read(16)?, Buffer::new(all).read(24)?),
            _ => (all.len() as u64, 0),
        };
        let flat_len = file::subrange(&(0..all.len()), 0, flat_len, "the program")?.end;
        let buffer = Buffer::new(&all[..flat_len]);
        let root = buffer.root()?;
        let version: u32 = root.number(field::program::VERSION)?;
        ensure!(
            version == 0,
            InvalidProgram,
            "program version {version} is not supported; only 0 is"
        );
        let segments = file::segments(root, field::program::SEGMENTS, segment_base, all.len())?;
        let named_data = root.each(field::program::NAMED_DATA, |entry| {
            let segment: u32 = entry.number(field::named::SEGMENT)?;
            let range = file::item(&segments, segment.into(), "segment")?;
            Ok((entry.string(field::named::KEY)?.to_owned(), range.clone()))
        })?;
        let methods = root.each(field::program::METHODS, |method| {
            Ok((method.string(field::method::NAME)?.to_owned(), OnceLock::new()))
        })?;
        let program = Self(Arc::new(Contents { bytes, flat_len, segments, named_data, methods }));
        if verification == Verification::InternalConsistency {
            program.decode(0..program.0.methods.len())?;
        }
        Ok(program)
    }

    fn decode(&self, wanted: Range<usize>) -> Result<()> {
        let buffer = Buffer::new(&self.bytes()[..self.0.flat_len]);
        let root = buffer.root()?;
        let sources = decode::Sources::new(root, &self.0.segments)?;
        let methods = root.tables(field::program::METHODS)?.zip(&self.0.methods);
        for (table, (name, slot)) in methods.take(wanted.end).skip(wanted.start) {
            let plan = decode::method(table?, &sources)
                .map_err(|error| error.within(format!("method {name:?}")))?;
            slot.get_or_init(|| Arc::new(plan));
        }
        Ok(())
    }

    /// The names of the program's methods.
    pub fn method_names(&self) -> impl Iterator<Item = &str> {
        self.0.methods.iter().map(|(name, _)| name.as_str())
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes.get()
    }

    pub(crate) fn named_data(&self, key: &str) -> Option<&[u8]> {
        let (_, range) = self.0.named_data.iter().find(|(name, _)| name == key)?;
        Some(&self.bytes()[range.clone()])
    }

    /// A program over the same bytes, whose one method follows a rewritten plan.
    #[cfg(any(feature = "cpu", feature = "process"))]
    pub(crate) fn with_plan(&self, method: &str, plan: Plan) -> Self {
        Self(Arc::new(Contents {
            bytes: self.0.bytes.clone(),
            flat_len: self.0.flat_len,
            segments: self.0.segments.clone(),
            named_data: self.0.named_data.clone(),
            methods: vec![(method.into(), Arc::new(plan).into())],
        }))
    }

    /// A method's values and instructions, as plain data. Their form may change between versions.
    pub fn plan(&self, method: &str) -> Result<Arc<Plan>> {
        let index = self.method_names().position(|name| name == method).ok_or_else(|| {
            let names: Vec<_> = self.method_names().collect();
            error!(NotFound, "there is no method {method:?}; the program has {names:?}")
        })?;
        let slot = &self.0.methods[index].1;
        if slot.get().is_none() {
            self.decode(index..index + 1)?;
        }
        Ok(Arc::clone(slot.get().expect("it was just decoded")))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("methods", &self.method_names().collect::<Vec<_>>())
            .finish()
    }
}
