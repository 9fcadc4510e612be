//! Weights kept outside the program, in a `.ptd` file.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::file::{self, FileBytes};
use super::flat::Buffer;
use super::{decode, field};
use crate::error::{ensure, error};
use crate::{Error, ErrorCode, Result, TensorMeta};

/// A loaded `.ptd` file. Clones share the bytes.
#[derive(Clone)]
pub struct ExternalData {
    bytes: FileBytes,
    entries: Arc<HashMap<String, Entry>>,
}

struct Entry {
    range: Range<usize>,
    /// Absent for a delegate's opaque data.
    meta: Option<TensorMeta>,
}

impl ExternalData {
    /// Maps a weights file into memory. The file must not change while it is in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        FileBytes::map(path).and_then(Self::load).map_err(|error| error.within(path.display()))
    }

    /// Loads weights from memory. The bytes are used in place if they are aligned to 16.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::load(FileBytes::new(bytes)?)
    }

    fn load(bytes: FileBytes) -> Result<Self> {
        let entries = entries(bytes.get())
            .map_err(|error| Error::new(ErrorCode::InvalidExternalData, error.message()))?;
        Ok(Self { bytes, entries: Arc::new(entries) })
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get()
    }

    /// The bytes stored under a key.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.entries.get(key).map(|entry| &self.bytes()[entry.range.clone()])
    }
}

/// The elements of the tensor under `key`, which must be as the program describes it.
pub fn external_tensor<'a>(
    data: &'a ExternalData,
    key: &str,
    wanted: &TensorMeta,
) -> Result<&'a [u8]> {
    let entry = data.entries.get(key);
    let entry =
        entry.ok_or_else(|| error!(InvalidExternalData, "the weights file has no {key:?}"))?;
    if let Some(found) = entry.meta.as_ref().filter(|&found| found != wanted) {
        let (found_order, wanted_order) = (found.dim_order(), wanted.dim_order());
        return Err(error!(
            InvalidExternalData,
            "weight {key:?} is {found} in order {found_order:?}; the program wants {wanted} in order {wanted_order:?}"
        ));
    }
    let elements = data.bytes()[entry.range.clone()].get(..wanted.byte_len());
    elements.ok_or_else(|| error!(InvalidExternalData, "weight {key:?} is too short for {wanted}"))
}

fn entries(bytes: &[u8]) -> Result<HashMap<String, Entry>> {
    file::expect_identifier(bytes, "FT01", "an ExecuTorch weights file")?;
    ensure!(
        bytes.get(8..12) == Some(b"FH01"),
        InvalidExternalData,
        "damaged: its header is missing"
    );
    let buffer = Buffer::new(bytes);
    let root = buffer.root()?;
    let version: u32 = root.number(field::weights::VERSION)?;
    ensure!(
        version == 0,
        InvalidExternalData,
        "weights version {version} is not supported; only 0 is"
    );
    let segments = file::segments(root, field::weights::SEGMENTS, buffer.read(32)?, bytes.len())?;
    let entries = root.each(field::weights::NAMED_DATA, |entry| {
        let segment: u32 = entry.number(field::named::SEGMENT)?;
        let range = file::item(&segments, segment.into(), "segment")?.clone();
        let fields = [field::layout::DTYPE, field::layout::SIZES, field::layout::DIM_ORDER];
        let meta = entry
            .table(field::named::LAYOUT)?
            .map(|layout| decode::meta(layout, fields))
            .transpose()?;
        Ok((entry.string(field::named::KEY)?.to_owned(), Entry { range, meta }))
    })?;
    Ok(entries.into_iter().collect())
}

impl fmt::Debug for ExternalData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalData").field("entries", &self.entries.len()).finish()
    }
}
