//! One event of a trace.

use std::borrow::Cow;
use std::fmt;

use crate::error::ensure;
use crate::{DType, Element, Result};

/// What happened. The numbers are Halide's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum EventKind {
    Load = 0,
    Store = 1,
    BeginRealization = 2,
    EndRealization = 3,
    Produce = 4,
    EndProduce = 5,
    Consume = 6,
    EndConsume = 7,
    BeginPipeline = 8,
    EndPipeline = 9,
    Tag = 10,
    /// These two are only read, from files of releases after Halide 21.
    BeginParallelTask = 11,
    EndParallelTask = 12,
}

impl EventKind {
    const ALL: [(Self, &'static str); 13] = [
        (Self::Load, "Load"),
        (Self::Store, "Store"),
        (Self::BeginRealization, "Begin realization"),
        (Self::EndRealization, "End realization"),
        (Self::Produce, "Produce"),
        (Self::EndProduce, "End produce"),
        (Self::Consume, "Consume"),
        (Self::EndConsume, "End consume"),
        (Self::BeginPipeline, "Begin pipeline"),
        (Self::EndPipeline, "End pipeline"),
        (Self::Tag, "Tag"),
        (Self::BeginParallelTask, "Begin parallel task"),
        (Self::EndParallelTask, "End parallel task"),
    ];

    /// The name in Halide's text format, such as `End produce`.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Whether this is a load or a store, which are the events that carry values.
    #[inline]
    pub fn is_access(self) -> bool {
        matches!(self, Self::Load | Self::Store)
    }

    /// The kind that ends the scope which this one opens, if it opens one.
    pub fn end(self) -> Option<Self> {
        match self {
            Self::BeginRealization => Some(Self::EndRealization),
            Self::Produce => Some(Self::EndProduce),
            Self::Consume => Some(Self::EndConsume),
            Self::BeginPipeline => Some(Self::EndPipeline),
            Self::BeginParallelTask => Some(Self::EndParallelTask),
            _ => None,
        }
    }
}

/// The family of a value's type. The numbers are Halide's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum TypeCode {
    Int = 0,
    /// A `bool` is an unsigned integer of one bit, kept in a byte.
    Uint = 1,
    Float = 2,
    /// An address.
    Handle = 3,
    Bfloat = 4,
}

/// The type of one lane of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueType {
    code: TypeCode,
    bits: u8,
}

impl ValueType {
    /// What events without a value carry.
    pub(super) const NONE: Self = Self { code: TypeCode::Handle, bits: 0 };

    /// The type of this family and width, if Halide has it.
    pub fn new(code: TypeCode, bits: u8) -> Option<Self> {
        let exists = match code {
            TypeCode::Int | TypeCode::Uint => matches!(bits, 1..=8 | 16 | 32 | 64),
            TypeCode::Float => matches!(bits, 16 | 32 | 64),
            TypeCode::Handle => matches!(bits, 32 | 64),
            TypeCode::Bfloat => bits == 16,
        };
        exists.then_some(Self { code, bits })
    }

    /// The type of a dtype's elements or, for a complex one, of their two parts.
    #[inline]
    pub const fn of(dtype: DType) -> Self {
        let code = match dtype {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => TypeCode::Int,
            DType::Bool | DType::U8 | DType::U16 | DType::U32 | DType::U64 => TypeCode::Uint,
            DType::F16 | DType::F32 | DType::F64 | DType::C64 | DType::C128 => TypeCode::Float,
            DType::BF16 => TypeCode::Bfloat,
        };
        let bits = if matches!(dtype, DType::Bool) { 1 } else { 8 * dtype.alignment() as u8 };
        Self { code, bits }
    }

    /// The family.
    #[inline]
    pub fn code(self) -> TypeCode {
        self.code
    }

    /// The width.
    #[inline]
    pub fn bits(self) -> u8 {
        self.bits
    }

    /// The bytes that one lane takes.
    #[inline]
    pub fn size(self) -> usize {
        usize::from(self.bits).div_ceil(8)
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.code {
            TypeCode::Uint if self.bits == 1 => return f.write_str("bool"),
            TypeCode::Int => "i",
            TypeCode::Uint => "u",
            TypeCode::Float => "f",
            TypeCode::Handle => "handle",
            TypeCode::Bfloat => "bf",
        };
        write!(f, "{prefix}{}", self.bits)
    }
}

