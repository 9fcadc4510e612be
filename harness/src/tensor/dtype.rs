//! One table of what the harness knows of each dtype, and sets of dtypes.

use std::fmt;

pub use opgauge_runtime::DType;
use safetensors::Dtype as Stored;

use super::float::{self, Format};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Bool,
    Signed,
    Unsigned,
    /// With the plain tolerances: relative, then absolute.
    Float(Format, (f64, f64)),
    /// Two numbers of this dtype.
    Complex(DType),
}

pub struct Row {
    pub dtype: DType,
    pub class: Class,
    /// PyTorch's name, then its aliases.
    torch: &'static [&'static str],
    /// The code in an `.npy` header.
    pub numpy: Option<&'static str>,
    pub safetensors: Option<Stored>,
}

/// The most ordinary come first, and sets list their dtypes in this order.
#[rustfmt::skip]
pub const TABLE: [Row; 15] = {
    use Class::*;
    const fn row(dtype: DType, class: Class, torch: &'static [&str], numpy: Option<&'static str>, safetensors: Option<Stored>) -> Row {
        Row { dtype, class, torch, numpy, safetensors }
    }
    [
        row(DType::F32,  Float(float::F32,  (1e-4, 1e-4)), &["float32", "float"],  Some("f4"),  Some(Stored::F32)),
        row(DType::F64,  Float(float::F64,  (1e-7, 1e-9)), &["float64", "double"], Some("f8"),  Some(Stored::F64)),
        row(DType::F16,  Float(float::F16,  (4e-3, 4e-3)), &["float16", "half"],   Some("f2"),  Some(Stored::F16)),
        row(DType::BF16, Float(float::BF16, (3e-2, 3e-2)), &["bfloat16"],          None,        Some(Stored::BF16)),
        row(DType::I64,  Signed,                           &["int64", "long"],     Some("i8"),  Some(Stored::I64)),
        row(DType::I32,  Signed,                           &["int32", "int"],      Some("i4"),  Some(Stored::I32)),
        row(DType::I16,  Signed,                           &["int16", "short"],    Some("i2"),  Some(Stored::I16)),
        row(DType::I8,   Signed,                           &["int8"],              Some("i1"),  Some(Stored::I8)),
        row(DType::U8,   Unsigned,                         &["uint8"],             Some("u1"),  Some(Stored::U8)),
        row(DType::Bool, Bool,                             &["bool"],              Some("b1"),  Some(Stored::BOOL)),
        row(DType::C64,  Complex(DType::F32),              &["complex64"],         Some("c8"),  Some(Stored::C64)),
        row(DType::C128, Complex(DType::F64),              &["complex128"],        Some("c16"), None),
        row(DType::U16,  Unsigned,                         &["uint16"],            Some("u2"),  Some(Stored::U16)),
        row(DType::U32,  Unsigned,                         &["uint32"],            Some("u4"),  Some(Stored::U32)),
        row(DType::U64,  Unsigned,                         &["uint64"],            Some("u8"),  Some(Stored::U64)),
    ]
};

/// A dtype of the runtime's that has no row is a bug, which a test finds.
#[inline]
const fn position(dtype: DType) -> usize {
    const BY_CODE: [u8; 256] = {
        let mut positions = [u8::MAX; 256];
        let mut position = 0;
        while position < TABLE.len() {
            positions[TABLE[position].dtype as usize] = position as u8;
            position += 1;
        }
        positions
    };
    (&BY_CODE)[dtype as usize] as usize
}

#[inline]
pub const fn row(dtype: DType) -> &'static Row {
    let table = &TABLE;
    &table[position(dtype)]
}

/// One bit for each row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DTypes(u32);

pub const FLOATS: DTypes = DTypes::of(&[DType::F32, DType::F64, DType::F16, DType::BF16]);
pub const WIDE_FLOATS: DTypes = DTypes::of(&[DType::F32, DType::F64]);
pub const MODEL_FLOATS: DTypes = DTypes::of(&[DType::F32, DType::F16, DType::BF16]);
pub const INTS: DTypes = DTypes::of(&[DType::I64, DType::I32, DType::I16, DType::I8, DType::U8]);
pub const INDICES: DTypes = DTypes::of(&[DType::I64, DType::I32]);
pub const NUMBERS: DTypes = FLOATS.union(INTS);
pub const BITS: DTypes = INTS.with(DType::Bool);
/// The dtypes of cases that are not complex.
pub const REAL: DTypes = NUMBERS.with(DType::Bool);
pub const COMPLEX: DTypes = DTypes::of(&[DType::C64, DType::C128]);
/// Those that PyTorch computes in.
pub const ARITHMETIC: DTypes = REAL.union(COMPLEX);
pub const QUANTIZED: DTypes = INTS.without(DTypes::of(&[DType::I64])).with(DType::U16);
/// Every dtype that a case may have.
pub const ALL: DTypes = ARITHMETIC.union(QUANTIZED);

