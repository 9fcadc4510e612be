//! What functions take and give.

use super::{DeviceTensor, Function, Module};
use crate::error::error;
use crate::{Error, Result};

/// A device, by DLPack's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    /// 1 is the CPU, 15 WebGPU.
    pub kind: i32,
    /// Which one of that kind.
    pub id: i32,
}

impl Device {
    /// The host's memory, which every session has.
    pub const CPU: Self = Self::new(1, 0);

    /// The device of this kind and number.
    pub const fn new(kind: i32, id: i32) -> Self {
        Self { kind, id }
    }
}

/// An element type, by DLPack's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType {
    /// 0 is signed, 1 unsigned, 2 float, 4 bfloat, 6 bool.
    pub code: u8,
    /// The width of a lane.
    pub bits: u8,
    /// 1, except in vector types.
    pub lanes: u16,
}

impl DataType {
    /// `uint8`
    pub const U8: Self = Self { code: 1, bits: 8, lanes: 1 };
    /// `float32`
    pub const F32: Self = Self { code: 2, bits: 32, lanes: 1 };

    /// The size of a tensor of this shape. Elements narrower than a byte are packed.
    pub(super) fn byte_len(self, shape: &[i64]) -> Result<u64> {
        let element = u64::from(self.bits) * u64::from(self.lanes);
        let bits =
            shape.iter().try_fold(element, |bits, &size| bits.checked_mul(size.try_into().ok()?));
        bits.map(|bits| bits.div_ceil(8))
            .ok_or_else(|| error!(InvalidArgument, "no tensor can have the shape {shape:?}"))
    }
}

/// An argument or a result.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A number that the session passes on and never follows.
    Pointer(u64),
    DataType(DataType),
    Device(Device),
    Text(String),
    Bytes(Vec<u8>),
    Tensor(DeviceTensor),
    Function(Function),
    Module(Module),
}

impl Value {
    fn is_not(&self, wanted: &str) -> Error {
        let found = match self {
            Self::None => "None",
            Self::Bool(_) => "a bool",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Pointer(_) => "a pointer",
            Self::DataType(_) => "a dtype",
            Self::Device(_) => "a device",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Tensor(_) => "a tensor",
            Self::Function(_) => "a function",
            Self::Module(_) => "a module",
        };
        error!(InvalidType, "expected {wanted}, got {found}")
    }

    /// The arguments as an array, if there are `N`.
    pub fn exactly<const N: usize>(args: &[Self]) -> Result<&[Self; N]> {
        args.try_into()
            .map_err(|_| error!(InvalidArgument, "expected {N} arguments, got {}", args.len()))
    }

    /// An integer or a bool.
    pub fn int(&self) -> Result<i64> {
        match *self {
            Self::Int(number) => Ok(number),
            Self::Bool(flag) => Ok(flag.into()),
            _ => Err(self.is_not("an integer")),
        }
    }

    /// A float or an integer.
    pub fn float(&self) -> Result<f64> {
        match *self {
            Self::Float(number) => Ok(number),
            Self::Int(number) => Ok(number as f64),
            _ => Err(self.is_not("a number")),
        }
    }

    /// The text, or an error that says what it is instead.
    pub fn text(&self) -> Result<&str> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.is_not("text")) }
    }

    /// The bytes, or an error that says what it is instead.
    pub fn bytes(&self) -> Result<&[u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(self.is_not("bytes")) }
    }

    /// The tensor, or an error that says what it is instead.
    pub fn tensor(&self) -> Result<&DeviceTensor> {
        if let Self::Tensor(tensor) = self { Ok(tensor) } else { Err(self.is_not("a tensor")) }
    }

    /// The module, or an error that says what it is instead.
    pub fn module(&self) -> Result<&Module> {
        if let Self::Module(module) = self { Ok(module) } else { Err(self.is_not("a module")) }
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(
    bool => Bool, i64 => Int, f64 => Float, String => Text, &str => Text, Vec<u8> => Bytes,
    DeviceTensor => Tensor, Function => Function, Module => Module
);

impl From<()> for Value {
    fn from((): ()) -> Self {
        Self::None
    }
}
