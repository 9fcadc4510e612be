//! Usage: `trace_rate FILE THREADS EVENTS REPEATS`
//!
//! Prints the median events a second that reach a file: one 44-byte store for each pixel, with the
//! rows shared among the threads. The file is not synced.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use opgauge_runtime::trace::{Event, EventKind, Tracer};

const WIDTH: i32 = 1000;

fn write_rows(tracer: &Tracer, parent: i32, rows: impl Iterator<Item = i32>) {
    for y in rows {
        for x in 0..WIDTH {
            let (at, value) = ([x, y], [x + y]);
            let store = Event::new(EventKind::Store, "f").under(parent).at(&at);
            // The tracer must learn each event's shape as it runs, as Halide's does.
            tracer.emit(black_box(&store.with_values(&value).expect("it has one lane")));
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, threads, events, repeats] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: trace_rate FILE THREADS EVENTS REPEATS".into());
    };
    let (threads, events): (i32, i32) = (threads.parse()?, events.parse()?);
    let (tracer, mut seconds) = (Tracer::appending_to(path)?, Vec::new());
    // The first round only warms up.
    for _ in 0..=repeats.parse::<usize>()? {
        std::fs::File::create(path)?;
        let start = Instant::now();
        let pipeline = tracer.emit(&Event::new(EventKind::BeginPipeline, "f"));
        std::thread::scope(|scope| {
            for first in 0..threads {
                let (tracer, rows) = (&tracer, (first..events / WIDTH).step_by(threads as usize));
                scope.spawn(move || write_rows(tracer, pipeline, rows));
            }
        });
        tracer.emit(&Event::new(EventKind::EndPipeline, "f").under(pipeline));
        tracer.flush()?;
        seconds.push(start.elapsed().as_secs_f64());
        assert_eq!(std::fs::metadata(path)?.len(), 44 * events as u64 + 2 * 32);
    }
    seconds[1..].sort_by(f64::total_cmp);
    println!("{}", f64::from(events) / seconds[seconds.len() / 2]);
    Ok(())
}