impl DTypes {
    pub const fn of(dtypes: &[DType]) -> Self {
        match dtypes {
            [] => Self(0),
            [first, rest @ ..] => Self::of(rest).with(*first),
        }
    }

    pub const fn with(self, dtype: DType) -> Self {
        Self(self.0 | 1 << position(dtype))
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub const fn contains(self, dtype: DType) -> bool {
        self.0 & 1 << position(dtype) != 0
    }

    pub const fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn iter(self) -> impl Iterator<Item = DType> + Clone {
        TABLE.iter().map(|row| row.dtype).filter(move |&dtype| self.contains(dtype))
    }
}

impl fmt::Display for DTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(DType::name).collect::<Vec<_>>().join("|"))
    }
}

/// Reads our short names and PyTorch's, with or without `torch.`, of the dtypes that cases have.
pub fn parse(name: &str) -> Option<DType> {
    let name = name.strip_prefix("torch.").unwrap_or(name);
    ALL.iter().find(|&dtype| {
        row(dtype).torch.iter().chain([&dtype.name()]).any(|known| known.eq_ignore_ascii_case(name))
    })
}

/// PyTorch's name, such as `bfloat16`.
pub fn torch_name(dtype: DType) -> &'static str {
    row(dtype).torch[0]
}

/// Whether elements are whole numbers; `bool` counts.
#[inline]
pub const fn is_integral(dtype: DType) -> bool {
    !dtype.is_float() && !dtype.is_complex()
}

/// How many numbers make one element.
#[inline]
pub const fn parts(dtype: DType) -> usize {
    if dtype.is_complex() { 2 } else { 1 }
}

/// The dtype of each of those numbers.
#[inline]
pub const fn part_dtype(dtype: DType) -> DType {
    if let Class::Complex(part) = row(dtype).class { part } else { dtype }
}

impl Format {
    #[inline]
    pub const fn of(dtype: DType) -> Self {
        match row(dtype).class {
            Class::Float(format, _) => format,
            Class::Complex(part) => Self::of(part),
            // PyTorch computes their float functions in this.
            Class::Bool | Class::Signed | Class::Unsigned => float::F32,
        }
    }
}

/// The least and the greatest `i64` that a dtype takes without wrapping.
#[inline(always)]
pub const fn int_range(dtype: DType) -> (i64, i64) {
    match row(dtype).class {
        Class::Bool => (0, 1),
        Class::Signed => (i64::MIN >> unused_bits(dtype), i64::MAX >> unused_bits(dtype)),
        Class::Unsigned => (0, i64::MAX >> unused_bits(dtype).saturating_sub(1)),
        Class::Float(..) | Class::Complex(_) => (i64::MIN, i64::MAX),
    }
}

/// What storing an integer in a dtype makes of it, short of rounding.
#[inline(always)]
pub const fn wrap(value: i64, dtype: DType) -> i64 {
    match row(dtype).class {
        Class::Bool => (value != 0) as i64,
        Class::Signed => value << unused_bits(dtype) >> unused_bits(dtype),
        Class::Unsigned => ((value as u64) << unused_bits(dtype) >> unused_bits(dtype)) as i64,
        Class::Float(..) | Class::Complex(_) => value,
    }
}

/// Of an `i64` that holds an integer of this dtype.
#[inline]
const fn unused_bits(dtype: DType) -> usize {
    64 - 8 * dtype.size()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dtype_of_the_runtime_has_its_row() {
        for dtype in (0..256).filter_map(DType::from_code) {
            assert_eq!(row(dtype).dtype, dtype);
            assert_eq!(matches!(row(dtype).class, Class::Float(..)), dtype.is_float());
        }
    }

    #[rstest::rstest]
    #[case(DType::I8, (-128, 127))]
    #[case(DType::U16, (0, 65535))]
    #[case(DType::I64, (i64::MIN, i64::MAX))]
    fn an_integer_wraps_at_the_ends_of_its_range(#[case] dtype: DType, #[case] range: (i64, i64)) {
        assert_eq!(int_range(dtype), range);
        assert_eq!(wrap(range.1.wrapping_add(1), dtype), range.0);
        assert_eq!(wrap(range.0.wrapping_sub(1), dtype), range.1);
    }
}
