//! The first real difference between two traces.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use opgauge_runtime::internal::trace::text::Number;
use opgauge_runtime::trace::{Event, EventKind};
use smallvec::SmallVec;

use super::dump::{exact, lane_coordinates};
use super::identity::{Identifier, Identity};
use super::{Reader, reader};

/// How many events are shown before the one that differs.
const CONTEXT: u64 = 3;
/// How many of the scopes round it are shown.
const MOST_ANCESTORS: usize = 8;

/// A trace that can be read more than once.
pub struct Side<R> {
    pub name: String,
    pub input: R,
}

impl Side<File> {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, mut input) = (path.display().to_string(), reader::open(path)?);
        if !input.metadata()?.is_file() {
            // What comes through a pipe is copied, as far as it is a trace.
            let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
            let mut reader = Reader::new(Copying(input, &mut copy), &name);
            while reader.next()?.is_some() {}
            input = copy;
        }
        Ok(Self { name, input })
    }
}

struct Copying<'a>(File, &'a mut File);

impl Read for Copying<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(bytes)?;
        io::Write::write_all(self.1, &bytes[..len]).map(|()| len)
    }
}

impl<R: Read + Seek> Side<R> {
    fn reader(&mut self) -> Result<Reader<&mut R>> {
        self.input.rewind().with_context(|| self.name.clone())?;
        Ok(Reader::new(&mut self.input, &self.name))
    }
}

pub enum Comparison {
    Same {
        events: u64,
        is_reordered: bool,
    },
    /// What to tell the user.
    Different(String),
}

/// Events of one identity, which one trace has more of so far than the other.
struct Surplus {
    side: usize,
    place: Option<u64>,
    positions: SmallVec<[u64; 1]>,
}

/// The traces are read in step, so only what is out of order or different is kept.
#[derive(Default)]
struct Matching {
    surplus: HashMap<u64, Surplus>,
    lens: [u64; 2],
    is_reordered: bool,
    saw_overlap: bool,
}

impl Matching {
    fn of<R: Read + Seek>([a, b]: &mut [Side<R>; 2], orders_pipelines: bool) -> Result<Self> {
        let mut readers = [a.reader()?, b.reader()?];
        let mut identifiers = [(); 2].map(|()| Identifier::new(orders_pipelines));
        let mut matching = Self::default();
        loop {
            let mut next = [None; 2];
            for side in 0..2 {
                while next[side].is_none()
                    && let Some(packet) = readers[side].next()?
                {
                    next[side] = identifiers[side].identify(&packet);
                    matching.lens[side] += 1;
                }
            }
            match next {
                [None, None] => break,
                [Some(a), Some(b)] if a.whole == b.whole => {}
                _ => (0..2).for_each(|side| {
                    next[side].into_iter().for_each(|one| matching.add(side, one))
                }),
            }
        }
        matching.saw_overlap = identifiers.iter().any(|identifier| identifier.saw_overlap);
        Ok(matching)
    }

    fn add(&mut self, side: usize, Identity { whole, place }: Identity) {
        self.is_reordered = true;
        let new = || Surplus { side, place, positions: SmallVec::new() };
        let surplus = self.surplus.entry(whole).or_insert_with(new);
        if surplus.side == side {
            surplus.positions.push(self.lens[side] - 1);
        } else if surplus.positions.len() > 1 {
            surplus.positions.pop();
        } else {
            self.surplus.remove(&whole);
        }
    }

    /// The position in each trace of the earliest event without a match, or of its counterpart.
    fn first_difference(&self) -> Option<[Option<u64>; 2]> {
        let all = || self.surplus.values();
        let first = all().min_by_key(|surplus| (surplus.positions[0], surplus.side))?;
        let counterpart = all().filter(|other| other.side != first.side).min_by_key(|other| {
            (first.place.is_some() && other.place != first.place, other.positions[0])
        });
        let mut positions = [None; 2];
        for surplus in [Some(first), counterpart].into_iter().flatten() {
            positions[surplus.side] = Some(surplus.positions[0]);
        }
        Some(positions)
    }
}

/// An event as it is shown: on one line, which ends early if it is very long.
fn line(event: &Event) -> String {
    const WIDTH: usize = 400;
    let whole = event.to_string();
    let shown = whole.chars().take(WIDTH).map(|c| if c.is_control() { '\u{fffd}' } else { c });
    shown.chain(whole.chars().nth(WIDTH).map(|_| '…')).collect()
}

