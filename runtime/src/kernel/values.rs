//! A method's values while it runs, and the borrow checks that make its tensors safe to hand out.
//!
//! A program may place any two tensors on the same bytes. So each kernel call records what it has
//! borrowed, and a write that would overlap another borrow is refused.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::ops::Range;
use std::ptr::NonNull;

use crate::error::{ensure, error};
use crate::memory::Arena;
use crate::tensor::resize;
use crate::{Result, Scalar, TensorMeta, TensorMut, TensorView};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Value {
    None,
    Scalar(Scalar),
    /// An index into the tensor slots.
    Tensor(usize),
    /// A string or list, which stays in the plan at this index.
    Planned(usize),
}

/// The memory behind a tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Storage {
    start: NonNull<u8>,
    capacity: usize,
    writable: bool,
}

impl Storage {
    /// For tensors with no elements; aligned for every dtype.
    pub const EMPTY: Self =
        Self { start: NonNull::<u128>::dangling().cast(), capacity: 0, writable: true };

    /// # Safety
    /// `capacity` initialised bytes at `start`, aligned for the tensor's dtype, must outlive the
    /// [`Values`] that gets this storage. While those are borrowed nothing else may write the bytes,
    /// or read them if they are `writable`.
    pub unsafe fn new(start: NonNull<u8>, capacity: usize, writable: bool) -> Self {
        if capacity == 0 { Self::EMPTY } else { Self { start, capacity, writable } }
    }
}

pub(crate) struct Slot {
    /// Never describes more bytes than the storage has.
    meta: UnsafeCell<TensorMeta>,
    dynamic: bool,
    /// Absent for a view that has not been pointed at anything, and after a free.
    storage: Cell<Option<Storage>>,
    /// Its own memory, while `storage` is a copy.
    planned: Cell<Option<Storage>>,
}

impl Slot {
    pub fn new(meta: TensorMeta, dynamic: bool, storage: Option<Storage>) -> Self {
        assert!(storage.is_none_or(|storage| meta.byte_len() <= storage.capacity));
        Self {
            meta: UnsafeCell::new(meta),
            dynamic,
            storage: Cell::new(storage),
            planned: Cell::new(None),
        }
    }
}

struct Borrow {
    slot: usize,
    addresses: Range<usize>,
}

impl Borrow {
    #[inline]
    fn new(slot: usize, start: NonNull<u8>, len: usize) -> Self {
        Self { slot, addresses: start.addr().get()..start.addr().get() + len }
    }

    #[inline]
    fn clashes(&self, other: &Self) -> bool {
        let (a, b) = (&self.addresses, &other.addresses);
        self.slot == other.slot || a.start.max(b.start) < a.end.min(b.end)
    }
}

#[derive(Default)]
struct Borrows {
    reads: Vec<Borrow>,
    writes: Vec<Borrow>,
}

pub(crate) struct Values {
    table: Vec<Cell<Value>>,
    slots: Vec<Slot>,
    borrows: RefCell<Borrows>,
}

// SAFETY: the pointers lead into memory that the method owns or shares read-only, and the method
// moves between threads as a whole.
unsafe impl Send for Values {}

impl Values {
    pub fn new(table: impl Iterator<Item = Value>, slots: Vec<Slot>) -> Self {
        Self { table: table.map(Cell::new).collect(), slots, borrows: RefCell::default() }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Value {
        self.table[index].get()
    }

    #[inline]
    pub fn set(&self, index: usize, value: Value) {
        self.table[index].set(value);
    }

    /// Forgets all borrows. Taking `&mut self` proves that no view is still alive.
    #[inline]
    pub fn release(&mut self) {
        let borrows = self.borrows.get_mut();
        borrows.reads.clear();
        borrows.writes.clear();
    }

    /// The slots that have been taken for writing since the last release.
    pub fn written(&mut self) -> impl Iterator<Item = usize> {
        self.borrows.get_mut().writes.iter().map(|borrow| borrow.slot)
    }

    /// Has a tensor read from a copy in `room`, until `put_back`.
    ///
    /// # Safety
    /// No view of it may be alive. `room` must be aligned for its dtype, and stay valid and unused meanwhile.
    pub unsafe fn set_aside(&self, slot: usize, room: &mut [u8]) {
        let Slot { storage, planned, .. } = &self.slots[slot];
        let Some(own) = storage.get().filter(|own| own.capacity <= room.len()) else { return };
        let start = NonNull::from(room).cast::<u8>();
        // SAFETY: both have this many bytes, and by the caller's promise they are apart and not borrowed.
        unsafe { start.copy_from_nonoverlapping(own.start, own.capacity) };
        planned.set(storage.replace(Some(Storage { start, ..own })));
    }

    pub fn put_back(&self, slot: usize) {
        let Slot { storage, planned, .. } = &self.slots[slot];
        storage.set(planned.take().or(storage.get()));
    }

    /// Where a tensor that is set aside really lies.
    #[cfg(feature = "process")]
    pub fn planned_address(&self, slot: usize) -> Option<*mut u8> {
        self.slots[slot].planned.get().map(|storage| storage.start.as_ptr())
    }

    pub fn free(&mut self, slot: usize) {
        self.slots[slot].storage.set(None);
    }

    #[inline]
    fn storage(&self, slot: usize) -> Result<Storage> {
        self.slots[slot]
            .storage
            .get()
            .ok_or_else(|| error!(InvalidProgram, "a tensor is used while it has no memory"))
    }

    #[inline]
    pub fn read(&self, slot: usize) -> Result<TensorView<'_>> {
        let storage = self.storage(slot)?;
        let mut borrows = self.borrows.borrow_mut();
        let borrow = Borrow::new(slot, storage.start, storage.capacity);
        let free = !borrows.writes.iter().any(|other| other.clashes(&borrow));
        ensure!(free, InvalidArgument, "an input shares memory with an output");
        borrows.reads.push(borrow);
        // SAFETY: neither the slot nor its bytes are borrowed for writing, and the borrow just
        // recorded keeps it so until `release`.
        unsafe { Ok(self.view(slot, storage)) }
    }

