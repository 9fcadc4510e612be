//! Times a model on the `cpu` backend, for `ci/bench`.
//!
//! Usage: `cpu_inference MODEL.pte RUNS OUTPUT INPUT...`. Tensor files are the bare elements.
//! It prints the seconds of each run, and writes the first output.

use std::time::Instant;
use std::{env, fs};

use opgauge_runtime::{MethodOptions, Program, Tensor, Verification, cpu};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [model, runs, output, input_files @ ..] = &arguments[..] else {
        return Err("usage: cpu_inference MODEL.pte RUNS OUTPUT INPUT...".into());
    };
    let program = Program::open(model, Verification::InternalConsistency)?;
    let plan = program.plan("forward")?;
    let mut inputs = Vec::new();
    for (spec, file) in plan.inputs.iter().filter_map(|&input| plan.tensor(input)).zip(input_files)
    {
        inputs.push(Tensor::from_bytes(spec.meta.clone(), fs::read(file)?)?);
    }
    let mut method = cpu::backend()?.load(&program, "forward", MethodOptions::new())?;
    let outputs = method.execute(&inputs)?;
    fs::write(output, outputs.first().ok_or("the model has no output")?.bytes())?;
    let mut times = Vec::new();
    for _ in 0..runs.parse()? {
        let start = Instant::now();
        method.execute(&inputs)?;
        times.push(start.elapsed().as_secs_f64().to_string());
    }
    println!("{}", times.join("\n"));
    Ok(())
}
