//! What a kernel sees of its call: arguments, temporary memory, and the way to fail.

use std::alloc::Layout;
use std::mem::MaybeUninit;

use bytemuck::Pod;

use super::values::{Value, Values};
use crate::error::error;
use crate::program::plan::{self, Plan};
use crate::trace::KernelTrace;
use crate::{Error, ErrorCode, Result, Scalar, TempAllocator, TensorMut, TensorView};

/// One call of a kernel.
///
/// Arguments are numbered as in the operator's schema, with the outputs last, and are followed by
/// one slot for the result. Reading one as the wrong kind is an error, and so is taking an output
/// that shares memory with another tensor already taken.
pub struct KernelContext<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) values: &'a Values,
    pub(crate) args: &'a [usize],
    pub(crate) temp: &'a dyn TempAllocator,
    pub(crate) trace: Option<&'a KernelTrace<'a>>,
    /// What the method's memory started out full of.
    pub(crate) arena_fill: Option<u8>,
}

impl<'a> KernelContext<'a> {
    /// The number of arguments, counting the slot for the result.
    pub fn arg_count(&self) -> usize {
        self.args.len()
    }

    /// Fails the call: return this from the kernel, and `execute` returns the same code.
    pub fn fail<T>(&self, code: ErrorCode, message: impl Into<String>) -> Result<T> {
        Err(Error::new(code, message))
    }

    /// The way to emit events, if this call is traced at [`Level::Tensors`](crate::trace::Level) or above.
    #[inline]
    pub fn trace(&self) -> Option<KernelTrace<'a>> {
        self.trace.copied()
    }

    /// `len` zeroed elements that last until the kernel returns.
    pub fn temp<T: Pod>(&self, len: usize) -> Result<&'a mut [T]> {
        let block = self.temp_uninit(len)?;
        block.fill(MaybeUninit::new(T::zeroed()));
        // SAFETY: every element has just been initialised.
        Ok(unsafe { std::slice::from_raw_parts_mut(block.as_mut_ptr().cast(), len) })
    }

    /// Like [`Self::temp`], for a kernel that writes every element itself.
    pub(crate) fn temp_uninit<T: Pod>(&self, len: usize) -> Result<&'a mut [MaybeUninit<T>]> {
        if len == 0 {
            return Ok(&mut []);
        }
        let block = Layout::array::<T>(len)
            .ok()
            .and_then(|layout| self.temp.allocate(layout)?.get_mut(..layout.size()));
        let failed = || {
            error!(
                MemoryAllocationFailed,
                "no temporary memory for {len} elements of {} bytes",
                size_of::<T>()
            )
        };
        let start = block.map(|block| block.as_mut_ptr().cast::<MaybeUninit<T>>());
        let start = start.filter(|start| start.is_aligned()).ok_or_else(failed)?;
        // SAFETY: the block is aligned, has the size of that many elements, and is lent for `'a`.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
    }

    #[inline]
    fn index(&self, arg: usize) -> Result<usize> {
        let found = self.args.get(arg).copied();
        found.ok_or_else(|| {
            error!(InvalidProgram, "the call has only {} arguments", self.args.len())
        })
    }

    /// Reads an argument through `pick`, which gives `None` for a value of another kind.
    #[inline]
    fn read<T>(&self, arg: usize, kind: &str, pick: impl FnOnce(Value) -> Option<T>) -> Result<T> {
        pick(self.values.get(self.index(arg)?))
            .ok_or_else(|| error!(InvalidType, "argument {arg} is not {kind}"))
    }

    fn read_planned<T>(
        &self,
        arg: usize,
        kind: &str,
        pick: impl FnOnce(&'a plan::Value) -> Option<T>,
    ) -> Result<T> {
        self.read(arg, kind, |value| match value {
            Value::Planned(index) => pick(&self.plan.values[index]),
            _ => None,
        })
    }

    #[inline]
    fn slot(&self, arg: usize) -> Result<usize> {
        self.read(
            arg,
            "a tensor",
            |value| if let Value::Tensor(slot) = value { Some(slot) } else { None },
        )
    }

    /// Reads an optional argument: `context.optional(2, KernelContext::tensor)`.
    #[inline]
    pub fn optional<T>(
        &self,
        arg: usize,
        read: impl FnOnce(&Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.values.get(self.index(arg)?) {
            Value::None => Ok(None),
            _ => read(self, arg).map(Some),
        }
    }

    /// A tensor to read.
    #[inline]
    pub fn tensor(&self, arg: usize) -> Result<TensorView<'a>> {
        self.values.read(self.slot(arg)?)
    }

    /// A tensor to write. Each can be taken once in a call.
    #[inline]
    pub fn output(&self, arg: usize) -> Result<TensorMut<'a>> {
        self.values.write(self.slot(arg)?)
    }

    /// A list of tensors, to read or to write.
    pub fn tensors(&self, arg: usize) -> Result<TensorList<'a>> {
        self.read_planned(arg, "a list of tensors", |value| match value {
            plan::Value::Tensors(items) => Some(TensorList { values: self.values, items }),
            _ => None,
        })
    }

    /// A number of any kind.
    #[inline]
    pub fn scalar(&self, arg: usize) -> Result<Scalar> {
        self.read(arg, "a number", |value| {
            if let Value::Scalar(scalar) = value { Some(scalar) } else { None }
        })
    }

    /// An integer.
    #[inline]
    pub fn int(&self, arg: usize) -> Result<i64> {
        self.read(arg, "an integer", int)
    }

    /// A flag.
    pub fn bool(&self, arg: usize) -> Result<bool> {
        self.read(arg, "a bool", |value| {
            if let Value::Scalar(Scalar::Bool(flag)) = value { Some(flag) } else { None }
        })
    }

    /// A `float` argument. The exporter writes whole numbers as integers, so those are taken too.
    pub fn double(&self, arg: usize) -> Result<f64> {
        self.scalar(arg).map(Scalar::to_f64)
    }

    /// A string.
    pub fn string(&self, arg: usize) -> Result<&'a str> {
        self.read_planned(arg, "a string", |value| match value {
            plan::Value::String(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// A list of integers, copied into temporary memory.
    pub fn ints(&self, arg: usize) -> Result<&'a [i64]> {
        let items = self.read_planned(arg, "a list of integers", |value| match value {
            plan::Value::Ints(items) => Some(items),
            _ => None,
        })?;
        let numbers = self.temp(items.len())?;
        for (number, &item) in numbers.iter_mut().zip(items) {
            *number = int(self.values.get(item))
                .ok_or_else(|| error!(InvalidType, "argument {arg} holds a non-integer"))?;
        }
        Ok(numbers)
    }

    /// A list of doubles.
    pub fn doubles(&self, arg: usize) -> Result<&'a [f64]> {
        self.read_planned(arg, "a list of doubles", |value| match value {
            plan::Value::Doubles(items) => Some(items.as_slice()),
            _ => None,
        })
    }

    /// A list of flags.
    pub fn bools(&self, arg: usize) -> Result<&'a [bool]> {
        self.read_planned(arg, "a list of bools", |value| match value {
            plan::Value::Bools(items) => Some(items.as_slice()),
            _ => None,
        })
    }

    /// Stores a number in an argument's slot, as the primitive operators do with their result.
    pub fn set_scalar(&self, arg: usize, value: Scalar) -> Result<()> {
        self.read(arg, "a slot for a number", |old| {
            matches!(old, Value::Scalar(_) | Value::None).then_some(())
        })?;
        self.values.set(self.index(arg)?, Value::Scalar(value));
        Ok(())
    }

    /// Looks at an argument without keeping it borrowed, so that it can still become an output.
    pub(crate) fn peek<T>(&self, arg: usize, look: impl FnOnce(TensorView) -> T) -> Result<T> {
        self.values.peek(self.slot(arg)?, look)
    }

    /// The address of an operand that the result is planned on. `tensor` gives a copy of it.
    #[cfg(feature = "process")]
    pub(crate) fn shared_address(&self, arg: usize) -> Option<*mut u8> {
        self.values.planned_address(self.slot(arg).ok()?)
    }

    /// Whether one of two tensors could not be read while the other is written.
    pub(crate) fn overlap(&self, first: usize, second: usize) -> Result<bool> {
        self.values.overlap(self.slot(first)?, self.slot(second)?)
    }

    /// Points the tensor `target` at the memory of the tensor `source`.
    pub(crate) fn alias(&self, source: usize, target: usize, sizes: &[usize]) -> Result<()> {
        self.values.alias(self.slot(source)?, self.slot(target)?, sizes)
    }
}

