//! What a client holds, by number, and values to and from their form on the wire.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::codec::{self, Packet, tag};
use super::device::Storage;
use super::{DeviceTensor, Function, Module, Value};
use crate::Result;
use crate::error::{ensure, error};

pub enum Object {
    Function(Function),
    Module(Module),
    /// Memory that the client allocated, and frees as data.
    Data(Rc<Storage>),
    /// Memory that a function returned, which the client frees as a handle.
    Tensor(Rc<Storage>),
}

/// A number is never used twice, so a stale handle cannot reach a newer object.
pub struct Handles {
    objects: BTreeMap<u64, Object>,
    last: u64,
    pub limit: usize,
}

fn is_no(handle: u64, kind: &str) -> crate::Error {
    error!(NotFound, "handle {handle:#x} is no {kind} of this session")
}

impl Handles {
    pub fn new(limit: usize) -> Self {
        Self { objects: BTreeMap::new(), last: 0, limit }
    }

    pub fn add(&mut self, object: Object) -> Result<u64> {
        let limit = self.limit;
        ensure!(
            self.objects.len() < limit,
            MemoryAllocationFailed,
            "the session holds its limit of {limit} handles"
        );
        self.last += 1;
        self.objects.insert(self.last, object);
        Ok(self.last)
    }

    pub fn free(&mut self, handle: u64, as_data: bool) -> Result<()> {
        match self.objects.get(&handle) {
            Some(object) if matches!(object, Object::Data(_)) == as_data => {
                self.objects.remove(&handle);
                Ok(())
            }
            _ => Err(is_no(handle, if as_data { "allocation" } else { "object" })),
        }
    }

    pub fn clear(&mut self) {
        self.objects.clear();
    }

    pub fn function(&self, handle: u64) -> Result<&Function> {
        match self.objects.get(&handle) {
            Some(Object::Function(function)) => Ok(function),
            _ => Err(is_no(handle, "function")),
        }
    }

    pub fn storage(&self, handle: u64) -> Result<&Rc<Storage>> {
        match self.objects.get(&handle) {
            Some(Object::Data(storage) | Object::Tensor(storage)) => Ok(storage),
            _ => Err(is_no(handle, "allocation")),
        }
    }

    pub fn tensor(&self, tensor: &codec::Tensor) -> Result<DeviceTensor> {
        let storage = self.storage(tensor.data)?.clone();
        let len = tensor.dtype.byte_len(&tensor.shape)?;
        let range = storage.range(tensor.device, tensor.offset, len)?;
        Ok(DeviceTensor { storage, range, dtype: tensor.dtype, shape: tensor.shape.clone() })
    }

    pub fn argument(&self, value: &codec::Value) -> Result<Value> {
        Ok(match *value {
            codec::Value::None => Value::None,
            codec::Value::Bool(flag) => flag.into(),
            codec::Value::Int(number) => number.into(),
            codec::Value::Float(number) => number.into(),
            codec::Value::Pointer(number) => Value::Pointer(number),
            codec::Value::DataType(dtype) => Value::DataType(dtype),
            codec::Value::Device(device) => Value::Device(device),
            codec::Value::Text(text) => text.into(),
            codec::Value::Bytes(bytes) => bytes.to_vec().into(),
            codec::Value::Tensor(ref tensor) => self.tensor(tensor)?.into(),
            codec::Value::Module(handle) | codec::Value::Object(handle) => {
                match (self.objects.get(&handle), value) {
                    (Some(Object::Module(module)), _) => module.clone().into(),
                    (Some(Object::Function(function)), codec::Value::Object(_)) => {
                        function.clone().into()
                    }
                    _ => return Err(is_no(handle, "module")),
                }
            }
        })
    }

    /// The reply to a call. An object in it is one more reference for the client to free.
    pub fn result<'a>(&mut self, value: &'a Value) -> Result<Packet<'a>> {
        let kind = |tag: i32| codec::Value::Int(tag.into());
        let mut held = |tag, object| {
            Ok(Packet::Return(vec![kind(tag), codec::Value::Pointer(self.add(object)?)]))
        };
        Ok(Packet::result(match *value {
            Value::None => codec::Value::None,
            Value::Bool(flag) => codec::Value::Bool(flag),
            Value::Int(number) => codec::Value::Int(number),
            Value::Float(number) => codec::Value::Float(number),
            Value::Pointer(number) => codec::Value::Pointer(number),
            Value::DataType(dtype) => codec::Value::DataType(dtype),
            Value::Device(device) => codec::Value::Device(device),
            Value::Text(ref text) => codec::Value::Text(text),
            Value::Bytes(ref bytes) => codec::Value::Bytes(bytes),
            Value::Function(ref function) => {
                return held(tag::FUNCTION, Object::Function(function.clone()));
            }
            Value::Module(ref module) => return held(tag::MODULE, Object::Module(module.clone())),
            Value::Tensor(ref tensor) => {
                let data = self.add(Object::Tensor(tensor.storage.clone()))?;
                let described = codec::Value::Tensor(codec::Tensor {
                    data,
                    device: tensor.device(),
                    dtype: tensor.dtype,
                    shape: tensor.shape.clone(),
                    offset: tensor.range.start as u64,
                });
                let owner = codec::Value::Pointer(data);
                return Ok(Packet::Return(vec![kind(tag::OWNED_TENSOR), described, owner]));
            }
        }))
    }
}
