//! Tensors as generated code sees them, and the outer loops around its kernels.

use super::kernel::{DTYPES, Kernel, Layout};
use super::store::{Function, Store};
use crate::backends::common::{Dims, check_storable, require};
use crate::error::ensure;
use crate::{DType, KernelContext, Result, TensorMeta};

pub fn check_dtype(dtype: DType) -> Result<()> {
    ensure!(DTYPES.contains(&dtype), NotSupported, "no C is generated for {dtype}");
    Ok(())
}

/// Where a tensor's elements are.
#[derive(Clone)]
pub struct Place {
    start: *mut u8,
    pub dtype: DType,
    /// In elements, and 0 for a dimension of size 1.
    pub strides: Dims,
}

impl Place {
    pub fn new(meta: &TensorMeta, start: *mut u8) -> Self {
        let stride = |dim| if meta.sizes()[dim] == 1 { 0 } else { meta.stride(dim) };
        Self { start, dtype: meta.dtype(), strides: (0..meta.rank()).map(stride).collect() }
    }

    pub fn input(meta: &TensorMeta, bytes: &[u8]) -> Self {
        Self::new(meta, bytes.as_ptr().cast_mut())
    }

    /// A null pointer, for a tensor that the call does without.
    pub fn absent(rank: usize) -> Self {
        let strides = std::iter::repeat_n(0, rank).collect();
        Self { start: std::ptr::null_mut(), dtype: DType::U8, strides }
    }

    /// Takes an output and gives it its sizes. Also gives its dimension order.
    pub fn output(
        cx: &KernelContext,
        arg: usize,
        dtype: DType,
        sizes: &[usize],
    ) -> Result<(Self, Dims)> {
        let mut tensor = cx.output(arg)?;
        check_declared(&tensor, dtype)?;
        tensor.resize(sizes)?;
        let start = tensor.bytes_mut().as_mut_ptr();
        Ok((Self::new(&tensor, start), order_of(&tensor)))
    }

    /// Broadcasts it to a higher rank.
    pub fn with_rank(self, rank: usize) -> Self {
        let added = std::iter::repeat_n(0, rank - self.strides.len());
        Self { strides: added.chain(self.strides).collect(), ..self }
    }
}

pub fn check_declared(declared: &TensorMeta, result: DType) -> Result<()> {
    let dtype = declared.dtype();
    check_storable(result, declared)?;
    ensure!(dtype == result, NotSupported, "no C is generated to store {result} as {dtype}");
    Ok(())
}

fn order_of(meta: &TensorMeta) -> Dims {
    meta.dim_order().iter().map(|&dim| dim.into()).collect()
}

/// Copies a tensor into temporary memory, in the dtype and dimension order of `to`.
pub fn converted(
    store: &Store,
    cx: &KernelContext,
    (meta, bytes): (&TensorMeta, &[u8]),
    to: &TensorMeta,
) -> Result<Place> {
    assert_eq!(meta.sizes(), to.sizes());
    let words = cx.temp::<u64>(to.byte_len().div_ceil(size_of::<u64>()))?;
    let places = [Place::new(to, words.as_mut_ptr().cast()), Place::input(meta, bytes)];
    if let Some(walk) = Walk::new(to.sizes(), &order_of(to), &places) {
        let function = store.get(&Kernel::cast(meta.dtype(), to.dtype(), walk.layout()))?;
        // SAFETY: both tensors have these sizes, and the dtypes that the kernel was made for.
        unsafe { walk.run(&function, &[], &[]) }?;
    }
    let [copy, _] = places;
    Ok(copy)
}

struct Axis {
    len: usize,
    /// One for each place.
    strides: Vec<i64>,
}

/// The loops over some dimensions, with neighbours merged where every tensor allows it.
pub struct Walk<'a> {
    places: &'a [Place],
    outer: Vec<Axis>,
    inner: Axis,
}

impl<'a> Walk<'a> {
    /// `dims` go from outermost to innermost. Gives nothing if one of them is empty.
    pub fn new(sizes: &[usize], dims: &[usize], places: &'a [Place]) -> Option<Self> {
        if dims.iter().any(|&dim| sizes[dim] == 0) {
            return None;
        }
        let mut axes: Vec<Axis> = Vec::new();
        for &dim in dims.iter().filter(|&&dim| sizes[dim] != 1) {
            let strides = places.iter().map(|place| place.strides[dim] as i64).collect();
            let mut axis = Axis { len: sizes[dim], strides };
            let spans = |outer: &mut Axis| {
                let len = axis.len as i64;
                outer.strides.iter().zip(&axis.strides).all(|(outer, inner)| *outer == inner * len)
            };
            axis.len *= axes.pop_if(spans).map_or(1, |outer| outer.len);
            axes.push(axis);
        }
        let inner = axes.pop().unwrap_or_else(|| Axis { len: 1, strides: vec![1; places.len()] });
        Some(Self { places, outer: axes, inner })
    }

    pub fn layout(&self) -> Layout {
        let is_dense = self.inner.strides.iter().all(|&stride| stride == 1);
        if is_dense { Layout::Dense } else { Layout::Strided }
    }

    /// The first tensor's stride, if one loop does for all the dimensions.
    pub fn sole_stride(&self) -> Option<i64> {
        self.outer.is_empty().then(|| self.inner.strides[0])
    }

    /// Calls a kernel for each run of the innermost loop. `extra` follows that loop's length in `n`.
    ///
    /// # Safety
    /// The places must be alive, have the dtypes that the kernel was made for, and hold every element
    /// that their strides lead to. `extra` and `numbers` must be what the kernel reads.
    pub unsafe fn run(&self, function: &Function, extra: &[i64], numbers: &[u64]) -> Result<()> {
        let sizes = [&[self.inner.len as i64], extra].concat();
        let mut starts: Vec<_> = self.places.iter().map(|place| place.start).collect();
        let mut index = vec![0; self.outer.len()];
        'runs: loop {
            let strides = self.inner.strides.as_ptr();
            // SAFETY: by the caller's promise.
            let fault = unsafe {
                (function.entry)(sizes.as_ptr(), starts.as_ptr(), strides, numbers.as_ptr())
            };
            require!(fault == 0, "integer division by zero");
            for (position, axis) in index.iter_mut().zip(&self.outer).rev() {
                *position = if *position + 1 == axis.len { 0 } else { *position + 1 };
                let steps = if *position == 0 { 1 - axis.len as i64 } else { 1 };
                for ((start, place), stride) in
                    starts.iter_mut().zip(self.places).zip(&axis.strides)
                {
                    *start = start
                        .wrapping_offset((steps * stride) as isize * place.dtype.size() as isize);
                }
                if *position != 0 {
                    continue 'runs;
                }
            }
            return Ok(());
        }
    }
}
