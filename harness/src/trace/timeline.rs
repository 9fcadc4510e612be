//! A timeline in Chrome's JSON trace format, which Perfetto opens. It is written as a stream.

use std::io::{self, Write};

use serde_json::{Value, json};

/// The version of what we put in the format.
const VERSION: u32 = 1;

/// A row. Two of its slices must lie apart, or one inside the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Track(u32);

/// Times are in microseconds, and events may come in any order.
pub struct Timeline<W> {
    out: W,
    tracks: u32,
}

impl<W: Write> Timeline<W> {
    pub fn new(mut out: W, title: &str) -> io::Result<Self> {
        let name = json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": title}});
        write!(out, "{{\"version\":{VERSION},\"traceEvents\":[\n{name}")?;
        Ok(Self { out, tracks: 0 })
    }

    fn event(&mut self, event: Value) -> io::Result<()> {
        write!(self.out, ",\n{event}")
    }

    pub fn track(&mut self, name: &str) -> io::Result<Track> {
        self.tracks += 1;
        // The thread that has its process's number would be shown as the main one.
        let tid = self.tracks + 1;
        let args = json!({"name": name});
        self.event(json!({"ph": "M", "pid": 1, "tid": tid, "name": "thread_name", "args": args}))?;
        Ok(Track(tid))
    }

    /// `details` is an object, which is shown when the slice is chosen.
    pub fn slice(
        &mut self,
        Track(tid): Track,
        name: &str,
        start: f64,
        duration: f64,
        details: Value,
    ) -> io::Result<()> {
        self.event(json!({
            "ph": "X", "pid": 1, "tid": tid, "name": name, "ts": start, "dur": duration, "args": details
        }))
    }

    /// A point of the counter track `name`, which its first point makes.
    pub fn counter(&mut self, name: &str, time: f64, value: f64) -> io::Result<()> {
        self.event(json!({"ph": "C", "pid": 1, "name": name, "ts": time, "args": {"value": value}}))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(b"\n]}\n")?;
        self.out.flush().map(|()| self.out)
    }
}
