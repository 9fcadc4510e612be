//! A FlatBuffers reader that checks every access.
//!
//! The `flatbuffers` crate reads without checks after verifying the whole buffer. Minimal
//! verification skips that pass and must still be safe, so the checks sit in the reads here.

#![allow(missing_docs)]

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Pod;

use crate::Result;
use crate::error::{ensure, error};

/// Decoding may visit this many times the buffer's size. Tables can be shared, so without a cap a
/// small file could describe an enormous program.
const MAX_EXPANSION: usize = 4;

pub struct Buffer<'a> {
    bytes: &'a [u8],
    budget: Cell<usize>,
}

impl<'a> Buffer<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, budget: Cell::new(bytes.len().saturating_mul(MAX_EXPANSION)) }
    }

    pub fn root(&self) -> Result<Table<'_>> {
        self.table(self.follow(0)?)
    }

    fn slice(&self, at: usize, len: usize) -> Result<&'a [u8]> {
        let found = at.checked_add(len).and_then(|end| self.bytes.get(at..end));
        found.ok_or_else(|| {
            error!(
                InvalidProgram,
                "cut short or damaged: {len} bytes at offset {at} lie past the end"
            )
        })
    }

    pub fn read<T: Pod>(&self, at: usize) -> Result<T> {
        self.slice(at, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at.saturating_add(self.read::<u32>(at)? as usize))
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.budget.get().checked_sub(bytes);
        self.budget.set(left.ok_or_else(|| {
            error!(
                InvalidProgram,
                "damaged: its tables expand to over {MAX_EXPANSION} times its size"
            )
        })?);
        Ok(())
    }

    fn table(&self, at: usize) -> Result<Table<'_>> {
        let vtable = at.checked_add_signed((self.read::<i32>(at)? as isize).wrapping_neg());
        let vtable =
            vtable.ok_or_else(|| error!(InvalidProgram, "damaged: bad table at offset {at}"))?;
        let len = usize::from(self.read::<u16>(vtable)?);
        ensure!(len >= 4 && len % 2 == 0, InvalidProgram, "damaged: bad table at offset {at}");
        self.spend(8)?;
        Ok(Table { buffer: self, at, offsets: &self.slice(vtable, len)?[4..] })
    }
}

/// A table. An absent field reads as zero, empty or `None`.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a Buffer<'a>,
    at: usize,
    offsets: &'a [u8],
}

impl<'a> Table<'a> {
    fn position(&self, field: u16) -> Option<usize> {
        let entry = self.offsets.get(usize::from(field) * 2..)?.first_chunk()?;
        let offset = usize::from(u16::from_le_bytes(*entry));
        (offset != 0).then_some(self.at + offset)
    }

    pub fn number<T: Pod>(&self, field: u16) -> Result<T> {
        self.position(field).map_or(Ok(T::zeroed()), |at| self.buffer.read(at))
    }

    pub fn table(&self, field: u16) -> Result<Option<Table<'a>>> {
        self.position(field).map(|at| self.buffer.table(self.buffer.follow(at)?)).transpose()
    }

    /// Where in the buffer a vector's items lie.
    pub fn span(&self, field: u16, item_size: usize) -> Result<Range<usize>> {
        let Some(at) = self.position(field) else { return Ok(0..0) };
        let vector = self.buffer.follow(at)?;
        let len = (self.buffer.read::<u32>(vector)? as usize).saturating_mul(item_size);
        self.buffer.slice(vector + 4, len)?;
        self.buffer.spend(len)?;
        Ok(vector + 4..vector + 4 + len)
    }

    pub fn bytes(&self, field: u16) -> Result<&'a [u8]> {
        Ok(&self.buffer.bytes[self.span(field, 1)?])
    }

    pub fn string(&self, field: u16) -> Result<&'a str> {
        str::from_utf8(self.bytes(field)?)
            .map_err(|_| error!(InvalidProgram, "damaged: a name is not UTF-8"))
    }

    pub fn numbers<T: Pod>(
        &self,
        field: u16,
    ) -> Result<impl ExactSizeIterator<Item = T> + use<'a, T>> {
        let items = &self.buffer.bytes[self.span(field, size_of::<T>())?];
        Ok(items.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned))
    }

    pub fn tables(
        &self,
        field: u16,
    ) -> Result<impl ExactSizeIterator<Item = Result<Table<'a>>> + use<'a>> {
        let buffer = self.buffer;
        Ok(self.span(field, 4)?.step_by(4).map(move |at| buffer.table(buffer.follow(at)?)))
    }

    /// Decodes each table of a vector.
    pub fn each<T>(
        &self,
        field: u16,
        mut decode: impl FnMut(Table<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.tables(field)?.map(|table| decode(table?)).collect()
    }
}
