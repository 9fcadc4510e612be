//! Keeps large cases quick, and keeps them from raising the memory of the rest of a run.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Condvar, Mutex};

/// Nearly every case fits in buffers of this size.
const KEPT_BYTES: usize = 256 << 10;
/// Larger blocks come straight from the system, and go straight back.
#[cfg(target_os = "linux")]
const LARGE_BYTES: usize = 4 << 20;

/// Empties a buffer. One that an unusually large case has grown gives its memory back.
pub fn release(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES);
}

/// The system's allocator, with huge pages for large blocks. Faulting in small ones costs more than filling them.
pub struct Allocator;

/// # Safety
/// `block` is null, or has `size` bytes.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
unsafe fn advised(block: *mut u8, size: usize) -> *mut u8 {
    #[cfg(target_os = "linux")]
    if size >= LARGE_BYTES && !block.is_null() {
        const PAGE: usize = 4096;
        // From the start of its page, since a mapping that is split cannot grow in place.
        let before = block.addr() % PAGE;
        // SAFETY: the pages are mapped, and the advice changes no contents.
        unsafe {
            libc::madvise(block.wrapping_sub(before).cast(), size + before, libc::MADV_HUGEPAGE)
        };
    }
    block
}

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        unsafe { advised(System.alloc(layout), layout.size()) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        unsafe { advised(System.alloc_zeroed(layout), layout.size()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: by the caller's promise.
        unsafe { advised(System.realloc(block, layout, size), size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: by the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Once glibc has freed a large block it keeps later ones in each thread's heap, unless it is given limits.
pub fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only change the allocator's settings, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * LARGE_BYTES as i32);
    }
}

/// For a command with one thread: each large case then reuses the memory of the one before.
pub fn keep_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only change the allocator's settings, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 512 << 20);
    }
}

/// Lets only so many threads at a time do something that takes much memory.
pub struct Gate {
    free: Mutex<usize>,
    freed: Condvar,
}

pub struct Permit<'a>(&'a Gate);

impl Gate {
    pub const fn new(permits: usize) -> Self {
        Self { free: Mutex::new(permits), freed: Condvar::new() }
    }

    pub fn enter(&self) -> Permit<'_> {
        let free = self.free.lock().expect("no thread panics with the lock");
        *self.freed.wait_while(free, |free| *free == 0).expect("no thread panics with the lock") -=
            1;
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().expect("no thread panics with the lock") += 1;
        self.0.freed.notify_one();
    }
}
