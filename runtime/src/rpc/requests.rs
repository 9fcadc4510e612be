//! What each kind of request does.

use std::rc::Rc;

use super::codec::{self, Packet, code};
use super::device::{Devices, Place};
use super::evaluator::{self, EVALUATOR};
use super::function::Later;
use super::handles::{Handles, Object};
use super::{Clock, Device, Function, Functions, Limits, Value};
use crate::Result;
use crate::error::{ensure, error};

const MODULE_GET_FUNCTION: &str = "tvm.rpc.server.ModuleGetFunction";
/// The attribute that says whether a device exists.
const EXISTS: i64 = 0;
const ALIGNMENT: i64 = 64;

/// The outcome of a request that had to wait.
pub enum Answer {
    Done,
    Result(Value),
    Copied(Vec<u8>),
}

/// `None` once the reply has been written.
type Started = Result<Option<Later<Answer>>>;

fn later(future: impl Future<Output = Result<Answer>> + 'static) -> Started {
    Ok(Some(Box::pin(future)))
}

/// All that a client can reach.
pub struct Endpoint {
    pub functions: Rc<Functions>,
    pub handles: Handles,
    pub devices: Devices,
    pub clock: Clock,
    pub limits: Limits,
    is_initialised: bool,
}

impl Endpoint {
    pub fn new(functions: Functions, clock: Clock, limits: Limits) -> Self {
        let (handles, devices) = (Handles::new(limits.handles), Devices::new(limits.memory));
        Self { functions: functions.into(), handles, devices, clock, limits, is_initialised: false }
    }

    /// Writes the reply, or gives what it waits for. On an error nothing has been written.
    pub fn start(&mut self, request: Packet, out: &mut Vec<u8>) -> Started {
        let value = match request {
            Packet::Init { version } => self.initialise(version)?,
            Packet::Construct { args, .. } => {
                let name = if let codec::Value::Text(name) = args[0] { name } else { "" };
                return Err(error!(NotFound, "there is no session constructor {name:?}"));
            }
            _ if !self.is_initialised => {
                return Err(error!(InvalidState, "the session has not been initialised"));
            }
            Packet::GetGlobal { name } => codec::Value::Pointer(match self.find(name) {
                Some(function) => self.handles.add(Object::Function(function))?,
                None => 0,
            }),
            Packet::Call { function, args } => return self.call(function, &args, out),
            Packet::CopyFrom { tensor, count } => return self.copy_from(&tensor, count, out),
            Packet::CopyTo { tensor, bytes } => {
                let storage = self.handles.storage(tensor.data)?;
                let range = storage.range(tensor.device, tensor.offset, bytes.len() as u64)?;
                let written = storage.write(range.start, bytes);
                return later(async move { written.await.map(|()| Answer::Done) });
            }
            Packet::Control { code: code::COPY_AMONG, args } => return self.copy_among(&args),
            Packet::Control { code: code::STREAM_SYNC, args } => {
                let (device, devices) = (self.stream(&args)?, self.devices.clone());
                return later(async move { devices.wait(device).await.map(|()| Answer::Done) });
            }
            Packet::Control { code, args } => self.control(code, &args)?,
            Packet::Shutdown | Packet::Return(_) | Packet::Exception(_) | Packet::CopyAck(_) => {
                return Err(error!(InvalidArgument, "the packet is not a request"));
            }
        };
        Packet::Return(vec![value]).encode(out);
        Ok(None)
    }

    /// On an error nothing has been written.
    pub fn reply(&mut self, answer: Answer, out: &mut Vec<u8>) -> Result<()> {
        match &answer {
            Answer::Done => Packet::Return(vec![codec::Value::None]).encode(out),
            Answer::Result(value) => self.handles.result(value)?.encode(out),
            Answer::Copied(bytes) => Packet::CopyAck(bytes).encode(out),
        }
        Ok(())
    }

