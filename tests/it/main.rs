//! Tests of the runtime's public interface and of the `opgauge` command, as their users meet them.

mod adapters;
mod allocations;
mod bad_input;
mod check;
mod compile;
mod convert;
mod counters;
mod cpu;
mod exec;
mod expectations;
mod generate;
mod kernels;
mod layers;
mod locate;
mod manual;
mod peers;
mod plugins;
mod processes;
mod programs;
mod reports;
mod rpc;
mod run;
mod support;
mod trace;
mod webgpu;
mod workers;
