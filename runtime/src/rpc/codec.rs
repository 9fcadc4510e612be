//! Packets and values, to and from bytes. A packet is a `u64` length, an `i32` code and a body.

#![allow(missing_docs)]

use crate::Result;
use crate::error::{ensure, error};
use crate::wire::{Reader, put, put_blob, put_sized, text};

pub const PROTOCOL_VERSION: &str = "0.8.0";

/// The largest packet that either side accepts: 4 GiB less a byte, so that it fits every `usize`.
pub const MAX_PACKET: u64 = u32::MAX as u64;

mod tag {
    pub const NONE: i32 = 0;
    pub const INT: i32 = 1;
    pub const POINTER: i32 = 4;
    pub const TEXT: i32 = 8;
    pub const BYTES: i32 = 9;
    /// The types that a call's reply names before an owned result.
    pub const OWNED_TEXT: i32 = 65;
    pub const OWNED_BYTES: i32 = 66;
}

mod code {
    pub const SHUTDOWN: i32 = 1;
    pub const INIT: i32 = 2;
    pub const CALL: i32 = 3;
    pub const RETURN: i32 = 4;
    pub const EXCEPTION: i32 = 5;
    pub const GET_GLOBAL: i32 = 9;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    None,
    Int(i64),
    Pointer(u64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Packet<'a> {
    Shutdown,
    Init { version: &'a str },
    GetGlobal { name: &'a str },
    Call { function: u64, args: Vec<Value<'a>> },
    Return(Vec<Value<'a>>),
    Exception(&'a str),
}

impl<'a> Value<'a> {
    fn encode(self, out: &mut Vec<u8>) {
        put(out, self.tag());
        match self {
            Self::None => {}
            Self::Int(number) => put(out, number),
            Self::Pointer(handle) => put(out, handle),
            Self::Text(text) => put_blob(out, text.as_bytes()),
            Self::Bytes(bytes) => put_blob(out, bytes),
        }
    }

    fn tag(self) -> i32 {
        match self {
            Self::None => tag::NONE,
            Self::Int(_) => tag::INT,
            Self::Pointer(_) => tag::POINTER,
            Self::Text(_) => tag::TEXT,
            Self::Bytes(_) => tag::BYTES,
        }
    }

    fn decode(reader: &mut Reader<'a>) -> Result<Self> {
        Ok(match reader.number()? {
            tag::NONE => Self::None,
            tag::INT => Self::Int(reader.number()?),
            tag::POINTER => Self::Pointer(reader.number()?),
            tag::TEXT => Self::Text(text(reader.blob()?)?),
            tag::BYTES => Self::Bytes(reader.blob()?),
            other => return Err(error!(NotSupported, "values with tag {other} are not supported")),
        })
    }
}

fn put_values(out: &mut Vec<u8>, values: &[Value]) {
    put(out, values.len() as i32);
    values.iter().for_each(|value| value.encode(out));
}

fn values<'a>(reader: &mut Reader<'a>) -> Result<Vec<Value<'a>>> {
    (0..reader.number::<i32>()?).map(|_| Value::decode(reader)).collect()
}

fn one_text<'a>(reader: &mut Reader<'a>) -> Result<&'a str> {
    match values(reader)?[..] {
        [Value::Text(text)] => Ok(text),
        _ => Err(error!(InvalidArgument, "the packet should hold one string")),
    }
}

impl<'a> Packet<'a> {
    /// The reply to a call: the result's type, then the result.
    pub fn result(value: Value<'a>) -> Self {
        let kind = match value {
            Value::Text(_) => tag::OWNED_TEXT,
            Value::Bytes(_) => tag::OWNED_BYTES,
            _ => value.tag(),
        };
        Self::Return(vec![Value::Int(kind.into()), value])
    }

    /// Appends the packet, with its length.
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_sized(out, |out| match self {
            Self::Shutdown => put(out, code::SHUTDOWN),
            Self::Init { version } => {
                put(out, code::INIT);
                put_blob(out, version.as_bytes());
                put_values(out, &[]);
            }
            Self::GetGlobal { name } => {
                put(out, code::GET_GLOBAL);
                put_values(out, &[Value::Text(name)]);
            }
            Self::Call { function, args } => {
                put(out, code::CALL);
                put(out, *function);
                put_values(out, args);
            }
            Self::Return(values) => {
                put(out, code::RETURN);
                put_values(out, values);
            }
            Self::Exception(message) => {
                put(out, code::EXCEPTION);
                put_values(out, &[Value::Text(message)]);
            }
        });
    }

    /// Decodes what follows a packet's length.
    pub fn decode(body: &'a [u8]) -> Result<Self> {
        let reader = &mut Reader(body);
        Ok(match reader.number()? {
            code::SHUTDOWN => Self::Shutdown,
            code::INIT => Self::Init { version: text(reader.blob()?)? },
            code::GET_GLOBAL => Self::GetGlobal { name: one_text(reader)? },
            code::CALL => Self::Call { function: reader.number()?, args: values(reader)? },
            code::RETURN => Self::Return(values(reader)?),
            code::EXCEPTION => Self::Exception(one_text(reader)?),
            other => {
                return Err(error!(NotSupported, "packets with code {other} are not supported"));
            }
        })
    }
}

/// The length of the body that follows these eight bytes.
pub fn body_len(header: [u8; 8]) -> Result<usize> {
    let len = u64::from_le_bytes(header);
    ensure!(
        len <= MAX_PACKET,
        InvalidArgument,
        "a packet of {len} bytes is above the limit of {MAX_PACKET}"
    );
    Ok(len as usize)
}
