//! In what way an output's elements are wrong, and how much that is beside the output's own size.

use serde::{Deserialize, Serialize};

use super::{Evidence, Failure, Symptom};
use crate::bound::Cell;
use crate::tensor::Number;
use crate::tensor::dtype::{DType, is_integral, part_dtype};
use crate::tensor::float::{self, Format};

/// An error is small up to this share of the result, or up to this many roundings if that is more.
const SMALL_SHARE: f64 = 1e-3;
const FEW_ROUNDINGS: f64 = 8.0;
/// One step of an 8-bit result is small, near its ends.
const SMALL_SHARE_OF_INTEGER: f64 = 1e-2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manner {
    /// A number where only NaN is right.
    LostNan,
    /// NaN or an infinity where neither is right.
    NotFinite,
    WrongTruth,
    /// A large integer that is right only to the digits of a float.
    ThroughFloat,
    /// An `f64` that is right only to the digits of an `f32`.
    SinglePrecision,
    LastDigits,
    Gross,
}

impl Manner {
    pub fn is_small(self) -> bool {
        matches!(self, Self::SinglePrecision | Self::LastDigits)
    }
}

impl Failure {
    /// `None` unless it is a matter of wrong elements.
    pub fn manner(&self) -> Option<Manner> {
        self.evidence
            .as_deref()
            .filter(|_| self.symptom == Symptom::Value)
            .and_then(Evidence::manner)
    }
}

impl Evidence {
    fn manner(&self) -> Option<Manner> {
        let dtype = part_dtype(self.dtype);
        let sizes = self.elements.iter().map(|(_, accepted, _)| accepted.real().magnitude());
        let mut sizes: Vec<_> = sizes.filter(|size| size.is_finite()).collect();
        sizes.sort_by(f64::total_cmp);
        // The median, so that one huge element does not make all the others' errors small.
        let scale = sizes.get(sizes.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
        let wrong = self.elements.iter().filter(|(.., is_wrong)| *is_wrong);
        let manners: Vec<_> =
            wrong.map(|&(given, accepted, _)| of_element(given, accepted, dtype, scale)).collect();
        let worst = manners.iter().find(|manner| !manner.is_small());
        worst.or(manners.iter().find(|it| **it == Manner::LastDigits)).or(manners.first()).copied()
    }
}

fn of_element(given: Number, accepted: Cell, dtype: DType, scale: f64) -> Manner {
    let (value, range) = (given.to_f64(), accepted.real());
    let distance = (range.lo - value).max(value - range.hi).max(0.0);
    let share = distance / range.magnitude().max(scale);
    let fits_f32 = share <= FEW_ROUNDINGS * float::F32.roundoff();
    match dtype {
        DType::Bool => Manner::WrongTruth,
        _ if !range.has_numbers() => Manner::LostNan,
        _ if value.is_nan() || (value.is_infinite() && range.is_finite()) => Manner::NotFinite,
        _ if is_integral(dtype) => match share {
            _ if fits_f32 => Manner::ThroughFloat,
            // Only a result that is rounded has last digits.
            ..=SMALL_SHARE_OF_INTEGER if dtype.size() <= 2 && distance <= 1.0 => Manner::LastDigits,
            _ => Manner::Gross,
        },
        DType::F64 if fits_f32 && share > 1e-12 => Manner::SinglePrecision,
        _ if share <= SMALL_SHARE.max(FEW_ROUNDINGS * Format::of(dtype).roundoff()) => {
            Manner::LastDigits
        }
        _ => Manner::Gross,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::a_softmax_that_is_a_fifth_off(DType::F32, &[(1.22e-5, 1e-5); 3], Manner::Gross)]
    #[case::beside_a_huge_element(DType::F32, &[(1e30, 1e30), (2.0, 1.0), (1.0, 1.0)], Manner::Gross)]
    #[case::near_zero_among_larger_ones(DType::F32, &[(1e-5, 0.0), (1.0, 1.0), (2.0, 2.0)], Manner::LastDigits)]
    #[case::large_but_near(DType::F32, &[(1000.5, 1000.0)], Manner::LastDigits)]
    #[case::one_percent_in_f32(DType::F32, &[(1.01, 1.0)], Manner::Gross)]
    #[case::one_percent_in_bf16(DType::BF16, &[(1.01, 1.0)], Manner::LastDigits)]
    #[case::an_f32_constant(DType::F64, &[(1.0000002, 1.0)], Manner::SinglePrecision)]
    #[case::an_integer_through_f32(DType::I32, &[(16_777_216.0, 16_777_217.0)], Manner::ThroughFloat)]
    #[case::an_index_off_by_one(DType::I64, &[(501.0, 500.0)], Manner::Gross)]
    #[case::one_quantized_step(DType::I8, &[(-128.0, -127.0)], Manner::LastDigits)]
    #[case(DType::F32, &[(0.0, f64::NAN)], Manner::LostNan)]
    #[case(DType::F32, &[(f64::NAN, 1.0)], Manner::NotFinite)]
    #[case(DType::F32, &[(f64::NAN, f64::INFINITY)], Manner::NotFinite)]
    #[case(DType::F32, &[(1.0, f64::INFINITY)], Manner::Gross)]
    #[case(DType::Bool, &[(0.0, 1.0)], Manner::WrongTruth)]
    fn an_error_is_weighed_against_its_own_result(
        #[case] dtype: DType,
        #[case] pairs: &[(f64, f64)],
        #[case] manner: Manner,
    ) {
        let element =
            |&(given, right)| (Number::Real(given), Number::Real(right).into(), given != right);
        let elements = pairs.iter().map(element).collect();
        let evidence =
            Evidence { name: "y".into(), dtype, shape: Default::default(), start: 0, elements };
        assert_eq!(evidence.manner(), Some(manner));
    }
}
