//! Reading little-endian fields from a message that may be cut short.

use bytemuck::Pod;

use crate::Result;
use crate::error::error;

pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| error!(InvalidArgument, "the message is cut short"))
    }

    pub fn number<T: Pod>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// A `u64` length, then that many bytes.
    pub fn blob(&mut self) -> Result<&'a [u8]> {
        let len: u64 = self.number()?;
        self.take(usize::try_from(len).unwrap_or(usize::MAX))
    }
}

pub(crate) fn put<T: Pod>(out: &mut Vec<u8>, number: T) {
    out.extend_from_slice(bytemuck::bytes_of(&number));
}

/// Writes a `u64` length, then whatever `body` writes.
pub(crate) fn put_sized(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    put(out, 0u64);
    body(out);
    let len = (out.len() - start - 8) as u64;
    out[start..start + 8].copy_from_slice(&len.to_le_bytes());
}

pub(crate) fn put_blob(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes)
        .map_err(|_| error!(InvalidArgument, "the message holds text that is not UTF-8"))
}
