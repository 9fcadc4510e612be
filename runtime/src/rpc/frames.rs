//! Cuts a stream of bytes into packets, however it was split.

use super::codec::MAX_PACKET;

const HEADER: usize = 8;
/// A buffer that one large packet has grown is not kept above this size.
pub const KEPT_CAPACITY: usize = 4 << 20;

pub enum Frame<'a> {
    Body(&'a [u8]),
    /// The body, of this length, is thrown away as it arrives.
    TooLarge(u64),
    /// There is no way to find the next packet.
    Broken(String),
}

pub struct Frames {
    pub limit: u64,
    buffer: Vec<u8>,
    /// Where the next packet begins.
    start: usize,
    /// How much of a packet that is too large has yet to arrive.
    skip: u64,
    overflowed: bool,
}

impl Frames {
    pub fn new(limit: u64) -> Self {
        Self { limit, buffer: Vec::new(), start: 0, skip: 0, overflowed: false }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let skipped = self.skip.min(bytes.len() as u64);
        self.skip -= skipped;
        if self.start > 0 {
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.buffer.shrink_to(KEPT_CAPACITY);
        }
        // A client waits for each reply, so more than a packet piles up only if it misbehaves.
        let bytes = &bytes[skipped as usize..];
        self.overflowed = self.overflowed
            || self.buffer.len() as u64 > self.limit.saturating_add(KEPT_CAPACITY as u64)
            || self.buffer.try_reserve(bytes.len()).is_err();
        if !self.overflowed {
            self.buffer.extend_from_slice(bytes);
        }
    }

    pub fn has_overflowed(&self) -> bool {
        self.overflowed
    }

    pub fn next(&mut self) -> Option<Frame<'_>> {
        loop {
            let (header, rest) = self.buffer[self.start..].split_first_chunk::<HEADER>()?;
            let (len, here, body) =
                (u64::from_le_bytes(*header), rest.len() as u64, self.start + HEADER);
            if len > MAX_PACKET {
                return Some(Frame::Broken(format!("no packet can have {len} bytes")));
            } else if len > self.limit {
                (self.start, self.skip) = (body + len.min(here) as usize, len.saturating_sub(here));
                return Some(Frame::TooLarge(len));
            } else if len > here {
                return None;
            }
            self.start = body + len as usize;
            if len > 0 {
                return Some(Frame::Body(&self.buffer[body..self.start]));
            }
        }
    }
}
