//! The sliding windows of pooling and convolution.

use std::ops::Range;

use super::{require, to_size};
use crate::Result;

/// A window along one dimension. An `i128` holds any sum of two products of a program's numbers.
#[derive(Clone, Copy)]
pub struct Window {
    pub kernel: i128,
    pub stride: i128,
    pub padding: i128,
    pub dilation: i128,
}

impl Window {
    /// Leaves its dimension as it is.
    pub const IDENTITY: Self = Self { kernel: 1, stride: 1, padding: 0, dilation: 1 };

    /// The distance from the first tap to just past the last.
    pub fn span(&self) -> i128 {
        self.dilation * (self.kernel - 1) + 1
    }

    /// Where a tap of the window in this place falls. It may be in the padding.
    pub fn position(&self, place: usize, tap: usize) -> i128 {
        place as i128 * self.stride - self.padding + tap as i128 * self.dilation
    }

    /// The number of places that the window takes along a dimension of this size.
    pub fn places(&self, size: usize, ceil_mode: bool) -> Result<usize> {
        let slack = size as i128 + 2 * self.padding - self.span();
        let overhang = if ceil_mode { self.stride - 1 } else { 0 };
        let mut last = (slack + overhang).div_euclid(self.stride);
        // An overhanging window must still start before the padding at the end.
        if ceil_mode && last > 0 && last * self.stride >= size as i128 + self.padding {
            last -= 1;
        }
        require!(
            last >= 0,
            "a window that spans {} does not fit size {size} with padding {}",
            self.span(),
            self.padding
        );
        to_size(last + 1)
    }

    /// The positions, a dilation apart, at which the window in this place is outside the padding.
    /// If there are none, the range still starts at the first tap that is not before the input.
    pub fn inside(&self, place: usize, size: usize) -> Range<usize> {
        let first = self.position(place, 0);
        let start = if first < 0 { first.rem_euclid(self.dilation) } else { first };
        let end = (first + self.span()).clamp(0, size as i128);
        usize::try_from(start).unwrap_or(usize::MAX)..end as usize
    }
}

/// The entry for one of `count` axes, from a list that has one entry for each or one for all.
pub fn per_axis(name: &str, list: &[i64], axis: usize, count: usize, least: i64) -> Result<i128> {
    require!(
        list.len() == 1 || list.len() == count,
        "{name} {list:?} must have 1 or {count} entries"
    );
    let value = list[axis % list.len()];
    require!(value >= least, "{name} {list:?} must be at least {least}");
    Ok(value.into())
}
