//! The functions that a plugin's kernel calls. Each type here mirrors one in `opgauge.h`.

use std::cell::OnceCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use crate::error::{ensure, error};
use crate::tensor::Dims;
use crate::{
    DType, Error, ErrorCode, KernelContext, MAX_RANK, Result, Scalar, TensorMeta, TensorView,
};

pub type PluginKernel = unsafe extern "C" fn(*mut c_void);
pub type Entry = unsafe extern "C" fn(PluginKernel, *const Host, *const State);
type Answer<'a, T> = &'a mut MaybeUninit<T>;

const TEMP_ALIGNMENT: usize = 64;
/// For a method whose memory has no poison.
const TEMP_POISON: u8 = 0x7b;

#[repr(C)]
pub struct Host {
    is_none: extern "C" fn(&State, c_int, Answer<c_int>) -> c_int,
    number: extern "C" fn(&State, c_int, Answer<Number>) -> c_int,
    list: extern "C" fn(&State, c_int, c_int, Answer<List>) -> c_int,
    tensor:
        unsafe extern "C" fn(&State, c_int, i64, c_int, c_int, *const i64, Answer<Tensor>) -> c_int,
    temp: extern "C" fn(&State, usize, Answer<*mut u8>) -> c_int,
    fail: unsafe extern "C" fn(&State, c_int, *const c_char) -> c_int,
}

#[repr(C)]
struct Tensor {
    data: *mut u8,
    dtype: i32,
    rank: i32,
    count: i64,
    sizes: [i64; MAX_RANK],
    strides: [i64; MAX_RANK],
}

#[repr(C)]
struct Number {
    dtype: i32,
    integer: i64,
    real: f64,
}

#[repr(C)]
struct List {
    data: *const c_void,
    count: i64,
}

pub struct State<'a> {
    context: &'a KernelContext<'a>,
    failure: OnceCell<Error>,
}

/// Runs a kernel. Its `longjmp` starts and ends inside the plugin, so it crosses no frame of ours.
///
/// # Safety
/// Both functions must be as `og_register` passes them, from a library that is still loaded.
pub unsafe fn call(entry: Entry, kernel: PluginKernel, context: &KernelContext) -> Result<()> {
    static HOST: Host = Host { is_none, number, list, tensor, temp, fail };
    let state = State { context, failure: OnceCell::new() };
    // SAFETY: by the caller's promise.
    unsafe { entry(kernel, &HOST, &state) };
    state.failure.into_inner().map_or(Ok(()), Err)
}

impl State<'_> {
    fn stop(&self, error: Error) -> c_int {
        self.failure.get_or_init(|| error);
        1
    }

    fn reply<T>(&self, answer: Answer<T>, result: Result<T>) -> c_int {
        result.map(|value| answer.write(value)).map_or_else(|error| self.stop(error), |_| 0)
    }
}

/// A negative number becomes one that no call has.
fn position(arg: c_int) -> usize {
    arg as usize
}

extern "C" fn is_none(state: &State, arg: c_int, answer: Answer<c_int>) -> c_int {
    let present = state.context.optional(position(arg), |_, _| Ok(()));
    state.reply(answer, present.map(|present| present.is_none().into()))
}

extern "C" fn number(state: &State, arg: c_int, answer: Answer<Number>) -> c_int {
    let number = state.context.scalar(position(arg)).map(|scalar| {
        let (dtype, integer) = match scalar {
            Scalar::Bool(flag) => (DType::Bool, flag.into()),
            Scalar::Int(number) => (DType::I64, number),
            Scalar::Double(number) => (DType::F64, number as i64),
        };
        Number { dtype: dtype as i32, integer, real: scalar.to_f64() }
    });
    state.reply(answer, number)
}

extern "C" fn list(state: &State, arg: c_int, kind: c_int, answer: Answer<List>) -> c_int {
    fn of<T>(items: &[T]) -> List {
        List { data: items.as_ptr().cast(), count: items.len() as i64 }
    }
    let (context, arg) = (state.context, position(arg));
    let list = match kind {
        0 => context.ints(arg).map(of),
        1 => context.doubles(arg).map(of),
        2 => context.bools(arg).map(of),
        3 => context.string(arg).and_then(|text| {
            let terminated = context.temp(text.len() + 1)?;
            terminated[..text.len()].copy_from_slice(text.as_bytes());
            Ok(of(terminated))
        }),
        _ => context.tensors(arg).map(|list| List { data: ptr::null(), count: list.len() as i64 }),
    };
    state.reply(answer, list)
}

