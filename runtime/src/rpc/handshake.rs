//! What each side of a socket sends first: a magic number and a key, `client:KEY` or `server:KEY`.

use std::time::Duration;

use crate::Result;
use crate::error::{ensure, error};
use crate::wire::{Reader, put, text};

const MAGIC: i32 = 0xff271;
/// Sent instead of a hello when the key is in use, or no session is free.
pub const BUSY: [u8; 4] = (MAGIC + 1).to_le_bytes();
/// Sent instead of a hello to a client with the wrong key.
pub const WRONG_KEY: [u8; 4] = (MAGIC + 2).to_le_bytes();
/// The longest key, in bytes.
pub const MAX_KEY: usize = 1024;

/// The bytes of a hello.
pub fn hello(key: &str) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, [MAGIC, key.len() as i32]);
    out.extend_from_slice(key.as_bytes());
    out
}

/// The key of the hello at the start of `bytes` and the hello's length, or `None` if more must come.
///
/// [`BUSY`] is an error with the code `AlreadyRegistered`, and [`WRONG_KEY`] one with `NotFound`.
pub fn parse(bytes: &[u8]) -> Result<Option<(&str, usize)>> {
    let mut reader = Reader(bytes);
    match reader.number::<[u8; 4]>() {
        Err(_) => return Ok(None),
        Ok(BUSY) => return Err(error!(AlreadyRegistered, "it has no session free for that key")),
        Ok(WRONG_KEY) => return Err(error!(NotFound, "it has no server with that key")),
        Ok(magic) => {
            ensure!(magic == MAGIC.to_le_bytes(), InvalidArgument, "it does not speak TVM RPC");
        }
    }
    let Ok(len) = reader.number::<u32>().map(|len| len as usize) else { return Ok(None) };
    ensure!(
        len <= MAX_KEY,
        InvalidArgument,
        "a key of {len} bytes is above the limit of {MAX_KEY}"
    );
    reader.take(len).ok().map(|key| Ok((text(key)?, 8 + len))).transpose()
}

/// Parts `client:KEY -timeout=SECONDS` into `client:KEY` and the timeout, if it is a positive number.
pub fn split_key(key: &str) -> (&str, Option<Duration>) {
    let (key, options) = key.split_once(' ').unwrap_or((key, ""));
    let seconds = options.split(' ').find_map(|option| option.strip_prefix("-timeout="));
    let timeout =
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.parse().ok()?).ok());
    (key, timeout.filter(|timeout| !timeout.is_zero()))
}
