//! Element types and scalars.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

macro_rules! dtypes {
    ($($(#[$doc:meta])* $dtype:ident = $code:literal, $name:literal, $rust:ty;)*) => {
        /// The type of a tensor's elements. The numbers are those of PyTorch and of `.pte` files.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        #[repr(u8)]
        #[allow(missing_docs)]
        pub enum DType { $($(#[$doc])* $dtype = $code),* }

        impl DType {
            const ALL: &[Self] = &[$(Self::$dtype),*];

            /// The short name, such as `bf16`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$dtype => $name),* }
            }

            /// Bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$dtype => size_of::<$rust>()),* }
            }
        }

        $(impl Sealed for $rust {})*
        $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })*
    };
}

dtypes! {
    U8 = 0, "u8", u8;
    I8 = 1, "i8", i8;
    I16 = 2, "i16", i16;
    I32 = 3, "i32", i32;
    I64 = 4, "i64", i64;
    F16 = 5, "f16", f16;
    F32 = 6, "f32", f32;
    F64 = 7, "f64", f64;
    /// A complex number made of two `f32`.
    C64 = 9, "c64", [f32; 2];
    /// A complex number made of two `f64`.
    C128 = 10, "c128", [f64; 2];
    Bool = 11, "bool", Bool;
    BF16 = 15, "bf16", bf16;
    U16 = 27, "u16", u16;
    U32 = 28, "u32", u32;
    U64 = 29, "u64", u64;
}

impl DType {
    /// The dtype with this number in a `.pte` file.
    pub fn from_code(code: i64) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| *dtype as i64 == code)
    }

    /// The dtype with this short name, such as `bf16`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether this is a real floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a complex type.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    pub(crate) const fn alignment(self) -> usize {
        if self.is_complex() { self.size() / 2 } else { self.size() }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// An element of a `bool` tensor. Unlike Rust's `bool` it may hold any byte, as a file may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(pub u8);

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

/// A Rust type that tensor elements can be read as. Complex numbers are `[re, im]`.
pub trait Element: Pod + Sealed {
    /// The dtype that this type stands for.
    const DTYPE: DType;
}

/// No other crate can name it, so none can give a dtype to a type of another size.
pub trait Sealed {}

/// A number passed to a kernel outside any tensor. Its kind takes part in type promotion.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Double(f64),
}

impl Scalar {
    /// The value as a double, rounded if it is a large integer.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => u8::from(value).into(),
            Self::Int(value) => value as f64,
            Self::Double(value) => value,
        }
    }
}
