//! Gives one program after another the same address, so that a kernel which knows weights by their address goes wrong.

use std::cell::Cell;

/// A larger program is a model, whose memory is given back.
const MOST_KEPT: usize = 64 << 20;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub struct Recycled(Vec<u8>);

impl Recycled {
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = SPARE.take();
        buffer.clear();
        buffer.extend_from_slice(bytes);
        Self(buffer)
    }
}

impl AsRef<[u8]> for Recycled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        if self.0.capacity() <= MOST_KEPT {
            // A thread that is ending keeps nothing.
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}
