//! Packets and values, to and from bytes. A packet is a `u64` length, an `i32` code and a body.

#![allow(missing_docs)]

use super::{DataType, Device};
use crate::Result;
use crate::error::{ensure, error};
use crate::wire::{Reader, put, put_blob, put_sized, text};

pub const PROTOCOL_VERSION: &str = "0.8.0";

/// The largest packet that either side accepts: 4 GiB less a byte, so that it fits every `usize`.
pub const MAX_PACKET: u64 = u32::MAX as u64;
pub const MAX_VALUES: i32 = 4096;
pub const MAX_DIMENSIONS: i32 = 64;

pub mod tag {
    pub const NONE: i32 = 0;
    pub const INT: i32 = 1;
    pub const BOOL: i32 = 2;
    pub const FLOAT: i32 = 3;
    pub const POINTER: i32 = 4;
    pub const DATA_TYPE: i32 = 5;
    pub const DEVICE: i32 = 6;
    pub const TENSOR: i32 = 7;
    pub const TEXT: i32 = 8;
    pub const BYTES: i32 = 9;
    pub const SMALL_TEXT: i32 = 11;
    pub const SMALL_BYTES: i32 = 12;
    pub const OWNED_TEXT: i32 = 65;
    pub const OWNED_BYTES: i32 = 66;
    pub const FUNCTION: i32 = 68;
    pub const OWNED_TENSOR: i32 = 70;
    pub const MODULE: i32 = 73;
    pub const OBJECT: i32 = 115;
}

pub mod code {
    pub const SHUTDOWN: i32 = 1;
    pub const INIT: i32 = 2;
    pub const CALL: i32 = 3;
    pub const RETURN: i32 = 4;
    pub const EXCEPTION: i32 = 5;
    pub const COPY_FROM: i32 = 6;
    pub const COPY_TO: i32 = 7;
    pub const COPY_ACK: i32 = 8;
    pub const GET_GLOBAL: i32 = 9;
    pub const FREE_HANDLE: i32 = 10;
    pub const SET_DEVICE: i32 = 11;
    pub const GET_ATTRIBUTE: i32 = 12;
    pub const ALLOCATE: i32 = 13;
    pub const FREE_DATA: i32 = 14;
    pub const STREAM_SYNC: i32 = 15;
    pub const COPY_AMONG: i32 = 16;
    pub const ALLOCATE_TENSOR: i32 = 17;
    pub const CREATE_STREAM: i32 = 18;
    pub const FREE_STREAM: i32 = 19;
    pub const SET_STREAM: i32 = 20;
    pub const GET_STREAM: i32 = 21;
}

