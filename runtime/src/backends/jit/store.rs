//! Compiles kernels when they are first wanted, and keeps them loaded.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use libloading::Library;

use super::kernel::Kernel;
use super::source;
use crate::Result;
use crate::compile::{Compiler, Job};
use crate::error::error;
use crate::process::load_code;
use crate::sync::lock;

/// Less than a case may take, so that a compiler's hang is told as that.
const TIMEOUT: Duration = Duration::from_secs(25);
/// Chains have no end, and a process can map only so many libraries.
const MOST_KERNELS: usize = 6000;

/// `KERNEL` in the prelude.
pub type Entry = unsafe extern "C" fn(*const i64, *const *mut u8, *const i64, *const u64) -> i32;

#[derive(Clone)]
pub struct Function {
    pub entry: Entry,
    _library: Arc<Library>,
}

pub struct Store {
    compiler: Compiler,
    loaded: Mutex<HashMap<Kernel, Function>>,
}

impl Store {
    pub fn new() -> Self {
        Self {
            compiler: Compiler::from_environment().timeout(TIMEOUT).for_like_jobs(),
            loaded: Mutex::default(),
        }
    }

    pub fn get(&self, kernel: &Kernel) -> Result<Function> {
        let mut loaded = lock(&self.loaded);
        if let Some(function) = loaded.get(kernel) {
            return Ok(function.clone());
        }
        if loaded.len() > MOST_KERNELS {
            loaded.clear();
        }
        let batch = kernel.batch();
        let job = Job::new(source::file(&batch)).options(source::OPTIONS);
        let compiled = self.compiler.compile(&job).map_err(|error| error!(Internal, "{error}"))?;
        // SAFETY: our source has no initialisers.
        let library = Arc::new(unsafe { load_code(compiled.code()) }?);
        for (position, member) in batch.into_iter().enumerate() {
            let name = source::symbol(position);
            // SAFETY: `Entry` is the type of every generated kernel.
            let symbol = unsafe { library.get::<Entry>(&name) };
            let entry =
                *symbol.map_err(|_| error!(Internal, "the compiled library lacks {name}"))?;
            loaded.insert(member, Function { entry, _library: library.clone() });
        }
        Ok(loaded[kernel].clone())
    }
}
