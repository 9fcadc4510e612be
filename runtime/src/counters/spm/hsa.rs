//! The few functions of the HSA runtime that the monitor needs, found at run time.

use std::ffi::{OsStr, c_void};

use libloading::Library;

use crate::Result;
use crate::error::{ensure, error};

type Status = u32;
type Visitor = unsafe extern "C" fn(Agent, *mut c_void) -> Status;

const SUCCESS: Status = 0;
const OUT_OF_RESOURCES: Status = 0x1008;
const AGENT_INFO_DEVICE: u32 = 17;
const DEVICE_TYPE_GPU: u32 = 1;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Agent(u64);

#[derive(Debug)]
struct Functions {
    init: unsafe extern "C" fn() -> Status,
    shut_down: unsafe extern "C" fn() -> Status,
    iterate_agents: unsafe extern "C" fn(Visitor, *mut c_void) -> Status,
    agent_get_info: unsafe extern "C" fn(Agent, u32, *mut c_void) -> Status,
    acquire: unsafe extern "C" fn(Agent) -> Status,
    release: unsafe extern "C" fn(Agent) -> Status,
    set_dest_buffer:
        unsafe extern "C" fn(Agent, usize, *mut u32, *mut u32, *mut c_void, *mut u8) -> Status,
}

/// One agent of an initialised runtime.
#[derive(Debug)]
pub struct Gpu {
    functions: Functions,
    agent: Agent,
}

fn check(function: &str, status: Status) -> Result<()> {
    let meaning = match status {
        SUCCESS => return Ok(()),
        0x1001 => " (invalid argument)",
        0x1004 => " (invalid agent)",
        OUT_OF_RESOURCES => " (out of resources)",
        0x100b => " (not initialised)",
        _ => "",
    };
    Err(error!(AccessFailed, "{function} failed with status {status:#x}{meaning}"))
}

/// # Safety
///
/// `T` is the type of the function.
unsafe fn find<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller vouches for the type.
    let symbol = unsafe { library.get::<T>(name.as_bytes()) };
    let absent = |_| error!(NotSupported, "it lacks {name}: it is not a recent HSA runtime");
    symbol.map(|symbol| *symbol).map_err(absent)
}

unsafe extern "C" fn collect(agent: Agent, agents: *mut c_void) -> Status {
    // SAFETY: `Gpu::find_agent` passes its vector, and waits.
    unsafe { &mut *agents.cast::<Vec<Agent>>() }.push(agent);
    SUCCESS
}

impl Gpu {
    /// # Safety
    ///
    /// The library can be loaded safely, and what it has under HSA's names is HSA's.
    pub unsafe fn open(path: &OsStr, position: usize) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let library = unsafe { Library::new(path) }.map_err(|cause| {
            let detail = std::error::Error::source(&cause).unwrap_or(&cause);
            error!(NotFound, "cannot load the HSA runtime: {detail}")
        })?;
        // SAFETY: the types are those of `hsa.h` and `hsa_ext_amd.h`.
        let functions = unsafe {
            Functions {
                init: find(&library, "hsa_init")?,
                shut_down: find(&library, "hsa_shut_down")?,
                iterate_agents: find(&library, "hsa_iterate_agents")?,
                agent_get_info: find(&library, "hsa_agent_get_info")?,
                acquire: find(&library, "hsa_amd_spm_acquire")?,
                release: find(&library, "hsa_amd_spm_release")?,
                set_dest_buffer: find(&library, "hsa_amd_spm_set_dest_buffer")?,
            }
        };
        // The runtime has threads of its own, so it is never unloaded.
        std::mem::forget(library);
        // SAFETY: it takes nothing, and may be called more than once.
        let status = unsafe { (functions.init)() };
        check("hsa_init", status).map_err(|cause| match status {
            OUT_OF_RESOURCES => error!(NotFound, "there is no usable AMD GPU: {cause}"),
            _ => cause,
        })?;
        let mut gpu = Self { functions, agent: Agent(0) };
        gpu.agent = gpu.find_agent(position)?;
        Ok(gpu)
    }

    fn find_agent(&self, position: usize) -> Result<Agent> {
        let (mut agents, mut gpus) = (Vec::<Agent>::new(), Vec::new());
        // SAFETY: `collect` takes a vector of agents.
        let status = unsafe { (self.functions.iterate_agents)(collect, (&raw mut agents).cast()) };
        check("hsa_iterate_agents", status)?;
        for agent in agents {
            let mut device = 0u32;
            // SAFETY: this attribute is an enumeration of 32 bits.
            let status = unsafe {
                (self.functions.agent_get_info)(agent, AGENT_INFO_DEVICE, (&raw mut device).cast())
            };
            check("hsa_agent_get_info", status)?;
            gpus.extend((device == DEVICE_TYPE_GPU).then_some(agent));
        }
        let count = gpus.len();
        ensure!(position < count, NotFound, "there is no AMD GPU {position}; {count} were found");
        Ok(gpus[position])
    }

    pub fn acquire(&self) -> Result<()> {
        // SAFETY: the agent is the runtime's own.
        check("hsa_amd_spm_acquire", unsafe { (self.functions.acquire)(self.agent) })
    }

    pub fn release(&self) -> Result<()> {
        // SAFETY: the agent is the runtime's own.
        check("hsa_amd_spm_release", unsafe { (self.functions.release)(self.agent) })
    }

    /// Says whether the previous destination may have lost samples. The driver checks `len` even
    /// without a destination, and overwrites the timeout, which is why each call has its own.
    ///
    /// # Safety
    ///
    /// The destination is null, or the driver may write `len` bytes there until it gets another one
    /// without an error, or is released.
    pub unsafe fn set_destination(
        &self,
        destination: *mut u8,
        len: usize,
        mut milliseconds: u32,
    ) -> Result<bool> {
        let (mut copied, mut may_have_lost) = (0, 0);
        // SAFETY: the results are ours, and the caller vouches for the destination.
        let status = unsafe {
            (self.functions.set_dest_buffer)(
                self.agent,
                len,
                &mut milliseconds,
                &mut copied,
                destination.cast(),
                &mut may_have_lost,
            )
        };
        check("hsa_amd_spm_set_dest_buffer", status).map(|()| may_have_lost != 0)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: it pairs with the `hsa_init` of `open`.
        unsafe { (self.functions.shut_down)() };
    }
}
