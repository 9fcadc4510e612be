//! `fuzz subprocess`

use anyhow::{Result, bail};

pub fn round(_seed: u64) -> Result<()> {
    bail!("UNBUILT: subprocess")
}
