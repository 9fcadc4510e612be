//! Users' C kernels: a shared library, or source that is compiled into one.

mod host;

use std::ffi::{CStr, c_char};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use host::{Entry, PluginKernel};
use libloading::Library;

use super::fallback::WithFallback;
use crate::compile::job::SIZE_LIMIT;
use crate::compile::{Compiler, Job};
use crate::error::{ensure, error};
use crate::process::{load_code, load_library, with_stdout_diverted};
use crate::{
    Backend, Executable, KernelContext, MethodOptions, OwnKernels, Program, Registry, Result,
};

/// `OG_VERSION` in `opgauge.h`.
const VERSION: u32 = 1;
/// Only the end of a worker's stderr is kept, and it is the first errors that matter.
const LOG_LIMIT: usize = 6 << 10;

/// Makes the backend, inside a worker: this runs the plugin's code.
pub fn backend(file: &Path) -> Result<Box<dyn Backend>> {
    let loaded = with_stdout_diverted(|| kernels(open(file)?))
        .map_err(|error| error!(AccessFailed, "{error}"))?;
    let registry = loaded.map_err(|error| error.within(file.display()))?;
    // A program that needs an operator which the plugin lacks may run, but never passes.
    Ok(Box::new(Plugin(WithFallback::new(registry, OwnKernels::None))))
}

struct Plugin(WithFallback);

impl Backend for Plugin {
    fn operators(&self) -> Option<Vec<String>> {
        Some(self.0.own.clone())
    }

    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        let plan = program.plan(method)?;
        ensure!(
            self.0.takes_part_in(&plan),
            OperatorMissing,
            "the backend has none of the method's operators: {}",
            plan.operators.join(", ")
        );
        let loaded = self.0.registry.load(program, method, options)?;
        Ok(self.0.watch(loaded, &plan))
    }
}

fn open(file: &Path) -> Result<Library> {
    const LIBRARY_STARTS: [&[u8]; 4] =
        [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90\0"];
    let unreadable = |error| error!(AccessFailed, "{error}");
    ensure!(fs::metadata(file).map_err(unreadable)?.is_file(), AccessFailed, "not a regular file");
    let (mut reader, mut contents) = (File::open(file).map_err(unreadable)?, Vec::new());
    (&mut reader).take(1024).read_to_end(&mut contents).map_err(unreadable)?;
    if LIBRARY_STARTS.iter().any(|start| contents.starts_with(start)) {
        // SAFETY: running this library is what the user asked for, and the worker contains it.
        return unsafe { load_library(file) }.map_err(|why| error!(InvalidArgument, "{why}"));
    }
    ensure!(!contents.contains(&0), InvalidArgument, "neither C source nor a shared library");
    reader.take(SIZE_LIMIT as u64).read_to_end(&mut contents).map_err(unreadable)?;
    let flags = std::env::var("CFLAGS").unwrap_or_default();
    let job = Job::new(contents).path(file).options(flags.split_whitespace());
    let compiled = Compiler::from_environment().compile(&job).map_err(|error| {
        let text = error.to_string();
        let start = text.char_indices().take_while(|(offset, _)| *offset < LOG_LIMIT);
        let more = if text.len() > LOG_LIMIT { "\n(`opgauge compile` shows the rest)" } else { "" };
        error!(InvalidArgument, "{}{more}", start.map(|(_, c)| c).collect::<String>())
    })?;
    // SAFETY: as above.
    unsafe { load_code(compiled.code()) }
}

/// `og_registry`, followed by what only we see.
#[repr(C)]
struct Registration {
    add: unsafe extern "C" fn(&mut Self, *const c_char, *const c_char, Entry, Option<PluginKernel>),
    library: Arc<Library>,
    registry: Registry,
    /// The first error.
    outcome: Result<()>,
}

fn kernels(library: Library) -> Result<Registry> {
    let missing = |_| error!(InvalidArgument, "not a plugin: it lacks OG_PLUGIN, from opgauge.h");
    // SAFETY: every version of the header gives this function this type.
    let version = unsafe {
        library.get::<unsafe extern "C" fn() -> u32>("opgauge_plugin_version").map_err(missing)?()
    };
    ensure!(
        version == VERSION,
        InvalidArgument,
        "it was built with version {version} of opgauge.h, and this is version {VERSION}"
    );
    let library = Arc::new(library);
    let mut registration =
        Registration { add, library: library.clone(), registry: Registry::new(), outcome: Ok(()) };
    // SAFETY: this version of the header gives the function this type.
    unsafe {
        let register = library.get::<unsafe extern "C" fn(*mut Registration)>("opgauge_plugin");
        register.map_err(missing)?(&raw mut registration);
    }
    registration.outcome?;
    let has_kernels = registration.registry.operators().next().is_some();
    ensure!(has_kernels, InvalidArgument, "it registers no kernel");
    Ok(registration.registry)
}

unsafe extern "C" fn add(
    registration: &mut Registration,
    name: *const c_char,
    key: *const c_char,
    entry: Entry,
    kernel: Option<PluginKernel>,
) {
    // SAFETY: the header passes strings that end in NUL, or null.
    let text = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    let [name, key] = [name, key].map(|given| text(given).map(CStr::to_string_lossy));
    let added = match (name, kernel) {
        (Some(name), Some(kernel)) => registration.insert(&name, key.as_deref(), entry, kernel),
        _ => Err(error!(InvalidArgument, "og_register was given NULL for a name or a kernel")),
    };
    registration.outcome = registration.outcome.clone().and(added);
}

impl Registration {
    fn insert(
        &mut self,
        name: &str,
        key: Option<&str>,
        entry: Entry,
        kernel: PluginKernel,
    ) -> Result<()> {
        let name = if name.contains("::") { name.into() } else { format!("aten::{name}") };
        ensure!(
            !name.contains(char::is_whitespace),
            InvalidArgument,
            "{name:?} is not an operator"
        );
        // A program names the overload, so without one the kernel would never be called.
        if !name.contains('.') {
            let prefix = format!("{name}.");
            let known = super::portable::kernels().map(|(operator, _)| operator);
            let mut meant: Vec<_> = known.filter(|known| known.starts_with(&prefix)).collect();
            meant.sort_unstable();
            ensure!(
                meant.is_empty(),
                InvalidArgument,
                "{name} lacks its overload: one of {meant:?}"
            );
        }
        let library = self.library.clone();
        let run = move |context: &KernelContext| {
            let _stays_loaded = &library;
            // SAFETY: both functions come from that library.
            unsafe { host::call(entry, kernel, context) }
        };
        match key {
            Some(key) => self.registry.register_keyed(&name, key.parse()?, run),
            None => self.registry.register(&name, run),
        }
    }
}
