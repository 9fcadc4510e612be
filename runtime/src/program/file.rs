//! The bytes of a program or weights file, and the segment table that both kinds have.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::field;
use super::flat::Table;
use crate::Result;
use crate::error::{ensure, error};
use crate::memory::Arena;

/// Enough for every dtype. Files align their tensors to this, counted from their first byte.
const ALIGNMENT: usize = 16;

#[derive(Clone)]
pub(super) struct FileBytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl FileBytes {
    pub fn map(path: &Path) -> Result<Self> {
        let failed = |cause| error!(AccessFailed, "{cause}");
        // Checked before opening, because opening a named pipe waits for a writer.
        ensure!(path.metadata().map_err(failed)?.is_file(), AccessFailed, "not a regular file");
        let file = File::open(path).map_err(failed)?;
        // SAFETY: the map is read-only. `Program::open` tells callers not to change the file meanwhile.
        Self::new(unsafe { memmap2::Mmap::map(&file) }.map_err(failed)?)
    }

    pub fn new(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        // Moved first: an array has its final address only now.
        let shared = Self(Arc::new(bytes));
        if shared.get().as_ptr().addr().is_multiple_of(ALIGNMENT) {
            return Ok(shared);
        }
        let mut aligned = Arena::new(shared.get().len())?;
        aligned.bytes_mut().copy_from_slice(shared.get());
        Ok(Self(Arc::new(aligned)))
    }

    pub fn get(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// Checks the four bytes that tell what kind of FlatBuffer a file is.
pub(super) fn expect_identifier(bytes: &[u8], wanted: &str, kind: &str) -> Result<()> {
    ensure!(!bytes.is_empty(), InvalidProgram, "the file is empty");
    match bytes.get(4..8) {
        Some(found) if found == wanted.as_bytes() => Ok(()),
        Some(found) => {
            let found = found.escape_ascii();
            Err(error!(
                InvalidProgram,
                "not {kind}: bytes 4 to 8 are \"{found}\", not \"{wanted}\""
            ))
        }
        None => Err(error!(InvalidProgram, "not {kind}: it has only {} bytes", bytes.len())),
    }
}

/// `len` bytes at `offset` inside `outer`.
pub(super) fn subrange(
    outer: &Range<usize>,
    offset: u64,
    len: u64,
    what: &str,
) -> Result<Range<usize>> {
    let room = outer.len() as u64;
    ensure!(
        offset <= room && len <= room - offset,
        InvalidProgram,
        "cut short or damaged: {what} needs {len} bytes at offset {offset} of {room}"
    );
    Ok(outer.start + offset as usize..outer.start + (offset + len) as usize)
}

/// Where each segment lies in a file of `file_len` bytes whose first segment is at `base`.
pub(super) fn segments(
    root: Table,
    list: u16,
    base: u64,
    file_len: usize,
) -> Result<Vec<Range<usize>>> {
    root.each(list, |segment| match segment.number(field::segment::SIZE)? {
        0 => Ok(0..0),
        size => {
            ensure!(base != 0, InvalidProgram, "damaged: it has a segment but no segment header");
            let offset = base.saturating_add(segment.number(field::segment::OFFSET)?);
            subrange(&(0..file_len), offset, size, "a segment")
        }
    })
}

/// An item of a list that the file refers to by position.
pub(super) fn item<'a, T>(items: &'a [T], index: u64, what: &str) -> Result<&'a T> {
    let found = usize::try_from(index).ok().and_then(|index| items.get(index));
    found.ok_or_else(|| {
        error!(InvalidProgram, "damaged: there is no {what} {index} (of {})", items.len())
    })
}
