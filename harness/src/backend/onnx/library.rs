//! The C library of ONNX Runtime.

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Context, anyhow};
use opgauge_runtime::{Tensor, TensorMeta};
use ort_sys::ONNXTensorElementDataType::{self, *};
use ort_sys::{
    GraphOptimizationLevel, OrtAllocatorType, OrtApi, OrtApiBase, OrtEnv, OrtErrorCode,
    OrtLoggingLevel, OrtMemType, OrtMemoryInfo, OrtSession, OrtStatusPtr, OrtValue,
};

use crate::format::onnx::dtype_code;
use crate::tensor::dtype::ALL;

const API_VERSION: u32 = 17;
const WITHOUT_PASSES: &CStr = c"optimization.disable_specified_optimizers";

const ELEMENT_TYPES: [ONNXTensorElementDataType; 11] = [
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
];

#[derive(Debug)]
pub struct Error {
    /// It has no kernel for the model.
    pub is_missing: bool,
    pub message: String,
}

impl<E: std::fmt::Display> From<E> for Error {
    fn from(why: E) -> Self {
        Self { is_missing: false, message: why.to_string() }
    }
}

type Result<T> = std::result::Result<T, Error>;

/// An object of the library's, which is released when this is dropped.
struct Owned<T>(*mut T, unsafe extern "system" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the function is the one for this type, and takes null too.
        unsafe { (self.1)(self.0) }
    }
}

/// It stays loaded until the process ends.
pub struct Library {
    api: &'static OrtApi,
    environment: *mut OrtEnv,
    memory: *mut OrtMemoryInfo,
    pub version: String,
}

pub struct Session<'a> {
    library: &'a Library,
    session: Owned<OrtSession>,
}

