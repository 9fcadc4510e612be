//! Tensors as the harness sees them: plain numbers in logical, row-major order.

use std::fmt;

use opgauge_runtime::{Tensor, TensorMeta};
use smallvec::SmallVec;

use super::dtype::{DType, is_integral, part_dtype, parts, wrap};
use super::float::{Format, from_f16_bits, to_f16_bits};

pub type Shape = SmallVec<[usize; 6]>;
/// Dimensions from outermost to innermost in memory.
pub type Order = SmallVec<[u8; 8]>;

/// A list that is nearly always short, and so is kept off the heap.
pub type Few<T> = SmallVec<[T; 12]>;

pub fn row_major(rank: usize) -> Order {
    (0..rank as u8).collect()
}

/// It exists for ranks 4 and 5.
pub fn channels_last(rank: usize) -> Option<Order> {
    (rank == 4 || rank == 5).then(|| [0].into_iter().chain(2..rank as u8).chain([1]).collect())
}

/// The kinds of dimension order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    RowMajor,
    ChannelsLast,
    Permuted,
}

impl Layout {
    pub const NAMED: [(&str, Self); 3] = [
        ("row_major", Self::RowMajor),
        ("channels_last", Self::ChannelsLast),
        ("permuted", Self::Permuted),
    ];

    pub fn of(order: &[u8]) -> Self {
        match channels_last(order.len()) {
            _ if order.is_sorted() => Self::RowMajor,
            Some(usual) if usual[..] == *order => Self::ChannelsLast,
            _ => Self::Permuted,
        }
    }
}

/// Saturates, so that absurd sizes can be refused.
pub fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// Calls `visit` with each index of `shape`, in row-major order.
#[inline]
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = Shape::from_elem(0, shape.len());
    let index = index.as_mut_slice();
    for _ in 0..element_count(shape) {
        visit(index);
        for (position, &size) in index.iter_mut().zip(shape).rev() {
            *position += 1;
            if *position < size {
                break;
            }
            *position = 0;
        }
    }
}

/// The row-major position of an index.
#[inline]
pub fn flatten(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |flat, (position, size)| flat * size + position)
}

pub fn unflatten(mut flat: usize, shape: &[usize]) -> Shape {
    let mut index = Shape::from(shape);
    for position in index.iter_mut().rev() {
        (flat, *position) = (flat / *position, flat % *position);
    }
    index
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i64),
    Real(f64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    /// The number as `dtype` would hold it: rounded, or truncated and wrapped.
    pub fn stored_as(self, dtype: DType) -> Self {
        match self {
            Self::Int(value) if is_integral(dtype) => Self::Int(wrap(value, dtype)),
            Self::Real(value) if is_integral(dtype) => Self::Int(wrap(value as i64, dtype)),
            _ => Self::Real(Format::of(dtype).round(self.to_f64())),
        }
    }

    /// The shortest text that reads back as the same element of `dtype`.
    pub fn text(self, dtype: DType) -> String {
        let value = match self {
            Self::Int(value) => return value.to_string(),
            Self::Real(value) if value.is_nan() => return "nan".into(),
            Self::Real(value) if is_integral(dtype) => return value.to_string(),
            Self::Real(value) => value,
        };
        let format = Format::of(dtype);
        let rounded_to = |digits: usize| format!("{value:.digits$e}").parse().unwrap_or(value);
        let is_whole = value.fract() == 0.0 && value.abs() < 1e7;
        let shortest = (0..17).map(rounded_to).find(|&short| format.round(short) == value);
        let short = shortest.filter(|_| !is_whole).unwrap_or(value);
        if short == 0.0 || (1e-4..1e7).contains(&short.abs()) {
            format!("{short}")
        } else {
            format!("{short:e}")
        }
    }
}

/// Any NaN equals any NaN, and the two zeros differ.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Real(a), Self::Real(b)) => {
                a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
            }
            _ => false,
        }
    }
}

/// A complex element takes two entries of `data`.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T = Number> {
    pub dtype: DType,
    pub shape: Shape,
    pub data: Vec<T>,
}

impl<T: Copy> Array<T> {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> usize {
        self.data.len() / parts(self.dtype)
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    #[inline]
    pub fn at(&self, index: &[usize]) -> T {
        self.data[flatten(index, &self.shape)]
    }

    /// The element that broadcasting puts at an index of a larger shape.
    #[inline]
    pub fn broadcast_at(&self, index: &[usize]) -> T {
        self.data[self.broadcast_position(index)]
    }

    #[inline]
    pub fn broadcast_position(&self, index: &[usize]) -> usize {
        let own = index[index.len() - self.rank()..].iter().zip(&self.shape);
        own.fold(
            0,
            |flat, (&position, &size)| if size == 1 { flat } else { flat * size + position },
        )
    }

    pub fn map<U>(&self, dtype: DType, convert: impl FnMut(T) -> U) -> Array<U> {
        Array {
            dtype,
            shape: self.shape.clone(),
            data: self.data.iter().copied().map(convert).collect(),
        }
    }

