//! Sets of dtypes, and the ranges of the integer ones.

use std::fmt;
use std::sync::LazyLock;

pub use opgauge_runtime::DType;

/// The dtypes that cases use, with the most ordinary first.
const KNOWN: [DType; 12] = {
    use DType::*;
    [F32, F64, F16, BF16, I64, I32, I16, I8, U8, Bool, C64, C128]
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DTypes(u32);

pub const FLOATS: DTypes = DTypes::of(&[DType::F32, DType::F64, DType::F16, DType::BF16]);
pub const WIDE_FLOATS: DTypes = DTypes::of(&[DType::F32, DType::F64]);
pub const INTS: DTypes = DTypes::of(&[DType::I64, DType::I32, DType::I16, DType::I8, DType::U8]);
pub const INDICES: DTypes = DTypes::of(&[DType::I64, DType::I32]);
pub const NUMBERS: DTypes = FLOATS.union(INTS);
pub const BITS: DTypes = INTS.with(DType::Bool);
/// Every dtype that is not complex.
pub const REAL: DTypes = NUMBERS.with(DType::Bool);
pub const COMPLEX: DTypes = DTypes::of(&[DType::C64, DType::C128]);
pub const ALL: DTypes = REAL.union(COMPLEX);

impl DTypes {
    pub const fn of(dtypes: &[DType]) -> Self {
        match dtypes {
            [] => Self(0),
            [first, rest @ ..] => Self::of(rest).with(*first),
        }
    }

    pub const fn with(self, dtype: DType) -> Self {
        Self(self.0 | 1 << dtype as u32)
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
        self.0 & 1 << dtype as u32 != 0
    }

    pub const fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn iter(self) -> impl Iterator<Item = DType> + Clone {
        KNOWN.into_iter().filter(move |&dtype| self.contains(dtype))
    }
}

impl fmt::Display for DTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(DType::name).collect::<Vec<_>>().join("|"))
    }
}

/// Reads our short names and PyTorch's, with or without `torch.`.
pub fn parse(name: &str) -> Option<DType> {
    static NAMES: LazyLock<Vec<(String, DType)>> = LazyLock::new(|| {
        use DType::*;
        let aliases = [
            ("float", F32),
            ("double", F64),
            ("half", F16),
            ("long", I64),
            ("int", I32),
            ("short", I16),
        ];
        let own = ALL.iter().flat_map(|it| [(it.name().into(), it), (torch_name(it), it)]);
        aliases.into_iter().map(|(name, dtype)| (name.into(), dtype)).chain(own).collect()
    });
    let name = name.strip_prefix("torch.").unwrap_or(name);
    NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, dtype)| dtype)
}

/// PyTorch's name, such as `bfloat16`.
pub fn torch_name(dtype: DType) -> String {
    let bits = dtype.size() * 8;
    match dtype {
        DType::Bool => "bool".into(),
        DType::BF16 => "bfloat16".into(),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => format!("uint{bits}"),
        _ if dtype.is_complex() => format!("complex{bits}"),
        _ if dtype.is_float() => format!("float{bits}"),
        _ => format!("int{bits}"),
    }
}

/// Whether elements are whole numbers; `bool` counts.
pub const fn is_integral(dtype: DType) -> bool {
    !dtype.is_float() && !dtype.is_complex()
}

/// How many numbers make one element.
pub const fn parts(dtype: DType) -> usize {
    if dtype.is_complex() { 2 } else { 1 }
}

/// The dtype of each of those numbers.
pub const fn part_dtype(dtype: DType) -> DType {
    match dtype {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        other => other,
    }
}

/// The least and greatest value of an integral dtype.
pub const fn int_range(dtype: DType) -> (i64, i64) {
    match dtype {
        DType::Bool => (0, 1),
        DType::U8 => (0, 255),
        DType::I8 => (-128, 127),
        DType::I16 => (-32768, 32767),
        DType::I32 => (i32::MIN as i64, i32::MAX as i64),
        _ => (i64::MIN, i64::MAX),
    }
}

/// What storing an integer in an integral dtype makes of it.
pub const fn wrap(value: i64, dtype: DType) -> i64 {
    match dtype {
        DType::Bool => (value != 0) as i64,
        DType::U8 => value as u8 as i64,
        DType::I8 => value as i8 as i64,
        DType::I16 => value as i16 as i64,
        DType::I32 => value as i32 as i64,
        _ => value,
    }
}
