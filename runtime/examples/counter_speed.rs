//! The measurements behind `ci/benchmarks/counters.py`. Each prints ours, and then its peer's.
//!
//! ```text
//! counter_speed stream                            bytes a second: the stream, and memcpy
//! counter_speed memory                            peak kilobytes: after a long run, and after a short one
//! counter_speed profile MODEL.pte auto|portable   executions a second: profiled at 1 kHz, and not
//! ```

use std::hint::black_box;
use std::time::{Duration, Instant};

use opgauge_runtime::counters::{Buffer, Format, Source, Stream, StreamOptions, Wait};
use opgauge_runtime::internal::worker::profile::{Profile, Sampling, SourceChoice};
use opgauge_runtime::internal::worker::{self, File, Request};
use opgauge_runtime::{Backend, MethodOptions, Program, Registry, Tensor, Verification};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const CHIPLETS: usize = 4;
const SEGMENT_BYTES: usize = 256;
const SLICE_BYTES: usize = 1 << 20;

/// Copies samples in as fast as it is given buffers, as a driver copies from its ring.
struct Flood {
    ring: Vec<u8>,
    buffer: Option<Buffer>,
}

impl Source for Flood {
    fn format(&self) -> Format {
        Format::new(CHIPLETS, SEGMENT_BYTES)
    }

    fn start(&mut self, first: Buffer) -> opgauge_runtime::Result<()> {
        self.buffer = Some(first);
        Ok(())
    }

    fn swap(&mut self, next: Buffer, wait: &Wait) -> opgauge_runtime::Result<Buffer> {
        let mut full = self.buffer.replace(next).expect("it was started");
        if !wait.timeout().is_zero() {
            (0..CHIPLETS).for_each(|chiplet| _ = full.append(chiplet, &self.ring));
        }
        Ok(full)
    }

    fn finish(&mut self) -> opgauge_runtime::Result<Buffer> {
        Ok(self.buffer.take().expect("it was started"))
    }
}

/// A running stream whose callback reads from every sample.
fn flood() -> Result<Stream> {
    let source = Flood { ring: vec![1; SLICE_BYTES], buffer: None };
    let options = StreamOptions::new().buffer_bytes(CHIPLETS * (32 + SLICE_BYTES));
    let mut stream = Stream::new(source, options)?;
    stream.start(|batch| {
        let sum: usize = batch.samples().map(|sample| usize::from(sample[0])).sum();
        assert_eq!(sum, batch.samples().len());
        Ok(())
    })?;
    Ok(stream)
}

fn throughput() -> Result<[f64; 2]> {
    let (length, mut stream, start) = (Duration::from_secs(1), flood()?, Instant::now());
    std::thread::sleep(length);
    let delivered = stream.stop()?.delivered as usize * SEGMENT_BYTES;
    let ours = delivered as f64 / start.elapsed().as_secs_f64();

    let (ring, mut buffers) = (vec![1u8; SLICE_BYTES], vec![2u8; 3 * CHIPLETS * SLICE_BYTES]);
    let (start, mut copied) = (Instant::now(), 0);
    while start.elapsed() < length {
        buffers.chunks_mut(SLICE_BYTES).for_each(|slice| slice.copy_from_slice(black_box(&ring)));
        copied += black_box(&buffers).len();
    }
    Ok([ours, copied as f64 / start.elapsed().as_secs_f64()])
}

fn memory() -> Result<[f64; 2]> {
    let peak_after = |milliseconds| -> Result<f64> {
        std::thread::sleep(Duration::from_millis(milliseconds));
        let status = std::fs::read_to_string("/proc/self/status")?;
        let mut words = status.split_whitespace().skip_while(|&word| word != "VmHWM:");
        Ok(words.nth(1).ok_or("no peak is given")?.parse()?)
    };
    let mut stream = flood()?;
    let (short, long) = (peak_after(100)?, peak_after(2000)?);
    stream.stop()?;
    Ok([long, short])
}

/// The first execution of a method, with the counters already streaming or with no tracer at all.
fn overhead(model: &str, source: SourceChoice) -> Result<[f64; 2]> {
    let open = || Program::open(model, Verification::Minimal);
    let plan = open()?.plan("forward")?;
    let input = |&value: &usize| -> Result<Tensor> {
        let meta = &plan.tensor(value).ok_or("an input is not a tensor")?.meta;
        let elements: Vec<_> = (0..meta.len()).map(|index| (index as f32).sin()).collect();
        Ok(Tensor::from_slice(meta.sizes(), &elements)?)
    };
    let inputs = [plan.inputs.iter().map(input).collect::<Result<_>>()?];
    let sampling = Sampling { source, period_nanoseconds: 1_000_000, warmup: 0, repeat: 1 };
    let request = Request { profile: Some(sampling), ..Request::new(File::Path(model), &inputs) };
    let profiled = || -> Result<f64> {
        let reply = worker::run(&mut Registry::portable(), &request);
        let profile = Profile::decode(&reply.profile.ok_or(format!("{:?}", reply.stop))?)?;
        Ok((profile.end - profile.start) as f64 / 1e9)
    };
    let plain = || -> Result<f64> {
        let mut method = Registry::portable().load(&open()?, "forward", MethodOptions::new())?;
        let start = Instant::now();
        method.execute(&inputs[0])?;
        Ok(start.elapsed().as_secs_f64())
    };
    let ([mut with, mut without], start) = ([Vec::new(), Vec::new()], Instant::now());
    // The two take turns, in both orders, so that the machine's drift falls on both.
    while start.elapsed() < Duration::from_secs(12) {
        with.push(profiled()?);
        without.extend([plain()?, plain()?]);
        with.push(profiled()?);
    }
    Ok([with, without].map(|mut times| {
        times.sort_by(f64::total_cmp);
        1.0 / times[times.len() / 2]
    }))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [ours, peer] = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["stream"] => throughput()?,
        ["memory"] => memory()?,
        ["profile", model, "auto"] => overhead(model, SourceChoice::Any)?,
        ["profile", model, "portable"] => overhead(model, SourceChoice::Portable)?,
        _ => return Err("expected stream, memory, or profile MODEL.pte auto|portable".into()),
    };
    println!("{ours} {peer}");
    Ok(())
}
