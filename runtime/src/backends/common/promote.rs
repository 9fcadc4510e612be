//! PyTorch's rules for the dtype of a result.

use super::{Operand, integer_range};
use crate::{DType, Scalar};

/// The kinds of dtype. A value of one kind can be held by any later one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Bool,
    Integer,
    Float,
    Complex,
}

impl Category {
    #[inline]
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            _ if dtype.is_float() => Self::Float,
            _ if dtype.is_complex() => Self::Complex,
            _ => Self::Integer,
        }
    }
}

/// The dtype of an operator, such as `sin`, that turns bools and integers into floats.
pub fn float_or_default(dtype: DType) -> DType {
    if Category::of(dtype) < Category::Float { DType::F32 } else { dtype }
}

/// Whether `factor` goes straight to the compute type, although the operands meet in `dtype`:
/// PyTorch multiplies and divides 16-bit floats by a single number without rounding it to them.
pub fn scales_unrounded(dtype: DType, factor: &Operand) -> bool {
    matches!(dtype, DType::F16 | DType::BF16) && factor.sizes().iter().all(|&size| size == 1)
}

/// The dtype in which two tensors of equal standing meet.
pub fn promote(a: DType, b: DType) -> DType {
    let key = |dtype: DType| (Category::of(dtype), dtype.size());
    let (lesser, greater) = if key(a) <= key(b) { (a, b) } else { (b, a) };
    match (lesser, greater) {
        _ if a == b => a,
        (DType::F16 | DType::BF16, DType::F16 | DType::BF16) => DType::F32,
        (DType::F64, DType::C64) => DType::C128,
        _ if Category::of(greater) == Category::Integer => {
            let holds = |wide: DType, narrow: DType| {
                let (wide, narrow) = (integer_range(wide), integer_range(narrow));
                wide.contains(narrow.start()) && wide.contains(narrow.end())
            };
            let mut candidates = [greater, DType::I16, DType::I32].into_iter();
            candidates.find(|&dtype| holds(dtype, a) && holds(dtype, b)).unwrap_or(DType::I64)
        }
        _ => greater,
    }
}

/// The dtype in which operands meet. Tensors with dimensions stand above those without, and those
/// above scalars; an operand of lower standing counts only if it is of a later category.
pub fn result_dtype(operands: &[Operand]) -> DType {
    let mut by_standing = [None; 3];
    for operand in operands {
        let (standing, dtype) = match operand {
            Operand::Scalar(Scalar::Bool(_)) => (0, DType::Bool),
            Operand::Scalar(Scalar::Int(_)) => (0, DType::I64),
            Operand::Scalar(Scalar::Double(_)) => (0, DType::F32),
            Operand::Tensor(tensor) => (if tensor.rank() == 0 { 1 } else { 2 }, tensor.dtype()),
        };
        let so_far = &mut by_standing[standing];
        *so_far = Some(so_far.map_or(dtype, |other| promote(other, dtype)));
    }
    by_standing.into_iter().flatten().fold(DType::Bool, |lower, higher| {
        match (Category::of(lower), Category::of(higher)) {
            (Category::Complex, Category::Float) => promote(DType::C64, higher),
            (low, high) if low > high => lower,
            _ => higher,
        }
    })
}
