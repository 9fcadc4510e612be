//! Buffers that hand their memory on, so that each case is built in what earlier ones have left.
//!
//! Each thread keeps its own emptied buffers, by type and size. So a thread that makes cases for
//! another must get them back to drop them.

mod executions;
mod list;
mod text;

use std::cell::RefCell;
use std::thread::LocalKey;

pub use executions::{Executions, Spare};
pub use list::List;
pub(crate) use list::items as list;
pub use text::Text;
pub(crate) use text::formatted as text;

use crate::memory::KEPT_BYTES;

const LEAST_CAPACITY: usize = 4;
/// The most that a thread keeps of one type and size.
const SHELF_BYTES: usize = 2 * KEPT_BYTES;

/// Empty buffers. Those on shelf `n` have room for `2^n` items.
pub type Shelves<T> = RefCell<[Vec<Vec<T>>; KEPT_BYTES.ilog2() as usize + 1]>;

/// A type that has shelves. One table for all types would cost more to search than `malloc` does to call.
pub trait Shelved: Sized + 'static {
    fn shelves() -> &'static LocalKey<Shelves<Self>>;
}

/// Lets a `List` hold these types.
macro_rules! shelved {
    ($($item:ty),+ $(,)?) => {$(
        impl $crate::spare::Shelved for $item {
            #[inline]
            fn shelves() -> &'static std::thread::LocalKey<$crate::spare::Shelves<Self>> {
                thread_local! {
                    static SHELVES: $crate::spare::Shelves<$item> =
                        const { std::cell::RefCell::new([const { Vec::new() }; _]) };
                }
                &SHELVES
            }
        }
    )+};
}
pub(crate) use shelved;

shelved!(bool, u8, i64, i128, f64, usize, Option<usize>, (usize, usize), (f64, f64), [usize; 3]);

/// Gives `None` while the thread ends.
#[inline]
fn with_shelf<T: Shelved, R>(
    capacity: usize,
    work: impl FnOnce(&mut Vec<Vec<T>>) -> R,
) -> Option<R> {
    T::shelves().try_with(|shelves| work(&mut shelves.borrow_mut()[capacity.ilog2() as usize])).ok()
}

/// An empty vector with at least this much room, for an interface that takes no `List`.
#[inline]
pub fn take<T: Shelved>(capacity: usize) -> Vec<T> {
    let rounded = capacity.clamp(LEAST_CAPACITY, KEPT_BYTES + 1).next_power_of_two();
    if capacity == 0 || rounded * size_of::<T>() > KEPT_BYTES {
        return Vec::with_capacity(capacity);
    }
    with_shelf(rounded, Vec::pop).flatten().unwrap_or_else(|| Vec::with_capacity(rounded))
}

/// Drops a vector's items, and keeps its memory for `take`.
#[inline]
pub fn give<T: Shelved>(mut buffer: Vec<T>) {
    let (capacity, bytes) = (buffer.capacity(), buffer.capacity() * size_of::<T>());
    if capacity >= LEAST_CAPACITY && capacity.is_power_of_two() && bytes <= KEPT_BYTES {
        // First, because the items may hold lists too.
        buffer.clear();
        with_shelf(capacity, |shelf| {
            if (shelf.len() + 1) * bytes <= SHELF_BYTES {
                shelf.push(buffer);
            }
        });
    }
}

/// Makes room for `more` items.
#[inline]
fn reserve<T: Shelved>(buffer: &mut Vec<T>, more: usize) {
    if buffer.capacity() - buffer.len() < more {
        grow(buffer, more);
    }
}

fn grow<T: Shelved>(buffer: &mut Vec<T>, more: usize) {
    match buffer.capacity() * size_of::<T>() {
        0 => *buffer = take(more),
        1..=KEPT_BYTES => {
            let mut larger = take(buffer.len().saturating_add(more).max(2 * buffer.capacity()));
            larger.append(buffer);
            give(std::mem::replace(buffer, larger));
        }
        // The allocator may grow a large one in place.
        _ => buffer.reserve(more),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept_bytes<T: Shelved>() -> usize {
        let items = |shelves: &[Vec<Vec<T>>; _]| shelves.iter().flatten().map(Vec::capacity).sum();
        T::shelves().with_borrow::<_, usize>(items) * size_of::<T>()
    }

    #[test]
    fn a_buffer_comes_back_empty_and_with_enough_room() {
        let mut first = take::<i64>(100);
        first.extend(0..100);
        let place = first.as_ptr();
        give(first);
        assert!(take::<i64>(129).capacity() >= 129);
        assert_eq!(kept_bytes::<i64>(), 1024);
        let second = take::<i64>(65);
        assert_eq!((second.as_ptr(), second.len(), kept_bytes::<i64>()), (place, 0, 0));
    }

    #[test]
    fn only_what_can_be_taken_is_kept_and_no_more_than_a_shelf_holds() {
        give(take::<u8>(KEPT_BYTES + 1));
        give(Vec::<u8>::with_capacity(2 * KEPT_BYTES));
        give(Vec::<u8>::with_capacity(LEAST_CAPACITY / 2));
        assert_eq!(kept_bytes::<u8>(), 0);
        let many: Vec<Vec<u8>> = (0..1000).map(|_| take(1024)).collect();
        many.into_iter().for_each(give);
        assert_eq!(kept_bytes::<u8>(), SHELF_BYTES);
    }

    #[test]
    fn a_list_may_outlive_its_threads_shelves() {
        thread_local!(static HELD: RefCell<List<u8>> = RefCell::default());
        // Whichever is dropped first, the list or the shelves.
        let early = std::thread::spawn(|| HELD.with_borrow_mut(|held| held.push(1)));
        let late = std::thread::spawn(|| HELD.set(list![1]));
        assert!(early.join().is_ok() && late.join().is_ok());
    }
}