impl Tensor {
    const ABSENT: Self = Self {
        data: ptr::null_mut(),
        dtype: -1,
        rank: 0,
        count: 0,
        sizes: [0; MAX_RANK],
        strides: [0; MAX_RANK],
    };

    fn new(meta: &TensorMeta, data: *mut u8) -> Self {
        let (dtype, rank, count) = (meta.dtype() as i32, meta.rank() as i32, meta.len() as i64);
        let mut tensor = Self { data, dtype, rank, count, ..Self::ABSENT };
        for (dim, &size) in meta.sizes().iter().enumerate() {
            (tensor.sizes[dim], tensor.strides[dim]) = (size as i64, meta.stride(dim) as i64);
        }
        tensor
    }

    fn reading(view: TensorView) -> Self {
        Self::new(&view, view.bytes().as_ptr().cast_mut())
    }
}

/// A negative `item` means that the argument is no list, and a negative `rank` keeps the sizes.
unsafe extern "C" fn tensor(
    state: &State,
    arg: c_int,
    item: i64,
    access: c_int,
    rank: c_int,
    sizes: *const i64,
    answer: Answer<Tensor>,
) -> c_int {
    const READ: c_int = 0;
    const WRITE: c_int = 1;
    let (context, arg) = (state.context, position(arg));
    let take = || {
        let mut output = match (access, usize::try_from(item)) {
            (READ, Ok(item)) => {
                let entry = context.tensors(arg)?.optional(item)?;
                return Ok(entry.map_or(Tensor::ABSENT, Tensor::reading));
            }
            // C may read what it writes, so it gets no copy.
            (READ, _) => {
                let input = Tensor::reading(context.tensor(arg)?);
                return Ok(Tensor {
                    data: context.shared_address(arg).unwrap_or(input.data),
                    ..input
                });
            }
            (WRITE, Ok(item)) => context.tensors(arg)?.output(item)?,
            (WRITE, _) => context.output(arg)?,
            _ => return context.peek(arg, |view| Tensor::new(&view, ptr::null_mut())),
        };
        if let Ok(rank) = usize::try_from(rank) {
            ensure!(rank <= MAX_RANK, InvalidArgument, "rank {rank} is above {MAX_RANK}");
            let sizes = (0..rank).map(|dim| {
                // SAFETY: the kernel passes `rank` sizes.
                let size = unsafe { *sizes.add(dim) };
                usize::try_from(size).map_err(|_| error!(InvalidArgument, "{size} is not a size"))
            });
            output.resize(&sizes.collect::<Result<Dims>>()?)?;
        }
        let data = output.bytes_mut().as_mut_ptr();
        Ok(Tensor::new(&output, data))
    };
    state.reply(answer, take())
}

extern "C" fn temp(state: &State, bytes: usize, answer: Answer<*mut u8>) -> c_int {
    let block = state.context.temp::<u8>(bytes.saturating_add(TEMP_ALIGNMENT)).map(|block| {
        let gap = block.as_ptr().addr().wrapping_neg() % TEMP_ALIGNMENT;
        // A kernel that counts on zeros fails here as it would on a device. The low bytes differ from
        // the arena's, so that what it copies from here does not look unwritten.
        let poison = state.context.arena_fill.unwrap_or(TEMP_POISON);
        block[gap..].as_chunks_mut().0.fill([poison ^ 6, poison]);
        block[gap..].as_mut_ptr()
    });
    state.reply(answer, block)
}

unsafe extern "C" fn fail(state: &State, unsupported: c_int, message: *const c_char) -> c_int {
    let code = if unsupported == 0 { ErrorCode::InvalidArgument } else { ErrorCode::NotSupported };
    // SAFETY: the header passes a string that ends in NUL.
    state.stop(Error::new(code, unsafe { CStr::from_ptr(message) }.to_string_lossy()))
}
