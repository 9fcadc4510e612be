//! `fuzz trace`: threads write random events through a small buffer. The file must read back as they
//! were sent, also when it is cut or the disk fills, and damage must never be worse than an error.

use std::io::{self, Cursor, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use opgauge_runtime::internal::trace::{event_kind, tracer_with_lanes};
use opgauge_runtime::trace::{self, Event, EventKind, TypeCode, ValueType};

use crate::support::rng::Rng;
use crate::trace::diff::{self, Comparison, Side};
use crate::trace::dump::Format;
use crate::trace::{Reader, export};

/// What one thread is to emit. The coordinates begin with the thread's number.
struct Planned {
    kind: EventKind,
    name: String,
    tag: String,
    parent: i32,
    value_index: i32,
    coordinates: Vec<i32>,
    value: Option<(ValueType, Vec<u8>)>,
}

impl Planned {
    fn draw(rng: &mut Rng, thread: usize) -> Self {
        use TypeCode::*;
        let number = if rng.percent(70) { rng.below(2) } else { rng.below(11) };
        let kind = event_kind(number as i32).expect("there are 11 kinds");
        let mut text = |longest| -> String {
            (0..rng.below(longest)).map(|_| rng.pick(&['f', '.', ' ', '"', '\n', 'µ'])).collect()
        };
        let (name, tag) = (text(9), text(if kind == EventKind::Tag { 300 } else { 3 }));
        let lanes = rng.weighted(&[(10, 1), (3, 3), (3, 8), (1, 70)]);
        let value = kind.is_access().then(|| {
            let value_type = loop {
                let code = rng.pick(&[Int, Uint, Float, Handle, Bfloat]);
                if let Some(found) = ValueType::new(code, rng.pick(&[1, 8, 16, 32, 64])) {
                    break found;
                }
            };
            (value_type, (0..lanes * value_type.size()).map(|_| rng.next() as u8).collect())
        });
        let others = (1..lanes * rng.size(1..=4)).map(|_| rng.next() as i32 >> rng.below(32));
        let coordinates = [thread as i32].into_iter().chain(others).collect();
        let (parent, value_index) = (rng.below(20) as i32, rng.below(3) as i32);
        Self { kind, name, tag, parent, value_index, coordinates, value }
    }

    fn event(&self) -> Event<'_> {
        let event = Event::new(self.kind, &self.name).under(self.parent).with_tag(&self.tag);
        let event = event.at(&self.coordinates).with_value_index(self.value_index);
        self.value.as_ref().map_or(event, |(value_type, bytes)| {
            event.with_bytes(*value_type, bytes).expect("it has whole lanes")
        })
    }
}

/// Takes a few bytes at a time, until it is full.
struct Disk {
    bytes: Arc<Mutex<Vec<u8>>>,
    room: usize,
    most_at_once: usize,
}

