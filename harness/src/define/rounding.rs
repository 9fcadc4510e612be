//! What a fused kernel may do to each value, beyond what the reference's calls may one by one.
//!
//! `docs/python.md` gives the same rules to users.

use crate::bound::{Accepted, Bound, Cell, relative};
use crate::tensor::Elements;
use crate::tensor::dtype::{DType, int_range, is_integral};
use crate::tensor::float::{BF16, F16, F32, F64, Format};

/// What each step may err by, in roundoffs: its own rounding, and those of another order of the same steps.
const STEP_ERROR: f64 = 4.0;

fn working(dtype: DType) -> Format {
    if dtype == DType::F64 { F64 } else { F32 }
}

pub fn each(tensor: &mut Accepted, mut change: impl FnMut(Bound) -> Bound) {
    tensor.data.to_mut().iter_mut().for_each(|cell| {
        let changed = change(cell.real());
        if *cell != Cell::Any {
            *cell = changed.into();
        }
    });
}

/// A rounding to a 16-bit dtype that is put off until a call computes with the tensor. A result is
/// never read again, so its last rounding must be to the nearest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Debt {
    #[default]
    None,
    /// It leaves the values that the dtype has as they are.
    Conversion,
    /// Another order of the steps would round other values, so it may go either way on any.
    Rounding,
}

impl Debt {
    pub fn pay(self, tensor: &mut Accepted) {
        if self != Self::None && matches!(tensor.dtype, DType::F16 | DType::BF16) {
            let format = Format::of(tensor.dtype);
            each(tensor, |value| narrowed(value, format, self == Self::Conversion));
        }
    }
}

#[inline]
fn narrowed(value: Bound, format: Format, spares_exact: bool) -> Bound {
    if !value.has_numbers()
        || (spares_exact && value.lo == value.hi && format.round(value.lo) == value.lo)
    {
        return value;
    }
    // No rounding changes a sign.
    let lower = |end: f64| match end - format.roundoff() * end.abs().max(format.min_normal()) {
        _ if end.is_infinite() || end == 0.0 => end,
        moved if moved < -format.max() => f64::NEG_INFINITY,
        moved if end > 0.0 => moved.max(0.0),
        moved => moved,
    };
    Bound { lo: lower(value.lo), hi: -lower(-value.hi), nan: value.nan }
}

/// An operand of a matrix product, which a kernel may round to the inputs' 16-bit format.
pub fn fed(tensor: &Accepted, half: Format) -> Accepted {
    tensor.map(tensor.dtype, |cell| narrowed(cell.real(), half, true).into())
}

/// A kernel may take `exp(x)` as `exp2(x * log2(e))`.
pub fn as_exponent(tensor: &Accepted) -> Accepted {
    let share = STEP_ERROR * working(tensor.dtype).roundoff();
    tensor.map(tensor.dtype, |cell| relative(cell.real(), share).into())
}

/// Widens the result of a step. What is exact and depends on no input stays exact, as positions must.
pub fn round(result: &mut Accepted, is_variable: bool, is_reduction: bool, is_product: bool) {
    let format = working(result.dtype);
    let (share, tiny) = (STEP_ERROR * format.roundoff(), format.min_normal());
    let lower = |end: f64| match end {
        _ if end.abs() >= tiny || end == 0.0 => end,
        0.0.. => 0.0,
        _ => -tiny,
    };
    for cell in result.data.to_mut() {
        let Cell::Real(value) = *cell else { continue };
        if is_product && !value.is_finite() {
            // Kernels skip the blocks that are masked, where a zero would meet the value.
            *cell = Cell::Any;
        } else if value.has_numbers() && (is_variable || value.lo != value.hi) {
            let Bound { lo, hi, nan } = relative(value, share);
            // A compensated sum makes NaN of an infinity.
            let nan = nan || (is_reduction && value.has_infinity());
            *cell = Bound { lo: lower(lo), hi: -lower(-hi), nan }.into();
        }
    }
}

