//! Events as binary packets. Halide 21's layout is written; that and its successor are read.
//!
//! | Word | Halide 21 | Later |
//! |---|---|---|
//! | 0 | size | size |
//! | 1 | id | kind |
//! | 2 | type | parent |
//! | 3 | kind | id, or an access's value index |
//! | 4 | parent | thread, or an access's type |
//! | 5 | value index | coordinate count |
//! | 6 | coordinate count | |
//!
//! Then come the coordinates, the value, the name and the tag with a NUL each, and padding to a word.

#![allow(missing_docs)]

use super::event::event_kind;
use super::{Event, EventKind, TypeCode, ValueType};

/// The most bytes that a packet may have, when it is written and when it is read: 64 MiB.
pub const MAX_BYTES: usize = 64 << 20;
/// The shorter header, two NULs and their padding.
pub const MIN_BYTES: usize = 28;
const HEADER_BYTES: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Halide21,
    Later,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Zero for a load or store in the later layout.
    pub id: i32,
    /// Zero, except at the beginning of a parallel task.
    pub thread: i32,
    pub event: Event<'a>,
}

#[inline]
pub fn encoded_len(event: &Event) -> usize {
    let body = size_of_val(event.coordinates) + event.value.len();
    (HEADER_BYTES + body + event.name.len() + event.tag.len() + 2).next_multiple_of(4)
}

/// Appends a packet of at most [`MAX_BYTES`].
#[inline]
pub fn encode(id: i32, event: &Event, out: &mut Vec<u8>) {
    let (len, [low, high]) = (encoded_len(event), event.lanes.to_ne_bytes());
    let value_type = [event.value_type.code() as u8, event.value_type.bits(), low, high];
    let header = [
        len as i32,
        id,
        i32::from_ne_bytes(value_type),
        event.kind as i32,
        event.parent,
        event.value_index,
        event.coordinates.len() as i32,
    ];
    out.reserve(len);
    // SAFETY: `len` bytes are reserved, and the fields and their two NULs take no more. Every byte
    // is written: the padding, of at most three bytes, lies in the last word.
    unsafe {
        let start = out.as_mut_ptr().add(out.len());
        start.add(len - 4).cast::<u32>().write_unaligned(0);
        start.cast::<[i32; 7]>().write_unaligned(header);
        let mut end = put(start.add(HEADER_BYTES), bytemuck::cast_slice(event.coordinates));
        end = put(end, event.value);
        end = put(put(end, event.name), &[0]);
        put(put(end, event.tag), &[0]);
        out.set_len(out.len() + len);
    }
}

/// Copies a field and gives its end. Most have a few bytes, for which calls of `memcpy` would be half an event's cost.
///
/// # Safety
/// `to` must have room for `field`, apart from it.
#[inline(always)]
unsafe fn put(to: *mut u8, field: &[u8]) -> *mut u8 {
    let len = field.len();
    // SAFETY: each piece lies inside the field, and so inside the room.
    unsafe {
        let piece = |at, size| to.add(at).copy_from_nonoverlapping(field.as_ptr().add(at), size);
        match len {
            0 => {}
            1..4 => _ = (piece(0, 1), piece(len / 2, 1), piece(len - 1, 1)),
            4..8 => _ = (piece(0, 4), piece(len - 4, 4)),
            8..=16 => _ = (piece(0, 8), piece(len - 8, 8)),
            _ => piece(0, len),
        }
        to.add(len)
    }
}

/// Reads one whole packet, or says what is wrong with it.
pub fn decode(words: &[i32], layout: Layout) -> Result<Packet<'_>, &'static str> {
    let is_access = |kind| event_kind(kind).is_some_and(EventKind::is_access);
    let (id, thread, kind, parent, value_index, value_type, count, body) = match (layout, words) {
        (Layout::Halide21, &[_, id, value_type, kind, parent, index, count, ref body @ ..]) => {
            (id, 0, kind, parent, index, value_type, count, body)
        }
        (Layout::Later, &[_, kind, parent, index, value_type, count, ref body @ ..])
            if is_access(kind) =>
        {
            (0, 0, kind, parent, index, value_type, count, body)
        }
        (Layout::Later, &[_, kind, parent, id, thread, count, ref body @ ..]) => {
            (id, thread, kind, parent, 0, 0, count, body)
        }
        _ => return Err("it is shorter than a header"),
    };
    let kind = event_kind(kind)
        .filter(|&kind| layout == Layout::Later || kind as i32 <= EventKind::Tag as i32)
        .ok_or("its kind of event is unknown")?;
    let (coordinates, rest) = usize::try_from(count)
        .ok()
        .and_then(|count| body.split_at_checked(count))
        .ok_or("its coordinates do not fit in it")?;

    let [code, bits, low, high] = value_type.to_ne_bytes();
    let lanes = u16::from_ne_bytes([low, high]);
    let (value, rest) = bytemuck::cast_slice::<i32, u8>(rest)
        .split_at_checked(usize::from(lanes) * usize::from(bits).div_ceil(8))
        .ok_or("its value does not fit in it")?;
    let (value_type, lanes, value) = match kind.is_access() && lanes > 0 {
        true => (known_type(code, bits).ok_or("its value's type is unknown")?, lanes, value),
        false => (ValueType::NONE, 0, &[][..]),
    };

    let mut texts = rest.splitn(3, |&byte| byte == 0);
    let (Some(name), Some(tag), Some(padding)) = (texts.next(), texts.next(), texts.next()) else {
        return Err("its name or tag has no end");
    };
    if padding.len() > 3 {
        return Err("it is longer than its contents");
    }
    let event =
        Event { kind, parent, name, tag, value_index, coordinates, value_type, lanes, value };
    Ok(Packet { id, thread, event })
}

fn known_type(code: u8, bits: u8) -> Option<ValueType> {
    use TypeCode::*;
    ValueType::new(*[Int, Uint, Float, Handle, Bfloat].get(usize::from(code))?, bits)
}
