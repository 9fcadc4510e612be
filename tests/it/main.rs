//! Tests of the runtime's public interface and of the `opgauge` command, as their users meet them.

mod bad_input;
mod check;
mod exec;
mod generate;
mod kernels;
mod layers;
mod peers;
mod programs;
mod run;
mod support;
mod workers;