struct Open {
    position: u64,
    parent: i32,
    end: EventKind,
    is_call: bool,
    line: String,
}

/// An event with what leads up to it.
#[derive(Default)]
struct Excerpt {
    text: String,
    /// For each lane: the element's name, its exact value, and its bytes.
    lanes: Vec<(String, String, Vec<u8>)>,
}

impl Excerpt {
    fn of<R: Read + Seek>(side: &mut Side<R>, wanted: u64) -> Result<Self> {
        let (name, mut reader) = (side.name.clone(), side.reader()?);
        let (mut open, mut before) = (HashMap::<i32, Open>::new(), String::new());
        let changed = || format!("{name}: the file changed while it was read");
        for position in 0..wanted {
            let packet = reader.next()?.with_context(changed)?;
            let (event, parent) = (packet.event, packet.event.parent());
            if wanted - position <= CONTEXT {
                writeln!(before, "     {}", line(&event))?;
            }
            if let Some(end) = event.kind().end() {
                let is_call = event.kind() == EventKind::Produce && !event.tag().is_empty();
                open.insert(packet.id, Open { position, parent, end, is_call, line: line(&event) });
            } else if open.get(&parent).is_some_and(|scope| scope.end == event.kind()) {
                open.remove(&parent);
            }
        }
        let event = reader.next()?.with_context(changed)?.event;
        let ancestors =
            std::iter::successors(open.get(&event.parent()), |scope| open.get(&scope.parent));
        let call = open.values().filter(|scope| scope.is_call).max_by_key(|scope| scope.position);
        let mut scopes: Vec<_> = ancestors.take(MOST_ANCESTORS).chain(call).collect();
        scopes.sort_by_key(|scope| scope.position);
        scopes.dedup_by_key(|scope| scope.position);
        let scopes: String = scopes.iter().map(|scope| format!("  in {}\n", scope.line)).collect();

        let lanes = Number::all(&event).zip(event.lanes()).enumerate();
        let lanes = lanes.filter_map(|(lane, (number, bytes))| {
            let at = lane_coordinates(&event, lane);
            let element = format!("{}.{}{at:?}", event.name().escape_debug(), event.value_index());
            Some((element, exact(event.value_type()?, number), bytes.to_vec()))
        });
        let (lanes, differing) = (lanes.collect(), line(&event));
        let heading = format!("{name}, event {} at offset {}", wanted + 1, reader.offset());
        Ok(Self { text: format!("{heading}\n{scopes}{before}   > {differing}\n"), lanes })
    }
}

/// A lane's bits, for two NaNs that differ only there.
struct Bits<'a>(&'a [u8]);

impl fmt::Display for Bits<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0x")?;
        self.0.iter().rev().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

pub fn compare<R: Read + Seek>(mut sides: [Side<R>; 2]) -> Result<Comparison> {
    let mut matching = Matching::of(&mut sides, true)?;
    if matching.saw_overlap && !matching.surplus.is_empty() {
        matching = Matching::of(&mut sides, false)?;
    }
    let Some(positions) = matching.first_difference() else {
        return Ok(Comparison::Same {
            events: matching.lens[0],
            is_reordered: matching.is_reordered,
        });
    };
    let mut excerpts = Vec::new();
    for ((side, position), len) in sides.iter_mut().zip(positions).zip(matching.lens) {
        excerpts.push(match position {
            Some(position) => Excerpt::of(side, position)?,
            None => {
                let text = format!("{} has no such event among its {len}\n", side.name);
                Excerpt { text, ..Excerpt::default() }
            }
        });
    }
    let ([a, b], [in_a, in_b]) = ([&sides[0].name, &sides[1].name], [&excerpts[0], &excerpts[1]]);
    let mut text = format!("The traces differ.\n\n{}\n{}", in_a.text, in_b.text);
    let mut pairs = in_a.lanes.iter().zip(&in_b.lanes);
    match pairs.find(|(x, y)| x.0 == y.0 && x.2 != y.2) {
        Some(((element, x, x_bytes), (_, y, y_bytes))) if x == y => {
            let (x_bits, y_bits) = (Bits(x_bytes), Bits(y_bytes));
            writeln!(text, "\n{element} is {x} in both, as {x_bits} in {a} and {y_bits} in {b}")?
        }
        Some(((element, x, _), (_, y, _))) => {
            writeln!(text, "\n{element} is {x} in {a} and {y} in {b}")?
        }
        None => {}
    }
    Ok(Comparison::Different(text))
}
