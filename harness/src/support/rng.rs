//! A random number generator of our own, so that a seed means the same cases and drawn contents in every build.

use std::ops::RangeInclusive;

/// SplitMix64.
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    /// A stream that depends on every one of its three arguments.
    pub fn new(seed: u64, name: &str, ordinal: u64) -> Self {
        let mut rng = Self(seed);
        for word in name.bytes().map(u64::from).chain([ordinal]) {
            rng.0 = rng.next() ^ word;
        }
        Self(rng.next())
    }

    /// One of many short streams, which need not be drawn in order.
    #[inline]
    pub fn at(key: u64, place: usize) -> Self {
        Self(key.wrapping_add((place as u64).wrapping_mul(0xd1b5_4a32_d192_ed03)))
    }

    #[inline]
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A number below `limit`, or 0 if the limit is 0.
    #[inline]
    pub fn below(&mut self, limit: usize) -> usize {
        ((u128::from(self.next()) * limit as u128) >> 64) as usize
    }

    /// A number in the range, or its start if the range is empty.
    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below((range.end() + 1).saturating_sub(*range.start()))
    }

    /// A number in the range, or its start if the range is empty.
    #[inline]
    pub fn int(&mut self, range: RangeInclusive<i64>) -> i64 {
        let count = (i128::from(*range.end()) - i128::from(*range.start()) + 1).max(1) as u128;
        range.start().wrapping_add(((u128::from(self.next()) * count) >> 64) as i64)
    }

    #[inline]
    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    #[inline]
    pub fn flag(&mut self) -> bool {
        self.percent(50)
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn weighted<T: Copy>(&mut self, items: &[(usize, T)]) -> T {
        let mut left = self.below(items.iter().map(|(weight, _)| weight).sum());
        for &(weight, item) in items {
            if left < weight {
                return item;
            }
            left -= weight;
        }
        unreachable!("the draw is below the total weight")
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for end in (1..items.len()).rev() {
            items.swap(end, self.below(end + 1));
        }
    }

    /// Uniform in `[0, 1)`.
    #[inline]
    pub fn unit(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Bell-shaped, with mean 0 and variance 1. It needs no library function, so every host agrees.
    #[inline]
    pub fn normal(&mut self) -> f64 {
        const FIELD: u64 = (1 << 21) - 1;
        let bits = self.next();
        let coarse = (bits & FIELD) + (bits >> 21 & FIELD) + (bits >> 42 & FIELD);
        // Low bits, so that a double is not also a float.
        let fine = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 34;
        ((coarse << 30 | fine) as i64 - (3 << 50)) as f64 / (1u64 << 50) as f64
    }
}