impl Write for Disk {
    fn write(&mut self, offered: &[u8]) -> io::Result<usize> {
        let mut bytes = self.bytes.lock().expect("no writer panics");
        match offered.len().min(self.most_at_once).min(self.room - bytes.len()) {
            0 => Err(io::ErrorKind::StorageFull.into()),
            len => bytes.write(&offered[..len]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives the file, and what the shutdown said.
fn write(rng: &mut Rng, threads: &[Vec<Planned>], room: usize) -> (Vec<u8>, Result<()>) {
    let bytes = Arc::new(Mutex::new(Vec::new()));
    let disk = Disk { bytes: Arc::clone(&bytes), room, most_at_once: rng.pick(&[7, 100, 1 << 20]) };
    let (lanes, lane_bytes) = (rng.size(1..=4), rng.pick(&[1, 64, 200, 5000]));
    let tracer = tracer_with_lanes(disk, trace::Format::Binary, lanes, lane_bytes);
    std::thread::scope(|scope| {
        for events in threads {
            let (tracer, flush_every) = (&tracer, rng.size(5..=200));
            scope.spawn(move || {
                for (count, planned) in (1..).zip(events) {
                    tracer.emit(&planned.event());
                    if count % flush_every == 0 {
                        // A failure lasts, so the shutdown reports it too.
                        let _ = tracer.flush();
                    }
                }
            });
        }
    });
    let ending = tracer.shut_down().map_err(Into::into);
    (std::mem::take(&mut bytes.lock().expect("no writer panics")), ending)
}

/// Checks that the file holds the first events of each thread, in order. Gives the offset of each
/// packet and of the end of the last, and how the reading ended.
fn read_back(file: &[u8], threads: &[Vec<Planned>]) -> Result<(Vec<u64>, Result<()>)> {
    let mut expected: Vec<_> = threads.iter().map(|events| events.iter()).collect();
    let (mut reader, mut offsets) = (Reader::new(file, "file"), Vec::new());
    loop {
        let ending = match reader.next() {
            Ok(Some(packet)) => {
                let (id, event) = (packet.id, packet.event);
                ensure!(
                    id as usize == offsets.len() + 1,
                    "packet {} has id {id}",
                    offsets.len() + 1
                );
                let thread = event
                    .coordinates()
                    .first()
                    .and_then(|&thread| expected.get_mut(thread as usize));
                let sent = thread.and_then(Iterator::next).map(Planned::event);
                ensure!(sent == Some(event), "{sent:?} was sent, and {event:?} was read");
                None
            }
            end => Some(end.map(drop)),
        };
        offsets.push(reader.offset());
        if let Some(ending) = ending {
            return Ok((offsets, ending));
        }
    }
}

fn is_same(a: &[u8], b: &[u8]) -> Result<bool> {
    let sides = [a, b].map(|bytes| Side { name: "file".into(), input: Cursor::new(bytes) });
    Ok(matches!(diff::compare(sides)?, Comparison::Same { .. }))
}

/// Every command takes the file without a panic, and what is meant to be JSON is.
fn use_all(original: &[u8], file: &[u8]) -> Result<()> {
    let (mut reader, mut json) = (Reader::new(file, "file"), Vec::new());
    while let Ok(Some(packet)) = reader.next() {
        Format::Halide.write(&packet, &mut io::sink())?;
        json.clear();
        Format::Json.write(&packet, &mut json)?;
        serde_json::from_slice::<serde_json::Value>(&json).context("a line is not JSON")?;
    }
    json.clear();
    let read = export::export(&mut Reader::new(file, "file"), "file", &mut json)?;
    serde_json::from_slice::<serde_json::Value>(&json).context("the timeline is not JSON")?;
    ensure!(is_same(original, file).is_ok() == read.is_ok(), "diff and export disagree on damage");
    Ok(())
}

pub fn round(seed: u64) -> Result<()> {
    let rng = &mut Rng::new(seed, "trace", 0);
    let threads: Vec<Vec<_>> = (0..rng.size(1..=4))
        .map(|thread| (0..rng.size(1..=60)).map(|_| Planned::draw(rng, thread)).collect())
        .collect();
    let count: usize = threads.iter().map(Vec::len).sum();

    let (file, ending) = write(rng, &threads, usize::MAX);
    ending?;
    let (offsets, ending) = read_back(&file, &threads)?;
    ending?;
    ensure!(offsets.len() == count + 1, "{} of {count} events were read", offsets.len() - 1);
    ensure!(is_same(&file, &file)?, "the trace differs from itself");
    ensure!(
        !is_same(&file, &file[..offsets[count - 1] as usize])?,
        "a lost event makes no difference"
    );

    let cut = rng.below(file.len());
    let whole = offsets.partition_point(|&offset| offset <= cut as u64);
    let (found, ending) = read_back(&file[..cut], &threads)?;
    ensure!(found == offsets[..whole], "a cut at {cut} gives packets at {found:?}");
    let said = ending.err().map(|error| error.to_string());
    let expected = Some(offsets[whole - 1]).filter(|&offset| offset < cut as u64);
    let is_right = match (&said, expected) {
        (Some(said), Some(offset)) => {
            said.starts_with(&format!("file: cut short at offset {offset}:"))
        }
        (said, expected) => said.is_none() && expected.is_none(),
    };
    ensure!(is_right, "a cut at {cut} gives the error {said:?}");

    let (partial, ending) = write(rng, &threads, cut);
    ensure!(ending.is_err(), "a full disk went unreported");
    ensure!(partial.len() == cut, "{} bytes were written where {cut} had room", partial.len());
    read_back(&partial, &threads).map(drop)?;

    let mut damaged = file.clone();
    for _ in 0..rng.size(1..=4) {
        let in_header = rng.pick(&offsets[..count]) as usize + rng.below(28);
        let at = if rng.flag() { in_header } else { rng.below(file.len()) };
        damaged[at] = if rng.flag() { rng.next() as u8 } else { rng.below(13) as u8 };
    }
    use_all(&file, &damaged)
}
