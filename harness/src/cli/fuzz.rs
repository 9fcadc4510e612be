//! `opgauge fuzz`

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;

use super::options::seconds;
use super::{Status, complain, print};
use crate::support::interrupt;
use crate::tools::fuzz::Target;

#[derive(Args)]
pub struct Arguments {
    target: Target,
    /// How long to go on
    #[arg(long, default_value = "10", value_name = "SECONDS", value_parser = seconds)]
    time: Duration,
    /// Run this many rounds instead
    #[arg(long, conflicts_with = "time", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rounds: Option<u64>,
    /// The seed of the first round. Each later round takes the next
    #[arg(long, default_value_t = 1, value_name = "S")]
    seed: u64,
}

pub fn run(Arguments { target, time, rounds, seed }: Arguments) -> Result<Status> {
    let (start, mut done) = (Instant::now(), 0);
    loop {
        let seed = seed.wrapping_add(done);
        if let Err(error) = target.round(seed) {
            complain(format_args!(
                "{error:#}\nrerun: opgauge fuzz {target} --seed {seed} --rounds 1"
            ));
            return Ok(Status::SubjectFailed);
        }
        done += 1;
        if interrupt::is_requested() || rounds.map_or(start.elapsed() >= time, |all| done == all) {
            let seconds = start.elapsed().as_secs_f64();
            print(format_args!("{target}: {done} rounds passed in {seconds:.1} s\n"))?;
            return Ok(Status::Success);
        }
    }
}
