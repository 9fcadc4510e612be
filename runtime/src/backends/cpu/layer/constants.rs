//! The arguments that are known at load: numbers, and weights however they are dequantized and transposed.

use bytemuck::{Pod, try_cast_slice};

use super::flow::Flow;
use crate::backends::common::existing_dim;
use crate::backends::cpu::quantize::{DEQUANTIZE, DEQUANTIZE_CHANNELS, Grid};
use crate::program::plan::Value;
use crate::{DType, ExternalData, Program, TensorMeta};

pub struct Known<'a> {
    pub flow: &'a Flow<'a>,
    pub program: &'a Program,
    pub external_data: Option<&'a ExternalData>,
}

/// A constant `f32` tensor, as it is stored.
pub struct Constant<'a> {
    pub dims: Vec<Dim>,
    pub elements: Elements<'a>,
    /// The positions of the calls that make it from what is stored.
    pub calls: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Dim {
    pub size: usize,
    stride: usize,
    /// Each position along it has a scale of its own.
    pub has_scales: bool,
}

impl Dim {
    pub const UNIT: Self = Self { size: 1, stride: 0, has_scales: false };
}

pub enum Elements<'a> {
    Floats(&'a [f32]),
    Steps { steps: &'a [i8], scales: Vec<f64>, zeros: Vec<f64> },
}

impl Constant<'_> {
    pub fn sizes(&self) -> Vec<usize> {
        self.dims.iter().map(|dim| dim.size).collect()
    }

    /// The offsets of an element and of its scale.
    #[inline]
    pub fn locate(&self, index: &[usize]) -> (usize, usize) {
        self.dims.iter().zip(index).fold((0, 0), |(element, scale), (dim, at)| {
            (element + at * dim.stride, scale + at * usize::from(dim.has_scales))
        })
    }

    #[inline]
    pub fn value(&self, index: &[usize]) -> f32 {
        let (element, at) = self.locate(index);
        match &self.elements {
            Elements::Floats(floats) => floats[element],
            Elements::Steps { steps, scales, zeros } => {
                ((f64::from(steps[element]) - zeros[at]) * scales[at]) as f32
            }
        }
    }
}

