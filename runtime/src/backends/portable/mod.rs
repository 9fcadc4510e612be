//! The portable kernels: plain code for every operator, dtype and dimension order.
//!
//! They behave as PyTorch's operators do on a CPU. Each family lists its operators in a table.

mod activation;
mod attention;
mod binary;
mod bitwise;
mod clamp;
mod compare;
mod convolution;
mod copy;
mod create;
mod distance;
mod fourier;
mod gemm;
mod grid;
mod indexing;
mod join;
mod mask;
mod matrix;
mod normalise;
mod packed;
mod pad;
mod pool;
mod primitive;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resample;
mod scan;
mod scatter;
mod select;
mod unary;
mod view;

use super::common::{Family, KernelFn};
use crate::Registry;

const FAMILIES: &[Family] = &[
    activation::KERNELS,
    attention::KERNELS,
    binary::KERNELS,
    bitwise::KERNELS,
    clamp::KERNELS,
    compare::KERNELS,
    convolution::KERNELS,
    copy::KERNELS,
    create::KERNELS,
    distance::KERNELS,
    fourier::KERNELS,
    grid::KERNELS,
    indexing::KERNELS,
    join::KERNELS,
    mask::KERNELS,
    matrix::KERNELS,
    normalise::KERNELS,
    packed::KERNELS,
    pad::KERNELS,
    pool::KERNELS,
    primitive::KERNELS,
    quantize::KERNELS,
    random::KERNELS,
    recurrent::KERNELS,
    reduce::KERNELS,
    resample::KERNELS,
    scan::KERNELS,
    scatter::KERNELS,
    select::KERNELS,
    unary::KERNELS,
    view::KERNELS,
];

pub fn kernels() -> impl Iterator<Item = (&'static str, KernelFn)> {
    FAMILIES.iter().copied().flatten().copied()
}

impl Registry {
    /// A registry with a fallback kernel for every operator that the runtime knows.
    pub fn portable() -> Self {
        let mut registry = Self::new();
        for (operator, kernel) in kernels() {
            registry.register(operator, kernel).expect("each operator is in one family");
        }
        registry
    }
}
