//! The exports of the WebAssembly build. `web/runtime.js` is the other side.
//!
//! All that crosses is a *block* of memory or the *handle* of a function, and whoever receives one
//! owns it. Both are looked up before use. An export that fails gives 0 and sets the last error.

mod backends;
mod blocks;
mod functions;
mod host;
mod session;
mod webgpu;

use std::cell::RefCell;

use crate::Result;
use crate::rpc::Value;

thread_local! {
    static LAST_ERROR: RefCell<String> = RefCell::default();
}

fn or_zero(result: Result<usize>) -> usize {
    result.unwrap_or_else(|error| {
        LAST_ERROR.set(error.to_string());
        0
    })
}

/// Call it first: it makes a panic tell the host why. Gives the version of this interface.
#[unsafe(no_mangle)]
extern "C" fn opgauge_start() -> usize {
    std::panic::set_hook(Box::new(|panic| host::panicked(&panic.to_string().replace('\n', " "))));
    1
}

/// Gives a block of zeros. The alignment is a power of two, up to 65,536.
#[unsafe(no_mangle)]
extern "C" fn opgauge_allocate(len: usize, alignment: usize) -> usize {
    or_zero(blocks::allocate(len, alignment))
}

#[unsafe(no_mangle)]
extern "C" fn opgauge_length(block: usize) -> usize {
    or_zero(blocks::len(block))
}

#[unsafe(no_mangle)]
extern "C" fn opgauge_free(block: usize) -> usize {
    or_zero(blocks::take(block).map(|_| 1))
}

/// Gives a block of UTF-8. The error stays until another replaces it.
#[unsafe(no_mangle)]
extern "C" fn opgauge_last_error() -> usize {
    blocks::give(LAST_ERROR.with_borrow(String::clone).into_bytes())
}

/// For a host function that is about to fail.
#[unsafe(no_mangle)]
extern "C" fn opgauge_set_last_error(block: usize) -> usize {
    or_zero(blocks::take(block).map(|text| {
        LAST_ERROR.set(String::from_utf8_lossy(&text).into_owned());
        1
    }))
}

/// Gives the handle of a function that calls the host's `resource`, and finalises it when dropped.
#[unsafe(no_mangle)]
extern "C" fn opgauge_function_create(resource: usize) -> usize {
    functions::give(host::function(resource))
}

#[unsafe(no_mangle)]
extern "C" fn opgauge_function_free(handle: usize) -> usize {
    or_zero(functions::take(handle).map(|_| 1))
}

/// Takes a block of values, and gives a block with one. The handle stays the caller's.
#[unsafe(no_mangle)]
extern "C" fn opgauge_function_call(handle: usize, args: usize) -> usize {
    let result = functions::decode(args).and_then(|args| functions::get(handle)?.call(&args));
    or_zero(result.and_then(|result| functions::encode(&[result])))
}

/// Takes a block with a name, a function, and whether the clients of later sessions may call it.
#[unsafe(no_mangle)]
extern "C" fn opgauge_register(args: usize) -> usize {
    or_zero(functions::decode(args).and_then(|args| {
        let [name, function, is_offered] = Value::exactly(&args)?;
        session::register(name.text()?, functions::expect(function)?, is_offered.int()? != 0);
        Ok(1)
    }))
}

/// Takes a block with the arguments of [`session::start`], and gives the handle of its function.
#[unsafe(no_mangle)]
extern "C" fn opgauge_session(args: usize) -> usize {
    or_zero(functions::decode(args).and_then(|args| session::start(&args)).map(functions::give))
}
