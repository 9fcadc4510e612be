//! `opgauge starter`

use anyhow::{Result, bail};
use clap::Args;

use super::Status;

#[derive(Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> Result<Status> {
    bail!("UNBUILT: starter")
}