/// It holds the value before the conversion too, since a kernel may keep that.
pub fn converted(tensor: &Accepted, dtype: DType) -> Accepted {
    let is_widening = tensor.dtype.is_float() && dtype.is_float() && tensor.dtype != DType::F64;
    if tensor.dtype == dtype
        || (is_widening && (dtype.size() == 2 || tensor.dtype.size() < dtype.size()))
    {
        return tensor.map(dtype, |cell| cell);
    }
    let (min, max) = int_range(dtype);
    tensor.map(dtype, |cell| match cell {
        Cell::Real(value) if is_integral(dtype) && dtype != DType::Bool => {
            let whole = value.map(f64::trunc);
            let is_range = !whole.nan
                && min as f64 <= whole.lo
                && whole.lo < whole.hi
                && whole.hi <= max as f64;
            if is_range { whole.into() } else { cell.cast(dtype) }
        }
        _ if is_integral(dtype) || cell == Cell::Any => cell.cast(dtype),
        _ => cell.real().hull(cell.real().map(|end| working(dtype).round(end))).into(),
    })
}

/// A kernel may mask by adding minus infinity, which does not hide what a product has left open.
pub fn chosen([condition, a, b]: [Cell; 3]) -> Cell {
    match (condition.truth().map(|holds| if holds { (a, b) } else { (b, a) }), a, b) {
        (Some((Cell::Real(taken), hidden)), ..) if hidden.real() == Bound::ANY => {
            taken.or_nan(true).into()
        }
        (Some((taken, _)), ..) => taken,
        (None, Cell::Real(a), Cell::Real(b)) => a.hull(b).into(),
        (None, ..) if a == b => a,
        (None, ..) => Cell::Any,
    }
}

/// What the inputs as a whole bear on.
pub struct Inputs {
    pub half: Option<Format>,
    /// Every NaN of the reference's comes from one in an input.
    passes_nan: bool,
}

impl Inputs {
    /// It also opens up the values so large or small that the order of three factors decides whether they stay in range.
    pub fn survey(operands: &mut [Accepted]) -> Self {
        let (mut has_nan, mut has_infinity) = (false, false);
        for operand in operands.iter_mut().filter(|it| it.dtype.is_float()) {
            let most = working(operand.dtype).max().powf(0.3);
            let is_extreme =
                |size: f64| size.is_finite() && size != 0.0 && !(1.0 / most..most).contains(&size);
            let mut has_extremes = false;
            for value in operand.data.iter().map(Cell::real) {
                has_nan |= value.nan;
                has_infinity |= value.has_infinity();
                has_extremes |= is_extreme(value.magnitude());
            }
            if has_extremes {
                *operand = operand.map(operand.dtype, |cell| match cell.real().magnitude() {
                    size if !is_extreme(size) => cell,
                    1.0.. => Cell::Any,
                    _ => cell.real().hull(Bound::ZERO).into(),
                });
            }
        }
        let has = |dtype| operands.iter().any(|it| it.dtype == dtype);
        let half = [(DType::BF16, BF16), (DType::F16, F16)].into_iter().find(|it| has(it.0));
        Self { half: half.map(|it| it.1), passes_nan: has_nan && !has_infinity }
    }

    /// Where the reference has no finite answer, kernels differ in what they give.
    pub fn settle(&self, mut result: Accepted) -> Accepted {
        for cell in result.data.to_mut() {
            *cell = match *cell {
                Cell::Real(value) if value.nan && !self.passes_nan => Cell::Any,
                Cell::Real(value) => value.or_nan(value.has_infinity()).into(),
                other => other,
            };
        }
        result
    }
}

/// Whether most ranges of some result are wide beside its largest value, however small that is.
pub fn are_vague(results: &[Accepted]) -> bool {
    let vague = |result: &Accepted| {
        let values = || result.data.iter().map(Cell::real);
        let scale = values().filter(|it| it.is_finite()).map(|it| it.abs().lo).fold(0.0, f64::max);
        let allowed = if result.dtype.is_float() { (scale / 2.0).max(1e-30) } else { f64::MAX };
        values().filter(|value| value.hi - value.lo > allowed).count()
    };
    results.iter().any(|result| 2 * vague(result) > result.len())
}