/// A tensor in the server's memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub data: u64,
    pub device: Device,
    pub dtype: DataType,
    pub shape: Vec<i64>,
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    None,
    Int(i64),
    Bool(bool),
    Float(f64),
    Pointer(u64),
    DataType(DataType),
    Device(Device),
    Tensor(Tensor),
    Text(&'a str),
    Bytes(&'a [u8]),
    Module(u64),
    Object(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Packet<'a> {
    Shutdown,
    Init {
        version: &'a str,
    },
    /// An `Init` that asks for a special kind of session.
    Construct {
        version: &'a str,
        args: Vec<Value<'a>>,
    },
    GetGlobal {
        name: &'a str,
    },
    Call {
        function: u64,
        args: Vec<Value<'a>>,
    },
    CopyFrom {
        tensor: Tensor,
        count: u64,
    },
    CopyTo {
        tensor: Tensor,
        bytes: &'a [u8],
    },
    /// One of the codes from `FREE_HANDLE` up, which all take a list of values.
    Control {
        code: i32,
        args: Vec<Value<'a>>,
    },
    Return(Vec<Value<'a>>),
    Exception(&'a str),
    CopyAck(&'a [u8]),
}

fn put_dtype(out: &mut Vec<u8>, dtype: DataType) {
    put(out, [dtype.code, dtype.bits]);
    put(out, dtype.lanes);
}

fn dtype(reader: &mut Reader) -> Result<DataType> {
    Ok(DataType { code: reader.number()?, bits: reader.number()?, lanes: reader.number()? })
}

fn device(reader: &mut Reader) -> Result<Device> {
    Ok(Device::new(reader.number()?, reader.number()?))
}

fn count(reader: &mut Reader, limit: i32, what: &str) -> Result<i32> {
    let count = reader.number()?;
    ensure!((0..=limit).contains(&count), InvalidArgument, "{count} {what}; the limit is {limit}");
    Ok(count)
}

impl Tensor {
    fn encode(&self, out: &mut Vec<u8>) {
        put(out, self.data);
        put(out, [self.device.kind, self.device.id, self.shape.len() as i32]);
        put_dtype(out, self.dtype);
        self.shape.iter().for_each(|&size| put(out, size));
        put(out, self.offset);
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let (data, device) = (reader.number()?, device(reader)?);
        let (rank, dtype) = (count(reader, MAX_DIMENSIONS, "dimensions")?, dtype(reader)?);
        let shape = (0..rank).map(|_| reader.number()).collect::<Result<_>>()?;
        Ok(Self { data, device, dtype, shape, offset: reader.number()? })
    }
}

impl<'a> Value<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        put(out, self.tag());
        match *self {
            Self::None => {}
            Self::Int(number) => put(out, number),
            Self::Bool(flag) => put(out, i64::from(flag)),
            Self::Float(number) => put(out, number),
            Self::Pointer(handle) | Self::Module(handle) => put(out, handle),
            Self::DataType(dtype) => {
                put_dtype(out, dtype);
                put(out, 0u32);
            }
            Self::Device(device) => put(out, [device.kind, device.id]),
            Self::Tensor(ref tensor) => tensor.encode(out),
            Self::Text(text) => put_blob(out, text.as_bytes()),
            Self::Bytes(bytes) => put_blob(out, bytes),
            Self::Object(handle) => {
                put(out, tag::OBJECT);
                put(out, handle);
            }
        }
    }

    fn tag(&self) -> i32 {
        match self {
            Self::None => tag::NONE,
            Self::Int(_) => tag::INT,
            Self::Bool(_) => tag::BOOL,
            Self::Float(_) => tag::FLOAT,
            Self::Pointer(_) => tag::POINTER,
            Self::DataType(_) => tag::DATA_TYPE,
            Self::Device(_) => tag::DEVICE,
            Self::Tensor(_) => tag::TENSOR,
            Self::Text(_) => tag::TEXT,
            Self::Bytes(_) => tag::BYTES,
            Self::Module(_) => tag::MODULE,
            Self::Object(_) => tag::OBJECT,
        }
    }

    fn decode(reader: &mut Reader<'a>) -> Result<Self> {
        let unknown = |tag| error!(NotSupported, "values with tag {tag} are not supported");
        Ok(match reader.number()? {
            tag::NONE => Self::None,
            tag::INT => Self::Int(reader.number()?),
            tag::BOOL => Self::Bool(reader.number::<i64>()? != 0),
            tag::FLOAT => Self::Float(reader.number()?),
            tag::POINTER => Self::Pointer(reader.number()?),
            tag::DATA_TYPE => Self::DataType(dtype(&mut Reader(reader.take(8)?))?),
            tag::DEVICE => Self::Device(device(reader)?),
            tag::TENSOR => Self::Tensor(Tensor::decode(reader)?),
            tag::TEXT => Self::Text(text(reader.blob()?)?),
            tag::BYTES => Self::Bytes(reader.blob()?),
            tag::MODULE => Self::Module(reader.number()?),
            // An object is followed by a second tag, which is the one that counts.
            tag::SMALL_TEXT
            | tag::SMALL_BYTES
            | tag::OWNED_TEXT
            | tag::OWNED_BYTES
            | tag::OBJECT => match reader.number()? {
                tag::OWNED_TEXT => Self::Text(text(reader.blob()?)?),
                tag::OWNED_BYTES => Self::Bytes(reader.blob()?),
                tag::OBJECT => Self::Object(reader.number()?),
                other => return Err(unknown(other)),
            },
            other => return Err(unknown(other)),
        })
    }
}

fn put_values(out: &mut Vec<u8>, values: &[Value]) {
    put(out, values.len() as i32);
    values.iter().for_each(|value| value.encode(out));
}

fn values<'a>(reader: &mut Reader<'a>) -> Result<Vec<Value<'a>>> {
    (0..count(reader, MAX_VALUES, "values")?).map(|_| Value::decode(reader)).collect()
}

fn one_text<'a>(reader: &mut Reader<'a>) -> Result<&'a str> {
    match values(reader)?[..] {
        [Value::Text(text)] => Ok(text),
        _ => Err(error!(InvalidArgument, "the packet should hold one string")),
    }
}

