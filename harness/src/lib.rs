//! A conformance harness for machine-learning backends: it generates ExecuTorch programs, runs them
//! in a worker process, judges the results, and shrinks each bug to a fixture.
//!
//! The product is the `opgauge` command; the README describes it. [`testing`] puts the same checks
//! among a crate's own tests.

mod array;
mod backend;
mod bound;
mod calls;
mod case;
mod check;
mod cli;
mod condition;
mod convert;
mod discover;
mod dtypes;
mod edit;
mod expect;
mod features;
mod files;
mod findings;
mod fixture;
mod flat;
mod float;
mod folder;
mod fuzz;
mod generate;
mod init;
mod interrupt;
mod judge;
mod locate;
mod lookahead;
mod lower;
mod memory;
mod model;
mod ops;
mod oracle;
mod profile;
mod report;
mod rng;
mod run;
mod serve;
mod share;
mod shrink;
mod spelling;
mod starter;
mod steer;
mod tensor_file;
pub mod testing;
mod text;
mod tolerance;
mod trace;
mod trial;
mod update;
mod verdict;

pub use cli::main;

/// Settings for a property test that tries the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
