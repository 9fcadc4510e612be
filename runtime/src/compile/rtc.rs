//! NVRTC and hipRTC, which have the same calls under two prefixes. Only the helper loads them.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use libloading::Library;

use super::exchange::Patience;
use super::helper::Failure;
use super::search::find_library;
use super::{DEFAULT_TIMEOUT, Job, Toolchain};
use crate::process::load_library;

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Get = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Describe = unsafe extern "C" fn(c_int) -> *const c_char;

struct Api {
    library: &'static Library,
    prefix: &'static str,
}

impl Api {
    /// # Safety
    /// `F` must be the function's type.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, Failure> {
        let name = format!("{}{name}", self.prefix);
        // SAFETY: by the caller's promise, and the library is never unloaded.
        let found = unsafe { self.library.get::<F>(&name) };
        found
            .map(|symbol| *symbol)
            .map_err(|_| Failure::Unavailable(format!("the library lacks {name}")))
    }

    /// One of a program's products, or nothing if it has none.
    fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>, Failure> {
        // SAFETY: these are the documented types, and the buffer has the size that was asked for.
        unsafe {
            let mut size = 0;
            if self.function::<GetSize>(&format!("Get{what}Size"))?(program, &mut size) != 0 {
                return Ok(Vec::new());
            }
            // One more, for a version that does not count the NUL that it writes.
            let mut bytes = vec![0; size + 1];
            let status = self.function::<Get>(&format!("Get{what}"))?(program, bytes.as_mut_ptr());
            bytes.truncate(if status == 0 { size } else { 0 });
            Ok(bytes)
        }
    }

    fn rejection(&self, status: c_int, log: &str) -> Failure {
        // SAFETY: this is the documented type, and it gives a static string or null.
        let name = unsafe {
            let text = self.function::<Describe>("GetErrorString").map(|describe| describe(status));
            text.ok().filter(|text| !text.is_null()).map(|text| CStr::from_ptr(text))
        };
        let name = name.unwrap_or_default().to_string_lossy();
        Failure::Rejected(format!("{log}\n{} status {status}: {name}", self.prefix).trim().into())
    }
}

/// Nothing is freed, as the helper exits next.
pub fn compile(job: &Job) -> Result<Vec<u8>, Failure> {
    let path = find_library(job.toolchain, &Patience::new(DEFAULT_TIMEOUT, &|| false))
        .map_err(|error| Failure::Unavailable(error.to_string()))?;
    // SAFETY: the user asked for this compiler, and this process exists to run it.
    let library = unsafe { load_library(&path) }
        .map_err(|why| Failure::Unavailable(format!("cannot load {}: {why}", path.display())))?;
    let api = Api { library: Box::leak(Box::new(library)), prefix: job.toolchain.name() };

    let terminated = |bytes: &[u8]| {
        CString::new(bytes).map_err(|_| Failure::Rejected("the source holds a NUL byte".into()))
    };
    // hipRTC makes a file of this name, so it must have no folders in it.
    let name = job.path.file_name().map_or("kernel".into(), |name| name.to_string_lossy());
    let (source, name) = (terminated(&job.source)?, terminated(name.as_bytes())?);
    let options = [format!("--gpu-architecture={}", job.target())]
        .into_iter()
        .chain(job.folder().map(|folder| format!("-I{}", folder.display())))
        .chain(job.options.iter().cloned())
        .map(|option| terminated(option.as_bytes()))
        .collect::<Result<Vec<_>, _>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

    let (mut program, none) = (ptr::null_mut(), ptr::null());
    // SAFETY: these are the documented types, and every string outlives the calls.
    let status = unsafe {
        let create = api.function::<Create>("CreateProgram")?;
        match create(&mut program, source.as_ptr(), name.as_ptr(), 0, none, none) {
            0 => api.function::<Compile>("CompileProgram")?(
                program,
                options.len() as c_int,
                options.as_ptr(),
            ),
            status => return Err(api.rejection(status, "")),
        }
    };
    let log = api.fetch(program, "ProgramLog")?;
    let log = String::from_utf8_lossy(&log);
    let log = log.trim_end_matches('\0');
    if status != 0 {
        return Err(api.rejection(status, log.trim_end()));
    }
    eprint!("{log}");
    match job.toolchain {
        Toolchain::Hiprtc => api.fetch(program, "Code"),
        _ if job.target().starts_with("sm_") => api.fetch(program, "CUBIN"),
        // PTX is text, and its size counts a NUL.
        _ => api.fetch(program, "PTX").map(|ptx| ptx.strip_suffix(&[0]).unwrap_or(&ptx).to_vec()),
    }
}
