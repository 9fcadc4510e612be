//! A `Vec` in spare memory.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};

use super::{Shelved, give, reserve, take};

/// A `Vec` that takes its memory from, and leaves it to, the other lists of its thread.
#[derive(PartialEq)]
pub struct List<T: Shelved>(Vec<T>);

/// Like `vec!`.
macro_rules! items {
    ($item:expr; $len:expr) => { $crate::spare::List::repeated($item, $len) };
    ($($item:expr),* $(,)?) => { $crate::spare::List::from([$($item),*]) };
}
pub(crate) use items;

impl<T: Shelved> List<T> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn with_capacity(capacity: usize) -> Self {
        Self(take(capacity))
    }

    pub fn repeated(item: T, len: usize) -> Self
    where
        T: Clone,
    {
        let mut list = Self::with_capacity(len);
        list.0.resize(len, item);
        list
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        reserve(&mut self.0, 1);
        self.0.push(item);
    }

    pub fn insert(&mut self, position: usize, item: T) {
        reserve(&mut self.0, 1);
        self.0.insert(position, item);
    }

    /// This list, then `rest`.
    #[inline]
    pub fn and(mut self, rest: impl IntoIterator<Item = T>) -> Self {
        self.extend(rest);
        self
    }

    pub fn pop(&mut self) -> Option<T> {
        self.0.pop()
    }

    pub fn remove(&mut self, position: usize) -> T {
        self.0.remove(position)
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.0.retain(keep);
    }
}

impl<T: Shelved> Drop for List<T> {
    fn drop(&mut self) {
        give(std::mem::take(&mut self.0));
    }
}

impl<T: Shelved> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Shelved + Clone> Clone for List<T> {
    fn clone(&self) -> Self {
        self[..].into()
    }
}

impl<T: Shelved + fmt::Debug> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: Shelved + PartialEq, const N: usize> PartialEq<[T; N]> for List<T> {
    fn eq(&self, other: &[T; N]) -> bool {
        self.0 == other
    }
}

impl<T: Shelved> Deref for List<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Shelved> DerefMut for List<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T: Shelved> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        Self(items)
    }
}

impl<T: Shelved> From<List<T>> for Vec<T> {
    fn from(mut list: List<T>) -> Self {
        std::mem::take(&mut list.0)
    }
}

impl<T: Shelved + Clone> From<&[T]> for List<T> {
    fn from(items: &[T]) -> Self {
        let mut list = Self::with_capacity(items.len());
        list.0.extend_from_slice(items);
        list
    }
}

impl<T: Shelved, const N: usize> From<[T; N]> for List<T> {
    fn from(items: [T; N]) -> Self {
        let mut list = Self::with_capacity(N);
        list.0.extend(items);
        list
    }
}

impl<T: Shelved> Extend<T> for List<T> {
    #[inline]
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        let items = items.into_iter();
        let (least, most) = items.size_hint();
        reserve(&mut self.0, least);
        if most == Some(least) { self.0.extend(items) } else { items.for_each(|it| self.push(it)) }
    }
}

impl<T: Shelved> FromIterator<T> for List<T> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = items.into_iter();
        Self::with_capacity(items.size_hint().0).and(items)
    }
}

impl<'a, T: Shelved> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T: Shelved> IntoIterator for &'a mut List<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T: Shelved> IntoIterator for List<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(mut self) -> IntoIter<T> {
        IntoIter(std::mem::take(&mut self.0).into())
    }
}

/// Unlike `Vec`'s own iterator, a `VecDeque` gives its buffer back.
pub struct IntoIter<T: Shelved>(VecDeque<T>);

impl<T: Shelved> Iterator for IntoIter<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.pop_front()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl<T: Shelved> DoubleEndedIterator for IntoIter<T> {
    fn next_back(&mut self) -> Option<T> {
        self.0.pop_back()
    }
}

impl<T: Shelved> Drop for IntoIter<T> {
    fn drop(&mut self) {
        self.0.clear();
        give(std::mem::take(&mut self.0).into());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        /// The longest changes take it past the size that is kept.
        #[test]
        fn it_holds_what_a_vec_would(changes in prop::collection::vec((0..7, 0..6000usize), 0..20)) {
            let (mut ours, mut plain) = (List::new(), Vec::new());
            for (change, number) in changes {
                let (position, odd) = (number % (plain.len() + 1), |it: &usize| it % 2 == 1);
                match change {
                    0 => (ours.push(number), plain.push(number)),
                    1 => (ours.insert(position, number), plain.insert(position, number)),
                    2 => (ours.extend(0..number), plain.extend(0..number)),
                    3 => (ours.extend((0..number).filter(odd)), plain.extend((0..number).filter(odd))),
                    4 => (ours.truncate(position), plain.truncate(position)),
                    5 => (ours = ours.clone(), ()),
                    _ => (
                        ours = ours.into_iter().rev().take(position).collect(),
                        plain = plain.into_iter().rev().take(position).collect(),
                    ),
                };
                prop_assert_eq!(&ours[..], &plain[..]);
            }
        }
    }
}
