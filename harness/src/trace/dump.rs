//! A trace as lines of text or of JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use clap::ValueEnum;
use opgauge_runtime::DType;
use opgauge_runtime::internal::trace::packet::Packet;
use opgauge_runtime::internal::trace::text::{self, Number};
use opgauge_runtime::trace::{Event, ValueType};
use serde::{Serialize, Serializer};

use crate::tensor;

/// The version of a line of JSON.
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    /// Halide's text
    Halide,
    /// One JSON object a line, with ids and exact values
    Json,
}

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    event: &'static str,
    id: Option<i32>,
    parent: i32,
    name: Cow<'a, str>,
    value_index: i32,
    coordinates: &'a [i32],
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    value_type: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<Lane>,
    tag: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<i32>,
}

struct Lane(Number);

impl Serialize for Lane {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Number::Int(number) => out.serialize_i64(number),
            Number::Uint(number) => out.serialize_u64(number),
            Number::Single(number) if number.is_finite() => out.serialize_f64(number.into()),
            Number::Real(number) if number.is_finite() => out.serialize_f64(number),
            // JSON has no NaN, infinity or hexadecimal.
            other => out.collect_str(&other),
        }
    }
}

impl Format {
    pub fn write(self, packet: &Packet, out: &mut impl Write) -> io::Result<()> {
        let Packet { id, thread, event } = *packet;
        if let Self::Halide = self {
            return text::write_line(packet, out);
        }
        let line = Line {
            version: VERSION,
            event: event.kind().name(),
            id: (id != 0).then_some(id),
            parent: event.parent(),
            name: event.name(),
            value_index: event.value_index(),
            coordinates: event.coordinates(),
            value_type: event.value_type().map(|value_type| value_type.to_string()),
            values: Number::all(&event).map(Lane).collect(),
            tag: event.tag(),
            thread: (thread != 0).then_some(thread),
        };
        serde_json::to_writer(&mut *out, &line)?;
        out.write_all(b"\n")
    }
}

/// The shortest text that reads back as the lane's value. Halide's six decimals hide small differences.
pub fn exact(value_type: ValueType, number: Number) -> String {
    let dtype = DType::from_name(&value_type.to_string()).unwrap_or(DType::F64);
    match number {
        Number::Single(value) => tensor::Number::Real(value.into()).text(dtype),
        Number::Real(value) => tensor::Number::Real(value).text(dtype),
        whole => whole.to_string(),
    }
}

/// The coordinates of one lane of a load or store.
pub fn lane_coordinates(event: &Event, lane: usize) -> Vec<i32> {
    event.coordinates().iter().skip(lane).step_by(event.lanes().len().max(1)).copied().collect()
}
