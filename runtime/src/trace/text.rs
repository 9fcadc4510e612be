//! Halide's text format, byte for byte, except that bfloat16 is printed and no line is cut.

#![allow(missing_docs)]

use std::fmt;
use std::io::{self, Write};

use super::packet::{self, Layout, Packet};
use super::{Event, TypeCode, ValueType};
use crate::{bf16, f16};

/// The value of one lane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Uint(u64),
    Handle(u64),
    Single(f32),
    /// A float of any other width.
    Real(f64),
}

impl Number {
    /// `lane` has the type's size.
    pub fn read(value_type: ValueType, lane: &[u8]) -> Self {
        let bits: u64 = match *lane {
            [byte] => byte.into(),
            [_, _] => bytemuck::pod_read_unaligned::<u16>(lane).into(),
            [_, _, _, _] => bytemuck::pod_read_unaligned::<u32>(lane).into(),
            _ => bytemuck::pod_read_unaligned(lane),
        };
        let unused = 64 - 8 * lane.len();
        match (value_type.code(), lane.len()) {
            (TypeCode::Int, _) => Self::Int((bits << unused) as i64 >> unused),
            (TypeCode::Uint, _) => Self::Uint(bits),
            (TypeCode::Handle, _) => Self::Handle(bits),
            (TypeCode::Bfloat, _) => Self::Real(bf16::from_bits(bits as u16).to_f64()),
            (TypeCode::Float, 2) => Self::Real(f16::from_bits(bits as u16).to_f64()),
            (TypeCode::Float, 4) => Self::Single(f32::from_bits(bits as u32)),
            (TypeCode::Float, _) => Self::Real(f64::from_bits(bits)),
        }
    }

    /// The value of each of an event's lanes.
    pub fn all<'a>(event: &Event<'a>) -> impl ExactSizeIterator<Item = Self> + use<'a> {
        let value_type = event.value_type;
        event.lanes().map(move |lane| Self::read(value_type, lane))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = |negative| if negative { "-" } else { "" };
        match *self {
            Self::Int(number) => write!(f, "{number}"),
            Self::Uint(number) => write!(f, "{number}"),
            Self::Handle(address) => write!(f, "{address:#x}"),
            Self::Single(x) if x.is_nan() => write!(f, "{}nan", sign(x.is_sign_negative())),
            Self::Single(x) => write!(f, "{x:.6}"),
            Self::Real(x) if x.is_nan() => write!(f, "{}nan", sign(x.is_sign_negative())),
            Self::Real(x) if x.is_infinite() => write!(f, "{x}"),
            Self::Real(x) => {
                let (digits, exponent) = seven_digits(x.abs());
                let (sign, whole) = (sign(x.is_sign_negative()), digits / 1_000_000);
                write!(f, "{sign}{whole}.{:06}e{exponent:+03}", digits % 1_000_000)
            }
        }
    }
}

/// Halide scales by ten a step at a time and rounds once, so its last digit can differ from C's.
fn seven_digits(mut magnitude: f64) -> (u64, i32) {
    let mut exponent = 0;
    while magnitude != 0.0 && magnitude < 1.0 {
        (magnitude, exponent) = (magnitude * 10.0, exponent - 1);
    }
    while magnitude >= 10.0 {
        (magnitude, exponent) = (magnitude / 10.0, exponent + 1);
    }
    ((magnitude * 1e6 + 0.5) as u64, exponent)
}

/// Items with commas between. With several lanes, each group of that many is in angle brackets.
fn list<T: fmt::Display>(
    out: &mut impl Write,
    items: impl Iterator<Item = T>,
    lanes: usize,
) -> io::Result<()> {
    let (open, close) = if lanes > 1 { ("<", ">") } else { ("", "") };
    out.write_all(open.as_bytes())?;
    for (position, item) in items.enumerate() {
        match position {
            0 => {}
            _ if lanes > 1 && position % lanes == 0 => out.write_all(b">, <")?,
            _ => out.write_all(b", ")?,
        }
        write!(out, "{item}")?;
    }
    out.write_all(close.as_bytes())
}

fn write_event(event: &Event, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{} ", event.kind.name())?;
    out.write_all(event.name)?;
    write!(out, ".{}(", event.value_index)?;
    list(out, event.coordinates.iter(), event.lanes.into())?;
    out.write_all(b")")?;
    if event.kind.is_access() {
        out.write_all(b" = ")?;
        list(out, Number::all(event), event.lanes.into())?;
    }
    if !event.tag.is_empty() {
        [b" tag = \"", event.tag, b"\""].iter().try_for_each(|part| out.write_all(part))?;
    }
    Ok(())
}

pub fn write_line(packet: &Packet, out: &mut impl Write) -> io::Result<()> {
    write_event(&packet.event, out)?;
    if packet.thread != 0 {
        write!(out, " thread_id = {}", packet.thread)?;
    }
    out.write_all(b"\n")
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = Vec::new();
        write_event(self, &mut line).map_err(|_| fmt::Error)?;
        f.pad(&String::from_utf8_lossy(&line))
    }
}

/// Takes whole packets from the trace buffer, and passes on their lines.
pub(super) struct Lines<W>(pub W);

impl<W: Write> Write for Lines<W> {
    fn write(&mut self, packets: &[u8]) -> io::Result<usize> {
        let (words, mut lines) = (bytemuck::pod_collect_to_vec::<u8, i32>(packets), Vec::new());
        let mut rest = &words[..];
        while let Some(&size) = rest.first() {
            let (first, later) = rest.split_at(size as usize / 4);
            let packet = packet::decode(first, Layout::Halide21).map_err(io::Error::other)?;
            write_line(&packet, &mut lines)?;
            rest = later;
        }
        self.0.write_all(&lines).map(|()| packets.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
