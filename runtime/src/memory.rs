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
    backing: Backing,
    start: NonNull<u8>,
    len: usize,
}

#[derive(Debug)]
enum Backing {
    Heap(NonNull<u8>, Layout),
    /// It is only kept.
    #[cfg(all(feature = "process", unix))]
    Mapped(#[allow(dead_code)] memmap2::MmapMut),
}

/// How the harness has a method's inputs placed: each in memory of its own, as a caller's would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    /// Where it lies next to pages that cannot be read.
    pub side: Side,
    /// The bytes that can be read between it and them.
    pub padding: u32,
}

/// A side of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// It starts one element into a page.
    Neither,
    /// Before its first element.
    Before,
    /// After its last element.
    After,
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
        Ok(Self { backing: Backing::Heap(allocation, layout), start, len })
    }

    /// Bytes between guard pages, aligned only to `alignment`, with `fill` in and around them.
    #[cfg(all(feature = "process", unix))]
    pub fn fenced(len: usize, alignment: usize, fence: Fence, fill: u8) -> Result<Self> {
        const GUARD: usize = 1 << 20;
        let failed = |why: std::io::Error| {
            error!(MemoryAllocationFailed, "could not map {len} bytes: {why}")
        };
        let (page, padding) =
            (rustix::param::page_size(), (fence.padding as usize).next_multiple_of(alignment));
        let margin = if fence.side == Side::Neither { page } else { padding };
        let open = (len + margin + Self::SLACK).next_multiple_of(page)
            + if fence.side == Side::Neither { page } else { 0 };
        let mut mapping = memmap2::MmapMut::map_anon(open + 2 * GUARD).map_err(failed)?;
        mapping[GUARD..][..open].fill(fill);
        let offset = match fence.side {
            Side::Neither => page + alignment,
            Side::Before => padding,
            Side::After => open - padding - len,
        };
        let base = mapping.as_mut_ptr();
        for guard in [0, GUARD + open] {
            // SAFETY: the pages are part of the mapping, and nothing of ours reads them from here on.
            if unsafe { libc::mprotect(base.add(guard).cast(), GUARD, libc::PROT_NONE) } != 0 {
                return Err(failed(std::io::Error::last_os_error()));
            }
        }
        let start =
            NonNull::new(base.wrapping_add(GUARD + offset)).expect("a mapping is not at zero");
        Ok(Self { backing: Backing::Mapped(mapping), start, len })
    }

    /// Without an operating system there are no guard pages.
    #[cfg(not(all(feature = "process", unix)))]
    pub fn fenced(len: usize, _: usize, _: Fence, _: u8) -> Result<Self> {
        Self::new(len)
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
        match self.backing {
            // SAFETY: `new` allocated it with this layout.
            Backing::Heap(allocation, layout) => unsafe {
                alloc::dealloc(allocation.as_ptr(), layout)
            },
            #[cfg(all(feature = "process", unix))]
            Backing::Mapped(_) => {}
        }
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
