//! Memory on the host or a device, and the tensors in it.

use std::any::Any;
use std::cell::{Cell, Ref, RefCell, RefMut};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use super::function::Later;
use super::{Completion, DataType, Device, completion};
use crate::Result;
use crate::error::{ensure, error};
use crate::memory::Arena;

/// A device other than the CPU. It has one stream, on which operations happen in order.
pub trait Driver {
    /// Gives this many bytes of the device's memory.
    fn allocate(&self, len: usize) -> Result<Box<dyn Buffer>>;

    /// Completes when all that was started on the device has finished.
    fn wait(&self, done: Completion<()>);
}

/// A device's memory, which is freed when this is dropped. The session has checked each range.
pub trait Buffer: Any {
    /// Copies bytes to the device.
    fn write(&self, offset: usize, bytes: &[u8], done: Completion<()>);

    /// Copies bytes from the device.
    fn read(&self, range: Range<usize>, done: Completion<Vec<u8>>);
}

pub(super) enum Place {
    Host(RefCell<Arena>),
    Device(Box<dyn Buffer>),
}

pub(super) struct Storage {
    pub place: Place,
    device: Device,
    len: usize,
    /// The count of a session's bytes in use, if a client allocated this.
    used: Option<Rc<Cell<u64>>>,
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Some(used) = &self.used {
            used.set(used.get() - self.len as u64);
        }
    }
}

impl Storage {
    /// The bytes that a client names, if they are all here.
    pub fn range(&self, device: Device, offset: u64, count: u64) -> Result<Range<usize>> {
        ensure!(device == self.device, InvalidArgument, "the data is on {:?}", self.device);
        let end = offset.checked_add(count).filter(|&end| end <= self.len as u64);
        let end = end.ok_or_else(|| {
            let len = self.len;
            error!(InvalidArgument, "{count} bytes at {offset} pass the end of {len} allocated")
        })?;
        Ok(offset as usize..end as usize)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Later<()> {
        let (done, written) = completion();
        match &self.place {
            Place::Host(arena) => {
                arena.borrow_mut().bytes_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
                done.finish(Ok(()));
            }
            Place::Device(buffer) => buffer.write(offset, bytes, done),
        }
        Box::pin(written)
    }

    pub async fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let (wanted, (done, read)) = (range.len(), completion());
        match &self.place {
            Place::Host(arena) => done.finish(Ok(arena.borrow().as_ref()[range].to_vec())),
            Place::Device(buffer) => buffer.read(range, done),
        }
        let bytes = read.await?;
        ensure!(
            bytes.len() == wanted,
            Internal,
            "the device gave {} of {wanted} bytes",
            bytes.len()
        );
        Ok(bytes)
    }
}

/// A session's devices, and its allowance of memory on them.
#[derive(Clone)]
pub(super) struct Devices {
    pub drivers: BTreeMap<Device, Rc<dyn Driver>>,
    pub limit: u64,
    used: Rc<Cell<u64>>,
}

impl Devices {
    pub fn new(limit: u64) -> Self {
        Self { drivers: BTreeMap::new(), limit, used: Rc::default() }
    }

    /// `None` stands for the CPU.
    pub fn driver(&self, device: Device) -> Result<Option<&Rc<dyn Driver>>> {
        let driver = self.drivers.get(&device);
        let Device { kind, id } = device;
        let exists = driver.is_some() || kind == Device::CPU.kind;
        ensure!(exists, NotFound, "there is no device {id} of type {kind}");
        Ok(driver)
    }

    pub fn allocate(&self, device: Device, len: u64) -> Result<Rc<Storage>> {
        let (driver, used, limit) = (self.driver(device)?, self.used.get(), self.limit);
        let fits = usize::try_from(len).ok().filter(|_| len <= limit.saturating_sub(used));
        let len = fits.ok_or_else(|| {
            error!(
                MemoryAllocationFailed,
                "{len} bytes, with {used} in use, are above the session's limit of {limit}"
            )
        })?;
        let place = match driver {
            Some(driver) => Place::Device(driver.allocate(len)?),
            None => Place::Host(Arena::new(len)?.into()),
        };
        self.used.set(used + len as u64);
        Ok(Rc::new(Storage { place, device, len, used: Some(self.used.clone()) }))
    }

    pub async fn wait(&self, device: Device) -> Result<()> {
        let Some(driver) = self.driver(device)? else { return Ok(()) };
        let (done, finished) = completion();
        driver.wait(done);
        finished.await
    }
}

/// A dense, row-major tensor in the session's memory. Clones share the elements.
#[derive(Clone)]
pub struct DeviceTensor {
    pub(super) storage: Rc<Storage>,
    pub(super) range: Range<usize>,
    pub(super) dtype: DataType,
    pub(super) shape: Vec<i64>,
}

impl DeviceTensor {
    /// Zeros on the CPU, aligned to 64 bytes.
    pub fn zeros(dtype: DataType, shape: &[i64]) -> Result<Self> {
        let len = usize::try_from(dtype.byte_len(shape)?).unwrap_or(usize::MAX);
        let place = Place::Host(Arena::new(len)?.into());
        let storage = Rc::new(Storage { place, device: Device::CPU, len, used: None });
        Ok(Self { storage, range: 0..len, dtype, shape: shape.into() })
    }

    /// Where it is.
    pub fn device(&self) -> Device {
        self.storage.device
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DataType {
        self.dtype
    }

    /// Its sizes.
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    fn arena(&self) -> Result<&RefCell<Arena>> {
        match &self.storage.place {
            Place::Host(arena) => Ok(arena),
            Place::Device(_) => Err(error!(InvalidArgument, "the tensor is not on the CPU")),
        }
    }

    /// The elements of a tensor on the CPU. Do not hold them past the call.
    pub fn bytes(&self) -> Result<Ref<'_, [u8]>> {
        let arena = self.arena()?.try_borrow().map_err(|_| in_use())?;
        Ok(Ref::map(arena, |arena| &arena.as_ref()[self.range.clone()]))
    }

    /// The same, to write to.
    pub fn bytes_mut(&self) -> Result<RefMut<'_, [u8]>> {
        let arena = self.arena()?.try_borrow_mut().map_err(|_| in_use())?;
        Ok(RefMut::map(arena, |arena| &mut arena.bytes_mut()[self.range.clone()]))
    }

    /// The address of the first element of a tensor on the CPU, for foreign code.
    pub fn address(&self) -> Result<*mut u8> {
        let arena = self.arena()?.try_borrow().map_err(|_| in_use())?;
        Ok(arena.start().as_ptr().wrapping_add(self.range.start))
    }

    /// The buffer of a tensor on a device, if it is a `B`, and the tensor's bytes in it.
    pub fn buffer<B: Buffer>(&self) -> Option<(&B, Range<usize>)> {
        let Place::Device(buffer) = &self.storage.place else { return None };
        Some(((&**buffer as &dyn Any).downcast_ref()?, self.range.clone()))
    }
}

fn in_use() -> crate::Error {
    error!(InvalidState, "the tensor's memory is in use as another argument")
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({:?}, {:?})", self.dtype, self.shape)
    }
}
