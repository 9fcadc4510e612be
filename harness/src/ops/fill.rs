//! The values that generated tensors are filled with.

use crate::support::rng::Rng;
use crate::tensor::dtype::DType;
use crate::tensor::{Array, Class, Drawn, Edge, Elements, Number};

/// Seeds are short, since people read them in fixtures.
const SEEDS: usize = 1_000_000;

pub const EDGES: [Edge; 6] = [
    Edge::NaN,
    Edge::Infinity,
    Edge::Zero,
    Edge::Greatest,
    Edge::LeastNormal,
    Edge::LeastSubnormal,
];

pub const CLASSES: &[(usize, Class)] = &[
    (22, Class::Distinct),
    (12, Class::Exact),
    (10, Class::Ties),
    (16, Class::Normal),
    (6, Class::Unit),
    (6, Class::Positive),
    (5, Class::Constant),
    (4, Class::Offset),
    (6, Class::Wide),
    (13, Class::Special),
    (1, Class::Peak),
    (1, Class::Sparse),
    (1, Class::Needle),
    (2, Class::Masked),
    (1, Class::Slope),
    (1, Class::Shifted),
    (2, Class::Negative),
    (2, Class::Rectified),
];

/// A long sum may err by much, so most large tensors hold data on which a mistake is plain all the same.
pub const SHARP_CLASSES: &[(usize, Class)] = &[
    (23, Class::Exact),
    (10, Class::Normal),
    (11, Class::Peak),
    (9, Class::Slope),
    (7, Class::Needle),
    (5, Class::Distinct),
    (5, Class::Sparse),
    (5, Class::Masked),
    (5, Class::Shifted),
    (4, Class::Rectified),
    (4, Class::Ties),
    (3, Class::Positive),
    (3, Class::Negative),
    (3, Class::Offset),
    (2, Class::Constant),
    (2, Class::Special),
    (1, Class::Unit),
    (1, Class::Wide),
];

/// How to fill one tensor. It is kept, so that a later execution can get fresh values of the same kind.
#[derive(Clone, Debug)]
pub enum Fill {
    /// Any other class would be valid too.
    Class(Class),
    /// With each zero replaced, for integer divisors.
    Nonzero(Class),
    /// In rising order, without NaN.
    Sorted(Class),
    Ints(i64, i64),
    Reals(f64, f64),
    /// Distinct positions below `limit` along one dimension.
    Distinct {
        dim: usize,
        limit: usize,
    },
    Given(Vec<Number>),
}

impl Fill {
    pub fn array(&self, rng: &mut Rng, dtype: DType, shape: &[usize]) -> Array {
        let seed = rng.below(SEEDS) as u64;
        let drawn = |class| Drawn::new(class, seed, shape);
        let drawn = match *self {
            // Generators favour the longest dimension too.
            Self::Class(class) => match (0..shape.len()).max_by_key(|&dim| shape[dim]) {
                Some(dim) if class.has_rows() && rng.percent(80) => {
                    drawn(class).along(dim, shape[dim])
                }
                _ => drawn(class),
            },
            Self::Nonzero(class) => Drawn { nonzero: true, ..drawn(class) },
            Self::Ints(lo, hi) => drawn(Class::Ints(lo, hi.max(lo))),
            Self::Reals(lo, hi) => drawn(Class::Reals(lo, hi)),
            Self::Distinct { dim, limit } => drawn(Class::Shuffled).along(dim, limit),
            Self::Sorted(class) => return sorted(&Array::from_drawn(dtype, drawn(class))),
            Self::Given(ref numbers) => return Array::new(dtype, shape, numbers.iter().copied()),
        };
        Array::from_drawn(dtype, drawn)
    }
}

fn sorted(array: &Array) -> Array {
    let numbers =
        array.data.iter().map(|it| if it.to_f64().is_nan() { Number::Real(1.0) } else { it });
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_by(|a, b| match (a, b) {
        (Number::Int(a), Number::Int(b)) => a.cmp(b),
        _ => a.to_f64().total_cmp(&b.to_f64()),
    });
    Array::new(array.dtype, &array.shape, numbers)
}