impl<'a> Packet<'a> {
    /// The reply to a call whose result is not an object: the result's type, then the result.
    pub fn result(value: Value<'a>) -> Self {
        let kind = match value {
            Value::Text(_) => tag::OWNED_TEXT,
            Value::Bytes(_) => tag::OWNED_BYTES,
            _ => value.tag(),
        };
        Self::Return(vec![Value::Int(kind.into()), value])
    }

    fn code(&self) -> i32 {
        match self {
            Self::Shutdown => code::SHUTDOWN,
            Self::Init { .. } | Self::Construct { .. } => code::INIT,
            Self::GetGlobal { .. } => code::GET_GLOBAL,
            Self::Call { .. } => code::CALL,
            Self::CopyFrom { .. } => code::COPY_FROM,
            Self::CopyTo { .. } => code::COPY_TO,
            Self::Control { code, .. } => *code,
            Self::Return(_) => code::RETURN,
            Self::Exception(_) => code::EXCEPTION,
            Self::CopyAck(_) => code::COPY_ACK,
        }
    }

    /// Appends the packet, with its length.
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_sized(out, |out| {
            put(out, self.code());
            match self {
                Self::Shutdown => {}
                Self::Init { version } => {
                    put_blob(out, version.as_bytes());
                    put_values(out, &[]);
                }
                Self::Construct { version, args } => {
                    put_blob(out, version.as_bytes());
                    put_values(out, args);
                }
                Self::GetGlobal { name: text } | Self::Exception(text) => {
                    put_values(out, &[Value::Text(text)]);
                }
                Self::Call { function, args } => {
                    put(out, *function);
                    put_values(out, args);
                }
                Self::CopyFrom { tensor, count } => {
                    tensor.encode(out);
                    put(out, *count);
                }
                Self::CopyTo { tensor, bytes } => {
                    tensor.encode(out);
                    put_blob(out, bytes);
                }
                Self::Control { args: values, .. } | Self::Return(values) => {
                    put_values(out, values)
                }
                Self::CopyAck(bytes) => out.extend_from_slice(bytes),
            }
        });
    }

    /// Decodes what follows a packet's length.
    pub fn decode(body: &'a [u8]) -> Result<Self> {
        let reader = &mut Reader(body);
        let packet = match reader.number()? {
            code::SHUTDOWN => Self::Shutdown,
            code::INIT => match (text(reader.blob()?)?, values(reader)?) {
                (version, args) if args.is_empty() => Self::Init { version },
                (version, args) => Self::Construct { version, args },
            },
            code::GET_GLOBAL => Self::GetGlobal { name: one_text(reader)? },
            code::CALL => Self::Call { function: reader.number()?, args: values(reader)? },
            code::COPY_FROM => {
                Self::CopyFrom { tensor: Tensor::decode(reader)?, count: reader.number()? }
            }
            code::COPY_TO => {
                Self::CopyTo { tensor: Tensor::decode(reader)?, bytes: reader.blob()? }
            }
            code @ code::FREE_HANDLE..=code::GET_STREAM => {
                Self::Control { code, args: values(reader)? }
            }
            code::RETURN => Self::Return(values(reader)?),
            code::EXCEPTION => Self::Exception(one_text(reader)?),
            code::COPY_ACK => Self::CopyAck(std::mem::take(&mut reader.0)),
            other => {
                return Err(error!(NotSupported, "packets with code {other} are not supported"));
            }
        };
        ensure!(reader.is_empty(), InvalidArgument, "{} bytes follow the packet", reader.0.len());
        Ok(packet)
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
