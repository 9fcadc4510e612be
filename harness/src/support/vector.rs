//! Loops that are compiled for the widest vectors that the processor has.

/// Runs `work`, which must be marked `#[inline(always)]`, as must what it calls. Its results are the same on every processor.
#[inline(always)]
pub fn widely<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}