    fn initialise(&mut self, version: &str) -> Result<codec::Value<'static>> {
        const OURS: &str = codec::PROTOCOL_VERSION;
        ensure!(!self.is_initialised, InvalidState, "the session has been initialised");
        ensure!(version == OURS, NotSupported, "the client speaks {version:?}, the server {OURS}");
        self.is_initialised = true;
        Ok(codec::Value::None)
    }

    /// A registered function hides a built-in one of its name.
    fn find(&self, name: &str) -> Option<Function> {
        self.functions.get(name).or_else(|| match name {
            EVALUATOR => Some(evaluator::factory(
                self.functions.clone(),
                self.devices.clone(),
                self.clock.clone(),
            )),
            MODULE_GET_FUNCTION => Some(Function::new(|args| {
                let [module, name, search_imports] = Value::exactly(args)?;
                let found = module.module()?.get(name.text()?, search_imports.int()? != 0);
                Ok(found.map_or(Value::None, Value::from))
            })),
            _ => None,
        })
    }

    fn call(&mut self, function: u64, args: &[codec::Value], out: &mut Vec<u8>) -> Started {
        let function = self.handles.function(function)?.clone();
        let args: Vec<_> =
            args.iter().map(|value| self.handles.argument(value)).collect::<Result<_>>()?;
        if function.is_plain() {
            return self.reply(Answer::Result(function.call(&args)?), out).map(|()| None);
        }
        later(async move { function.call_owned(args).await.map(Answer::Result) })
    }

    fn copy_from(&self, tensor: &codec::Tensor, count: u64, out: &mut Vec<u8>) -> Started {
        let (storage, limit) = (self.handles.storage(tensor.data)?.clone(), self.limits.packet);
        let range = storage.range(tensor.device, tensor.offset, count)?;
        ensure!(
            count <= limit,
            InvalidArgument,
            "{count} bytes are above a packet's limit of {limit}"
        );
        if let Place::Host(arena) = &storage.place {
            Packet::CopyAck(&arena.borrow().as_ref()[range]).encode(out);
            return Ok(None);
        }
        later(async move { storage.read(range).await.map(Answer::Copied) })
    }

    fn copy_among(&self, args: &[codec::Value]) -> Started {
        use codec::Value::{None, Pointer, Tensor};
        let [Tensor(from), Tensor(to), Pointer(0) | None] = args else {
            return Err(error!(InvalidArgument, "a copy takes two tensors and the default stream"));
        };
        let (from, to) = (self.handles.tensor(from)?, self.handles.tensor(to)?);
        let (given, room) = (from.range.len(), to.range.len());
        ensure!(given == room, InvalidArgument, "cannot copy {given} bytes to a tensor of {room}");
        later(async move {
            let bytes = from.storage.read(from.range.clone()).await?;
            to.storage.write(to.range.start, &bytes).await.map(|()| Answer::Done)
        })
    }

    /// The device of a request that names a stream. Each device has only its default one.
    fn stream(&self, args: &[codec::Value]) -> Result<Device> {
        use codec::Value::{Device, None, Pointer};
        match *args {
            [Device(device), Pointer(0) | None] => self.devices.driver(device).map(|_| device),
            [Device(_), Pointer(stream)] => Err(error!(NotFound, "there is no stream {stream:#x}")),
            _ => Err(error!(InvalidArgument, "expected a device and a stream")),
        }
    }

    fn allocate(&mut self, device: Device, len: u64) -> Result<codec::Value<'static>> {
        let storage = self.devices.allocate(device, len)?;
        self.handles.add(Object::Data(storage)).map(codec::Value::Pointer)
    }

    fn control(&mut self, code: i32, args: &[codec::Value]) -> Result<codec::Value<'static>> {
        use codec::Value::{DataType, Device, Int, None, Pointer, Tensor, Text};
        match (code, args) {
            (code::FREE_HANDLE, &[Pointer(handle)]) => {
                self.handles.free(handle, false).map(|()| None)
            }
            (code::FREE_DATA, &[Device(_), Pointer(handle)]) => {
                self.handles.free(handle, true).map(|()| None)
            }
            (code::GET_ATTRIBUTE, &[Device(device), Int(EXISTS)]) => {
                Ok(Int(self.devices.driver(device).is_ok().into()))
            }
            (code::GET_ATTRIBUTE, &[Device(device), Int(_)])
            | (code::SET_DEVICE, &[Device(device)]) => self.devices.driver(device).map(|_| None),
            (code::CREATE_STREAM | code::GET_STREAM, &[Device(device)]) => {
                self.devices.driver(device).map(|_| Pointer(0))
            }
            (code::FREE_STREAM | code::SET_STREAM, _) => self.stream(args).map(|_| None),
            (code::ALLOCATE, &[Device(device), Int(len), Int(alignment), DataType(_)]) => {
                ensure!(len >= 0, InvalidArgument, "cannot allocate {len} bytes");
                ensure!(
                    alignment == 0 || (alignment > 0 && ALIGNMENT % alignment == 0),
                    NotSupported,
                    "memory is aligned to {ALIGNMENT} bytes, not {alignment}"
                );
                self.allocate(device, len as u64)
            }
            (code::ALLOCATE_TENSOR, [Tensor(tensor), None | Text("" | "global")]) => {
                self.allocate(tensor.device, tensor.dtype.byte_len(&tensor.shape)?)
            }
            (code::ALLOCATE_TENSOR, [Tensor(_), Text(scope)]) => {
                Err(error!(NotSupported, "there is no memory scope {scope:?}"))
            }
            _ => Err(error!(InvalidArgument, "request {code} does not take these arguments")),
        }
    }
}