    /// An array of another shape, each element taken from the position that `source` gives.
    pub fn rearranged(&self, shape: &[usize], mut source: impl FnMut(&[usize]) -> usize) -> Self {
        let parts = parts(self.dtype);
        let mut data = Vec::with_capacity(element_count(shape) * parts);
        for_each_index(shape, |index| match parts {
            1 => data.push(self.data[source(index)]),
            _ => data.extend(&self.data[source(index) * parts..][..parts]),
        });
        Self { dtype: self.dtype, shape: shape.into(), data }
    }

    /// Dimension `d` of the result is dimension `order[d]` of this array.
    pub fn permuted(&self, order: &[u8]) -> Self {
        let shape: Shape = order.iter().map(|&dim| self.shape[usize::from(dim)]).collect();
        let strides: Shape =
            order.iter().map(|&dim| element_count(&self.shape[usize::from(dim) + 1..])).collect();
        self.rearranged(&shape, |index| {
            index.iter().zip(&strides).map(|(position, stride)| position * stride).sum()
        })
    }
}

impl Array {
    /// The elements as they lie in memory in this dimension order.
    pub fn bytes(&self, order: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len() * self.dtype.size());
        self.append_bytes(order, &mut bytes);
        bytes
    }

    pub fn append_bytes(&self, order: &[u8], bytes: &mut Vec<u8>) {
        if !order.is_sorted() {
            return self.permuted(order).append_bytes(&[], bytes);
        }
        let dtype = part_dtype(self.dtype);
        for &number in &self.data {
            match (number, dtype) {
                (Number::Int(value), _) => bytes.extend(&value.to_le_bytes()[..dtype.size()]),
                (Number::Real(value), DType::F16) => bytes.extend(to_f16_bits(value).to_le_bytes()),
                (Number::Real(value), DType::BF16) => {
                    bytes.extend(&(value as f32).to_le_bytes()[2..])
                }
                (Number::Real(value), DType::F32) => bytes.extend((value as f32).to_le_bytes()),
                (Number::Real(value), DType::F64) => bytes.extend(value.to_le_bytes()),
                (Number::Real(_), other) => unreachable!("{other} has no encoding for a real"),
            }
        }
    }

    pub fn to_tensor(&self, order: &[u8]) -> Tensor {
        let meta = TensorMeta::with_dim_order(self.dtype, &self.shape, order)
            .expect("a case's layouts are valid");
        Tensor::from_bytes(meta, self.bytes(order))
            .expect("an array has one entry for each element")
    }

    pub fn from_tensor(tensor: &Tensor) -> Self {
        Self::from_bytes(tensor.meta(), tensor.bytes())
    }

    /// A `bool` keeps its byte, so that one which is neither 0 nor 1 can be reported.
    pub fn from_bytes(meta: &TensorMeta, bytes: &[u8]) -> Self {
        fn read<const N: usize>(bytes: &[u8], number: impl Fn([u8; N]) -> Number) -> Vec<Number> {
            bytes.as_chunks().0.iter().copied().map(number).collect()
        }
        use Number::{Int, Real};
        let data = match part_dtype(meta.dtype()) {
            DType::Bool | DType::U8 => read(bytes, |raw| Int(u8::from_le_bytes(raw).into())),
            DType::I8 => read(bytes, |raw| Int(i8::from_le_bytes(raw).into())),
            DType::I16 => read(bytes, |raw| Int(i16::from_le_bytes(raw).into())),
            DType::U16 => read(bytes, |raw| Int(u16::from_le_bytes(raw).into())),
            DType::I32 => read(bytes, |raw| Int(i32::from_le_bytes(raw).into())),
            DType::U32 => read(bytes, |raw| Int(u32::from_le_bytes(raw).into())),
            DType::F16 => read(bytes, |raw| Real(from_f16_bits(u16::from_le_bytes(raw)))),
            DType::BF16 => {
                read(bytes, |[low, high]| Real(f32::from_le_bytes([0, 0, low, high]).into()))
            }
            DType::F32 => read(bytes, |raw| Real(f32::from_le_bytes(raw).into())),
            DType::F64 => read(bytes, |raw| Real(f64::from_le_bytes(raw))),
            DType::I64 | DType::U64 => read(bytes, |raw| Int(i64::from_le_bytes(raw))),
            other => unreachable!("{other} has no decoding"),
        };
        let (dtype, order) = (meta.dtype(), meta.dim_order());
        let stored = Self {
            dtype,
            shape: order.iter().map(|&dim| meta.sizes()[usize::from(dim)]).collect(),
            data,
        };
        if order.is_sorted() {
            return stored;
        }
        let mut inverse = row_major(order.len());
        inverse.sort_by_key(|&position| order[usize::from(position)]);
        stored.permuted(&inverse)
    }
}

/// Prints a dtype and sizes as fixtures do: `f32[2,3]`.
pub struct Typed<'a>(pub DType, pub &'a [usize]);

impl fmt::Display for Typed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, bracketed(self.1))
    }
}

/// `[1,2,3]`
pub fn bracketed<T: ToString>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}
