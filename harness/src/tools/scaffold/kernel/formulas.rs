//! The elementwise operators whose starter kernels are complete.

use crate::case::Signature;
use crate::tensor::dtype::{DType, WIDE_FLOATS};

/// Operators that are the C function of their own name.
const FUNCTIONS: [&str; 22] = [
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf", "exp",
    "expm1", "floor", "log", "log10", "log1p", "log2", "sin", "sinh", "sqrt", "tan", "tanh",
];

/// In terms of the operator's parameters, for every overload. `#` is the `f` of a `float` function.
const FORMULAS: [(&str, &str); 25] = [
    ("abs", "fabs#(self)"),
    ("add", "self + alpha * other"),
    ("atan2", "atan2#(self, other)"),
    ("div", "self / other"),
    ("eq", "self == other"),
    ("fmod", "fmod#(self, other)"),
    ("ge", "self >= other"),
    ("gt", "self > other"),
    ("isinf", "isinf(self) != 0"),
    ("isnan", "isnan(self) != 0"),
    ("le", "self <= other"),
    ("leaky_relu", "self > 0 ? self : self * negative_slope"),
    ("lt", "self < other"),
    ("maximum", "self >= other || isnan(self) ? self : other"),
    ("minimum", "self <= other || isnan(self) ? self : other"),
    ("mul", "self * other"),
    ("ne", "self != other"),
    ("neg", "-self"),
    ("reciprocal", "1 / self"),
    ("relu", "self < 0 ? 0 : self"),
    ("round", "nearbyint#(self)"),
    ("rsqrt", "1 / sqrt#(self)"),
    ("sigmoid", "1 / (1 + exp#(-self))"),
    ("sub", "self - alpha * other"),
    ("trunc", "trunc#(self)"),
];

pub struct Formula {
    /// One element of the result, in C.
    pub expression: String,
    pub result: DType,
}

pub fn formula(operator: &Signature, dtype: DType) -> Option<Formula> {
    let name = operator.name.strip_prefix("aten::")?.split('.').next()?;
    // A rounding mode makes `div` another function.
    if !WIDE_FLOATS.contains(dtype) || operator.name.contains("mode") {
        return None;
    }
    let listed = FORMULAS.iter().find(|(known, _)| *known == name).map(|&(_, text)| text.into());
    let text: String = listed.or(FUNCTIONS.contains(&name).then(|| format!("{name}#(self)")))?;
    let is_test = ["eq", "ge", "gt", "le", "lt", "ne", "isinf", "isnan"].contains(&name);
    Some(Formula {
        expression: text.replace('#', if dtype == DType::F32 { "f" } else { "" }),
        result: if is_test { DType::Bool } else { dtype },
    })
}
