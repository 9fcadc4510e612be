//! Seeded checks of our own protocols against simple models. The property tests run the same ones.

mod buffer;
mod rpc;
pub mod subprocess;
mod trace;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Target {
    /// The trace codec and buffer
    Trace,
    /// Exchanges with a scripted compile helper
    Subprocess,
    /// The counter stream and its decoder
    Buffer,
    /// The RPC session, fed broken frames
    Rpc,
}

impl Target {
    /// One check, which the seed fixes. An error is a bug in opgauge.
    pub fn round(self, seed: u64) -> Result<()> {
        match self {
            Self::Trace => trace::round(seed),
            Self::Subprocess => subprocess::round(seed),
            Self::Buffer => buffer::round(seed),
            Self::Rpc => rpc::round(seed),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no target is hidden").get_name())
    }
}
