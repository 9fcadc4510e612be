//! `fuzz buffer`: the counter stream on a scripted source, and the SPM decoder on random descriptors.

mod decoder;
mod stream;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::support::rng::Rng;

/// A round takes about a millisecond.
const HANG: Duration = Duration::from_secs(60);

pub fn round(seed: u64) -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let decoded = decoder::check(&mut Rng::new(seed, "decoder", 0)).context("the decoder");
        let streamed = stream::check(&mut Rng::new(seed, "stream", 0)).context("the stream");
        sender.send(decoded.and(streamed))
    })?;
    match receiver.recv_timeout(HANG) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => bail!("the round hung"),
        Err(RecvTimeoutError::Disconnected) => bail!("the round panicked"),
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn the_stream_and_the_decoder_agree_with_their_models(seed: u64) {
        round(seed).unwrap();
    }
}
