//! Usage: `executor_rate execute|load MODEL.pte REPEATS`
//!
//! Prints the median rate a second of one of two jobs, as `ci/benchmarks/peers/executor_rate.cpp` does for ExecuTorch:
//!
//! - `execute` sets the one `f32[1]` input of `forward`, and runs it on the portable kernels;
//! - `load` maps the file, loads the program and `forward`, and lets them go.

use std::error::Error;
use std::num::NonZeroUsize;
use std::time::Instant;

use opgauge_runtime::{Program, Registry, Result, Tensor, Verification};

fn median_rate(repeats: usize, mut job: impl FnMut() -> Result<()>) -> Result<f64> {
    job()?;
    let timed = (0..repeats).map(|_| {
        let start = Instant::now();
        job().map(|()| start.elapsed())
    });
    let mut times = timed.collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[repeats / 2].as_secs_f64().recip())
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let [_, job, path, repeats] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: executor_rate execute|load MODEL.pte REPEATS".into());
    };
    let (registry, repeats) = (Registry::portable(), repeats.parse::<NonZeroUsize>()?.get());
    let load = || Program::open(path, Verification::Minimal)?.load_method("forward", &registry);
    let rate = match job.as_str() {
        "load" => median_rate(repeats, || load().map(drop))?,
        "execute" => {
            let (mut method, input) = (load()?, Tensor::from_slice(&[1], &[-0.5f32])?);
            median_rate(repeats, || method.set_input(0, &input).and_then(|()| method.execute()))?
        }
        _ => return Err(format!("the job is execute or load, not {job:?}").into()),
    };
    println!("{rate}");
    Ok(())
}
