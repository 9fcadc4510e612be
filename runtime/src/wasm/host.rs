//! What the WebAssembly build imports.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::{LAST_ERROR, blocks, functions};
use crate::Result;
use crate::error::{ensure, error};
use crate::rpc::{Function, Value};

mod imports {
    // SAFETY: they take and give plain numbers, and each that comes back is checked.
    #[link(wasm_import_module = "opgauge")]
    unsafe extern "C" {
        /// A monotonic clock, in milliseconds.
        pub safe fn now() -> f64;
        /// Takes a block of values and gives a block with one; or sets the last error and gives 0.
        pub safe fn call(resource: usize, args: usize) -> usize;
        /// The last use of a function made from this resource is over.
        pub safe fn finalise(resource: usize);
        /// A session can go on. The host must give it a turn, but not from inside this call.
        pub safe fn wake();
        /// Takes a block of UTF-8. A trap follows.
        pub safe fn panicked(message: usize);
    }
}

pub fn now() -> Duration {
    Duration::try_from_secs_f64(imports::now() / 1000.0).unwrap_or_default()
}

pub fn panicked(message: &str) {
    imports::panicked(blocks::give(message.into()));
}

pub fn waker() -> Waker {
    struct Host;
    impl Wake for Host {
        fn wake(self: Arc<Self>) {
            imports::wake();
        }
    }
    Arc::new(Host).into()
}

struct Resource(usize);

impl Resource {
    fn call(&self, args: &[Value]) -> Result<Value> {
        let block = imports::call(self.0, functions::encode(args)?);
        ensure!(block != 0, Internal, "{}", LAST_ERROR.with_borrow(String::clone));
        functions::decode(block)?.pop().ok_or_else(|| error!(Internal, "the host gave no result"))
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        imports::finalise(self.0);
    }
}

pub fn function(resource: usize) -> Function {
    let resource = Resource(resource);
    Function::new(move |args| resource.call(args))
}