/// One event. It displays as a line of Halide's text format.
///
/// ```
/// use opgauge_runtime::trace::{Event, EventKind};
///
/// let event = Event::new(EventKind::Store, "f").at(&[0, 1, 5, 5]).with_values(&[7, 8])?;
/// assert_eq!(event.to_string(), "Store f.0(<0, 1>, <5, 5>) = <7, 8>");
/// # Ok::<(), opgauge_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    pub(super) kind: EventKind,
    pub(super) parent: i32,
    /// Neither this nor the tag holds a NUL. In a file from elsewhere they need not be UTF-8.
    pub(super) name: &'a [u8],
    pub(super) tag: &'a [u8],
    pub(super) value_index: i32,
    pub(super) coordinates: &'a [i32],
    pub(super) value_type: ValueType,
    pub(super) lanes: u16,
    pub(super) value: &'a [u8],
}

/// The format ends a text with a NUL, so it cannot hold one.
#[inline]
fn before_nul(text: &str) -> &[u8] {
    let bytes = text.as_bytes();
    bytes.iter().position(|&byte| byte == 0).map_or(bytes, |end| &bytes[..end])
}

impl<'a> Event<'a> {
    /// An event about the pipeline or tensor `name`, which ends at its first NUL if it has one.
    #[inline]
    pub fn new(kind: EventKind, name: &'a str) -> Self {
        Self {
            kind,
            parent: 0,
            name: before_nul(name),
            tag: &[],
            value_index: 0,
            coordinates: &[],
            value_type: ValueType::NONE,
            lanes: 0,
            value: &[],
        }
    }

    /// Makes it the child of the event with this id. The parent of an end is its beginning.
    #[inline]
    #[must_use]
    pub fn under(self, parent: i32) -> Self {
        Self { parent, ..self }
    }

    /// Sets the coordinates. A load or store lists every lane's first coordinate, then every lane's
    /// second, and so on. Other events list a minimum and an extent for each dimension.
    #[inline]
    #[must_use]
    pub fn at(self, coordinates: &'a [i32]) -> Self {
        Self { coordinates, ..self }
    }

    /// Sets the tag, which ends at its first NUL if it has one.
    #[inline]
    #[must_use]
    pub fn with_tag(self, tag: &'a str) -> Self {
        Self { tag: before_nul(tag), ..self }
    }

    /// Says which member of a tuple is meant. The imaginary part of a complex number is member 1.
    #[inline]
    #[must_use]
    pub fn with_value_index(self, value_index: i32) -> Self {
        Self { value_index, ..self }
    }

    /// Gives a load or store its 1 to 65,535 lanes. Complex numbers go as two events.
    #[inline]
    pub fn with_values<T: Element>(self, lanes: &'a [T]) -> Result<Self> {
        ensure!(
            const { !T::DTYPE.is_complex() },
            InvalidArgument,
            "a lane cannot hold a complex number"
        );
        self.with_bytes(const { ValueType::of(T::DTYPE) }, bytemuck::cast_slice(lanes))
    }

    /// The same, from the lanes' bytes.
    #[inline]
    pub fn with_bytes(self, value_type: ValueType, value: &'a [u8]) -> Result<Self> {
        ensure!(self.kind.is_access(), InvalidArgument, "only a load or a store has a value");
        let lanes = u16::try_from(value.len() / value_type.size()).unwrap_or(0);
        ensure!(
            lanes > 0 && value.len() == usize::from(lanes) * value_type.size(),
            InvalidArgument,
            "{} bytes are not 1 to 65535 lanes of {value_type}",
            value.len()
        );
        Ok(Self { value_type, lanes, value, ..self })
    }

    /// What happened.
    #[inline]
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// The id of its parent, or 0.
    pub fn parent(&self) -> i32 {
        self.parent
    }

    /// The pipeline or tensor that it is about.
    pub fn name(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.name)
    }

    /// The tag, which may be empty. At a kernel call's `Produce` and `EndProduce` it is the operator.
    pub fn tag(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.tag)
    }

    /// Which member of a tuple is meant.
    pub fn value_index(&self) -> i32 {
        self.value_index
    }

    /// The coordinates, as [`Event::at`] describes them.
    pub fn coordinates(&self) -> &'a [i32] {
        self.coordinates
    }

    /// The type of the lanes, if there are any.
    pub fn value_type(&self) -> Option<ValueType> {
        (self.lanes > 0).then_some(self.value_type)
    }

    /// The bytes of each lane.
    pub fn lanes(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        self.value.chunks_exact(self.value_type.size().max(1))
    }
}

/// The kind that has this number in a packet.
pub fn event_kind(number: i32) -> Option<EventKind> {
    EventKind::ALL.get(usize::try_from(number).ok()?).map(|entry| entry.0)
}

/// As they were written, which need not be UTF-8.
pub fn name_and_tag_bytes<'a>(event: &Event<'a>) -> (&'a [u8], &'a [u8]) {
    (event.name, event.tag)
}
