//! `load_module`: shared libraries of CPU kernels that TVM compiled, run without TVM.

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use opgauge_runtime::internal::codec::tag;
use opgauge_runtime::rpc::{DeviceTensor, Function, Functions, Module, Value};

use super::backends::function;
use super::files::Folder;

/// TVM's `TVMFFIAny`.
#[derive(Default)]
#[repr(C)]
struct Any {
    tag: i32,
    padding: u32,
    value: u64,
}

/// DLPack's `DLTensor`.
#[repr(C)]
struct DlTensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    offset: u64,
}

#[repr(C)]
struct TaskGroup {
    barrier: *mut c_void,
    tasks: i32,
}

type Kernel = unsafe extern "C" fn(*mut c_void, *const Any, i32, *mut Any) -> c_int;
type Task = unsafe extern "C" fn(c_int, *mut TaskGroup, *mut c_void) -> c_int;

const WORKSPACE_ALIGNMENT: usize = 64;

thread_local! {
    static RAISED: RefCell<Option<String>> = const { RefCell::new(None) };
    /// A kernel that fails does not free its own.
    static WORKSPACES: RefCell<HashMap<*mut u8, Layout>> = RefCell::default();
}

/// # Safety
/// `kind` and each of the `count` parts is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn TVMFFIErrorSetRaisedFromCStrParts(
    kind: *const c_char,
    parts: *const *const c_char,
    count: i32,
) {
    let text = |start: *const c_char| {
        // SAFETY: the caller's promise.
        (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy())
    };
    // SAFETY: as above.
    let parts = (0..count.max(0) as usize).filter_map(|index| text(unsafe { *parts.add(index) }));
    let message: String = parts.collect();
    RAISED.set(Some(format!("{}: {message}", text(kind).unwrap_or("Error".into()))));
}

/// # Safety
/// Each is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn TVMFFIErrorSetRaisedFromCStr(kind: *const c_char, message: *const c_char) {
    // SAFETY: the caller's promise.
    unsafe { TVMFFIErrorSetRaisedFromCStrParts(kind, &message, 1) }
}

/// A parallel loop runs as one task, so a barrier has nobody to wait for.
unsafe extern "C" fn launch(task: Task, data: *mut c_void, _tasks: c_int) -> c_int {
    // SAFETY: the kernel gives a task with the data that belongs to it.
    unsafe { task(0, &mut TaskGroup { barrier: null_mut(), tasks: 1 }, data) }
}

extern "C" fn barrier(_task: c_int, _group: *mut TaskGroup) -> c_int {
    0
}

extern "C" fn allocate(_kind: c_int, _id: c_int, len: u64, _code: c_int, _bits: c_int) -> *mut u8 {
    let len = usize::try_from(len).unwrap_or(usize::MAX).max(1);
    let Ok(layout) = Layout::from_size_align(len, WORKSPACE_ALIGNMENT) else { return null_mut() };
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc(layout) };
    if !start.is_null() {
        WORKSPACES.with_borrow_mut(|live| live.insert(start, layout));
    }
    start
}

extern "C" fn free(_kind: c_int, _id: c_int, start: *mut u8) -> c_int {
    WORKSPACES.with_borrow_mut(|live| live.remove(&start)).map_or(-1, |layout| {
        // SAFETY: `allocate` made it with this layout.
        unsafe { alloc::dealloc(start, layout) };
        0
    })
}

pub fn offer(functions: &mut Functions, folder: Folder, allow_code: bool) {
    let load_module = move |args: &[Value]| {
        ensure!(allow_code, "the server loads modules only with --allow-code");
        let [name] = Value::exactly(args)?;
        let name = name.text()?;
        let library = Rc::new(load(&folder, name).with_context(|| name.to_owned())?);
        Ok(Module::new(move |name| find(&library, name)).into())
    };
    functions.set("tvm.rpc.server.load_module", function(load_module));
}

