//! Writes a call's arguments from plain values.

use super::draw::Operand;
use crate::case::Arg;
use crate::tensor::dtype::DType;
use crate::tensor::{Number, Shape};

/// A call's arguments, each converted to an [`Arg`].
macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$($crate::case::Arg::from($arg)),*] };
}
pub(crate) use args;

impl From<&Operand> for Arg {
    fn from(operand: &Operand) -> Self {
        Self::Tensor(operand.id)
    }
}

impl From<Operand> for Arg {
    fn from(operand: Operand) -> Self {
        Self::Tensor(operand.id)
    }
}

impl From<Vec<Operand>> for Arg {
    fn from(operands: Vec<Operand>) -> Self {
        Self::Tensors(operands.iter().map(|operand| Some(operand.id)).collect())
    }
}

impl<T: Into<Arg>> From<Option<T>> for Arg {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

macro_rules! conversions {
    ($($from:ty: $convert:expr;)*) => {
        $(impl From<$from> for Arg {
            fn from(value: $from) -> Self {
                let convert: fn($from) -> Self = $convert;
                convert(value)
            }
        })*
    };
}

conversions! {
    bool: Arg::Bool;
    i64: |value| Arg::Number(Number::Int(value));
    i32: |value| i64::from(value).into();
    usize: |value| (value as i64).into();
    DType: |dtype| (dtype as i64).into();
    f64: |value| Arg::Number(Number::Real(value));
    &'static str: |text| Arg::Text(text.into());
    Vec<i64>: Arg::Ints;
    Vec<f64>: Arg::Floats;
    Shape: |sizes| Arg::Ints(sizes.iter().map(|&size| size as i64).collect());
}
