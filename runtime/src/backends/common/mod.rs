//! What the backends share: checks of arguments, type promotion, and operands.
//!
//! A portable kernel loads its operands as row-major slices of a compute type, fills an [`Output`], and
//! finishes it. Dtypes and dimension orders are dealt with here, so a kernel is compiled for at
//! most four types, and one that only moves elements is compiled once.

mod arguments;
mod convert;
mod convolution;
mod elementwise;
mod load;
mod matrix;
mod number;
mod operand;
mod output;
mod pool;
mod promote;
mod reduction;
mod selection;
mod view;
mod window;

pub use arguments::{
    DimSet, broadcast, check_rank, existing_dim, same_dtype, to_dim, to_position, to_size,
    to_sizes, with_dim_inserted, wrap_position,
};
pub use convert::{check_fits, converted, scalar_as};
pub use convolution::Geometry;
pub use elementwise::*;
pub use load::{Source, dense, load, load_as, load_indices, load_lanes};
pub use matrix::{linear_sizes, product_sizes};
pub use number::{
    Arithmetic, Complex, Float, Number, integer_range, is_integral, maximum, minimum, unsupported,
};
pub(crate) use number::{with_arithmetic, with_float, with_number};
pub use operand::{Operand, Pair};
pub use output::*;
pub use pool::{Planes, averaged};
pub use promote::{Category, float_or_default, promote, result_dtype, scales_unrounded};
pub use reduction::{Reduction, correction, requested_dtype, softmax_dtype};
pub(crate) use selection::with_element;
pub use selection::{Axis, Selection};
pub use view::{expanded, permuted, transposed};
pub use window::{Window, per_axis};

pub(crate) use crate::error::error;
pub(crate) use crate::tensor::Dims;
pub use crate::{Bool, DType, Element, KernelContext, Result, Scalar, TensorMeta, TensorView};

pub type KernelFn = fn(&KernelContext) -> Result<()>;

/// The operators of one family, with their kernels.
pub type Family = &'static [(&'static str, KernelFn)];

/// Fails the call with `InvalidArgument` unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        $crate::error::ensure!($condition, InvalidArgument, $($message)+)
    };
}

pub(crate) use require;
