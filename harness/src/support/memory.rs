//! Keeps a rare large case from raising the memory of the rest of a run.

/// Nearly every case fits in buffers of this size.
const KEPT_BYTES: usize = 64 << 10;

/// Empties a buffer. One that an unusually large case has grown gives its memory back.
pub fn release(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES);
}

/// Once glibc has freed a large block it keeps later ones in each thread's heap, unless it is given limits.
pub fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only change the allocator's settings, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}