impl Library {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // SAFETY: it is the library of the user's wheel, which is never unloaded. The symbol has this type in every version.
        let (api, version) = unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path)?));
            let base = &*library
                .get::<unsafe extern "system" fn() -> *const OrtApiBase>(c"OrtGetApiBase")?(
            );
            (
                (base.GetApi)(API_VERSION).as_ref(),
                CStr::from_ptr((base.GetVersionString)()).to_string_lossy(),
            )
        };
        let api = api.with_context(|| format!("ONNX Runtime {version} is too old"))?;
        let mut library =
            Self { api, environment: null_mut(), memory: null_mut(), version: version.into() };
        library.start().map_err(|error| anyhow!(error.message))?;
        Ok(library)
    }

    fn start(&mut self) -> Result<()> {
        let (api, quiet) = (self.api, OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL);
        // SAFETY: each pointer is to a live value of the type that the function takes.
        unsafe {
            let status = (api.CreateEnv)(quiet, c"opgauge".as_ptr(), &mut self.environment);
            self.check(status)?;
            self.check((api.DisableTelemetryEvents)(self.environment))?;
            let (kind, usual) =
                (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
            let status = (api.CreateCpuMemoryInfo)(kind, usual, &mut self.memory);
            self.check(status)
        }
    }

    fn check(&self, OrtStatusPtr(status): OrtStatusPtr) -> Result<()> {
        if status.is_null() {
            return Ok(());
        }
        let status = Owned(status, self.api.ReleaseStatus);
        // SAFETY: a call has just given the status, and its message is copied before that is released.
        Err(unsafe {
            Error {
                is_missing: (self.api.GetErrorCode)(status.0) == OrtErrorCode::ORT_NOT_IMPLEMENTED,
                message: CStr::from_ptr((self.api.GetErrorMessage)(status.0))
                    .to_string_lossy()
                    .into(),
            }
        })
    }

    /// With every optimization but the `disabled` passes, which semicolons part. `None` turns all off.
    pub fn load(&self, model: &[u8], disabled: Option<&str>) -> Result<Session<'_>> {
        let api = self.api;
        let (mut options, mut session) =
            (Owned(null_mut(), api.ReleaseSessionOptions), Owned(null_mut(), api.ReleaseSession));
        // SAFETY: each pointer is to a live value of the type that the function takes, and the model is copied.
        unsafe {
            self.check((api.CreateSessionOptions)(&mut options.0))?;
            self.check((api.SetIntraOpNumThreads)(options.0, 1))?;
            self.check(match disabled {
                Some(names) => (api.AddSessionConfigEntry)(
                    options.0,
                    WITHOUT_PASSES.as_ptr(),
                    CString::new(names)?.as_ptr(),
                ),
                None => (api.SetSessionGraphOptimizationLevel)(
                    options.0,
                    GraphOptimizationLevel::ORT_DISABLE_ALL,
                ),
            })?;
            self.check((api.CreateSessionFromArray)(
                self.environment,
                model.as_ptr().cast(),
                model.len(),
                options.0,
                &mut session.0,
            ))?;
        }
        Ok(Session { library: self, session })
    }

    /// The value lies over `storage`, which must outlive it.
    fn lend(&self, tensor: &Tensor, storage: &mut Vec<u128>) -> Result<Owned<OrtValue>> {
        let (meta, bytes) = (tensor.meta(), tensor.bytes());
        let kind = ELEMENT_TYPES.into_iter().find(|&it| it as i32 == dtype_code(meta.dtype()));
        let sizes: Vec<_> = meta.sizes().iter().map(|&size| size as i64).collect();
        let (kind, mut value) =
            (kind.ok_or("an input has no ONNX dtype")?, Owned(null_mut(), self.api.ReleaseValue));
        storage.resize(bytes.len() / size_of::<u128>() + 1, 0);
        let data = storage.as_mut_ptr().cast::<u8>();
        // SAFETY: the storage has room for the bytes and is aligned for any dtype, and the sizes describe them.
        self.check(unsafe {
            data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            let create = self.api.CreateTensorWithDataAsOrtValue;
            create(
                self.memory,
                data.cast(),
                bytes.len(),
                sizes.as_ptr(),
                sizes.len(),
                kind,
                &mut value.0,
            )
        })?;
        Ok(value)
    }

    fn copy(&self, value: &Owned<OrtValue>) -> Result<Tensor> {
        let (api, mut form) = (self.api, Owned(null_mut(), self.api.ReleaseTensorTypeAndShapeInfo));
        let (mut kind, mut rank, mut data) =
            (ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, 0, null_mut());
        // SAFETY: a run has just given the value. Its data has as many bytes as its dtype and sizes say.
        unsafe {
            self.check((api.GetTensorTypeAndShape)(value.0, &mut form.0))?;
            self.check((api.GetTensorElementType)(form.0, &mut kind))?;
            self.check((api.GetDimensionsCount)(form.0, &mut rank))?;
            let mut sizes = vec![0; rank];
            self.check((api.GetDimensions)(form.0, sizes.as_mut_ptr(), rank))?;
            self.check((api.GetTensorMutableData)(value.0, &mut data))?;
            let dtype = ALL
                .iter()
                .find(|&it| dtype_code(it) == kind as i32)
                .ok_or("an output has an unknown dtype")?;
            let meta = TensorMeta::new(
                dtype,
                &sizes.iter().map(|&size| size as usize).collect::<Vec<_>>(),
            )?;
            let bytes = if data.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(data.cast(), meta.byte_len())
            };
            Ok(Tensor::from_bytes(meta, bytes.to_vec())?)
        }
    }
}

fn names(start: &str, count: usize) -> Vec<String> {
    (0..count).map(|position| format!("{start}{position}\0")).collect()
}

impl Session<'_> {
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (library, session, mut count) = (self.library, self.session.0, 0);
        // SAFETY: the session is live.
        library.check(unsafe { (library.api.SessionGetOutputCount)(session, &mut count) })?;
        let mut storage = vec![Vec::new(); inputs.len()];
        let lent =
            inputs.iter().zip(&mut storage).map(|(tensor, storage)| library.lend(tensor, storage));
        let lent = lent.collect::<Result<Vec<_>>>()?;
        let given: Vec<_> = lent.iter().map(|value| value.0.cast_const()).collect();
        let names = [names("x", inputs.len()), names("y", count)];
        let [from, to] = names
            .each_ref()
            .map(|all| all.iter().map(|it| it.as_ptr().cast::<c_char>()).collect::<Vec<_>>());
        let mut made = vec![null_mut(); count];
        // SAFETY: each list has the length that is passed with it, and each name ends in a zero.
        let status = unsafe {
            (library.api.Run)(
                session,
                null(),
                from.as_ptr(),
                given.as_ptr(),
                given.len(),
                to.as_ptr(),
                count,
                made.as_mut_ptr(),
            )
        };
        let made: Vec<_> =
            made.into_iter().map(|value| Owned(value, library.api.ReleaseValue)).collect();
        library.check(status)?;
        made.iter().map(|value| library.copy(value)).collect()
    }
}
