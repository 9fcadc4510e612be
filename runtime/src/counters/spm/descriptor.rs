//! The descriptor of a monitor's segments, and their decoding.

use crate::Result;
use crate::counters::Format;
use crate::error::{ensure, error};

const PAGE_BYTES: usize = 4096;
/// A line is sixteen `u16` slots.
const LINE_SLOTS: usize = 16;
const MAX_LINES: u64 = 4096;
const MAX_ENGINES: u32 = 256;

const GLOBAL: u16 = 0x8000;
const PER_ARRAY: u16 = 0x4000;
const PER_WORKGROUP_PROCESSOR: u16 = 0x2000;
const WIDE: u16 = 0x1000;

/// The form of a descriptor. Both call themselves version 1, so the caller has to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Revision {
    /// The map is at byte 32, and counters are global or per shader engine.
    Original,
    /// It has `num_wgp`, the map is at byte 40, and counters may also have 32 bits or be per shader
    /// array or workgroup processor.
    WithWorkgroupProcessors,
}

/// One counter's value in one sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// The GPU's clock.
    pub timestamp: u64,
    /// The counter's position among those that were asked for.
    pub event: u32,
    /// The shader engine, or `None` for a global counter.
    pub engine: Option<u32>,
    /// The shader array in that engine, or 0.
    pub array: u32,
    /// The workgroup processor in that array, or 0.
    pub workgroup_processor: u32,
    /// In the later revision, a value of all ones is given as `u64::MAX`.
    pub value: u64,
}

/// Where a reading is. It is known to be inside a segment.
#[derive(Clone, Copy, Debug)]
struct Place {
    slot: usize,
    is_wide: bool,
    label: Reading,
}

/// What the segments of a monitor's stream hold.
#[derive(Clone, Debug)]
pub struct Descriptor {
    revision: Revision,
    format: Format,
    places: Vec<Place>,
}

/// The descriptor's page, with its fields by name.
struct Page<'a> {
    revision: Revision,
    global_lines: u32,
    engine_lines: u32,
    engines: u32,
    arrays: u32,
    processors: u32,
    chiplets: u32,
    events: u64,
    map: &'a [u8],
}

impl<'a> Page<'a> {
    fn read(bytes: &'a [u8], revision: Revision) -> Result<Self> {
        let map_at = if revision == Revision::Original { 32 } else { 40 };
        ensure!(bytes.len() >= map_at, InvalidArgument, "it has only {} bytes", bytes.len());
        let (header, map) = bytes[..bytes.len().min(PAGE_BYTES)].split_at(map_at);
        let field = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        ensure!(field(0) == 1, NotSupported, "version {} is not known", field(0));
        let (processors, chiplets) =
            if revision == Revision::Original { (1, field(5)) } else { (field(5), field(6)) };
        Ok(Self {
            revision,
            global_lines: field(1),
            engine_lines: field(2),
            engines: field(3),
            arrays: field(4),
            processors,
            chiplets: chiplets.max(1),
            events: u64::from_le_bytes(header.as_chunks().0[map_at / 8 - 1]),
            map,
        })
    }

    /// An entry of the map, as its flags and its slot.
    fn entry(&self, index: u64) -> Result<(u16, usize)> {
        let bytes = usize::try_from(index).ok().and_then(|index| self.map.as_chunks().0.get(index));
        let bytes = bytes.ok_or_else(|| error!(InvalidArgument, "its map has no entry {index}"))?;
        let mask = if self.revision == Revision::Original { 0x7fff } else { 0x0fff };
        let entry = u16::from_le_bytes(*bytes);
        Ok((entry & !mask, usize::from(entry & mask)))
    }

