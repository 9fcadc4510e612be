//! From a program and its inputs to a list of dispatches.
//!
//! The method runs on the host as usual, with kernels that check their arguments, size their
//! outputs and note down dispatches. They never look at an element, so none need exist yet.

mod array;
mod convolution;
mod elementwise;
mod matrix;
mod pool;
mod recorder;
mod reduce;
mod shader;

use std::sync::{Arc, Mutex, MutexGuard};

use recorder::Recorder;

use crate::backend::LoadedMethod;
use crate::error::ensure;
use crate::program::plan::Instruction;
use crate::sync::lock;
use crate::{KernelContext, MethodOptions, Program, Registry, Result, Tensor};

/// The bytes of [`Job::calls`] that belong to one dispatch: a multiple of every device's alignment.
pub const CALL_BYTES: usize = 768;

/// One execution, as work for a device. Every shader has the entry point `main`.
#[derive(Debug, Default)]
pub struct Job {
    /// The first contents of the storage buffer at binding 0.
    pub memory: Vec<u8>,
    /// How many bytes from the start of that buffer are to be read back afterwards.
    pub kept: usize,
    /// The contents of a uniform buffer. Each dispatch has its own part at binding 1.
    pub calls: Vec<u8>,
    pub dispatches: Vec<Dispatch>,
}

#[derive(Debug)]
pub struct Dispatch {
    /// WGSL. It holds no size or argument, so a few serve all programs.
    pub shader: Arc<str>,
    pub workgroups: [u32; 2],
}

/// The operators of one family, with what notes down a call of each.
type Family = &'static [(&'static str, fn(&mut Recorder, &KernelContext) -> Result<()>)];

const FAMILIES: [Family; 5] =
    [convolution::KERNELS, elementwise::KERNELS, matrix::KERNELS, pool::KERNELS, reduce::KERNELS];

#[derive(Clone)]
struct SharedRecorder(Arc<Mutex<Recorder>>);

impl SharedRecorder {
    fn lock(&self) -> MutexGuard<'_, Recorder> {
        // Each job starts afresh, whatever the last one left.
        lock(&self.0)
    }
}

pub struct Planner {
    registry: Registry,
    recorder: SharedRecorder,
}

impl Planner {
    /// For a device that binds at most this many bytes as one storage buffer.
    pub fn new(buffer_limit: u64) -> Self {
        let recorder = SharedRecorder(Arc::new(Mutex::new(Recorder::new(buffer_limit))));
        let mut registry = Registry::new();
        for &(operator, kernel) in FAMILIES.into_iter().flatten() {
            let recorder = recorder.clone();
            let record = move |cx: &KernelContext| {
                let mut recorder = recorder.lock();
                kernel(&mut recorder, cx)?;
                recorder.finish_call();
                Ok(())
            };
            registry.register(operator, record).expect("each operator is in one family");
        }
        Self { registry, recorder }
    }

    pub fn operators(&self) -> Vec<String> {
        self.registry.operators().map(str::to_owned).collect()
    }

    pub fn load(&self, program: &Program, name: &str, options: MethodOptions) -> Result<Planned> {
        let plan = program.plan(name)?;
        let is_jump = |instruction: &_| matches!(instruction, Instruction::JumpFalse { .. });
        ensure!(
            !plan.instructions.iter().any(is_jump),
            NotSupported,
            "a branch or loop would have to wait for the device"
        );
        ensure!(
            plan.shared_operands(&plan.originals()).iter().all(Vec::is_empty),
            NotSupported,
            "a shader cannot write the memory that it reads"
        );
        let method = program.load_method_with(name, &self.registry, options)?;
        ensure!(
            !method.is_traced(),
            NotSupported,
            "webgpu cannot be traced: the values between its operators stay on the device"
        );
        Ok(Planned { loaded: LoadedMethod { method, plan }, recorder: self.recorder.clone() })
    }
}

/// A loaded method. An execution is [`start`](Self::start), the job, then [`finish`](Self::finish).
pub struct Planned {
    loaded: LoadedMethod,
    recorder: SharedRecorder,
}

impl Planned {
    pub fn start(&mut self, inputs: &[Tensor]) -> Result<Job> {
        self.loaded.set_inputs(inputs)?;
        self.recorder
            .lock()
            .start_job(self.loaded.method.writable_memory().map(|arena| &*arena))?;
        self.loaded.method.execute()?;
        Ok(self.recorder.lock().take_job())
    }

    /// Takes the bytes that the job has read back, and gives the outputs.
    pub fn finish(&mut self, mut kept: &[u8]) -> Result<Vec<Tensor>> {
        for arena in self.loaded.method.writable_memory() {
            let padded = arena.len().next_multiple_of(recorder::ALIGNMENT);
            ensure!(kept.len() >= padded, Internal, "the device read back too few bytes");
            arena.copy_from_slice(&kept[..arena.len()]);
            kept = &kept[padded..];
        }
        self.loaded.outputs()
    }

    pub fn planned_memory(&self) -> Option<&[u8]> {
        self.loaded.method.arena(0)
    }
}
