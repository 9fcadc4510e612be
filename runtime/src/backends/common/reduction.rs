//! The arguments of reductions.

use super::*;

/// The first argument of a call, and the dimensions to be reduced.
pub struct Reduction<'a> {
    pub input: TensorView<'a>,
    pub dims: DimSet,
    pub lane_len: usize,
    /// The sizes of the result.
    pub sizes: Dims,
}

impl<'a> Reduction<'a> {
    pub fn new(input: TensorView<'a>, dims: DimSet, keepdim: bool) -> Self {
        let sizes = input.sizes().iter().enumerate().filter_map(|(dim, &size)| {
            if dims.contains(dim) { keepdim.then_some(1) } else { Some(size) }
        });
        Self { input, dims, lane_len: dims.lane_len(input.sizes()), sizes: sizes.collect() }
    }

    pub fn over_all(cx: &KernelContext<'a>) -> Result<Self> {
        Ok(Self::new(cx.tensor(0)?, DimSet::ALL, false))
    }

    /// For the arguments `dim, keepdim`. No dimension means all.
    pub fn over_one(cx: &KernelContext<'a>) -> Result<Self> {
        let input = cx.tensor(0)?;
        let dims = match cx.optional(1, KernelContext::int)? {
            Some(dim) => DimSet::only(to_dim(dim, input.rank())?),
            None => DimSet::ALL,
        };
        Ok(Self::new(input, dims, cx.bool(2)?))
    }

    /// For `any.dims`, the only reduction for which an empty list means no dimensions.
    pub fn over_listed(cx: &KernelContext<'a>) -> Result<Self> {
        match cx.optional(1, KernelContext::ints)? {
            Some([]) => Ok(Self::new(cx.tensor(0)?, DimSet::NONE, false)),
            _ => Self::over_list(cx, 2),
        }
    }

    /// For a list of dimensions. No list, or an empty one, means all.
    pub fn over_list(cx: &KernelContext<'a>, keepdim: usize) -> Result<Self> {
        let input = cx.tensor(0)?;
        let dims = match cx.optional(1, KernelContext::ints)? {
            None | Some([]) => DimSet::ALL,
            Some(dims) => DimSet::new(dims, input.rank())?,
        };
        Ok(Self::new(input, dims, cx.bool(keepdim)?))
    }

    /// The lane of each element of the result, converted to `dtype`.
    pub fn lanes<T: Element>(
        &self,
        cx: &KernelContext<'a>,
        dtype: DType,
    ) -> Result<impl Iterator<Item = &'a [T]> + use<'a, T>> {
        let (elements, len) = (load_lanes::<T>(cx, self.input, dtype, self.dims)?, self.lane_len);
        // Not `chunks`, because lanes may be empty.
        Ok((0..self.sizes.iter().product()).map(move |lane: usize| &elements[lane * len..][..len]))
    }
}

/// The `dtype` argument of a sum or product. Without one the output, which follows it, decides.
pub fn requested_dtype(cx: &KernelContext, arg: usize) -> Result<DType> {
    match cx.optional(arg, KernelContext::int)? {
        Some(code) => {
            DType::from_code(code).ok_or_else(|| error!(InvalidArgument, "{code} is not a dtype"))
        }
        None => output_dtype(cx, arg + 1),
    }
}

pub fn correction(cx: &KernelContext) -> Result<f64> {
    Ok(cx.optional(2, KernelContext::double)?.unwrap_or(1.0))
}

pub fn softmax_dtype(cx: &KernelContext) -> Result<DType> {
    let (dtype, half_to_float) = (cx.tensor(0)?.dtype(), cx.bool(2)?);
    require!(!half_to_float || dtype == DType::F16, "half_to_float is set for a tensor of {dtype}");
    Ok(if half_to_float { DType::F32 } else { dtype })
}
