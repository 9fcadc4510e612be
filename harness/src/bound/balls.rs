//! Ranges as midpoints and radii, the form in which sums of products are bounded.

use super::{Bound, Cell, Cells};
use crate::tensor::Elements;

pub struct Balls {
    /// NaN for an element that may not be finite.
    pub middles: Vec<f64>,
    /// Empty if each element has one value.
    pub radii: Vec<f64>,
}

impl Balls {
    pub fn of(cells: &Cells) -> Self {
        if let Some(singles) = cells.singles() {
            let values = singles.iter().map(|&bytes| f64::from(f32::from_le_bytes(bytes)));
            let middles = values.map(|value| if value.is_finite() { value } else { f64::NAN });
            return Self { middles: middles.collect(), radii: Vec::new() };
        }
        let (mut middles, mut radii) = (Vec::with_capacity(cells.len()), Vec::new());
        for (position, value) in cells.iter().map(Cell::real).enumerate() {
            let Bound { lo, hi, .. } = value;
            middles.push(if !value.is_finite() {
                f64::NAN
            } else if lo == hi {
                lo
            } else {
                lo / 2.0 + hi / 2.0
            });
            if value.is_finite() && lo < hi {
                radii.resize(cells.len(), 0.0);
                radii[position] = (hi - middles[position]).max(middles[position] - lo).next_up();
            }
        }
        Self { middles, radii }
    }

    /// The midpoint and the radius of each element in one row of `len`.
    pub fn row(&self, row: usize, len: usize) -> impl Iterator<Item = (f64, f64)> {
        let radii = self.radii.get(row * len..).unwrap_or_default();
        let middles = self.middles[row * len..][..len].iter().enumerate();
        middles.map(|(at, &middle)| (middle, radii.get(at).copied().unwrap_or(0.0)))
    }
}
