//! Fixture files, read and checked against the oracle.

use std::path::Path;

use anyhow::{Result, anyhow};

use crate::case::{MAX_FIXTURE_BYTES, parse};
use crate::files;
use crate::generate::Generated;
use crate::oracle::Forecast;

pub fn read(path: &Path) -> Result<Generated> {
    let text = files::read_text(path, MAX_FIXTURE_BYTES)?;
    from_text(&text).map_err(|error| anyhow!("{}:{error}", path.display()))
}

/// An error starts with its line and column.
pub fn from_text(text: &str) -> Result<Generated> {
    let (case, calls) = parse(text)?;
    let forecast =
        Forecast::of(&case).or_else(|unfit| calls[unfit.node].error(unfit.reason.to_string()))?;
    Ok(Generated { case, forecast })
}
