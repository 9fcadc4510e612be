//! A conformance harness for machine-learning backends: it generates ExecuTorch programs, runs them
//! in a worker process, judges the results, and shrinks each bug to a fixture.
//!
//! The product is the `opgauge` command; the README describes it. [`testing`] puts the same checks
//! among a crate's own tests.

mod backend;
mod bound;
mod case;
mod check;
mod cli;
mod define;
mod expect;
mod findings;
mod format;
mod generate;
mod ops;
mod oracle;
mod report;
mod run;
mod support;
mod tensor;
pub mod testing;
mod tools;
mod trace;

pub use cli::main;
#[doc(hidden)]
pub use support::memory::Allocator;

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

/// The manual's Rust examples are compiled as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/ci.md")]
#[doc = include_str!("../../docs/compiling.md")]
#[doc = include_str!("../../docs/profiling.md")]
#[doc = include_str!("../../docs/tracing.md")]
struct Manual;