#[inline]
fn int(value: Value) -> Option<i64> {
    if let Value::Scalar(Scalar::Int(number)) = value { Some(number) } else { None }
}

/// A `Tensor[]` or `Tensor?[]` argument.
#[derive(Clone, Copy)]
pub struct TensorList<'a> {
    values: &'a Values,
    items: &'a [Option<usize>],
}

impl<'a> TensorList<'a> {
    /// The number of entries.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether the list has no entries.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    fn slot(&self, index: usize) -> Result<Option<usize>> {
        let item = self
            .items
            .get(index)
            .ok_or_else(|| error!(InvalidArgument, "the list has no tensor {index}"))?;
        match item.map_or(Value::None, |item| self.values.get(item)) {
            Value::None => Ok(None),
            Value::Tensor(slot) => Ok(Some(slot)),
            _ => Err(error!(InvalidType, "entry {index} of the list is not a tensor")),
        }
    }

    fn present(&self, index: usize) -> Result<usize> {
        self.slot(index)?.ok_or_else(|| error!(InvalidType, "entry {index} of the list is None"))
    }

    /// An entry to read, which may be absent.
    pub fn optional(&self, index: usize) -> Result<Option<TensorView<'a>>> {
        self.slot(index)?.map(|slot| self.values.read(slot)).transpose()
    }

    /// An entry to read.
    pub fn tensor(&self, index: usize) -> Result<TensorView<'a>> {
        self.values.read(self.present(index)?)
    }

    /// An entry to write. Each can be taken once in a call.
    pub fn output(&self, index: usize) -> Result<TensorMut<'a>> {
        self.values.write(self.present(index)?)
    }
}
