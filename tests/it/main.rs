//! Tests of the runtime's public interface and of the `opgauge` command, as their users meet them.

mod adapters;
mod allocations;
mod bad_input;
mod check;
mod compile;
mod convert;
mod counters;
mod coverage;
mod cpu;
mod exec;
mod expectations;
mod generate;
mod installed;
mod kernels;
mod known_failures;
mod layers;
mod locate;
mod losses;
mod manual;
mod peers;
mod plugins;
mod processes;
mod programs;
mod released;
mod reports;
mod right_kernels;
mod rpc;
mod run;

mod starters;
mod support;
mod trace;
mod webgpu;
mod workers;
