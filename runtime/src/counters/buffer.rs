//! One of a stream's buffers: a slice for each chiplet, each a header and then whole segments.
//!
//! The header is AMD's, eight little-endian `u32`: a version, the bytes copied, a flag of possible
//! loss, and five that are reserved.

use std::slice::ChunksExact;

use crate::Result;
use crate::error::{ensure, error};

const HEADER_BYTES: usize = 32;
const BYTES_COPIED: usize = 4;
const LOSS_FLAG: usize = 8;
const MAX_CHIPLETS: usize = 1024;
const MAX_BUFFER_BYTES: usize = 1 << 30;

/// What a source's data looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Format {
    /// How many series of samples there are side by side: the dies of a GPU, or the threads of a process.
    pub chiplets: usize,
    /// The size of one sample.
    pub segment_bytes: usize,
}

impl Format {
    /// A format of this many chiplets and this size of sample.
    pub fn new(chiplets: usize, segment_bytes: usize) -> Self {
        Self { chiplets, segment_bytes }
    }
}

/// A format, fitted into a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub format: Format,
    slice_bytes: usize,
}

impl Layout {
    pub fn fit(format: Format, buffer_bytes: usize) -> Result<Self> {
        let Format { chiplets, segment_bytes } = format;
        ensure!(
            (1..=MAX_CHIPLETS).contains(&chiplets),
            InvalidArgument,
            "the source has {chiplets} chiplets; a stream takes 1 to {MAX_CHIPLETS}"
        );
        ensure!(segment_bytes > 0, InvalidArgument, "the source's segments have no bytes");
        ensure!(
            buffer_bytes <= MAX_BUFFER_BYTES,
            InvalidArgument,
            "a buffer of {buffer_bytes} bytes is above the limit of {MAX_BUFFER_BYTES}"
        );
        let segments = (buffer_bytes / chiplets).saturating_sub(HEADER_BYTES) / segment_bytes;
        ensure!(
            segments > 0,
            InvalidArgument,
            "a buffer of {buffer_bytes} bytes is too small: one segment for each chiplet takes {}",
            segment_bytes.saturating_add(HEADER_BYTES).saturating_mul(chiplets)
        );
        Ok(Self { format, slice_bytes: HEADER_BYTES + segments * segment_bytes })
    }
}

/// Memory that a stream lends to its source to fill.
///
/// A source either calls [`append`](Self::append), or lets a driver write the headers and segments
/// through [`bytes_mut`](Self::bytes_mut). Methods that take a chiplet panic if the format lacks it.
pub struct Buffer {
    layout: Layout,
    bytes: Vec<u8>,
    /// The header has no room for a count.
    lost_before: Vec<u64>,
}

impl Buffer {
    pub(super) fn new(layout: Layout) -> Result<Self> {
        let (len, mut bytes) = (layout.slice_bytes * layout.format.chiplets, Vec::new());
        let refused = |_| error!(MemoryAllocationFailed, "no memory for a buffer of {len} bytes");
        bytes.try_reserve_exact(len).map_err(refused)?;
        bytes.resize(len, 0);
        Ok(Self { layout, bytes, lost_before: vec![0; layout.format.chiplets] })
    }

    /// All the slices. They stay where they are when the buffer is moved.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// How many more samples a chiplet's slice can take.
    pub fn room(&self, chiplet: usize) -> usize {
        let capacity = self.layout.slice_bytes - HEADER_BYTES;
        capacity.saturating_sub(self.used(chiplet)) / self.layout.format.segment_bytes
    }

    /// Copies in as many whole segments as fit, and says how many that was.
    pub fn append(&mut self, chiplet: usize, segments: &[u8]) -> usize {
        let segment_bytes = self.layout.format.segment_bytes;
        let count = self.room(chiplet).min(segments.len() / segment_bytes);
        if count > 0 {
            let (used, len) = (self.used(chiplet), count * segment_bytes);
            let start = chiplet * self.layout.slice_bytes + HEADER_BYTES + used;
            self.bytes[start..][..len].copy_from_slice(&segments[..len]);
            self.set_field(chiplet, BYTES_COPIED, (used + len) as u32);
        }
        count
    }

