//! The functions that the host holds, and the form in which values cross to it.
//!
//! A value is a byte with its tag, then its contents in little-endian order. Text and bytes start
//! with their length as a `u64`, and a function is its handle as a `u32`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::blocks;
use crate::Result;
use crate::error::error;
use crate::rpc::{Function, Value};
use crate::wire::{Reader, put, put_blob, text};

mod tag {
    pub const NONE: u8 = 0;
    pub const BOOL: u8 = 1;
    pub const INT: u8 = 2;
    pub const FLOAT: u8 = 3;
    pub const TEXT: u8 = 4;
    pub const BYTES: u8 = 5;
    pub const FUNCTION: u8 = 6;
}

thread_local! {
    static HELD: RefCell<BTreeMap<usize, Function>> = RefCell::default();
    static LAST_HANDLE: Cell<usize> = const { Cell::new(0) };
}

pub fn give(function: Function) -> usize {
    HELD.with_borrow_mut(|held| {
        // A freed handle is not used again until the numbers have gone all the way round.
        let mut handle = LAST_HANDLE.get().wrapping_add(1);
        while handle == 0 || held.contains_key(&handle) {
            handle = handle.wrapping_add(1);
        }
        LAST_HANDLE.set(handle);
        held.insert(handle, function);
        handle
    })
}

fn found(function: Option<Function>, handle: usize) -> Result<Function> {
    function.ok_or_else(|| error!(InvalidArgument, "there is no function with handle {handle}"))
}

pub fn get(handle: usize) -> Result<Function> {
    found(HELD.with_borrow(|held| held.get(&handle).cloned()), handle)
}

pub fn take(handle: usize) -> Result<Function> {
    found(HELD.with_borrow_mut(|held| held.remove(&handle)), handle)
}

pub fn expect(value: &Value) -> Result<Function> {
    match value {
        Value::Function(function) => Ok(function.clone()),
        _ => Err(error!(InvalidType, "expected a function")),
    }
}

/// Gives a block.
pub fn encode(values: &[Value]) -> Result<usize> {
    // Checked first, so that no handle is made in vain.
    let tags = values.iter().map(|value| match value {
        Value::None => Ok(tag::NONE),
        Value::Bool(_) => Ok(tag::BOOL),
        Value::Int(_) => Ok(tag::INT),
        Value::Float(_) => Ok(tag::FLOAT),
        Value::Text(_) => Ok(tag::TEXT),
        Value::Bytes(_) => Ok(tag::BYTES),
        Value::Function(_) => Ok(tag::FUNCTION),
        _ => Err(error!(InvalidType, "the host takes only numbers, text, bytes and functions")),
    });
    let mut out = Vec::new();
    for (tag, value) in tags.collect::<Result<Vec<_>>>()?.into_iter().zip(values) {
        out.push(tag);
        match value {
            Value::Bool(flag) => out.push(u8::from(*flag)),
            Value::Int(number) => put(&mut out, *number),
            Value::Float(number) => put(&mut out, *number),
            Value::Text(text) => put_blob(&mut out, text.as_bytes()),
            Value::Bytes(bytes) => put_blob(&mut out, bytes),
            Value::Function(function) => put(&mut out, give(function.clone()) as u32),
            _ => {}
        }
    }
    Ok(blocks::give(out))
}

pub fn decode(block: usize) -> Result<Vec<Value>> {
    let bytes = blocks::take(block)?;
    let (mut reader, mut values) = (Reader(&bytes), Vec::new());
    while !reader.is_empty() {
        values.push(match reader.number()? {
            tag::NONE => Value::None,
            tag::BOOL => Value::Bool(reader.number::<u8>()? != 0),
            tag::INT => Value::Int(reader.number()?),
            tag::FLOAT => Value::Float(reader.number()?),
            tag::TEXT => text(reader.blob()?)?.into(),
            tag::BYTES => reader.blob()?.to_vec().into(),
            tag::FUNCTION => take(reader.number::<u32>()? as usize)?.into(),
            other => return Err(error!(InvalidArgument, "no value has the tag {other}")),
        });
    }
    Ok(values)
}
