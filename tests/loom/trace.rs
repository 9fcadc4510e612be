//! loom models of the shipped source in `runtime/src/trace`: no packet is lost, torn or doubled.

#[allow(dead_code)]
#[path = "../../runtime/src/trace/buffer.rs"]
mod buffer;
mod sync;

use std::io::{self, Write};

use buffer::Buffer;
use sync::{Arc, thread};

/// The buffer's own lock guards it, so the model need not know of this one.
#[derive(Clone, Default)]
struct File {
    bytes: std::sync::Arc<std::sync::Mutex<Vec<u8>>>,
    /// A write that would go past this many bytes fails.
    room: Option<usize>,
}

impl Write for File {
    fn write(&mut self, offered: &[u8]) -> io::Result<usize> {
        packets(offered);
        let mut bytes = self.bytes.lock().unwrap();
        match self.room {
            Some(room) if bytes.len() + offered.len() > room => Err(io::Error::other("full")),
            _ => bytes.write(offered),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The id and the mark of each packet. All must be whole.
fn packets(mut bytes: &[u8]) -> Vec<(i32, u8)> {
    let mut found = Vec::new();
    while let Some(&size) = bytes.first_chunk() {
        let packet = bytes.split_off(..u32::from_ne_bytes(size) as usize).expect("a torn packet");
        assert!(packet[8..].iter().all(|&byte| byte == packet[8]), "a torn packet");
        found.push((i32::from_ne_bytes(packet[4..8].try_into().unwrap()), packet[8]));
    }
    assert_eq!(bytes, []);
    found
}

impl File {
    /// The marks in the file's order, in which the ids must count from 1.
    fn marks(&self) -> String {
        let packets = packets(&self.bytes.lock().unwrap());
        assert!(packets.iter().map(|packet| packet.0).eq(1..=packets.len() as i32));
        packets.iter().map(|packet| char::from(packet.1)).collect()
    }
}

const SMALL: u32 = 12;

fn packet(mark: char, size: u32) -> impl FnOnce(&mut Vec<u8>) {
    move |out| {
        out.extend([size, 0].map(u32::to_ne_bytes).as_flattened());
        out.resize(out.len() + size as usize - 8, mark as u8);
    }
}

fn buffer(file: &File, lanes: usize, packets_in_a_lane: u32) -> Arc<Buffer> {
    Arc::new(Buffer::new(Box::new(file.clone()), lanes, (packets_in_a_lane * SMALL) as usize))
}

/// A thread that pushes a small packet for each mark.
fn writer(buffer: &Arc<Buffer>, number: usize, marks: &'static str) -> thread::JoinHandle<()> {
    let buffer = Arc::clone(buffer);
    thread::spawn(move || marks.chars().for_each(|mark| buffer.push(number, packet(mark, SMALL))))
}

/// Each thread's marks are there once and in order, and no others are.
#[track_caller]
fn assert_interleaves(marks: &str, threads: &[&str]) {
    for thread in threads {
        let own: String = marks.chars().filter(|&mark| thread.contains(mark)).collect();
        assert_eq!(own, *thread, "in {marks}");
    }
    assert_eq!(marks.len(), threads.concat().len(), "in {marks}");
}

fn model(preemptions: usize, run: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(run);
}

#[test]
fn writers_race_for_one_lane() {
    model(4, || {
        let file = File::default();
        let buffer = buffer(&file, 1, 100);
        let other = writer(&buffer, 1, "AB");
        "ab".chars().for_each(|mark| buffer.push(0, packet(mark, SMALL)));
        other.join().unwrap();
        buffer.flush().unwrap();
        assert_interleaves(&file.marks(), &["ab", "AB"]);
    });
}

#[test]
fn a_flush_races_with_a_writer_and_writes_all_that_came_before_it() {
    model(4, || {
        let file = File::default();
        let buffer = buffer(&file, 1, 100);
        let other = writer(&buffer, 1, "AB");
        buffer.push(0, packet('a', SMALL));
        buffer.flush().unwrap();
        assert!(file.marks().contains('a'));
        other.join().unwrap();
        buffer.flush().unwrap();
        assert_interleaves(&file.marks(), &["a", "AB"]);
    });
}

#[test]
fn lanes_overflow_and_take_a_packet_larger_than_themselves() {
    for lanes in [1, 2] {
        model(3, move || {
            let file = File::default();
            let buffer = buffer(&file, lanes, 2);
            let other = writer(&buffer, 1, "ABC");
            buffer.push(0, packet('a', SMALL));
            buffer.push(0, packet('b', 10 * SMALL));
            assert!(file.marks().contains('b'), "a full lane is written without a flush");
            other.join().unwrap();
            buffer.flush().unwrap();
            assert_interleaves(&file.marks(), &["ab", "ABC"]);
        });
    }
}

#[test]
fn a_scope_holds_the_packets_of_its_threads() {
    model(2, || {
        let file = File::default();
        let buffer = buffer(&file, 2, 2);
        assert_eq!(buffer.push_in_order(packet('(', SMALL)), 1);
        let (inside, unrelated) = (writer(&buffer, 0, "a"), writer(&buffer, 1, "AB"));
        inside.join().unwrap();
        let end = buffer.push_in_order(packet(')', SMALL));
        unrelated.join().unwrap();
        buffer.flush().unwrap();
        assert_interleaves(&file.marks(), &["(a)", "AB"]);
        assert_eq!(file.marks().find(')'), Some(end as usize - 1));
    });
}

#[test]
fn a_packet_that_races_with_the_shutdown_is_written_or_reported() {
    model(4, || {
        let file = File::default();
        let buffer = buffer(&file, 2, 2);
        let other = writer(&buffer, 1, "ABC");
        buffer.push(0, packet('a', SMALL));
        buffer.shut_down().unwrap();
        let written = file.marks();
        other.join().unwrap();
        assert_eq!(buffer.flush().is_ok(), written.len() == 4, "in {written}");
        assert_eq!(file.marks(), written);
        assert_interleaves(&written, &["a", &"ABC"[..written.len() - 1]]);
    });
}

#[test]
fn the_last_owner_flushes() {
    model(4, || {
        let file = File::default();
        let buffer = buffer(&file, 2, 100);
        let other = writer(&buffer, 1, "A");
        buffer.push(0, packet('a', SMALL));
        drop(buffer);
        other.join().unwrap();
        assert_interleaves(&file.marks(), &["a", "A"]);
    });
}

#[test]
fn a_full_disk_stops_no_writer_and_is_reported() {
    model(3, || {
        let file = File { room: Some(2 * SMALL as usize), ..File::default() };
        let buffer = buffer(&file, 2, 1);
        let other = writer(&buffer, 1, "AB");
        buffer.push(0, packet('a', SMALL));
        other.join().unwrap();
        assert_eq!(buffer.flush(), Err("full".into()));
        assert_eq!(file.marks().len(), 2);
    });
}
