//! The tracer on its own: packets, text, threads and failures.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use opgauge_runtime::internal::trace::packet::{self, Layout};
use opgauge_runtime::internal::trace::{event_kind, tracer_with_lanes};
use opgauge_runtime::trace::{Event, EventKind, Format, Tracer, TypeCode, ValueType};
use opgauge_runtime::{Bool, ErrorCode, bf16, f16};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Memory, packets};
use crate::support::{Sandbox, seeded};

fn words(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().copied().map(i32::from_ne_bytes).collect()
}

fn store<'a>(at: &'a [i32], value: &'a [i32]) -> Event<'a> {
    Event::new(EventKind::Store, "f").at(at).with_values(value).unwrap()
}

#[test]
fn packets_have_halide_21s_layout_and_zeroed_padding() {
    let file = Memory::default();
    let tracer = Tracer::to_writer(file.clone(), Format::Binary);
    let pipeline = tracer.emit(&Event::new(EventKind::BeginPipeline, "abc").with_tag("t"));
    tracer.emit(&store(&[5, 6], &[-7]).under(pipeline).with_value_index(2));
    drop(tracer);
    let text = |bytes: &[u8; 4]| i32::from_ne_bytes(*bytes);
    let begin = [36, 1, 3, 8, 0, 0, 0, text(b"abc\0"), text(b"t\0\0\0")];
    let store = [44, 2, text(&[0, 32, 1, 0]), 1, 1, 2, 2, 5, 6, -7, text(b"f\0\0\0")];
    assert_eq!(words(&file.bytes()), [&begin[..], &store].concat());
}

#[test]
fn text_shows_every_element_type() {
    let file = Memory::default();
    let tracer = Tracer::to_writer(file.clone(), Format::Text);
    let load = Event::new(EventKind::Load, "f");
    let (halves, brains) = ([f16::from_f32(0.1), -f16::NAN], [bf16::from_f32(-1.5)]);
    let events = [
        load.with_values(&[i8::MIN]),
        load.with_values(&[i64::MIN]),
        load.with_values(&[u64::MAX]),
        load.at(&[0, 1, 2, 5, 5, 5]).with_values(&[Bool(1), Bool(0), Bool(1)]),
        load.with_values(&[0.0078125f32, f32::NEG_INFINITY]),
        load.with_values(&[9.9999999f64, -0.0, 2.5e-300]),
        load.with_values(&halves),
        load.with_values(&brains),
        load.with_bytes(
            ValueType::new(TypeCode::Handle, 64).unwrap(),
            &[0xef, 0xbe, 0, 0, 0, 0, 0, 0],
        ),
    ];
    events.into_iter().for_each(|event| _ = tracer.emit(&event.unwrap()));
    tracer.emit(&Event::new(EventKind::EndPipeline, "f\0hidden").with_tag("done"));
    let expected = "Load f.0() = -128\n\
        Load f.0() = -9223372036854775808\n\
        Load f.0() = 18446744073709551615\n\
        Load f.0(<0, 1, 2>, <5, 5, 5>) = <1, 0, 1>\n\
        Load f.0(<>) = <0.007812, -inf>\n\
        Load f.0(<>) = <10.000000e+00, -0.000000e+00, 2.500000e-300>\n\
        Load f.0(<>) = <9.997559e-02, -nan>\n\
        Load f.0() = -1.500000e+00\n\
        Load f.0() = 0xbeef\n\
        End pipeline f.0() tag = \"done\"\n";
    assert_eq!(file.text(), expected);
    assert!(load.with_values::<f32>(&[]).is_err() && load.with_values(&[0u8; 65536]).is_err());
}

/// Checks each store as it arrives, so that ten million need no memory.
struct Tally {
    last_id: i32,
    next: Arc<Mutex<[i32; 8]>>,
}

impl Write for Tally {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut next, (stores, torn)) = (self.next.lock().unwrap(), bytes.as_chunks::<44>());
        assert_eq!(torn, [0; 0]);
        for store in stores {
            let word = |index: usize| i32::from_ne_bytes(store.as_chunks().0[index]);
            let (thread, count) = (word(7), &mut next[word(7) as usize]);
            self.last_id += 1;
            assert_eq!(
                [word(0), word(1), word(8), word(9)],
                [44, self.last_id, *count, *count ^ thread]
            );
            *count += 1;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn eight_threads_write_ten_million_events_and_lose_none() {
    const EACH: i32 = 1_250_000;
    let next = Arc::new(Mutex::new([0; 8]));
    let tracer = &Tracer::to_writer(Tally { last_id: 0, next: Arc::clone(&next) }, Format::Binary);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                (0..EACH).for_each(|n| _ = tracer.emit(&store(&[thread, n], &[n ^ thread])))
            });
        }
    });
    tracer.shut_down().unwrap();
    assert_eq!(*next.lock().unwrap(), [EACH; 8]);
}

