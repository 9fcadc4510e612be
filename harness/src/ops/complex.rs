//! Arithmetic on two complex tensors of one dtype.
//!
//! Libraries differ on infinities, and on steps that overflow or underflow, so those may give anything.

use super::call::{Answer, Call, Rejection, broadcast_shape, fits, same_dtype};
use crate::bound::{Accepted, Arith, Bound, Cell};
use crate::case::Arg;
use crate::tensor::Elements;
use crate::tensor::dtype::part_dtype;
use crate::tensor::{Array, Number, for_each_index};

/// The real part, then the imaginary.
type Parts = [f64; 2];

/// Whether the call is one for this file.
pub fn applies(c: &Call) -> bool {
    (0..2).any(|arg| c.tensor(arg).dtype.is_complex())
}

fn length([re, im]: Parts) -> f64 {
    libm::hypot(re, im)
}

fn zip(c: &Call, element: impl Fn(Arith, Parts, Parts) -> Option<[Bound; 2]>) -> Answer {
    let (a, b) = (c.tensor(0), c.tensor(1));
    same_dtype(a.dtype, [b])?;
    let (shape, m) = (broadcast_shape(&a.shape, &b.shape)?, c.arith(a.dtype));
    c.affordable(&shape)?;
    let mut data = Vec::new();
    for_each_index(&shape, |index| {
        let parts = |x: &Accepted| {
            let start = 2 * x.broadcast_position(index);
            Some([x.data.get(start).finite_point()?, x.data.get(start + 1).finite_point()?])
        };
        let result = parts(a).zip(parts(b)).and_then(|(a, b)| element(m, a, b));
        data.extend(result.map_or([Cell::Any; 2], |parts| parts.map(Cell::from)));
    });
    Ok(vec![Array { dtype: a.dtype, shape, data: data.into() }])
}

/// `a + sign * alpha * b`
pub fn add(c: &Call, sign: f64) -> Answer {
    let alpha = sign * c.float(2);
    let is_number = !matches!(c.args[2], Arg::Bool(_)) && alpha.is_finite();
    if !is_number || !fits(Number::Real(alpha), part_dtype(c.tensor(0).dtype)) {
        return Err(Rejection::Undefined("alpha does not suit the dtype"));
    }
    let scale = c.arith(c.tensor(0).dtype).constant(alpha);
    zip(c, |m, a, b| {
        let sum = |part: usize| m.add(a[part].into(), m.mul(b[part].into(), scale));
        (alpha.abs() * length(b) < m.working.max() / 2.0).then(|| [sum(0), sum(1)])
    })
}

pub fn mul(c: &Call) -> Answer {
    zip(c, |m, a, b| {
        let term = |own: usize, other: usize| m.mul(a[own].into(), b[other].into());
        (length(a) * length(b) < m.working.max() / 4.0)
            .then(|| [m.sub(term(0, 0), term(1, 1)), m.add(term(0, 1), term(1, 0))])
    })
}

/// Every usual method is right to a few roundings of the quotient's length, not of each part.
pub fn div(c: &Call) -> Answer {
    zip(c, |m, a, b| {
        let safe = 16.0 * m.storage.min_normal().sqrt()..m.storage.max().sqrt() / 16.0;
        let square = b[0] * b[0] + b[1] * b[1];
        let quotient = [a[0] * b[0] + a[1] * b[1], a[1] * b[0] - a[0] * b[1]].map(|it| it / square);
        let error = 16.0 * m.storage.roundoff() * length(quotient);
        (safe.contains(&length(b)) && (safe.contains(&length(a)) || length(a) == 0.0))
            .then(|| quotient.map(|part| m.rounded(Bound::from(part).widen(error))))
    })
}
