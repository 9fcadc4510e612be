//! Numbers in their own dtype's bytes. Copies share them, and drawn ones are made on the first read.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::dtype::{DType, is_integral, part_dtype, parts};
use super::float::{BF16, F16, from_f16_bits, to_bf16_bits, to_f16_bits};
use super::{Drawn, Elements, Number, element_count, taken_from};
use crate::support::vector::widely;

#[derive(Clone)]
pub struct Packed {
    /// Never complex.
    dtype: DType,
    len: usize,
    shared: Arc<Shared>,
}

struct Shared {
    /// With the tensor's dtype.
    drawn: Option<(Drawn, DType)>,
    bytes: OnceLock<Vec<u8>>,
}

/// Adds a number as the dtype would hold it.
#[inline(always)]
fn encode(number: Number, dtype: DType, bytes: &mut Vec<u8>) {
    let real = || number.stored_as(dtype).to_f64();
    match dtype {
        DType::F32 => bytes.extend_from_slice(&(number.to_f64() as f32).to_le_bytes()),
        DType::F64 => bytes.extend(number.to_f64().to_le_bytes()),
        DType::F16 => bytes.extend(to_f16_bits(real()).to_le_bytes()),
        DType::BF16 => bytes.extend(to_bf16_bits(real()).to_le_bytes()),
        _ => match number.stored_as(dtype) {
            // A copy of a length that is not constant would be a call.
            Number::Int(value) => {
                bytes.extend_from_slice(&value.to_le_bytes());
                bytes.truncate(bytes.len() - size_of::<i64>() + dtype.size());
            }
            Number::Real(_) => unreachable!("{dtype} has no encoding for a real"),
        },
    }
}

/// Like `encode`, with no choice of encoding in the loop.
#[inline(always)]
fn encode_floats(values: &[f64], dtype: DType, bytes: &mut Vec<u8>) {
    #[inline(always)]
    fn fill<const N: usize>(bytes: &mut [u8], values: &[f64], encode: impl Fn(f64) -> [u8; N]) {
        for (entry, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
            *entry = encode(value);
        }
    }
    let start = bytes.len();
    bytes.resize(start + values.len() * dtype.size(), 0);
    let added = &mut bytes[start..];
    match dtype {
        DType::F32 => fill(added, values, |it| (it as f32).to_le_bytes()),
        DType::F16 => fill(
            added,
            values,
            #[inline(always)]
            |it| to_f16_bits(F16.round(it)).to_le_bytes(),
        ),
        DType::BF16 => fill(
            added,
            values,
            #[inline(always)]
            |it| to_bf16_bits(BF16.round(it)).to_le_bytes(),
        ),
        _ => fill(added, values, f64::to_le_bytes),
    }
}

impl Packed {
    pub fn new(dtype: DType, numbers: impl IntoIterator<Item = Number>) -> Self {
        let numbers = numbers.into_iter();
        let mut bytes = Vec::with_capacity(numbers.size_hint().0 * dtype.size() + size_of::<i64>());
        numbers.for_each(|number| encode(number, dtype, &mut bytes));
        Self::from_bytes(dtype, bytes)
    }

    pub fn from_bytes(dtype: DType, bytes: Vec<u8>) -> Self {
        let len = bytes.len() / dtype.size();
        Self { dtype, len, shared: Shared { drawn: None, bytes: bytes.into() }.into() }
    }

    pub fn from_drawn(dtype: DType, drawn: Drawn) -> Self {
        let len = element_count(&drawn.shape).saturating_mul(parts(dtype));
        let shared = Shared { drawn: Some((drawn, dtype)), bytes: OnceLock::new() };
        Self { dtype: part_dtype(dtype), len, shared: shared.into() }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn drawn(&self) -> Option<&Drawn> {
        self.shared.drawn.as_ref().map(|(drawn, _)| drawn)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.shared.bytes.get_or_init(|| self.draw())
    }

    #[inline(never)]
    fn draw(&self) -> Vec<u8> {
        let (drawn, dtype) = self.shared.drawn.as_ref().expect("only drawn bytes come late");
        let mut bytes = Vec::with_capacity(self.len * self.dtype.size() + size_of::<i64>());
        let is_done = widely(
            #[inline(always)]
            || {
                drawn.for_each_block(
                    *dtype,
                    #[inline(always)]
                    |block| encode_floats(block, *dtype, &mut bytes),
                )
            },
        );
        if !is_done {
            drawn.for_each(
                *dtype,
                #[inline(always)]
                |it| encode(it, self.dtype, &mut bytes),
            );
        }
        bytes
    }

    /// The bytes of one number.
    pub fn bytes_at(&self, position: usize) -> &[u8] {
        &self.bytes()[position * self.dtype.size()..][..self.dtype.size()]
    }
}

impl Elements for Packed {
    type Item = Number;

    fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn get(&self, position: usize) -> Number {
        #[inline(always)]
        fn raw<const N: usize>(bytes: &[u8], position: usize) -> [u8; N] {
            bytes.as_chunks().0[position]
        }
        use Number::{Int, Real};
        let bytes = self.bytes();
        match self.dtype {
            DType::F32 => Real(f32::from_le_bytes(raw(bytes, position)).into()),
            DType::F64 => Real(f64::from_le_bytes(raw(bytes, position))),
            DType::F16 => Real(from_f16_bits(u16::from_le_bytes(raw(bytes, position)))),
            DType::BF16 => Real(
                f32::from_bits(u32::from(u16::from_le_bytes(raw(bytes, position))) << 16).into(),
            ),
            DType::Bool | DType::U8 => Int(bytes[position].into()),
            DType::I8 => Int((bytes[position] as i8).into()),
            DType::I16 => Int(i16::from_le_bytes(raw(bytes, position)).into()),
            DType::U16 => Int(u16::from_le_bytes(raw(bytes, position)).into()),
            DType::I32 => Int(i32::from_le_bytes(raw(bytes, position)).into()),
            DType::U32 => Int(u32::from_le_bytes(raw(bytes, position)).into()),
            DType::I64 | DType::U64 => Int(i64::from_le_bytes(raw(bytes, position))),
            other => unreachable!("{other} has no decoding"),
        }
    }

    fn taken(&self, positions: &[u32], parts: usize) -> Self {
        fn take<const N: usize>(bytes: &[u8], positions: &[u32]) -> Vec<u8> {
            taken_from(bytes.as_chunks::<N>().0, positions, 1).into_flattened()
        }
        let bytes = match self.dtype.size() * parts {
            2 => take::<2>(self.bytes(), positions),
            4 => take::<4>(self.bytes(), positions),
            8 => take::<8>(self.bytes(), positions),
            size => taken_from(self.bytes(), positions, size),
        };
        Self::from_bytes(self.dtype, bytes)
    }
}

/// Any NaN equals any NaN, and the two zeros differ.
impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
            || ((self.dtype, self.len) == (other.dtype, other.len)
                && (self.bytes() == other.bytes()
                    || (!is_integral(self.dtype) && self.iter().eq(other.iter()))))
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
