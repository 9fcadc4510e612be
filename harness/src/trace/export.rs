//! A trace as a timeline. A trace holds no times, so each event takes one microsecond.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use opgauge_runtime::internal::trace::packet::Packet;
use opgauge_runtime::trace::{Event, EventKind};
use serde_json::json;

use super::Reader;
use super::timeline::{Timeline, Track};

/// A slice is tried on this many of the oldest tracks, and of the newest.
const TRIED: usize = 256;

/// Tracks of one kind. Lifetimes and threads overlap without nesting, and then take more than one.
struct Tracks {
    name: &'static str,
    /// With the starts and ends of each one's outermost slices, in order.
    tracks: Vec<(Track, Vec<(u64, u64)>)>,
}

impl Tracks {
    /// A track on which no slice straddles `start`. Slices come in the order of their ends.
    fn place<W: Write>(
        &mut self,
        timeline: &mut Timeline<W>,
        start: u64,
        end: u64,
    ) -> io::Result<Track> {
        // Trying them all would take quadratic time where many slices overlap.
        let count = self.tracks.len();
        let (first, rest) = self.tracks.split_at_mut(count.min(TRIED));
        let last = rest.len().saturating_sub(TRIED);
        for (track, slices) in first.iter_mut().chain(&mut rest[last..]) {
            let earlier = slices.partition_point(|slice| slice.0 < start);
            if slices[..earlier].last().is_none_or(|slice| slice.1 <= start) {
                slices.truncate(earlier);
                slices.push((start, end));
                return Ok(*track);
            }
        }
        let track = timeline.track(&format!("{} {}", self.name, self.tracks.len() + 1))?;
        self.tracks.push((track, vec![(start, end)]));
        Ok(track)
    }
}

struct Scope {
    kind: EventKind,
    name: String,
    tag: String,
    bounds: Vec<i32>,
    start: u64,
    /// The elements that its children have loaded, and stored.
    accesses: [usize; 2],
}

impl Scope {
    /// How many elements it keeps alive.
    fn elements(&self) -> f64 {
        let extents = self.bounds.iter().skip(1).step_by(2).map(|&extent| f64::from(extent.max(0)));
        let count = extents.fold(1.0, |count, extent| (count * extent).min(u64::MAX as f64));
        if self.kind == EventKind::BeginRealization { count } else { 0.0 }
    }
}

struct Exporter<W> {
    timeline: Timeline<W>,
    now: u64,
    open: HashMap<i32, Scope>,
    live_elements: f64,
    calls: Tracks,
    tensors: Tracks,
    tags: Tracks,
}

impl<W: Write> Exporter<W> {
    fn add(&mut self, &Packet { id, event, .. }: &Packet) -> io::Result<()> {
        let kind = event.kind();
        self.now += 1;
        match self.open.get_mut(&event.parent()) {
            _ if kind.end().is_some() => self.begin(id, &event)?,
            _ if kind == EventKind::Tag && !event.tag().starts_with("func_type_and_dim:") => {
                let track = self.tags.place(&mut self.timeline, self.now, self.now + 1)?;
                let details = json!({"name": event.name()});
                self.timeline.slice(track, &event.tag(), self.now as f64, 1.0, details)?;
            }
            Some(scope) if kind.is_access() => scope.accesses[kind as usize] += event.lanes().len(),
            Some(scope) if scope.kind.end() == Some(kind) => self.end(event.parent(), true)?,
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, id: i32, event: &Event) -> io::Result<()> {
        // A process that appends to a file counts from 1 again.
        self.end(id, false)?;
        let scope = Scope {
            kind: event.kind(),
            name: event.name().into(),
            tag: event.tag().into(),
            bounds: event.coordinates().into(),
            start: self.now,
            accesses: [0; 2],
        };
        self.count(scope.elements())?;
        self.open.insert(id, scope);
        Ok(())
    }

    fn count(&mut self, change: f64) -> io::Result<()> {
        self.live_elements += change;
        if change == 0.0 {
            return Ok(());
        }
        self.timeline.counter("live elements", self.now as f64, self.live_elements)
    }

    fn end(&mut self, id: i32, is_finished: bool) -> io::Result<()> {
        let Some(scope) = self.open.remove(&id) else { return Ok(()) };
        self.count(-scope.elements())?;
        let Scope { kind, name, tag, bounds, start, accesses: [loads, stores] } = scope;
        let (tracks, title) = match kind {
            EventKind::BeginRealization => (&mut self.tensors, name.clone()),
            EventKind::Produce if !tag.is_empty() => (&mut self.calls, tag),
            EventKind::Produce => (&mut self.calls, format!("produce {name}")),
            EventKind::Consume => (&mut self.calls, format!("consume {name}")),
            EventKind::BeginParallelTask => (&mut self.calls, format!("task {name}")),
            _ => (&mut self.calls, name.clone()),
        };
        let details = json!({
            "event": kind.name(), "name": name, "bounds": format!("{bounds:?}"),
            "loads": loads, "stores": stores, "finished": is_finished,
        });
        let track = tracks.place(&mut self.timeline, start, self.now)?;
        self.timeline.slice(track, &title, start as f64, (self.now - start) as f64, details)
    }
}

/// Writes a whole timeline, even of a damaged trace. The inner error is the trace's damage.
pub fn export(
    reader: &mut Reader<impl Read>,
    title: &str,
    out: impl Write,
) -> io::Result<anyhow::Result<()>> {
    let [calls, tensors, tags] =
        ["calls", "tensors", "tags"].map(|name| Tracks { name, tracks: Vec::new() });
    let (timeline, open) = (Timeline::new(out, title)?, HashMap::new());
    let mut exporter =
        Exporter { timeline, now: 0, open, live_elements: 0.0, calls, tensors, tags };
    let read = loop {
        match reader.next() {
            Ok(Some(packet)) => exporter.add(&packet)?,
            end => break end.map(drop),
        }
    };
    let mut unfinished: Vec<_> =
        exporter.open.iter().map(|(&id, scope)| (scope.start, id)).collect();
    unfinished.sort();
    for (_, id) in unfinished.into_iter().rev() {
        exporter.now += 1;
        exporter.end(id, false)?;
    }
    exporter.timeline.finish().map(|_| read)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_on_one_track_nest_or_lie_apart_even_with_more_tracks_than_are_tried() {
        let mut timeline = Timeline::new(io::sink(), "").unwrap();
        let mut tracks = Tracks { name: "", tracks: Vec::new() };
        // Each slice straddles the start of the next thousand.
        let (overlap, mut placed) = (4 * TRIED as u64, HashMap::<_, Vec<_>>::new());
        for start in 0..3 * overlap {
            let track = tracks.place(&mut timeline, start, start + overlap).unwrap();
            placed.entry(track).or_default().push((start, start + overlap));
        }
        assert!(placed.values().flat_map(|it| it.windows(2)).all(|pair| pair[0].1 <= pair[1].0));
        assert!(placed.len() < 3 * overlap as usize, "no track was used again");
    }
}
