//! Planned arenas and kernels' temporary memory.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::Result;
use crate::error::error;

/// A cache line, and the widest vector register.
const ARENA_ALIGNMENT: usize = 64;

/// Zeroed, aligned bytes whose address never changes.
#[derive(Debug)]
pub(crate) struct Arena {
    allocation: NonNull<u8>,
    layout: Layout,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: an arena owns its allocation, as a `Vec<u8>` does.
unsafe impl Send for Arena {}
// SAFETY: as above; whoever writes through `start` holds the arena exclusively.
unsafe impl Sync for Arena {}

impl Arena {
    /// Bytes after the end, so that a kernel which runs over by a vector damages nothing else.
    pub const SLACK: usize = 64;

    pub fn new(len: usize) -> Result<Self> {
        let failed = || error!(MemoryAllocationFailed, "could not allocate {len} bytes");
        // Aligned by hand: with a small alignment the allocator hands out untouched zero pages,
        // and with a large one it clears them all itself.
        let padded = len.checked_add(ARENA_ALIGNMENT + Self::SLACK).ok_or_else(failed)?;
        let layout = Layout::array::<u8>(padded).map_err(|_| failed())?;
        // SAFETY: the layout's size is not zero.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(failed)?;
        let gap = allocation.addr().get().wrapping_neg() % ARENA_ALIGNMENT;
        // SAFETY: the gap is smaller than the padding.
        let start = unsafe { allocation.add(gap) };
        Ok(Self { allocation, layout, start, len })
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: `len` initialised bytes follow `start`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Arena {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `len` initialised bytes follow `start`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

/// A source of memory that lasts for one kernel call.
pub trait TempAllocator: Send {
    /// Returns memory of this size and alignment, or `None` when there is no more.
    #[allow(clippy::mut_from_ref)] // Each call hands out different memory, as in any arena.
    fn allocate(&self, layout: Layout) -> Option<&mut [MaybeUninit<u8>]>;

    /// Takes back everything handed out. It is called after each kernel, even one that failed.
    fn reset(&mut self);
}

/// The default temp allocator. It keeps its largest block, so a warm method allocates nothing.
pub(crate) struct BumpAllocator(bumpalo::Bump);

impl BumpAllocator {
    pub fn with_limit(limit: usize) -> Self {
        let bump = bumpalo::Bump::new();
        bump.set_allocation_limit(Some(limit));
        Self(bump)
    }
}

impl TempAllocator for BumpAllocator {
    #[inline]
    fn allocate(&self, layout: Layout) -> Option<&mut [MaybeUninit<u8>]> {
        let start = self.0.try_alloc_layout(layout).ok()?;
        // SAFETY: the block is fresh, has this size, and lives until `reset`, which needs `&mut self`.
        Some(unsafe { std::slice::from_raw_parts_mut(start.as_ptr().cast(), layout.size()) })
    }

    #[inline]
    fn reset(&mut self) {
        self.0.reset();
    }
}