    pub fn overlap(&self, first: usize, second: usize) -> Result<bool> {
        let borrow = |slot| {
            self.storage(slot).map(|storage| Borrow::new(slot, storage.start, storage.capacity))
        };
        Ok(borrow(first)?.clashes(&borrow(second)?))
    }

    /// Runs `look` on a tensor without leaving a borrow behind.
    pub fn peek<T>(&self, slot: usize, look: impl FnOnce(TensorView) -> T) -> Result<T> {
        let view = self.read(slot)?;
        let position = self.borrows.borrow().reads.len() - 1;
        let result = look(view);
        self.borrows.borrow_mut().reads.swap_remove(position);
        Ok(result)
    }

    /// # Safety
    /// Nothing may write to the slot or its bytes while the view lives.
    #[inline]
    unsafe fn view(&self, slot: usize, storage: Storage) -> TensorView<'_> {
        // SAFETY: by the caller's promise, and because the meta never outgrows the storage.
        unsafe {
            let meta = &*self.slots[slot].meta.get();
            TensorView {
                meta,
                bytes: std::slice::from_raw_parts(storage.start.as_ptr(), meta.byte_len()),
            }
        }
    }

    #[inline]
    fn claim(&self, borrow: Borrow) -> Result<()> {
        let mut borrows = self.borrows.borrow_mut();
        let free = !borrows.reads.iter().chain(&borrows.writes).any(|other| other.clashes(&borrow));
        ensure!(free, InvalidArgument, "an output shares memory with another argument");
        borrows.writes.push(borrow);
        Ok(())
    }

    #[inline]
    pub fn write(&self, slot: usize) -> Result<TensorMut<'_>> {
        let storage = self.storage(slot)?;
        ensure!(storage.writable, InvalidProgram, "a constant is used as an output");
        self.claim(Borrow::new(slot, storage.start, storage.capacity))?;
        let Slot { meta, dynamic, .. } = &self.slots[slot];
        // SAFETY: the claim shows that nothing else borrows the slot or its bytes, and keeps it so
        // until `release`.
        let (meta, capacity) = unsafe {
            (
                &mut *meta.get(),
                std::slice::from_raw_parts_mut(storage.start.as_ptr(), storage.capacity),
            )
        };
        Ok(TensorMut { meta, capacity, dynamic: *dynamic })
    }

    /// Fills bytes counted from a tensor's start, as a planted bug does. Constants are spared, and
    /// so is all that lies more than [`Arena::SLACK`] past the tensor's memory.
    ///
    /// # Safety
    /// No view of any tensor may be alive, and the tensor must be a method's own.
    pub unsafe fn scribble(&self, slot: usize, bytes: Range<usize>, byte: u8) {
        if let Some(storage) = self.slots[slot]
            .storage
            .get()
            .filter(|storage| storage.writable && storage.capacity > 0)
        {
            let end = bytes.end.min(storage.capacity + Arena::SLACK);
            let start = bytes.start.min(end);
            // SAFETY: a method's writable storage lies in an arena, which has that much slack after its end.
            unsafe { storage.start.add(start).write_bytes(byte, end - start) }
        }
    }

    /// Makes the tensor in `target` a view, with these sizes, of the memory of `source`.
    pub fn alias(&self, source: usize, target: usize, sizes: &[usize]) -> Result<()> {
        let (view, storage) = (self.read(source)?, self.storage(source)?);
        self.claim(Borrow { slot: target, addresses: 0..0 })?;
        let slot = &self.slots[target];
        // SAFETY: the claim shows that nothing else borrows the target's description.
        let meta = unsafe { &mut *slot.meta.get() };
        let mut resized = meta.clone();
        resize(&mut resized, slot.dynamic, storage.capacity, sizes)?;
        ensure!(
            resized.dtype() == view.dtype() && resized.len() == view.len(),
            InvalidArgument,
            "{resized} cannot be a view of {}",
            *view
        );
        ensure!(
            (resized.is_row_major() && view.is_row_major()) || resized == *view,
            NotSupported,
            "a view cannot change the dimension order {:?} to {:?} without a copy",
            view.dim_order(),
            resized.dim_order()
        );
        *meta = resized;
        slot.storage.set(Some(storage));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn a_scribble_ends_within_the_slack_whatever_it_is_asked() {
        for (asked, written) in [(808..832, 0), (8..4000, Arena::SLACK), (8..12, 4)] {
            let arena = Arena::new(4096).unwrap();
            // SAFETY: the arena is aligned, and is not touched until `values` is gone.
            let storage = unsafe { Storage::new(arena.start(), 8, true) };
            let slot = Slot::new(TensorMeta::new(DType::U8, &[8]).unwrap(), false, Some(storage));
            // SAFETY: no view is taken, and the storage lies in an arena.
            unsafe { Values::new([].into_iter(), vec![slot]).scribble(0, asked, 1) };
            let changed = (0..4096).filter(|&at| arena.as_ref()[at] == 1);
            assert!(changed.eq(8..8 + written));
        }
    }
}