impl<'a> Known<'a> {
    /// A value that no call sets.
    pub fn value(&self, value: usize) -> Option<&'a Value> {
        self.flow.writer(value).is_none().then(|| &self.flow.plan.values[value])
    }

    pub fn is_none(&self, value: usize) -> bool {
        matches!(self.value(value), Some(Value::None))
    }

    pub fn flag(&self, value: usize) -> Option<bool> {
        if let Value::Bool(flag) = *self.value(value)? { Some(flag) } else { None }
    }

    pub fn int(&self, value: usize) -> Option<i64> {
        if let Value::Int(number) = *self.value(value)? { Some(number) } else { None }
    }

    pub fn number(&self, value: usize) -> Option<f64> {
        match *self.value(value)? {
            Value::Int(number) => Some(number as f64),
            Value::Double(number) => Some(number),
            _ => None,
        }
    }

    pub fn ints(&self, value: usize) -> Option<Vec<i64>> {
        let Value::Ints(items) = self.value(value)? else { return None };
        items.iter().map(|&item| self.int(item)).collect()
    }

    /// A tensor of this dtype, with elements, whose sizes never change.
    pub fn tensor(&self, value: usize, dtype: DType) -> Option<&'a TensorMeta> {
        let spec = self.flow.plan.tensor(value).filter(|spec| !spec.dynamic)?;
        Some(&spec.meta).filter(|meta| meta.dtype() == dtype && !meta.is_empty())
    }

    /// From the arguments `scale, zero_point, quant_min, quant_max, dtype`.
    pub fn grid(&self, [scale, zero, min, max, dtype]: [usize; 5]) -> Option<Grid> {
        let ints = [self.int(zero)?, self.int(min)?, self.int(max)?, self.int(dtype)?];
        Grid::new(self.number(scale)?, ints)
    }

    fn is_f32(&self, out_dtype: usize) -> bool {
        self.is_none(out_dtype) || self.int(out_dtype) == Some(DType::F32 as i64)
    }

    /// The operand and the grid of the call at this position, if it is a plain dequantization.
    pub fn dequantized(&self, position: usize) -> Option<(usize, Grid)> {
        let (DEQUANTIZE, &[steps, scale, zero, min, max, dtype, out_dtype, out, _]) =
            self.flow.call(position)?
        else {
            return None;
        };
        let fits = self.tensor(steps, DType::I8)?.sizes() == self.tensor(out, DType::F32)?.sizes();
        (fits && self.is_f32(out_dtype))
            .then_some((steps, self.grid([scale, zero, min, max, dtype])?))
    }

    fn stored<T: Pod>(&self, value: usize, dtype: DType) -> Option<(&'a [T], Vec<Dim>)> {
        let spec = self.flow.plan.tensor(value).filter(|spec| spec.place.is_none())?;
        let meta = self.tensor(value, dtype)?;
        let bytes = self.program.elements(spec.data.as_ref()?, spec, self.external_data).ok()?;
        let dim = |(at, &size)| Dim { size, stride: meta.stride(at), has_scales: false };
        let elements = try_cast_slice(bytes).ok().filter(|it| it.len() == meta.len())?;
        Some((elements, meta.sizes().iter().enumerate().map(dim).collect()))
    }

    /// `count` scales or zero points.
    fn numbers(&self, value: usize, count: usize) -> Option<Vec<f64>> {
        let meta = &self.flow.plan.tensor(value).filter(|it| it.meta.sizes() == [count])?.meta;
        Some(match meta.dtype() {
            DType::F32 => {
                self.stored::<f32>(value, DType::F32)?.0.iter().map(|&it| it.into()).collect()
            }
            DType::I64 => {
                self.stored::<i64>(value, DType::I64)?.0.iter().map(|&it| it as f64).collect()
            }
            _ => self.stored(value, DType::F64)?.0.to_vec(),
        })
    }

    pub fn constant(&self, value: usize) -> Option<Constant<'a>> {
        let transposed =
            self.flow.writer(value).and_then(|position| match self.flow.call(position)? {
                ("aten::permute_copy.out", &[source, dims, out, _])
                    if self.ints(dims)? == [1, 0] =>
                {
                    Some((position, source)).filter(|_| out == value)
                }
                _ => None,
            });
        let mut constant = self.untransposed(transposed.map_or(value, |(_, source)| source))?;
        if let Some((position, _)) = transposed.filter(|_| constant.dims.len() == 2) {
            constant.dims.reverse();
            constant.calls.push(position);
        } else if transposed.is_some() {
            return None;
        }
        (constant.sizes() == self.tensor(value, DType::F32)?.sizes()).then_some(constant)
    }

    fn untransposed(&self, value: usize) -> Option<Constant<'a>> {
        let Some(position) = self.flow.writer(value) else {
            let (floats, dims) = self.stored(value, DType::F32)?;
            return Some(Constant { dims, elements: Elements::Floats(floats), calls: Vec::new() });
        };
        let ((steps, dims), scales, zeros) = match self.flow.call(position)? {
            (DEQUANTIZE_CHANNELS, &[steps, scales, zeros, axis, _, _, _, out_dtype, _, _]) => {
                let (steps, mut dims) =
                    self.stored(steps, DType::I8).filter(|_| self.is_f32(out_dtype))?;
                let axis = existing_dim(self.int(axis)?, dims.len()).ok()?;
                let count = dims[axis].size;
                dims[axis].has_scales = true;
                let zeros = if self.is_none(zeros) {
                    vec![0.0; count]
                } else {
                    self.numbers(zeros, count)?
                };
                ((steps, dims), self.numbers(scales, count)?, zeros)
            }
            _ => {
                let (steps, grid) = self.dequantized(position)?;
                (self.stored(steps, DType::I8)?, vec![grid.scale.into()], vec![grid.zero.into()])
            }
        };
        let elements = Elements::Steps { steps, scales, zeros };
        let constant = Constant { dims, elements, calls: vec![position] };
        let is_own = self.flow.home(value) == value;
        (is_own && constant.sizes() == self.tensor(value, DType::F32)?.sizes()).then_some(constant)
    }
}
