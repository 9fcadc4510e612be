//! Carries out jobs on this machine's GPU, through wgpu.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use pollster::block_on;
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BindingResource, BufferBindingType, BufferUsages, ErrorFilter};

use super::plan::{CALL_BYTES, Job, Planned, Planner};
use crate::error::error;
use crate::{Backend, Error, Executable, MethodOptions, Program, Result, Tensor};

pub struct WebGpu {
    planner: Planner,
    gpu: Rc<Gpu>,
}

impl WebGpu {
    /// Takes the adapter that wgpu's environment variables choose, or else its default.
    pub fn open() -> Result<Self> {
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::from_env()
                .unwrap_or(wgpu::PowerPreference::HighPerformance),
            ..Default::default()
        };
        let adapter = block_on(instance.request_adapter(&options)).map_err(|cause| {
            error!(
                NotFound,
                "no Vulkan or Metal device was found. Without a GPU, Debian's \
                 mesa-vulkan-drivers gives one in software ({cause})"
            )
        })?;
        let limits = adapter.limits();
        let planner =
            Planner::new(limits.max_buffer_size.min(limits.max_storage_buffer_binding_size));
        let wanted = wgpu::DeviceDescriptor { required_limits: limits, ..Default::default() };
        let (device, queue) = block_on(adapter.request_device(&wanted)).map_err(failed)?;
        // Nothing can run on a lost device. A crash makes the harness start another worker.
        device.set_device_lost_callback(|reason, message| {
            assert!(reason == wgpu::DeviceLostReason::Destroyed, "the device was lost: {message}");
        });
        Ok(Self { planner, gpu: Rc::new(Gpu::new(device, queue)) })
    }
}

impl Backend for WebGpu {
    fn operators(&self) -> Option<Vec<String>> {
        Some(self.planner.operators())
    }

    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        let method = self.planner.load(program, method, options)?;
        Ok(Box::new(OnGpu { method, gpu: Rc::clone(&self.gpu) }))
    }
}

struct OnGpu {
    method: Planned,
    gpu: Rc<Gpu>,
}

impl Executable for OnGpu {
    fn execute(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let job = self.method.start(inputs)?;
        if job.dispatches.is_empty() {
            return self.method.finish(&job.memory);
        }
        self.method.finish(&self.gpu.run(&job)?)
    }

    fn planned_memory(&self) -> Option<&[u8]> {
        self.method.planned_memory()
    }
}

fn failed(cause: impl Display) -> Error {
    let cause = cause.to_string();
    error!(
        Internal,
        "the device failed: {}",
        cause.split_whitespace().collect::<Vec<_>>().join(" ")
    )
}

struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    bindings: wgpu::BindGroupLayout,
    layout: wgpu::PipelineLayout,
    pipelines: RefCell<HashMap<Arc<str>, wgpu::ComputePipeline>>,
}

impl Gpu {
    fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let entry = |binding, ty, has_dynamic_offset| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
            count: None,
        };
        let bindings = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &[
                entry(0, BufferBindingType::Storage { read_only: false }, false),
                entry(1, BufferBindingType::Uniform, true),
            ],
        });
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&bindings)],
            ..Default::default()
        });
        Self { device, queue, bindings, layout, pipelines: RefCell::default() }
    }

    /// Turns what wgpu would panic at into an error.
    fn checked<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let filters = [ErrorFilter::Internal, ErrorFilter::OutOfMemory, ErrorFilter::Validation];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
        errors.last().map_or(Ok(result), |error| Err(failed(error)))
    }

    fn pipeline(&self, shader: &Arc<str>) -> Result<wgpu::ComputePipeline> {
        if let Some(pipeline) = self.pipelines.borrow().get(shader) {
            return Ok(pipeline.clone());
        }
        let source = wgpu::ShaderSource::Wgsl(shader.as_ref().into());
        let module = self.checked(|| {
            self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source })
        })?;
        let pipeline = self.checked(|| {
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&self.layout),
                module: &module,
                entry_point: Some("main"),
                compilation_options: Default::default(),
                cache: None,
            })
        })?;
        self.pipelines.borrow_mut().insert(Arc::clone(shader), pipeline.clone());
        Ok(pipeline)
    }

    /// Gives the buffer into which the job's results are being copied.
    fn submit(&self, job: &Job, pipelines: &[wgpu::ComputePipeline]) -> wgpu::Buffer {
        let filled = |contents, usage| {
            self.device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
        };
        let memory = filled(&job.memory, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let calls = filled(&job.calls, BufferUsages::UNIFORM);
        let one_call = wgpu::BufferBinding {
            buffer: &calls,
            offset: 0,
            size: wgpu::BufferSize::new(CALL_BYTES as u64),
        };
        let bound = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.bindings,
            entries: &[
                wgpu::BindGroupEntry { binding: 0, resource: memory.as_entire_binding() },
                wgpu::BindGroupEntry { binding: 1, resource: BindingResource::Buffer(one_call) },
            ],
        });
        let kept = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: job.kept as u64,
            usage: BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (index, (dispatch, pipeline)) in job.dispatches.iter().zip(pipelines).enumerate() {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &bound, &[(index * CALL_BYTES) as u32]);
            pass.dispatch_workgroups(dispatch.workgroups[0], dispatch.workgroups[1], 1);
        }
        drop(pass);
        encoder.copy_buffer_to_buffer(&memory, 0, &kept, 0, job.kept as u64);
        self.queue.submit([encoder.finish()]);
        kept
    }

    fn run(&self, job: &Job) -> Result<Vec<u8>> {
        let pipelines = job.dispatches.iter().map(|dispatch| self.pipeline(&dispatch.shader));
        let pipelines: Vec<_> = pipelines.collect::<Result<_>>()?;
        let kept = self.checked(|| self.submit(job, &pipelines))?;
        let (sender, mapped) = mpsc::channel();
        kept.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        self.device.poll(wgpu::PollType::wait_indefinitely()).map_err(failed)?;
        mapped.recv().map_err(failed)?.map_err(failed)?;
        Ok(kept.get_mapped_range(..).map_err(failed)?.to_vec())
    }
}
