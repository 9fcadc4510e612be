//! Memory that the host holds, by its address.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::Result;
use crate::error::{ensure, error};

/// One page of WebAssembly's memory.
const MAX_ALIGNMENT: usize = 1 << 16;

thread_local! {
    /// A block runs from its address to the end of its vector.
    static BLOCKS: RefCell<BTreeMap<usize, Vec<u8>>> = RefCell::default();
}

fn keep(mut bytes: Vec<u8>, gap: usize) -> usize {
    // The host writes through this address.
    let address = bytes.as_mut_ptr().expose_provenance() + gap;
    BLOCKS.with_borrow_mut(|blocks| blocks.insert(address, bytes));
    address
}

pub fn allocate(len: usize, alignment: usize) -> Result<usize> {
    ensure!(
        alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT,
        InvalidArgument,
        "the alignment {alignment} is not a power of two up to {MAX_ALIGNMENT}"
    );
    let mut bytes: Vec<u8> = Vec::new();
    let reserved = bytes.try_reserve_exact(len.saturating_add(alignment));
    ensure!(reserved.is_ok(), MemoryAllocationFailed, "could not allocate {len} bytes");
    let gap = bytes.as_ptr().addr().wrapping_neg() % alignment;
    bytes.resize(gap + len, 0);
    Ok(keep(bytes, gap))
}

pub fn give(mut bytes: Vec<u8>) -> usize {
    // Even an empty block needs an address of its own.
    bytes.reserve(usize::from(bytes.is_empty()));
    keep(bytes, 0)
}

fn found<T>(block: Option<T>, address: usize) -> Result<T> {
    block.ok_or_else(|| error!(InvalidArgument, "there is no block at {address}"))
}

pub fn len(address: usize) -> Result<usize> {
    let end = BLOCKS.with_borrow(|blocks| Some(blocks.get(&address)?.as_ptr_range().end.addr()));
    Ok(found(end, address)? - address)
}

pub fn take(address: usize) -> Result<Vec<u8>> {
    let mut bytes = found(BLOCKS.with_borrow_mut(|blocks| blocks.remove(&address)), address)?;
    bytes.drain(..address - bytes.as_ptr().addr());
    Ok(bytes)
}