#[test]
fn a_packet_larger_than_the_buffer_is_written_and_one_past_the_limit_is_an_error() {
    let file = Memory::default();
    let (tracer, tag) =
        (Tracer::to_writer(file.clone(), Format::Binary), "x".repeat(packet::MAX_BYTES));
    tracer.emit(&store(&[0], &[1]).with_tag(&tag[..3 << 20]));
    tracer.emit(&Event::new(EventKind::Tag, "f").with_tag(&tag[..2 << 20]));
    tracer.flush().unwrap();
    let sizes: Vec<_> = packets(&file.bytes()).iter().map(|packet| packet.len()).collect();
    assert_eq!(sizes, [(3 << 20) + 40, (2 << 20) + 32]);
    tracer.emit(&store(&[0], &[1]).with_tag(&tag));
    assert!(tracer.flush().unwrap_err().message().contains("above the limit"));
}

#[test]
fn a_bad_path_and_an_event_after_the_shutdown_are_errors() {
    let sandbox = Sandbox::new();
    let error = Tracer::to_file(sandbox.path("missing/trace")).unwrap_err();
    assert!(error.code() == ErrorCode::AccessFailed && error.message().contains("missing/trace"));

    let tracer = Tracer::to_descriptor(std::fs::File::create(sandbox.path("trace")).unwrap());
    tracer.emit(&store(&[0, 0], &[1]));
    tracer.shut_down().unwrap();
    tracer.emit(&store(&[0, 1], &[1]));
    assert!(tracer.flush().unwrap_err().message().contains("shut down"));
    assert_eq!(std::fs::metadata(sandbox.path("trace")).unwrap().len(), 44);
}

#[test]
fn the_fuzzer_passes() {
    let ran = Sandbox::new().opgauge("fuzz trace --rounds 100").exits(0);
    assert!(ran.stdout.starts_with("trace: 100 rounds passed"), "{}", ran.stdout);
}

fn value_type() -> impl Strategy<Value = ValueType> {
    use TypeCode::*;
    let codes = prop::sample::select(&[Int, Uint, Float, Handle, Bfloat][..]);
    (codes, prop::sample::select(&[1, 8, 16, 32, 64][..]))
        .prop_filter_map("no such type", |(code, bits)| ValueType::new(code, bits))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn an_event_reads_back_as_it_was_written(
        [id, parent, value_index] in any::<[i32; 3]>(),
        kind in 0..11,
        (name, tag) in ("[^\0]{0,9}", "[^\0]{0,40}"),
        coordinates in vec(any::<i32>(), 0..30),
        value_type in value_type(),
        lanes in vec(any::<[u8; 8]>(), 1..20),
    ) {
        let event = Event::new(event_kind(kind).unwrap(), &name).under(parent);
        let event = event.with_tag(&tag).with_value_index(value_index).at(&coordinates);
        let value = &lanes.as_flattened()[..lanes.len() * value_type.size()];
        let event = if kind < 2 { event.with_bytes(value_type, value).unwrap() } else { event };
        let mut bytes = Vec::new();
        packet::encode(id, &event, &mut bytes);
        let words = words(&bytes);
        prop_assert_eq!(words[0] as usize, bytes.len());
        let read = packet::decode(&words, Layout::Halide21).unwrap();
        prop_assert_eq!((read.id, read.event), (id, event));
    }

    #[test]
    fn whatever_is_read_fits_its_packet_and_can_be_printed(
        words in vec(prop_oneof![0..3, 0..13, Just(0x0001_2002), any::<i32>()], 0..12),
    ) {
        for layout in [Layout::Halide21, Layout::Later] {
            if let Ok(read) = packet::decode(&words, layout) {
                prop_assert!(packet::encoded_len(&read.event) <= 4 * words.len() + 4);
                prop_assert!(read.event.to_string().starts_with(read.event.kind().name()));
            }
        }
    }

    /// Each step is a store, another kind of event, or a flush.
    #[test]
    fn the_file_is_a_prefix_of_the_events_and_all_of_them_after_a_flush(
        lane_bytes in 1..300usize,
        steps in vec((0..8, 0..100usize), 1..60),
    ) {
        let (file, mut expected, mut id) = (Memory::default(), Vec::new(), 0);
        let tracer = tracer_with_lanes(file.clone(), Format::Binary, 2, lane_bytes);
        for (step, len) in steps {
            let (tag, at) = ("x".repeat(len), [id]);
            let event = match step {
                0 => Event::new(EventKind::EndPipeline, "f"),
                1 => Event::new(EventKind::Produce, "f"),
                _ => store(&at, &at),
            };
            id += 1;
            prop_assert_eq!(tracer.emit(&event.with_tag(&tag)), if step < 2 { id } else { 0 });
            packet::encode(id, &event.with_tag(&tag), &mut expected);
            if step == 2 {
                tracer.flush().unwrap();
            }
            let written = file.bytes();
            prop_assert!(expected.starts_with(&written) && packets(&written).concat() == written);
            let may_wait = if step == 0 || step == 2 { 0 } else { 2 * lane_bytes };
            prop_assert!(expected.len() - written.len() <= may_wait);
        }
        drop(tracer);
        prop_assert_eq!(file.bytes(), expected);
    }
}
