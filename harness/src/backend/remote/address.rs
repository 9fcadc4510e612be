//! `rpc://[KEY@]HOST:PORT/B` and `tracker://HOST:PORT/KEY/B`.

use anyhow::{Context, Result, ensure};

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub is_tracker: bool,
    /// `HOST:PORT`
    pub place: String,
    pub key: String,
    pub backend: String,
}

impl Address {
    pub fn parse(name: &str) -> Result<Self> {
        let is_tracker = name.starts_with("tracker://");
        let form = if is_tracker { "tracker://HOST:PORT/KEY/B" } else { "rpc://[KEY@]HOST:PORT/B" };
        let parts = name.split_once("://").and_then(|(_, rest)| {
            let (place, rest) = rest.split_once('/')?;
            if is_tracker {
                let (key, backend) = rest.split_once('/').filter(|(key, _)| !key.is_empty())?;
                return Some((place, key, backend));
            }
            let (key, place) = place.rsplit_once('@').unwrap_or(("", place));
            Some((place, key, rest))
        });
        let (place, key, backend) = parts
            .filter(|(at, _, backend)| !backend.is_empty() && place(at).is_ok())
            .with_context(|| format!("backend {name:?} is not of the form {form}"))?;
        let key = self::key(key).with_context(|| format!("backend {name:?}"))?;
        Ok(Self { is_tracker, place: place.into(), key, backend: backend.into() })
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