fn load(folder: &Folder, name: &str) -> Result<Library> {
    // The loader knows a library by its path, and would give the old one after a new upload.
    let path = folder.file(name)?;
    let alias =
        tempfile::Builder::new().make_in(&folder.path, |alias| std::fs::hard_link(&path, alias))?;
    // SAFETY: with `--allow-code` the client is trusted, and only this session's process is at stake.
    let library =
        unsafe { Library::new(alias.path()) }.context("it cannot be loaded as a shared library")?;
    // SAFETY: only the symbol's presence is looked at.
    let has_blob = unsafe { library.get::<*const u8>("__tvm_ffi__library_bin") }.is_ok();
    ensure!(
        !has_blob,
        "it holds device code or a Relax program, and only CPU kernels can be loaded"
    );
    let services = [
        ("__TVMBackendParallelLaunch", launch as *const ()),
        ("__TVMBackendParallelBarrier", barrier as *const ()),
        ("__TVMBackendAllocWorkspace", allocate as *const ()),
        ("__TVMBackendFreeWorkspace", free as *const ()),
    ];
    for (name, service) in services {
        // SAFETY: in TVM's libraries a symbol of this name is a slot for a function of that type.
        let _ = unsafe { library.get::<*mut *const ()>(name).map(|slot| slot.write(service)) };
    }
    // Naming them here keeps them in the program, which `build.rs` makes export them.
    std::hint::black_box([
        TVMFFIErrorSetRaisedFromCStr as *const (),
        TVMFFIErrorSetRaisedFromCStrParts as *const (),
    ]);
    Ok(library)
}

fn find(library: &Rc<Library>, name: &str) -> Option<Function> {
    let symbol = format!("__tvm_ffi_{}", name.strip_prefix("__tvm_ffi_").unwrap_or(name));
    // SAFETY: TVM gives that prefix to functions of this type.
    let kernel = *unsafe { library.get::<Kernel>(symbol.as_str()) }.ok()?;
    let library = library.clone();
    Some(function(move |args| call(&library, kernel, args)))
}

/// The description of a tensor, and the strides that it points to.
fn describe(tensor: &DeviceTensor) -> Result<(DlTensor, Vec<i64>)> {
    let (shape, dtype, device) = (tensor.shape(), tensor.dtype(), tensor.device());
    let stride =
        |dim: usize| shape[dim + 1..].iter().fold(1i64, |all, &size| all.wrapping_mul(size));
    let strides: Vec<_> = (0..shape.len()).map(stride).collect();
    let described = DlTensor {
        data: tensor.address()?,
        device: [device.kind, device.id],
        rank: shape.len() as i32,
        code: dtype.code,
        bits: dtype.bits,
        lanes: dtype.lanes,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        offset: 0,
    };
    Ok((described, strides))
}

/// Takes the library to keep it loaded.
fn call(_: &Library, kernel: Kernel, args: &[Value]) -> Result<Value> {
    let tensors = args.iter().filter_map(|value| value.tensor().ok()).map(describe);
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let mut addresses = tensors.iter().map(|(tensor, _)| (&raw const *tensor).expose_provenance());
    let pack = |value: &Value| {
        let (tag, value) = match *value {
            Value::None => (tag::NONE, 0),
            Value::Bool(flag) => (tag::BOOL, flag.into()),
            Value::Int(number) => (tag::INT, number as u64),
            Value::Float(number) => (tag::FLOAT, number.to_bits()),
            Value::Tensor(_) => (tag::TENSOR, addresses.next().unwrap_or(0) as u64),
            _ => bail!("a kernel takes tensors and numbers"),
        };
        Ok(Any { tag, padding: 0, value })
    };
    let (packed, mut result) = (args.iter().map(pack).collect::<Result<Vec<_>>>()?, Any::default());
    // SAFETY: all that the arguments point to outlives the call, and the kernel checks their shapes.
    if unsafe { kernel(null_mut(), packed.as_ptr(), packed.len() as i32, &mut result) } != 0 {
        let left: Vec<_> = WORKSPACES.with_borrow(|live| live.keys().copied().collect());
        left.into_iter().for_each(|start| _ = free(0, 0, start));
        bail!(RAISED.take().unwrap_or_else(|| "the kernel failed without a message".into()));
    }
    Ok(match result.tag {
        tag::NONE => Value::None,
        tag::BOOL => Value::Bool(result.value != 0),
        tag::INT => Value::Int(result.value as i64),
        tag::FLOAT => Value::Float(f64::from_bits(result.value)),
        other => bail!("the kernel gave a value of type {other}, which cannot be sent"),
    })
}
