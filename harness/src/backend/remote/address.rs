//! `rpc://[KEY@]HOST:PORT/B` and `tracker://HOST:PORT/KEY/B`.

use anyhow::{Context, Result, ensure};

#[derive(Debug, PartialEq)]
pub struct Address<'a> {
    pub is_tracker: bool,
    /// `HOST:PORT`
    pub place: &'a str,
    pub key: &'a str,
    pub backend: &'a str,
}

pub fn is_remote(name: &str) -> bool {
    name.starts_with("rpc://") || name.starts_with("tracker://")
}

impl<'a> Address<'a> {
    pub fn parse(name: &'a str) -> Result<Self> {
        let is_tracker = name.starts_with("tracker://");
        let form = if is_tracker { "tracker://HOST:PORT/KEY/B" } else { "rpc://[KEY@]HOST:PORT/B" };
        let parts = name.split_once("://").and_then(|(_, rest)| {
            let (place, rest) = rest.split_once('/')?;
            if is_tracker {
                let (key, backend) = rest.split_once('/').filter(|(key, _)| !key.is_empty())?;
                return Some(Self { is_tracker, place, key, backend });
            }
            let (key, place) = place.rsplit_once('@').unwrap_or(("", place));
            Some(Self { is_tracker, place, key, backend: rest })
        });
        let address = parts
            .filter(|parts| !parts.backend.is_empty() && place(parts.place).is_ok())
            .with_context(|| format!("backend {name:?} is not of the form {form}"))?;
        key(address.key).with_context(|| format!("backend {name:?}"))?;
        Ok(address)
    }
}

pub fn place(text: &str) -> Result<String> {
    let port = text.rsplit_once(':').filter(|(host, _)| !host.is_empty());
    ensure!(port.is_some_and(|(_, port)| port.parse::<u16>().is_ok()), "expected HOST:PORT");
    Ok(text.into())
}

/// A space would start the options of a hello, and a slash the next part of an address.
pub fn key(text: &str) -> Result<String> {
    let is_plain = !text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '/');
    ensure!(is_plain && text.len() <= 256, "a key has at most 256 bytes, and no space or slash");
    Ok(text.into())
}
