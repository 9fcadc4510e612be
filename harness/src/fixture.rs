//! Fixture files, read and checked against the oracle.

use std::path::Path;

use anyhow::{Result, anyhow};

use crate::case::{MAX_FIXTURE_BYTES, parse};
use crate::files;
use crate::generate::Generated;
use crate::oracle::Forecast;

pub fn read(path: &Path) -> Result<Generated> {
    let bytes = files::read(path, MAX_FIXTURE_BYTES)?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("{}:{line}: the fixture is not UTF-8 text", path.display())
    })?;
    from_text(text).map_err(|error| anyhow!("{}:{error}", path.display()))
}

/// An error starts with its line and column.
pub fn from_text(text: &str) -> Result<Generated> {
    let (case, calls) = parse(text)?;
    let forecast =
        Forecast::of(&case).or_else(|unfit| calls[unfit.node].error(unfit.reason.to_string()))?;
    Ok(Generated { case, forecast })
}
