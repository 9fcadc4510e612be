//! How a backend says that it computes. Each liberty widens the steps that it touches, and no others.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Bound, Cell};
use crate::tensor::dtype::{DType, is_integral};
use crate::tensor::float::{self, Format};

/// The liberties with `f32` and narrower formats do not apply to `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Numerics {
    /// The error of a library function, in units in the last place.
    pub function_ulps: f64,
    /// Its further error, and that of an activation, however small the result.
    pub function_absolute_error: f64,
    /// The further error of a division or a square root, in units in the last place.
    pub division_ulps: f64,
    /// What `f32` values may be rounded to, at any step.
    pub precision: Precision,
    /// Sums may be kept in the format of their terms, and not in `f32`.
    pub narrow_sums: bool,
    /// Even sums of whole numbers may round.
    pub inexact_sums: bool,
    /// A convolution may go by Winograd's method or by FFT.
    pub transformed_convolution: bool,
    /// A subnormal operand or result may become zero.
    pub flush_to_zero: bool,
    /// A zero may have either sign.
    pub any_zero_sign: bool,
    /// Whatever depends on a NaN or an infinity may be anything.
    pub finite_only: bool,
    /// Each elementary function may be as inaccurate as WGSL lets its built-in one be.
    pub wgsl_functions: bool,
    /// The bias of a quantized product may be rounded to the unit of its integer sum.
    pub integer_bias: bool,
    /// A quantized call may rescale by fixed-point multipliers of this many bits.
    pub multiplier_bits: Option<u8>,
    /// Rescaling may round twice, which errs by up to a quarter of a step.
    pub double_rounding: bool,
    /// Dynamic quantization may choose scales of its own, no coarser than the graph's.
    pub scales_by_row: bool,
    /// The scales of groups of weights may be rounded to `bf16`.
    pub bf16_scales: bool,
    /// `f64` may be computed in `f32`, and `i64` in `i32`.
    pub narrow_64_bits: bool,
    /// Whatever ONNX's specification leaves open is accepted.
    pub onnx_rules: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    F16,
    BF16,
}

impl Default for Numerics {
    fn default() -> Self {
        Self::STRICT
    }
}

impl Numerics {
    /// IEEE arithmetic, as PyTorch's CPU kernels do it.
    pub const STRICT: Self = Self {
        // Common libraries promise between 1 and 3.5.
        function_ulps: 4.0,
        function_absolute_error: 0.0,
        division_ulps: 0.0,
        precision: Precision::F32,
        narrow_sums: false,
        inexact_sums: false,
        transformed_convolution: false,
        flush_to_zero: false,
        any_zero_sign: false,
        finite_only: false,
        wgsl_functions: false,
        integer_bias: false,
        multiplier_bits: None,
        double_rounding: false,
        scales_by_row: false,
        bf16_scales: false,
        narrow_64_bits: false,
        onnx_rules: false,
    };

    /// XNNPACK's ways with quantized graphs.
    pub const XNNPACK: Self = Self {
        integer_bias: true,
        multiplier_bits: Some(21),
        scales_by_row: true,
        bf16_scales: true,
        ..Self::STRICT
    };

    /// ONNX names no accumulator, and says nothing of subnormal numbers or of the sign of zero.
    pub const ONNX: Self = Self {
        onnx_rules: true,
        division_ulps: 4.0,
        narrow_sums: true,
        flush_to_zero: true,
        any_zero_sign: true,
        integer_bias: true,
        ..Self::STRICT
    };

    /// Its CPU plugin has no 64-bit arithmetic.
    pub const OPENVINO: Self = Self { narrow_64_bits: true, ..Self::ONNX };

    /// WGSL's rules, except that infinities and NaNs are demanded, which it lets a device ignore.
    pub const WGSL: Self =
        Self { division_ulps: 2.5, flush_to_zero: true, wgsl_functions: true, ..Self::STRICT };

    /// Whether it takes any liberty with quantized graphs.
    pub fn has_integer_liberties(self) -> bool {
        self.integer_bias
            || self.multiplier_bits.is_some()
            || self.double_rounding
            || self.scales_by_row
            || self.bf16_scales
    }

    /// Fast maths and WGSL both leave the sign of zero open.
    pub fn signs_zeros(self) -> bool {
        !(self.any_zero_sign || self.finite_only || self.wgsl_functions)
    }

    /// Whether `loosen` changes anything.
    #[inline]
    pub fn loosens(self) -> bool {
        self.precision != Precision::F32
            || self.flush_to_zero
            || self.finite_only
            || self.narrow_64_bits
            || self.onnx_rules
    }

    /// The narrowest format that values of this one may pass through.
    pub fn narrowed(self, format: Format) -> Format {
        match self.precision {
            _ if format == float::F64 && self.narrow_64_bits => float::F32,
            Precision::F16 if format == float::F32 => float::F16,
            Precision::BF16 if format == float::F32 => float::BF16,
            _ => format,
        }
    }

    /// What a value may have become by the time that the next step reads it.
    pub fn loosen(self, mut value: Bound, format: Format) -> Bound {
        if format == float::F64 && !self.narrow_64_bits {
            return value;
        }
        let (own, format) = (format, self.narrowed(format));
        if self.precision != Precision::F32 || format != own {
            value = value.hull(value.map(|end| format.round(end)));
        }
        let subnormal = value.within(-format.min_normal(), format.min_normal());
        if self.flush_to_zero && subnormal.magnitude() > 0.0 {
            value = value.hull(Bound::range(-0.0, 0.0));
        }
        let overflows = format.round(value.magnitude()).is_infinite();
        let is_squeezed = own == float::F64 && overflows;
        if is_squeezed || (self.finite_only && (value.nan || overflows)) {
            Bound::ANY
        } else {
            value
        }
    }

    /// The same for an element of a tensor.
    pub fn loosen_cell(self, cell: Cell, dtype: DType) -> Cell {
        match cell {
            Cell::Int(value)
                if self.narrow_64_bits && dtype == DType::I64 && i32::try_from(value).is_err() =>
            {
                Cell::Any
            }
            Cell::Real(value) if !is_integral(dtype) => {
                self.loosen(value, Format::of(dtype)).into()
            }
            _ => cell,
        }
    }
}

/// The settings that differ from the strict ones.
impl fmt::Display for Numerics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [own, strict] = [self, &Self::STRICT].map(|profile| serde_json::json!(profile));
        let settings = own.as_object().into_iter().flatten();
        let changed: Vec<_> = settings
            .filter(|(key, value)| strict[key] != **value)
            .map(|(key, value)| format!("{key} = {value}"))
            .collect();
        f.write_str(&if changed.is_empty() { "strict".into() } else { changed.join(", ") })
    }
}