    /// Reports samples that were lost before the first one in a chiplet's slice.
    pub fn report_lost(&mut self, chiplet: usize, samples: u64) {
        self.lost_before[chiplet] = self.lost_before[chiplet].saturating_add(samples);
    }

    /// Reports that a chiplet may have lost samples, of which the source has no count.
    pub fn report_gap(&mut self, chiplet: usize) {
        self.set_field(chiplet, LOSS_FLAG, 1);
    }

    pub(super) fn used(&self, chiplet: usize) -> usize {
        self.field(chiplet, BYTES_COPIED) as usize
    }

    pub(super) fn has_gap(&self) -> bool {
        (0..self.layout.format.chiplets).any(|chiplet| self.field(chiplet, LOSS_FLAG) != 0)
    }

    pub(super) fn layout(&self) -> Layout {
        self.layout
    }

    fn field(&self, chiplet: usize, offset: usize) -> u32 {
        let bytes = &self.bytes[chiplet * self.layout.slice_bytes + offset..];
        u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
    }

    fn set_field(&mut self, chiplet: usize, offset: usize, value: u32) {
        self.bytes[chiplet * self.layout.slice_bytes + offset..][..4]
            .copy_from_slice(&value.to_le_bytes());
    }

    /// Wipes the headers, so that a slice which the source leaves alone is not delivered again.
    pub(super) fn clear(&mut self) {
        let slices = self.bytes.chunks_exact_mut(self.layout.slice_bytes);
        slices.for_each(|slice| slice[..HEADER_BYTES].fill(0));
        self.lost_before.fill(0);
    }

    /// Turns each slice whose header cannot be true into a gap, and describes the first.
    pub(super) fn reject_false_headers(&mut self) -> Result<()> {
        let Format { chiplets, segment_bytes } = self.layout.format;
        let (capacity, mut result) = (self.layout.slice_bytes - HEADER_BYTES, Ok(()));
        for chiplet in 0..chiplets {
            let used = self.used(chiplet);
            if used > capacity || !used.is_multiple_of(segment_bytes) {
                self.set_field(chiplet, BYTES_COPIED, 0);
                self.report_gap(chiplet);
                result = result.and(Err(error!(
                    InvalidExternalData,
                    "the header of chiplet {chiplet} claims {used} bytes, \
                     and its slice holds {capacity} in segments of {segment_bytes}"
                )));
            }
        }
        result
    }

    /// The slices that have samples or a loss. The headers must have been checked.
    pub(super) fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        let slices = self.bytes.chunks_exact(self.layout.slice_bytes).enumerate();
        let batches = slices.map(|(chiplet, slice)| Batch {
            chiplet,
            segments: &slice[HEADER_BYTES..][..self.used(chiplet)],
            lost_before: self.lost_before[chiplet],
            gap: self.field(chiplet, LOSS_FLAG) != 0,
            segment_bytes: self.layout.format.segment_bytes,
        });
        batches.filter(|batch| !batch.segments.is_empty() || batch.lost_before > 0 || batch.gap)
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Buffer").field("layout", &self.layout).finish_non_exhaustive()
    }
}

/// Consecutive samples of one chiplet. It has none if it only reports a loss.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Batch<'a> {
    /// Whose samples they are.
    pub chiplet: usize,
    /// Whole segments, oldest first.
    pub segments: &'a [u8],
    /// How many samples were lost between the chiplet's previous batch and this one.
    pub lost_before: u64,
    /// More samples may have been lost around here, and the source has no count of them.
    pub gap: bool,
    segment_bytes: usize,
}

impl<'a> Batch<'a> {
    /// Each sample's segment.
    pub fn samples(&self) -> ChunksExact<'a, u8> {
        self.segments.chunks_exact(self.segment_bytes)
    }
}