    /// Each reading of a segment, in the order in which AMD's decoder gives them.
    fn places(&self) -> Result<Vec<Place>> {
        // A counter that is per array or processor has its further slots after the events' own.
        let (mut places, mut further) = (Vec::new(), self.events);
        for event in 0..self.events {
            let (flags, slot) = self.entry(event)?;
            let count =
                |flag: u16, count: u32| if flags & flag == 0 { 1 } else { u64::from(count) };
            let processors = count(PER_WORKGROUP_PROCESSOR, self.processors);
            let instances = count(PER_ARRAY, self.arrays) * processors;
            ensure!(instances > 0, InvalidArgument, "event {event} is in no array or processor");
            let place = |slot, engine, instance: u64| Place {
                slot,
                is_wide: flags & WIDE != 0,
                label: Reading {
                    timestamp: 0,
                    event: event as u32,
                    engine,
                    array: (instance / processors) as u32,
                    workgroup_processor: (instance % processors) as u32,
                    value: 0,
                },
            };
            if flags & GLOBAL != 0 {
                places.push(place(slot, None, 0));
            } else {
                for engine in 0..self.engines {
                    let line = self.global_lines as usize + (self.engine_lines * engine) as usize;
                    places.push(place(LINE_SLOTS * line + slot, Some(engine), 0));
                    for instance in 1..instances {
                        let (_, slot) = self.entry(further.saturating_add(instance - 1))?;
                        places.push(place(LINE_SLOTS * line + slot, Some(engine), instance));
                    }
                }
            }
            further = further.saturating_add(instances - 1);
        }
        Ok(places)
    }
}

impl Descriptor {
    /// Reads the first page of `aqlprofile`'s output buffer. Every entry of its map must point into a segment.
    pub fn parse(bytes: &[u8], revision: Revision) -> Result<Self> {
        Self::checked(bytes, revision).map_err(|error| error.within("the SPM descriptor"))
    }

    fn checked(bytes: &[u8], revision: Revision) -> Result<Self> {
        let page = Page::read(bytes, revision)?;
        let engines = page.engines;
        ensure!(
            engines <= MAX_ENGINES,
            InvalidArgument,
            "{engines} shader engines are above the limit of {MAX_ENGINES}"
        );
        let lines =
            u64::from(page.global_lines) + u64::from(page.engine_lines) * u64::from(engines);
        ensure!(
            (1..=MAX_LINES).contains(&lines),
            InvalidArgument,
            "a segment has {lines} lines, not 1 to {MAX_LINES}"
        );
        let (places, slots) = (page.places()?, lines as usize * LINE_SLOTS);
        for place in &places {
            let last = place.slot + if place.is_wide { LINE_SLOTS } else { 0 };
            let event = place.label.event;
            ensure!(last < slots, InvalidArgument, "event {event} is in slot {last} of {slots}");
        }
        Ok(Self { revision, format: Format::new(page.chiplets as usize, 2 * slots), places })
    }

    /// The number of chiplets and the size of a segment.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Every reading of every segment. A partial segment at the end is an error.
    pub fn decode<'a>(&'a self, segments: &'a [u8]) -> Result<impl Iterator<Item = Reading> + 'a> {
        let (len, segment_bytes) = (segments.len(), self.format.segment_bytes);
        ensure!(
            len.is_multiple_of(segment_bytes),
            InvalidArgument,
            "{len} bytes are not whole segments of {segment_bytes}"
        );
        let readings =
            move |segment| self.places.iter().map(move |place| self.read(segment, place));
        Ok(segments.chunks_exact(segment_bytes).flat_map(readings))
    }

    fn read(&self, segment: &[u8], place: &Place) -> Reading {
        let slot = |index: usize| u64::from(u16::from_le_bytes(segment.as_chunks().0[index]));
        let (value, all_ones) = match place.is_wide {
            true => (slot(place.slot) | slot(place.slot + LINE_SLOTS) << 16, 0xffff_ffff),
            false => (slot(place.slot), 0xffff),
        };
        let is_marked = self.revision != Revision::Original && value == all_ones;
        Reading {
            timestamp: u64::from_le_bytes(segment.as_chunks().0[0]),
            value: if is_marked { u64::MAX } else { value },
            ..place.label
        }
    }
}
